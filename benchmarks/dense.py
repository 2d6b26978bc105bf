"""Tight brackets: their width on the reference problems, and their cost beside SDP solvers.

Our times include the checks on the input and the proof. The peers prove nothing.
"""

import argparse
import csv
import resource
import shutil
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from peers import PEERS, jacobi_scaled
from problems import covariance

import kappastar as ks

TIGHT = 1e-6
RACES = ("bcsstk06", "nos5", "662_bus", "bcsstk08")
# A peer counts only if its κ is this close to the optimum.
PEER_ACCURACY = 1e-3
PEER_SECONDS = {"SDPA": 300, "CSDP": 300, "SCS": 30, "Clarabel": 30}
OTHER_FAMILIES = [
    ("bcsstk01", "block:6"),
    ("bcsstk05", "block:3"),
    ("ash219", "diagonal"),
    ("digits_hessian", "diagonal"),
    ("digits_hessian", "kron:10x64"),
]


def read(data, name):
    """The matrix, and whether it is the A of AᵀA."""
    gram = name == "ash219"
    path = next(p for p in sorted(data.glob(f"*/{name}.*")) if p.suffix in (".mtx", ".mat", ".npz"))
    return ks.io.read_matrix(path, gram=gram), gram


def timed_best(H, family, tol, repeats=1, **options):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        best = ks.best(H, family, tol=tol, **options)
        seconds.append(time.perf_counter() - began)
    ks.verify(H, best.certificate)
    return best, median(seconds)


def references(data):
    with (data / "matrices" / "reference.tsv").open() as file:
        rows = [r for r in csv.DictReader(file, delimiter="\t") if r["method"] == "interior point"]
    cases = [(Path(row["file"]).stem, "diagonal") for row in rows]
    print("| Matrix | d | Family | Proved bracket | Width | Status | Seconds |")
    print("|---" * 7 + "|")
    for name, family in [*cases, ("plat362", "diagonal"), *OTHER_FAMILIES]:
        H, gram = read(data, name)
        best, seconds = timed_best(H, family, TIGHT, gram=gram)
        print(
            f"| {name} | {H.shape[1]:,} | `{family}` | {best.lower:.9g} to {best.upper:.9g} | "
            f"{best.width:.1e} | {best.status} | {seconds:.2f} |",
            flush=True,
        )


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


def peers(data):
    print("| Matrix | d | kappastar | " + " | ".join(PEERS) + " | Ratio |\n" + "|---" * 8 + "|")
    ratios = []
    for name in RACES:
        H, _ = read(data, name)
        best, seconds = timed_best(H, "diagonal", TIGHT, repeats=3)
        cells, times = zip(*(race(H, peer, TIGHT, best.lower) for peer in PEERS), strict=True)
        ratios.append(min(times) / seconds)
        ours = f"{seconds:.2f} s ({best.width:.0e})"
        print(f"| {name} | {H.shape[0]:,} | {ours} | {' | '.join(cells)} | {ratios[-1]:.1f} |")
    print(f"\nGeometric mean of the ratios: {geometric_mean(ratios):.1f}")


def loose(data):
    H, _ = read(data, "bcsstk08")
    best, seconds = timed_best(H, "diagonal", 1e-2, repeats=5)
    cell, peer_seconds = race(H, "SDPA", 1e-2, ks.best(H, tol=1e-4).lower)
    print(
        f"bcsstk08 to 1%: {seconds:.3f} s ({best.width:.0e}), SDPA {cell}, "
        f"ratio {peer_seconds / seconds:.0f}"
    )


def peak_of_a_dense_solve(size):
    best, seconds = timed_best(covariance(size), "diagonal", TIGHT)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"dense, d = {size:,}: {best.status} in {seconds:.1f} s, peak {peak / 1e9:.2f} GB"


def memory(data):
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        print(fresh.submit(peak_of_a_dense_solve, 2000).result())


SECTIONS = {section.__name__: section for section in (memory, references, peers, loose)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds matrices/ and learning/")
    parser.add_argument("--only", choices=SECTIONS, action="append")
    options = parser.parse_args()
    chosen = options.only or list(SECTIONS)
    if {"peers", "loose"} & set(chosen) and not (shutil.which("sdpa") and shutil.which("csdp")):
        parser.error("install the peers: apt-get install sdpa coinor-csdp libopenblas0-pthread")
    ks.best(covariance(120), tol=TIGHT)  # Imports are not timed.
    for name in chosen:
        print(f"\n## {name}\n")
        SECTIONS[name](options.data)


if __name__ == "__main__":
    main()
