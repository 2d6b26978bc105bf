"""A base with a low-rank correction: how wide the proved bracket is, and what its lower end costs.

    python benchmarks/lowrank.py [widths] [blocks] [operators] [generated] [time] [--data FOLDER]

Only `time` depends on the clock. The matrices marked * were used to develop the search.
"""

import argparse
import json
import zipfile
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import problems
import scipy.sparse as sp
from measuring import header, row, timed
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse.linalg import aslinearoperator
from scipy.stats import gmean
from sklearn import datasets

import kappastar as ks
from kappastar.io import read_matrix
from kappastar.io.gallery import diffusion
from kappastar.search.lowrank.narrowing import Narrowing

RANKS = (1, 5)
DEVELOPED_ON = {"wine", "breast_cancer", "digits", "diabetes", "diamonds", "nos4", "494_bus"} | {
    f"bcsstk{number:02}" for number in (1, 2, 5, 6, 8, 14, 18)
}


def matrices(data, largest):
    paths = sorted((data / "matrices").glob("*.m*"))
    read = ((path.stem, sp.csr_array(read_matrix(path))) for path in paths)
    return {name: H for name, H in read if H.shape[0] <= largest}


def covariances(data):
    names = "wine", "breast_cancer", "digits", "diabetes"
    tables = {name: getattr(datasets, f"load_{name}")().data for name in names}
    with zipfile.ZipFile(data / "posteriors" / "diamonds.json.zip") as archive:
        tables["diamonds"] = np.array(json.loads(archive.read("diamonds.json"))["X"])
    for name in ("china", "flower"):  # of 5 × 5 patches of a photograph, in colour
        patches = sliding_window_view(datasets.load_sample_image(f"{name}.jpg"), (5, 5, 3))
        tables[name] = patches[::5, ::5].reshape(-1, 75)
    found = {name: np.cov(X[:, X.std(axis=0) > 0].T) for name, X in tables.items()}
    found["emg"] = np.load(data / "learning" / "emg_covariances.npy").mean(axis=0)
    return found


def without_lower_end():
    """The search as it is without phases, and without the anchored bases that they call for."""
    return mock.patch.multiple(Narrowing, open=lambda *_: (), close=lambda *_, **__: ())


def width_table(title, named, base="diagonal", form=lambda H: H):
    columns = ("Lower", "Upper", "Width", "Gain in κ")
    header(title, "Matrix", "Size", *(f"{name}, rank {r}" for r in RANKS for name in columns))
    widths = {}
    for name, H in named.items():
        cells = []
        for rank in RANKS:
            found = ks.best(form(H), f"{base}+lowrank:{rank}")
            with without_lower_end():
                plain = ks.best(form(H), found.family, prove=False)
            assert ks.verify(form(H), found.certificate).lower == found.lower
            widths[name, rank] = found.upper / found.lower
            upper = f"{'' if found.upper_proved else '~'}{found.upper:.5g}"
            cells += [found.lower, upper, f"{widths[name, rank]:.3f}"]
            cells.append(f"{plain.upper / found.upper:.2f}")
        row(name + "*" * (name in DEVELOPED_ON), H.shape[0], *cells, digits=5)
    others = [width for (name, _), width in widths.items() if name not in DEVELOPED_ON]
    print(f"\nGeometric mean width {gmean(list(widths.values())):.3f}", end="")
    print(f", {gmean(others):.3f} without *; widest {max(widths.values()):.3f}.")


def widths(options):
    width_table("Sparse matrices", matrices(options.data, options.largest))
    width_table("Covariances", covariances(options.data))


def blocks(options):
    named = matrices(options.data, min(options.largest, 1100)) | covariances(options.data)
    width_table("Blocks of 3", named, "block:3")


def operators(options):
    """Large enough that their entries are not read."""
    named = {"diffusion": diffusion(50), "elasticity": problems.elasticity(26)}
    named["ten factors"] = problems.covariance(1250)
    width_table("Operators", named, form=aslinearoperator)


def generated(options):
    named = {
        "ten factors": problems.covariance(300),
        "kernel": problems.kernel(300),
        "random eigenvectors": problems.clustered(300),
        "random Gram": problems.random_gram(2000),
        "power-law graph": problems.power_law_graph(2000),
    }
    width_table("Generated matrices", named)


def time(options):
    side = round(options.size**0.5)
    named = {
        "diffusion": diffusion(side),
        "rotated anisotropy": problems.rotated_anisotropy(side),
        "geometric graph": problems.geometric_graph(side**2),
    }
    ks.best(problems.rotated_anisotropy(110), "diagonal+lowrank:1")  # loads the kernels
    header(f"Rank 5 at {side**2:,} unknowns", "Matrix", "Width", "Seconds", "Without", "Ratio")
    for name, H in named.items():
        runs = []
        for context in (nullcontext, without_lower_end):
            with context():
                runs.append(timed(ks.best, H, "diagonal+lowrank:5"))
        (found, seconds), (_, plain) = runs
        row(name, f"{found.upper / found.lower:.3f}", seconds, plain, seconds / plain)


PARTS = {part.__name__: part for part in (widths, blocks, operators, generated, time)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"among {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--largest", type=float, default=np.inf, help="leave out larger matrices")
    parser.add_argument("--size", type=int, default=100_000, help="for the timing")
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments)
