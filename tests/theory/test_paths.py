"""Flows, the lengths of paths, and the ratios between them."""

import json
import math
from itertools import product

import numpy as np
import pytest
from support import kappa, random_spd
from theory import direct

from kappastar import theory

KRON = "kron:2x3"
NAMES = ("expression", "estimation", "flow", "discretisation")


def near_member(rng, spec=KRON, noise=0.1):
    return direct.moved(direct.MEMBERS[spec](rng), noise * direct.symmetric(rng, 6))


def kinds(accounting):
    return [getattr(accounting, name).kind for name in NAMES]


@pytest.mark.parametrize("spec", direct.MEMBERS)
def test_the_flow_to_a_member_is_the_geodesic(rng, spec):
    M, start = direct.MEMBERS[spec](rng), direct.MEMBERS[spec](rng)
    flow, length = theory.gradient_flow(M, spec, start=start), direct.distance(M, start)
    assert (flow.status, flow.length) == ("settled", pytest.approx(length, abs=3e-6))
    assert direct.distance(flow.at(1).toarray(), M) == pytest.approx(length / np.e)


def test_the_flow_follows_the_gradient_and_loses_energy_at_its_squared_speed(rng):
    M, basis, step = random_spd(rng, 6, 1e3), direct.log_space(KRON), 1e-4
    flow = theory.gradient_flow(M, KRON, start=direct.MEMBERS[KRON](rng), tol=1e-8)
    for time in (0.1, 0.7, 2):
        before, G, after = (flow.at(time + shift).toarray() for shift in (-step, 0, step))
        V = direct.onto(basis, direct.apply(np.log, direct.whitened(M, G)))
        assert direct.whitened(after - before, G) / (2 * step) == pytest.approx(V, abs=1e-5)
        fall = (direct.distance(M, before) ** 2 - direct.distance(M, after) ** 2) / (4 * step)
        assert fall == pytest.approx(np.sum(V**2), rel=1e-5)
    times = flow.time * np.linspace(0, 1, 150) ** 3
    assert theory.path_length(map(flow.at, times)) == pytest.approx(flow.length, rel=1e-5)
    assert theory.distance(flow.metric, theory.project(M, KRON).metric) < 3e-8


def test_the_flow_stops_at_the_target_or_says_that_it_did_not(rng):
    M = near_member(rng)
    flow = theory.gradient_flow(M, KRON, target=3)
    assert (flow.status, kappa(M, flow.metric.toarray())) == ("reached", pytest.approx(3))
    assert theory.run_length([np.eye(6), flow.metric], M, 3) <= flow.length
    level = theory.gradient_flow(1e6 * M, KRON, target=3, up_to_scale=True)
    assert level.length < flow.length
    assert level.metric.logdet() == pytest.approx(0, abs=1e-6)
    assert theory.gradient_flow(M, KRON, target=1).status == "settled"
    idle = theory.gradient_flow(M, KRON, target=1e3)
    assert (idle.status, idle.length, idle.time) == ("reached", 0, 0)


def test_a_flow_ends_even_where_rounding_hides_its_goal(rng):
    flow = theory.gradient_flow(random_spd(rng, 3, 1e13), "diagonal", tol=1e-15)
    assert flow.status == "stalled"


@pytest.mark.parametrize("spec", ["diagonal", "block:2,4", KRON])
def test_no_path_that_arrives_is_shorter_than_its_bounds(rng, spec):
    """Proposition 16."""
    for steps in (1, 3):
        path = [direct.MEMBERS[spec](rng) for _ in range(steps + 1)]
        H = direct.moved(path[-1], direct.symmetric(rng, 6) / 8)
        found = theory.length_bounds(H, path, kappa(H, path[-1]), family=spec, up_to_scale=True)
        assert found.reaches
        assert found.length >= found.restricted >= found.full > 0
    short = theory.length_bounds(H, path[:1], kappa(H, path[-1]))
    assert (short.reaches, short.length, short.restricted) == (False, 0, None)


