"""Effective draws for each 1,000 gradients, warm-up included, beside other adaptations of NUTS.

A run is one chain of 1,000 + 1,000 draws in float64, from a start that every sampler shares. Its
figure is the least bulk effective sample size of any parameter, by ArviZ. Seconds leave out
compilation. With --results, finished runs are kept in that file and not run again.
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
from measuring import header, row
from posteriors import FRESH, NEED_DATA, POSTERIORS

jax.config.update("jax_enable_x64", True)

WARMUP = DRAWS = 1000
# NumPyro's last window has 500 draws, so past this size its dense estimate is singular.
DENSE_LIMIT = 500
QUICK = ("arK", "eight-schools", "softmax")


class Target:
    def __init__(self, posterior):
        zeros = {name: jnp.zeros(shape) for name, shape in posterior.shapes.items()}
        flat, self.sites = ravel_pytree(zeros)
        self.size, self.of_sites = flat.size, posterior.log_density

    def log_density(self, x):
        return self.of_sites(self.sites(x))

    def start(self, seed):
        return np.random.default_rng(seed).uniform(-2, 2, self.size)


def compiled(chain, target):
    """A function of the seed that gives the draws, the count of gradients and of divergences."""
    program = jax.jit(chain).lower(jax.random.key(0), target.start(0)).compile()
    return lambda seed: jax.device_get(program(jax.random.key(seed), target.start(seed)))


def kernel_chain(kernel, key, start):
    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, (ravel_pytree(state.z)[0], state.num_steps, state.diverging)

    state = kernel.init(key, WARMUP, start, (), {})
    draws, steps, diverging = jax.lax.scan(step, state, length=WARMUP + DRAWS)[1]
    return draws[WARMUP:], steps.sum(), diverging[WARMUP:].sum()


def ours(target):
    from kappastar.numpyro import NUTS

    kernel = NUTS(potential_fn=lambda sites: -target.of_sites(sites))
    return compiled(lambda key, start: kernel_chain(kernel, key, target.sites(start)), target)


def with_numpyro(target, **settings):
    kernel = numpyro.infer.NUTS(potential_fn=lambda x: -target.log_density(x), **settings)
    return compiled(partial(kernel_chain, kernel), target)


def with_blackjax(target, **settings):
    import blackjax
    from blackjax.adaptation.low_rank_adaptation import build_growing_window_schedule

    schedule = np.asarray(build_growing_window_schedule(WARMUP))
    warmup = blackjax.window_adaptation_low_rank(
        blackjax.nuts,
        target.log_density,
        max_rank=min(target.size, 100),
        gradient_based_init=True,
        schedule_fn=lambda _: schedule,
        **settings,
    )

    def chain(key, start):
        first, second = jax.random.split(key)
        (state, tuned), record = warmup.run(first, start, WARMUP)
        nuts = blackjax.nuts(target.log_density, **tuned)

        def step(state, key):
            state, info = nuts.step(key, state)
            return state, (state.position, info.num_integration_steps, info.is_divergent)

        draws, steps, diverging = jax.lax.scan(step, state, jax.random.split(second, DRAWS))[1]
        return draws, steps.sum() + record.info.num_integration_steps.sum(), diverging.sum()

    return compiled(chain, target)


def with_nutpie(target, **settings):
    """It calls the compiled density through Python, so its seconds say little about nutpie."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    both = jax.jit(jax.value_and_grad(target.log_density)).lower(target.start(0)).compile()

    def density(x):
        value, gradient = both(x)
        return float(value), np.asarray(gradient)

    def run(seed):
        model = from_pyfunc(
            target.size,
            lambda: density,
            lambda *_: lambda x: {"x": x.copy()},
            [np.dtype(float)],
            [(target.size,)],
            ["x"],
            make_initial_point_fn=lambda _: target.start(seed),
        )
        sizes = {"draws": DRAWS, "tune": WARMUP, "chains": 1}
        trace = nutpie.sample(model, seed=seed, progress_bar=False, **sizes, **settings)
        steps = trace.sample_stats.n_steps.sum() + trace.warmup_sample_stats.n_steps.sum()
        return trace.posterior.x.values[0], steps, trace.sample_stats.diverging.sum()

    return run


SAMPLERS = {
    "kappastar": ours,
    "numpyro diagonal": with_numpyro,
    "numpyro dense": partial(with_numpyro, dense_mass=True),
    "numpyro unregularised": partial(with_numpyro, dense_mass=True, regularize_mass_matrix=False),
    "blackjax reset": with_blackjax,
    "blackjax accumulating": partial(
        with_blackjax, buffer_policy="accumulating", recompute_every=20
    ),
    "nutpie low-rank": partial(
        with_nutpie, low_rank_modified_mass_matrix=True, mass_matrix_eigval_cutoff=2.0
    ),
    "nutpie diagonal": with_nutpie,
}


