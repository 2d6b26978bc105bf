"""Online learning: SPD geometry against peers, the cost of a round, tracking, and regret slopes.

Times are CPU times on one thread. A ratio is the rival's time over ours, so above 1 we are faster.
"""

import argparse
import time
import timeit
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from pymanopt.manifolds import SymmetricPositiveDefinite
from pyriemann.geometry.distance import distance_riemann
from pyriemann.geometry.tangentspace import exp_map_riemann, log_map_riemann
from threadpoolctl import threadpool_limits

from kappastar import online
from kappastar.experiments import online_regret
from kappastar.experiments.study import Table
from kappastar.manifolds import SPD

ANCHORS = 8


def header(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def away(space, x, distance, rng):
    return space.exp(x, distance * space.random_direction(x, rng))


def geometry(quick):
    header("SPD geometry", "Operation", "n", "Ours, µs", "pymanopt, µs", "pyRiemann, µs", "Ratio")
    rng = np.random.default_rng(0)
    for n, calls in (8, 200), (64, 20):
        space, peer = SPD(n), SymmetricPositiveDefinite(n)
        x, y = (away(space, space.origin, n**0.5, rng) for _ in "xy")
        v = space.log(x, y)
        operations = {
            "exp": ((x, v), partial(exp_map_riemann, v, x, Cm12=True)),
            "log": ((x, y), partial(log_map_riemann, y, x, C12=True)),
            "dist": ((x, y), partial(distance_riemann, x, y)),
        }
        for name, (arguments, pyriemann) in operations.items():
            rivals = [*(partial(getattr(s, name), *arguments) for s in (space, peer)), pyriemann]
            for rival in rivals[1:]:
                np.testing.assert_allclose(rivals[0](), rival(), atol=1e-9)
            # The rivals take turns, so that a slow spell hits all of them.
            seconds = [
                [timeit.timeit(rival, timer=time.process_time, number=calls) for rival in rivals]
                for _ in range(2 if quick else 15)
            ]
            least = np.min(seconds, axis=0) * 1e6 / calls
            row(name, n, *(f"{t:.1f}" for t in least), f"{least[1:].min() / least[0]:.2f}")


def domains(quick, rng):
    """Sets with no closed-form projection, each with the numerical one that it has."""
    for n in (8,) if quick else (8, 16):
        space = SPD(n)
        lower, width = (away(space, space.origin, share * n**0.5, rng) for share in (0.5, 1))
        interval = online.LoewnerInterval(lower, lower + 2 * width)
        yield f"Loewner interval, n = {n}", "Barzilai–Borwein", interval
    polytope = online.Polytope(rng.standard_normal((200, 20)), np.ones(200))
    yield "Polytope, 200 faces in 20 dimensions", "active set", polytope


def rounds(quick):
    T, rng = 30 if quick else 500, np.random.default_rng(0)
    header(
        f"A round of the separation learner, against projected descent (T = {T})",
        *("Domain", "Projection", "Ours, ms", "Projected, ms", "Ratio"),
        *("Our regret", "Its regret", "Regret ratio", "Gap of both"),
    )
    for name, method, domain in domains(quick, rng):
        space, radius = domain.space, domain.outer_radius
        middle = away(space, domain.center, 1.5 * radius, rng)
        anchors = (away(space, middle, radius, rng) for _ in range(ANCHORS))
        menu = [online.distance_loss(space, anchor) for anchor in anchors]
        losses = [menu[i] for i in rng.integers(ANCHORS, size=T)]
        best = online.best_fixed_point(domain, losses, tol=1e-5, budget=50 if quick else 5000)
        times, regrets = [], []
        for learner in online.SeparationLearner(domain), online.ProjectedGradientDescent(domain):
            run, seconds = timed(online.play, learner, losses)
            times.append(1e3 * seconds / T)
            regrets.append(run.values.sum() - best.value)
        figures = *times, times[1] / times[0], *regrets, regrets[0] / regrets[1], best.gap
        row(name, method, *(f"{figure:.3g}" for figure in figures))
    print(
        "\nBoth regrets may be higher by up to the gap, which would bring their ratio nearer to 1."
    )


def tracking(path, quick):
    stream = np.load(path)[: 40 if quick else None]
    header(
        f"Mean loss on {len(stream):,} EMG covariances",
        *("Family", "Loss", "Learner", "Tracker", "Tuned average", "Previous", "Best fixed"),
        *("None", "Seconds"),
    )
    for family, loss, learner in [
        ("full", "distance", "drift"),
        ("full", "distance", "separation"),
        ("full", "condition", "drift"),
        ("diagonal", "condition", "drift"),
    ]:
        report, seconds = timed(online.track, stream, family, loss=loss, learner=learner)
        others = (report.baselines[k] for k in ("moving_average", "previous", "best_fixed", "none"))
        means = (f"{mean:.3f}" for mean in (report.mean_loss, *others))
        row(family, loss, learner, *means, f"{seconds:.1f}")


def slopes(quick):
    horizons, seeds = ((20, 40), 1) if quick else ((300, 1000, 3000), 3)
    header(
        f"Growth with T, from {horizons[0]:,} to {horizons[-1]:,} (seeds: {seeds})",
        *("Space", "Guarantee", "Theorem's exponent", "Regret slope", "Calls slope"),
        "Largest regret / bound",
    )
    for space, guarantee in product(("hyperbolic", "spd"), online_regret.EXPONENTS):
        measure = partial(online_regret.measure, space=space, guarantee=guarantee, anchors=ANCHORS)
        table = Table(
            [
                {"horizon": T, **result}
                for T, seed in product(horizons, range(seeds))
                for result in measure(horizon=T, rng=np.random.default_rng(seed))
            ]
        )
        fitted = (online_regret.slope(table, column) for column in ("regret", "oracle_calls"))
        share = (table["regret"] / table["bound"]).max()
        figures = online_regret.EXPONENTS[guarantee], *fitted, share
        row(space, guarantee, *(f"{figure:.2f}" for figure in figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder that holds learning/")
    parser.add_argument("--quick", action="store_true", help="few rounds, as a check")
    options = parser.parse_args()
    with threadpool_limits(1):
        geometry(options.quick)
        rounds(options.quick)
        if options.data:
            tracking(options.data / "learning" / "emg_covariances.npy", options.quick)
        slopes(options.quick)


if __name__ == "__main__":
    main()
