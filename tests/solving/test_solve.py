import pickle
import subprocess
import sys
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, splu
from support import random_spd

import kappastar as ks
from kappastar.families.exp.shapes import block_size
from kappastar.families.kinds import KINDS, Kind
from kappastar.families.offers import Offer, Prior
from kappastar.io.gallery import diffusion
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.residual import Residuals


def chain(size, diagonal=2.0):
    return sp.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


def cube(side):
    return sp.kronsum(sp.kronsum(chain(side), chain(side)), chain(side), format="csr")


def stiffly_tied(rng, side, stiffness, sign=-1):
    """A cube with stiff springs between some neighbours, and an x that b = Hx holds exactly."""
    H, first = cube(side), rng.choice(side**3 // 2, 5, replace=False) * 2
    ties = sp.csr_array(
        ([1.0, sign] * 5, (np.repeat(range(5), 2), np.c_[first, first + 1].ravel()))
    )
    ties.resize((5, side**3))
    H, x = sp.csr_array(H + stiffness * (ties.T @ ties)), rng.integers(1, 9, side**3) * 1.0
    return H, H @ x, x


def error_of(solution, exact):
    return abs(solution.x - exact).max() / abs(exact).max()


def in_forty_digits(H, b):
    with mpmath.workdps(40):
        return np.array(mpmath.lu_solve(mpmath.matrix(H), mpmath.matrix(b)).tolist(), float).ravel()


@pytest.fixture
def only(monkeypatch):
    def keep(*names):
        monkeypatch.setattr("kappastar.solving.sequel.small_factor", lambda request: None)
        kinds = {name: KINDS[name] for name in names}
        monkeypatch.setattr("kappastar.solving.scheduler.KINDS", kinds)

    return keep


@pytest.mark.parametrize("condition", [1, 1e6, 1e14])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_error_is_within_the_tolerance_whatever_kappa(rng, condition, form):
    H, b = random_spd(rng, 14, condition), rng.standard_normal(14)
    H = (H + H.T) / 2
    solution = ks.solve(form(H), b, 1e-13)
    assert error_of(solution, in_forty_digits(H, b)) <= 3 * solution.error + 3e-16
    assert solution.error <= 1e-13


@pytest.mark.parametrize("side", [20, 32])
def test_penalty_rows_hide_nothing(rng, side):
    H, held = cube(side), np.zeros(side**3)
    held[rng.choice(side**3, 400, replace=False)] = 1e30
    solution, free = ks.solve(H + sp.diags_array(held), 1 + held), held == 0
    assert abs(solution.x[~free] - 1).max() < 1e-8
    # The free rows alone are a well-conditioned system, whose residual bounds its error.
    assert abs((H @ solution.x - 1)[free]).max() < 1e-6


@pytest.mark.parametrize(
    "kind", ["diagonal", "incomplete", "sparse", "multigrid", "approx-cholesky"]
)
@pytest.mark.parametrize(("stiffness", "sign"), [(2.0**20, -1), (2.0**40, -1), (2.0**40, 1)])
def test_a_mode_that_b_hides_is_found(rng, only, kind, stiffness, sign):
    only(kind, "diagonal")
    H, b, x = stiffly_tied(rng, 14, stiffness, sign)
    assert error_of(ks.solve(H, b), x) < 1e-7


def test_without_the_probe_that_mode_is_missed(rng, only, monkeypatch):
    only("diagonal")
    monkeypatch.setattr("kappastar.solving.race.Race._needs_probe", lambda *_: False)
    H, b, x = stiffly_tied(rng, 14, 2.0**40)
    assert error_of(ks.solve(H, b, 1e-4), x) > 1e-2


def test_a_large_mesh_gets_multigrid_and_the_same_answer_twice(rng):
    H, x = cube(48), rng.integers(-9, 9, 48**3) * 1.0
    first, second = (ks.solve(H, H @ x) for _ in range(2))
    assert first.spec == "multigrid"
    assert error_of(first, x) < 1e-7
    true = np.linalg.norm(H @ (first.x - x)) / np.linalg.norm(H @ x)
    assert first.residual == pytest.approx(true, rel=1e-3)
    np.testing.assert_array_equal(first.x, second.x)


def test_it_moves_on_from_an_offer_that_disappoints_and_keeps_x(rng, only, monkeypatch):
    only("diagonal", "cholesky")
    monkeypatch.setattr("kappastar.solving.scheduler.jacobi_before_trial", lambda request: 10.0)
    monkeypatch.setattr(
        "kappastar.solving.contender.forecast", lambda run, *_: (run.steps + 1,) * 3
    )
    plate = diffusion(40, contrast=1) @ diffusion(40, contrast=1)
    b = rng.standard_normal(1600)
    solution = ks.solve(plate, b)
    assert [leg.spec for leg in solution.legs] == ["diagonal", "cholesky"]
    assert 0 < solution.legs[0].iterations < 1000
    assert error_of(solution, splu(plate.tocsc()).solve(b)) < 1e-8
    assert "moved on to cholesky" in " ".join(str(solution).split())


def test_multigrid_finds_the_nodes_of_a_system_once(rng, only, monkeypatch):
    only("multigrid")
    found = []
    monkeypatch.setattr(
        "kappastar.families.multigrid.family.block_size",
        lambda H: found.append(block_size(H)) or found[-1],
    )
    H = sp.kron(diffusion(30, contrast=10), np.eye(3) + 0.5, format="csr")
    x = rng.standard_normal(2700)
    solution = ks.solve(H, H @ x)
    assert (solution.spec, found) == ("multigrid", [3])
    assert solution.iterations < 40
    assert error_of(solution, x) < 1e-8


def test_the_offer_that_it_goes_back_to_gets_the_credit(only, monkeypatch):
    def offers(request):
        broken = ks.families.Scalar(1600).unit()
        broken.solve = np.negative
        yield Offer("scalar", 1, 100 * request.product, 0.0, Prior(2), lambda: broken)

    monkeypatch.setitem(KINDS, "scalar", Kind(ks.families.Scalar, offers))
    only("diagonal", "scalar")
    monkeypatch.setattr("kappastar.solving.scheduler.jacobi_before_trial", lambda request: 10.0)
    solution = ks.solve(diffusion(40, contrast=10), np.ones(1600))
    endings = [(leg.spec, leg.ending) for leg in solution.legs]
    assert endings == [("scalar", "stalled"), ("diagonal", "solved it")]
    assert solution.spec == "diagonal"


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("storage", [None, 100])
def test_several_complex_columns(rng, form, storage):
    H = diffusion(10, contrast=10).toarray()
    B = rng.standard_normal((100, 4)) * [1, 0, 1e-200, 1e200] + 1j * np.eye(100, 4) * [1, 0, 0, 0]
    X, exact = ks.solve(form(H), B, storage=storage).x, np.linalg.solve(H, B)
    assert (abs(X - exact).max(axis=0) <= 1e-7 * abs(exact).max(axis=0)).all()


@pytest.mark.parametrize("scale", [1e-140, 1e140])
@pytest.mark.parametrize("storage", [None, 1, 400])
def test_the_scale_of_the_matrix_does_not_matter(scale, storage):
    H = diffusion(20, contrast=10)
    assert (
        error_of(ks.solve(scale * H, H @ np.ones(400), storage=storage), np.full(400, 1 / scale))
        < 1e-7
    )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_least_squares_does_not_square_kappa(rng, form):
    A = (
        np.linalg.qr(rng.standard_normal((30, 6))).Q
        * np.geomspace(1, 1e6, 6)
        @ random_spd(rng, 6, 2)
    )
    y = rng.standard_normal(30)
    assert error_of(ks.solve(form(A), y, 1e-12, gram=True), in_forty_digits(A, y)) < 1e-11


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, aslinearoperator])
def test_the_input_options_of_best(rng, form):
    A, y = rng.standard_normal((40, 12)), rng.standard_normal(40)
    H = A.T @ A
    x = np.linalg.solve(H + 3 * np.eye(12), A.T @ y)
    for b in (y, A.T @ y):
        assert error_of(ks.solve(form(A), b, gram=True, shift=3), x) < 1e-8
    if form is not aslinearoperator:
        assert error_of(ks.solve(form(np.triu(H)), A.T @ y, triangle=True, shift=3), x) < 1e-8


