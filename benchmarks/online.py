"""Online learning: SPD geometry against peers, the cost of a round, tracking, and regret slopes.

Times are CPU times on one thread. A ratio is the rival's time over ours, so above 1 we are faster.
Only the tables geometry, rounds and reports hold times. The others need no quiet machine.
"""

import argparse
import time
import timeit
from dataclasses import replace
from functools import partial
from itertools import cycle, product
from pathlib import Path

import numpy as np
import streams
from measuring import cpu_timed, header, row
from threadpoolctl import threadpool_limits

from kappastar import online
from kappastar.experiments import online_regret
from kappastar.experiments.study import Measurements
from kappastar.manifolds import SPD, Euclidean, Hyperbolic, Sphere

ANCHORS = 8
# The tracker's constants were chosen on other seeds of the first four kinds, and never on the rest.
DEVELOPED_ON = streams.steady, streams.wandering, streams.jumping, streams.rotating
FRESH = streams.bursting, streams.mixed_units, streams.seasonal, streams.factors


def away(space, x, distance, rng):
    return space.exp(x, distance * space.random_direction(x, rng))


def geometry(quick):
    # Only this table needs the peers.
    from pymanopt.manifolds import SymmetricPositiveDefinite
    from pyriemann.geometry.distance import distance_riemann
    from pyriemann.geometry.tangentspace import exp_map_riemann, log_map_riemann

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
            run, seconds = cpu_timed(online.play, learner, losses)
            times.append(1e3 * seconds / T)
            regrets.append(run.values.sum() - best.value)
        figures = *times, times[1] / times[0], *regrets, regrets[0] / regrets[1], best.gap
        row(name, method, *(f"{figure:.3g}" for figure in figures))
    print(
        "\nBoth regrets may be higher by up to the gap, which would bring their ratio nearer to 1."
    )


def generator(*key):
    """Each stream has its own seed, so that `--only` and `--quick` leave the others alone."""
    return np.random.default_rng(list(" ".join(map(str, key)).encode()))


def tracked(stream, family, loss, **options):
    """The mean loss after round 1, where all play the identity."""
    tracker = online.Tracker(family, loss=loss, **options)
    return np.mean([tracker.update(item) for item in stream][1:])


def label(kind):
    return kind.__name__.replace("_", " ") + " (fresh)" * (kind in FRESH)


def matrices(quick, emg):
    header(
        "Matrices: mean loss in the full family, against the best average tuned in hindsight",
        *("Stream", "Loss", "Tracker", "Tuned average", "Tracker / average"),
    )
    cases = {} if emg is None else {"EMG": emg}
    for kind, samples in zip((*DEVELOPED_ON, *FRESH), cycle((12, 100, 30))):
        rng = generator(kind.__name__, samples)
        stream = streams.covariances(rng, kind(rng, 400, 8), samples)
        cases[f"{label(kind)}, {samples} samples"] = stream
    ratios = []
    for (name, stream), loss in product(cases.items(), ("condition", "distance")):
        part = stream[: 10 if quick else None]
        ours, tuned = tracked(part, "full", loss), streams.tuned_matrix_average(part, loss)
        ratios.append(ours / tuned)
        row(name, loss, f"{ours:.3f}", f"{tuned:.3f}", f"{ratios[-1]:.3f}")
    within = sum(ratio <= 1.02 for ratio in ratios)
    print(f"\nWithin 2% in {within} of {len(ratios)}; from {min(ratios):.3f} to {max(ratios):.3f}.")


def likelihood(quick, emg):
    header(
        "Observations: mean loss in the full family, against a tuned average with a tuned ridge",
        *("Stream", "Tracker", "Tuned average", "Difference"),
    )
    cases = {}
    if emg is not None:
        roots = np.linalg.cholesky(emg)
        cases["EMG covariances"] = roots.mT * 8**0.5
        drawn = streams.observations(generator("emg"), roots)
        cases["one draw from each EMG covariance (fresh)"] = drawn[:, None]
    for kind, d in product((*DEVELOPED_ON, *FRESH), (4, 12)):
        rng = generator(kind.__name__, d)
        cases[f"{label(kind)}, d = {d}"] = streams.observations(rng, kind(rng, 1000, d))[:, None]
    rng = generator("heavy tails")
    heavy = streams.observations(rng, streams.wandering(rng, 1000, 8), freedom=4)
    cases["Student's t with 4 degrees (fresh), d = 8"] = heavy[:, None]
    gaps = []
    for name, batches in cases.items():
        part = batches[: 10 if quick else None]
        ours, tuned = tracked(part, "full", "likelihood"), streams.tuned_likelihood_average(part)
        gaps.append(ours - tuned)
        row(name, f"{ours:.3f}", f"{tuned:.3f}", f"{gaps[-1]:+.3f}")
    within = sum(gap <= 0.1 for gap in gaps)
    print(f"\nWithin 0.1 in {within} of {len(gaps)}; from {min(gaps):+.3f} to {max(gaps):+.3f}.")


