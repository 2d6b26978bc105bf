import tracemalloc

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from support import kappa, random_spd

import kappastar as ks
from kappastar.certificates.witnesses import Ritz
from kappastar.errors import InputError
from kappastar.families import Diagonal, FamilyMetric, LowRank, Scalar
from kappastar.io import read_matrix
from kappastar.io.gallery import diffusion
from kappastar.linalg.matrix import SPDMatrix, spd_matrix
from kappastar.runtime.budget import Budget
from kappastar.search.iterate import Start
from kappastar.search.lowrank import kappa_by_rank, lowrank


def solved(H, rank, tol=1e-6, **options):
    matrix = spd_matrix(H, **options)
    for iterate in lowrank(matrix, LowRank(matrix.size, rank), tol, 0):
        if iterate.upper <= (1 + tol) * iterate.lower:
            break
    return iterate


def threshold(eigenvalues, rank):
    """The narrowest window that holds all but `rank` of the eigenvalues."""
    values = np.sort(eigenvalues)
    kept = max(len(values) - rank, 1)
    return min(values[i + kept - 1] / values[i] for i in range(len(values) - kept + 1))


def witnessed(H, witness):
    top = np.linalg.eigvalsh(witness.X.T @ (H @ witness.X))
    bottom = np.linalg.eigvalsh(witness.Y.T @ (H @ witness.Y))
    return min(top / bottom)


def grid_laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    values = 2 - 2 * np.cos(np.pi * np.arange(1, side + 1) / (side + 1))
    return scipy.sparse.kronsum(line, line).tocsr(), np.add.outer(values, values).ravel()


def with_spectrum(rng, values):
    basis = np.linalg.qr(rng.standard_normal((len(values), len(values)))).Q
    return (basis * values) @ basis.T


@pytest.mark.parametrize("size", [1, 2, 7, 260])
@pytest.mark.parametrize("rank", [0, 1, 2, 6, 7])
def test_the_metric_attains_the_threshold(rng, size, rank):
    rank = min(rank, size)
    values = np.exp(2 * rng.standard_normal(size))
    H = with_spectrum(rng, values)
    result = solved(H, rank)
    assert result.lower == pytest.approx(threshold(values, rank), rel=1e-6)
    assert kappa(H, result.metric.toarray()) == pytest.approx(result.lower, rel=1e-6)
    assert result.metric.scaling.shape == (1,)
    assert result.metric.basis.T @ result.metric.basis == pytest.approx(np.eye(rank), abs=1e-13)
    if rank >= size - 1:
        assert result.witness() is None
    else:
        assert witnessed(H, result.witness()) == pytest.approx(result.lower, rel=1e-8)


def test_no_search_over_rank_one_metrics_does_better(rng):
    H = random_spd(rng, 4) + np.diag([300.0, 0, 0, 0])

    def condition(x):
        u = x[1:] / np.linalg.norm(x[1:])
        return kappa(H, np.eye(4) + np.expm1(np.clip(x[0], -9, 9)) * np.outer(u, u))

    runs = [
        scipy.optimize.minimize(condition, x, method="Nelder-Mead")
        for x in rng.standard_normal((6, 5))
    ]
    assert min(run.fun for run in runs) == pytest.approx(solved(H, 1).lower, rel=1e-4)


def test_scalar_is_rank_zero(rng):
    H = random_spd(rng, 9, 50.0)
    (result,) = lowrank(spd_matrix(H), Scalar(9), 1e-6, 0)
    assert isinstance(result.metric, FamilyMetric)
    assert result.metric.toarray() == pytest.approx(np.eye(9))
    assert [result.lower, result.upper, witnessed(H, result.witness())] == pytest.approx([50] * 3)


@pytest.mark.parametrize("form", [lambda H: H, aslinearoperator], ids=["sparse", "operator"])
@pytest.mark.parametrize("rank", [2, 3, 4])
def test_repeated_eigenvalues_are_not_missed(form, rank):
    block, values = grid_laplacian(19)
    H = scipy.sparse.block_diag([block] * 4, format="csr")
    result = solved(form(H), rank, tol=1e-4)
    assert result.lower <= threshold(np.tile(values, 4), rank) * (1 + 1e-10) <= result.upper
    assert result.upper <= (1 + 1e-4) * result.lower


@pytest.mark.parametrize("size", [12, 400])
@pytest.mark.parametrize("rank", [2, 3, 8])
def test_both_ends_in_one_eigenspace(rng, size, rank):
    values = np.array([1e-3, 50, 900] + [1.0] * (size - 3))
    H = with_spectrum(rng, values)
    result = solved(H, rank)
    assert kappa(H, result.metric.toarray()) == pytest.approx(threshold(values, rank), rel=1e-6)


