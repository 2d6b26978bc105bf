import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal

import kappastar as ks
from kappastar.io.gallery import diffusion


@pytest.mark.parametrize("storage", [None, 9000])
def test_the_marginal_likelihood_of_a_gaussian_process(rng, storage):
    points, y = rng.random((300, 2)), rng.standard_normal(300)
    solver = ks.Solver(np.eye(300), storage=storage)
    for length in 0.3, 0.31, 0.1:
        K = np.exp(-((cdist(points, points) / length) ** 2))
        solver.update(K, shift=0.1)
        fit, logdet = y @ solver.solve(y).x, solver.logdet()
        found = -(fit + float(logdet) + 300 * np.log(2 * np.pi)) / 2
        dense = multivariate_normal(cov=K + 0.1 * np.eye(300)).logpdf(y)
        assert logdet.is_estimate == (storage is not None) == ("estimate" in str(logdet))
        assert abs(found - dense) <= 2 * logdet.standard_error + 1e-8 * abs(dense)
        assert logdet.standard_error < 3


@pytest.mark.parametrize("storage", [None, 1500])
def test_the_marginal_likelihood_of_a_markov_field(rng, storage):
    """x has the precision Q, and y is x at a third of the sites, with noise of variance 1/4."""
    Q, S = diffusion(18, contrast=10), sp.eye_array(324, format="csr")[::3]
    y, solver = rng.standard_normal(108), ks.Solver(Q, storage=storage)
    prior = solver.logdet()
    solver.update(Q + 4 * S.T @ S)
    posterior, mean = solver.logdet(), solver.solve(4 * S.T @ y).x
    logs = float(prior) - float(posterior) + 108 * np.log(4 / (2 * np.pi))
    covariance = S @ np.linalg.inv(Q.toarray()) @ S.T + np.eye(108) / 4
    dense = multivariate_normal(cov=covariance).logpdf(y)
    error = prior.standard_error + posterior.standard_error
    assert abs((logs - 4 * y @ (y - S @ mean)) / 2 - dense) <= 1.5 * error + 1e-8 * abs(dense)


def test_the_standard_error_is_that_of_the_estimates():
    H = diffusion(8, contrast=10)
    exact = np.linalg.slogdet(H.toarray())[1]
    found = [ks.Solver(H, storage=64, seed=seed).logdet(probes=12) for seed in range(30)]
    scores = np.array([(each.value - exact) / each.standard_error for each in found])
    assert abs(scores.mean()) < 0.6
    assert 0.7 < scores.std() < 1.5


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, aslinearoperator])
def test_beside_a_null_space_it_is_that_of_the_nonzero_eigenvalues(rng, form):
    H = sp.block_diag([diffusion(side, contrast=10) for side in (4, 5)]).toarray()
    H -= np.diag(H.sum(axis=1))
    basis = sp.block_diag([sp.csr_array(np.ones((n, 1))) for n in (16, 25)]) @ rng.random((2, 2))
    for nullspace in [basis, "constant"][: 1 + (form is not aslinearoperator)]:
        found = ks.Solver(form(H), nullspace=nullspace).logdet(exact=True)
        assert float(found) == pytest.approx(np.log(np.linalg.eigvalsh(H)[2:]).sum(), rel=1e-10)


def test_what_cannot_be_had_is_refused():
    H = diffusion(10, contrast=10)
    with pytest.raises(ks.InputError, match="Leave out exact"):
        ks.Solver(H, storage=100).logdet(exact=True)
    with pytest.raises(ks.NotConverged, match="time limit"):
        ks.Solver(H, storage=100, time_limit=0).logdet()
    with pytest.raises(ks.InputError, match=r"Solver\(H\).logdet"):
        ks.fit(H, "multigrid").logdet()
    shift = -1.1 * np.linalg.eigvalsh(H.toarray())[0]
    for storage in None, 100:
        with pytest.raises(ks.InputError, match="not positive definite"):
            ks.Solver(H, shift=shift, storage=storage).logdet()


def test_a_solve_and_a_determinant_share_one_factor():
    H = diffusion(12, contrast=10)
    solver = ks.Solver(H)
    for step in range(4):
        solver.update(H, shift=1e-7 * step)
        assert [leg.made for leg in solver.solve(np.ones(144)).legs] == ["built"]
        held = solver._state.past.held.built
        assert float(solver.logdet()) == held.logdet()
        assert solver._state.past.held.built is held
