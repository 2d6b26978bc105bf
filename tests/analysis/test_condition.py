from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from support import kappa, random_spd
from zoo import EXP_SPECS, SIZE, family_of, random_member

import kappastar as ks


def laplacian(size, diagonal=2.0):
    return scipy.sparse.diags_array([-1, diagonal, -1], offsets=[-1, 0, 1], shape=(size, size))


@pytest.mark.parametrize("spec", EXP_SPECS)
def test_a_metric_in_any_form_gets_a_proved_bracket(spec, rng):
    H, metric = random_spd(rng, SIZE), random_member(rng, family_of(spec))
    for G in (metric, metric.toarray(), metric.tosparse()):
        result = ks.condition(H, G, tol=1e-8)
        assert (result.status, result.proved) == ("converged", True)
        assert result.lower == pytest.approx(kappa(H, metric.toarray()), rel=1e-8)


@pytest.mark.parametrize(
    "G",
    [np.float16([1, 4]), [Fraction(1, 2), 2], [[1, 4]], [[1], [4]], scipy.sparse.coo_array([1, 4])],
)
def test_a_diagonal_may_come_in_any_container(G):
    result = ks.condition([[2, 2], [2, 8]], G)
    assert result.proved
    assert result.lower <= 3 <= result.upper <= 3.03


def test_a_mask_on_a_diagonal_is_not_dropped():
    with pytest.raises(ks.InputError, match="the metric has masked entries"):
        ks.condition(np.eye(2), np.ma.array([1.0, 1e20], mask=[False, True]))


def test_no_metric_means_the_matrix_itself_and_a_vector_means_a_diagonal():
    size = 4000
    exact = np.tan(np.pi / 2 / (size + 1)) ** -2
    for G in (None, np.full(size, 7)):
        result = ks.condition(laplacian(size), G)
        assert result.status == "converged"
        assert result.lower <= exact <= result.upper


@pytest.mark.parametrize("size", [50, 1000])
def test_a_preconditioner_is_the_inverse_of_a_metric_and_only_estimated(size):
    H, G = laplacian(size), laplacian(size, 2.01)
    solver = scipy.sparse.linalg.factorized(G.tocsc())
    result = ks.condition(H, preconditioner=solver)
    assert (result.status, result.proved) == ("estimated", False)
    assert result.upper == pytest.approx(kappa(H.toarray(), G.toarray()), rel=0.02)


def test_an_operator_s_upper_end_is_an_estimate(rng):
    H = random_spd(rng, 40)
    result = ks.condition(aslinearoperator(H), H.diagonal())
    assert (result.status, result.lower_proved, result.upper_proved) == ("estimated", True, False)
    assert result.lower <= kappa(H, np.diag(H.diagonal())) <= result.lower * 1.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"G": np.eye(3), "preconditioner": np.eye(3)}, "not both"),
        ({"G": np.eye(4)}, "has size 4"),
        ({"G": [1, -1, 1]}, "metric is not positive definite"),
        ({"preconditioner": -np.eye(3)}, "not positive definite"),
        ({"preconditioner": np.tril(np.ones((3, 3)))}, "not symmetric"),
        ({"preconditioner": lambda x: x[:2]}, "3 finite numbers"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.condition(laplacian(3), **options)


def test_low_rank_factors_describe_one_matrix_or_are_refused(rng):
    family, basis = ks.families.LowRank(6, 2), np.linalg.qr(rng.standard_normal((6, 2))).Q
    metric = ks.families.LowRankMetric.from_factors(family, (1, basis.astype("f4"), [1e8, 10]))
    result = ks.condition(metric.toarray(), metric, tol=1e-9)
    assert result.lower <= 1 + 1e-7
    with pytest.raises(ks.InputError, match="orthonormal"):
        ks.families.LowRankMetric.from_factors(family, (1, 2 * basis, [1e8, 10]))


@pytest.mark.parametrize("size", [100, 900])
def test_a_preconditioner_does_not_hide_that_an_operator_is_indefinite(size):
    H = aslinearoperator(laplacian(size, 2 * np.cos(1.2 * np.pi / (size + 1))))
    with pytest.raises(ks.InputError, match="the matrix is not positive definite: it is indef"):
        ks.condition(H, preconditioner=lambda x: x / 2)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, aslinearoperator])
def test_a_bottom_that_is_lost_in_rounding_leaves_no_upper_end(form):
    scales = np.r_[1e-20, np.linspace(1, 2, 899)]
    result = ks.condition(form(scipy.sparse.diags_array(scales)), preconditioner=lambda x: x)
    assert 1e13 < result.lower <= 2e20 <= result.upper


@pytest.mark.parametrize("call", [ks.condition, partial(ks.best, family="multigrid")])
def test_ctrl_c_in_a_measurement_raises_interrupted(call):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        call(laplacian(50), progress=interrupt)
    assert caught.value.result is None
