"""`choose` through SciPy's `cg`, beside Jacobi, IC(0), PyAMG and `splu`. It needs PyAMG and `fork`.

Every time is on the wall clock and includes set-up, unless it says otherwise. b is Gaussian, and
the relative residual 1e-8. A time is the least of a few runs, after compilation. Rivals take turns
with us, so that a slow spell of the machine hits all alike.
"""

import argparse
import ctypes
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import problems
import scipy.linalg
import scipy.sparse as sp
import systems
from measuring import header, in_child, row, timed
from rivals import RIVALS, RTOL, jacobi, operator, through_cg
from threadpoolctl import threadpool_limits

import kappastar as ks
from kappastar.io import read_matrix
from kappastar.io.gallery import diffusion

TEN = "bcsstk06 bcsstk08 bcsstk13 bcsstk14 bcsstk18 nos5 494_bus 662_bus wathen100 gridgena".split()  # noqa: SIM905
LARGE = {
    "3D solid": lambda: problems.elasticity(33, 3),
    "3D Poisson": lambda: problems.grid(50, 1, 1, 1),
    "2D mass": lambda: problems.mass(400),
    "3D mass": lambda: systems.cube_mass(47),
    "expander": lambda: systems.expander(100_000),
}
# No constant of `choose` was fitted on these, though they showed the need for `incomplete`.
FRESH_FILES = ["bcsstk05", "nos1", "mesh3e1", "G2_circuit"]
FRESH = {
    "layered rock": lambda: systems.layered_rock(30),
    "truss": lambda: systems.truss(5_000),
    "neighbour graph": lambda: systems.neighbour_graph(20_000),
    "interior-point step": lambda: systems.interior_point_step(10_000),
    "crossed effects": lambda: systems.crossed_effects(5_000),
    "smoothing spline": lambda: systems.smoothing_spline(50_000),
}
KERNELS = [("Matérn 3/2", 0.3, 1e-4), ("Gaussian", 0.08, 1e-3), ("Gaussian", 0.3, 1e-3)]
THREAD_COLUMNS = "set-up, one", "set-up, all", "100 iterations, one", "100 iterations, all"
# A rival is stopped after this many seconds, or twice our time if that is more, and counts as that.
CAP = 5.0
# Rounds are repeated up to this many times, while they have taken less than these seconds.
REPEATS, REPEAT_SECONDS = 15, 3.0
# A rival that takes longer than this is run only once.
SLOW = 0.6
# A solve whose true residual is this far above the tolerance has failed, and counts as the cap.
FAILED = 1e3 * RTOL


class Run(NamedTuple):
    set_up: float
    solve: float
    iterations: int
    note: str = ""

    def total(self, solves=1):
        return self.set_up + solves * self.solve


def milliseconds(seconds):
    return f"{1e3 * seconds:,.0f}" if seconds > 0.1 else f"{1e3 * seconds:.3g}"


@contextmanager
def silence():
    """PyAMG's compiled code prints a line for each row that troubles it."""
    kept = os.dup(1)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        ctypes.CDLL(None).fflush(None)
        os.dup2(kept, 1)
        os.close(kept)


def once(H, prepare):
    """`prepare` gives the solver, which may have a `note`."""
    b = np.random.default_rng(1).standard_normal(H.shape[0])
    solve, set_up = timed(prepare, H)
    (x, iterations), seconds = timed(solve, b)
    note = getattr(solve, "note", "")
    if not np.linalg.norm(H @ x - b) <= FAILED * np.linalg.norm(b):
        note += " failed"
    return Run(set_up, seconds, iterations, note)


def in_turns(H, contestants):
    """The least set-up and the least solve of each."""
    rounds, began = [], time.perf_counter()
    with silence():
        while len(rounds) < REPEATS and time.perf_counter() - began < REPEAT_SECONDS:
            rounds.append([once(H, prepare) for prepare in contestants])
    return [
        runs[0]._replace(set_up=min(r.set_up for r in runs), solve=min(r.solve for r in runs))
        for runs in zip(*rounds, strict=True)
    ]


