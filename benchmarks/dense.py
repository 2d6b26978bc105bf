"""Tight brackets: their width on the reference problems, and their cost beside SDP solvers.

    python benchmarks/dense.py DATA [--only SECTION] [--all-peers] [--quick]

Our times include the checks on the input and the proof. The peers prove nothing.
"""

import argparse
import csv
import resource
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median

import large
import numpy as np
import scipy.sparse
from measuring import header, row, timed
from peers import PEERS, jacobi_scaled
from problems import covariance, elasticity, mass

import kappastar as ks
from kappastar.io.gallery import fibre_sheet

TIGHT = 1e-6
RACES = ("bcsstk06", "nos5", "662_bus", "bcsstk08")
# A peer counts only if its κ is this close to the optimum.
PEER_ACCURACY = 1e-3
PEER_SECONDS = {"SDPA": 300, "CSDP": 300, "SCS": 30, "Clarabel": 30}
QUICK_SIZE = 200
OTHER_FAMILIES = [
    ("bcsstk01", "block:6"),
    ("bcsstk05", "block:3"),
    ("ash219", "diagonal"),
    ("digits_hessian", "diagonal"),
    ("digits_hessian", "kron:10x64"),
]


def beam(elements):
    """Hermite cubics of random length and stiffness, with a support at every twentieth node."""
    rng, H = np.random.default_rng(0), np.zeros((2 * elements + 2,) * 2)
    unit = np.array([[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]])
    for first in range(0, 2 * elements, 2):
        length = rng.uniform(0.5, 1.5)
        scales = np.array([1, length, 1, length]) * (10 ** rng.random() / length**3) ** 0.5
        H[first : first + 4, first : first + 4] += unit * np.outer(scales, scales)
    free = np.arange(len(H)) % 40 > 0
    return scipy.sparse.csr_array(H[np.ix_(free, free)])


