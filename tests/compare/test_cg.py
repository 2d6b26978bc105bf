import time

import numpy as np
import pytest
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg
from support import random_spd

from kappastar.comparison.cg import LinearSystem


def test_steps_equal_the_number_of_distinct_eigenvalues(rng):
    H = np.diag(np.repeat([1.0, 3.0, 10.0, 40.0], 10))
    system = LinearSystem(H, rng.standard_normal(40), 1e-10, 100)
    assert system.measure(None).iterations == 4
    assert system.measure(aslinearoperator(np.linalg.inv(H))).iterations == 1


@pytest.mark.parametrize("scale", [1e-140, 1, 1e140])
def test_a_capped_run_reports_the_residual_of_scipys_iterate(rng, scale):
    H, b = random_spd(rng, 30, 1e4), rng.standard_normal(30)
    run = LinearSystem(H, scale * b, 1e-8, 7).measure(None)
    x, _ = cg(H, b, rtol=1e-8, maxiter=7)
    assert (run.status, run.iterations) == ("capped", 7)
    assert run.residual == pytest.approx(np.linalg.norm(b - H @ x) / np.linalg.norm(b))


def test_a_residual_that_only_the_recurrence_reaches_is_a_stall(rng):
    H, b = random_spd(rng, 12, 1e10), rng.standard_normal(12)
    x, info = cg(H, b, rtol=1e-12, maxiter=5000)
    assert info == 0
    assert np.linalg.norm(b - H @ x) > 1e-10
    run = LinearSystem(H, b, 1e-12, 5000).measure(None)
    assert run.status == "stalled"
    assert run.residual > 1e-12


def test_a_singular_preconditioner_is_a_breakdown(rng):
    system = LinearSystem(np.eye(5), rng.standard_normal(5), 1e-8, 1000)
    assert system.measure(aslinearoperator(np.zeros((5, 5)))).status == "breakdown"


def test_a_pause_in_one_iteration_does_not_count_as_the_preconditioners_cost(rng):
    pauses = iter([0, 0, 0.2])

    def apply(vector):
        time.sleep(next(pauses, 0))
        return vector

    system = LinearSystem(random_spd(rng, 30, 1e4), rng.standard_normal(30), 1e-8, 21)
    assert 0 < system.measure(LinearOperator((30, 30), apply, dtype=float)).seconds < 0.2


def test_the_time_limit_ends_a_run(rng):
    H = scipy.sparse.diags_array(np.geomspace(1, 1e8, 2000))
    run = LinearSystem(H, rng.standard_normal(2000), 1e-8, 10**6).measure(None, time_limit=1e-9)
    assert (run.status, run.iterations) == ("time_limit", 1)
