"""Low-rank families on large sparse matrices, and Kronecker families from entries or products.

    python benchmarks/matrix_free.py DATA [--only SECTION] [--quick]

DATA holds `matrices/` (bcsstk06.mtx, bcsstk18.mtx and G2_circuit.mat from the SuiteSparse Matrix
Collection) and `learning/digits_hessian.npz`. Times are on the wall clock, and include the proof.
"""

import argparse
from functools import reduce
from pathlib import Path

import numpy as np
from measuring import header, row, timed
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


def arpack_threshold(H):
    """The same eigenvalues from ARPACK, to a like accuracy but with no proof and no metric."""
    top, bottom = (
        np.sort(eigsh(H, RANK + 1, sigma=sigma, tol=1e-3, return_eigenvectors=False))
        for sigma in (None, 0)
    )
    return float((top / bottom).min())


def low_rank(data, quick):
    names = ["bcsstk06.mtx"] if quick else ["bcsstk06.mtx", "bcsstk18.mtx", "G2_circuit.mat"]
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
            row(*about, lower, best.upper, trust, f"{seconds:.2f}", *peer, digits=5)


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


def deblurring(m, n):
    """Weighted least squares for an oblique Gaussian blur, with Tikhonov damping."""
    down, across = (np.subtract.outer(axis, axis) for axis in np.mgrid[:m, :n].reshape(2, -1))
    blur = np.exp(-(down**2 + across**2 + down * across) / 3)
    blur /= blur.sum(axis=1).max()
    weights = np.random.default_rng(0).uniform(0.3, 1, m * n)
    return (blur.T * weights) @ blur + 1e-4 * np.eye(m * n)


def gaussian_process(outputs, points):
    """Three latent processes of different length scales, mixed into noisy outputs."""
    rng = np.random.default_rng(0)
    distances = np.subtract.outer(*[rng.random(points)] * 2)
    H = np.diag(np.repeat(rng.uniform(0.01, 0.1, outputs), points))
    for length in (0.03, 0.1, 0.5):
        mixing = rng.standard_normal((outputs, 2))
        H += np.kron(mixing @ mixing.T, np.exp(-((distances / length) ** 2) / 2))
    return H


def sum_of_products(*shape):
    rng = np.random.default_rng(0)
    terms = ([rotated(rng, np.geomspace(1, 50, size)) for size in shape] for _ in range(3))
    return sum(reduce(np.kron, factors) for factors in terms)


def digits(data):
    with np.load(data / "learning" / "digits_hessian.npz") as stored:
        return stored[stored.files[0]]


def spec(shape):
    return "kron:" + "x".join(map(str, shape))


def entries(data, quick):
    header(
        "Kronecker factors from the entries, to 1%",
        *("Matrix", "Family", "κ(H)", "Proved lower", "Proved upper", "Seconds", "Status"),
    )
    ks.best(sum_of_products(10, 12), "kron:10x12")  # Imports are not timed.
    for name, build, shape in [
        ("digits", lambda *_: digits(data), (10, 64)),
        ("deblurring", deblurring, (24, 32)),
        ("Gaussian process", gaussian_process, (8, 100)),
        ("sum of products", sum_of_products, (30, 40)),
        ("three factors", sum_of_products, (8, 10, 12)),
    ][: 1 if quick else None]:
        H = build(*shape)
        best, seconds = timed(ks.best, H, spec(shape))
        results = best.lower, best.upper, f"{seconds:.2f}", best.status
        row(name, spec(shape), float(np.linalg.cond(H)), *results, digits=5)


def products(data, quick):
    header(
        "Kronecker factors from products alone",
        *("Operator", "Family", "tol", "κ*", "Lower", "Estimated upper", "Ratio", "Products"),
        *("Seconds", "Status"),
    )
    shape, time_limit = ((20, 30), 2) if quick else ((300, 400), 17)
    times = digits(data).__matmul__
    for name, H, family, optimum, tol in [
        ("digits", Counted(times, 640), "kron:10x64", 19.939, 0.2),
        ("digits", Counted(times, 640), "kron:10x64", 19.939, 0.01),
        ("planted", planted(*shape), spec(shape), 10, 0.01),
        ("ReLU layer", layer(*shape), spec(shape), "unknown", 0.01),
    ]:
        best, seconds = timed(ks.best, H, family, tol=tol, time_limit=time_limit)
        ends = best.lower, best.upper, f"{best.upper / best.lower:.2f}"
        row(name, family, tol, optimum, *ends, H.products, f"{seconds:.1f}", best.status, digits=5)


SECTIONS = {section.__name__: section for section in (low_rank, entries, products)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=SECTIONS, action="append")
    parser.add_argument("--quick", action="store_true", help="small sizes only")
    arguments = parser.parse_args()
    for name in arguments.only or SECTIONS:
        SECTIONS[name](arguments.data, arguments.quick)


if __name__ == "__main__":
    main()
