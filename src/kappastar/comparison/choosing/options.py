"""What `choose` can choose from: each option's storage, its work, and a forecast of CG with it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from kappastar.comparison.choosing.shapes import kronecker_shape
from kappastar.comparison.choosing.trial import Forecast, Trial, iterations_for
from kappastar.families import Cluster, Corrected, Diagonal, Family, Kronecker, Metric, Scalar
from kappastar.families.incomplete import Incomplete, IncompleteFitter, substitution_cost
from kappastar.families.pivoted import pivoted_cholesky, pivoted_cost
from kappastar.linalg.budget import Budget, cost, finished
from kappastar.linalg.factor import analysed
from kappastar.linalg.fill import Fill, predict
from kappastar.linalg.matrix import SPDMatrix

# Before any trial, κ is taken to be this times d, as is the mean for hard meshes and structures.
_KAPPA_PER_UNKNOWN = 6
# A predicted factor is usually within this factor of its true size.
FILL_DOUBT = 2.0
# Sweeps of partial traces, or for an operator the products, that a Kronecker baseline takes.
_KRONECKER_SWEEPS, _PROBING_PRODUCTS = 3, 60
# Blocks wider than this are slower to apply than the frames that match them.
_WIDEST_CLUSTER = 16
# A pivoted Cholesky of lower rank says nothing of how the spectrum decays.
_LEAST_RANK = 8
# Jacobi's iterations over an incomplete factor's, beyond the first few: the medians on 16 meshes,
# structures and graphs, and on 7 diffusion problems. It was never below half of that.
_INCOMPLETE_GAIN, _RELAXED_GAIN, _FIRST_ITERATIONS = 4.0, 6.0, 1.0


@dataclass(eq=False)
class Option:
    spec: str
    storage: float
    set_up: float
    """The work that is still to be paid before it can be used."""
    apply: float
    """The work of applying G⁻¹."""
    forecast: Forecast | None
    """None for an option that only a trial can judge."""
    build: "Callable[[], Metric | Option | None] | None" = None
    """Gives the metric; or the option as it is after a first stage; or None if that fails."""
    slope: float = 1.0
    offset: float = 0.0
    """Its iterations are `slope` times the forecast's, plus `offset`."""
    paid: float = 0.0
    metric: Metric | None = None
    trial: Trial | None = None

    @classmethod
    def of(cls, metric: Metric, forecast: Forecast | None) -> "Option":
        option = cls(metric.family.name, metric.storage, 0.0, metric.cost(), forecast)
        option.metric = metric
        return option


@dataclass(frozen=True, eq=False)
class Request:
    matrix: SPDMatrix
    solves: float
    storage: float
    rtol: float
    seed: int
    budget: Budget
    product: float
    """The work of an iteration with no preconditioner."""

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def short_spec(family: Family) -> str:
    """The spec by which it was asked for, and not the index lists of its clustered blocks."""
    if isinstance(family, Corrected):
        return family.spec.replace(family.base.spec, family.base.name)
    return family.name


def simplest(request: Request) -> Option:
    """Jacobi where its diagonal is known and fits, and otherwise no preconditioner."""
    matrix, size = request.matrix, request.matrix.size
    forecast = Forecast.about(iterations_for(_KAPPA_PER_UNKNOWN * size, request.rtol))
    if matrix.diagonal is None or size > request.storage:
        metric, storage = Scalar(size).unit(), 1
    else:
        scaling = 1 / np.sqrt(matrix.diagonal)
        metric, storage = Diagonal(size).member([scaling.reshape(-1, 1, 1)]), size
    return Option(metric.family.spec, storage, 0.0, _scaling_cost(size), forecast, metric=metric)


def estimated_scaling(request: Request, plain: Forecast) -> Iterator[Option]:
    """For an operator with no diagonal: the scaling that evens out its rows, from products."""
    matrix, family = request.matrix, Diagonal(request.matrix.size)
    if matrix.diagonal is not None or family.storage > request.storage:
        return

    def build() -> Metric:
        return finished(family.first_guess(matrix, request.rng, request.budget))

    # Entry i of Hz is the norm of row i times a Gaussian, whose logarithm has the variance π²/8.
    image = abs(matrix @ request.rng.standard_normal(matrix.size))
    spread = math.sqrt(max(0.0, np.log(image[image > 0]).var() - math.pi**2 / 8))
    forecast = Forecast.about(plain.expected * min(1.0, 2 * math.exp(-2 * spread)))
    set_up = _PROBING_PRODUCTS * request.product
    yield Option(family.spec, family.storage, set_up, _scaling_cost(family.size), forecast, build)


def direct(request: Request) -> Iterator[Option]:
    """The Cholesky factor. A sparse one is ordered first, and weighed again at its true size."""
    from kappastar.families.cholesky import Cholesky

    matrix, H = request.matrix, request.matrix.entries
    if (H.nnz + matrix.size if matrix.is_sparse else H.size) / 2 > request.storage:
        return

    def weighed(fill: Fill, set_up: float, build: Callable[[], Metric | Option | None]) -> Option:
        exact = Forecast.about(1, 1)
        return Option("cholesky", fill.entries, set_up, fill.solve_cost(), exact, build)

    def ordered() -> Option | None:
        analysis = analysed(H, request.budget, uses=1, compiled=True)
        if analysis is None:
            return None
        fill, family = Fill.of(H, analysis), Cholesky(matrix.size)
        build = partial(family.fit, matrix, request.seed, request.budget, analysis=analysis)
        return replace(weighed(fill, fill.factor_cost, build), paid=fill.analysis_cost)

    fill = predict(H, compiled=True)
    chance = min(1, 0.5 + math.log(request.storage / fill.entries, FILL_DOUBT**2))
    if not matrix.is_sparse:
        chance = fill.entries <= request.storage
    if chance > 0:
        option = weighed(fill, fill.analysis_cost / chance + fill.factor_cost, ordered)
        option.storage = min(option.storage, request.storage)
        yield option