@pytest.mark.parametrize("spec", ["diagonal", KRON])
def test_the_four_ratios_multiply_to_the_total(rng, spec):
    """Theorem 9, in the regime where Proposition 17 makes each ratio a loss."""
    H = near_member(rng, spec, 0.05)
    proxy = direct.moved(H, direct.symmetric(rng, 6) / 50)
    path = [np.eye(6), direct.MEMBERS[spec](rng), theory.project(proxy, spec).metric]
    found = theory.account(H, path, spec, 2.5, proxy=proxy)
    assert kinds(found) == ["loss"] * 4
    assert (np.diff(found.lengths) > 0).all()
    assert math.prod(getattr(found, name).value for name in NAMES) == pytest.approx(
        found.total.value
    )
    assert found.total.value == pytest.approx(
        theory.path_length(path) / theory.full_distance(H, 2.5)
    )


def test_the_chain_agrees_with_the_closed_forms_in_two_dimensions():
    H, proxy = np.array([[9, 1.2], [1.2, 1]]), np.array([[9.5, 1.1], [1.1, 1]])
    found = theory.account(H, [[1, 1], [9, 1]], "diagonal", 4, proxy=proxy, error=0.1)
    assert found.lengths.restricted == pytest.approx(theory.diagonal_distance_2x2(H, 4))
    assert found.lengths.proxy == pytest.approx(theory.diagonal_distance_2x2(proxy, 4 * 0.9 / 1.1))
    level = theory.account(H, [[1, 1], [9, 1]], "diagonal", 4, up_to_scale=True)
    assert (level.estimation.value, level.flow.value) == (1, pytest.approx(1, abs=2e-6))
    assert level.flow.value >= 1


def test_ratios_without_their_hypotheses_are_diagnostics():
    H = np.diag([1.0, 100])
    found = theory.account(H, [[1, 1], [1, 1.1]], "diagonal", 2, proxy=np.diag([1.0, 9]), error=0)
    assert kinds(found) == ["loss", "diagnostic", "loss", "diagnostic"]
    assert found.estimation.value < 1
    assert found.total.kind == "diagnostic"


def test_a_flow_that_misses_a_reachable_target_is_a_diagnostic(rng):
    H = random_spd(rng, 6)
    found = theory.account(H, [np.eye(6)], KRON, theory.project(H, KRON).condition * 0.99)
    assert kinds(found)[:3] == ["loss", "loss", "diagnostic"]


@pytest.mark.parametrize(
    ("target", "options", "name", "value", "reason"),
    [
        (2, {}, "expression", math.inf, "no member of the family meets the target"),
        (1, {}, "estimation", None, "no member of the family meets the target"),
        (3, {}, "expression", None, "too near the family's threshold"),
        (50, {}, "expression", 1, "already meets the target"),
        (50, {}, "total", None, "already meets the target"),
        (4, {"error": 0.2}, "estimation", math.inf, "stricter target"),
        (4, {"error": 0.9}, "flow", None, "below 1"),
        (4, {"proxy": np.diag([1, 1e-40])}, "estimation", None, "below 1"),
    ],
)
def test_degenerate_cases_say_why(target, options, name, value, reason):
    """Remark 5. The diagonal threshold is 3."""
    found = theory.account([[8, 2], [2, 2]], [[1, 1], [4, 1]], "diagonal", target, **options)
    ratio = getattr(found, name)
    assert (ratio.kind, ratio.value) == ("degenerate", value)
    assert reason in ratio.reason
    assert reason in str(found)


def test_no_lengths_give_nan_or_a_loss_below_one():
    values = (0, 1, 2, math.inf)
    for full, restricted, proxy, flow, discrete in product(values, *[(*values, None)] * 3, values):
        if restricted is None or restricted >= full:
            found = theory.length_ratios(
                full=full, restricted=restricted, proxy=proxy, flow=flow, discrete=discrete
            )
            assert "NaN" not in json.dumps(found.to_dict())
            if "degenerate" not in kinds(found):
                assert math.prod(getattr(found, name).value for name in NAMES) == discrete / full
            assert all(r.value >= 1 for r in found.ratios.values() if r.kind == "loss")
