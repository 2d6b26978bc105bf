"""Tracking the covariance of observations, by their Gaussian likelihood, in a family's factors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from kappastar.errors import InputError
from kappastar.families import Family
from kappastar.families.base import blockwise
from kappastar.families.slots import Stacks
from kappastar.families.specs import parse_exp_family
from kappastar.linalg.arrays import Array
from kappastar.manifolds import FamilyManifold, Manifold
from kappastar.manifolds.family import coloured, flattened
from kappastar.online.domains.base import Domain
from kappastar.online.learners.drift import DriftLearner
from kappastar.online.learners.experts import NEGLIGIBLE, Pull, shared
from kappastar.online.learners.safeguard import Safeguard
from kappastar.online.losses import Loss
from kappastar.online.offline import Objective
from kappastar.online.projections import Projection
from kappastar.online.tracking.covariances import ShrunkAverages
from kappastar.online.tracking.goal import (
    CHUNK_ENTRIES,
    Averages,
    Goal,
    Sample,
    StreamReader,
)
from kappastar.online.tracking.observations import LOUDEST, QUIETEST

# From one batch to the whole past. A rate that is off by √2 adds 6% to the excess loss.
_RATES = (*(0.5**k for k in range(10)), 0.0)
# What a prior is worth, in samples for each row of a block. The diagonal one ignores units, and
# its last strength leaves an ill-conditioned covariance all but untouched.
_RIDGES, _DIAGONALS = (4, 1, 1 / 4, 1 / 16), (1, 1 / 16, 1e-4)
_RIVAL_RIDGES = (4, 1, 1 / 4, 1 / 16, 1 / 256, 1e-6)
# Bayes's own power, 1, chases noise among experts that are all a little wrong. On slow drifts half
# of it halved the excess loss, and a quarter was late at jumps.
_TEMPERING = 0.5
# A noisy estimate predicts best when inflated, by n/(n − d − 1) from n samples. Each expert learns
# its factor, at a rate that adds under 0.005 to a round's loss. Beyond these bounds a surprise is
# an outlier or a jump, and the averages must answer it.
_INFLATION_RATE, _INFLATION_BOUNDS = 1 / 128, (0.5, 4.0)
# With the baselines a round holds some 600 copies of the factors: 1.5 GB at this many entries.
_MOST_ENTRIES = 300_000
# The loss grows exponentially as G shrinks, so the safeguard's steps change it by e at most.
_SAFEGUARD_REACH = 1.0


@dataclass(frozen=True, eq=False)
class _Likelihood(Loss):
    """½(tr(G⁻¹XXᵀ) + log det G), for a batch of points at once."""

    space: FamilyManifold
    X: Array

    def terms(self, xs: Array) -> Array:
        """tr(G⁻¹XXᵀ) and log det G at each point, in two rows."""
        # Each point of a batch has its own whitened copy of X.
        parts = np.array_split(xs, min(len(xs), 1 + len(xs) * self.X.size // CHUNK_ENTRIES))
        return np.hstack([_whitened(self.space, self.X, part)[0] for part in parts])

    def _values(self, xs: Array) -> Array:
        return np.asarray(self.terms(xs).mean(axis=0))

    def _slopes(self, space: Manifold, xs: Array) -> tuple[Array, ...]:
        return tuple(map(np.array, zip(*(_slope(self.space, self.X, x) for x in xs), strict=True)))


def _whitened(space: FamilyManifold, X: Array, xs: Array) -> tuple[Array, Array, Stacks]:
    """For each point G = WWᵀ of a batch: the loss's two terms, W⁻¹X and W."""
    roots = space._roots(xs)
    Z = space._whiten_each(roots, X)
    pairs = zip(space.family.slots, roots, strict=True)
    log_roots = sum(s.copies * np.log(np.diagonal(W, 0, 2, 3)).sum(axis=(1, 2)) for s, W in pairs)
    return np.array([np.einsum("kij,kij->k", Z, Z), 2 * log_roots]), Z, roots


def _slope(space: FamilyManifold, X: Array, x: Array) -> tuple[float, Array, float]:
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
    return _slope(space, X, x)[1]