# Finite elements, at about this many unknowns.
ELEMENTS = {
    "elasticity 2D": lambda size: elasticity(round((size / 2) ** 0.5)),
    "elasticity 3D": lambda size: elasticity(round((size / 3) ** (1 / 3) + 0.3), 3),
    "beam": lambda size: beam(size // 2),
    "mass": lambda size: mass(round(size**0.5)),
    "fibres": lambda size: fibre_sheet(round((size / 2) ** 0.5)),
}
# No constant was fitted on these.
FRESH = {
    "random triangles": lambda size: large.random_simplices(size, 2),
    "quadratic tetrahedra": lambda size: large.quadratic_tetrahedra(round(size ** (1 / 3) / 2)),
    "composite bricks": lambda size: large.elastic((size // 48 + 1, 4, 4), contrast=100)[0],
    "heat step": lambda size: large.heat_step(round(size**0.5)),
}


def read(data, name):
    """The matrix, and whether it is the A of AᵀA."""
    gram = name == "ash219"
    path = next(p for p in sorted(data.glob(f"*/{name}.*")) if p.suffix in (".mtx", ".mat", ".npz"))
    return ks.io.read_matrix(path, gram=gram), gram


def timed_best(H, family, tol, repeats=1, **options):
    runs = [timed(ks.best, H, family, tol=tol, **options) for _ in range(repeats)]
    best = runs[0][0]
    ks.verify(H, best.certificate)
    return best, median(seconds for _, seconds in runs)


def references(options):
    with (options.data / "matrices" / "reference.tsv").open() as file:
        rows = [r for r in csv.DictReader(file, delimiter="\t") if r["method"] == "interior point"]
    cases = [(Path(r["file"]).stem, "diagonal") for r in rows]
    header(
        "Narrow brackets", "Matrix", "d", "Family", "Proved bracket", "Width", "Status", "Seconds"
    )
    for name, family in [*cases, ("plat362", "diagonal"), *OTHER_FAMILIES]:
        H, gram = read(options.data, name)
        if options.quick and H.shape[1] > QUICK_SIZE:
            continue
        best, seconds = timed_best(H, family, TIGHT, gram=gram)
        ends, width = f"{best.lower:.9g} to {best.upper:.9g}", f"{best.width:.1e}"
        row(name, f"{H.shape[1]:,}", f"`{family}`", ends, width, best.status, f"{seconds:.2f}")


def race(H, peer, tol, optimum):
    """The peer's cell of the table, and its time if it came close enough to count."""
    try:
        answer = PEERS[peer](jacobi_scaled(H), tol, PEER_SECONDS[peer])
    except subprocess.TimeoutExpired:
        return f"over {PEER_SECONDS[peer]} s", np.inf
    if answer.seconds == np.inf:
        return "failed", np.inf
    excess = answer.kappa / optimum - 1
    counts = excess <= max(tol, PEER_ACCURACY)
    return f"{answer.seconds:.3g} s ({excess:.0e})", answer.seconds if counts else np.inf


def peers(options):
    names, size = (["bcsstk05"], 150) if options.quick else (RACES, 480)
    matrices = {name: read(options.data, name)[0] for name in names}
    matrices |= {name: build(size) for name, build in (ELEMENTS | FRESH).items()}
    rivals, ratios = list(PEERS) if options.all_peers else ["SDPA"], {}
    header("The best diagonal, to 1e-6", "Matrix", "d", "kappastar", *rivals, "Ratio")
    for name, H in matrices.items():
        best, seconds = timed_best(H, "diagonal", TIGHT, repeats=3)
        cells, times = zip(*(race(H, peer, TIGHT, best.lower) for peer in rivals), strict=True)
        ratios[name] = min(times) / seconds
        row(name, f"{H.shape[0]:,}", f"{seconds:.2f} s ({best.width:.0e})", *cells, ratios[name])
    print()
    for title, group in (("Collection", names), ("Finite elements", ELEMENTS), ("Fresh", FRESH)):
        # A peer that failed has no time to compare with.
        if found := [ratios[name] for name in group if ratios[name] < np.inf]:
            mean = geometric_mean(found)
            print(f"{title}: {min(found):.1f} to {max(found):.1f} times, geometric mean {mean:.1f}")


def loose(options):
    name = "bcsstk05" if options.quick else "bcsstk08"
    H, _ = read(options.data, name)
    best, seconds = timed_best(H, "diagonal", 1e-2, repeats=5)
    cell, peer_seconds = race(H, "SDPA", 1e-2, ks.best(H, tol=1e-4).lower)
    print(
        f"\n{name} to 1%: {seconds:.3f} s ({best.width:.0e}), SDPA {cell}, "
        f"ratio {peer_seconds / seconds:.0f}"
    )


def peak_of_a_dense_solve(size):
    best, seconds = timed_best(covariance(size), "diagonal", TIGHT)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"dense, d = {size:,}: {best.status} in {seconds:.1f} s, peak {peak / 1e9:.2f} GB"


def memory(options):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        print("\n" + fresh.submit(peak_of_a_dense_solve, 200 if options.quick else 2000).result())


SECTIONS = {section.__name__: section for section in (references, peers, loose, memory)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder that holds matrices/ and learning/")
    parser.add_argument("--only", choices=SECTIONS, action="append", help="memory runs only so")
    parser.add_argument("--all-peers", action="store_true", help="also CSDP, SCS and Clarabel")
    parser.add_argument("--quick", action="store_true", help="small sizes only")
    options = parser.parse_args()
    chosen = options.only or ["references", "peers", "loose"]
    programs = ["sdpa", "csdp"] if options.all_peers else ["sdpa"]
    if {"peers", "loose"} & set(chosen) and not all(map(shutil.which, programs)):
        parser.error("install the peers: apt-get install sdpa coinor-csdp libopenblas0-pthread")
    for H in (covariance(120), mass(12)):  # Imports and compilation are not timed.
        ks.best(H, tol=TIGHT)
    for name in chosen:
        SECTIONS[name](options)


if __name__ == "__main__":
    main()
