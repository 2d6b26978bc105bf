"""What `choose` returns, and how it says why."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.linalg.preconditioner import Preconditioner
from kappastar.results.printable import Printable
from kappastar.results.tables import Grid, Table, counted, duration

_PLAIN_NAMES = {"diagonal": "Jacobi", "scalar": "no preconditioner"}


class Weighed(NamedTuple):
    """One option. Its times are counted work, in rough seconds of one core."""

    spec: str
    storage: int
    set_up: float
    iterations: float
    solve: float
    measured: bool
    """Whether the iterations are those of a whole trial solve, and not a forecast."""


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Printable):
    """The preconditioner with the least expected total time. Nothing about it is proved."""

    metric: Preconditioner
    """A `Metric`, wherever the family has a frame."""
    seconds: float
    """The time that `choose` took, which includes the metric's set-up."""
    solves: int
    storage_limit: float | None
    rtol: float
    weighed: Sequence[Weighed]
    """The option chosen, and then the others."""
    remarks: Sequence[str] = ()

    @property
    def spec(self) -> str:
        return self.weighed[0].spec

    @property
    def storage(self) -> int:
        """The floating-point numbers that the metric holds."""
        return self.metric.storage

    @property
    def reason(self) -> str:
        chosen, *others = self.weighed
        task = f"set-up and {counted(self.solves, 'solve')}"
        opening = f"Chose {_name(chosen)}"
        if not others:
            return (
                f"{opening}: CG should take about {_iterations(chosen)} with it, and nothing else "
                "on offer would repay its set-up."
            )
        rival = next((other for other in others if other.spec in _PLAIN_NAMES), None)
        rival = rival or min(others, key=self._total)
        return (
            f"{opening}: {task} should take about {duration(self._total(chosen))}, against "
            f"{duration(self._total(rival))} with {_name(rival)}. CG should take about "
            f"{_iterations(chosen)} with it."
        )

    def aspreconditioner(self) -> LinearOperator:
        """The operator G⁻¹, to pass as M to SciPy's `cg`."""
        return self.metric.aspreconditioner()

    # With these three, SciPy takes the choice itself as M.

    @property
    def shape(self) -> tuple[int, int]:
        return self.metric.shape

    @property
    def dtype(self) -> np.dtype[np.float64]:
        return np.dtype(np.float64)

    def matvec(self, b: Any) -> Any:
        return self.aspreconditioner().matvec(b)

    def to_dict(self) -> dict[str, Any]:
        return {
            "spec": self.spec,
            "storage": self.storage,
            "seconds": self.seconds,
            "size": self.metric.shape[0],
            "solves": self.solves,
            "storage_limit": self.storage_limit,
            "rtol": self.rtol,
            "weighed": [option._asdict() for option in self.weighed],
            "reason": self.reason,
            "remarks": list(self.remarks),
        }

    def __str__(self) -> str:
        return str(self._table())

    def _repr_html_(self) -> str:
        return self._table().html()

    def _total(self, option: Weighed) -> float:
        return option.set_up + self.solves * option.solve

    def _table(self) -> Table:
        chosen, *others = self.weighed
        # Of the many frames and ranks, only the quickest is of interest.
        kinds: dict[str, Weighed] = {}
        for other in sorted(others, key=self._total):
            kinds.setdefault(re.sub(r"\d", "", other.spec), other)
        cells = [
            (
                option.spec,
                f"{option.storage:,}",
                duration(option.set_up),
                ("" if option.measured else "~") + f"{option.iterations:,.0f}",
                duration(self._total(option)),
            )
            for option in (chosen, *kinds.values())
        ]
        title = f"{self.spec} in {self.storage:,} numbers, chosen in {duration(self.seconds)}"
        notes = ["These are forecasts from counted work, and nothing is proved.", *self.remarks]
        if self.storage_limit is not None:
            notes.append(f"Options of more than {self.storage_limit:,.0f} numbers are left out.")
        if any(self._total(other) < self._total(chosen) for other in others):
            notes.append("It was built on an earlier forecast, and changing now would cost more.")
        grid = Grid(("option", "storage", "set-up", "CG iters", "total"), cells, text_columns=1)
        return Table(title, [grid.narrowed()], notes, self.reason)


def _name(option: Weighed) -> str:
    return _PLAIN_NAMES.get(option.spec, option.spec)


def _iterations(option: Weighed) -> str:
    return counted(max(1, round(float(f"{option.iterations:.2g}"))), "iteration")
