"""Filling in the rows of a comparison, one after another and within a time limit."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.best import Best, best
from kappastar.analysis.condition import Condition, condition
from kappastar.comparison.candidates import Candidate
from kappastar.comparison.cg import CGRun, LinearSystem
from kappastar.comparison.deadline import Deadline
from kappastar.comparison.rows import Row
from kappastar.comparison.wording import baseline_name
from kappastar.errors import Interrupted
from kappastar.families import ExpFamily, Family, Full, Metric, Scalar
from kappastar.linalg.budget import Progress
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.tables import shortened

# A proof cannot be cut short, and when it overruns it must not cost the advice its runs of CG.
_RESERVED_FOR_CG = 0.15
# One metric's κ is cheap to narrow, and its slack would blur a claim such as "within 1% of Jacobi".
_CONDITION_SHARE_OF_TOL = 0.1
_ESTIMATED = "it was estimated from products with H, so the exact one may do better"


@dataclass(eq=False)
class Bench:
    """Each method yields its row ever more complete, so that Ctrl-C loses little."""

    matrix: SPDMatrix
    system: LinearSystem
    tol: float
    seed: int
    overall: Deadline
    progress: Callable[[Progress], None]
    started: float = field(default_factory=time.monotonic)
    _baselines: dict[Family, Row] = field(default_factory=dict)
    _runs: list[tuple[CGRun, LinearOperator | None]] = field(default_factory=list)

    def family_row(self, family: Family, deadline: Deadline) -> Iterator[Row]:
        # The search goes first, because it refuses at once a family that is too large.
        try:
            found = best(
                self.matrix,
                family,
                tol=self.tol,
                time_limit=deadline.share(2),
                seed=self.seed,
                progress=self._reporter(family.spec),
            )
        except Interrupted as stop:
            if stop.result is not None:
                yield _best_row(family, stop.result)
            raise
        yield (row := _best_row(family, found))

        usual = family.baseline_family
        stands_alone = isinstance(family, Scalar | Full)
        runs = 1 if stands_alone or usual in self._baselines else 2.5
        run = self._solve(family.spec, _preconditioner(found.metric), deadline, runs)
        yield (row := replace(row, cg=run))

        if isinstance(family, Scalar):
            self._baselines.setdefault(family, replace(row, name="none", role="baseline"))
        if not stands_alone:
            if usual not in self._baselines:
                self._baselines[usual] = self._baseline_row(usual, deadline)
            yield (row := replace(row, baseline=self._baselines[usual]))
            if (self._baselines[usual].upper or math.inf) < found.upper and not deadline.passed:
                yield self._sharpened(row, found, deadline)

    def candidate_row(self, candidate: Candidate, deadline: Deadline) -> Iterator[Row]:
        inverse = candidate.preconditioner if candidate.given is None else None
        row = Row.bounded(
            self._condition(candidate.name, candidate.given, inverse, deadline.share(2)),
            name=candidate.name,
            role="candidate",
            family=candidate.metric and candidate.metric.family,
            storage=candidate.storage,
            metric=candidate.metric,
            warning=candidate.warning,
        )
        yield row
        run = self._solve(candidate.name, candidate.preconditioner, deadline)
        yield replace(row, cg=run)

    def retimed(self, rows: Sequence[Row]) -> list[Row]:
        """The rows, with times that were measured side by side."""
        self.announce("timing CG")
        runs = zip(self._runs, self.system.retimed(self._runs), strict=True)
        again = {id(run): timed for (run, _), timed in runs}
        baselines = {
            id(row): replace(row, cg=again[id(row.cg)]) for row in self._baselines.values()
        }
        return [
            replace(row, cg=again.get(id(row.cg)), baseline=baselines.get(id(row.baseline)))
            for row in rows
        ]

    def announce(self, stage: str, iteration: int = 0) -> None:
        self.progress(Progress(stage, iteration, 1.0, math.inf, time.monotonic() - self.started))

    def _sharpened(self, row: Row, found: Best, deadline: Deadline) -> Row:
        """The search's proof spends all of `tol`, which can make the best look the worse."""
        own = self._condition(row.name, found.metric, None, deadline.share(1))
        return replace(row, upper=min(found.upper, own.upper)) if own.upper_proved else row

    def _baseline_row(self, family: ExpFamily, deadline: Deadline) -> Row:
        name, started = baseline_name(family), time.perf_counter()
        metric = family.baseline(self.matrix, self.seed)
        about: dict[str, Any] = {
            "name": name,
            "role": "baseline",
            "family": family,
            "storage": family.storage,
            "seconds": time.perf_counter() - started,
            "metric": metric,
            "warning": _ESTIMATED if family.baseline_is_estimated(self.matrix) else None,
        }
        if self.overall.long_passed:  # One proof has overrun, and a second would double that.
            row = Row(status="skipped", error="the time limit left no time for its κ", **about)
        else:
            row = Row.bounded(self._condition(name, metric, None, deadline.share(3)), **about)
        return replace(row, cg=self._solve(name, _preconditioner(metric), deadline))

    def _condition(
        self, name: str, G: Any, inverse: LinearOperator | None, seconds: float | None
    ) -> Condition:
        self.announce(f"{shortened(name)}, bounding κ")
        return condition(
            self.matrix,
            G,
            preconditioner=inverse,
            tol=_CONDITION_SHARE_OF_TOL * self.tol,
            time_limit=seconds,
            seed=self.seed,
        )

    def _solve(
        self, name: str, inverse: LinearOperator | None, deadline: Deadline, parts: float = 1
    ) -> CGRun:
        stage = f"{shortened(name)}, CG"
        run = self.system.measure(
            inverse,
            time_limit=deadline.share(parts, reserved=_RESERVED_FOR_CG) or math.inf,
            on_iteration=lambda iteration: self.announce(stage, iteration),
        )
        self._runs.append((run, inverse))
        return run

    def _reporter(self, name: str) -> Callable[[Progress], None]:
        label = shortened(name)
        self.announce(f"{label}, starting")
        return lambda state: self.progress(replace(state, stage=f"{label}, {state.stage}"))


def _best_row(family: Family, found: Best) -> Row:
    return Row.bounded(
        found,
        name=family.spec,
        role="best",
        family=family,
        storage=family.storage,
        seconds=found.seconds,
        metric=found.metric,
    )


def _preconditioner(metric: Metric) -> LinearOperator | None:
    """Nobody applies a scalar, so it must not be charged for."""
    return None if isinstance(metric.family, Scalar) else metric.aspreconditioner()