@dataclass(frozen=True)
class _Posterior:
    """The advice, weighted by Bayes's rule. The mean is arithmetic, as a mixture's covariance is.

    A hopeless expert can lose by any amount, which would stop a rate such as AdaHedge's.
    """

    proposal: Array
    advice: Array | None = None
    weights: Array | float = 1.0
    inflations: Array | float = 1.0

    def after(
        self, domain: Domain, loss: Loss, t: int, pull: Pull, steady: Array
    ) -> tuple[Self, list[Projection]]:
        assert isinstance(loss, _Likelihood) and loss._advice is not None  # noqa: PT018
        space, advice = loss.space, loss._advice
        losses, inflations = np.zeros(len(advice)), np.ones(len(advice))
        if self.advice is not None:
            quadratics, logdets = loss.terms(self.advice)
            losses = (quadratics + logdets) / 2
            surprises = np.minimum(quadratics / space.size, _INFLATION_BOUNDS[1])
            moved = self.inflations * (1 + _INFLATION_RATE * (surprises - 1))
            inflations = np.clip(moved, *_INFLATION_BOUNDS)
        evidence = np.exp(_TEMPERING * loss.X.shape[1] * (losses.min() - losses))
        weights = shared(self.weights * evidence, t)
        scales: Any = inflations[:, None, None, None]
        advice = flattened(space.family.scaled(space._stacks(advice), scales))
        kept = np.where(weights > NEGLIGIBLE * weights.max(), weights, 0)
        mean = pull(kept / kept.sum() @ advice)
        proposal = mean.point if mean.finished else self.proposal
        return type(self)(proposal, advice, weights, inflations), [mean]


class _LikelihoodLearner(DriftLearner):
    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)
        self._experts = _Posterior(domain.center)
        self._safeguard = Safeguard(domain.center, _SAFEGUARD_REACH)


class LikelihoodGoal(Goal):
    """The loss of data X is ½(tr(G⁻¹XXᵀ) + log det G)."""

    space: FamilyManifold
    lipschitz = math.inf

    def __init__(self, family: str | Family, size: int) -> None:
        parsed = parse_exp_family(family, size)
        if (entries := sum(slot.count * slot.size**2 for slot in parsed.slots)) > _MOST_ENTRIES:
            raise InputError(
                f"the factors of {parsed} have {entries:,} entries, and the likelihood tracks up "
                f"to {_MOST_ENTRIES:,}. Choose a family with smaller blocks or Kronecker factors"
            )
        self.space = FamilyManifold(parsed)
        # No step depends on the radius, so each eigenvalue can have the whole range of variances.
        self.largest_radius = 2 * math.log(LOUDEST / QUIETEST) * math.sqrt(size)

    def loss(self, data: Array, target: Array | None = None) -> Loss:
        at = self.space, data
        return _Likelihood(partial(_likelihood_value, *at), partial(_likelihood_gradient, *at), *at)

    def sample(self, data: Array, center: Array | None = None) -> Sample | None:
        """The target is the likeliest multiple of the identity, which zero does not have."""
        variance = float(np.vdot(data, data)) / self.space.size
        return Sample(data, self.multiple_of_identity(variance)) if variance else None

    def advisers(self, cap: float | None) -> Averages:
        return ShrunkAverages.empty(self.space, _RATES, _RIDGES, _DIAGONALS, cap)

    def rivals(self) -> dict[str, tuple[Averages, Sequence[float]]]:
        averages = ShrunkAverages.empty(self.space, _RATES, _RIVAL_RIDGES)
        return {"arithmetic_average": (averages, np.repeat(_RATES, len(_RIVAL_RIDGES)).tolist())}

    def drift_learner(self, domain: Domain) -> DriftLearner:
        return _LikelihoodLearner(domain)

    def mean_loss(self, stream: Sequence[Any], reader: StreamReader) -> tuple[Objective, int]:
        first_count, first = next(_pooled(stream, reader))
        kept = [(first_count, first)] if first_count == len(stream) else None

        def objective(x: Array) -> tuple[float, Array]:
            total, gradient = 0.0, np.zeros(self.space.shape)
            for count, X in kept or _pooled(stream, reader):
                value, slope, _ = _slope(self.space, X, x)
                total, gradient = total + count * value, gradient + count * slope
            return total / len(stream), gradient / len(stream)

        return objective, first.size * len(stream) // first_count


def _pooled(stream: Sequence[Any], reader: StreamReader) -> Iterator[tuple[int, Array]]:
    """Runs of rounds: how many, and data whose loss is their mean loss."""
    run, entries = [], 0
    for t, item in enumerate(stream, 1):
        run.append(reader.read(item))
        entries += run[-1].size
        if entries >= CHUNK_ENTRIES or t == len(stream):
            yield len(run), np.hstack(run) / math.sqrt(len(run))
            run, entries = [], 0