@pytest.mark.parametrize(
    "kind", ["cholesky", "diagonal", "incomplete", "multigrid", "approx-cholesky"]
)
def test_a_null_space_gives_the_least_squares_solution_of_least_norm(rng, only, kind):
    only(kind)
    H = sp.block_diag([diffusion(side, contrast=10) for side in (40, 22)], format="csr")
    L, b, parts = H - sp.diags_array(H.sum(axis=1)), rng.standard_normal(2084), (1600, 484)
    solution = ks.solve(L, b, nullspace="constant")
    Z = sp.block_diag([sp.csr_array(np.ones((n, 1))) for n in parts])
    exact = splu(sp.block_array([[L, Z], [Z.T, None]]).tocsc()).solve(np.append(b, [0, 0]))[:-2]
    assert error_of(solution, exact) < 1e-7
    assert "inconsistent" in " ".join(solution.remarks)
    assert not ks.solve(L, np.ones(2084), nullspace="constant").x.any()


def floating(side):
    H = cube(side)
    return sp.block_diag([H, H - sp.diags_array(H.sum(axis=1))], format="csr")


@pytest.mark.parametrize(
    "H", [chain(50, 1.9), floating(4), floating(24), cube(26) - 0.1 * sp.eye_array(26**3)]
)
def test_a_matrix_that_is_not_definite_is_refused_even_with_a_consistent_b(rng, H):
    with pytest.raises(ks.InputError, match="not positive definite"):
        ks.solve(H, H @ rng.standard_normal(H.shape[0]))


@pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("shift", [0.1, 1, 5])
def test_a_breakdown_in_the_first_steps_is_a_refusal(form, shift):
    H = cube(18) - shift * sp.eye_array(18**3)
    with pytest.raises(ks.InputError, match="not positive definite"):
        ks.solve(form(H), np.ones(18**3), storage=18**3)


@pytest.mark.parametrize(
    ("b", "options", "message"),
    [
        (np.ones(4), {}, "Give 5 numbers"),
        (np.ones((2, 5)), {}, "transpose"),
        ([1, 2, np.nan, 4, 5], {}, "first in row 2"),
        (list("abcde"), {}, "array of numbers"),
        ([10**400] * 5, {}, "array of numbers"),
        (np.ma.masked_equal([1, 2, -999, 4, 5], -999), {}, "masked"),
        (np.full(5, np.finfo(np.longdouble).tiny), {}, "beyond the range"),
        (np.ones(5), {"rtol": 1e-17}, "1e-15 or more"),
        (np.ones(5), {"near_nullspace": np.ones((2, 5))}, "transpose"),
        (np.full(5, 1e308), {}, "beyond the range"),
    ],
)
def test_bad_input_is_named(b, options, message):
    with pytest.raises(ks.InputError, match=message):
        ks.solve(chain(5), b, **options)


def test_the_time_limit_and_ctrl_c_leave_the_best_so_far():
    H, b = cube(20), np.ones(8000)
    with pytest.raises(ks.NotConverged, match="time limit") as late:
        ks.solve(H, b, time_limit=0)
    assert (late.value.result.converged, late.value.result.error) == (False, 1)

    def interrupt(state):
        if state.iteration > 20:
            raise KeyboardInterrupt

    with pytest.raises(ks.Interrupted) as stop:
        ks.solve(H, b, storage=8000, progress=interrupt)
    best = stop.value.result
    assert best.residual == pytest.approx(np.linalg.norm(b - H @ best.x) / np.linalg.norm(b))
    assert best.residual < 0.5
    assert str(pickle.loads(pickle.dumps(stop.value.result))).startswith("Did not solve")