def measured(H, prepare):
    return in_turns(H, [prepare])[0]


def capped(H, prepare, cap):
    """One run in a child. A rival that breaks down counts as the cap."""
    run = in_child(partial(once, H, prepare), cap)
    return Run(cap, 0.0, 0, ">") if run is None or "failed" in run.note else run


def ours(H, rtol=RTOL, **options):
    choice = ks.choose(H, rtol=rtol, **options)
    solve = through_cg(H, choice.aspreconditioner(), rtol)
    solve.note = choice.spec
    return solve


class Suite:
    """Matrices and the rivals' runs on them, each made once."""

    def __init__(self, data, quick):
        self.data, self.quick, self._matrices, self._runs = data, quick, {}, {}
        self.ten = [name for name in TEN if not quick or self.matrix(name).shape[0] < 2000]
        small = sp.csr_array(diffusion(30))
        for H in (small, small.astype(float) + sp.eye_array(900, dtype=float)):
            for prepare in [*(p for settings in RIVALS.values() for p in settings), ours]:
                prepare(H)(np.ones(900))
        ks.choose(small, solves=1000, storage=9000)
        ks.choose(systems.gaussian_process(2000, *KERNELS[0]), storage=1e5)
        ks.fit(problems.grid(24, 1, 1, 1), "cholesky").solve(np.ones(24**3))

    def matrix(self, name):
        if name not in self._matrices:
            build = (LARGE | FRESH).get(name)
            H = build() if build else read_matrix(next(self.data.glob(f"matrices/{name}.*")))
            H = sp.csr_array(H)
            H.sum_duplicates()
            H.indptr, H.indices = H.indptr.astype(np.int32), H.indices.astype(np.int32)
            self._matrices[name] = H
        return self._matrices[name]

    def runs(self, name, own):
        """The run of each contestant. A first one, in a child, finds those too slow to repeat."""
        H = self.matrix(name)
        if name not in self._runs:
            cap = max(CAP, 2 * once(H, own).total())
            self._runs[name] = {p: capped(H, p, cap) for some in RIVALS.values() for p in some}
        first = self._runs[name]
        quick = [own, *(p for p, run in first.items() if run.total() < SLOW)]
        return first | dict(zip(quick, in_turns(H, quick), strict=True))

    def race(self, title, names, solves=1, per_unknown=None):
        """A table of times for each solve, with the set-up shared out, and its geometric means."""
        header(title, "matrix", "d", "choice", "iterations", "set-up", "choose", *RIVALS)
        ratios, alone = {rival: {} for rival in RIVALS}, []
        for name in names:
            H = self.matrix(name)
            storage = per_unknown and per_unknown * H.shape[0]
            chosen = partial(ours, solves=solves, storage=storage)
            runs, cells = self.runs(name, chosen), []
            run = runs[chosen]
            for rival, settings in RIVALS.items():
                tried = (runs[prepare] for prepare in settings)
                theirs = min(tried, key=lambda r: math.inf if r.note else r.total(solves))
                total = theirs.set_up * solves if theirs.note else theirs.total(solves)
                ratios[rival][name] = total / run.total(solves)
                cells.append(theirs.note + milliseconds(total / solves))
            alone.append(runs[jacobi].solve / run.solve)
            own = milliseconds(run.set_up), milliseconds(run.total(solves) / solves)
            row(name, f"{H.shape[0]:,}", run.note, run.iterations, *own, *cells)
        print()
        for rival, by_name in ratios.items():
            worst = min(by_name, key=by_name.get)
            mean = geometric_mean(by_name.values())
            print(f"- {mean:.2f} times as fast as {rival}; at worst {by_name[worst]:.2f} ({worst})")
        if solves > 1:
            print(f"- A solve alone is {geometric_mean(alone):.1f} times as fast as Jacobi's")


def ten(suite):
    suite.race("The ten, storage = 20d, one solve (ms)", suite.ten, 1, 20)
    suite.race("The ten, storage = 20d, 100 solves (ms for each)", suite.ten, 100, 20)


