"""Effective draws for each second and each gradient, warm-up included, beside NumPyro and nutpie.

A run is one chain of 1,000 + 1,000 draws in float64, from a start that every sampler shares. Its
figure is the least bulk effective sample size of any parameter, by ArviZ. A sampler is compiled
once for all seeds, and that is timed apart. Seconds are the processor's, so run it on one core, as
with `taskset -c 0`.

A rival's run is stopped after --limit seconds. A setting of NumPyro's that is stopped, or is far
behind another on the first seed, gets no more seeds.
With --results, each run is added to that file as it ends, and is not run again.
"""

import argparse
import json
import os
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, mean

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.infer
from jax.flatten_util import ravel_pytree
from measuring import cpu_timed, header, row
from posteriors import FRESH, NEED_DATA, POSTERIORS, TUNED_ON

import kappastar as ks
from kappastar.numpyro import NUTS

jax.config.update("jax_enable_x64", True)

WARMUP = DRAWS = 1000
# The clock is read after each piece of so many draws.
PIECE = 250
# NumPyro's last window has 500 draws, so past this size its dense estimate is singular.
DENSE_LIMIT = 500
# Chance does not put a setting so many times behind.
HOPELESS = 4
QUICK = ("eight-schools",)
DEFAULT = "numpyro default"
PARTS = {"fresh": FRESH, "tuned": TUNED_ON}


class Target:
    def __init__(self, posterior):
        zeros = {name: jnp.zeros(shape) for name, shape in posterior.shapes.items()}
        flat, self.sites = ravel_pytree(zeros)
        self.size, self.of_sites = flat.size, posterior.log_density

    def energy(self, x):
        return -self.of_sites(self.sites(x))

    def start(self, seed):
        return np.random.default_rng(seed).uniform(-2, 2, self.size)


