"""The average-case fits, against their conditions of optimality and against planted answers."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg
from scipy.spatial.distance import cdist
from support import kappa, random_spd
from zoo import EXP_SPECS, SIZE, dense_tangent, family_of, random_member

import kappastar as ks
from kappastar.families.exp.partial_traces import PartialTraces
from kappastar.families.lowrank.pivoted import noise_level, pivoted_cholesky
from kappastar.io.gallery import diffusion
from kappastar.runtime.budget import Budget


def framed(metric, H):
    return metric.whiten(metric.whiten(H).T)


def framed_kappa(metric, H):
    return np.linalg.cond(framed(metric, H))


def log_omega(H, G):
    values = scipy.linalg.eigvalsh(H, G)
    return np.log(values.mean()) - np.log(values).mean()


def planted(rng, base, added, removed, strength=30.0):
    """base + PPᵀ − NNᵀ, where both change some direction by about strength²."""
    W = np.linalg.cholesky(base)
    P = W @ rng.standard_normal((len(base), added)) * strength / len(base) ** 0.5
    H = base + P @ P.T
    if removed:
        N = W @ rng.standard_normal((len(base), removed))
        N /= np.sqrt(scipy.linalg.eigvalsh(N.T @ np.linalg.solve(H, N))[-1] * (1 + strength**-2))
        H -= N @ N.T
    return (H + H.T) / 2


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("spec", EXP_SPECS)
def test_partial_traces_are_those_of_the_whitened_matrix(spec, form, rng):
    family, H = family_of(spec), random_spd(rng, SIZE)
    metric = random_member(rng, family)
    found = PartialTraces(family, form(H)).projection(metric.frame)
    assert family.pack(found) == pytest.approx(family.pack(family.project(framed(metric, H))))


@pytest.mark.parametrize("spec", EXP_SPECS)
def test_no_move_within_the_family_improves_a_fit(spec, rng):
    family, H = family_of(spec), random_spd(rng, SIZE, 1e4)
    slope = dense_tangent(family, family.project(framed(ks.fit(H, spec), H)))
    assert slope == pytest.approx(np.eye(SIZE), abs=1e-8)


def test_the_kronecker_baseline_is_three_sweeps_of_the_same_iteration(rng):
    H, A, B = random_spd(rng, 12, 1e4), np.eye(3), np.eye(4)
    for _ in range(3):
        A = np.einsum("iajb,ab->ij", H.reshape(3, 4, 3, 4), np.linalg.inv(B)) / 4
        B = np.einsum("iajb,ij->ab", H.reshape(3, 4, 3, 4), np.linalg.inv(A)) / 3
    assert ks.baseline(H, "kron:3x4").toarray() == pytest.approx(np.kron(A, B))


@pytest.mark.parametrize("spec", ["kron:80x80", "kron:80x80+lowrank:2", "diagonal+lowrank:2"])
def test_a_large_sparse_matrix_stays_sparse(spec):
    line = scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(80, 80))
    H, x = scipy.sparse.kron(line, line, format="csr"), np.arange(6400.0)
    tracemalloc.start()
    metric = ks.fit(H, spec, time_limit=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6400**2 / 4
    assert not spec.startswith("kron") or metric.solve(H @ x) == pytest.approx(x, abs=1e-5)


@pytest.mark.parametrize("spec", ["diagonal", "block:3", "kron:42x50"])
def test_a_large_operator_is_fitted_from_fewer_products_than_it_has_rows(spec, rng):
    family, count = ks.families.parse_family(spec, 2100), 0
    member = random_member(rng, family, 1.0 if family.is_linear else 2.0)

    def times(X):
        nonlocal count
        count += X.size // 2100
        return member @ X

    metric = ks.fit(LinearOperator((2100, 2100), times, matmat=times, dtype=float), spec)
    x = rng.standard_normal(2100)
    error = metric.whiten(member @ metric.whiten(x, transpose=True)) - x
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(x)
    assert count < 2100


@pytest.mark.parametrize(("size", "rank"), [(3, 1), (6, 3), (12, 5), (40, 3), (260, 6)])
@pytest.mark.parametrize("negative_share", [0, 0.5, 1])
def test_a_planted_diagonal_and_correction_are_found(size, rank, negative_share):
    removed = int(negative_share * rank)
    for seed, (spread, strength) in enumerate([(0.3, 0.5), (4, 30), (1, 300)]):
        rng = np.random.default_rng([size, seed])
        D = np.diag(10 ** rng.uniform(-spread, spread, size))
        H = planted(rng, D, rank - removed, removed, strength)
        assert framed_kappa(ks.fit(H, f"diagonal+lowrank:{rank}"), H) < 1.02
        assert seed != 1 or ks.best(H, f"diagonal+lowrank:{rank}").upper < 1.02


def test_loadings_on_a_few_rows_are_found(rng):
    U = 5 * rng.standard_normal((30, 3)) * (np.arange(30)[:, None] // 4 == np.arange(3))
    H = np.diag(10 ** rng.uniform(-1, 1, 30)) + U @ U.T
    assert framed_kappa(ks.fit(H, "diagonal+lowrank:3"), H) < 1.02


@pytest.mark.parametrize("base", ["block:3", "kron:5x6", "scalar"])
def test_other_bases_are_fitted_with_their_correction(base, rng):
    H = planted(rng, random_member(rng, ks.families.parse_family(base, 30)).toarray(), 2, 1)
    assert framed_kappa(ks.fit(H, f"{base}+lowrank:3"), H) < 1.02


def test_a_planted_operator_needs_neither_entries_nor_diagonal(rng):
    size = 5000
    D, U = 10 ** rng.uniform(-3, 3, size), rng.standard_normal((size, 3))
    H = aslinearoperator(scipy.sparse.diags_array(D)) + aslinearoperator(U) @ aslinearoperator(U.T)
    diagonal = ks.fit(H, "diagonal+lowrank:4").factors[0]
    assert diagonal == pytest.approx(D, rel=1e-4)
    assert ks.best(H, "diagonal+lowrank:3").upper < 1.02


def test_no_general_optimiser_finds_a_better_diagonal(rng):
    H = planted(rng, np.eye(8), 1, 1, 5) + random_spd(rng, 8, 3) / 10

    def objective(logs):
        values = scipy.linalg.eigvalsh(H, np.diag(np.exp(np.clip(logs, -12, 12))))
        stays = (values[q : q + 6] for q in range(3))
        return min(6 * np.log(rest.mean()) - np.log(rest).sum() for rest in stays) / 8

    least = min(scipy.optimize.minimize(objective, x).fun for x in rng.standard_normal((6, 8)))
    assert log_omega(H, ks.fit(H, "diagonal+lowrank:2").toarray()) <= least + 1e-5


def test_a_correction_of_a_sparse_frame_moves_the_outliers():
    H = diffusion(18)
    plain = scipy.linalg.eigvalsh(H.toarray(), ks.fit(H, "sparse:2").toarray())
    best = ks.best(H, "sparse:2+lowrank:6")
    narrowest = min(plain[-1 - p] / plain[6 - p] for p in range(7))
    assert kappa(H.toarray(), best.metric.toarray()) == pytest.approx(narrowest, rel=0.01)


@pytest.mark.parametrize("rank", [40, 400])
def test_a_pivoted_cholesky_finds_the_noise_for_itself(rng, rank):
    points, noise = rng.random((400, 2)), 1e-5
    K = np.exp(-cdist(points, points, "sqeuclidean"))
    scales = np.exp(rng.standard_normal(400))
    H = (K + noise * np.eye(400)) * np.outer(scales, scales)
    metric = pivoted_cholesky(H, noise_level(H), rank, Budget())
    assert metric.family.rank <= 60
    assert metric.factors[0] == pytest.approx(noise * scales**2, rel=0.05)
    assert cg(H, scales, M=metric.aspreconditioner(), rtol=1e-6, maxiter=8)[1] == 0


def test_a_pivoted_cholesky_of_any_matrix_is_a_metric(rng):
    for H in np.eye(1), np.eye(5), random_spd(rng, 9, 1e6), diffusion(10).toarray():
        G = pivoted_cholesky(H, noise_level(H), 7, Budget()).toarray()
        assert np.linalg.eigvalsh(G)[0] > 0
