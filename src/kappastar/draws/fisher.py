"""The member Σ of a family with the least Fisher divergence, mean(xᵀΣ⁻¹x + gᵀΣg).

Among all matrices that is the geometric mean of the draws' covariance and the inverse of the
gradients'. For a Gaussian, d + 1 pairs in general position give it exactly, however badly the chain
has mixed. A ridge on both covariances, once a diagonal has scaled them, pulls the fit towards that
diagonal, and so defines it for any number of pairs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kappastar.draws.coupling import correlated_blocks
from kappastar.draws.pairs import Pairs
from kappastar.draws.shrinkage import principal_axes
from kappastar.errors import InputError
from kappastar.families import ExpFamily, Family, FamilyMetric, Metric
from kappastar.families.cluster import Cluster
from kappastar.families.exp import Slot, blockwise
from kappastar.families.lowrank import Corrected, with_correction
from kappastar.linalg.arrays import Array, cholesky
from kappastar.runtime.budget import Budget, cost

# A correction is sought among this many directions, or twice its rank. The work is their cube.
SEARCHED_DIRECTIONS = 256
# An alternation ends once a sweep gains less than this share of the divergence.
_SETTLED, _USUAL_SWEEPS, _MOST_SWEEPS = 1e-3, 4, 20
# Adding less than this share of a block's largest variance would not outweigh its rounding.
_LEAST_RIDGE = 1e-13
# Enough to keep a block from fitting a handful of pairs exactly.
_MILD_RIDGE = 0.1


def check_pair_fit(family: Family) -> None:
    if not isinstance(base_of(family), ExpFamily | Cluster):
        raise InputError(
            f"{family} has no fit from gradients. Choose a diagonal, block, cluster, Kronecker, "
            "low-rank or full family"
        )
    family.check_fits()


def base_of(family: Family) -> Family:
    """The family without its low-rank correction, if it has one."""
    return family.base if isinstance(family, Corrected) else family


def rank_of(family: Family) -> int:
    return family.rank if isinstance(family, Corrected) else 0


def is_coupled(family: Family) -> bool:
    """Whether it is more than a scaling. Only then does a ridge change its fit."""
    return not (family.is_diagonal or family.is_scalar)


class Fitter:
    """Fits to one set of pairs. Families that differ only in rank share nearly all of the work."""

    def __init__(self, pairs: Pairs, budget: Budget | None = None) -> None:
        self.pairs = pairs
        self.budget = budget or Budget()
        self._members: dict[tuple[Family, float], FamilyMetric] = {}
        self._subspaces: dict[tuple[FamilyMetric, int], _Subspace] = {}
        self._clusters: dict[Family, ExpFamily] = {}

    def fit(self, family: Family, ridge: float) -> Metric:
        """The base is fitted first, and any correction to what it leaves."""
        base, rank = self._base(base_of(family), ridge), rank_of(family)
        if not isinstance(family, Corrected):
            return base
        key = base, _width(rank)
        if key not in self._subspaces:
            self._subspaces[key] = _Subspace(*key, self.pairs)
        return self._subspaces[key].corrected(rank, ridge)

    def cost(self, family: Family, ridge: float) -> float:
        """The work that `fit` has still to do."""
        base, rank = base_of(family), rank_of(family)
        member = self._members.get(_key(self._clusters.get(base, base), ridge))
        work = 0.0 if member else self._base_cost(base)
        if not rank:
            return work
        known = self._subspaces.get((member, _width(rank))) if member else None
        finding, solving = _correction_costs(self.pairs, _width(rank))
        is_solved = known is not None and ridge in known.spectra
        return work + cost(calls=8) + finding * (known is None) + solving * (not is_solved)

    def _base_cost(self, family: Family) -> float:
        size, count = self.pairs.size, self.pairs.count
        if isinstance(family, Cluster):
            search = cost(calls=150, numbers=size * (1000 + 3 * size), flops=4 * size**2 * count)
            fit = cost(calls=30, numbers=size * (200 + 2 * count))
            return fit + search * (family not in self._clusters)
        assert isinstance(family, ExpFamily)
        blocks = [(slot.count, slot.size, slot.copies * count) for slot in family.slots]
        flops = sum(many * side**2 * (25 * side + 4 * columns) for many, side, columns in blocks)
        sweep = cost(calls=4 * len(blocks), flops=flops)
        if family.is_linear:
            return sweep
        return _USUAL_SWEEPS * (sweep + cost(calls=8, numbers=8 * size * count))

    def fit_jointly(self, family: Family, ridge: float, allowance: float = math.inf) -> Metric:
        """Like `fit`, but a base and its correction are fitted in turn until they settle.

        Alone, the base takes on part of each long direction, which no low rank can undo. The
        turns stop early if they would exceed the allowance of work.
        """
        # A sweep fits everything again, and the correction twice.
        sweeps = min(allowance / (2 * Fitter(self.pairs).cost(family, ridge)), _MOST_SWEEPS)
        metric, rank = self.fit(family, ridge), rank_of(family)
        # A higher rank would leave too little of the pairs to fit the base to.
        if sweeps < 1 or not 0 < 4 * rank <= self.pairs.count:
            return metric
        least = self.pairs.divergence(metric)
        for _ in range(int(sweeps)):
            if self.budget.expired:
                break
            trial = min(self._sweep(metric, rank, ridge), key=self.pairs.divergence)
            before, least = least, self.pairs.divergence(trial)
            if least < before:
                metric = trial
            if least > (1 - _SETTLED) * before:
                break
        return metric

    def _sweep(self, metric: Any, rank: int, ridge: float) -> Iterator[Metric]:
        """Refit the base to what the metric leaves, and then the correction in two ways."""
        rest = _member(metric.base.family, self.pairs.whitened(metric), ridge)
        base = FamilyMetric(rest.family, blockwise(np.matmul, rest.frame, metric.base.frame))
        yield _Subspace(base, _width(rank), self.pairs).corrected(rank, ridge)
        # Where the base is right, a draw and its gradient cancel. What is left shows the axes far
        # more sharply than either does.
        pairs = self.pairs.whitened(base)
        left = pairs.X - np.sign(np.vdot(pairs.X, pairs.G)) * pairs.G
        basis = principal_axes(left.T)[:, :rank]
        if basis.size:
            axes, logs = _spectrum_within(basis, pairs, ridge)
            yield with_correction(base.family, rank).member(base, axes, np.expm1(-logs / 2))

    def _blocks(self, width: int) -> ExpFamily:
        """Draws show the blocks with a long direction, and gradients those with a stiff one."""
        found = [correlated_blocks(A, width) for A in (self.pairs.G, self.pairs.X)]
        return min(found, key=lambda blocks: self.pairs.divergence(self._base(blocks, _MILD_RIDGE)))

    def _base(self, family: Family, ridge: float) -> FamilyMetric:
        if isinstance(family, Cluster):
            if family not in self._clusters:
                self._clusters[family] = self._blocks(family.width)
            family = self._clusters[family]
        assert isinstance(family, ExpFamily)
        key = _key(family, ridge)
        if key not in self._members:
            self._members[key] = _member(family, self.pairs, ridge)
        return self._members[key]


def _key(family: Family, ridge: float) -> tuple[Family, float]:
    return family, ridge if is_coupled(family) else 0.0


def _member(family: ExpFamily, pairs: Pairs, ridge: float) -> FamilyMetric:
    """Each slot has a closed form given the others. Only Kronecker factors need a second sweep."""
    frame, last = family.identity(), math.inf
    for _ in range(_MOST_SWEEPS):
        for i, slot in enumerate(family.slots):
            frame[i] = slot.identity()
            others = pairs if family.is_linear else pairs.whitened(FamilyMetric(family, frame))
            frame[i] = _slot_frame(slot, others, ridge)
        if family.is_linear:
            break
        divergence = pairs.divergence(FamilyMetric(family, frame))
        if divergence > (1 - _SETTLED) * last:
            break
        last = divergence
    return FamilyMetric(family, frame)


def _slot_frame(slot: Slot, pairs: Pairs, ridge: float) -> Array:
    A, B = slot.marginal(pairs.X) / slot.copies, slot.marginal(pairs.G) / slot.copies
    spread, stiffness = np.einsum("caa->ca", A), np.einsum("caa->ca", B)
    if not (spread.all() and stiffness.all()):
        raise InputError("a parameter or its gradient never changes. Remove it, or draw for longer")
    scaling = (stiffness**0.25 / spread**0.25)[:, None, :]
    if slot.size == 1:
        return scaling
    outer = scaling * scaling.mT
    return _mean_frame(A * outer, B / outer, ridge) * scaling


def _mean_frame(A: Array, B: Array, ridge: float) -> Array:
    """A frame T of the geometric mean of A and B⁻¹, each with the ridge: T A Tᵀ = T⁻ᵀ B T⁻¹.

    The SVD of a product of Cholesky factors never squares their condition numbers.
    """
    largest = np.maximum(A, B).max(axis=(-2, -1), keepdims=True)
    shift = np.maximum(ridge, _LEAST_RIDGE * A.shape[-1] * largest) * np.eye(A.shape[-1])
    root_a, root_b = cholesky(A + shift), cholesky(B + shift)
    left, values, _ = np.linalg.svd(root_b.mT @ root_a)
    return (root_b @ left).mT / np.sqrt(values)[..., None]


@dataclass(frozen=True, eq=False)
class _Spectrum:
    """The fit among all matrices, in a base's frame: Σ = bulk · (I + U(Λ − I)Uᵀ)."""

    bulk: float
    axes: Array
    values: Array
    """Λ, farthest from 1 first."""


