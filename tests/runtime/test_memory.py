"""The size of a sparse product is foreseen without forming it."""

import pytest
import scipy.sparse as sp

from kappastar.runtime.memory import product_entries


@pytest.mark.parametrize(("size", "error"), [(1, 0), (40, 0), (3000, 0.2)])
def test_the_entries_of_a_product_are_counted_or_sampled(size, error):
    A = sp.random_array((2 * size, size), density=min(1, 5 / size), rng=0, format="csr")
    D = sp.eye_array(2 * size)
    assert product_entries(A.T, D, A) == pytest.approx((A.T @ A).nnz, rel=error)
