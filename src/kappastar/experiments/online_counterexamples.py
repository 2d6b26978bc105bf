"""Two facts about convex sets that fail in the hyperbolic plane (Theorems 6 and 7).

Both use the upper half-plane, the convex set K = {a² + b² ≤ 3} and the centre p = (0, 1).
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.optimize import brentq

from kappastar.experiments.instances import require_room
from kappastar.experiments.study import Figure, Measurement, Measurements
from kappastar.linalg.arrays import Array
from kappastar.manifolds import Hyperbolic
from kappastar.report.style import BLUE, GREY, VERMILION

_PLANE = Hyperbolic(2)
_CENTRE = _PLANE.from_half_space([0, 1])
_SHRINK = 0.9
# Each point is a row of the table on each of four curves.
_NUMBERS_PER_POINT = 20
_BOUNDARY_PAIR = (-1, math.sqrt(2)), (1, math.sqrt(2))
_GAUGE_PAIR = (-1, math.sqrt(3)), (-2, 2)


def _scaled(factor: float, x: Array) -> Array:
    return _PLANE.geodesic(_CENTRE, x, factor)


def gauge(x: Array) -> float:
    """The least c with x in cK, for an x whose ray from the centre leaves K by twice its length."""
    return 1 / brentq(
        lambda t: math.hypot(*_PLANE.to_half_space(_scaled(t, x))) - math.sqrt(3), 0, 2, xtol=1e-14
    )


def _row(curve: str, time: float, x: Array, **more: float) -> Measurement:
    across, height = _PLANE.to_half_space(x)
    return {"curve": curve, "time": time, "across": across, "height": height, **more}


def measure(*, points: int) -> Iterator[Measurement]:
    require_room(_NUMBERS_PER_POINT * points)
    ends = [_PLANE.from_half_space(point) for point in _BOUNDARY_PAIR]
    shrunken = [_scaled(_SHRINK, x) for x in ends]
    start, end = (_PLANE.from_half_space(point) for point in _GAUGE_PAIR)
    # An odd count puts a point at each midpoint.
    for time in np.linspace(0, 1, max(points, 3) | 1):
        boundary = _PLANE.geodesic(ends[0], ends[1], 1.4 * time - 0.2)
        yield _row("boundary", time, boundary)
        yield _row("shrunken boundary", time, _scaled(_SHRINK, boundary))
        yield _row("chord", time, _PLANE.geodesic(shrunken[0], shrunken[1], time))
        x = _PLANE.geodesic(start, end, time)
        yield _row("gauge", time, x, gauge=gauge(x))


def _middle(table: Measurements, curve: str, column: str) -> float:
    values = table.where(curve=curve)[column]
    return float(values[len(values) // 2])


def _above_chord(table: Measurements) -> tuple[Array, Array]:
    rows = table.where(curve="gauge")
    time, values = rows["time"], rows["gauge"]
    return time, values - ((1 - time) * values[0] + time * values[-1])


def summarise(table: Measurements) -> dict[str, Any]:
    excess = _above_chord(table)[1]
    return {
        "height of the midpoint of two points of 0.9K": _middle(table, "chord", "height"),
        "height of the top of 0.9K": _middle(table, "shrunken boundary", "height"),
        "gauge at a midpoint": _middle(table, "gauge", "gauge"),
        "its excess over the mean of the ends": excess[len(excess) // 2],
    }


def draw(figure: Figure, table: Measurements) -> None:
    left, right = figure.subplots(1, 2)
    edge, small, chord = (table.where(curve=c) for c in ("boundary", "shrunken boundary", "chord"))
    floor = small["height"].min()
    left.plot(edge["across"], edge["height"], color=GREY, label="boundary of K")
    left.fill_between(small["across"], floor, small["height"], color=BLUE, alpha=0.25, label="0.9K")
    left.plot(
        chord["across"],
        chord["height"],
        color=VERMILION,
        marker="o",
        markevery=[0, -1],
        label="geodesic between two of its points",
    )
    left.set(title="Shrinking a convex set breaks convexity", xlabel="a", ylabel="b")
    left.set(xlim=(-1, 1), ylim=(1.35, 1.76))
    left.legend(loc="lower center")
    right.axhline(0, color=GREY, label="a convex function stays below this")
    right.plot(*_above_chord(table), color=VERMILION, label="the gauge of K")
    right.set(
        title="The gauge of a convex set is not convex",
        xlabel="time on the geodesic from (−1, √3) to (−2, 2)",
        ylabel="height above the chord",
    )
    right.legend(loc="lower center", bbox_to_anchor=(0.5, 0.06))
