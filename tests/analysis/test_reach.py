import math

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from support import kappa, random_spd
from zoo import EXP_SPECS, SIZE, family_of, random_member

import kappastar as ks

TWO_BY_TWO = np.array([[9, 1.2], [1.2, 1]])


def distance(G0, G1):
    """Affine-invariant, up to scale."""
    logs = np.log(scipy.linalg.eigvalsh(np.asarray(G1), np.asarray(G0)))
    return np.linalg.norm(logs - logs.mean())


@pytest.mark.parametrize("spec", [spec for spec in EXP_SPECS if spec != "scalar"])
def test_the_path_is_a_geodesic_of_the_proved_length_that_ends_on_target(spec, rng):
    H, start = random_spd(rng, SIZE), random_member(rng, family_of(spec), 2)
    target = 1.2 * ks.best(H, spec).upper
    reach = ks.reach(H, spec, target, start=start, tol=1e-6)
    assert (reach.verdict, reach.status, reach.proved) == ("reachable", "converged", True)
    assert 0 < reach.distance.lower <= reach.distance.upper <= reach.distance.lower * (1 + 1e-6)
    assert reach.full_distance <= reach.distance.upper * (1 + 1e-9)
    assert kappa(H, reach.path(1).toarray()) <= target * (1 + 1e-10)
    for fraction in (0, 0.3, 1):
        point = reach.path(fraction)
        travelled = fraction * reach.distance.upper
        assert distance(start, point) == pytest.approx(travelled, rel=1e-6, abs=1e-8)
        assert point.logdet() == pytest.approx(start.logdet(), abs=1e-8)
    assert ks.verify(H, reach.certificate).verdict == "reachable"


def test_two_by_two_value():
    bracket = ks.reach(TWO_BY_TWO, "diagonal", 3, tol=1e-8).distance
    assert (bracket.lower, bracket.upper) == pytest.approx((1.07307827, 1.07307827), abs=2e-8)


def test_kronecker_distance_agrees_with_a_general_optimiser(rng):
    H = random_spd(rng, 4, 50)
    target = math.sqrt(ks.best(H, "kron:2x2").upper * 50)

    def tangent(x):
        A, B = ([[a, b], [b, -a]] for a, b in (x[:2], x[2:]))
        return np.kron(A, np.eye(2)) + np.kron(np.eye(2), B)

    room = {"type": "ineq", "fun": lambda x: target - kappa(H, scipy.linalg.expm(tangent(x)))}
    found = scipy.optimize.minimize(
        lambda x: np.sum(tangent(x) ** 2), np.zeros(4), constraints=room, tol=1e-12
    )
    assert ks.reach(H, "kron:2x2", target, tol=1e-7).distance.upper == pytest.approx(
        found.fun**0.5, rel=1e-6
    )


def test_the_curve_falls_from_infinity_to_zero():
    curve = ks.distance_curve(TWO_BY_TWO, "diagonal", [1, 2.3, 2.4, 5, 20])
    assert [point.verdict for point in curve] == ["unreachable"] * 2 + ["reachable"] * 3
    uppers = [point.distance.upper for point in curve]
    assert uppers[:2] == [math.inf, math.inf]
    assert math.inf > uppers[2] > uppers[3] > uppers[4] == 0
    assert [ks.verify(TWO_BY_TWO, p.certificate).verdict for p in curve] == [
        p.verdict for p in curve
    ]


def test_a_target_at_the_threshold_is_undecided():
    reach = ks.reach([[2, 1], [1, 2]], "diagonal", 3, start=[1, 5])
    assert (reach.verdict, reach.status, reach.proved) == ("undecided", "stalled", False)
    assert reach.distance is None
    with pytest.raises(ks.InputError, match="no path"):
        reach.path(0.5)


@pytest.mark.parametrize("spec", ["diagonal", "block:2", "full"])
def test_a_target_of_one_is_the_distance_to_a_matrix_in_the_family(spec):
    H = np.diag([1.0, 4, 9, 100])
    reach = ks.reach(H, spec, 1, tol=1e-9)
    assert reach.verdict == "reachable"
    assert reach.distance.lower <= distance(np.eye(4), H) <= reach.distance.upper
    assert reach.status == "converged"


def test_low_rank_has_a_verdict_and_a_spectral_distance():
    reach = ks.reach(np.diag([1.0, 1, 1, math.e**3]), "lowrank:1", math.e)
    assert (reach.verdict, reach.distance) == ("reachable", None)
    assert reach.spectral_distance == pytest.approx(math.sqrt(3))


def test_a_large_sparse_matrix_gets_its_verdict_without_a_distance():
    H = scipy.sparse.diags_array([-1, 2.1, -1], offsets=[-1, 0, 1], shape=(5000, 5000))
    assert ks.reach(H, "diagonal", 30).verdict == "unreachable"
    assert ks.reach(H, "diagonal", 50).verdict == "reachable"


def test_an_estimate_never_gives_a_verdict(rng):
    operator = aslinearoperator(random_spd(rng, SIZE))
    assert ks.reach(operator, "diagonal", 1e6).verdict == "undecided"
    assert ks.reach(operator, "diagonal", 2).verdict == "unreachable"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": 0.5}, "at least 1"),
        ({"target": math.nan}, "at least 1"),
        ({"start": [[2, 1], [1, 2]]}, "not in the family"),
        ({"start": [1, -1]}, "not positive definite"),
        ({"start": np.eye(3)}, "must have size 2"),
    ],
)
def test_bad_input(options, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.reach(TWO_BY_TWO, "diagonal", **{"target": 3, **options})


def test_the_end_of_the_path_leaves_room_for_the_proof_s_rounding(rng):
    scales = np.geomspace(1, 30, 40)
    H = random_spd(rng, 40, 1e6) * np.outer(scales, scales)
    reach = ks.reach(H, "diagonal", math.sqrt(ks.best(H).upper * np.linalg.cond(H)), tol=1e-6)
    assert reach.status == "converged"


def test_a_target_just_under_the_start_s_own_kappa_is_a_tiny_distance_away(rng):
    H = random_spd(rng, 20, 1e4)
    assert ks.reach(H, "diagonal", 1e4 * (1 - 1e-11), tol=1e-6).distance.upper < 1e-7


def test_an_end_that_rounding_takes_over_the_target_steps_back(rng, monkeypatch):
    monkeypatch.setattr("kappastar.analysis.distance._WIDENINGS", -1e3)
    H = random_spd(rng, 20, 1e4)
    target = math.sqrt(1e4 * ks.best(H).upper)
    reach = ks.reach(H, "diagonal", target, tol=1e-9)
    assert reach.distance.upper <= reach.distance.lower * (1 + 1e-4)
    assert kappa(H, reach.metric.toarray()) <= target


@pytest.mark.parametrize("spec", ["diagonal", "block:3", "kron:3x4"])
def test_a_target_near_the_start_is_approached_from_near_the_start(spec, rng):
    scales = np.geomspace(1, 100, SIZE)
    H = random_spd(rng, SIZE, 10) * np.outer(scales, scales)
    whole_way = distance(np.eye(SIZE), ks.best(H, spec).metric)
    seen = []
    reach = ks.reach(H, spec, np.linalg.cond(H) / 2, tol=1e-6, progress=seen.append)
    first = next(report for report in seen if report.stage == "distance")
    assert reach.status == "converged"
    assert reach.distance.lower <= first.upper < whole_way / 4
