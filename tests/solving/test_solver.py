import gc
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg, splu
from scipy.spatial.distance import cdist

import kappastar as ks
from kappastar.families.kinds import KINDS
from kappastar.io.gallery import diffusion
from kappastar.linalg import pattern
from kappastar.linalg.drift import most_drift
from kappastar.linalg.matrix import described_matrix
from kappastar.runtime.notices import announce_compilation
from kappastar.solving.sequel import Sequel
from kappastar.solving.solver import _print_once


@pytest.fixture(autouse=True)
def _small_matrices_count_as_large(monkeypatch):
    monkeypatch.setattr("kappastar.solving.sequel._OVERHEAD", 0.0)


def error_of(solution, H, b):
    exact = splu(sp.csc_array(H)).solve(b)
    return abs(solution.x - exact).max() / abs(exact).max()


@pytest.mark.parametrize("form", [lambda H: H.toarray(), sp.csr_array, sp.coo_matrix])
@pytest.mark.parametrize("options", [{}, {"gram": True}, {"shift": 1.0}])
def test_changing_the_array_afterwards_changes_nothing(rng, form, options):
    H, b = form(diffusion(6, contrast=10)), rng.standard_normal(36)
    solver, right = ks.Solver(H, **options), ks.solve(H, b, **options).x
    (H.data if sp.issparse(H) else H)[:] = np.nan
    np.testing.assert_array_equal(solver.solve(b).x, right)


def test_a_good_guess_saves_steps_and_a_bad_one_costs_no_accuracy(rng):
    H, b = diffusion(30, contrast=10), rng.standard_normal(900)
    cold = ks.solve(H, b, storage=900)
    noise = rng.standard_normal(900) * abs(cold.x).max()
    assert ks.solve(H, b, x0=cold.x + 1e-7 * noise, storage=900).iterations < 0.7 * cold.iterations
    for x0 in (1e200 * noise, 0 * noise, cold.x, cold.x + 1e-6 * abs(cold.x).max()):
        assert error_of(ks.solve(H, b, x0=x0, storage=900), H, b) < 2e-8
    with pytest.raises(ks.NotConverged) as late:
        ks.solve(H, b, x0=cold.x, storage=900, time_limit=0)
    assert late.value.result.residual < 1e-7


@pytest.mark.parametrize(("x0", "message"), [(np.ones(3), "shape"), ([np.inf] * 4, "infinity")])
def test_a_bad_guess_is_named(x0, message):
    with pytest.raises(ks.InputError, match=f"x0 .*{message}"):
        ks.solve(np.eye(4), np.ones(4), x0=x0)


@pytest.mark.parametrize("unit", [1, 1 + 2j])
def test_scipy_takes_a_choice_as_it_is(rng, unit):
    H, b = diffusion(12), unit * rng.standard_normal(144)
    x, info = cg(H, b, M=ks.choose(H), rtol=1e-10)
    assert info == 0
    np.testing.assert_allclose(H @ x, b, atol=1e-7)


def springs(side, weights, shift=1e-3):
    """A square grid with these weights on its edges."""
    line = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side))
    D = sp.vstack([sp.kron(line, sp.eye_array(side)), sp.kron(sp.eye_array(side), line)])
    return sp.csr_array(D.T @ sp.diags_array(weights) @ D + shift * sp.eye_array(side**2))


def drifting(rng, side, paces):
    logs = np.zeros(2 * side * (side - 1))
    for pace in paces:
        logs = np.clip(logs + pace * rng.standard_normal(len(logs)), -6, 6)
        yield springs(side, np.exp(logs))


def made(solutions):
    return [solution.legs[-1].made for solution in solutions]


def through(matrices, b, **options):
    solver = ks.Solver(matrices[0], **options)
    return solver, [solver.update(H) or solver.solve(b) for H in matrices]


@pytest.mark.parametrize("form", [lambda H: H.toarray(), sp.coo_array, aslinearoperator])
@pytest.mark.parametrize("storage", [None, 150])
def test_every_step_of_a_sequence_is_right(rng, form, storage):
    matrices, b = list(drifting(rng, 12, [0, 1e-9, 0, 1e-3, 0.1, 3, 0, 1e-5])), rng.random(144)
    solutions = through([form(H) for H in matrices], b, storage=storage)[1]
    assert max(error_of(s, H, b) for s, H in zip(solutions, matrices, strict=True)) < 2e-8


def test_another_pattern_size_and_options(rng):
    H = diffusion(9, contrast=10)
    solver = ks.Solver(H)
    for other in H, H @ H, H.toarray(), diffusion(7), sp.eye_array(49), H:
        b = rng.standard_normal(other.shape[0])
        solver.update(other)
        assert error_of(solver.solve(b), other, b) < 1e-8
    solver.update(H, shift=2.0)
    solver.update(3 * H)
    assert error_of(solver.solve(b), 3 * H + 2 * sp.eye_array(81), b) < 1e-8


