"""The factored solver on large problems, at the default tolerance of 1%, proof included.

Times are on the wall clock, since a proof runs its two factorisations side by side. PyAMG is
needed for `cg`. CVXOPT and cholespy, which both wrap CHOLMOD, join `libraries` if installed.
"""

import argparse
import csv
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import qdldl
import scipy.sparse as sp
from problems import PROBLEMS, elasticity
from scipy.sparse.linalg import LinearOperator, cg, splu

import kappastar as ks
from kappastar.io import read_matrix
from kappastar.io.gallery import diffusion

BLOCK_CASES = ["bcsstk06", "bcsstk08", "bcsstk14"]
QUICK_SIZE, CG_TOLERANCE, CG_STEPS = 1100, 1e-8, 50_000


def header(title, *names):
    print(f"\n### {title}\n")
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print(
        "|",
        " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
        "|",
        flush=True,
    )


def timed(function, *arguments, **options):
    """The result and the seconds it took: the best of three, if it is quick."""
    times = []
    while len(times) < 3 and sum(times) < 1:
        began = time.perf_counter()
        result = function(*arguments, **options)
        times.append(time.perf_counter() - began)
    return result, min(times)


def bracket(result):
    return f"{result.lower:.6g} to {result.upper:.6g}"


class Collection:
    """The matrices of reference.tsv, and the results already computed for them."""

    def __init__(self, data, quick):
        self.quick, self.folder = quick, data / "matrices"
        with (self.folder / "reference.tsv").open() as table:
            rows = csv.DictReader(table, delimiter="\t")
            self.references = {
                Path(entry["file"]).stem: entry
                for entry in rows
                if not quick or int(entry["n"]) <= QUICK_SIZE
            }
        self.matrix = cache(lambda name: sp.csr_array(read_matrix(self.path(name))))
        self.best = cache(lambda name, family: timed(ks.best, self.matrix(name), family))

    def path(self, name):
        return self.folder / self.references[name]["file"]

    def among(self, names):
        return [name for name in names if name in self.references]


def references(matrices):
    header(
        "The best diagonal",
        *("Matrix", "Size", "Status", "Proved bracket", "Meets the reference"),
        *("Jacobi / upper", "Seconds"),
    )
    for name, known in matrices.references.items():
        result, seconds = matrices.best(name, "diagonal")
        lower, upper = float(known["diagonal_lower"]), float(known["diagonal_upper"])
        meets = "yes" if result.lower <= upper and lower <= result.upper else "NO"
        gain = float(known["jacobi"]) / result.upper
        row(name, f"{int(known['n']):,}", result.status, bracket(result), meets, gain, seconds)

    header("Blocks", "Matrix", "Family", "Status", "Proved bracket", "Diagonal / upper", "Seconds")
    for name in matrices.among(BLOCK_CASES):
        for family in ("block:3", "block:6"):
            result, seconds = matrices.best(name, family)
            gain = float(matrices.references[name]["diagonal_lower"]) / result.upper
            row(name, family, result.status, bracket(result), gain, seconds)


def generated(matrices):
    header("Generated problems", "Problem", "Size", "Family", "Status", "Proved bracket", "Seconds")
    for name, (build, families) in list(PROBLEMS.items())[: 1 if matrices.quick else None]:
        H = build()
        for family in families:
            result, seconds = timed(ks.best, H, family)
            row(name, f"{H.shape[0]:,}", family, result.status, bracket(result), seconds)


def from_products(H, diagonal):
    products = 0

    def times(X):
        nonlocal products
        products += X.size // len(X)
        return H @ X

    operator = LinearOperator(H.shape, times, matmat=times, dtype=float)
    return ks.best(operator, diagonal=diagonal), products


def operators(matrices):
    header(
        "From products alone",
        *("Matrix", "Diagonal given", "Lower end to estimate", "Estimate / true κ"),
        *("Products", "Seconds"),
    )
    for name in matrices.among(["bcsstk06", "bcsstk08", "bcsstk14", "bcsstk18"]):
        H = matrices.matrix(name)
        for diagonal in (H.diagonal(), None):
            (result, products), seconds = timed(from_products, H, diagonal)
            honesty = result.upper / ks.condition(H, result.metric, tol=2e-5).upper
            given = "no" if diagonal is None else "yes"
            row(name, given, bracket(result), f"{honesty:.4f}", f"{products:,}", seconds)


def with_qdldl(H):
    return qdldl.Solver(sp.triu(H, format="csc"), upper=True)


def with_superlu(H):
    options = {"SymmetricMode": True}
    return splu(H.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)


def with_cvxopt(H):
    from cvxopt import cholmod, spmatrix

    lower = sp.tril(H, format="coo")
    A = spmatrix(lower.data, lower.row.astype(np.int64), lower.col.astype(np.int64))
    cholmod.numeric(A, cholmod.symbolic(A))


