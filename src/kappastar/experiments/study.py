"""What a study is: a measurement, the settings that it sweeps, a summary and a plot.

To add one, write its `Steps`, list it in registry.py, and give it a table in studies.toml.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import matplotlib.figure

Figure: TypeAlias = "matplotlib.figure.Figure"
Measurement: TypeAlias = Mapping[str, Any]
"""Numbers, truth values and short labels, by column. None stands for "not computed"."""


@dataclass(frozen=True)
class Measurements:
    rows: list[Measurement]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> NDArray[Any]:
        """A column as an array, in which "not computed" is NaN."""
        values = (row.get(column) for row in self.rows)
        return np.array([np.nan if value is None else value for value in values])

    def where(self, **wanted: Any) -> "Measurements":
        return Measurements([row for row in self.rows if wanted.items() <= row.items()])

    def groups(self, column: str) -> Iterator[tuple[Any, "Measurements"]]:
        """Each value of the column, in order of first appearance, with its rows."""
        for value in dict.fromkeys(row[column] for row in self.rows):
            yield value, self.where(**{column: value})


class Steps(Protocol):
    """The functions of a study's module."""

    @property
    def measure(self) -> Callable[..., Iterable[Measurement]]:
        """One task. It takes every setting by keyword, and `rng` if it is to run for each seed.

        It gets single values for the swept settings. Those and the seed are added to its rows.
        """

    def summarise(self, table: Measurements) -> Mapping[str, Any]:
        """A few headline figures, by a label that is fit to print."""

    def draw(self, figure: Figure, table: Measurements) -> None: ...


@dataclass(frozen=True)
class Study:
    name: str
    title: str
    steps: Steps
    sweep: tuple[str, ...] = ()
    """The settings whose lists are crossed. Each combination, with each seed, is one task."""
