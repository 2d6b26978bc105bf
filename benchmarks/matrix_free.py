"""Low-rank families on large sparse matrices, and Kronecker families from products alone.

    python benchmarks/matrix_free.py DATA [--quick]

DATA holds `matrices/` (bcsstk06.mtx, bcsstk18.mtx and G2_circuit.mat from the SuiteSparse Matrix
Collection) and `learning/digits_hessian.npz`. Times are on the wall clock, and include the proof.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

import kappastar as ks
from kappastar.io import read_matrix

RANK = 5


class Counted(LinearOperator):
    def __init__(self, times, size):
        super().__init__(np.float64, (size, size))
        self.times, self.products = times, 0

    def _matmat(self, X):
        self.products += X.shape[1]
        return self.times(X)


def timed(function, *args, **options):
    began = time.perf_counter()
    return function(*args, **options), time.perf_counter() - began


def row(*cells):
    texts = (f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def header(title, *names):
    print(f"\n### {title}\n")
    row(*names)
    row(*["---"] * len(names))


def arpack_threshold(H):
    """The same eigenvalues from ARPACK, to a like accuracy but with no proof and no metric."""
    top, bottom = (
        np.sort(eigsh(H, RANK + 1, sigma=sigma, tol=1e-3, return_eigenvectors=False))
        for sigma in (None, 0)
    )
    return float((top / bottom).min())


def low_rank(data, names):
    header(
        f"Rank {RANK}",
        *("Matrix", "d", "Family", "Lower", "Upper", "Upper is", "Seconds"),
        *("ARPACK's κ*", "ARPACK's seconds", "Our time over ARPACK's"),
    )
    for name in names:
        H = read_matrix(data / "matrices" / name)
        for kind in ("lowrank", "diagonal+lowrank"):
            best, seconds = timed(ks.best, H, f"{kind}:{RANK}")
            peer = ["", "", ""]
            if kind == "lowrank":
                value, peer_seconds = timed(arpack_threshold, H.tocsc())
                peer = [value, f"{peer_seconds:.2f}", f"{seconds / peer_seconds:.2f}"]
            trust = "proved" if best.upper_proved else "estimated"
            lower = best.lower if best.lower_proved else "none"
            about = Path(name).stem, H.shape[0], kind
            row(*about, lower, best.upper, trust, f"{seconds:.2f}", *peer)


def rotated(rng, values):
    basis = np.linalg.qr(rng.standard_normal((len(values), len(values)))).Q
    return (basis * values) @ basis.T


def on_weights(function, m, n):
    """An operator from a linear function of stacks of m × n matrices."""
    return Counted(lambda X: function(X.T.reshape(-1, m, n)).reshape(-1, m * n).T, m * n)


def planted(m, n):
    """A diagonal with the corner [[10, 1], [1, 10]], hidden by a Kronecker congruence: κ* = 10."""
    rng = np.random.default_rng(0)
    A, B = (rotated(rng, np.geomspace(1, 10, size)) for size in (m, n))
    values = 10 ** rng.random((m, n))
    values[:2, :2] = [[10, 1], [1, 10]]
    return on_weights(lambda W: A @ (values * (A @ W @ B)) @ B, m, n)


def layer(m, n, examples=512, damping=1e-3):
    """The damped Fisher matrix of a ReLU layer, with power-law inputs and gradients."""
    rng = np.random.default_rng(0)
    gradients, inputs = (
        rng.standard_normal((examples, size)) @ rotated(rng, np.arange(1, size + 1) ** -0.7)
        for size in (m, n)
    )
    gradients, inputs = gradients * (rng.random((examples, m)) < 0.5), np.maximum(inputs, 0)
    gradients, inputs = gradients / np.linalg.norm(gradients), inputs / np.linalg.norm(inputs)

    def times(W):
        responses = examples * ((gradients @ W) * inputs).sum(axis=-1)
        return (gradients.T * responses[:, None]) @ inputs + damping * W

    return on_weights(times, m, n)


def kronecker(data, shape, time_limit):
    with np.load(data / "learning" / "digits_hessian.npz") as stored:
        digits = stored[stored.files[0]]
    spec = "kron:{}x{}".format(*shape)
    header(
        "Kronecker factors from products alone",
        *("Operator", "Family", "tol", "κ(H)", "κ*", "Lower", "Estimated upper", "Products"),
        *("Seconds", "Status"),
    )
    exact, dense_seconds = timed(ks.best, digits, "kron:10x64")
    known = f"{exact.lower:.4g} to {exact.upper:.4g} (from the entries, {dense_seconds:.1f} s)"
    for name, H, family, optimum, tol in [
        ("digits", Counted(digits.__matmul__, 640), "kron:10x64", known, 0.2),
        ("digits", Counted(digits.__matmul__, 640), "kron:10x64", known, 0.01),
        ("planted", planted(*shape), spec, 10, 0.01),
        ("ReLU layer", layer(*shape), spec, "unknown", 0.01),
    ]:
        best, seconds = timed(ks.best, H, family, tol=tol, time_limit=time_limit)
        products = H.products
        plain = ks.best(H, "scalar", tol=0.2, time_limit=time_limit / 4).lower
        results = best.lower, best.upper, products, f"{seconds:.1f}", best.status
        row(name, family, tol, f"≥ {plain:.4g}", optimum, *results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--quick", action="store_true", help="small sizes only")
    arguments = parser.parse_args()
    names = ["bcsstk06.mtx", "bcsstk18.mtx", "G2_circuit.mat"]
    low_rank(arguments.data, names[:1] if arguments.quick else names)
    kronecker(arguments.data, *(((20, 30), 2) if arguments.quick else ((300, 400), 17)))


if __name__ == "__main__":
    main()
