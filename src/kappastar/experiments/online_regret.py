"""Regret and oracle calls against the horizon, for each of the paper's five guarantees."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kappastar import online
from kappastar.errors import InputError
from kappastar.experiments.instances import require_room
from kappastar.experiments.plotting import band, explain_bands, plain_ticks
from kappastar.experiments.study import Figure, Measurement, Measurements
from kappastar.linalg.arrays import Array
from kappastar.manifolds import Hyperbolic

# The power of T in Theorems 1 to 5. The last also has a factor log T.
EXPONENTS = {
    "separation": 1 / 2,
    "one-point": 3 / 4,
    "two-point": 1 / 2,
    "linear-oracle": 3 / 4,
    "strongly-convex": 2 / 3,
}
_BY_SEPARATION = ("separation", "one-point", "two-point")
_SPACES = {"hyperbolic": "Ball in the hyperbolic plane", "spd": "Interval of 2 × 2 SPD matrices"}


def _domain(space: str, guarantee: str) -> online.Domain:
    if space not in _SPACES:
        raise InputError(f"there is no space {space!r}. Choose from: {', '.join(_SPACES)}")
    if space == "spd":
        return online.LoewnerInterval(np.diag([0.5, 0.4]), [[2.0, 0.6], [0.6, 2.5]])
    plane = Hyperbolic(2)
    ball = online.Ball(plane, plane.origin, 1)
    if guarantee not in _BY_SEPARATION:
        return ball
    # From its own centre, clipping to the outer ball would leave the oracle nothing to do.
    return online.Intersection(ball, center=plane.from_poincare([0.1, 0]))


def _anchors(domain: online.Domain, count: int, rng: np.random.Generator) -> list[Array]:
    """A cloud that lies mostly outside, so that the best fixed point is on the boundary."""
    space, radius = domain.space, domain.outer_radius
    middle = space.exp(domain.center, 1.5 * radius * space.random_direction(domain.center, rng))
    return [space.exp(middle, radius * space.random_direction(middle, rng)) for _ in range(count)]


def _learner(guarantee: str, domain: online.Domain, horizon: int, reach: float, seed: int) -> Any:
    match guarantee:
        case "separation":
            return online.SeparationLearner(domain)
        case "one-point":
            return online.OnePointBandit(domain, horizon, seed=seed)
        case "two-point":
            return online.TwoPointBandit(domain, horizon, seed=seed)
        case "linear-oracle":
            return online.LinearOracleLearner(domain, horizon, 1)
        case "strongly-convex":
            return online.LinearOracleLearner(domain, horizon, reach, strong_convexity=1)
    raise InputError(f"there is no guarantee {guarantee!r}. Choose from: {', '.join(EXPONENTS)}")


def measure(
    *, space: str, guarantee: str, horizon: int, anchors: int, rng: np.random.Generator
) -> Iterator[Measurement]:
    """Each round's loss is the distance, or half its square, to one of a few anchors at random."""
    require_room(horizon + anchors)
    domain = _domain(space, guarantee)
    points = _anchors(domain, anchors, rng)
    reach = domain.outer_radius + max(domain.space.dist(domain.center, x) for x in points)
    squared = guarantee == "strongly-convex"
    make = online.squared_distance_loss if squared else online.distance_loss
    menu = [make(domain.space, x) for x in points]
    learner = _learner(guarantee, domain, horizon, reach, int(rng.integers(2**32)))
    losses = [menu[i] for i in rng.integers(anchors, size=horizon)]
    run = online.play(learner, losses)
    regret = online.static_regret(domain, losses, run.values)
    still = {loss: loss.value(domain.center) for loss in menu}
    limits = (1, reach) if guarantee == "one-point" else (reach if squared else 1,)
    yield {
        "regret": regret.value,
        "regret_gap": regret.gap,
        "bound": learner.regret_bound(*limits),
        "standing_still": regret.value + sum(map(still.__getitem__, losses)) - run.values.sum(),
        "oracle_calls": learner.oracle_calls,
    }


def slope(table: Measurements, column: str) -> float:
    """The power of the horizon that fits the means over the seeds."""
    points = np.array([(T, rows[column].mean()) for T, rows in table.groups("horizon")])
    if len(points) < 2 or points.min() <= 0:
        return math.nan
    horizons, means = np.log(points).T
    return float(np.polyfit(horizons, means, 1)[0])


def summarise(table: Measurements) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    for space, in_space in table.groups("space"):
        for guarantee, rows in in_space.groups("guarantee"):
            name, power = f"{space}, {guarantee}", EXPONENTS[guarantee]
            summary[f"{name}: regret slope (the bound's is {power:.2f})"] = slope(rows, "regret")
            summary[f"{name}: calls slope (the bound's is 1)"] = slope(rows, "oracle_calls")
    for label, column in ("its bound", "bound"), ("standing still", "standing_still"):
        summary[f"largest regret over {label}"] = (table["regret"] / table[column]).max()
    return summary


def draw(figure: Figure, table: Measurements) -> None:
    spaces = list(table.groups("space"))
    figure.set_size_inches(11, 3.6 * len(spaces) + 0.4)
    for panels, (space, in_space) in zip(
        figure.subplots(len(spaces), 2, squeeze=False), spaces, strict=True
    ):
        for axes, column in zip(panels, ("regret", "oracle_calls"), strict=True):
            for guarantee, rows in in_space.groups("guarantee"):
                theory = EXPONENTS[guarantee] if column == "regret" else 1
                label = f"{guarantee}\n{slope(rows, column):.2f} (bound {theory:.2g})"
                band(axes, rows, "horizon", column, label=label)
            axes.set(xscale="log", yscale="log", xlabel="rounds T", ylabel=column.replace("_", " "))
            plain_ticks(axes.xaxis)
            plain_ticks(axes.yaxis)
            axes.set_title(_SPACES[space])
            explain_bands(axes)
            axes.legend(title="fitted slope", loc="center left", bbox_to_anchor=(1, 0.5))