def uncapped(suite):
    names = suite.ten if suite.quick else [*TEN, *LARGE]
    suite.race(f"No limit on storage, one solve (ms; > was stopped at {CAP:g} s or more)", names)


def fresh(suite):
    names = FRESH_FILES[:3] if suite.quick else [*FRESH_FILES, *FRESH]
    suite.race("Fresh matrices, no limit on storage, one solve (ms)", names)
    suite.race("Fresh matrices, storage = 20d, one solve (ms)", names, 1, 20)


FIRST_CALL = """
import sys, time, scipy.sparse as sp, scipy.sparse.linalg
H = sp.load_npz(sys.argv[1])
marks = [time.perf_counter()]
import kappastar as ks
for _ in range(2):
    choice = ks.choose(H, storage=float(sys.argv[2]))
    choice.aspreconditioner() @ H.diagonal()
    marks.append(time.perf_counter())
print(choice.spec, marks[1] - marks[0], marks[2] - marks[1])
"""


def first_call(suite):
    columns = "choice", "first ever (compiles)", "first in a process", "second"
    header("The first call, with the import of kappastar (ms)", "matrix", *columns)
    with tempfile.TemporaryDirectory() as folder:
        for name, room in (("bcsstk14", 20), ("bcsstk18", math.inf)):
            H, path = suite.matrix(name), Path(folder, "H.npz")
            sp.save_npz(path, H)
            command = [sys.executable, "-c", FIRST_CALL, path, str(room * H.shape[0])]
            empty = {} if suite.quick else {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)}
            (_, cold, _), (spec, warm, again) = (
                subprocess.check_output(command, env=os.environ | empty, text=True).split()
                for _ in range(2)
            )
            row(name, spec, *(milliseconds(float(seconds)) for seconds in (cold, warm, again)))


def pivoted(H, rank, noise):
    """As GPyTorch does: L Lᵀ + σ²I, where L factors the kernel, and σ² is known."""
    rows, left = np.empty((rank, len(H))), H.diagonal() - noise
    for k in range(rank):
        pivot = left.argmax()
        column = H[pivot] - noise * (np.arange(len(H)) == pivot)
        rows[k] = (column - rows[:k, pivot] @ rows[:k]) / np.sqrt(left[pivot])
        left = left - rows[k] ** 2
    root = np.linalg.cholesky(rows @ rows.T + noise * np.eye(rank))
    rows = scipy.linalg.solve_triangular(root, rows, lower=True)
    return through_cg(H, operator(H, lambda b: (b - (rows @ b) @ rows) / noise), 1e-6)


def dense_cholesky(H):
    factor = scipy.linalg.cho_factor(H, check_finite=False)
    return lambda b: (scipy.linalg.cho_solve(factor, b, check_finite=False), 1)


def kernels(suite):
    size, cap = (2_000, 1.0) if suite.quick else (10_000, 10.0)
    rivals = "pivoted, rank 15", "pivoted, rank 100", "dense Cholesky"
    title = f"Gaussian processes, {size:,} points, residual 1e-6 (ms, and iterations)"
    header(title, "kernel, length, noise", "choice", "choose", *rivals)
    for kind, length, noise in KERNELS:
        H = systems.gaussian_process(size, kind, length, noise)
        own = measured(H, partial(ours, rtol=1e-6))
        runs = [capped(H, partial(pivoted, rank=rank, noise=noise), cap) for rank in (15, 100)]
        cells = [
            f">{milliseconds(cap)}"
            if run.note == ">"
            else f"{milliseconds(run.total())} ({run.iterations})"
            for run in (own, *runs, measured(H, dense_cholesky))
        ]
        row(f"{kind}, {length}, {noise:g}", own.note, *cells)


