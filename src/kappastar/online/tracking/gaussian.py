"""The Gaussian likelihood as a loss, worked in the factors of a family."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from kappastar.families.exp import Stacks, blockwise
from kappastar.linalg.arrays import Array
from kappastar.manifolds import FamilyManifold, Manifold
from kappastar.manifolds.family import coloured
from kappastar.online.losses import Loss
from kappastar.online.tracking.reading import CHUNK_ENTRIES


@dataclass(frozen=True, eq=False)
class Likelihood(Loss):
    """½(tr(G⁻¹XXᵀ) + log det G), for a batch of points at once."""

    space: FamilyManifold
    X: Array

    @classmethod
    def of(cls, space: FamilyManifold, X: Array) -> "Likelihood":
        at = space, X
        return cls(partial(_likelihood_value, *at), partial(_likelihood_gradient, *at), *at)

    def terms(self, xs: Array) -> Array:
        """tr(G⁻¹XXᵀ) and log det G at each point, in two rows."""
        # Each point of a batch has its own whitened copy of X.
        parts = np.array_split(xs, min(len(xs), 1 + len(xs) * self.X.size // CHUNK_ENTRIES))
        return np.hstack([_whitened(self.space, self.X, part)[0] for part in parts])

    def _values(self, xs: Array) -> Array:
        return np.asarray(self.terms(xs).mean(axis=0))

    def _slopes(self, space: Manifold, xs: Array) -> tuple[Array, ...]:
        slopes = (likelihood_slope(self.space, self.X, x) for x in xs)
        return tuple(map(np.array, zip(*slopes, strict=True)))


def _whitened(space: FamilyManifold, X: Array, xs: Array) -> tuple[Array, Array, Stacks]:
    """For each point G = WWᵀ of a batch: the loss's two terms, W⁻¹X and W."""
    roots = space._roots(xs)
    Z = space._whiten_each(roots, X)
    pairs = zip(space.family.slots, roots, strict=True)
    log_roots = sum(s.copies * np.log(np.diagonal(W, 0, 2, 3)).sum(axis=(1, 2)) for s, W in pairs)
    return np.array([np.einsum("kij,kij->k", Z, Z), 2 * log_roots]), Z, roots


def likelihood_slope(space: FamilyManifold, X: Array, x: Array) -> tuple[float, Array, float]:
    """The loss, its gradient and that gradient's norm. Whitened, the gradient is ½Π(I − ZZᵀ)."""
    family = space.family
    terms, (Z,), roots = _whitened(space, X, x[None])
    slope = blockwise(
        lambda unit, S: (unit - S) / 2, family.identity_tangent(), family.project_outer(Z, Z)
    )
    return terms.mean(), coloured([W[0] for W in roots], slope), family.norm(slope)


def _likelihood_value(space: FamilyManifold, X: Array, x: Array) -> float:
    return float(_whitened(space, X, x[None])[0].mean())


def _likelihood_gradient(space: FamilyManifold, X: Array, x: Array) -> Array:
    return likelihood_slope(space, X, x)[1]
