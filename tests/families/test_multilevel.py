"""`multigrid` and `approx-cholesky`, which have no frame."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import cg, lobpcg
from scipy.spatial import KDTree
from support import random_spd

import kappastar as ks
from kappastar.io.gallery import diffusion, fibre_sheet
from kappastar.linalg.matrix import described_matrix

both = pytest.mark.parametrize("spec", ["multigrid", "approx-cholesky"])


def steps(H, M):
    b, seen = np.random.default_rng(1).standard_normal(H.shape[0]), []
    assert cg(H, b, M=M.aspreconditioner(), rtol=1e-8, maxiter=2000, callback=seen.append)[1] == 0
    return len(seen)


def truss(*shape):
    """Bars between near points of a grid, held at one end; and the free points."""
    points = np.indices(shape).reshape(len(shape), -1).T * 1.0
    ends, k = KDTree(points).query_pairs(1.5, output_type="ndarray"), len(shape)
    along = points[ends[:, 0]] - points[ends[:, 1]]
    columns = (k * ends[:, :, None] + np.arange(k)).ravel()
    rows = np.repeat(np.arange(len(ends)), 2 * k)
    strain = sp.csc_array((np.hstack([along, -along]).ravel(), (rows, columns)))
    return sp.csr_array(strain.T @ strain), points, points[:, 0] > 0


@pytest.fixture
def many_levels(monkeypatch):
    monkeypatch.setattr("kappastar.families.multigrid.hierarchy._COARSEST", 4)


@both
@pytest.mark.usefixtures("many_levels")
def test_it_is_linear_symmetric_and_definite_for_any_spd_matrix(rng, spec):
    plate = diffusion(12, contrast=1) @ diffusion(12, contrast=1)
    for H in (diffusion(18), fibre_sheet(9), plate, random_spd(rng, 30), sp.eye_array(9), [[2.0]]):
        fit = ks.fit(H, spec)
        M, x = fit.solve(np.eye(fit.shape[0])), rng.standard_normal(fit.shape[0])
        np.testing.assert_allclose(fit.solve(x), M @ x, atol=1e-10 * abs(M).max())
        np.testing.assert_allclose(M, M.T, atol=1e-10 * abs(M).max())
        assert np.linalg.eigvalsh(M)[0] > 0


def test_multigrid_s_iterations_stay_flat_as_the_mesh_grows():
    meshes = diffusion(60, contrast=1), diffusion(240, contrast=1)
    small, large = (steps(H, ks.fit(H, "multigrid")) for H in meshes)
    assert large <= small + 3 <= 20


@both
def test_a_change_of_signs_is_found(rng, spec):
    H, S = diffusion(60, contrast=100), sp.diags_array(rng.choice([-1.0, 1.0], 3600))
    assert steps(S @ H @ S, ks.fit(S @ H @ S, spec)) <= steps(H, ks.fit(H, spec)) + 3 < 50


def test_one_near_null_vector_undoes_a_scaling(rng):
    scale = 10 ** rng.uniform(-2, 2, 3600)
    H = sp.diags_array(scale) @ diffusion(60, contrast=1) @ sp.diags_array(scale)
    assert steps(H, ks.fit(H, "multigrid", near_nullspace=1 / scale)) < 22


@pytest.mark.parametrize("shape", [(150, 8), (50, 5, 5)])
def test_rigid_modes_are_null_and_speed_up_a_beam(shape):
    K, points, free = truss(*shape)
    modes = ks.rigid_modes(1e6 + points)
    assert abs(K @ modes).max() < 1e-9
    assert np.linalg.matrix_rank(modes) == modes.shape[1] == 3 * (len(shape) - 1)
    H = K[np.repeat(free, len(shape))][:, np.repeat(free, len(shape))]
    with_modes = steps(H, ks.fit(H, "multigrid", near_nullspace=ks.rigid_modes(points[free])))
    assert 2 * with_modes < steps(H, ks.fit(H, "multigrid")) < steps(H, ks.fit(H, "diagonal")) / 2
    assert with_modes < 30


def test_approximate_elimination_is_exact_on_a_path_and_in_the_mean():
    path = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(50, 50)).tolil()
    path[-1, -1] = 1
    np.testing.assert_allclose(
        ks.fit(path, "approx-cholesky").solve(path.toarray()), np.eye(50), atol=1e-9
    )
    H = diffusion(4, contrast=10)
    fits = (ks.fit(H, "approx-cholesky", seed=seed).solve(np.eye(16)) for seed in range(300))
    G = np.linalg.inv(list(fits))
    assert G.std(axis=0).max() > 0.01 * H.max()
    assert (abs(G.mean(axis=0) - H) <= 5 * G.std(axis=0) / 300**0.5 + 0.004 * H.max()).all()


@both
def test_its_kappa_is_an_estimate_wherever_it_is_asked_for(spec):
    H = diffusion(26, contrast=100)
    fit = ks.fit(H, spec)
    values = scipy.linalg.eigvalsh(H.toarray(), np.linalg.inv(fit.solve(np.eye(676))))
    for found in (ks.condition(H, fit), ks.compare(H, spec, prove=False)[spec], ks.best(H, spec)):
        assert found.upper == pytest.approx(values[-1] / values[0], rel=0.02)
        assert not found.upper_proved


@both
@pytest.mark.parametrize("is_scattered", [False, True])
def test_it_goes_into_a_file_and_a_pickle_and_keeps_no_view_of_h(
    rng, spec, tmp_path, is_scattered, monkeypatch
):
    monkeypatch.setattr("kappastar.linalg.couplings.Couplings.is_scattered", is_scattered)
    S = sp.diags_array(rng.choice([-1.0, 1.0], 900))
    H, b = sp.csr_array(S @ diffusion(30) @ S), rng.standard_normal(900)
    for fit in (ks.fit(H, spec), ks.fit(H, spec, near_nullspace=np.c_[S.diagonal(), b])):
        assert steps(H, fit) < 100
        ks.io.write_metric(tmp_path / "M.npz", fit)
        for again in (ks.io.read_metric(tmp_path / "M.npz"), pickle.loads(pickle.dumps(fit))):
            np.testing.assert_array_equal(again.solve(b), fit.solve(b))


def test_a_chosen_cycle_outlives_a_change_of_h(rng):
    H, b = diffusion(110, contrast=1), rng.standard_normal(12_100)
    choice = ks.choose(H, solves=10, storage=2 * H.nnz)
    assert choice.spec == "multigrid"
    H.data *= 2
    again = pickle.loads(pickle.dumps(choice))
    np.testing.assert_array_equal(again.metric.solve(b), choice.metric.solve(b))


def test_multigrid_serves_lobpcg(rng):
    H = diffusion(40, contrast=1)
    M = ks.fit(H, "multigrid").aspreconditioner()
    values = lobpcg(H, rng.standard_normal((1600, 2)), M=M, largest=False, tol=1e-6, maxiter=60)[0]
    np.testing.assert_allclose(np.sort(values), np.linalg.eigvalsh(H.toarray())[:2], rtol=1e-6)


@pytest.mark.parametrize("is_solid", [False, True])
def test_a_refreshed_cycle_follows_new_numbers_and_leaves_the_old_one_alone(rng, is_solid):
    K, points, free = truss(150, 8)
    H = K[np.repeat(free, 2)][:, np.repeat(free, 2)] if is_solid else diffusion(50, contrast=10)
    modes = ks.rigid_modes(points[free]) if is_solid else None
    old, b = ks.fit(H, "multigrid", near_nullspace=modes), rng.standard_normal(H.shape[0])
    before, later = old.solve(b), H + sp.diags_array(H.diagonal() * (np.arange(len(b)) < 900))
    np.testing.assert_allclose(old.refreshed(described_matrix(4 * H)).solve(b), before / 4, 1e-4)
    fresh = steps(later, ks.fit(later, "multigrid", near_nullspace=modes))
    assert steps(later, old.refreshed(described_matrix(later))) <= fresh + 3 < steps(later, old)
    np.testing.assert_array_equal(old.solve(b), before)


def test_a_damaged_approximate_factor_is_refused(tmp_path):
    ks.io.write_metric(tmp_path / "M.npz", ks.fit(diffusion(5), "approx-cholesky"))
    arrays = dict(np.load(tmp_path / "M.npz"))
    changes = {"rows": arrays["columns"]}, {"rows": arrays["rows"] + 25}, {"pivots": np.zeros(25)}
    for change in changes:
        np.savez(tmp_path / "bad.npz", **(arrays | change))
        with pytest.raises(ks.InputError, match=r"pivots|whole numbers"):
            ks.io.read_metric(tmp_path / "bad.npz")


def test_smoothed_aggregation_may_leave_every_unknown_to_the_smoother(rng):
    H = sp.eye_array(1600) + 1e-12 * diffusion(40, contrast=1)
    assert steps(H, ks.fit(H, "multigrid", near_nullspace=rng.normal(size=(1600, 3)))) <= 2
