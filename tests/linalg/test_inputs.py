"""Inputs as people really give them get the right answer, or an error with the true cause."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import kappastar as ks
from kappastar.linalg import factor
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.nullspace import Projector
from kappastar.linalg.scalars import positive

A = np.random.default_rng(0).standard_normal((30, 12))
H, D = A.T @ A, np.arange(1.0, 13)
BUFFER = np.empty(12)


class Subclass(LinearOperator):
    def _matvec(self, x):
        return H @ x + D * x


FOR_VECTORS = {
    "flat": LinearOperator(H.shape, lambda x: H @ x + D * x),
    "buffer": LinearOperator(H.shape, lambda x: np.dot(H + np.diag(D), 1.0 * x.ravel(), BUFFER)),
    "subclass": Subclass(float, H.shape),
    "sum": aslinearoperator(H) + LinearOperator(H.shape, lambda x: D * x),
}


@pytest.mark.parametrize("name", FOR_VECTORS)
def test_an_operator_that_serves_scipys_solvers_serves_ours(name):
    operator, entries = FOR_VECTORS[name], H + np.diag(D)
    found, kappa = ks.condition(operator), np.linalg.cond(entries)
    assert found.lower <= kappa <= found.upper < 1.02 * kappa
    np.testing.assert_allclose(entries @ ks.solve(operator, A[:2].T).x, A[:2].T, atol=1e-6)
    best = ks.best(operator)
    assert best.upper == pytest.approx(ks.best(entries).upper, rel=0.02)


def test_so_does_one_for_least_squares():
    operator = LinearOperator(A.shape, lambda x: A @ (D * x), lambda y: D * (A.T @ y))
    found = ks.condition(operator, gram=True)
    assert found.lower <= np.linalg.cond(A * D) ** 2 <= found.upper < 1.02 * found.lower


def test_an_operator_keeps_its_own_matmat():
    for operator in aslinearoperator(H), 2 * LinearOperator(H.shape, H.dot, matmat=H.dot):
        assert described_matrix(operator).source is operator


@pytest.mark.parametrize("scale", [1e-140, 1e-100, 1e100, 1e140])
def test_the_scale_has_no_say_in_kappa(scale):
    for found in (
        ks.condition(scale * A, gram=True),
        ks.condition(aslinearoperator(scale * H)),
        ks.condition(scale * H),
    ):
        assert found.lower <= np.linalg.cond(H) <= found.upper < 1.02 * found.lower


def test_a_tiny_operator_is_not_called_unsymmetric():
    with pytest.raises(ks.InputError, match="outside the range"):
        ks.condition(aslinearoperator(1e-200 * H))


def test_lanczos_takes_an_inner_product_that_returns_its_operand():
    run = Krylov(D.__mul__, np.ones(12), inner=lambda r: r).advanced(12)
    assert run.extremes() == pytest.approx((1, 12))


@pytest.mark.parametrize(("given", "gram"), [(H, False), (A, True)])
def test_a_wrong_diagonal_is_not_blamed_on_the_operator(given, gram):
    with pytest.raises(ks.InputError, match=f"is 0, but a product .* gives {H[0, 0]:.4g}"):
        ks.condition(aslinearoperator(given), gram=gram, diagonal=D - 1)


def test_none_is_no_matrix():
    with pytest.raises(ks.InputError, match="must have two dimensions"):
        ks.condition(None)


def test_masked_entries_are_not_used():
    with pytest.raises(ks.InputError, match="the matrix has masked entries"):
        ks.condition(np.ma.masked_greater(A, 1), gram=True)
    with pytest.raises(ks.InputError, match="the null space has masked entries"):
        ks.condition(H, nullspace=np.ma.masked_greater(D, 5))
    assert ks.condition(np.ma.masked_greater(A, 99), gram=True).lower > 1


def test_a_sparse_basis_that_is_too_wide_is_refused():
    identity = sp.eye_array(1_000_000)
    with pytest.raises(ks.InputError, match="the null space as a dense array"):
        ks.condition(aslinearoperator(identity), nullspace=identity)


def test_a_projector_without_its_factor_is_refused(monkeypatch):
    monkeypatch.setattr(factor, "memory_limit", lambda: 1.0)
    with pytest.raises(ks.InputError, match="does not fit"):
        Projector(sp.csr_array(A))


def test_a_shift_does_not_make_rounding_an_asymmetry():
    rounded = (4 * np.eye(4) + 1 + 0.002 * np.eye(4, k=1)).astype(np.float16)
    shifted = (rounded.astype(float) + rounded.T) / 2 + np.eye(4)
    np.testing.assert_allclose(shifted @ ks.solve(rounded, np.ones(4), shift=1.0).x, 1)


def test_a_positive_number_may_be_an_array_with_no_axes():
    assert positive(np.array(2), "x") == positive(np.float32(2), "x") == 2.0
    for bad in np.array(0.0), np.array([2.0]), np.array("2"), np.nan, None:
        with pytest.raises(ks.InputError, match="x must be a finite number above 0"):
            positive(bad, "x")


@pytest.mark.parametrize(
    "call",
    [
        lambda: ks.best(list(np.ma.array([[2.0, 1], [1, 2]], mask=[[0, 1], [1, 0]]))),
        lambda: ks.solve(np.eye(2), [1.0, np.ma.masked]),
        lambda: ks.reach(np.eye(2), "diagonal", 2, start=np.ma.array([1.0, 99], mask=[0, 1])),
    ],
    ids=["rows", "an entry", "a diagonal"],
)
def test_a_mask_is_seen_wherever_it_lies(call):
    with pytest.raises(ks.InputError, match="masked entries"):
        call()


def test_a_diagonal_may_be_in_half_precision():
    found = ks.theory.aligned_distance(np.float16([100, 1]), 2)
    assert found == pytest.approx(np.log(50) / 2**0.5)


def test_ritz_values_that_agree_to_rounding():
    G = [[1.9999999999997897, -0.9999999999998942], [-0.9999999999998942, 1.9999999999997897]]
    found = ks.condition([[2, -1], [-1, 2]], G)
    assert 1 <= found.lower <= found.upper < 1.01


def test_a_tensor_is_a_matrix_and_no_solver():
    torch = pytest.importorskip("torch")
    assert ks.condition(np.diag([1.0, 4]), torch.eye(2)).upper == pytest.approx(4, rel=0.01)
    with pytest.raises(ks.InputError, match="detach"):
        ks.solve(np.eye(2), torch.ones(2, requires_grad=True))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"gram": True, "triangle": True}, "takes A as it is"), ({"progress": True}, "be a function")],
)
def test_an_option_that_cannot_apply_is_refused(options, cause):
    for call in (ks.best, lambda H, **options: ks.solve(H, [1, 2], **options)):
        with pytest.raises(ks.InputError, match=cause):
            call([[2.0, 1], [0, 3]], **options)
