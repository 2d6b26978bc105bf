"""Null spaces and Gram matrices that must not be formed whole, and links that rounding has lost."""

import re

import numpy as np
import psutil
import pytest
import scipy
import scipy.sparse as sp
from scipy.sparse.csgraph import laplacian

import kappastar as ks
from kappastar.linalg import gram, null_search, null_vectors
from kappastar.linalg.described import Memo
from kappastar.linalg.matrix import described_matrix
from kappastar.runtime.allotment import allotted_bytes


def dummies(*levels):
    """A full factorial design, with a null direction for each factor after the first."""
    cells = np.indices(levels).reshape(len(levels), -1)
    return sp.hstack([sp.eye_array(n, format="csr")[i] for n, i in zip(levels, cells, strict=True)])


def of_edges(first, second, weights):
    size = max(first.max(), second.max()) + 1
    W = sp.coo_array((weights, (first, second)), (size, size))
    return sp.csr_array(laplacian(W + W.T))


def assert_null_space(H, dimension):
    Z = null_search.found_null_space(described_matrix(H)).basis
    assert Z.shape[1] == dimension
    assert abs(Z.T @ Z - np.eye(dimension)).max() < 1e-12
    assert abs(H @ Z).max() < 1e-12 * abs(H).max()
    return Z


def test_each_of_many_components_has_its_own_null_vectors(rng):
    path = sp.eye_array(4, 5) - sp.eye_array(4, 5, k=1)
    parts = [dummies(2, 3)] * 600 + [dummies(2, 2, 3), path, sp.eye_array(2)] * 20
    X = sp.block_diag([*parts, dummies(290, 2)], "csc")
    X = X[:, rng.permutation(X.shape[1])].tocsr()
    assert assert_null_space(X.T @ X, 600 + 3 * 20 + 1).nnz < 2 * X.shape[1]
    y = rng.standard_normal(X.shape[0])
    least_norm = sp.linalg.lsqr(X, y, atol=1e-14, btol=1e-14)[0]
    assert ks.solve(X, y, gram=True, nullspace="auto").x == pytest.approx(least_norm, abs=1e-7)


def test_a_sparse_basis_goes_into_a_proof(monkeypatch):
    monkeypatch.setattr(null_search, "_DENSE_SIZE", 20)
    X = sp.block_diag([dummies(2, 2, 2)] * 10, "csr")
    found = ks.best(X, "diagonal", gram=True, nullspace="auto", tol=0.1)
    # A block has the nonzero eigenvalues 4, 4, 4 and 12, and by symmetry no scaling does better.
    assert found.lower <= 3 <= ks.verify(X, found.certificate).upper <= 3.3


@pytest.mark.parametrize("form", ["plain", "normalised", "bipartite"])
def test_a_graph_that_fills_in_is_not_factored(form, rng, monkeypatch):
    monkeypatch.setattr(null_vectors, "factorise", lambda _: pytest.fail("it was factored"))
    half = 4000
    first = np.tile(np.arange(half), 6)
    second = half + np.concatenate([rng.permutation(half) for _ in range(6)])
    H = of_edges(first, second, rng.uniform(1, 2, len(first)))
    scaling = sp.diags_array(H.diagonal() ** -0.5)
    assert_null_space(
        {"plain": H, "normalised": scaling @ H @ scaling, "bipartite": abs(H)}[form], 1
    )


def raster(side, barrier, rng):
    """Four parts, with barriers of this resistance between them."""
    cells, R = np.arange(side**2).reshape(side, side), rng.uniform(1, 2, (side, side))
    R[:, side // 3] = R[side // 2] = barrier
    first = np.append(cells[:-1], cells[:, :-1])
    second = np.append(cells[1:], cells[:, 1:])
    return of_edges(first, second, 2 / (R.flat[first] + R.flat[second]))


@pytest.mark.parametrize("option", ["constant", "auto"])
@pytest.mark.parametrize("stored", ["float32", "cast", "few digits"])
def test_lost_links_are_named_and_the_remedy_restores_them(option, stored, rng):
    exact = raster(20, 1e7, rng)
    H = exact.astype(np.float32).astype(np.float32 if stored == "float32" else float)
    if stored == "few digits":
        H.data = np.char.mod("%g", exact.data).astype(float)
    with pytest.raises(ks.InputError, match=r"(float32|digits) has lost the weak links") as caught:
        ks.choose(H, nullspace=option)
    names = {"H": H, "np": np, "scipy": scipy}
    exec(re.search("`(.*)`", str(caught.value))[1], names)
    b = np.eye(400)[0] - np.eye(400)[-1]
    resistance = b @ ks.solve(names["H"], b, nullspace=option, rtol=1e-5).x
    assert resistance == pytest.approx(b @ np.linalg.solve(exact.toarray() + 1, b), rel=1e-4)


def test_links_that_float32_holds_are_no_null_directions(rng):
    H = raster(20, 1e4, rng).astype(np.float32)
    assert null_search.found_null_space(described_matrix(H)).dimension == 1


def test_a_gram_matrix_that_does_not_fit_is_not_formed(rng, monkeypatch):
    monkeypatch.setattr(gram, "memory_limit", lambda: 1e6)
    monkeypatch.setattr(Memo, "_formed", lambda _: pytest.fail("it was formed"))
    A, b = sp.random_array((30, 900), density=0.05, rng=rng).tocsr(), rng.standard_normal(900)
    H = (A.T @ A).toarray() + np.eye(900)
    M = ks.choose(A, gram=True, shift=1.0).aspreconditioner()
    assert sp.linalg.cg(H, b, M=M, rtol=1e-10)[1] == 0
    assert ks.solve(A, b, gram=True, shift=1.0).x == pytest.approx(np.linalg.solve(H, b), abs=1e-7)
    assert ks.fit(A, "diagonal", gram=True, shift=1.0).factors == pytest.approx(H.diagonal())
    # Many rows on the same few columns make a small product.
    assert gram.gram_fits(sp.hstack([np.ones((500, 30)), sp.csr_array((500, 900))], "csr"))


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="no limits on a process here")
@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_plans_respect_ulimit(kind, monkeypatch):
    used = psutil.Process().memory_info()
    limits = {getattr(psutil, kind): (used.vms if kind == "RLIMIT_AS" else used.data) + 2**29}
    unlimited = psutil.RLIM_INFINITY
    monkeypatch.setattr(
        psutil.Process, "rlimit", lambda _, k: (limits.get(k, unlimited), unlimited)
    )
    assert allotted_bytes() == pytest.approx(2**29, rel=0.1)