def test_a_mode_that_only_the_new_matrix_has_is_found(rng):
    """A stiff block comes loose. The old x nearly solves the new system, and is far off."""
    side, b = 70, np.ones(4900)
    inside = np.zeros((side, side), bool)
    inside[20:40, 20:40] = True
    crossing = np.append(np.diff(inside, axis=0), np.diff(inside, axis=1))
    held = sp.diags_array(1.0 * ~inside.ravel())
    first, second = (springs(side, np.where(crossing, link, 1.0), 0) + held for link in (1, 2**-40))
    b = second @ (1.0 + inside.ravel())
    solver = ks.Solver(first)
    solver.solve(b)
    solver.update(second)
    np.testing.assert_allclose(solver.solve(b).x, 1.0 + inside.ravel(), atol=1e-6)


@pytest.mark.parametrize("compiled", [False, True])
def test_entries_that_cancel_cost_no_new_ordering(rng, monkeypatch, compiled):
    if compiled:
        monkeypatch.setattr("kappastar.solving.sequel._WORTH_COMPILING", 0.0)
        monkeypatch.setattr("kappastar.solving.scheduler.KINDS", {"cholesky": KINDS["cholesky"]})
    orderings, analysed = [], pattern.analysed
    monkeypatch.setattr(
        pattern, "analysed", lambda *a, **k: orderings.append(1) or analysed(*a, **k)
    )
    matrices = []
    for H in drifting(rng, 20, [2] * 5):
        H.data[(H.data < 0) & (H.data > -0.1)] = 0
        matrices.append(H)
    b = rng.standard_normal(400)
    solutions = through(matrices, b)[1]
    assert len({H.count_nonzero() for H in matrices}) == 5
    assert len(orderings) == 1
    assert error_of(solutions[-1], matrices[-1], b) < 1e-8


class Always(Sequel):
    policy = "built"

    def _recall(self, held):
        super()._recall(held)
        self.contenders = [c for c in self.contenders if self.made(c) == self.policy]
        self.has_surveyed = True

    def _may_try_keeping(self, *_):
        return True

    def _steps_allowed(self, _):
        return np.inf


PACES = {
    "still": [1e-7] * 12,
    "steady": [0.05] * 12,
    "wild": [1.0] * 8,
    "settling": 0.1 ** np.arange(12),
    "in fits": [1e-7, 1e-7, 1] * 4,
    "one jump": [1e-7] * 10 + [3],
}


@pytest.mark.parametrize("paces", PACES)
@pytest.mark.parametrize("forecasts", ["as they are", "always hopeful"])
def test_it_is_within_its_bound_of_the_better_fixed_policy(rng, monkeypatch, paces, forecasts):
    """In work that is counted here, from the factors that are made and how often they are used."""
    monkeypatch.setattr("kappastar.solving.scheduler.KINDS", {"cholesky": KINDS["cholesky"]})
    if forecasts == "always hopeful":
        hopeful = "kappastar.solving.contender.forecast", lambda run, *_: (run.steps + 1,) * 3
        monkeypatch.setattr(*hopeful)
    matrices, b, work = list(drifting(rng, 16, PACES[paces])), rng.standard_normal(256), {}
    for policy in None, "built", "kept":
        if policy:
            monkeypatch.setattr(Always, "policy", policy)
            monkeypatch.setattr("kappastar.solving.solver.Sequel", Always)
        solver, solutions = through(matrices, b)
        matrix, legs = solver._state.definite, [leg for s in solutions for leg in s.legs]
        fill, new = matrix.pattern.fill, sum(leg.made == "built" for leg in legs)
        steps = new + sum(leg.iterations + leg.probing for leg in legs)
        work[policy] = new * fill.factor_cost + steps * (fill.solve_cost() + matrix.product_cost())
    assert work[None] <= 2.5 * min(work["built"], work["kept"])
    assert work[None] < max(work["built"], work["kept"])


def test_earlier_solutions_give_the_start(rng):
    H, shapes = diffusion(20, contrast=10), rng.standard_normal((400, 3))
    solver = ks.Solver(H, storage=400)
    loads = [shapes @ [1, np.cos(t), np.sin(t)] for t in range(8)]
    solutions = [solver.solve(b) for b in loads]
    assert max(s.iterations for s in solutions[4:]) < solutions[0].iterations / 3
    assert max(error_of(s, H, b) for s, b in zip(solutions, loads, strict=True)) < 2e-8


