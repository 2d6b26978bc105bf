"""The geometry of a small chart. The template makes the SVG, with no plotting library."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

Point = tuple[float, float]

_MOST_TICKS = 6
# Keeps a mark at the end of the data off the frame.
_MARGIN = 0.04
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Series:
    label: str
    colour: str
    points: Sequence[Point]
    muted: bool = False
    """Drawn dashed, or hollow."""


@dataclass(frozen=True)
class Axis:
    """Maps the values from `low` to `high`, which are logarithms on a log axis, to [0, 1]."""

    title: str
    low: float
    high: float
    log: bool = False

    @classmethod
    def covering(cls, title: str, values: Sequence[float], *, log: bool) -> "Axis":
        if not log:
            return cls(title, 0, max(values, default=0) or 1)
        powers = [math.log10(value) for value in values if 0 < value < math.inf] or [0]
        # At least a decade, so that there is a tick, and a small gain looks small.
        spare = max(0, 1 - (max(powers) - min(powers))) / 2
        low, high = min(powers) - spare, max(powers) + spare
        return cls(title, low - _MARGIN * (high - low), high + _MARGIN * (high - low), log)

    def holds(self, value: float) -> bool:
        return math.isfinite(value) and (value > 0 or not self.log)

    def fraction(self, value: float) -> float:
        return ((math.log10(value) if self.log else value) - self.low) / (self.high - self.low)

    def ticks(self) -> list[tuple[float, str]]:
        values = self._log_ticks() if self.log else self._linear_ticks()
        return [(value, _label(value, self.log and self.high - self.low > 3)) for value in values]

    def _linear_ticks(self) -> list[float]:
        unit = 10.0 ** max(0, math.floor(math.log10(self.high / _MOST_TICKS)))
        step = next(unit * n for n in (1, 2, 5, 10) if self.high / (unit * n) < _MOST_TICKS)
        return [step * n for n in range(int(self.high / step) + 1)]

    def _log_ticks(self) -> list[float]:
        span = self.high - self.low
        stride, digits = math.ceil(span / _MOST_TICKS), (1, 2, 5) if span < 2 else (1,)
        powers = range(math.floor(self.low), math.ceil(self.high) + 1)
        values = (digit * 10.0**p for p in powers if p % stride == 0 for digit in digits)
        return [value for value in values if 0 <= self.fraction(value) <= 1]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    joined: bool = True

    width: ClassVar[int] = 400
    height: ClassVar[int] = 260
    left: ClassVar[int] = 62
    right: ClassVar[int] = 386
    top: ClassVar[int] = 10
    bottom: ClassVar[int] = 218

    def across(self, value: float) -> float:
        return round(self.left + self.x.fraction(value) * (self.right - self.left), 1)

    def down(self, value: float) -> float:
        return round(self.bottom - self.y.fraction(value) * (self.bottom - self.top), 1)

    def placed(self, series: Series) -> list[Point]:
        drawable = [(x, y) for x, y in series.points if self.x.holds(x) and self.y.holds(y)]
        return [(self.across(x), self.down(y)) for x, y in drawable]


def _label(value: float, as_power: bool) -> str:
    if value == 0 or (1e-3 <= value < 1e5 and not as_power):
        return f"{value:,g}"
    digits, power = f"{value:.0e}".split("e")
    tens = "10" + str(int(power)).translate(_SUPERSCRIPTS)
    return {"10⁰": "1", "10¹": "10"}.get(tens, tens) if digits == "1" else f"{digits}·{tens}"
