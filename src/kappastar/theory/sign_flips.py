"""A cheap witness that a target is out of reach: flipping the signs of some blocks.

A flip T leaves every block-diagonal G alone. So E ⪯ H ⪯ K·E gives THT ⪰ E ⪰ H/K, and no such E
exists while K is below the largest eigenvalue of (THT)⁻¹H.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.families import Family
from kappastar.families.exp import baseline, parse_exp_family
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, Indices
from kappastar.linalg.scalars import whole_number
from kappastar.linalg.spectral import checked_target
from kappastar.linalg.validation import shape_of
from kappastar.theory.inputs import dense_spd

# Every choice of signs is tried if that costs no more than this many floating-point operations,
# counting a small eigenproblem as one of the size below.
_EXHAUSTIVE_WORK = 1e8
_SMALLEST_COSTED_SIZE = 56
# The least relative gain that counts as progress, well above rounding.
_GAIN = 1e-9


@dataclass(frozen=True)
class SignFlip:
    """No member of the family has κ(G⁻¹H) below `lower_bound` (Corollary 2)."""

    lower_bound: float
    signs: Array
    """±1 for each block, in the order of the blocks' first indices."""
    exhaustive: bool
    """Whether every choice of signs was tried."""
    vector: Array = field(repr=False)
    """A unit vector q with qᵀHq ≥ lower_bound · qᵀTHTq."""
    flipped: Array = field(repr=False)
    """Tq."""

    def excludes(self, target: float) -> bool:
        """Whether target·THT − H has an eigenvalue that is negative by more than rounding."""
        return checked_target(target) < self.lower_bound

    def pair(self, target: float) -> tuple[Array, Array]:
        """The matrices P and Q of Proposition 3."""
        P = checked_target(target) * np.outer(self.flipped, self.flipped)
        return P, np.outer(self.vector, self.vector)


def sign_flip(
    H: Any,
    family: str | Family = "diagonal",
    *,
    signs: ArrayLike | None = None,
    restarts: int = 4,
    seed: int = 0,
) -> SignFlip:
    """The sign-flip bound on the threshold, for the given `signs` or the best that a search finds.

    With about ten blocks or fewer, every choice is tried. Otherwise a local search runs from a
    spectral guess and from `restarts` random ones. For two blocks the bound is the threshold.
    """
    H = dense_spd(H)
    members = parse_exp_family(family, len(H))
    rng = np.random.default_rng(whole_number(seed, "the seed", least=0))
    restarts = whole_number(restarts, "restarts", least=0)
    metric, labels = baseline(members, H), np.unique(members.leaders, return_inverse=True)[1]
    # Whitening commutes with flips, and spares the eigensolver H's bad scaling.
    search = _Search(members.congruence(metric.frame, H), labels)
    cost = max(len(H), _SMALLEST_COSTED_SIZE) ** 3
    exhaustive = signs is None and search.count - 1 <= np.log2(max(_EXHAUSTIVE_WORK / cost, 2))
    if signs is not None:
        found = [search.evaluate(_checked_signs(signs, search.count))]
    elif exhaustive:
        choices = product((1.0, -1.0), repeat=search.count - 1)
        found = [search.evaluate(np.array([1.0, *rest])) for rest in choices]
    else:
        found = [search.climb(start) for start in search.starts(restarts, rng)]
    _, best, whitened = max(found, key=lambda trial: trial[0])
    vector = metric.whiten(whitened, transpose=True)
    vector /= scipy.linalg.norm(vector)
    flipped = best[labels] * vector
    return SignFlip(_quotient(H, vector, flipped), best, bool(exhaustive), vector, flipped)


def _quotient(H: Array, vector: Array, flipped: Array) -> float:
    """qᵀHq / qᵀTHTq, less all that rounding can add: the threshold itself is never excluded."""
    rounding = (2 * len(H) + 8) * UNIT_ROUNDOFF * (np.abs(vector) @ np.abs(H) @ np.abs(vector))
    return max(1.0, float((vector @ H @ vector - rounding) / (flipped @ H @ flipped + rounding)))


class _Search:
    def __init__(self, H: Array, labels: Indices) -> None:
        self.H, self.labels, self.count = H, labels, int(labels.max()) + 1
        self.root = np.linalg.cholesky(H)
        self.inverse_root = scipy.linalg.solve_triangular(self.root, np.eye(len(H)), lower=True)

    def evaluate(self, signs: Array) -> tuple[float, Array, Array]:
        """The largest qᵀHq / qᵀTHTq, the signs, and q."""
        flips = signs[self.labels]
        quotient = (self.inverse_root * flips) @ self.root
        values, vectors = np.linalg.eigh(quotient @ quotient.T)
        return float(values[-1]), signs, flips * (self.inverse_root.T @ vectors[:, -1])

    def starts(self, restarts: int, rng: np.random.Generator) -> Iterator[Array]:
        """The best flip would turn H's top eigenvector into its bottom one."""
        vectors = np.linalg.eigh(self.H)[1]
        yield np.where(np.bincount(self.labels, vectors[:, 0] * vectors[:, -1]) < 0, -1.0, 1.0)
        yield from rng.choice([-1.0, 1.0], size=(restarts, self.count))

    def climb(self, signs: Array) -> tuple[float, Array, Array]:
        """Hold q and then Tq fixed in turn, improve the signs, and find the best q again."""
        best = self.evaluate(signs)
        while True:
            bound, signs, vector = best
            for fixed, direction in ((vector, -1), (signs[self.labels] * vector, 1)):
                better = _cut(direction * self._couplings(fixed), best[1])
                if not np.array_equal(better, best[1]):
                    best = max(best, self.evaluate(better), key=lambda trial: trial[0])
            if best[0] <= bound * (1 + _GAIN):
                return best

    def _couplings(self, vector: Array) -> Array:
        """The matrix C with sᵀCs = vᵀTHTv, less its diagonal, which no sign changes."""
        pieces = scipy.sparse.csr_array((vector, (self.labels, np.arange(len(vector)))))
        couplings = pieces @ (pieces @ self.H).T
        np.fill_diagonal(couplings, 0)
        return couplings


def _cut(couplings: Array, signs: Array) -> Array:
    """Signs at which no single flip raises sᵀCs."""
    signs, pull = signs.copy(), couplings @ signs
    least_gain = _GAIN * np.abs(couplings).max()
    while (gains := -signs * pull).max() > least_gain:
        block = gains.argmax()
        signs[block] *= -1
        pull += 2 * signs[block] * couplings[block]
    return signs


def _checked_signs(signs: ArrayLike, count: int) -> Array:
    if shape_of(signs, "signs") != (count,) or not np.isin(signs, (-1, 1)).all():
        raise InputError(f"give {count} signs, one for each block, and each either 1 or -1")
    return np.asarray(signs, dtype=np.float64)
