"""`solve` on one thread, beside the best of `experts` on each system. It needs `fork`.

b is Gaussian. Every time includes set-up, and is the least of a few runs in one warm process. Each
rival first runs in a child, which is stopped once it has clearly lost; the two quickest then take
turns with us. The true error is against a solution refined in long double.
"""

import argparse
import os
import time
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import large
import numpy as np
import scipy.sparse as sp
from experts import experts
from measuring import header, in_child, row, timed
from threadpoolctl import threadpool_limits

import kappastar as ks
from kappastar.families.kinds import KINDS

# A rival is stopped at this many times the quickest so far, ours included, and this much more.
PATIENCE, GRACE = 1.3, 0.1
# One whose true residual is above this has failed.
FAILED = 1e-5
TURNS, TURNS_SECONDS = 7, 2.0


def generated(makers):
    for name, make in makers.items():
        made = make()
        yield name, made if isinstance(made, tuple) else (made, None)


def stored(folder):
    for path in sorted(folder.glob("systems/*.npz")):
        points = path.with_suffix(".xyz.npy")
        yield path.stem, (sp.load_npz(path), np.load(points) if points.exists() else None)


def tidied(H, points):
    H = sp.csr_array(H)
    H.sum_duplicates()
    H.eliminate_zeros()
    H.indptr, H.indices = H.indptr.astype(np.int32), H.indices.astype(np.int32)
    b = np.random.default_rng(1).standard_normal(H.shape[0])
    return H, b, None if points is None else ks.rigid_modes(points)


def ours(H, b, modes):
    return ks.solve(H, b, near_nullspace=modes)


def alone(kind):
    """`solve` with the offers of one kind, and no others."""

    def solve(*system):
        kept = KINDS.copy()
        try:
            for name in kept.keys() - {kind}:
                del KINDS[name]
            return ours(*system).x
        finally:
            KINDS.clear()
            KINDS.update(kept)

    return solve


def first_run(solve, system, cap):
    """Its seconds, or infinity if it fails or takes longer than the cap."""

    def run():
        (H, b, _), (x, seconds) = system, timed(solve, *system)
        return seconds if np.linalg.norm(H @ x - b) <= FAILED * np.linalg.norm(b) else np.inf

    return in_child(run, cap) or np.inf


def race(rivals, system):
    """Our solution and seconds, and the name and seconds of the best rival."""
    solution, own = timed(ours, *system)
    own = min(own, timed(ours, *system)[1])  # The first may have compiled.
    first, longest = {}, PATIENCE * own + GRACE
    while min(first.values(), default=np.inf) == np.inf:
        for name, solve in rivals.items():
            cap = min(longest, PATIENCE * min(first.values(), default=np.inf) + GRACE)
            first[name] = first_run(solve, system, cap)
        longest *= 2.5
    quick = [name for name in sorted(first, key=first.get)[:2] if first[name] < np.inf]
    began = time.perf_counter()
    for _ in range(TURNS):
        own = min(own, timed(ours, *system)[1])
        for name in quick:
            first[name] = min(first[name], timed(rivals[name], *system)[1])
        if time.perf_counter() - began > TURNS_SECONDS:
            break
    best = min(first, key=first.get)
    return solution, own, best, first[best]


def true_error(H, b, modes, x):
    residual = b - H.astype(np.longdouble) @ x.astype(np.longdouble)
    correction = ks.solve(H, residual.astype(float), 1e-3, near_nullspace=modes).x
    return abs(correction).max() / abs(x).max()


def table(title, systems, rivals, only):
    names = "system", "unknowns", "ours (s)", "by", "steps", "true error", "best rival (s)", "ratio"
    header(title, *names)
    ratios, found_times = [], {}
    for name, made in systems:
        if only and not any(part in name for part in only):
            continue
        system = tidied(*made)
        solution, own, best, theirs = race(rivals, system)
        ratios.append(own / theirs)
        found_times[f"{name}\n{len(solution.x):,} unknowns"] = own, theirs, best
        found = solution.spec, solution.iterations, f"{true_error(*system, solution.x):.0e}"
        row(
            name, f"{len(solution.x):,}", own, *found, f"{theirs:.2g}, {best}", ratios[-1], digits=2
        )
    if ratios:
        print(f"\nGeometric mean {geometric_mean(ratios):.2f}; worst {max(ratios):.2f}.")
    return found_times


def draw(times, path):
    import matplotlib.pyplot as plt

    names = sorted(times, key=lambda name: times[name][1] / times[name][0])
    own, theirs, rivals = zip(*(times[name] for name in names), strict=True)
    figure, axes = plt.subplots(figsize=(7.5, 0.5 * len(names) + 0.9), layout="constrained")
    places = np.arange(len(names))
    bars = axes.barh(places + 0.2, own, 0.38, color="#0072b2", label="kappastar")
    axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    bars = axes.barh(places - 0.2, theirs, 0.38, color="#b0b0b0", label="the best rival on it")
    labels = [f"{seconds:.2f}  {rival}" for seconds, rival in zip(theirs, rivals, strict=True)]
    axes.bar_label(bars, labels, padding=3, fontsize=8)
    axes.set_yticks(places, names, fontsize=8)
    axes.set(xlabel="seconds for set-up and one solve, on one thread", xmargin=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)


def warmed(rivals):
    system = tidied(large.diffusion((16, 16, 16)), None)
    for solve in rivals.values():
        solve(*system)
    return rivals


def resident(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith(field)).split()[1])


def growth(side):
    """In a process of its own, so that the peak is this solve's."""
    ours(*tidied(large.diffusion((40, 40, 40)), None))
    idle = resident("VmRSS")
    H, b, _ = tidied(large.diffusion((side,) * 3), None)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of the assembly
    ours(H, b, None)
    peak, size = resident("VmHWM"), H.data.nbytes + H.indices.nbytes + H.indptr.nbytes
    solution, one = timed(ours, H, b, None, repeats=3)
    with threadpool_limits(2):
        two = timed(ours, H, b, None, repeats=3)[1]
    memory = peak / size, (peak - idle) / size
    row(f"{len(b):,}", solution.iterations, one, 1e9 * one / H.nnz, *memory, one / two)


def main():
    sections = "generated", "fresh", "real", "hindsight", "growth"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds systems/")
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--only", nargs="+", help="parts of the names of the systems to run")
    parser.add_argument("--picture", type=Path, help="draw the fresh systems, with Matplotlib")
    options = parser.parse_args()

    def chosen(makers):
        only = options.only or [""]
        return generated({n: make for n, make in makers.items() if any(p in n for p in only)})

    sets = {
        "generated": partial(chosen, large.TUNED),
        "fresh": partial(chosen, large.FRESH),
        "real": partial(stored, options.data),
    }
    for name in (name for name in sets if name in options.sections):
        times = table(f"The {name} systems", sets[name](), warmed(experts()), options.only)
        if name == "fresh" and options.picture:
            draw(times, options.picture)
    if "hindsight" in options.sections:
        kinds = "diagonal", "incomplete", "sparse", "multigrid", "approx-cholesky", "cholesky"
        rivals = warmed({kind: alone(kind) for kind in kinds})
        every = (system for systems in sets.values() for system in systems())
        table("Beside our own best offer in hindsight", every, rivals, options.only)
    if "growth" in options.sections:
        names = "unknowns", "steps", "seconds", "ns for each nonzero", "peak over H"
        header("Diffusion over six decades in 3D", *names, "less Python's own", "two threads")
        for side in (100, 215):
            process = get_context("spawn").Process(target=growth, args=(side,))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
