import numpy as np
import pytest
import scipy.sparse

import kappastar as ks
from kappastar import theory

EYE, H = np.eye(4), np.diag([1.0, 2, 3, 9]) + 0.25
KRON = "kron:2x2"

TAKES_TARGET = [
    lambda K: ks.reach(H, KRON, K),
    lambda K: theory.full_distance(H, K),
    lambda K: theory.full_endpoint(H, K),
    lambda K: theory.aligned_distance(EYE, K),
    lambda K: theory.diagonal_distance_2x2(np.eye(2), K),
    lambda K: theory.dual_pair(H, "diagonal", K),
    lambda K: theory.check_dual_pair(H, EYE, EYE, "diagonal", K),
    lambda K: theory.sign_flip(H).excludes(K),
    lambda K: theory.check_candidate(H, EYE, KRON, K),
    lambda K: theory.kronecker_spectral_distance(H, K),
    lambda K: theory.self_conditioned_distance(EYE, KRON, K),
    lambda K: theory.project_self_conditioned(H, KRON, K),
    lambda K: theory.diagnose(H, EYE, KRON, self_target=K),
    lambda K: theory.lowrank_distance(H, 1, K),
    lambda K: theory.proxy_target(K, 0.1),
    lambda K: theory.run_length([EYE], H, K),
    lambda K: theory.gradient_flow(H, KRON, target=K),
    lambda K: theory.length_bounds(H, [EYE], K),
    lambda K: theory.account(H, [EYE], KRON, K),
]
TAKES_MEMBER = [
    lambda G: theory.aligned_distance(EYE, 2, start=G),
    lambda G: theory.sandwich(H, G, KRON),
    lambda G: theory.check_candidate(H, G, KRON, 2),
    lambda G: theory.check_candidate(H, EYE, KRON, 2, start=G),
    lambda G: theory.project(H, KRON, start=G),
    lambda G: theory.projection_residual(H, G, KRON),
    lambda G: theory.self_conditioned_distance(G, KRON, 2),
    lambda G: theory.diagnose(H, G, KRON),
    lambda G: theory.gradient_flow(H, KRON, start=G),
    lambda G: theory.path_length([EYE, G], family=KRON),
    lambda G: theory.account(H, [G], KRON, 2),
]
TAKES_MATRIX = [
    theory.log_spectrum,
    theory.lowrank_thresholds,
    theory.sign_flip,
    theory.block_jacobi_bounds,
    lambda M: theory.distance(EYE, M),
    lambda M: theory.full_distance(H, 2, start=M),
    lambda M: theory.full_endpoint(H, 2, start=M),
    lambda M: theory.log_mismatch(M, KRON),
    lambda M: theory.project(M, KRON),
    lambda M: theory.kronecker_log_spectrum(M, np.eye(2), np.eye(2)),
    lambda M: theory.loewner_error(H, M),
    lambda M: theory.path_length([EYE, M]),
    lambda M: theory.account(H, [EYE], KRON, 2, proxy=M),
]


@pytest.mark.parametrize("target", [0.5, np.nan, "2"])
def test_a_target_below_one(target):
    for call in TAKES_TARGET:
        with pytest.raises(ks.InputError, match="at least 1"):
            call(target)


@pytest.mark.parametrize(
    ("start", "message"),
    [(H, "not in the family"), (-EYE, "not positive definite"), (np.eye(3), "size")],
)
def test_a_start_that_is_no_member(start, message):
    for call in [*TAKES_MEMBER, lambda G: ks.reach(H, KRON, 2, start=G)]:
        with pytest.raises(ks.InputError, match=message):
            call(start)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (-H, "not positive definite"),
        (np.ones((4, 4)), "not positive definite|not in the family"),
        ([1, 0, 1, 1], "not positive definite"),
        (np.triu(H), "not symmetric"),
        (H * np.nan, "NaN"),
        (H * 1j, "complex"),
        (np.ones((4, 5)), "not square"),
        ([[1, 2], [3]], "different lengths"),
        (["a"] * 4, "real numbers"),
        ([], "empty"),
        ("H.mtx", "must be a square matrix"),
    ],
)
def test_a_matrix_that_is_not_spd(matrix, message):
    for call in TAKES_MATRIX + TAKES_MEMBER:
        with pytest.raises(ks.InputError, match=message):
            call(matrix)


