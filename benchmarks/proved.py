"""What `solve(prove=True)` costs beside a plain solve, how sharp its bound is, and what it proves.

b is Gaussian, and rtol is 1e-8. Times are processor seconds on one thread, warm, and the least of
three runs if that is quick. The true error is that of a correction to a long-double residual, and
is shown only where that residual's own rounding is far below it.
"""

import argparse
import os
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import large
import numpy as np
import problems
import scipy.sparse as sp
import systems
from measuring import cpu_timed, header, row

import kappastar as ks

# A true error below this may be the rounding of the long-double residual.
MEASURABLE = 1e-12
# A system of this size gets no run to warm up.
ONE_RUN = 2_000_000


def free(H):
    return H - sp.diags_array(H.sum(axis=1)), {"nullspace": "constant"}


GENERATED = {
    "Six decades, 2D": lambda: large.diffusion((700, 700)),
    "Six decades, 3D": lambda: large.diffusion((80, 80, 80)),
    "Inclusions": lambda: large.inclusions(70),
    "Neighbour graph": lambda: systems.neighbour_graph(100_000, 4),
    "Power-law graph": lambda: problems.power_law_graph(200_000, 1e-4),
    "Fixed effects": lambda: large.fixed_effects(200_000, 20_000),
    "Free diffusion, 3D": lambda: free(large.diffusion((60, 60, 60), 3)),
    "Elasticity, 2D": lambda: problems.elasticity(150),
    "Interior-point step": lambda: systems.interior_point_step(30_000),
    "Dense kernel": lambda: systems.gaussian_process(3000, "Matérn 3/2", 0.5, 1e-6),
}


def measured(name, H, options=None):
    """Print a row, and return whether it was proved."""
    H = sp.csr_array(H) if sp.issparse(H) else H
    b = np.random.default_rng(1).standard_normal(H.shape[0])
    solve, timed = partial(ks.solve, H, **options or {}), partial(cpu_timed, repeats=3)
    if len(b) < ONE_RUN:
        solve(b), solve(b, prove=True)  # either may compile
    plain, plain_seconds = timed(solve, b)
    solution, seconds = timed(solve, b, prove=True)
    costs = name, f"{len(b):,}", plain.spec, plain_seconds, seconds / plain_seconds
    if not solution.proved:
        row(*costs, solution.remarks[-1], "", "", "", digits=2)
        return False
    verified, checking = timed(ks.verify, H, solution.certificate)
    residual = b - H.astype(np.longdouble) @ solution.x.astype(np.longdouble)
    residual -= residual.mean() if options else 0
    error = abs(solve(residual.astype(float), 1e-3).x).max() / abs(solution.x).max()
    sharpness = solution.error / error if error > MEASURABLE else "–"
    row(*costs, verified.proof, f"{solution.error:.1e}", sharpness, checking / seconds, digits=2)
    return True


def table(title, made):
    names = "unknowns", "plain by", "plain (s)", "proved / plain", "proof", "bound", "bound / true"
    header(title, "system", *names, "verify / proved")
    proved = [measured(name, *H if isinstance(H, tuple) else (H,)) for name, H in made]
    print(f"\nProved {sum(proved)} of {len(proved)}.")


def main():
    sections = "generated", "real", "large"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds matrices/ and systems/")
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the systems' names")
    parser.add_argument("--side", type=int, default=216, help="of the large cube")
    options = parser.parse_args()
    files = [*options.data.glob("matrices/*.m*"), *options.data.glob("systems/*.npz")]
    makers = {
        "generated": GENERATED,
        "real": {path.stem: partial(ks.io.read_matrix, path) for path in sorted(files)},
        "large": {"Six decades, 3D": lambda: large.diffusion((options.side,) * 3)},
    }
    ks.solve(large.diffusion((60,) * 3), np.ones(60**3), prove=True)  # for the large cube
    for section in options.sections:
        names = (name for name in makers[section] if any(part in name for part in options.only))
        table(f"The {section} systems", ((name, makers[section][name]()) for name in names))


if __name__ == "__main__":
    main()
