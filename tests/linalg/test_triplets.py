import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

from kappastar.linalg.product import LEAST_COMPILED, compressed_rows, diagonal_of, product_with
from kappastar.linalg.triplets import Triplets


@pytest.mark.parametrize("block", [(3, 3), (3, 6)])
def test_blocks_multiply_as_scipy_s_do(rng, block):
    A = sp.random_array((60, 48), density=0.05, rng=rng, dtype=np.float32).tobsr(block)
    T, x, y = Triplets.of_blocks(A.astype(float)), rng.normal(size=48), rng.normal(size=60)
    np.testing.assert_allclose(T.subtract(x, y.copy()), y - A @ x, atol=1e-13)
    np.testing.assert_allclose(T.subtract_transposed(y, x.copy()), x - A.T @ y, atol=1e-13)


@pytest.mark.parametrize("size", [1, 5, 200])
def test_the_sweeps_substitute_even_beside_a_full_row(rng, size):
    A = rng.normal(size=(size, size)) * (rng.random((size, size)) < 0.03) + np.eye(size)
    A[-2:] = rng.normal(size=size)
    scale, (b, y) = rng.uniform(0.5, 1, size), rng.normal(size=(2, size))
    T = Triplets.lower(compressed_rows(sp.csr_array(A)), scale)
    L, x, residual = np.tril(A * np.outer(scale, scale), -1), b.copy(), np.zeros(size)
    T.sweep_down(x, residual)
    np.testing.assert_allclose(x, scipy.linalg.solve(np.eye(size) + L, b), atol=1e-11)
    np.testing.assert_allclose(residual, -L.T @ x, atol=1e-11)
    expected = scipy.linalg.solve(np.eye(size) + L.T, x - L @ y)
    T.sweep_up(x, y)
    np.testing.assert_allclose(x, expected, atol=1e-10)


def test_a_large_product_with_short_rows_is_scipy_s_and_checks_its_operand(rng):
    A = sp.random_array((30_000, 30_000), density=1e-4, rng=rng, format="csr")
    H, x = A + A.T + sp.diags_array(rng.random(30_000)), rng.normal(size=30_000)
    assert H.nnz >= LEAST_COMPILED
    np.testing.assert_allclose(product_with(H)(x), H @ x, atol=1e-13)
    for M in (A, H):  # A has few diagonal entries, and some empty rows.
        np.testing.assert_array_equal(diagonal_of(M + A.T), (M + A.T).diagonal())
    with pytest.raises(ValueError, match="29999 rows"):
        product_with(H)(x[1:])