def test_an_operator_in_single_precision_is_not_reported_solved(rng):
    H, b = chain(3000, 2.1).astype(np.float32), rng.standard_normal(3000)
    rough = LinearOperator(H.shape, lambda x: H @ x.astype(np.float32), dtype=np.float32)
    with pytest.raises(ks.NotConverged, match=r"Loosen --rtol"):
        ks.solve(rough, b, 1e-10)
    assert error_of(ks.solve(rough, b, 1e-4), splu(H.astype(float).tocsc()).solve(b)) < 1e-4


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, "compiled"])
def test_a_residual_is_that_of_exact_arithmetic(rng, form, monkeypatch):
    if form == "compiled":
        form = sp.csr_array
        monkeypatch.setattr("kappastar.linalg.residual.LEAST_COMPILED", 0)
    H = scipy.linalg.block_diag(*(random_spd(rng, 4, 1e9) for _ in range(8)))
    H, x = (H + H.T) / 2, rng.standard_normal(32)
    b = H @ x + 0.1 * x
    exact = np.vectorize(Fraction)(b) - np.vectorize(Fraction)(H) @ np.vectorize(Fraction)(x)
    exact = (exact - Fraction(0.1) * np.vectorize(Fraction)(x)).astype(float)
    found = Residuals(described_matrix(form(H), shift=0.1))(b, None, x)
    assert exact.any()
    np.testing.assert_allclose(found, exact, rtol=0, atol=1e-12 * abs(exact).max())


def test_a_small_system_loads_no_compiler():
    script = (
        "import sys, numpy as np, kappastar as ks; H = ks.io.gallery.fibre_sheet(40); "
        "ks.solve(H, np.ones(3200)); ks.solve(H[:900, :900].toarray(), np.ones(900)); "
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("hidden", [1e-7, 1e-6, 3e-6])
@pytest.mark.parametrize(
    ("gap", "side"), [(2.0**-20, 100), (2.0**-12, 180)], ids=["probe", "discs"]
)
def test_an_error_on_a_mode_that_cg_has_not_seen_counts_in_full(rng, hidden, gap, side):
    mesh = sp.kronsum(chain(side, 2.5), chain(side, 2.5))
    H = sp.block_diag([mesh, [[1, gap - 1], [gap - 1, 1]]], format="csr")
    x = np.r_[rng.integers(8, 16, side**2) / 8, hidden, hidden]
    assert error_of(ks.solve(H, H @ x, storage=len(x)), x) <= 1e-8


@pytest.mark.parametrize("offset", [1e10, 1e13])
def test_a_large_part_in_the_null_space_costs_no_digits(rng, offset):
    H = chain(30) - sp.diags_array(np.r_[1.0, np.zeros(28), 1.0])
    x = rng.integers(-9, 9, 30) * 1.0
    solution = ks.solve(H, H @ x + offset, nullspace="constant")
    assert error_of(solution, x - x.mean()) < 1e-12


def test_observations_nearly_orthogonal_to_the_columns(rng):
    mean = ks.solve(np.ones((3, 1)), [1, 3e-17, -1], gram=True)
    assert error_of(mean, np.array([1e-17])) < 1e-8
    A, y = np.c_[np.ones(60), np.eye(3)[np.arange(60) % 3]], rng.standard_normal(60)
    refit = ks.solve(A, y - A @ np.linalg.lstsq(A, y)[0], gram=True, nullspace="auto")
    assert not any("inconsistent" in remark for remark in refit.remarks)  # Aᵀy never is


@pytest.mark.parametrize("diagonal", [None, np.full(6400, 2 - 1e-6)])
def test_an_operator_that_cg_shows_to_be_indefinite_is_not_called_singular(rng, diagonal):
    H = aslinearoperator(chain(6400, 2 - 1e-6))  # whose least eigenvalue is about −7.6e-7
    with pytest.raises(ks.InputError, match="indefinite"):
        ks.solve(H, rng.standard_normal(6400), diagonal=diagonal)


def test_a_small_singular_operator_gets_a_remedy_that_an_operator_can_take(rng):
    A, y = rng.standard_normal((5, 25)), rng.standard_normal(5)
    with pytest.raises(ks.InputError, match="Give a basis of its null space"):
        ks.solve(aslinearoperator(A), y, gram=True)
    solution = ks.solve(aslinearoperator(A), y, gram=True, nullspace=scipy.linalg.null_space(A))
    assert error_of(solution, np.linalg.pinv(A) @ y) < 1e-8
