import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import cg, splu

import kappastar as ks
from kappastar.io.gallery import diffusion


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
