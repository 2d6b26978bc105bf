"""How much does each added rank buy, for metrics exp(cI + L) with rank L ≤ r?"""

from typing import Any

import numpy as np

from kappastar.linalg import spectral
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import whole_number
from kappastar.theory.distances import log_spectrum


def lowrank_thresholds(H: Any, *, max_rank: int | None = None, start: Any = None) -> Array:
    """The least reachable condition number for each rank from 0 to `max_rank` (by default, d).

    Their logarithms are the reachable widths. By interlacing, no choice of L's eigenvectors does
    better. H may be given as the vector of its eigenvalues. With a `start`, L acts on start⁻¹H.
    """
    logs = log_spectrum(H, start)
    size = len(logs)
    last = size if max_rank is None else min(size, whole_number(max_rank, "max_rank", least=0))
    # With r eigenvalues free, d − r consecutive ones stay, and one at the least.
    free = np.minimum(np.arange(last + 1), size - 1)
    return np.exp([(logs[-1 - r :] - logs[: r + 1]).min() for r in free])


def lowrank_distance(H: Any, rank: int, target: float, *, start: Any = None) -> float:
    """The spectral low-rank complexity, or inf if the rank is too low (Proposition 13).

    `rank` log-eigenvalues of start⁻¹H move freely and the others by one common shift, all in a
    fixed eigenbasis. H may be given as the vector of its eigenvalues.
    """
    rank, target = whole_number(rank, "the rank", least=0), spectral.checked_target(target)
    return spectral.lowrank_distance(log_spectrum(H, start), rank, target)
