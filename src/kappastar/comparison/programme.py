"""The order in which a comparison fills its rows, and the rows that its findings add."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kappastar.comparison import multigrid
from kappastar.comparison.candidates import Candidate
from kappastar.comparison.measure import Bench
from kappastar.comparison.rows import Goal, Role, Row
from kappastar.errors import InputError
from kappastar.families import Diagonal, DiagonalLowRank, Family, Metric, parse_family
from kappastar.families.lowrank import rank_of_gap, rank_of_outliers
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.search.lowrank import kappa_by_rank
from kappastar.solving.choose import chosen_within

# Jacobi is what all else is judged by, so it goes first and may take this share of the time.
_JACOBI_SHARE = 0.3
# A first look seeks a gap among this many eigenvalues.
_FIRST_LOOK_RANK = 40
# A gap is plain even in rough eigenvalues.
_GAP_TOL = 0.3


@dataclass(eq=False)
class _Entrant:
    blank: Row
    """What is known of it before any work."""
    measure: Callable[[Budget], Iterator[Row]]
    row: Row | None = None


class Programme:
    """Rows are shown in the order given. A first look measures the likely winners first."""

    def __init__(
        self,
        bench: Bench,
        goal: Goal,
        families: Sequence[Family],
        candidates: Sequence[Candidate],
        is_first_look: bool,
        max_rank: int | None,
    ) -> None:
        self._bench, self._goal, self._max_rank = bench, goal, max_rank
        self._is_first_look, self._budget = is_first_look, bench.limits.budget
        self._jacobi = Diagonal(bench.matrix.size)
        self.curves: dict[str, Sequence[float]] = {}
        self._entrants = [self._of_family(family) for family in families]
        if is_first_look:
            self._entrants.append(_Entrant(_blank("choose"), self._chosen_row))
        is_free = all(candidate.name != multigrid.NAME for candidate in candidates)
        if is_first_look and is_free and multigrid.is_available(bench.matrix):
            blank = _blank(multigrid.NAME, "candidate", made_by="pyamg")
            self._entrants.append(_Entrant(blank, bench.multigrid_row))
        for candidate in candidates:
            measure = partial(bench.candidate_row, candidate)
            self._entrants.append(_Entrant(_blank(candidate.name, "candidate"), measure))

    @property
    def rows(self) -> tuple[Row, ...]:
        """Those that have been begun. Of two with one name, the later stands."""
        begun = (entrant.row for entrant in self._entrants if entrant.row is not None)
        return tuple({(row.name, row.role): row for row in begun}.values())

    def run(self) -> None:
        bench, budget = self._bench, self._budget
        bench.announce("checking the matrix")
        bench.matrix = bench.matrix.prepared(budget.share(_JACOBI_SHARE))
        families = (entrant.blank.family for entrant in self._entrants)
        if any(family and family.baseline_family.is_diagonal for family in families):
            bench.baseline_row(self._jacobi, budget.share(_JACOBI_SHARE))
        waiting = sorted(self._entrants, key=_urgency) if self._is_first_look else self._entrants
        for position, entrant in enumerate(waiting):
            later = len(waiting) - position + (self._max_rank is not None)
            self._fill(entrant, budget.share(1 / later))
        if all(row.status == "refused" for row in self.rows):
            raise InputError(self.rows[0].error)
        with suppress(OutOfTime):
            self._use_gap()
        begun = [entrant for entrant in self._entrants if entrant.row is not None]
        rows = bench.retimed([entrant.row for entrant in begun if entrant.row is not None])
        for entrant, row in zip(begun, rows, strict=True):
            entrant.row = row

    def _of_family(self, family: Family) -> _Entrant:
        return _Entrant(_blank(family.spec, family=family), partial(self._bench.family_row, family))

    def _fill(self, entrant: _Entrant, budget: Budget) -> None:
        try:
            if self.rows and self._budget.expired:
                raise OutOfTime
            for entrant.row in entrant.measure(budget):  # noqa: B020
                pass
        except OutOfTime:
            self._give_up(entrant, "skipped", "the time limit had passed")
        except InputError as error:
            self._give_up(entrant, "refused", str(error))
        except MemoryError:
            self._give_up(entrant, "refused", "it ran out of memory")

    def _give_up(self, entrant: _Entrant, status: str, reason: str) -> None:
        if entrant.row is None:
            entrant.row = replace(entrant.blank, status=status)
            if family := entrant.blank.family:
                sized = family.on(self._bench.matrix) if family.is_exact else family
                usual = self._bench.measured_baseline(family)
                entrant.row = replace(entrant.row, storage=sized.storage, baseline=usual)
        entrant.row = replace(entrant.row, error=reason)

    def _chosen_row(self, budget: Budget) -> Iterator[Row]:
        """What `choose` makes. The families above stand for it where it takes one of their fits."""
        bench, goal = self._bench, self._goal
        bench.announce("choosing")
        options = goal.solves, goal.storage, bench.system.rtol, bench.limits.seed
        choice, seconds = bench.timed(lambda H, own: chosen_within(own, H, *options))
        family = parse_family(choice.spec, bench.matrix.size)
        if family.corrects_a_metric or not (family.has_lower_bound or family.is_exact):
            yield from bench.built_row(family, choice.metric, seconds, budget, "choose")
        elif all(entrant.blank.name != choice.spec for entrant in self._entrants):
            yield from bench.family_row(family, budget)

    def _use_gap(self) -> None:
        """Where a few eigenvalues make most of Jacobi's κ, give their rank a row."""
        rank = 0
        if self._max_rank is not None:
            self._find_curves(self._max_rank)
            rank = rank_of_gap(np.array(self.curves.get("Jacobi", [1.0])))
        if not rank and self._is_first_look and self._bench.matrix.null is None:
            rank = self._rank_from_trial()
        family = DiagonalLowRank(self._bench.matrix.size, rank)
        is_new = all(entrant.blank.family != family for entrant in self._entrants)
        if rank and is_new and family.storage <= self._goal.storage:
            place = sum(entrant.blank.role == "best" for entrant in self._entrants)
            self._entrants.insert(place, entrant := self._of_family(family))
            self._fill(entrant, self._budget.share(1))

    def _rank_from_trial(self) -> int:
        bench, jacobi = self._bench, self._bench.measured_baseline(self._jacobi)
        if not (jacobi and jacobi.metric and jacobi.cg) or jacobi.cg.status == "time_limit":
            return 0
        if not self._budget.affords(4 * jacobi.cg.seconds):
            return 0
        bench.announce("looking for a gap")
        most, steps = min(_FIRST_LOOK_RANK, bench.matrix.size // 4), 2 * jacobi.cg.iterations
        limits = bench.limits
        rank = rank_of_outliers(bench.matrix, jacobi.metric, most, steps, limits.seed)
        # Symmetry repeats eigenvalues, which a trial sees once. A block of vectors counts them.
        with suppress(InputError):
            if rank:
                options = min(2 * rank + 2, most), _GAP_TOL, limits.seed, self._budget.share(1 / 2)
                rank = rank_of_gap(kappa_by_rank(bench.matrix, jacobi.metric, *options)) or rank
        return rank

    def _find_curves(self, max_rank: int) -> None:
        bench, limits = self._bench, self._bench.limits
        scalings: dict[str, Metric] = {
            "unscaled": self._jacobi.unit(),
            "Jacobi": self._jacobi.baseline(bench.matrix, limits.seed),
        }
        for row in self.rows:
            if row.role == "best" and row.family == self._jacobi and row.metric:
                scalings["best diagonal"] = row.metric
        for position, (label, metric) in enumerate(scalings.items()):
            if position == 0 or not self._budget.expired:
                bench.announce(f"κ against rank, {label}")
                share = self._budget.share(1 / (len(scalings) + 1 - position))
                try:
                    curve = kappa_by_rank(
                        bench.matrix, metric, max_rank, limits.tol, limits.seed, share
                    )
                except InputError as error:
                    bench.remarks[f"κ against rank is left out: {error}."] = None
                    return
                self.curves[label] = curve.tolist()


def _blank(name: str, role: Role = "best", **known: Any) -> Row:
    return Row(name=name, role=role, status="skipped", **known)


def _urgency(entrant: _Entrant) -> int:
    """What needs no search, then the diagonal's proof, then the other searches, and H alone."""
    family = entrant.blank.family
    if family is None or not family.is_searched:
        return 0
    return 1 if family.is_diagonal else 3 if family.is_scalar else 2
