"""The evidence for a lower bound, in the forms that the checker knows.

Each lives in its own frame T, on the matrix H̃ = T H Tᵀ. docs/certificates.md has the proofs.
"""

from dataclasses import dataclass
from typing import TypeAlias

from kappastar.families.exp import Stacks
from kappastar.linalg.arrays import Array, Complex


@dataclass(frozen=True)
class Pair:
    """If Π(XXᵀ) ⪯ Π(YYᵀ), then κ* ≥ tr(XᵀH̃X) / tr(YᵀH̃Y).

    For linear families.
    """

    frame: Stacks
    X: Array
    Y: Array


@dataclass(frozen=True)
class Cut:
    """The cut with P ∝ (H̃X)(H̃X)ᵀ and Q ∝ YYᵀ, for any exp(L) family.

    `bottom` and `top` estimate the extreme eigenvalues of H̃. A `thin` cut is checked from products
    alone, at any size; it needs neither, and bounds no distance.
    """

    frame: Stacks
    bottom: float
    top: float
    X: Array
    Y: Array
    thin: bool = False


@dataclass(frozen=True)
class Ritz:
    """For `lowrank:r` and `scalar` (r = 0): r + 1 orthonormal vectors at each end of H's spectrum.

    X starts with the top eigenvector and Y with the bottom one.
    """

    X: Array
    Y: Array


@dataclass(frozen=True)
class RangePair:
    """A pair for a singular H: X ≈ H̃A and Y ≈ H̃B, and κ* is about tr(AᵀH̃A) / tr(BᵀH̃B) or more."""

    frame: Stacks
    X: Array
    Y: Array
    A: Array
    B: Array


@dataclass(frozen=True)
class Phases:
    """For `F+lowrank:r`: r + 1 vectors of low energy, whose span has high energy once turned.

    Row i is multiplied by `phases[i]`: complex, of modulus up to 1, and constant on a block of F.
    The turned vectors are orthonormal in H̃, and κ* is at least 1/λmax(Y*H̃Y).
    """

    frame: Stacks
    phases: Complex
    Y: Complex


Witness: TypeAlias = Pair | RangePair | Cut | Ritz | Phases