@pytest.mark.parametrize("error", [1, 1.5, -0.1, np.nan])
def test_a_proxy_error_of_one_or_more(error):
    for call in (
        lambda: theory.proxy_target(2, error),
        lambda: theory.proxy_inflation(error),
        lambda: theory.gaussian_sample_size(3, error),
        lambda: theory.run_length([EYE], H, 2, error=error),
        lambda: theory.account(H, [EYE], KRON, 2, error=error),
    ):
        with pytest.raises(ks.InputError, match="below 1"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.diagonal_threshold_2x2(H), "must have size 2"),
        (lambda: theory.aligned_distance(H, 2), "not in the family diagonal"),
        (lambda: theory.dual_pair(H, KRON, 2), "not a linear cone"),
        (lambda: theory.check_dual_pair(H, -EYE, EYE, "diagonal", 2), "semidefinite"),
        (lambda: theory.sign_flip(H, signs=[1, 0, 1, 1]), "4 signs"),
        (lambda: theory.project(H, "lowrank:1"), "no distances"),
        (lambda: theory.project(H, KRON, tol=0), "above 0"),
        (lambda: theory.project(scipy.sparse.eye_array(10**6), "diagonal"), "GB of memory"),
        (lambda: theory.partial_traces(H, (2, 3)), "size 6"),
        (lambda: theory.double_centring([1, 2]), "must be a matrix"),
        (lambda: theory.fixed_basis_threshold([[1, np.inf]]), "infinity"),
        (lambda: theory.fixed_basis_threshold(H).metric(H, EYE), "orthonormal"),
        (lambda: theory.self_conditioned_distance(np.eye(5), f"sum({KRON},full:1)", 2), "closed"),
        (lambda: theory.diagnose(H, EYE), "give the family"),
        (lambda: theory.speed(EYE, EYE), "by its factors"),
        (lambda: theory.lowrank_distance(H, 1.5, 2), "whole number"),
        (lambda: theory.gaussian_sample_size(3, 0), "no number of samples"),
        (lambda: theory.stochastic_bound(lambda _: None), "must return the length"),
        (lambda: theory.stochastic_bound(lambda _: 1, proxy_failure=0.1), "below failure"),
        (lambda: theory.gradient_flow(H, KRON, target=99).at(1), "runs from time 0 to 0"),
        (lambda: theory.account(H, [], KRON, 2), "no metrics"),
        (lambda: theory.path_length(3), "sequence of metrics"),
        (lambda: theory.length_ratios(full=2, restricted=1, proxy=1, flow=1, discrete=1), "Check"),
        (
            lambda: theory.length_ratios(full=1, restricted=1, proxy=1, flow=1, discrete=None),
            "None",
        ),
    ],
)
def test_other_mistakes(call, message):
    with pytest.raises(ks.InputError, match=message):
        call()


def test_no_message_offers_an_option_that_the_function_lacks():
    for matrix in (-H, np.ones((4, 4)), np.triu(H), H + np.triu(H), np.ones((4, 5))):
        with pytest.raises(ks.InputError) as raised:
            theory.log_spectrum(matrix)
        assert "--" not in str(raised.value)


def test_none_for_a_family_or_a_controller():
    with pytest.raises(ks.InputError, match="family"):
        theory.account(H, [EYE], None, 2)
    with pytest.raises(ks.InputError, match="must be a function"):
        theory.stochastic_bound(None)


@pytest.mark.parametrize(
    "call",
    [
        theory.log_spectrum,
        theory.distance,
        theory.loewner_error,
        lambda H, G: theory.log_spectrum(H, G.sum()),
        lambda H, G: theory.full_distance(H, 2, start=G),
        lambda H, G: theory.full_endpoint(H, 2, start=G),
        lambda H, G: theory.aligned_distance(H, 2, start=G),
        lambda H, G: theory.diagonal_distance_2x2(H, 2, start=G),
        lambda H, G: theory.lowrank_thresholds(H, start=G),
        lambda H, G: theory.sandwich(H, G, "diagonal"),
        lambda H, G: theory.check_candidate(H, G, "diagonal", 2),
        lambda H, G: theory.check_dual_pair(H, H, G, "diagonal", 2),
        lambda H, G: theory.project(H, "diagonal", start=G),
        lambda H, G: theory.diagnose(H, G, "diagonal"),
        lambda H, G: theory.gradient_flow(H, "diagonal", start=G),
        lambda H, G: theory.path_length(iter([H, G])),
        lambda H, G: theory.run_length([G], H, 2),
        lambda H, G: theory.length_bounds(H, [G], 2),
        lambda H, G: theory.account(H, [np.ones(2)], "diagonal", 2, proxy=G),
    ],
)
def test_labels_in_another_order(call):
    frame = pytest.importorskip("pandas").DataFrame(np.diag([1.0, 9.0]), list("ab"), list("ab"))
    call(frame, frame)
    with pytest.raises(ks.InputError, match="different orders"):
        call(frame, frame.iloc[::-1, ::-1])


def test_a_proxy_error_in_single_precision():
    assert theory.gaussian_sample_size(5, np.float32(0.25)) == theory.gaussian_sample_size(5, 0.25)