def kronecker(suite):
    digits = np.load(suite.data / "learning/digits_hessian.npz")
    side = 12 if suite.quick else 32
    cases = [
        ("deblurring", systems.deblurring(side), side, side),
        ("multi-output GP", systems.multi_output(8, 4 * side), 8, 4 * side),
        ("digits", digits[digits.files[0]], 10, 64),
    ]
    columns = "Jacobi", "nearest product", "fit", "best", "search (s)", "solves to repay"
    title = "Kronecker problems: iterations, and the solves that repay the search over the nearest"
    header(title, "problem", "family", *columns, "choose, 100 solves, storage of the family")
    for name, H, p, q in cases[: 2 if suite.quick else 3]:
        spec = f"kron:{p}x{q}"

        def using(find, H=H):
            return measured(H, lambda H: through_cg(H, find(H).aspreconditioner()))

        def nearest(H, spec=spec, p=p, q=q):
            return ks.families.FamilyMetric.from_factors(spec, systems.nearest_kronecker(H, p, q))

        runs = [
            using(partial(ks.baseline, family="diagonal")),
            using(nearest),
            using(partial(ks.fit, family=spec)),
            using(partial(ks.best, family=spec, tol=0.1, prove=False, time_limit=10)),
        ]
        saving = runs[1].solve - runs[3].solve
        repays = saving > 0 and runs[3].iterations < runs[1].iterations
        solves = math.ceil((runs[3].set_up - runs[1].set_up) / saving) if repays else "never"
        own = measured(H, partial(ours, solves=100, storage=(p * (p + 1) + q * (q + 1)) // 2))
        counts = (run.iterations for run in runs)
        row(name, spec, *counts, runs[3].set_up, solves, f"{own.note}: {own.iterations}")


def planted(suite):
    header(
        "Planted D ± UUᵀ, where κ* = 1", "d", "rank", "sign", "κ of fit", "κ of best", "proved ≤"
    )
    for seed, (size, rank) in enumerate([(60, 2), (200, 5), (500, 10)][: 1 if suite.quick else 3]):
        for sign in (1, -1):
            H, spec = systems.planted(size, rank, sign, seed), f"diagonal+lowrank:{rank}"
            best = ks.best(H, spec)
            spectra = (
                scipy.linalg.eigvalsh(H, G.toarray()) for G in (ks.fit(H, spec), best.metric)
            )
            kappas = [*(values[-1] / values[0] for values in spectra), best.upper]
            row(size, rank, "+" if sign > 0 else "−", *(f"{kappa:.4f}" for kappa in kappas))


def scaling(suite):
    sides = (30, 100) if suite.quick else (70, 220, 700)
    header(
        "Set-up for each nonzero (ns)", "family", "dense row", *(f"d = {n * n:,}" for n in sides)
    )
    for spec in ("cluster:2", "incomplete"):
        ks.fit(diffusion(200), spec)  # compiles
    for place in (None, 0, 0.5, 1):
        matrices = [systems.with_dense_row(diffusion(side), place) for side in sides]
        for spec in ("sparse:8", "cluster:8", "incomplete"):
            cells = [round(1e9 * timed(ks.fit, H, spec)[1] / H.nnz) for H in matrices]
            row(spec, {None: "none", 0: "first", 0.5: "middle", 1: "last"}[place], *cells)


def threads(suite):
    header("A frame on one thread and on all (ms)", "matrix", "family", *THREAD_COLUMNS)
    H = suite.matrix("bcsstk14" if suite.quick else "gridgena")
    for spec in ("sparse:4", "sparse:8", "sparse:16"):

        def prepare(H, spec=spec):
            return through_cg(H, ks.fit(H, spec).aspreconditioner(), cap=100)

        with threadpool_limits(1):
            one = measured(H, prepare)
        many = measured(H, prepare)
        row(f"d = {H.shape[0]:,}", spec, *(1e3 * run[k] for k in (0, 1) for run in (one, many)))


SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (ten, uncapped, fresh, first_call, kernels, kronecker, planted, scaling, threads)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds matrices/ and learning/")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="small problems only")
    arguments = parser.parse_args()
    suite = Suite(arguments.data, arguments.quick)
    for name in arguments.only:
        SECTIONS[name](suite)


if __name__ == "__main__":
    main()
