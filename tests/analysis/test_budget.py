"""What is spent: a factor or CG, a proof or none, and the time limit."""

import threading
import time
from _thread import interrupt_main

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator
from support import kappa, random_spd

import kappastar as ks
from kappastar.analysis import search
from kappastar.io.gallery import diffusion
from kappastar.linalg import matrix as matrices
from kappastar.linalg.matrix import described_matrix
from kappastar.runtime.budget import Budget
from kappastar.runtime.threads import interruptible


def path(size, beside=-1.0, diagonal=2.0):
    return sp.diags_array([beside, diagonal, beside], offsets=[-1, 0, 1], shape=(size, size))


def mass_cube(side):
    """27 points, with κ just under 27."""
    line = path(side, 1.0, 4.0)
    return sp.kron(sp.kron(line, line), line, format="csr")


@pytest.mark.parametrize(("H", "factored"), [(mass_cube(20), False), (diffusion(120), True)])
def test_a_factor_is_made_only_where_cg_would_cost_more(H, factored):
    matrix = described_matrix(H).prepared(Budget())
    assert (matrix.inverse is not None, matrix.postponed_work) == (factored, 0)


def test_a_search_by_cg_still_ends_in_a_proof():
    cosine = np.cos(np.pi / 21)
    best = ks.best(mass_cube(20))
    assert best.status == "converged"
    assert best.lower <= ((2 + cosine) / (2 - cosine)) ** 3 <= best.upper


@pytest.mark.parametrize(("spec", "width"), [("diagonal", 1), ("block:6", 6)])
def test_two_colours_settle_the_question_in_one_step(spec, width):
    H = diffusion(12)[:126, :126] if width == 1 else sp.kronsum(path(6), path(21))
    best = ks.best(H, spec, tol=1e-7)
    assert (best.status, best.iterations) == ("converged", 2)
    assert best.lower <= kappa(H.toarray(), ks.baseline(H, spec).toarray()) <= best.upper


def test_without_a_proof_the_upper_end_is_an_estimate(rng):
    H = random_spd(rng, 150)
    best = ks.best(H, "block:2", prove=False)
    assert (best.status, best.lower_proved, best.upper_proved) == ("estimated", True, False)
    assert best.lower <= kappa(H, best.metric.toarray()) <= best.upper <= 1.01 * best.lower
    assert ks.verify(H, best.certificate).upper == np.inf
    assert not ks.condition(H, best.metric, prove=False).upper_proved
    assert ks.reach(H, "block:2", 2 * best.upper, prove=False).verdict == "undecided"
    assert ks.reach(H, "block:2", best.lower / 2, prove=False).verdict == "unreachable"


@pytest.mark.parametrize("call", [ks.best, ks.condition])
def test_a_factor_with_no_time_left_is_made_only_for_a_proof_that_was_announced(monkeypatch, call):
    monkeypatch.setattr(matrices, "_QUICK_FACTOR", 0)
    monkeypatch.setattr(search, "_NOTICEABLE_SECONDS", 0)
    H, reports = path(300) @ path(300), []
    late = call(H, time_limit=0, progress=reports.append)
    assert late.upper_proved
    assert late.upper <= 1.02 * np.linalg.cond(H.toarray())
    stages = [report.notice or report.stage for report in reports]
    (notice,) = (i for i, text in enumerate(stages) if "--no-proof" in text)
    assert not [stage for stage in stages[:notice] if "factorising" in stage]
    with pytest.warns(UserWarning, match="overrun the time limit"):
        call(H, time_limit=0)

    monkeypatch.setattr(matrices, "checked_solver", None)
    assert call(H, time_limit=0, prove=False).status == "time_limit"


def test_a_distance_that_cannot_end_in_time_is_not_begun(monkeypatch):
    monkeypatch.setattr(np.linalg, "svdvals", None)
    reach = ks.reach(path(2500, diagonal=2.1), "diagonal", 100, time_limit=2)
    assert (reach.verdict, reach.distance, reach.status) == ("reachable", None, "time_limit")
    assert "stopped before" in str(reach)


def test_an_operator_s_condition_takes_one_run_of_lanczos():
    H, products = diffusion(60, contrast=2.0), []
    operator = LinearOperator(H.shape, lambda x: products.append(1) or H @ x, dtype=float)
    found, exact = ks.condition(operator), ks.condition(H, tol=1e-6)
    assert found.lower <= exact.upper <= found.upper <= 1.01 * found.lower
    assert len(products) < 12 * exact.upper**0.5


def test_ctrl_c_does_not_wait_for_a_long_call():
    released = threading.Event()
    threading.Timer(0.05, interrupt_main).start()
    began = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        interruptible(lambda: released.wait(30), work=30)
    released.set()
    assert time.perf_counter() - began < 10


def test_after_ctrl_c_a_proof_that_outlasts_its_forecast_is_given_up(monkeypatch):
    def slow_proof(*arguments, **options):
        watch = arguments[-1].watcher("factorising")
        for _ in range(1000):
            time.sleep(0.01)
            watch(0.0)
        raise AssertionError("it was not stopped")

    def interrupt(state):
        if state.stage == "blocks":
            raise KeyboardInterrupt

    monkeypatch.setattr(search, "prove_upper", slow_proof)
    with pytest.raises(ks.Interrupted) as stop:
        ks.best(diffusion(20), progress=interrupt)
    assert (stop.value.result.status, stop.value.result.upper_proved) == ("interrupted", False)
