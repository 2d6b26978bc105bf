"""Input at the edges, where an answer was once false or misleading."""

import re
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator, splu

import kappastar as ks


def tridiagonal(beside, diagonal, size):
    return sp.diags_array(
        [beside, diagonal, beside], offsets=[-1, 0, 1], shape=(size, size)
    ).tolil()


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr"])
@pytest.mark.parametrize(
    ("values", "dtype", "kappa"),
    [([100, 100, 100, 1], np.int8, 300), ([2**24, 1, 1, 1], np.float32, 2**24 + 2)],
)
def test_duplicates_are_added_in_double_precision(layout, values, dtype, kappa):
    data, indices = np.array(values, dtype), np.array([0, 0, 0, 1])
    data = data.reshape(-1, 1, 1) if layout == "bsr" else data
    stored = (data, (indices, indices)) if layout == "coo" else (data, indices, [0, 3, 4])
    H = getattr(sp, f"{layout}_array")(stored, shape=(2, 2))
    best = ks.best(H, "scalar", tol=1e-7)
    assert best.proved
    assert best.lower <= kappa <= best.upper <= best.lower * (1 + 1e-7)
    assert H.nnz == 4


@pytest.mark.parametrize(
    "form", [np.array, sp.csr_array, np.ndarray.tolist, np.uint64, lambda H: H.astype(object)]
)
def test_integers_that_float64_cannot_hold_are_refused(form):
    with pytest.raises(ks.InputError, match="9007199254740993, which float64 cannot hold"):
        ks.reach(form(np.diag([2**53, 2**53 + 1])), "scalar", 1)
    assert ks.reach(form(np.diag([2**53, 2**54])), "scalar", 3).verdict == "reachable"


@pytest.mark.parametrize("third", [Fraction(1, 3), Decimal(1) / 3])
def test_finer_numbers_are_rounded_with_a_remark(third):
    with pytest.warns(UserWarning, match="rounded to float64"):
        assert ks.best([[third, 0], [0, 1]], "scalar").upper == pytest.approx(3)


@pytest.mark.parametrize("with_diagonal", [True, False])
def test_penalty_rows_of_an_operator_are_not_indefiniteness(with_diagonal):
    H = tridiagonal(-1.0, 4.0, 300)
    H[0, 0] = H[-1, -1] = 1e20
    best = ks.best(aslinearoperator(H.tocsr()), diagonal=H.diagonal() if with_diagonal else None)
    assert 2.9 < best.lower <= 3 <= best.upper * 1.001 < 3.04


@pytest.mark.parametrize("form", [sp.csr_array, lambda H: H.toarray(), aslinearoperator])
@pytest.mark.parametrize("size", [20, 2000])
def test_a_negative_definite_matrix_is_to_be_negated(form, size):
    with pytest.raises(ks.InputError, match=r"negative definite.*Negate it"):
        ks.best(form(tridiagonal(1.0, -2.0, size).tocsr()))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_an_empty_row_or_column_is_named(form, rng):
    A = rng.standard_normal((30, 6)) * [1, 1, 0, 1, 0, 1]
    with pytest.raises(ks.InputError, match=r"column 2 of A .* all zeros, and so are 1 more"):
        ks.best(form(A), gram=True)
    with pytest.raises(ks.InputError, match=r"row 2 .* all zeros"):
        ks.best(form(A.T @ A))


@pytest.mark.parametrize("target", [2 - 2e-12, 2 + 2e-12, 3])
def test_a_printed_verdict_is_true_as_printed(target):
    text = str(ks.reach(np.diag([1.0, 2]), "scalar", target))
    printed, verdict = re.match(r"κ ≤ (\S+) is (\w+)", text).groups()
    assert verdict == ("reachable" if Decimal(printed) >= 2 else "unreachable")


@pytest.mark.parametrize("seed", [7, 8, 9])
def test_badly_scaled_rows_get_a_verdict_and_a_distance(seed):
    rng = np.random.default_rng(seed)
    A, D = rng.normal(size=(6, 6)), 10 ** rng.uniform(-6, 6, 6)
    H = (A @ A.T + np.eye(6)) * np.outer(D, D)
    reach = ks.reach(H, "block:3", 100.0, tol=1e-6)
    assert reach.verdict == "reachable"
    assert reach.full_distance <= reach.distance.upper <= 1.001 * reach.distance.lower
    assert ks.verify(H, reach.certificate).distance == reach.distance


@pytest.mark.parametrize(("scale", "start"), [(1e101, 1), (1e-140, 1), (1, 1e120), (1e140, 1e-140)])
def test_a_distance_ignores_the_scale_of_the_matrix_and_of_the_start(scale, start):
    H = np.array([[2.0, 1], [1, 3]])
    plain = ks.reach(H, "diagonal", 2.5, tol=1e-6)
    scaled = ks.reach(scale * H, "diagonal", 2.5, start=[start, start], tol=1e-6)
    assert scaled.distance.upper == pytest.approx(plain.distance.upper, rel=1e-6)
    assert scaled.metric.factors == pytest.approx(start * plain.metric.factors, rel=1e-3)


def test_an_inverse_given_as_the_metric_is_remarked_on():
    H = ks.io.gallery.diffusion(8)
    assert "follows that of H⁻¹" in str(ks.condition(H, sp.diags_array(1 / H.diagonal())))
    assert ks.condition(H, H.diagonal()).warning is None


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_factorisation_is_a_preconditioner(dtype):
    H = tridiagonal(-1.0, 2.5, 800).tocsc()
    assert 1 <= ks.condition(H, preconditioner=splu(H.astype(dtype))).upper < 1.01


def test_a_large_sparse_metric_gets_a_proof():
    H, G = (tridiagonal(-1.0, diagonal, 4000).tocsr() for diagonal in (2.001, 2.1))
    ends = 2 * np.cos(np.pi * np.array([1, 4000]) / 4001)
    bottom, top = (2.001 - ends) / (2.1 - ends)
    found = ks.condition(H, G)
    assert found.status == "converged"
    assert found.lower <= top / bottom <= found.upper


def test_a_metric_and_a_preconditioner_are_not_mixed_up_in_silence():
    H = ks.io.gallery.diffusion(8)
    with pytest.raises(ks.InputError, match="Give it as preconditioner="):
        ks.condition(H, splu(H.tocsc()))
    assert "give it as G" in ks.condition(H, preconditioner=np.diag(H.diagonal())).warning
    assert ks.condition(H, preconditioner=np.diag(1 / H.diagonal())).warning is None


@pytest.mark.parametrize(
    "call",
    [
        lambda H, ragged: ks.solve(H, [1, 1], nullspace=ragged),
        lambda H, ragged: ks.solve(H, [1, 1], near_nullspace=ragged),
        lambda H, ragged: ks.solve(aslinearoperator(H), [1, 1], diagonal=ragged),
        lambda H, ragged: ks.condition(H, ragged),
        lambda H, ragged: ks.best(H, "diagonal", start=ragged),
        lambda H, ragged: ks.reach(H, "diagonal", 2, start=ragged),
    ],
)
def test_a_ragged_list_is_refused_by_name(call):
    with pytest.raises(ks.InputError, match=r"^the .* has rows of different lengths"):
        call(np.array([[2.0, -1.0], [-1.0, 2.0]]), [[1, 2], [3]])