def estimator(quick):
    T, start = (130, 100) if quick else (1500, 100)
    header(
        f"OnlineCovariance on {T:,} returns with a drifting mean: mean loss from row {start} on, "
        "less that of pandas' ewm tuned in hindsight",
        *(
            "Covariance",
            "d",
            "Drift / deviation",
            "One rate",
            "A rate each for mean and covariance",
        ),
    )
    kinds = streams.steady, streams.wandering, streams.bursting, streams.factors, streams.seasonal
    cases = (4, 0.1, {}), (10, 0.3, {"freedom": 5}), (4, 1, {"jumps": True}), (10, 3, {})
    gaps = []
    for kind, (d, drift, options) in product(kinds[: 1 if quick else None], cases):
        rng = generator("returns", kind.__name__, d, drift)
        X = streams.returns(rng, kind(rng, T, d), drift, **options)
        model, loss = online.OnlineCovariance().fit(X[:start]), 0
        for x in X[start:, None]:
            loss -= model.score(x) / (T - start)
            model.partial_fit(x)
        gaps.append(loss - np.array(streams.tuned_pandas_forecast(X, start)))
        name = kind.__name__ + ", Student's t" * ("freedom" in options)
        row(
            name,
            d,
            f"{drift}{', jumping' * ('jumps' in options)}",
            *(f"{g:+.3f}" for g in gaps[-1]),
        )
    for rival, column in zip(("one rate", "two rates"), np.transpose(gaps), strict=True):
        print(
            f"\nAgainst {rival}: no worse in {sum(column <= 0)} of {len(column)}; "
            f"from {column.min():+.3f} to {column.max():+.3f}."
        )


def structure(quick):
    T, families = 10 if quick else 600, ("kron:8x8", "block:8", "full")
    header(
        f"{T:,} single observations of size 64: mean loss less that of the tuned full average",
        *("Stream", "Tuned average", *families),
    )
    for name, X in {
        "channels × time": streams.channels_by_time(generator("channels"), T),
        "independent groups (fresh)": streams.independent_groups(generator("groups"), T),
        "patches of a photograph": streams.photograph("china.jpg", T),
        "patches of another (fresh)": streams.photograph("flower.jpg", T),
        "handwritten digits, centred and dithered": streams.digits(T),
        "handwritten digits, raw": streams.load_digits().data[:T],
    }.items():
        tuned = streams.tuned_likelihood_average(X[:, None])
        gaps = (tracked(X, family, "likelihood") - tuned for family in families)
        row(name, f"{tuned:.2f}", *(f"{gap:+.2f}" for gap in gaps))


def reports(quick, emg):
    if emg is None:
        return
    keys = "arithmetic_average", "moving_average", "previous", "best_fixed", "none"
    header(
        "The reports on the EMG stream",
        *("Family", "Loss", "Learner", "Tracker", "Ordinary average", "Geodesic average"),
        *("Previous", "Best fixed", "None", "Seconds"),
    )
    for family, loss, learner in [
        ("full", "distance", "drift"),
        ("full", "distance", "separation"),
        ("diagonal", "condition", "drift"),
        ("block:4", "condition", "drift"),
    ]:
        stream = emg[: 40 if quick else None]
        report, seconds = cpu_timed(online.track, stream, family, loss=loss, learner=learner)
        means = report.mean_loss, *(report.baselines[key] for key in keys)
        row(family, loss, learner, *(f"{mean:.3f}" for mean in means), f"{seconds:.1f}")


