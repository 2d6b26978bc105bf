"""Filling in the rows of a comparison, one after another and within a time limit."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.best import Best, best
from kappastar.analysis.condition import Condition, condition
from kappastar.analysis.search import Limits
from kappastar.comparison import multigrid
from kappastar.comparison.candidates import Candidate
from kappastar.comparison.cg import CGRun, LinearSystem
from kappastar.comparison.obstruction import obstruction
from kappastar.comparison.rows import Maker, Row
from kappastar.errors import Interrupted
from kappastar.families import Family, Metric
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.results.tables import shortened
from kappastar.runtime.budget import Budget, OutOfTime, Progress

_Built = TypeVar("_Built")
_Preconditioner = TypeVar("_Preconditioner", bound=Preconditioner)

# A proof cannot be cut short, and when it overruns it must not cost the advice its runs of CG.
_RESERVED_FOR_CG = 0.15
# However late it is, a step that has begun gets long enough to say something.
_LEAST_SECONDS = 0.1
# Nobody minds an overrun as short as this.
_GRACE_SECONDS = 2.0
# One metric's κ is cheap to narrow, and its slack would blur a claim such as "within 1% of Jacobi".
_CONDITION_SHARE_OF_TOL = 0.1
# A set-up is timed up to this often: while it is too short to time well, or once more if it took
# this many times its counted work, as it does when it has had to load compiled code.
_TIMINGS, _SHORT_SECONDS, _SUSPICIOUS = 25, 0.015, 2.0
_NO_TIME = "the time limit left no time for its κ"
_ESTIMATED = "it was estimated from products with H, so the exact one may do better"


@dataclass(eq=False)
class Bench:
    """Each `…_row` method yields its row ever more complete, so that Ctrl-C loses little."""

    matrix: SPDMatrix
    system: LinearSystem
    limits: Limits
    remarks: dict[str, None] = field(default_factory=dict)
    """What the searches had to say of H, each once."""
    _baselines: dict[Family, Row] = field(default_factory=dict)
    _runs: list[tuple[CGRun, LinearOperator | None]] = field(default_factory=list)
    _has_given_notice: bool = False
    _has_searched: bool = False

    @property
    def is_long_overdue(self) -> bool:
        return self.limits.budget.left < -_GRACE_SECONDS

    def family_row(self, family: Family, budget: Budget) -> Iterator[Row]:
        family.check_fits()
        self.announce(f"{shortened(family.spec)}, starting")
        if not family.is_searched:
            fit = partial(self._fitted, family)
            yield from self.built_row(family, *self.timed(fit), budget, "fit")
            return
        placed, placing = self.timed(lambda matrix, _: family.on(matrix.definite))
        usual = None
        if not (family.is_scalar or placed.is_exact):
            named = family if placed.baseline_family is placed else placed.baseline_family
            usual = self.baseline_row(named, _part(budget, 1 / 2), placed, placing)
        if self._has_searched and self.limits.budget.expired:  # The baseline took what was left.
            raise OutOfTime
        self._has_searched = True
        try:
            options = self._options(shortened(family.spec), _part(budget, 2 / 3))
            found = best(self.matrix, placed, tol=self.limits.tol, **options)
        except Interrupted as stop:
            if stop.result is not None:
                yield _best_row(family, stop.result, usual, placing)
            raise
        self.remarks |= dict.fromkeys(found.remarks)
        yield (row := _best_row(family, found, usual, placing))
        yield (row := replace(row, cg=self._solve(family.spec, _inverse(found.metric), budget)))

        if family.is_scalar:
            self._baselines.setdefault(family, replace(row, name="none", role="baseline"))
        if family.is_diagonal and self.matrix.null is None:
            unknowns = obstruction(self.matrix, found, self.limits.seed, budget)
            yield (row := replace(row, obstruction=unknowns))
        if usual and (usual.upper or math.inf) < found.upper and not budget.expired:
            # The search's proof spends all of `tol`, which can make the best look the worse.
            own = self._condition(row.name, found.metric, None, budget)
            yield replace(row, upper=min(found.upper, own.upper)) if own.upper_proved else row

    def built_row(
        self, family: Family, built: Preconditioner, seconds: float, budget: Budget, maker: Maker
    ) -> Iterator[Row]:
        """For a preconditioner that no search improves on."""
        name = family.spec
        family = built.family if isinstance(built, Metric) else family
        usual = self.baseline_row(family.baseline_family, _part(budget, 1 / 2))
        row = Row(
            name=name,
            role="best",
            status="interrupted",
            family=family,
            storage=built.storage,
            seconds=seconds,
            setup=seconds,
            made_by=maker,
            cg=self._solve(name, built.aspreconditioner(), _part(budget, 1 / 2)),
            baseline=usual,
            preconditioner=built,
        )
        yield row
        if self.is_long_overdue:
            yield replace(row, status="skipped", error=_NO_TIME)
            return
        found = self._condition(name, built, None, budget, self.limits.tol)
        status = "time_limit" if found.status == "time_limit" else "upper_only"
        upper, proved = found.upper, found.upper_proved
        yield replace(row, status=status, lower=1.0, upper=upper, upper_proved=proved)

    def candidate_row(self, candidate: Candidate, budget: Budget) -> Iterator[Row]:
        inverse = candidate.preconditioner if candidate.given is None else None
        row = Row.bounded(
            self._condition(candidate.name, candidate.given, inverse, _part(budget, 1 / 2)),
            name=candidate.name,
            role="candidate",
            family=candidate.metric and candidate.metric.family,
            storage=candidate.storage,
            preconditioner=candidate.metric,
            warning=candidate.warning,
        )
        yield row
        yield replace(row, cg=self._solve(candidate.name, candidate.preconditioner, budget))

    def multigrid_row(self, budget: Budget) -> Iterator[Row]:
        work = multigrid.set_up_cost(self.matrix)
        self.limits.budget.require(work)

        def set_up(matrix: SPDMatrix, budget: Budget) -> Preconditioner:
            budget.charge(work)
            return _ready(multigrid.PyAMGCycle(matrix.entries))

        self.announce(f"{multigrid.NAME}, starting")
        cycle, seconds = self.timed(set_up)
        candidate = Candidate(cycle.name, cycle.aspreconditioner(), storage=cycle.storage)
        for row in self.candidate_row(candidate, budget):
            yield replace(
                row, seconds=seconds, setup=seconds, made_by="pyamg", preconditioner=cycle
            )

    def baseline_row(
        self, family: Family, budget: Budget, placed: Family | None = None, placing: float = 0.0
    ) -> Row:
        """Measured once. `placed` is the family as it was read from H, in `placing` seconds."""
        if family in self._baselines:
            return self._baselines[family]
        usual, seed = (placed or family).baseline_family, self.limits.seed
        metric, seconds = self.timed(lambda H, own: _ready(usual.baseline(H, seed, own)))
        name, seconds = usual.baseline_name, seconds + placing
        metric = metric.beside(self.matrix.null)
        about: dict[str, Any] = {
            "name": name,
            "role": "baseline",
            "family": family,
            "storage": metric.storage,
            "seconds": seconds,
            "setup": 0.0 if usual.is_scalar else seconds,
            "made_by": "baseline",
            "preconditioner": metric,
            "warning": _ESTIMATED if usual.baseline_is_estimated(self.matrix) else None,
            "cg": self._solve(name, _inverse(metric), _part(budget, 1 / 2)),
        }
        # One proof has overrun, and a second would double that. Jacobi's κ is always given.
        if self.is_long_overdue and not usual.is_diagonal:
            row = Row(status="skipped", error=_NO_TIME, **about)
        else:
            row = Row.bounded(self._condition(name, metric, None, budget), **about)
        self._baselines[family] = row
        return row

    def measured_baseline(self, family: Family) -> Row | None:
        return self._baselines.get(family.baseline_family)

    def timed(self, build: Callable[[SPDMatrix, Budget], _Built]) -> tuple[_Built, float]:
        """What `build` makes of H, and how long that takes once compiled code has been loaded.

        It may use all the time that is left, since half a metric is of no use.
        """
        overall, times = self.limits.budget, []
        while True:
            # Without the factor and the ordering that the proofs share.
            matrix = self.matrix if self.matrix.is_operator else self.matrix.bare()
            work, began = overall.work, time.perf_counter()
            built = build(matrix, _part(overall, 1))
            times.append(time.perf_counter() - began)
            work = overall.work - work
            is_suspect = len(times) == 1 and times[0] > _SUSPICIOUS * work
            is_wanted = is_suspect or (sum(times) < _SHORT_SECONDS and len(times) < _TIMINGS)
            if not (is_wanted and overall.affords(2 * (work or times[-1]))):
                return built, min(times)

    def retimed(self, rows: Sequence[Row]) -> list[Row]:
        """The rows, with times that were measured side by side."""
        self.announce("timing CG")
        retimed = self.system.retimed(self._runs, self.limits.budget.left)
        again = {id(run): new for (run, _), new in zip(self._runs, retimed, strict=True)}
        baselines = {
            id(row): replace(row, cg=again[id(row.cg)]) for row in self._baselines.values()
        }
        return [
            replace(row, cg=again.get(id(row.cg)), baseline=baselines.get(id(row.baseline)))
            for row in rows
        ]

    def announce(self, stage: str, iteration: int = 0) -> None:
        self.limits.budget.report(stage, iteration)

    def _fitted(self, family: Family, matrix: SPDMatrix, budget: Budget) -> Preconditioner:
        metric = family.on(matrix.definite).fit(matrix.definite, self.limits.seed, budget)
        if budget.expired and not family.is_exact:  # It was cut short, and is not the fit.
            raise OutOfTime
        return _ready(metric.beside(matrix.null))

    def _condition(
        self, name: str, G: Any, inverse: LinearOperator | None, budget: Budget, tol: float = 0.0
    ) -> Condition:
        label = f"{shortened(name)}, bounding κ"
        tol = tol or _CONDITION_SHARE_OF_TOL * self.limits.tol
        self.announce(label)
        options = self._options(label, budget)
        return condition(self.matrix, G, preconditioner=inverse, tol=tol, **options)

    def _options(self, label: str, budget: Budget) -> dict[str, Any]:
        """For `best` or `condition`, each of which has a budget of its own."""
        overall = self.limits.budget

        def report(state: Progress) -> None:
            notice = None if self._has_given_notice else state.notice
            self._has_given_notice |= bool(notice)
            if notice and overall.progress is None:
                warnings.warn(notice, stacklevel=2)
            stage = f"{label}, {state.stage}"
            overall.report(stage, state.iteration, state.lower, state.upper, notice)

        within = {"time_limit": max(budget.left, _LEAST_SECONDS), "progress": report}
        return within | {"seed": self.limits.seed, "prove": self.limits.prove}

    def _solve(self, name: str, inverse: LinearOperator | None, budget: Budget) -> CGRun:
        stage, reserved = f"{shortened(name)}, CG", _RESERVED_FOR_CG * self.limits.budget.time_limit
        run = self.system.measure(
            inverse,
            time_limit=max(budget.left, reserved, _LEAST_SECONDS),
            on_iteration=lambda iteration: self.announce(stage, iteration),
        )
        self._runs.append((run, inverse))
        return run


def _part(budget: Budget, fraction: float) -> Budget:
    return budget.share(fraction, at_least=_LEAST_SECONDS)


def _ready(built: _Preconditioner) -> _Preconditioner:
    """Some finish their set-up when they are first applied."""
    built.solve(np.ones(built.shape[0]))
    return built


def _best_row(family: Family, found: Best, usual: Row | None, placing: float) -> Row:
    return Row.bounded(
        found,
        name=family.spec,
        role="best",
        family=family,
        storage=found.metric.storage,
        seconds=placing + found.seconds,
        setup=0.0 if family.is_scalar else placing + found.seconds,
        made_by="best",
        baseline=usual,
        preconditioner=found.metric,
    )


def _inverse(metric: Metric) -> LinearOperator | None:
    """Nobody applies a scalar, so it must not be charged for."""
    return None if metric.family.is_scalar else metric.aspreconditioner()
