"""A matrix never changes, and nothing is ordered or factored twice."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

import kappastar as ks
from kappastar.io.gallery import diffusion
from kappastar.linalg import factor, pattern
from kappastar.linalg import matrix as matrices
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.semidefinite import with_null_space
from kappastar.runtime.budget import Budget

H = sp.csr_array(diffusion(20))
LAPLACIAN = H - sp.diags_array(H.sum(axis=1))
SHIFTED = H + sp.eye_array(400)


@pytest.fixture
def made(monkeypatch):
    """How many orderings of a pattern, and how many factors that are kept."""
    counts = Counter()

    def count(owner, name, what):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: counts.update([what]) or function(*a, **k))

    count(pattern, "analysed", "orderings")
    count(factor.Factorisation, "__init__", "factors")
    return counts


def test_preparing_leaves_the_matrix_as_it_was(made):
    matrix = described_matrix(H)
    assert (matrix.inverse, made) == (None, {})
    prepared = matrix.prepared(Budget())
    assert (matrix.inverse, matrix.is_prepared) == (None, False)
    np.testing.assert_allclose(H @ prepared.inverse(np.ones(400)), 1)
    assert prepared.prepared(Budget()) is prepared


def test_the_check_of_definiteness_and_the_inverse_share_a_factor(made):
    matrix = described_matrix(H)
    matrix.check_definite()
    matrix.check_definite()
    assert matrix.inverse is None
    assert matrix.prepared(Budget()).inverse is matrix.checked().inverse is not None
    assert made == {"orderings": 1, "factors": 1}


def test_a_bare_matrix_begins_afresh(made):
    bare = described_matrix(H).checked().bare()
    assert bare.inverse is None
    bare.check_definite()
    assert made == {"orderings": 2, "factors": 2}


def test_an_operator_is_probed_once():
    products = []
    matrix = described_matrix(LinearOperator(H.shape, lambda x: products.append(1) or H @ x))
    matrix.check_definite()
    probed = len(products)
    assert matrix.prepared(Budget()).inverse is None
    assert len(products) == probed > 2


def test_a_postponed_factor_is_made_once_there_is_time(monkeypatch):
    monkeypatch.setattr(matrices, "_QUICK_FACTOR", 0)
    late = described_matrix(H).prepared(Budget(0), math.inf)
    prepared = late.prepared(Budget(), math.inf)
    assert (late.inverse, late.postponed_work > 0) == (None, True)
    assert (prepared.inverse is not None, prepared.postponed_work) == (True, 0)


def test_a_singular_matrix_and_its_stand_in_share_a_factor(made):
    matrix = with_null_space(described_matrix(LAPLACIAN), "constant")
    matrix.definite.check_definite()
    prepared = matrix.prepared(Budget())
    assert prepared.definite.inverse is prepared.inverse is not None
    assert matrix.definite.inverse is prepared.bare().definite.inverse is None
    assert made == {"orderings": 1, "factors": 1}


def test_other_entries_cannot_inherit_an_inverse():
    with pytest.raises(ValueError, match="new matrix"):
        replace(described_matrix(H).checked(), shift=1.0)


@pytest.mark.parametrize("side", [20, 70])
def test_matrices_with_one_pattern_share_an_ordering_but_no_factor(made, side):
    first = described_matrix(diffusion(side)).checked()
    second = described_matrix(diffusion(side), shift=1.0).sharing(first.pattern).checked()
    assert made == {"orderings": 1, "factors": 2}
    for matrix in first, second:
        np.testing.assert_allclose(matrix @ matrix.inverse(np.ones(side**2)), 1)


def test_a_pattern_fits_only_what_lies_within_it():
    own, order = described_matrix(H).pattern, np.roll(np.arange(400), 1)
    assert own.fits(SHIFTED)
    assert own.fits(H.multiply(abs(H) > np.median(abs(H.data)) / 9))
    for other in H[order][:, order], H @ H, H[:300, :300], H.toarray():
        assert not own.fits(other)
    assert described_matrix(H @ H).sharing(own).pattern is not own


def test_a_shared_ordering_does_not_hide_an_indefinite_matrix():
    with pytest.raises(ks.InputError, match=r"H\[1\]: the matrix is not positive definite"):
        ks.condition([H, H - sp.diags_array(H.diagonal() / 2)])


@pytest.mark.parametrize(
    ("question", "factors"),
    [
        (lambda: ks.best(H), 1),
        (lambda: ks.best(H, "cholesky"), 1),
        (lambda: ks.best(H, "diagonal+lowrank:2"), 1),
        (lambda: ks.best(LAPLACIAN, "cholesky", nullspace="constant"), 1),
        (lambda: ks.condition(H), 1),
        (lambda: ks.distance_curve(H, "diagonal", [10, 20]), 1),
        (lambda: ks.best([H, SHIFTED], tol=0.1), 2),
        (lambda: ks.condition([H, SHIFTED, 2 * H]), 3),
    ],
)
def test_a_question_orders_once_and_factors_each_matrix_once(made, question, factors):
    question()
    assert made == {"orderings": 1, "factors": factors}
