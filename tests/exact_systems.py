"""Small linear systems in every form that `solve` takes, and their solutions in exact fractions."""

import ctypes
import os
import platform
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sparse
from support import random_spd

LONG = int(os.environ.get("KAPPASTAR_LONG", "0"))
FORMS = (
    "dense", "sparse", "laplacian", "signed", "unsymmetric", "triangle", "shift", "single",
    "integers", "gram", "least squares", "components", "null basis", "null gram", "penalty",
)  # fmt: skip


@contextmanager
def flushing():
    """Flush-to-zero and denormals-are-zero, as a library built with -ffast-math leaves them."""
    # In glibc's fenv_t: the word that holds the control register, and the bits to set.
    word, bits = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}.get(platform.machine(), (0, 0))
    if not bits or platform.libc_ver()[0] != "glibc":
        pytest.skip("the floating-point environment has an unknown layout")
    libm, saved = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(saved)
    changed = (ctypes.c_uint32 * 8)(*saved)
    changed[word] |= bits
    subnormal = np.array([1e-310])
    libm.fesetenv(changed)
    try:
        assert subnormal * 1e300 == 0
        yield
    finally:
        libm.fesetenv(saved)


def exact(A):
    A = A.toarray() if sparse.issparse(A) else np.asarray(A)
    return np.array([Fraction(v) for v in A.ravel().tolist()], object).reshape(A.shape)


def solved(M, B):
    """By Gauss–Jordan elimination. It fails unless M is positive definite."""
    table = np.column_stack([M, B])
    for j in range(len(M)):
        assert table[j, j] > 0, "the matrix is not positive definite"
        table[j] = table[j] / table[j, j]
        for i in np.flatnonzero(table[:, j]):
            table[i] = table[i] - table[i, j] * table[j] * (i != j)
    return table[:, len(M) :].reshape(B.shape)


def exact_matrix(A, *, gram=False, shift=0.0, triangle=False, Z=None):
    """K, and the projector P."""
    A, P = exact(A), exact(np.eye(A.shape[1]))
    H = A.T @ A if gram else A + A.T - A * P if triangle else (A + A.T) / 2
    H = H + Fraction(shift) * P
    if Z is None:
        return H, P
    P = P - Z @ solved(Z.T @ Z, Z.T)
    return P @ H @ P, P


def null_basis(arrays):
    if "null_labels" in arrays:
        labels = arrays["null_labels"]
        return exact(1 * (labels[:, None] == np.arange(1, labels.max() + 1)))
    return exact(arrays["null_basis"]) if "null_basis" in arrays else None


def squared_errors(A, b, x, options, Z=None):
    """|x − x*|², entry by entry."""
    form = {name: options[name] for name in ("gram", "shift", "triangle") if name in options}
    K, P = exact_matrix(A, **form, Z=Z)
    squares = 0
    for part in (np.real, np.imag) if np.iscomplexobj(x) else (np.real,):
        B = exact(part(b))
        B = exact(A).T @ B if options.get("gram") and len(B) == A.shape[0] else B
        M = K if Z is None else K + exact(np.eye(len(K))) - P
        squares = squares + (exact(part(x)) - solved(M, P @ B)) ** 2
    return squares


def holds(A, b, x, options, certificate):
    """Whether the claims are true of this x."""
    squares = squared_errors(A, b, x, options, null_basis(certificate.arrays))
    sizes = (exact(x.real) ** 2 + exact(x.imag) ** 2).max(axis=0)
    error = Fraction(certificate.header["claim"]["error"])
    is_each = (squares <= exact(certificate.arrays["bounds"]) ** 2).all()
    return is_each and np.all(squares.max(axis=0) <= error**2 * sizes)


def paths(rng, lengths, contrast):
    """The Laplacian of some paths, with enough of them to stay sparse."""
    weights = contrast ** rng.random(sum(lengths) - 1)
    weights[np.cumsum(lengths)[:-1] - 1] = 0
    W = sparse.diags_array([weights, weights], offsets=[1, -1])
    return sparse.csr_array(sparse.diags_array(W.sum(axis=1)) - W)


def system(rng, form, kappa, spread=1.0, size=1.0):
    """A, the rows of b, and the options. Unknowns are scaled over `spread`, and H by `size`."""
    n, options = int(rng.integers(2, 7)), {}
    if form in ("laplacian", "signed", "components"):
        A = paths(rng, [3, 5, 2, 4, 3, 4, 3], kappa**0.5)
        if form == "components":
            return A * size, 24, {"nullspace": "constant"}
        A = A + sparse.diags_array(rng.random(24) / kappa**0.5)
        scales = spread ** (rng.random(24) - 0.5) * rng.choice([1, 1 - 2 * (form == "signed")], 24)
        return sparse.csr_array(A * np.outer(scales, scales) * size), 24, {}
    if form == "sparse":
        A = scipy.linalg.block_diag(*(random_spd(rng, 3, kappa) / kappa**0.5 for _ in range(8)))
        scales = spread ** (rng.random(24) - 0.5)
        return sparse.csr_array(A * np.outer(scales, scales) * size), 24, {}
    scales = spread ** (rng.random(n) - 0.5)
    if form in ("gram", "least squares", "null gram"):
        A = np.linalg.qr(rng.standard_normal((n + 3, n))).Q @ random_spd(rng, n, kappa**0.5)
        options = {"gram": True, "shift": float(rng.choice([0, size * scales.min() ** 2 / 3]))}
        if form == "null gram":
            A, options = np.c_[A, A[:, 0] + A[:, -1]], {"gram": True, "nullspace": "auto"}
            return A * size**0.5, n + 3, options
        return A * scales * size**0.5, n + 3 * (form == "least squares"), options
    if form == "null basis":
        Q = np.linalg.qr(rng.standard_normal((n + 2, n + 2))).Q
        A = Q[:, 2:] @ random_spd(rng, n, kappa) @ Q[:, 2:].T
        return A * size, n + 2, {"nullspace": Q[:, :2]}
    if form == "integers":
        B = rng.integers(-int(kappa**0.5), int(kappa**0.5) + 1, (n - 1, n))
        return B.T @ B + np.eye(n, dtype=int), n, {}
    if form == "single":
        return random_spd(rng, n, min(kappa, 1e6)).astype(np.float32), n, {}
    A = random_spd(rng, n, kappa) / kappa**0.5 * np.outer(scales, scales) * size
    if form == "unsymmetric":
        skew = rng.standard_normal((n, n))
        A = A * (1 + 1e-12 * (skew - skew.T))
    elif form == "triangle":
        A, options = np.tril(A), {"triangle": True}
    elif form == "shift":
        options = {"shift": float(A.diagonal().min() * rng.choice([-3, 0.7]))}
        A = A + max(0, -options["shift"]) * np.eye(n)
    elif form == "penalty":
        A[0, 0] *= 1e30
    return A, n, options


def nearly_dependent():
    """The least eigenvalue of its AᵀA is below the bound on the rounding of so long a sum."""
    return 1 + np.outer(np.cos(np.arange(20_000)), [0, 2e-6])


def right_side(rng, rows, size=1.0):
    """A vector or columns, real or complex."""
    shape = [(rows,), (rows,), (rows, 2)][rng.integers(3)]
    b = size * rng.standard_normal(shape)
    return b + 1j * size * rng.standard_normal(shape) if rng.random() < 0.2 else b