def test_many_right_hand_sides_move_it_to_the_dearer_set_up(rng):
    K = LinearOperator((300, 300), springs(30, np.ones(1740), 1.0)[:300, :300].dot)
    solver = ks.Solver(K)
    specs = [solver.solve(b).spec for b in rng.standard_normal((40, 300))]
    assert specs[0] != "cholesky" == specs[-1]
    assert ks.Solver(K, solves=100).solve(np.ones(300)).spec == "cholesky"


def test_a_failure_leaves_it_as_it_was(rng):
    matrices, b, stops = list(drifting(rng, 14, [0.01] * 4)), rng.standard_normal(196), []

    def interrupt(_):
        if stops:
            raise stops.pop()

    twin, solver = (through(matrices[:3], b, storage=600, progress=interrupt)[0] for _ in range(2))
    for bad in -matrices[0], sp.triu(matrices[0]), np.full((3, 3), np.nan), "H.mtx":
        with pytest.raises(ks.InputError):
            solver.update(bad, shift=1e-9)
    for each in twin, solver:
        each.update(matrices[3])
    with pytest.raises(ks.InputError):
        solver.solve(b[1:])
    for stop in KeyboardInterrupt, ZeroDivisionError:
        stops.append(stop)
        with pytest.raises(stop):
            solver.solve(2 - b)
    np.testing.assert_array_equal(solver.solve(b).x, twin.solve(b).x)


def test_an_old_factor_does_not_hide_an_indefinite_matrix(rng):
    H, b = springs(12, np.ones(264)), rng.standard_normal(144)
    solver = ks.Solver(H)
    solver.solve(b)
    solver.update(H, shift=-2e-3)
    with pytest.raises(ks.InputError, match="not positive definite"):
        solver.solve(b - b.mean())
    solver.update(H, shift=0)
    assert error_of(solver.solve(b), H, b) < 1e-8


@pytest.mark.parametrize("nullspace", [None, "constant"])
def test_it_pickles(rng, nullspace):
    H, b = springs(9, rng.random(144) + 1, 0.0 if nullspace else 1.0), rng.standard_normal(81)
    solver = through([H, 2 * H], b, nullspace=nullspace)[0]
    again, exact = pickle.loads(pickle.dumps(solver)), np.linalg.pinv(H.toarray(), rtol=1e-10) @ b
    np.testing.assert_allclose(again.solve(b).x, exact / 2, atol=1e-7)
    again.update(H)
    np.testing.assert_allclose(again.solve(b).x, exact, atol=1e-7)


@pytest.mark.parametrize("nullspace", [None, "constant"])
def test_its_memory_does_not_grow_with_the_steps(rng, nullspace):
    solver, sizes = ks.Solver(np.eye(144), rtol=1e-3), []
    gc.collect()
    gc.disable()  # Factors in a cycle of references would wait for the collector.
    tracemalloc.start()
    try:
        for H in drifting(rng, 12, [1e-4, 1e-4, 1] * 7):
            solver.update(H.toarray() - 1e-3 * bool(nullspace) * np.eye(144), nullspace=nullspace)
            solver.solve(rng.standard_normal(144))
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
        gc.enable()
    assert max(sizes[15:]) < max(sizes[:9]) + 6 * 8 * 144**2  # It may hold a few older matrices.


def test_its_preconditioner_is_for_the_present_matrix(rng):
    first, second = drifting(rng, 12, [1, 1])
    solver, b = ks.Solver(first), rng.standard_normal(144)
    old = solver.aspreconditioner()
    solver.update(second)
    np.testing.assert_allclose(second @ (solver.aspreconditioner() @ b), b, atol=1e-8)
    np.testing.assert_allclose(first @ (old @ b), b, atol=1e-8)
    assert made([solver.solve(b)]) == ["kept"]


def test_the_calls_may_come_in_any_order(rng):
    scales, b = rng.lognormal(size=60), rng.standard_normal(60)
    for storage in None, 60:
        solver = ks.Solver(np.eye(60), storage=storage)
        for call in rng.integers(4, size=40):
            if call == 0 or solver._state.past.held is None:
                scales = scales * rng.lognormal(sigma=rng.choice([1e-5, 0.3]), size=60)
                H = np.diag(scales) + 1
                solver.update(
                    LinearOperator(H.shape, lambda x, d=scales: np.ravel(x) * d + x.sum())
                )
            if call == 1:
                assert cg(H, b, M=solver.aspreconditioner())[1] == 0
            elif call == 2:
                found = solver.logdet(probes=8)
                assert abs(found.value - np.linalg.slogdet(H)[1]) < 6 * found.standard_error + 1e-9
            else:
                assert error_of(solver.solve(b), H, b) < 2e-8


@pytest.mark.parametrize("squared", [False, True])
def test_each_matrix_gets_its_own_proof(rng, squared):
    matrices = [(H @ H + (H @ H).T if squared else H) for H in drifting(rng, 6, [0.1, 1e-3, 1])]
    solutions = through(matrices, rng.standard_normal(36), prove=True)[1]
    for H, solution in zip(matrices, solutions, strict=True):
        assert ks.verify(H, solution.certificate).error <= 1e-8


