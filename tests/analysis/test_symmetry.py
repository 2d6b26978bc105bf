import numpy as np
import pytest
import scipy.sparse as sp

from kappastar.linalg import symmetry
from kappastar.linalg.matrix import described_matrix


@pytest.fixture(params=["dense", "transposed", "cursors"])
def form(request, monkeypatch):
    monkeypatch.setattr(symmetry, "_TILE", 7)
    monkeypatch.setattr(symmetry, "LEAST_COMPILED", 0 if request.param == "cursors" else np.inf)
    return np.asarray if request.param == "dense" else sp.csr_array


@pytest.mark.parametrize("flaw", ["none", "value", "above", "below", "opposite"])
def test_the_symmetric_part_and_the_skew_are_those_of_the_definition(rng, form, flaw):
    for _ in range(20):
        A = rng.standard_normal((20, 20)) * (rng.random((20, 20)) < 0.1)
        A = A + A.T + np.diag(rng.uniform(5, 50, 20))
        i, j = sorted(rng.choice(20, 2, replace=False))
        pairs = {"none": (1, 1), "value": (1, 2), "above": (1, 0), "below": (0, 1)}
        A[i, j], A[j, i] = pairs.get(flaw, (1, -1))
        part, skew = symmetry.symmetrised(given := form(A))
        assert (part is given) == (flaw == "none")
        assert not sp.issparse(part) or part.data.all()
        np.testing.assert_array_equal(sp.csr_array(part).toarray(), (A + A.T) / 2)
        assert skew == pytest.approx(abs(A[i, j] - A[j, i]) / np.sqrt(A[i, i] * A[j, j]))


def test_many_lone_entries_and_empty_rows_get_their_mirrors(rng, form):
    for density in (0.03, 0.5):
        A = rng.standard_normal((30, 30)) * (rng.random((30, 30)) < density)
        part = symmetry.symmetrised(form(A))[0]
        np.testing.assert_array_equal(sp.csr_array(part).toarray(), (A + A.T) / 2)


def test_single_precision_that_was_cast_to_double_gets_its_symmetric_part(rng, form):
    B, W = rng.standard_normal((40, 12), np.float32), rng.random(40, np.float32)
    H = (B.T * W @ B).astype(float)
    assert 1e-8 < abs(H - H.T).max() / abs(H).max() < 1e-6
    np.testing.assert_array_equal(described_matrix(form(H)).toarray(), (H + H.T) / 2)


def test_a_borrowed_matrix_is_never_changed():
    H = sp.csr_array(([0.0, 1.0, 1.0, 3.0], [1, 0, 0, 1], [0, 3, 4]), (2, 2))
    matrix = described_matrix(H, borrow=True)
    np.testing.assert_array_equal(matrix.toarray(), np.diag([2.0, 3.0]))
    assert (H.data.tolist(), H.indices.tolist()) == ([0, 1, 1, 3], [1, 0, 0, 1])