@pytest.mark.parametrize("padding", [0, 300], ids=["direct", "iterative"])
@pytest.mark.parametrize("rank", [0, 1, 2, 3, 4])
def test_rows_scaled_by_1e10_either_way(rng, padding, rank):
    scales = rng.permutation([1e-10, 3e-10, 1e10, 1e4] + [1.0] * 8)
    core = random_spd(rng, 12) * np.outer(scales, scales)
    with mpmath.workdps(80):
        values = [float(v) for v in mpmath.eigsy(mpmath.matrix(core.tolist()), eigvals_only=True)]
    filler = np.linspace(15, 20, padding)
    H = scipy.sparse.csr_array(core)
    H = scipy.sparse.block_diag([H, scipy.sparse.diags_array(filler)]) if padding else H
    result = solved(H, rank)
    expected = threshold([*values, *filler], rank)
    assert [result.lower, result.upper] == pytest.approx([expected] * 2, rel=2e-6)
    lowest = result.witness().Y[:, 0]
    assert lowest @ (H @ lowest) / min(values) == pytest.approx(1)


def test_a_large_sparse_matrix_stays_sparse():
    H, values = grid_laplacian(120)
    tracemalloc.start()
    result = solved(H, 3, tol=1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.lower <= threshold(values, 3) <= result.upper <= 1.01 * result.lower
    assert peak < 400 * 8 * H.shape[0]


@pytest.mark.parametrize("size", [50, 1500])
def test_an_indefinite_operator_is_refused_when_it_shows(size):
    H = scipy.sparse.diags_array(np.r_[-1e-3, np.linspace(1e-3, 1, size - 1)])
    matrix = SPDMatrix(aslinearoperator(H)).with_inverse(None)  # as if the quick check had passed
    with pytest.raises(InputError, match="not positive definite"):
        list(lowrank(matrix, LowRank(size, 1), 1e-2, 0))


def test_the_same_seed_gives_the_same_metric():
    H, _ = grid_laplacian(20)
    assert np.array_equal(solved(H, 2).metric.basis, solved(H, 2).metric.basis)


FORMS = pytest.mark.parametrize(
    "form", [lambda H: H.toarray(), lambda H: H, aslinearoperator], ids=["dense", "sparse", "op"]
)


def verified(H, spec, **options):
    best = ks.best(H, spec, **options)
    checked = ks.verify(H, best.certificate)
    assert checked.lower == best.lower
    assert checked.upper == (best.upper if best.upper_proved else np.inf)
    return best


@FORMS
@pytest.mark.parametrize("rank", [0, 2, 5])
def test_best_and_verify_on_repeated_eigenvalues(form, rank):
    block, values = grid_laplacian(9)
    H = scipy.sparse.block_diag([block] * 3, format="csr")
    best = verified(form(H), f"lowrank:{rank}", tol=1e-4)
    assert best.lower <= threshold(np.tile(values, 3), rank) <= best.upper <= 1.0001 * best.lower
    assert best.status == ("estimated" if form is aslinearoperator else "converged")


@FORMS
@pytest.mark.parametrize("kind", ["lowrank", "diagonal+lowrank"])
@pytest.mark.parametrize(("size", "rank"), [(1, 0), (1, 1), (2, 1), (6, 5), (6, 6)])
def test_enough_rank_reaches_one(rng, form, kind, size, rank):
    H = scipy.sparse.csr_array(random_spd(rng, size))
    best = verified(form(H), f"{kind}:{rank}")
    assert 1 == best.lower <= best.upper <= 1.01
    assert kappa(H.toarray(), best.metric.toarray()) == pytest.approx(1)


def test_too_much_rank_is_refused():
    with pytest.raises(InputError, match="rank of at most 3"):
        ks.best(np.eye(3), "lowrank:4")


@pytest.fixture(scope="module")
def rough_diffusion():
    """Its lowest modes are localised, so some settle long before the others show."""
    H = diffusion(40)
    return H, np.linalg.eigvalsh(H.toarray())


def test_a_settled_pair_does_not_hide_a_missed_one(rough_diffusion):
    H, values = rough_diffusion
    best = verified(aslinearoperator(H), "lowrank:5", diagonal=H.diagonal())
    assert best.lower <= threshold(values, 5) <= best.upper <= 1.01 * best.lower


def test_an_operator_is_not_flattered_by_early_ritz_values(rough_diffusion):
    H, _ = rough_diffusion
    best = verified(aslinearoperator(H), "diagonal+lowrank:5", tol=0.05)
    true = np.linalg.eigvalsh(best.metric.whiten(best.metric.whiten(H.toarray()).T))
    assert best.upper == pytest.approx(true[-1] / true[0], rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_never_worse_than_a_diagonal_and_then_a_correction(seed):
    rng = np.random.default_rng(seed)
    scales = rng.lognormal(size=30)
    H = random_spd(rng, 30, 1e3) * np.outer(scales, scales)
    best = verified(H, "diagonal+lowrank:3")
    assert best.proved
    assert kappa(H, best.metric.toarray()) <= best.upper
    for G in (ks.best(H, "diagonal").metric.toarray(), np.diag(H.diagonal()), np.eye(30)):
        assert best.upper <= 1.005 * threshold(scipy.linalg.eigvalsh(H, G), 3)


def test_a_factor_model_is_recovered(rng):
    loadings = 3 * rng.standard_normal((80, 3))
    H = loadings @ loadings.T + np.diag(rng.uniform(0.2, 5, 80))
    assert threshold(scipy.linalg.eigvalsh(H, np.diag(H.diagonal())), 3) > 50
    assert verified(H, "diagonal+lowrank:3").upper < 1.02


@FORMS
def test_kappa_against_rank(rng, form):
    H = grid_laplacian(15)[0] + scipy.sparse.diags_array(rng.random(225) ** 8)
    jacobi = FamilyMetric.from_factors(Diagonal(225), H.diagonal())
    values = scipy.linalg.eigvalsh(H.toarray(), np.diag(H.diagonal()))
    curve = kappa_by_rank(spd_matrix(form(H)), jacobi, 6, 1e-3, 0)
    assert curve == pytest.approx([threshold(values, rank) for rank in range(7)], rel=1e-3)


@pytest.mark.parametrize("kind", ["lowrank", "diagonal+lowrank"])
def test_a_time_limit_of_zero_still_gives_a_true_bracket(kind):
    H, values = grid_laplacian(20)
    best = verified(H, f"{kind}:3", tol=1e-8, time_limit=0)
    assert best.status == "time_limit"
    assert best.lower <= threshold(values, 3) <= best.upper


def test_bcsstk06_with_rank_five(shared):
    H = read_matrix(shared / "matrices" / "bcsstk06.mtx")
    jacobi = FamilyMetric.from_factors(Diagonal(420), H.diagonal())
    curve = kappa_by_rank(spd_matrix(H), jacobi, 5, 1e-5, 0)
    assert curve[[0, 5]] == pytest.approx([31813, 9676], abs=1)
    assert verified(H, "diagonal+lowrank:5").upper < 9676


@pytest.mark.parametrize("spec", ["lowrank:5", "diagonal+lowrank:5"])
def test_a_start_halves_the_steps_on_a_matrix_that_has_changed_a_little(rng, spec):
    H = diffusion(30)
    changed = H + scipy.sparse.diags_array(1e-7 * rng.random(900) * H.diagonal())
    cold_steps, warm_steps = [], []
    cold = ks.best(changed, spec, progress=cold_steps.append)
    warm = ks.best(changed, spec, start=ks.best(H, spec), progress=warm_steps.append)
    counts = [
        sum(step.iteration > 0 and step.stage != "proof" for step in steps)
        for steps in (cold_steps, warm_steps)
    ]
    assert counts[1] <= counts[0] / 2
    assert warm.upper <= 1.01 * cold.upper


def test_a_start_that_hides_an_eigenvalue_is_found_out():
    H = aslinearoperator(scipy.sparse.diags_array(np.r_[0.9, np.linspace(1, 1000, 1499)]))
    units = np.eye(1500)
    start = Start(Scalar(1500).unit(), Ritz(units[:, [-1]], units[:, [1]]))
    iterates = lowrank(spd_matrix(H), Scalar(1500), 1e-2, 0, start=start)
    first = next(iterates)
    assert first.guessed
    assert first.bottom == pytest.approx(1, rel=1e-3)
    first.refute()
    assert next(iterates).bottom == pytest.approx(0.9, rel=0.01)


def test_the_estimate_of_a_badly_scaled_operator_holds():
    scales = np.geomspace(1e-3, 1e3, 1300)
    scales[0] /= 10
    H = scipy.sparse.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(1300, 1300))
    H = (H * scales * scales[:, None]).tocsr()
    best = ks.best(aslinearoperator(H), "scalar", diagonal=H.diagonal())
    proved = ks.best(H, "scalar", tol=1e-4)
    assert proved.lower <= best.upper <= 1.02 * proved.lower


def test_a_rank_that_the_time_limit_cannot_hold_is_refused_at_once():
    with pytest.raises(InputError, match="past the time limit"):
        ks.best(grid_laplacian(80)[0], "lowrank:2000", time_limit=2)


@pytest.mark.parametrize("family", [Scalar(400), LowRank(400, 2)], ids=str)
def test_a_small_rank_is_begun_however_late_it_is(family):
    budget = Budget(0)
    budget.time_limit = -100.0
    H, values = grid_laplacian(20)
    first = next(lowrank(spd_matrix(H), family, 1e-2, 0, budget))
    assert first.lower <= threshold(values, getattr(family, "rank", 0))


def test_a_start_near_the_family_is_refitted_to_the_new_matrix(rng):
    U, noise = 3 * rng.standard_normal((60, 3)), random_spd(rng, 60, 2) / 10
    H = U @ U.T + np.diag(rng.uniform(0.2, 5, 60)) + noise
    changed = H + np.diag(0.1 * rng.random(60))
    cold = ks.best(changed, "diagonal+lowrank:3")
    warm = ks.best(changed, "diagonal+lowrank:3", start=ks.best(H, "diagonal+lowrank:3"))
    assert warm.iterations <= cold.iterations / 2
    assert warm.upper <= 1.01 * cold.upper