def slopes(quick):
    horizons, seeds = ((20, 40), 1) if quick else ((300, 1000, 3000), 3)
    header(
        f"Growth with T, from {horizons[0]:,} to {horizons[-1]:,} (seeds: {seeds})",
        *("Space", "Guarantee", "Theorem's exponent", "Regret slope", "Calls slope"),
        "Largest regret / bound",
    )
    for space, guarantee in product(("hyperbolic", "spd"), online_regret.EXPONENTS):
        measure = partial(online_regret.measure, space=space, guarantee=guarantee, anchors=ANCHORS)
        table = Measurements(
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


class Deepest(online.WalledDomain):
    """An intersection's best exact oracle: the most violated wall, with the least overshoot."""

    def __init__(self, domain):
        self.whole, self.space, self.center = domain, domain.space, domain.center
        self.inner_radius, self.outer_radius = domain.inner_radius, domain.outer_radius

    def wall(self, x):
        return replace(self.whole.wall(x), slack=self.inner_radius)


def polytope(n, rng, random_faces):
    A = np.vstack([rng.standard_normal((random_faces * n, n)) * 2, np.eye(n), -np.eye(n)])
    return online.Polytope(A, np.ones(len(A))), lambda x: (A @ x).max() <= 1


def five_balls(n, rng, kind, radius):
    space = kind(n)
    centres = [away(space, space.origin, 0.4 * radius, rng) for _ in range(5)]
    domain = online.Intersection(*(online.Ball(space, c, radius) for c in centres))
    return Deepest(domain), lambda x: all(space.dist(x, c) <= radius for c in centres)


# Each gives a set with corners, and a test of membership in it.
CORNERED = {
    "cube": partial(polytope, random_faces=0),
    "polytope of 6n faces": partial(polytope, random_faces=4),
    "five flat balls": partial(five_balls, kind=Euclidean, radius=1),
    "five hyperbolic balls": partial(five_balls, kind=Hyperbolic, radius=1),
    "five hyperbolic balls of radius 4": partial(five_balls, kind=Hyperbolic, radius=4),
    "five spherical caps": partial(five_balls, kind=Sphere, radius=0.45),
}


def outward_losses(domain, T, rng, make=online.distance_loss, share=0.999):
    """Losses to anchors that lie mostly outside. On a sphere, as far out as they are convex."""
    space, R = domain.space, domain.outer_radius
    reach = min(2 * R, share * (space.convexity_radius - R))
    middle = away(space, domain.center, 0.7 * reach, rng)
    menu = [make(space, away(space, middle, 0.3 * reach, rng)) for _ in range(ANCHORS)]
    return [menu[i] for i in rng.integers(ANCHORS, size=T)]


def membership(quick):
    T, sizes = (30, (2, 4)) if quick else (3000, (4, 16, 64))
    header(
        f"The separation learner on membership alone, against the exact oracle (T = {T:,})",
        *("Set", "n", "Regret", "Exact oracle's", "Ratio", "Regret / bound", "Cuts' error"),
        *("Calls a new plane", "Calls a round", "Exact oracle's"),
    )
    for (name, make), n in product(CORNERED.items(), sizes):
        rng = generator(name, n)
        exact, contains = make(n, rng)
        known = {key: getattr(exact, key) for key in ("center", "inner_radius", "outer_radius")}
        domain = online.MembershipDomain(exact.space, contains, **known)
        costs, separate = [], domain.separate

        def counted(x, costs=costs, separate=separate):
            if (cut := separate(x)) and cut.calls > 1:
                costs.append(cut.calls)
            return cut

        domain.separate, losses = counted, outward_losses(exact, T, rng)
        best = online.best_fixed_point(exact, losses, tol=1e-6).value
        ours, rival = online.SeparationLearner(domain), online.SeparationLearner(exact)
        run = online.play(ours, losses)
        assert all(map(contains, run.points))
        regret, its = run.values.sum() - best, online.play(rival, losses).values.sum() - best
        row(
            *(name, n, f"{regret:.2f}", f"{its:.2f}", f"{regret / its:.3f}"),
            *(f"{regret / ours.regret_bound(1):.3f}", f"{ours.cut_error:.1g}"),
            *(f"{sum(costs) / max(len(costs), 1):.0f}", f"{ours.oracle_calls / T:.1f}"),
            f"{rival.oracle_calls / T:.1f}",
        )


def sphere(quick):
    T, radii = (30, (0.5,)) if quick else (2000, (0.2, 0.5, 0.75))
    header(
        f"Caps of the sphere of dimension 3: regret, and its share of the bound (T = {T:,})",
        *("Learner", *(f"Radius {R}" for R in radii)),
    )
    space, table = Sphere(3), {}
    for R in radii:
        cap, rng = online.Ball(space, space.origin, R), generator("sphere", R)
        plain = outward_losses(cap, T, rng)
        squared = outward_losses(cap, T, rng, online.squared_distance_loss, share=0.9)
        G = R + max(space.dist(cap.center, loss.target) for loss in squared)
        strong = {"strong_convexity": G / np.tan(G)}
        for name, (learner, losses, *limits) in {
            "separation": (online.SeparationLearner(cap), plain, 1),
            "projected": (online.ProjectedGradientDescent(cap), plain, 1),
            "drift": (online.DriftLearner(cap), plain, 1),
            "two-point": (online.TwoPointBandit(cap, T), plain, 1),
            "one-point": (online.OnePointBandit(cap, T), plain, 1, np.pi / 2),
            "linear oracle": (online.LinearOracleLearner(cap, T, 1), plain, 1),
            "strong separation": (online.SeparationLearner(cap, **strong), squared, G),
            "strong linear oracle": (online.LinearOracleLearner(cap, T, G, **strong), squared, G),
        }.items():
            regret = online.static_regret(cap, losses, online.play(learner, losses).values)
            share = (regret.value + regret.gap) / learner.regret_bound(*limits)
            table.setdefault(name, []).append(f"{regret.value:.2f} ({share:.3f})")
    for name, cells in table.items():
        row(name, *cells)


PARTS = {
    part.__name__: part
    for part in (
        geometry,
        rounds,
        matrices,
        likelihood,
        estimator,
        structure,
        reports,
        slopes,
        membership,
        sphere,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder that holds learning/")
    parser.add_argument("--quick", action="store_true", help="few rounds, as a check")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="these tables")
    options = parser.parse_args()
    emg = np.load(options.data / "learning" / "emg_covariances.npy") if options.data else None
    with threadpool_limits(1):
        for name in options.only:
            part = PARTS[name]
            part(options.quick, *[emg] * (part in (matrices, likelihood, reports)))


if __name__ == "__main__":
    main()
