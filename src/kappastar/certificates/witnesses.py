"""The evidence for a lower bound, in the three forms that the checker knows.

Each lives in its own frame T, on the matrix H̃ = T H Tᵀ. docs/certificates.md has the proofs.
"""

from dataclasses import dataclass
from typing import TypeAlias

from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array


@dataclass(frozen=True)
class Pair:
    """If Π(XXᵀ) ⪯ Π(YYᵀ), then K* ≥ tr(XᵀH̃X) / tr(YᵀH̃Y).

    For linear families. With `on_diagonal`, the pair and its frame belong to the diagonal family,
    which bounds any family of diagonal matrices, such as `kron-diag`.
    """

    frame: Stacks
    X: Array
    Y: Array
    on_diagonal: bool = False


@dataclass(frozen=True)
class Cut:
    """The cut with P ∝ (H̃X)(H̃X)ᵀ and Q ∝ YYᵀ, for any exp(L) family.

    `bottom` and `top` estimate the extreme eigenvalues of H̃. With `restricted`, the family is a
    Kronecker product and the frame holds one wide matrix (1, k, n) for each of its factors: H̃ is
    then small, and the cut is one of the product of full k × k factors. A `thin` cut is checked
    from products alone, at any size; it needs no `bottom` or `top`, and bounds no distance.
    """

    frame: Stacks
    bottom: float
    top: float
    X: Array
    Y: Array
    restricted: bool = False
    thin: bool = False


@dataclass(frozen=True)
class Ritz:
    """For `lowrank:r` and `scalar` (r = 0): r + 1 orthonormal vectors at each end of H's spectrum.

    X starts with the top eigenvector and Y with the bottom one.
    """

    X: Array
    Y: Array


Witness: TypeAlias = Pair | Cut | Ritz