class _Subspace:
    """The directions in which pairs whitened by a base are widest or stiffest."""

    def __init__(self, base: FamilyMetric, width: int, pairs: Pairs) -> None:
        self.base, self.width = base, width
        self.pairs = pairs.whitened(base)
        self.spectra: dict[float, _Spectrum] = {}

    def corrected(self, rank: int, ridge: float) -> Metric:
        if ridge not in self.spectra:
            self.spectra[ridge] = self._spectrum(ridge)
        spectrum = self.spectra[ridge]
        return with_correction(self.base.family, rank).member(
            self.base.scaled(spectrum.bulk),
            spectrum.axes[:, :rank],
            spectrum.values[:rank] ** -0.5 - 1,
        )

    @cached_property
    def _basis(self) -> Array:
        size, count = self.pairs.size, self.pairs.count
        if size <= min(self.width, 2 * count):
            return np.eye(size)
        leading = [principal_axes(A.T)[:, : self.width // 2] for A in (self.pairs.X, self.pairs.G)]
        return principal_axes(np.hstack(leading).T)

    def _spectrum(self, ridge: float) -> _Spectrum:
        axes, logs = _spectrum_within(self._basis, self.pairs, ridge)
        bulk = float(np.median(logs))
        order = np.argsort(-abs(logs - bulk), kind="stable")
        return _Spectrum(math.exp(bulk), axes[:, order], np.exp(logs[order] - bulk))


def _correction_costs(pairs: Pairs, width: int) -> tuple[float, float]:
    """The work of finding a `_Subspace`, and that of its spectrum at one ridge."""
    size, count = pairs.size, pairs.count
    side, kept = min(size, count), min(size, width, 2 * count)
    axes = 0 if kept == size else 2 * side**2 * (4 * size + 15 * side) + 15 * kept**3
    solving = cost(calls=8, flops=50 * kept**3 + 4 * kept * size * (count + kept))
    return cost(calls=5, numbers=size * count, flops=axes), solving


def _spectrum_within(basis: Array, pairs: Pairs, ridge: float) -> tuple[Array, Array]:
    """The axes and log eigenvalues of the fit among matrices that are I outside these columns."""
    X, G = basis.T @ pairs.X, basis.T @ pairs.G
    _, scales, axes = np.linalg.svd(_mean_frame(X @ X.T, G @ G.T, ridge))
    return basis @ axes.T, -2 * np.log(scales)


def _width(rank: int) -> int:
    return max(SEARCHED_DIRECTIONS, 2 * rank)