def incomplete(request: Request, plain: Forecast) -> Iterator[Option]:
    """Incomplete Cholesky of a sparse H. After a breakdown, a frame beats a shifted factor."""
    H, size = request.matrix.entries, request.matrix.size
    if not request.matrix.is_sparse or not size < (H.nnz + size) // 2 <= request.storage:
        return
    fitter = IncompleteFitter(H)
    apply, build = substitution_cost(size, fitter.entries), partial(fitter.factor, request.budget)
    option = Option(
        Incomplete.kind, fitter.entries, fitter.cost, apply, Forecast.about(1, 1), build
    )
    gain = _RELAXED_GAIN if fitter.is_relaxed else _INCOMPLETE_GAIN
    if not fitter.is_exact:
        option = replace(option, forecast=plain, slope=1 / gain, offset=_FIRST_ITERATIONS)
    yield option


def clusters(request: Request) -> Iterator[Option]:
    """The widest blocks that fit. A frame as large nearly always does better, but not always."""
    matrix, size = request.matrix, request.matrix.size
    width = int(min(_WIDEST_CLUSTER, size, 2 * request.storage / size - 1))
    if width > 1:
        family = Cluster(size, width)
        entries = matrix.entries.nnz if matrix.is_sparse else size**2
        set_up = cost(
            calls=30 * width, numbers=(20 * width * size + 4 * entries) * math.log2(width)
        )
        build = partial(family.fit, matrix, request.seed, request.budget)
        yield Option(
            family.spec, family.storage, set_up, cost(entries=2 * size * width), None, build
        )


def kronecker(request: Request, plain: Forecast, allowance: float = math.inf) -> Iterator[Option]:
    """The Kronecker product whose shape the rows of H show, if `allowance` pays for looking."""
    matrix, size = request.matrix, request.matrix.size
    shape = kronecker_shape(matrix, request.storage, request.rng, allowance)
    if shape is None:
        return
    family, sides = Kronecker(shape.rows, shape.columns), shape.rows + shape.columns
    apply = cost(calls=1, flops=4 * size * sides)
    set_up = cost(calls=60, flops=8 * _KRONECKER_SWEEPS * (shape.rows**3 + shape.columns**3))
    if matrix.is_operator:
        set_up += min(size, 10 * _PROBING_PRODUCTS) * (request.product + apply)
    else:
        set_up += cost(numbers=12 * matrix.entries.nnz if matrix.is_sparse else 1.5 * size**2)
    expected = plain.expected ** (0.4 + 0.8 * shape.misfit)
    if matrix.diagonal is not None:
        # The shape was seen on a unit diagonal, but a product undoes only a product of scalings.
        logs = np.log(matrix.diagonal).reshape(shape.rows, shape.columns)
        spread = np.std(logs - logs.mean(0) - logs.mean(1, keepdims=True))
        expected *= math.exp(2 * min(spread, math.log(size)))
    forecast = Forecast.about(expected)
    build = partial(family.baseline, matrix, request.seed, request.budget)
    yield Option(family.spec, family.storage, set_up, apply, forecast, build)


def pivoted(request: Request, allowance: float, floor: float) -> Iterator[Option]:
    """A pivoted Cholesky of the rank that `allowance` pays for, and higher ranks by its decay.

    `floor` is the least eigenvalue of H on a unit diagonal, as far as it is known.
    """
    matrix, size = request.matrix, request.matrix.size
    most = int(min(size / 4, (request.storage - size) / (size + 1)))
    rank = most
    while rank >= _LEAST_RANK and pivoted_cost(size, rank) > allowance:
        rank = rank * 3 // 4
    if rank < _LEAST_RANK:
        return

    def built(rank: int) -> tuple[Option, float, float]:
        metric = pivoted_cholesky(matrix, rank, request.budget)
        level = 1 / (metric.scaling[0] ** 2 * matrix.entries[0, 0])
        values = level * np.append((1 + metric.correction) ** -2, 1)
        # Pivoting leaves about twice the least value that it takes, unless it ran out of them.
        top = 2 * values[min(rank, len(values)) - 1]
        decay = values[-2] / values[len(values) // 2] if len(values) > rank else 1.0
        option = Option.of(metric, forecast_for(top))
        option.paid = pivoted_cost(size, len(metric.correction))
        return option, top, decay

    def forecast_for(top: float) -> Forecast:
        return Forecast.about(iterations_for(max(top / floor, 1.1), request.rtol), 2)

    option, top, decay = built(rank)
    yield option
    while decay < 1 and top > 4 * floor and 2 * rank <= most:
        rank, top = 2 * rank, top * decay
        yield Option(
            f"diagonal+lowrank:{rank}",
            size + rank * (size + 1),
            pivoted_cost(size, rank),
            cost(calls=1, entries=rank * size),
            forecast_for(top),
            partial(lambda rank: built(rank)[0], rank),
        )


def _scaling_cost(size: int) -> float:
    return cost(calls=0.1, entries=size)