def test_an_update_that_float64_changes_gets_no_proof():
    solver = ks.Solver(np.eye(2), prove=True)
    solver.update(np.eye(2), shift=2**60 + 1)
    assert not pickle.loads(pickle.dumps(solver)).solve([1, 2]).proved
    solver.update(np.eye(2), shift=0.5)
    assert solver.solve([1, 2]).proved


def test_old_aggregates_go_without_a_probe_only_while_the_weights_stay_near(rng, monkeypatch):
    monkeypatch.setattr("kappastar.solving.scheduler.KINDS", {"multigrid": KINDS["multigrid"]})
    monkeypatch.setattr("kappastar.linalg.drift.LEAST_COMPILED", 0)
    monkeypatch.setattr("kappastar.solving.sequel._WORTH_COMPILING", 0.0)
    weights, b = rng.lognormal(size=2 * 50 * 49), rng.standard_normal(2500)
    cut = np.where(rng.random(len(weights)) < 0.3, 1e-9, 1)
    matrices = [springs(50, w) for w in (weights, weights**1.01, weights**1.01 * cut)]
    first, near, far = (described_matrix(H) for H in matrices)
    values = scipy.linalg.eigvalsh(*(H.entries[:200, :200].toarray() for H in (near, first)))
    assert values[-1] / values[0] <= most_drift(first, near) < 1.1 < 1e8 < most_drift(first, far)
    _, slight, great = solutions = through(matrices, b)[1]
    assert [(leg.made, leg.probing) for leg in slight.legs] in ([("kept", 0)], [("refreshed", 0)])
    assert great.legs[-1].made == "built" or great.legs[-1].probing
    assert max(error_of(s, H, b) for s, H in zip(solutions, matrices, strict=True)) < 2e-8


def test_it_changes_family_as_the_matrices_harden(rng, monkeypatch):
    monkeypatch.setattr("kappastar.solving.sequel._WORTH_COMPILING", 0.0)
    monkeypatch.setattr("kappastar.solving.scheduler.LEAST_COMPILED", 0)
    kinds = {name: KINDS[name] for name in ("diagonal", "cholesky")}
    monkeypatch.setattr("kappastar.solving.scheduler.KINDS", kinds)
    logs, b = rng.standard_normal(2 * 60 * 59), rng.standard_normal(3600)
    matrices = [springs(60, np.exp(step * logs), 10.0 ** (3 - step)) for step in range(6)]
    solutions = through(matrices, b)[1]
    assert (solutions[0].spec, solutions[-1].spec) == ("diagonal", "cholesky")
    assert max(solution.iterations for solution in solutions) < 200


def matern(points, length, noise):
    distances = cdist(points, points) / length
    return (1 + distances) * np.exp(-distances) + noise * np.eye(len(points))


def test_a_kronecker_product_is_built_again_for_a_later_one(rng):
    rows, columns = rng.random((24, 3)), rng.random((30, 3))
    matrices = [np.kron(matern(rows, r, 1e-3), matern(columns, 0.5 / r, 1e-3)) for r in (0.3, 1, 3)]
    solutions = through(matrices, rng.standard_normal(720), storage=5000)[1]
    assert [solution.spec for solution in solutions] == ["kron:24x30"] * 3
    assert max(solution.legs[-1].iterations for solution in solutions) <= 3


def test_a_pivoted_cholesky_is_renewed_at_the_rank_that_it_had(rng, monkeypatch):
    kinds = {name: KINDS[name] for name in ("diagonal", "diagonal+lowrank")}
    monkeypatch.setattr("kappastar.solving.scheduler.KINDS", kinds)
    monkeypatch.setattr("kappastar.solving.sequel._WORTH_COMPILING", 0.0)
    solver, ranks = ks.Solver(np.eye(2)), []
    for _ in range(2):
        solver.update(matern(rng.random((1000, 3)), 0.5, 0.1))
        ranks.append(int(solver.solve(np.ones(1000)).spec.removeprefix("diagonal+lowrank:")))
    assert ranks[1] == ranks[0] < 150


def test_a_loop_is_told_of_compiling_once_and_progress_in_each_call(capsys):
    def product(v):
        announce_compilation()
        return 2 * v

    _print_once.cache_clear()
    H, b, seen = LinearOperator((50, 50), product, dtype=float), np.ones(50), []
    for _ in range(3):
        ks.solve(H, b)
    assert capsys.readouterr().err.count("is compiling") == 1
    ks.solve(H, b, progress=seen.append)
    assert any("is compiling" in (step.notice or "") for step in seen)
