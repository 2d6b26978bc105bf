"""Large meshes: the best diagonal to 1%, proof included, and the factorisation behind it.

Times are on the wall clock, and leave out compiling. Except in `libraries`, each is taken in a new
process that holds only the matrix, and includes loading Numba. CHOLMOD is CVXOPT's, which orders by
minimum degree and whose BLAS has one thread. Converting the matrix for a library is not timed. The
peak memory is read from /proc, so this runs on Linux.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.sparse as sp
from experts import for_cvxopt
from measuring import best_of_three, bracket, header, row, timed
from problems import elasticity, second_difference
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import splu

import kappastar as ks
from kappastar.io.gallery import diffusion
from kappastar.linalg.factor import analysed, factorise


def diffusion_cube(side, contrast=1e4):
    """−∇·(a∇u) with u = 0 on the faces: seven points, and a smooth random a up to `contrast`."""
    field = np.random.default_rng(0).standard_normal((side + 2,) * 3)
    field = gaussian_filter(field, side / 10, mode="wrap")
    a = contrast ** ((field - field.min()) / np.ptp(field))
    difference = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(side + 1, side))
    H = sp.csr_array((side**3, side**3))
    for axis in range(3):
        lines = np.moveaxis(a, axis, 0)[:, 1:-1, 1:-1]
        links = np.moveaxis(np.sqrt(lines[:-1] * lines[1:]), 0, axis).ravel()
        parts = [difference if other == axis else sp.eye_array(side) for other in range(3)]
        gradient = reduce(partial(sp.kron, format="csr"), parts)
        H += gradient.T @ sp.diags_array(links) @ gradient
    return H


def twenty_seven_points(side):
    """26 on the diagonal, and −1 for each neighbour in a cube."""
    near = abs(second_difference(side)) - sp.eye_array(side)
    return 27 * sp.eye_array(side**3) - reduce(partial(sp.kron, format="csr"), [near] * 3)


# Name: how to build it, its side, its side with --quick, and whether CHOLMOD is run beside it.
CASES = {
    "27-point": (twenty_seven_points, 20, 10, True),
    "solid-30k": (partial(elasticity, dimensions=3), 22, 8, True),
    "solid-100k": (partial(elasticity, dimensions=3), 33, 11, True),
    "sheet-1m": (elasticity, 708, 70, True),
    "diffusion-2d-1m": (diffusion, 1000, 100, True),
    "diffusion-3d-1m": (diffusion_cube, 100, 20, False),
    "diffusion-2d-10m": (diffusion, 3163, 200, False),
}
LIBRARY_CASES = {
    "diffusion 400²": (diffusion, 400, 60),
    "elasticity 200²": (elasticity, 200, 40),
    "diffusion 30³": (diffusion_cube, 30, 12),
    "elasticity 18³": (partial(elasticity, dimensions=3), 18, 8),
}


# Each library converts the matrix, and returns a function that orders and factors it. That returns
# two more: one that counts the factor's entries, and one that solves.


def with_ours(H):
    def factor():
        solve = factorise(H, analysis=analysed(H, uses=1, compiled=True))
        return lambda: solve.fill.entries, solve

    return factor


def with_cholmod(H):
    from cvxopt import cholmod, matrix

    A = for_cvxopt(H)

    def factor():
        F = cholmod.symbolic(A)
        cholmod.numeric(A, F)
        return lambda: len(cholmod.getfactor(F)), lambda B: cholmod.solve(F, matrix(B))

    return factor


def with_feral(H):
    import feral

    A = feral.from_scipy(sp.tril(H, format="csc"))

    def factor():
        solver = feral.Solver()
        solver.factor(A)
        return lambda: solver.factor_nnz, solver.solve

    return factor


def with_qdldl(H):
    import qdldl

    upper = sp.triu(H, format="csc")

    def factor():
        solver = qdldl.Solver(upper, upper=True)
        columns = lambda B: [solver.solve(b) for b in B.reshape(len(B), -1).T]  # noqa: E731
        return lambda: solver.factors()[0].nnz + H.shape[0], columns

    return factor


def with_superlu(H):
    A = H.tocsc()

    def factor():
        lu = splu(A, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
        return lambda: lu.nnz, lu.solve

    return factor


LIBRARIES = {
    "ours": ("kappastar", with_ours),
    "CHOLMOD": ("cvxopt", with_cholmod),
    "feral": ("feral", with_feral),
    "qdldl": ("qdldl", with_qdldl),
    "SuperLU": ("scipy", with_superlu),
}


def libraries(quick):
    header(
        "One ordering and factorisation, and solves with it",
        *("Matrix", "Library", "Seconds", "Over CHOLMOD", "Entries", "1 column, ms", "8, ms"),
    )
    compile_kernels()
    for name, (build, side, quick_side) in LIBRARY_CASES.items():
        H, measured = sp.csr_array(build(quick_side if quick else side)), {}
        H = (H + H.T) / 2
        B = np.random.default_rng(0).standard_normal((H.shape[0], 8))
        for library, (module, prepare) in LIBRARIES.items():
            if find_spec(module):
                (entries, solve), seconds = best_of_three(prepare(H))
                solves = [1e3 * best_of_three(solve, right)[1] for right in (B[:, 0].copy(), B)]
                measured[library] = seconds, f"{entries():,}", *solves
        for library, (seconds, *rest) in measured.items():
            row(name, library, seconds, seconds / measured["CHOLMOD"][0], *rest)


def save(path, build, side):
    H = sp.csr_array(build(side))
    sp.save_npz(path, H, compressed=False)
    return H.shape[0]


def with_best(H):
    return partial(ks.best, H)


def measure(path, prepare):
    """Seconds, peak gigabytes, and what `best` found."""
    result, seconds = timed(prepare(sp.load_npz(path)))
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    gigabytes = 1024 * int(status["VmHWM"].split()[0]) / 1e9
    if prepare is not with_best:
        return seconds, gigabytes, None
    kind = "proved" if result.proved else "not proved"
    return seconds, gigabytes, f"{bracket(result)}, {result.status}, {kind}"


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def compile_kernels():
    for H in (elasticity(13, 3), diffusion(200)):
        factorise(H, analysis=analysed(H, compiled=True))(np.ones((H.shape[0], 9)))
        ks.best(H)


def best(names, quick):
    header(
        "The best diagonal to 1%, proof included, beside one analysis and factorisation",
        *("Problem", "Unknowns", "Bracket", "Seconds", "Peak GB"),
        *("CHOLMOD s", "CHOLMOD GB", "Multiple", "Our factor s"),
    )
    in_new_process(compile_kernels)
    multiples = []
    for name in names:
        build, side, quick_side, beside = CASES[name]
        with TemporaryDirectory() as folder:
            path = Path(folder, "H.npz")
            size = in_new_process(save, path, build, quick_side if quick else side)
            seconds, gigabytes, found = in_new_process(measure, path, with_best)
            peer = ["not run"] * 4
            if beside:
                theirs, ours = (in_new_process(measure, path, w) for w in (with_cholmod, with_ours))
                multiples.append(seconds / theirs[0])
                peer = [*theirs[:2], multiples[-1], ours[0]]
        row(name, f"{size:,}", found, seconds, gigabytes, *peer)
    if multiples:
        print(f"\n`best` takes {min(multiples):.2g} to {max(multiples):.2g} times CHOLMOD's time.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sections = [*CASES, "libraries"]
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--quick", action="store_true", help="small versions of the problems")
    options = parser.parse_args()
    if names := [name for name in options.only if name in CASES]:
        best(names, options.quick)
    if "libraries" in options.only:
        libraries(options.quick)


if __name__ == "__main__":
    main()