def of_kernel(kernel, target, as_given=lambda x: x):
    """A function of the seed and a limit: the draws, and how many gradients and divergences."""

    def begin(key, start):
        return kernel.init(key, WARMUP, as_given(start), (), {})

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, (ravel_pytree(state.z)[0], state.num_steps, state.diverging)

    begin = jax.jit(begin).lower(jax.random.key(0), target.start(0)).compile()
    first = begin(jax.random.key(0), target.start(0))
    piece = jax.jit(partial(jax.lax.scan, step, length=PIECE)).lower(first).compile()

    def run(seed, limit):
        end, pieces = time.process_time() + limit, []
        state = begin(jax.random.key(seed), target.start(seed))
        for _ in range((WARMUP + DRAWS) // PIECE):
            if time.process_time() > end:
                return None
            state, found = piece(state)
            pieces.append(jax.device_get(found))
        draws, steps, diverging = map(np.concatenate, zip(*pieces, strict=True))
        return draws[WARMUP:], steps.sum(), diverging[WARMUP:].sum()

    return run


def ours(target):
    run = of_kernel(NUTS(potential_fn=lambda sites: -target.of_sites(sites)), target, target.sites)
    return lambda seed, _: run(seed, np.inf)


def with_numpyro(target, **settings):
    """On one flat vector, which is quicker for it than a dict of sites."""
    return of_kernel(numpyro.infer.NUTS(potential_fn=target.energy, **settings), target)


def with_nutpie(target, **settings):
    """It calls the compiled density through Python, which its seconds include."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    both = jax.jit(jax.value_and_grad(lambda x: -target.energy(x)))
    both = both.lower(target.start(0)).compile()

    def density(x):
        value, gradient = both(x)
        return float(value), np.asarray(gradient)

    def run(seed, limit):
        model = from_pyfunc(
            target.size,
            lambda: density,
            lambda *_: lambda x: {"x": x.copy()},
            [np.dtype(float)],
            [(target.size,)],
            ["x"],
            make_initial_point_fn=lambda _: target.start(seed),
        )
        sizes = {"draws": DRAWS, "tune": WARMUP, "chains": 1, "progress_bar": False}
        running = nutpie.sample(model, seed=seed, blocking=False, **sizes, **settings)
        try:
            trace = running.wait(timeout=limit)
        except TimeoutError:
            running.cancel()
            return None
        steps = trace.sample_stats.n_steps.sum() + trace.warmup_sample_stats.n_steps.sum()
        return trace.posterior.x.values[0], steps, trace.sample_stats.diverging.sum()

    return run


SAMPLERS = {
    "kappastar": ours,
    "numpyro dense": partial(with_numpyro, dense_mass=True),
    "numpyro unregularised": partial(with_numpyro, dense_mass=True, regularize_mass_matrix=False),
    DEFAULT: with_numpyro,
    "nutpie low-rank": partial(
        with_nutpie, low_rank_modified_mass_matrix=True, mass_matrix_eigval_cutoff=2.0
    ),
}


def measured(run, seed, limit):
    found, seconds = cpu_timed(run, seed, limit)
    if found is None:
        return {"stopped": True, "seconds": seconds}
    draws, gradients, divergences = found
    # ArviZ gives a chain that never moved its whole length.
    moved = np.ptp(draws, axis=0).all()
    bulk = float(arviz.ess(arviz.convert_to_dataset(draws[None])).x.min()) if moved else 1.0
    counts = {"gradients": int(gradients), "divergences": int(divergences)}
    return {"stopped": False, "seconds": seconds, "bulk": bulk, **counts}


def is_hopeless(sampler, done):
    """From the runs of one posterior so far."""
    found = by("sampler", done)
    if any(r["stopped"] for r in found.get(sampler, ())):
        return True
    rates = {s: rate(r) for s, r in found.items() if s.startswith("numpyro") and rate(r)}
    return sampler in rates and HOPELESS * rates[sampler] < max(rates.values())


def runs(name, samplers, options, done):
    """The runs of one posterior that are not among those done. The caller adds each to them."""
    target, compiled = None, {}
    for seed in range(options.seeds):
        for sampler in samplers:
            own = [r for r in done if r["posterior"] == name]
            if any((r["sampler"], r["seed"]) == (sampler, seed) for r in own):
                continue
            target = target or Target(POSTERIORS[name](options.data))
            is_dense = "dense_mass" in getattr(SAMPLERS[sampler], "keywords", {})
            if is_hopeless(sampler, own) or (is_dense and target.size > DENSE_LIMIT):
                continue
            if sampler not in compiled:
                compiled[sampler] = cpu_timed(SAMPLERS[sampler], target)
            run, compiling = compiled[sampler]
            labels = {"posterior": name, "size": target.size, "sampler": sampler, "seed": seed}
            yield labels | {"compiling": compiling} | measured(run, seed, options.limit)


def by(key, records):
    return {k: [r for r in records if r[key] == k] for k in dict.fromkeys(r[key] for r in records)}


def rate(records, spent=lambda r: r["seconds"]):
    """Effective draws for each unit spent, over the runs that ended. With none, it is 0."""
    ended = [r["bulk"] / spent(r) for r in records if not r["stopped"]]
    return geometric_mean(ended) if ended else 0.0


RATES = {
    "second": rate,
    "second, with compiling": partial(rate, spent=lambda r: r["seconds"] + r["compiling"]),
    "1,000 gradients": partial(rate, spent=lambda r: r["gradients"] / 1000),
}
MEANS = {
    "Seconds of a run": lambda some: mean(r["seconds"] for r in some),
    "Seconds with compiling": lambda some: mean(r["seconds"] + r["compiling"] for r in some),
    "Divergences": lambda some: float(mean(r["divergences"] for r in some if not r["stopped"])),
}


def print_table(title, records, figure):
    samplers = [s for s in SAMPLERS if s in by("sampler", records)]
    header(title, "Posterior", "d", *samplers)
    for name, group in by("posterior", records).items():
        found = {s: figure(r) if rate(r) else "stopped" for s, r in by("sampler", group).items()}
        row(name, f"{group[0]['size']:,}", *(found.get(s, "") for s in samplers), digits=4)


def ratios(records, rival, figure):
    """Ours over the rival's best setting, for each posterior on which one of those ended."""
    found = {}
    for name, group in by("posterior", records).items():
        figures = {s: figure(some) for s, some in by("sampler", group).items()}
        best = max((value for s, value in figures.items() if s.startswith(rival)), default=0)
        if best and "kappastar" in figures:
            found[name] = figures["kappastar"] / best
    return found


def print_summary(records):
    names = "For each", "Against the best of", "Posteriors", "Geometric mean", "Least"
    header("Ours over theirs", *names)
    for unit, figure in RATES.items():
        for rival in "numpyro", DEFAULT, "nutpie":
            for part, among in PARTS.items():
                if found := ratios([r for r in records if r["posterior"] in among], rival, figure):
                    worst = min(found, key=found.get)
                    cells = geometric_mean(found.values()), f"{found[worst]:.2f} on {worst}"
                    row(unit, rival, f"{len(found)} {part}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with posteriordb's three data files")
    parser.add_argument("--only", nargs="+", choices=[*PARTS, *POSTERIORS], default=PARTS)
    parser.add_argument("--samplers", nargs="+", default=[""], help="how their names begin")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=6, help="the seconds for a rival's run")
    parser.add_argument("--results", type=Path, help="a file of JSON lines, to resume from")
    parser.add_argument("--quick", action="store_true", help="one posterior, beside the default")
    options = parser.parse_args()
    names = QUICK if options.quick else [n for o in options.only for n in PARTS.get(o, [o])]
    names = [name for name in names if options.data or name not in NEED_DATA]
    wanted = ("kappastar", DEFAULT) if options.quick else tuple(options.samplers)
    samplers = [s for s in SAMPLERS if s.startswith(wanted) and find_spec(s.split()[0])]
    kept = options.results and options.results.exists()
    records = list(map(json.loads, options.results.read_text().splitlines())) if kept else []
    loading = cpu_timed(ks.fit, np.eye(9) + 1, "cluster:4")[1]
    print(f"Loading our search for clusters took {loading:.2g} s, once. No figure includes that.")
    for name in names:
        for record in runs(name, samplers, options, records):
            records.append(record)
            if options.results:
                with options.results.open("a") as stream:
                    print(json.dumps(record), file=stream)

    records = [r for name in names for r in records if r["posterior"] == name]
    for unit, figure in RATES.items():
        print_table(f"Effective draws for each {unit}", records, figure)
    for title, figure in MEANS.items():
        print_table(title, records, figure)
    print_summary(records)


if __name__ == "__main__":
    main()
