"""What a proved distance costs beside a proved threshold, both to a relative width of 1e-6.

Times are on the wall clock, and that of `reach` includes its verdict. A target is placed by its
share of the way, in log κ, from the family's threshold to the start's own condition number.
"""

import argparse
from pathlib import Path

import numpy as np
from measuring import header, row, timed
from problems import covariance, kernel, random_gram

import kappastar as ks

TOLERANCE = 1e-6
SHARES = (0.01, 0.5, 0.9)


def near_kronecker(rows, columns):
    rng = np.random.default_rng(0)
    size = rows * columns
    A, B, C = (rng.standard_normal((n, 2 * n)) for n in (rows, columns, size))
    root = np.kron(np.linalg.cholesky(A @ A.T), np.linalg.cholesky(B @ B.T)) @ C
    return root @ root.T


def cases(data, quick):
    rows, columns = (5, 8) if quick else (20, 25)
    size = rows * columns
    yield "covariance", covariance(size), "diagonal"
    # Unscaled, a kernel is within 1e-4 of its threshold already, and there is nowhere to travel.
    scales = np.geomspace(1, 5, size)
    yield "scaled kernel", kernel(size) * np.outer(scales, scales), "diagonal"
    yield "sparse Gram", random_gram(size), "block:4"
    yield "near Kronecker", near_kronecker(rows, columns), f"kron:{rows}x{columns}"
    if data and not quick:
        for path in data.glob("matrices/494_bus.*"):
            yield "494_bus", ks.io.read_matrix(path), "diagonal"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the folder that holds matrices/")
    parser.add_argument("--quick", action="store_true", help="size 40, not 500")
    options = parser.parse_args()
    for _, H, family in cases(None, quick=True):  # Imports and compilation are not timed.
        ks.best(H, family, tol=TOLERANCE)
    columns = "Share", "Threshold, s", "Distance, s", "Ratio", "Width", "Status"
    header("A distance beside a threshold", "Matrix", "Family", *columns)
    for name, H, family in cases(options.data, options.quick):
        best, threshold_seconds = timed(ks.best, H, family, tol=TOLERANCE)
        room = np.ptp(ks.theory.log_spectrum(H)) - np.log(best.upper)
        for share in SHARES:
            target = best.upper * np.exp(share * room)
            reach, seconds = timed(ks.reach, H, family, target, tol=TOLERANCE)
            bracket = reach.distance
            width = f"{1 - bracket.lower / bracket.upper:.1e}" if bracket else "none"
            times = threshold_seconds, seconds, seconds / threshold_seconds
            row(name, family, share, *times, width, reach.status)


if __name__ == "__main__":
    main()
