"""One metric for several matrices: a controller's steps, and the cost of fifty against one.

Steps are those of examples/embedded_control.py, from 20 states at each operating point. Times are
the process's own, with the proof. One matrix is timed as the median over the first five.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from measuring import cpu_timed, header, row

import kappastar as ks

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
import embedded_control as control

AIRCRAFT_WEIGHTS = [1e-4, 100, 1e-3, 100]


def steps(options):
    models = {"car, 5 speeds": [control.car(speed) for speed in control.SPEEDS]}
    if options.aircraft:
        models["AFTI-16"] = [control.from_file(options.aircraft, AIRCRAFT_WEIGHTS)]
    header(
        "Steps of fast gradient",
        "Model",
        "Scaling",
        "Worst κ",
        "Guaranteed steps",
        "Most taken",
        "Median",
    )
    for model, problems in models.items():
        states = control.random_states(problems[0], 3 if options.quick else 20)
        for name, (g, scales, kappas) in control.scalings(problems)[1].items():
            taken = control.trial(problems, g, scales, kappas, states)
            figures = max(kappas), control.guaranteed_steps(max(kappas)), taken.max()
            row(model, name, *(f"{figure:,.0f}" for figure in (*figures, np.median(taken))))


def perturbed(count, size, spread, seed):
    """Gram matrices of one badly scaled A, whose entries and columns vary by `spread`."""
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((size + size // 4, size)) * np.exp(rng.standard_normal(size))
    for _ in range(count):
        B = A * (1 + spread * rng.standard_normal(A.shape))
        B *= np.exp(spread * rng.standard_normal(size))
        yield B.T @ B * 10 ** rng.uniform(-2, 2)


def cost(options):
    count, size = (10, 110) if options.quick else (50, 200)
    ks.best(list(perturbed(2, 110, 0.1, 0)), tol=1e-6)  # loads what is needed
    header(
        f"Size {size}, diagonal",
        "Spread",
        "tol",
        "Status",
        "Bind",
        "One (s)",
        f"{count} (s)",
        "Ratio",
    )
    for spread in (0.05, 0.3):
        matrices = list(perturbed(count, size, spread, options.seed))
        for tol in (1e-2, 1e-6):
            one = np.median([cpu_timed(ks.best, H, tol=tol)[1] for H in matrices[:5]])
            best, every = cpu_timed(ks.best, matrices, tol=tol)
            figures = f"{one:.3f}", f"{every:.2f}", f"{every / one:.0f}"
            row(str(spread), f"{tol:g}", best.status, str(len(best.binding)), *figures)


def main():
    tables = {"steps": steps, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=tables)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--aircraft", metavar="FILE", help="the AFTI-16 model, as JSON")
    options = parser.parse_args()
    for name in [options.only] if options.only else tables:
        tables[name](options)


if __name__ == "__main__":
    main()
