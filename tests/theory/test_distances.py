import mpmath
import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from support import kappa, random_spd
from theory import direct

from kappastar import theory
from kappastar.families import FamilyMetric, Kronecker, as_metric, parse_family


def kronecker(A, B):
    return FamilyMetric.from_factors(Kronecker(len(A), len(B)), (A, B))


def test_the_full_benchmark_is_attained_and_never_beaten(rng):
    """Theorem 1."""
    for size in (1, 2, 3, 6, 9):
        H, start, target = random_spd(rng, size), random_spd(rng, size, 9), rng.uniform(1, 8)
        least = theory.full_distance(H, target, start=start)
        end = theory.full_endpoint(H, target, start=start)
        assert kappa(H, end) <= target * (1 + 1e-10)
        assert direct.distance(start, end) == pytest.approx(least, abs=1e-10)
        assert np.linalg.det(end) == pytest.approx(np.linalg.det(start))
        for _ in range(20):
            other = direct.moved(end, 0.1 * direct.symmetric(rng, size))
            bound = theory.full_distance(H, kappa(H, other), start=start)
            assert bound <= direct.distance(start, other) + 1e-12


def test_distance_is_invariant_under_congruence_and_ignores_scale_on_request(rng):
    """Remark 1."""
    A, B, C = random_spd(rng, 5), random_spd(rng, 5), rng.standard_normal((5, 5))
    assert theory.distance(A, B) == pytest.approx(direct.distance(A, B))
    assert theory.distance(C @ A @ C.T, C @ B @ C.T) == pytest.approx(direct.distance(A, B))
    assert theory.distance(A, 7 * B, up_to_scale=True) == pytest.approx(direct.distance(A, B))


def test_every_form_of_a_matrix_gives_the_same_spectrum(rng):
    H, entries = random_spd(rng, 6), rng.uniform(1, 9, 6)
    expected = np.log(scipy.linalg.eigvalsh(H, np.diag(entries)))
    member = as_metric(parse_family("diagonal", 6), entries)
    for matrix in (H, H.tolist(), scipy.sparse.csr_array(H), aslinearoperator(H)):
        for metric in (entries, np.diag(entries), scipy.sparse.diags_array(entries), member):
            assert theory.log_spectrum(matrix, metric) == pytest.approx(expected)


def test_a_badly_scaled_matrix_keeps_its_small_eigenvalues(rng):
    scales = 10.0 ** rng.permutation(np.linspace(-20, 20, 6))
    H = random_spd(rng, 6, 10) * np.outer(scales, scales)
    with mpmath.workdps(120):
        values, vectors = mpmath.eigsy(mpmath.matrix(H))
        logs = np.array([float(mpmath.log(value)) for value in values])
    vectors = np.array(vectors.tolist(), dtype=float)
    assert theory.log_spectrum(H) == pytest.approx(np.sort(logs), abs=1e-10)
    log = (vectors * logs) @ vectors.T
    mismatch = np.linalg.norm(log - np.diag(log.diagonal()))
    assert theory.log_mismatch(H, "diagonal") == pytest.approx(mismatch, abs=1e-10)
    assert np.ptp(theory.log_spectrum(H, theory.full_endpoint(H, 1e60))) == pytest.approx(
        np.log(1e60)
    )
    flow = theory.gradient_flow(H, "diagonal", tol=1e-4)
    assert theory.distance(flow.metric, theory.project(H, "diagonal").metric) < 2e-4
    assert theory.project_self_conditioned(H, "block:3", 10).status == "converged"


def test_a_condition_number_past_the_largest_float_is_infinite():
    entries = np.array([1e-140, 1e140])
    assert theory.check_candidate(entries, 1 / entries, "diagonal", 2).condition == np.inf


def test_the_line_element_from_the_factors(rng):
    """Proposition 6, against its formula and against a difference quotient."""
    m, n = 2, 3
    A, B = random_spd(rng, m), random_spd(rng, n)
    dA, dB = direct.symmetric(rng, m), direct.symmetric(rng, n)
    X, Y = direct.whitened(dA, A), direct.whitened(dB, B)
    speed = theory.speed(kronecker(A, B), (dA, dB))
    assert speed**2 == pytest.approx(
        n * np.sum(X**2) + m * np.sum(Y**2) + 2 * X.trace() * Y.trace()
    )
    ends = [np.kron(A + t * dA, B + t * dB) for t in (-1e-5, 1e-5)]
    assert speed == pytest.approx(direct.distance(*ends) / 2e-5, rel=1e-6)
    assert theory.speed(kronecker(A, B), (3 * A, -3 * B)) < 1e-12


def test_the_distance_from_the_factors(rng):
    """Proposition 7. The gauge changes nothing."""
    A0, A1, B0, B1 = (random_spd(rng, size) * rng.uniform(1, 5) for size in (2, 2, 3, 3))
    LA, LB = (direct.apply(np.log, direct.whitened(*pair)) for pair in ((A1, A0), (B1, B0)))
    formula = np.sqrt(3 * np.sum(LA**2) + 2 * np.sum(LB**2) + 2 * LA.trace() * LB.trace())
    assert formula == pytest.approx(direct.distance(np.kron(A0, B0), np.kron(A1, B1)))
    assert theory.distance(kronecker(A0, B0), kronecker(A1, B1)) == pytest.approx(formula)
    assert theory.distance(kronecker(A0, B0), kronecker(1e9 * A0, B0 / 1e9)) < 1e-12


def test_large_structured_metrics_are_never_made_dense(rng):
    first, second = kronecker(np.eye(300), np.eye(400)), kronecker(np.e * np.eye(300), np.eye(400))
    assert theory.distance(first, second) == pytest.approx(120_000**0.5)
    ones = np.ones(90_000)
    assert theory.path_length([ones, np.e * ones, ones]) == pytest.approx(600)
    assert theory.run_length([ones, np.e * ones], 3 * ones, 1) == pytest.approx(300)


@pytest.mark.parametrize("spec", direct.MEMBERS)
def test_the_length_of_exponential_steps_is_the_sum_of_their_norms(rng, spec):
    basis, path = direct.log_space(spec), [direct.MEMBERS[spec](rng)]
    steps = [direct.onto(basis, direct.symmetric(rng, 6)) / 2 for _ in range(3)]
    for step in steps:
        path.append(direct.moved(path[-1], step))
    expected = sum(map(np.linalg.norm, steps))
    assert theory.path_length(path) == pytest.approx(expected)
    assert theory.path_length(iter(path), family=spec) == pytest.approx(expected)
    assert theory.path_length(path[:1]) == 0