def measured(run, seed):
    wall, process = time.perf_counter(), time.process_time()
    draws, gradients, divergences = run(seed)
    times = {"wall": time.perf_counter() - wall, "process": time.process_time() - process}
    dataset = arviz.convert_to_dataset(draws[None])
    # ArviZ gives a chain that never moved its whole length.
    moved = np.ptp(draws, axis=0).all()
    bulk, tail = (
        float(arviz.ess(dataset, method=m).x.min()) if moved else 1 for m in ("bulk", "tail")
    )
    counts = {"gradients": int(gradients), "divergences": int(divergences)}
    return {"bulk": bulk, "tail": tail, **counts, **times}


def runs(name, samplers, seeds, folder, done):
    """The runs of one posterior that are not among those done."""
    target = Target(POSTERIORS[name](folder))
    for sampler in samplers:
        have = {r["seed"] for r in done if (r["posterior"], r["sampler"]) == (name, sampler)}
        missing = [seed for seed in range(seeds) if seed not in have]
        if not missing or (target.size > DENSE_LIMIT and "dense_mass" in settings_of(sampler)):
            continue
        run = SAMPLERS[sampler](target)
        for seed in missing:
            labels = {"posterior": name, "size": target.size, "sampler": sampler, "seed": seed}
            yield labels | measured(run, seed)


def settings_of(sampler):
    return getattr(SAMPLERS[sampler], "keywords", {})


def efficiency(records, kind="bulk"):
    return geometric_mean(1000 * r[kind] / r["gradients"] for r in records)


def print_table(title, records, cell):
    samplers = [s for s in SAMPLERS if any(r["sampler"] == s for r in records)]
    header(title, "Posterior", "d", *samplers)
    for name, group in by("posterior", records).items():
        found = by("sampler", group)
        cells = [cell(found[s]) if s in found else "" for s in samplers]
        row(name, f"{group[0]['size']:,}", *cells)


def by(key, records):
    return {k: [r for r in records if r[key] == k] for k in dict.fromkeys(r[key] for r in records)}


def ratios(records, rival, kind):
    """Ours over the rival's best setting, for each posterior that both ran."""
    found = {}
    for name, group in by("posterior", records).items():
        figures = {s: efficiency(some, kind) for s, some in by("sampler", group).items()}
        theirs = [figure for s, figure in figures.items() if s.startswith(rival)]
        if theirs and "kappastar" in figures:
            found[name] = figures["kappastar"] / max(theirs)
    return found


def print_summary(records):
    print()
    for rival in ("numpyro", "numpyro diagonal", "blackjax", "nutpie"):
        if bulk := ratios(records, rival, "bulk"):
            worst, fresh = min(bulk, key=bulk.get), [bulk[name] for name in FRESH if name in bulk]
            tail = geometric_mean(ratios(records, rival, "tail").values())
            print(
                f"Against the best of {rival}, on {len(bulk)}: {geometric_mean(bulk.values()):.2f} "
                f"times; {tail:.2f} in the tails; least {bulk[worst]:.2f} on {worst}"
                + (f"; {geometric_mean(fresh):.2f} on those not tuned on." if fresh else ".")
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with posteriordb's three data files")
    parser.add_argument("--only", nargs="+", choices=POSTERIORS, help="the posteriors to run")
    parser.add_argument("--samplers", nargs="+", default=[""], help="how their names begin")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, help="a file of JSON lines, to resume from")
    parser.add_argument("--quick", action="store_true", help="three posteriors, and NumPyro alone")
    options = parser.parse_args()
    names = options.only or (QUICK if options.quick else POSTERIORS)
    names = [name for name in names if options.data or name not in NEED_DATA]
    wanted = ("kappastar", "numpyro") if options.quick else tuple(options.samplers)
    samplers = [s for s in SAMPLERS if s.startswith(wanted) and find_spec(s.split()[0])]
    kept = options.results and options.results.exists()
    records = list(map(json.loads, options.results.read_text().splitlines())) if kept else []
    for name in names:
        for record in runs(name, samplers, options.seeds, options.data, records):
            records.append(record)
            if options.results:
                with options.results.open("a") as stream:
                    print(json.dumps(record), file=stream)

    records = [r for name in names for r in records if r["posterior"] == name]
    print_table(
        "Effective draws for each 1,000 gradients", records, lambda r: f"{efficiency(r):.3g}"
    )
    for title, key in (("Wall seconds", "wall"), ("Processor seconds", "process")):
        print_table(title, records, lambda some, key=key: f"{mean(r[key] for r in some):.2g}")
    print_table("Divergences", records, lambda some: f"{mean(r['divergences'] for r in some):.3g}")
    print_summary(records)


if __name__ == "__main__":
    main()