def with_cholespy(H):
    from cholespy import CholeskySolverD, MatrixType

    indices = H.indptr.astype(np.int32), H.indices.astype(np.int32)
    CholeskySolverD(H.shape[0], *indices, H.data, MatrixType.CSR)


def libraries(matrices):
    known = {
        "qdldl": with_qdldl,
        "scipy": with_superlu,
        "cvxopt": with_cvxopt,
        "cholespy": with_cholespy,
    }
    installed = {module: factor for module, factor in known.items() if find_spec(module)}
    header("Seconds for one factorisation", "Matrix", *installed, "Entries: qdldl", "SuperLU")
    for name in matrices.among(["bcsstk08", "bcsstk18", "wathen100", "gridgena", "G2_circuit"]):
        factors, seconds = zip(
            *(timed(f, matrices.matrix(name)) for f in installed.values()), strict=True
        )
        row(name, *seconds, f"{factors[0].factors()[0].nnz:,}", f"{factors[1].nnz:,}")


def first_call(build):
    H = build()
    began = time.perf_counter()
    result = ks.best(H)
    seconds = time.perf_counter() - began
    # Unlike getrusage, this does not inherit the peak of the process that started this one.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    gigabytes = 1024 * int(status["VmHWM"].split()[0]) / 1e9
    one = timed(with_qdldl, H)[1]
    return f"{H.shape[0]:,}", result.status, bracket(result), seconds, one, seconds / one, gigabytes


def growth(matrices):
    header(
        "The first call in a new process",
        *("Problem", "Size", "Status", "Proved bracket", "Seconds"),
        *("One factorisation", "Multiple", "Peak GB"),
    )
    names = matrices.among(["bcsstk08", "bcsstk18", "G2_circuit"])
    cases = [(name, partial(read_matrix, matrices.path(name))) for name in names]
    sides = [100] if matrices.quick else [100, 178, 316, 562, 1000]
    cases += [(f"diffusion {side}²", partial(diffusion, side)) for side in sides]
    if not matrices.quick:
        cases.append(("elasticity 708²", partial(elasticity, 708)))
    for name, build in cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            row(name, *process.submit(first_call, build).result())


def cg_steps(H, b, M):
    steps = []
    options = {"rtol": CG_TOLERANCE, "maxiter": CG_STEPS}
    _, failed = cg(H, b, M=M, callback=lambda _: steps.append(1), **options)
    return np.inf if failed else len(steps)


def multigrid(H):
    import pyamg

    indices = H.indices.astype(np.int32), H.indptr.astype(np.int32)
    return pyamg.smoothed_aggregation_solver(sp.csr_matrix((H.data, *indices))).aspreconditioner()


def solves(matrices):
    header(
        f"CG to a residual of {CG_TOLERANCE:g}: steps, and seconds as set-up + solve",
        *("Matrix", "Jacobi", "Best diagonal", "PyAMG", "Jacobi s", "Best diagonal s", "PyAMG s"),
        "Solves to repay the search",
    )
    ratios = []
    for name in matrices.references:
        H = matrices.matrix(name)
        b = H @ np.random.default_rng(0).standard_normal(H.shape[0])
        best, search = matrices.best(name, "diagonal")
        preconditioners, set_up = zip(
            timed(lambda H: sp.diags_array(1 / H.diagonal()), H),
            (sp.diags_array(1 / best.metric.factors), search),
            timed(multigrid, H),
            strict=True,
        )
        steps, seconds = zip(*(timed(cg_steps, H, b, M) for M in preconditioners), strict=True)
        # A step costs the same with either diagonal, and counting is steadier than a clock.
        saved = seconds[0] * (1 - steps[1] / steps[0])
        row(
            name,
            *(f"{count:,}" if count < np.inf else "fails" for count in steps),
            *(f"{first:.2g} + {second:.2g}" for first, second in zip(set_up, seconds, strict=True)),
            f"{search / saved:,.0f}" if saved > 0 else "never",
        )
        if max(steps[:2]) < np.inf:
            ratios.append(steps[1] / steps[0])
    print(
        f"\nThe best diagonal takes fewer steps than Jacobi on {sum(r < 1 for r in ratios)} of "
        f"{len(ratios)} matrices and more on {sum(r > 1 for r in ratios)}: "
        f"{geometric_mean(ratios):.2f} times as many in the geometric mean."
    )


SECTIONS = {
    "references": references,
    "generated": generated,
    "operators": operators,
    "libraries": libraries,
    "growth": growth,
    "cg": solves,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds matrices/reference.tsv")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="small problems only")
    options = parser.parse_args()
    matrices = Collection(options.data, options.quick)
    for name in options.only:
        SECTIONS[name](matrices)


if __name__ == "__main__":
    main()
