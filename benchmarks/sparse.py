"""Diagonal and block families on sparse matrices, to 1%, proof included, on the wall clock."""

import argparse
import csv
from functools import cache, partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse as sp
from measuring import best_of_three, bracket, header, row
from problems import PROBLEMS, mass, simplex_mass
from scipy.sparse.linalg import LinearOperator

import kappastar as ks
from kappastar.io import read_matrix
from kappastar.io.gallery import diffusion

BLOCK_CASES = ["bcsstk06", "bcsstk08", "bcsstk14"]
QUICK_SIZE = 1100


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
        self.best = cache(lambda name, family: best_of_three(ks.best, self.matrix(name), family))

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
        slack = 1 + 1e-8  # the references have nine digits
        meets = "yes" if result.lower <= slack * upper and lower <= slack * result.upper else "NO"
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
            result, seconds = best_of_three(ks.best, H, family)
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
            (result, products), seconds = best_of_three(from_products, H, diagonal)
            honesty = result.upper / ks.condition(H, result.metric, tol=2e-5).upper
            given = "no" if diagonal is None else "yes"
            row(name, given, bracket(result), f"{honesty:.4f}", f"{products:,}", seconds)


def crowded(matrices):
    header("Crowded spectra", "Problem", "Size", "Status", "Proved bracket", "Seconds")
    cases = {name: partial(matrices.matrix, name) for name in matrices.among(["wathen100"])}
    scale = 10 if matrices.quick else 1
    cases["bilinear mass"] = partial(mass, 250 // scale)
    cases["triangles' mass"] = partial(simplex_mass, 40_000 // scale**2, 2)
    cases["tetrahedra's mass"] = partial(simplex_mass, 8_000 // scale, 3)
    for name, build in cases.items():
        H = build()
        result, seconds = best_of_three(ks.best, H)
        row(name, f"{H.shape[0]:,}", result.status, bracket(result), seconds)


def starts(matrices):
    header(
        "Steps for H + SHS, where S is a random scaling near 1",
        *("Matrix", "Spread of S", "No start", "From the earlier answer", "From its metric alone"),
    )
    names = matrices.among(["bcsstk06", "nos5", "bcsstk08", "bcsstk14", "bcsstk13", "bcsstk18"])
    for spread, name in product((1e-3, 1e-2), names):
        H, earlier = matrices.matrix(name), matrices.best(name, "diagonal")[0]
        S = sp.diags_array(1 + spread * np.random.default_rng(0).standard_normal(H.shape[0]))
        steps = (
            ks.best(H + S @ H @ S, start=s).iterations for s in (None, earlier, earlier.metric)
        )
        row(name, spread, *steps)


def singular(matrices):
    header("A Neumann problem and its Dirichlet twin", "Problem", "Status", "Bracket", "Seconds")
    H = diffusion(32 if matrices.quick else 317)
    neumann = H - sp.diags_array(H.sum(axis=1))
    cases = {"Dirichlet": partial(ks.best, H)}
    cases["Dirichlet, by factorisation"] = partial(without_dominance, H)
    cases["Neumann"] = partial(ks.best, neumann, nullspace="constant")
    for name, solve in cases.items():
        result, seconds = best_of_three(solve)
        row(name, result.status, bracket(result), seconds)


def without_dominance(H):
    with mock.patch("kappastar.certificates.widening.Widening._by_dominance", return_value=None):
        return ks.best(H)


SECTIONS = {
    "references": references,
    "generated": generated,
    "operators": operators,
    "crowded": crowded,
    "starts": starts,
    "singular": singular,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds matrices/reference.tsv")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="small problems only")
    options = parser.parse_args()
    matrices = Collection(options.data, options.quick)
    ks.best(mass(150))  # loads the compiled kernels, which the first row would otherwise pay for
    for name in options.only:
        SECTIONS[name](matrices)


if __name__ == "__main__":
    main()
