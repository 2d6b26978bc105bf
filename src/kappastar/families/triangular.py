"""Metrics that are held as one sparse triangular factor."""

from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from kappastar.errors import InputError
from kappastar.families.family import Family, Metric, checked_scale
from kappastar.families.stored import Arrays, stored_rows
from kappastar.linalg.arrays import Array
from kappastar.linalg.product import from_rows


class Triangle(NamedTuple):
    """Compressed rows, each with its diagonal at its inner end."""

    starts: Any
    columns: Any
    values: Array

    @classmethod
    def stored(cls, arrays: Arrays, size: int, noun: str, *, lower: bool) -> "Triangle":
        values, columns, starts = stored_rows(arrays, size, noun, shortest=1)
        rows = np.repeat(np.arange(size), np.diff(starts))
        lead = rows - columns if lower else columns - rows
        diagonal = starts[1:] - 1 if lower else starts[:-1]
        is_triangular = lead.min() >= 0 and np.array_equal(np.flatnonzero(lead == 0), diagonal)
        if not (is_triangular and values[diagonal].all()):
            side = "lower" if lower else "upper"
            raise InputError(f"the {noun} is not {side} triangular with a nonzero diagonal")
        return cls(starts.astype(np.uint64), columns.astype(np.uint32), values)


class TriangularMetric(Metric):
    """Its `factors` are that one, as a CSR array."""

    _power: ClassVar[float]
    """The factor goes as this power of G: ½ for a root, and −½ for a frame."""

    def __init__(self, family: Family, rows: Triangle) -> None:
        self.family, self._rows = family, rows

    @property
    def factors(self) -> Any:
        return self._factor.sorted_indices()

    @property
    def storage(self) -> int:
        return len(self._rows.values)

    @property
    def arrays(self) -> dict[str, Any]:
        starts, columns, values = self._rows
        starts, columns = starts.view(np.int64), columns.view(np.int32)
        return {"starts": starts, "columns": columns, "values": values}

    def scaled(self, scale: float) -> Self:
        values = self._rows.values * checked_scale(scale) ** self._power
        return type(self)(self.family, self._rows._replace(values=values)).beside(self.null_space)

    def logdet(self) -> float:
        return float(np.log(self._factor.diagonal()).sum()) / self._power

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.family, self._rows), {"null_space": self.null_space}

    @cached_property
    def _factor(self) -> Any:
        return from_rows(self._rows)
