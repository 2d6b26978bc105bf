"""Coarsening level by level, whatever the method, down to a matrix that is factored."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

from kappastar.families.multigrid.cycle import Direct, Level, Twice
from kappastar.linalg.factor import factorise
from kappastar.linalg.fill import predict
from kappastar.linalg.triplets import Triplets
from kappastar.runtime.budget import Budget

# A level of no more unknowns is factored.
_COARSEST = 600
# Coarsening has stalled if it keeps this share of the unknowns.
_STALLED = 0.8
# A stalled level is factored if that costs no more than so many passes over the finest.
_FACTOR_PASSES = 250


class Stage(Protocol):
    """A level's matrix, with what a method of coarsening knows of it.

    Its methods speak of the matrix once it is scaled to a unit diagonal.
    """

    @property
    def twice_from(self) -> float:
        """The fall in entries from which the next level is visited twice."""

    @property
    def size(self) -> int: ...

    def lower(self) -> Triplets: ...

    def coarsened(self, labels: Any | None) -> tuple[Any, Triplets, Self]:
        """Each node's aggregate, which is found unless given; the prolongation; the next stage."""

    def tocsr(self) -> Any: ...


class Hierarchy(NamedTuple):
    cycle: Level
    labels: list[Any]
    """The aggregates of each level."""
    is_complete: bool
    """False if coarsening stalled at a level that is too large to factor, and is only smoothed."""


def hierarchy(finest: Stage, budget: Budget, earlier: Sequence[Any] = ()) -> Hierarchy:
    """It keeps any `earlier` labels. Raises `numpy.linalg.LinAlgError` at an indefinite level."""
    watch, given, labels = budget.watcher("coarsening"), iter(earlier), []
    stage, above = finest, (top := Level(finest.lower()))
    while True:
        own, P, coarse = stage.coarsened(next(given, None))
        labels.append(own)
        watch(1 - coarse.size / finest.size)
        if not coarse.size:  # The smoother alone serves every unknown.
            return Hierarchy(top, labels, True)
        if coarse.size <= _COARSEST or coarse.size > _STALLED * stage.size:
            direct = _direct(coarse.tocsr(), _FACTOR_PASSES * top.lower.work)
            above.coarse = P, direct or Level(coarse.lower())
            return Hierarchy(top, labels, direct is not None)
        level = Level(coarse.lower())
        fall = (above.lower.storage + above.size) / (level.lower.storage + level.size)
        above.coarse = P, Twice(level) if fall >= stage.twice_from else level
        stage, above = coarse, level


def _direct(A: Any, allowed: float) -> Direct | None:
    if A.shape[0] > _COARSEST and (fill := predict(A)).analysis_cost + fill.factor_cost > allowed:
        return None
    solve = factorise(A.toarray() if 4 * A.nnz > A.shape[0] ** 2 else A)
    return None if solve is None else Direct(solve, round(solve.fill.entries), solve.cost())
