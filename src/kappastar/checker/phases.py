"""Phases: a lower bound for an exp(L) family with a correction of rank r.

A member is G = D + PPᵀ − NNᵀ, where D ⪰ 0 is in the base, and P and N have r columns together.
Let Φ be a complex diagonal matrix, constant on each block of the base, so that Φ*DΦ ⪯ |Φ|²D for its
largest modulus |Φ|. Let Y have r + 1 complex columns. Some unit vector c makes y = Yc and x = Φy
meet the r conditions Nᵀy = 0 and Pᵀx = 0. Then x*Gx ≤ x*Dx ≤ |Φ|²·y*Dy ≤ |Φ|²·y*Gy, and so

    G ⪯ H̃ ⪯ KG   gives   K ≥ λmin((ΦY)*H̃(ΦY)) / (|Φ|²·λmax(Y*H̃Y)).

All arithmetic is real: each complex column is held as its real part and then its imaginary part.
"""

import math

import numpy as np

from kappastar.checker.enclosure import Enclosure
from kappastar.checker.failure import require
from kappastar.checker.placement import Placement
from kappastar.checker.rounding import Array, dot, down, gamma, row_dots, up


def phase_bound(
    enclosure: Enclosure, placement: Placement, rank: int, phases: Array, Y: Array
) -> float:
    """`phases` is the diagonal of Φ. The bound is best where (ΦY)*H̃(ΦY) = I."""
    require(rank < len(Y), "the rank leaves no room for rank + 1 independent vectors")
    require(Y.shape[1] == 2 * (rank + 1), "the witness needs rank + 1 complex vectors")
    for slot in placement.slots:
        require((phases[slot] == phases[slot[:, :1]]).all(), "the phases differ within a block")
    largest_square = float(row_dots(phases, phases).max())
    require(0.5 < largest_square < 2, "the largest of the phases is far from unit modulus")
    X = phases[:, :1] * Y + phases[:, 1:] * _times_i(Y)
    require(np.linalg.norm(X) > 1e-20, "the witness is out of range")
    # An entry rounds twice, which puts X within γ₄‖Y‖ of the exact ΦY.
    stray = up(gamma(5) * math.sqrt(dot(Y, Y)) * math.sqrt(enclosure.norm))
    least, most = _energy_range(enclosure, X)[0], _energy_range(enclosure, Y)[1]
    require(least > 0 and most > 0, "the witness has a direction without energy")
    root = down(down(math.sqrt(least)) - stray)
    require(root > 0, "rounding swamps the witness")
    return down(root**2 / (most * largest_square))


def _times_i(X: Array) -> Array:
    return np.stack([-X[:, 1::2], X[:, ::2]], axis=2).reshape(X.shape)


def _energy_range(enclosure: Enclosure, X: Array) -> tuple[float, float]:
    """Bounds on x*H̃x for x = Xc and every complex unit vector c, by Gershgorin's theorem.

    The real and imaginary parts of x are Xu and (iX)u for one real unit vector u, up to sign.
    """
    image = np.asarray(enclosure.A @ X, dtype=np.float64)
    small, uncancelled = X.T @ image, abs(X).T @ abs(image)
    error = enclosure.product_error * enclosure.weight(X)
    error += gamma(len(X) + 4) * (uncancelled + uncancelled.T).sum(axis=1).max() / 2
    require(error < np.inf, "a product with the witness overflows")
    both = small + _times_i(_times_i(small).T).T
    both = (both + both.T) / 2
    centres, sums = both.diagonal(), abs(both).sum(axis=1)
    radii = sums - abs(centres) + gamma(len(both) + 8) * sums + 2.02 * error
    return down(float((centres - radii).min())), up(float((centres + radii).max()))
