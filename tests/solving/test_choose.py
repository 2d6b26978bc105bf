import json
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, cg
from scipy.spatial.distance import cdist
from support import random_spd

import kappastar as ks
from kappastar.families.exp.shapes import kronecker_shape
from kappastar.families.offers import Offer, Prior, Request
from kappastar.io.gallery import diffusion, inclusions, softmax_hessian
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.runtime.budget import Budget
from kappastar.solving.contender import Contender
from kappastar.solving.forecast import forecast


def steps(H, M, rtol=1e-8):
    b, seen = np.random.default_rng(1).standard_normal(H.shape[0]), []
    x, info = cg(H, b, M=M, rtol=rtol, callback=seen.append)
    assert info == 0
    assert np.linalg.norm(H @ x - b) <= 100 * rtol * np.linalg.norm(b)
    return len(seen)


def jacobi_steps(H):
    return steps(H, sp.diags_array(1 / H.diagonal()))


def chain(size, diagonal=2.0):
    return sp.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(size, size)).tocsr()


def expander(rng, size):
    rows, columns = np.tile(np.arange(size), 3), rng.integers(size, size=3 * size)
    W = sp.csr_array((rng.lognormal(0, 2, 3 * size), (rows, columns)), (size, size))
    return sp.csr_array(sp.diags_array((W + W.T).sum(axis=1) + 0.01) - W - W.T)


def gaussian_kernel(rng, size, length, noise):
    points = rng.random((size, 2)) / length
    return np.exp(-cdist(points, points, "sqeuclidean")) + noise * np.eye(size)


def test_an_easy_matrix_gets_jacobi_at_once():
    choice = ks.choose(sp.kronsum(chain(100, 50.0), chain(200, 50.0)))
    assert (choice.spec, choice.storage) == ("diagonal", 20_000)
    assert not any(option.spec.startswith(("sparse", "cholesky")) for option in choice.weighed)
    assert "Jacobi" in str(choice)


def test_a_factor_is_taken_where_it_is_small_and_not_where_it_fills_in(rng):
    assert steps(chain(3000), ks.choose(chain(3000)).aspreconditioner()) == 1
    H = expander(rng, 8000)
    choice = ks.choose(H)
    assert choice.storage < 3 * H.nnz
    assert 3 * steps(H, choice.aspreconditioner()) < jacobi_steps(H)


def test_more_solves_buy_a_better_metric():
    plate = diffusion(35, contrast=1) @ diffusion(35, contrast=1)  # which has no incomplete factor
    H = plate + 1e-3 * sp.eye_array(35**2)
    few, many = (ks.choose(H, solves, 12 * 35**2) for solves in (1, 1000))
    assert few.storage < many.storage
    assert steps(H, many.aspreconditioner()) < steps(H, few.aspreconditioner()) < jacobi_steps(H)


@pytest.mark.parametrize("per_unknown", [0.01, 1, 1.6, 2, 3.5, 8])
@pytest.mark.parametrize("solves", [1, 500])
def test_the_storage_is_never_exceeded(rng, per_unknown, solves):
    for H in (diffusion(20), gaussian_kernel(rng, 200, 0.3, 1e-2), softmax_hessian(5, 20)):
        limit = per_unknown * H.shape[0]
        choice = ks.choose(H, solves=solves, storage=limit)
        floats = [array for array in choice.metric.arrays.values() if array.dtype == float]
        assert choice.storage <= min(limit, sum(array.size for array in floats))
        assert np.linalg.eigvalsh(choice.aspreconditioner() @ np.eye(H.shape[0]))[0] > 0


def test_the_same_input_gives_the_same_answer(rng):
    H = expander(rng, 2000)
    first, second = (ks.choose(H, solves=50, storage=20_000) for _ in range(2))
    assert first.weighed == second.weighed
    np.testing.assert_array_equal(
        first.metric.solve(H.diagonal()), second.metric.solve(H.diagonal())
    )


@pytest.mark.parametrize("scale", [1e-140, 1e140])
def test_the_scale_of_the_matrix_does_not_matter(scale):
    H = diffusion(30)
    for options in ({}, {"storage": 5000}, {"storage": 15_000, "solves": 300}):
        assert ks.choose(scale * H, **options).spec == ks.choose(H, **options).spec


def test_a_gap_below_the_spectrum_gets_a_rank():
    H = inclusions(44, count=3)  # too small for multigrid
    choice = ks.choose(H, solves=1000, storage=14 * 44**2)
    assert "+lowrank:" in choice.spec
    assert steps(H, choice.aspreconditioner()) < steps(H, ks.fit(H, "sparse:13").aspreconditioner())


def test_an_operator_with_a_few_large_eigenvalues_gets_their_rank(rng):
    U = rng.standard_normal((3000, 12)) * np.geomspace(0.3, 30, 12)
    levels = rng.uniform(1, 1.5, 3000)
    H = LinearOperator((3000, 3000), lambda x: levels * x.ravel() + U @ (U.T @ x.ravel()))
    choice = ks.choose(H, solves=100)
    assert choice.spec in [f"lowrank:{rank}" for rank in range(12, 17)]
    assert 4 * steps(H, choice.aspreconditioner()) < steps(H, None)


def test_a_badly_scaled_operator_gets_a_diagonal_from_products(rng):
    scales = sp.diags_array(10 ** rng.uniform(-2, 2, 3000))
    H = aslinearoperator(scales @ chain(3000, 3.0) @ scales)
    assert steps(H, ks.choose(H).aspreconditioner()) < 80


def test_a_small_hard_operator_is_formed_and_factored(rng):
    choice = ks.choose(aslinearoperator(random_spd(rng, 60, 1e6)), solves=10)
    assert choice.spec == "cholesky"


def test_blocks_are_taken_where_the_matrix_nearly_is_blocks(rng):
    order = rng.permutation(640)
    H = scipy.linalg.block_diag(*(random_spd(rng, 8, 1e3) for _ in range(80)))[order][:, order]
    H = sp.csr_array(H) + 1e-4 * chain(640)
    assert ks.choose(H, solves=10_000, storage=4.5 * 640).spec == "cluster:8"


@pytest.mark.parametrize(("rows", "columns"), [(6, 40), (40, 6), (15, 16)])
@pytest.mark.parametrize("form", [np.asarray, aslinearoperator])
def test_a_kronecker_product_is_found_in_its_own_order(rng, rows, columns, form):
    H = np.kron(random_spd(rng, rows), random_spd(rng, columns))
    H += 0.1 * np.linalg.eigvalsh(H)[0] * random_spd(rng, len(H), 5)
    choice = ks.choose(form(H), solves=20, storage=1200)
    assert choice.spec == f"kron:{rows}x{columns}"


@pytest.mark.parametrize("correlations", [(0.9, 0.01), (0.01, 0.9)])
def test_a_kronecker_product_is_found_though_a_factor_is_nearly_diagonal(rng, correlations):
    A, B = (
        scipy.linalg.toeplitz(c ** np.arange(n))
        for c, n in zip(correlations, (24, 30), strict=True)
    )
    assert kronecker_shape(described_matrix(np.kron(A, B)), np.inf, rng)[:2] == (24, 30)


def test_a_metric_says_what_to_do_with_a_complex_vector():
    with pytest.raises(ks.InputError, match="real and the imaginary part"):
        ks.choose(np.eye(2)).metric.solve([1j, 1])


def test_no_kronecker_shape_is_seen_in_other_matrices(rng):
    for H in (random_spd(rng, 240), diffusion(24), np.eye(60), gaussian_kernel(rng, 240, 0.2, 1)):
        assert kronecker_shape(described_matrix(H), np.inf, rng) is None


@pytest.mark.parametrize(("length", "kind"), [(0.03, "sparse:"), (1.0, "diagonal+lowrank:")])
def test_a_rough_kernel_gets_a_frame_and_a_smooth_one_a_rank(rng, length, kind):
    H = gaussian_kernel(rng, 1500, length, 1e-3)
    choice = ks.choose(H, storage=100 * 1500, solves=3)
    assert choice.spec.startswith(kind)
    assert steps(H, choice.aspreconditioner()) < 60


@pytest.mark.parametrize("solves", [20, 10**6])
def test_a_trial_that_rounding_keeps_from_converging_ends(rng, solves, monkeypatch):
    K, products = gaussian_kernel(rng, 300, 0.08**0.5, 1e-10), []
    times = SPDMatrix.__matmul__
    monkeypatch.setattr(SPDMatrix, "__matmul__", lambda H, x: products.append(1) or times(H, x))
    assert ks.choose(K, solves=solves, storage=2400).storage <= 2400
    assert 0 < len(products) < 20 * len(K)


def test_a_trial_counts_what_cg_counts(rng):
    matrix = described_matrix(diffusion(25, contrast=1))
    request, jacobi = Request(matrix, 1, np.inf, 1e-8, 0, Budget()), ks.fit(matrix, "diagonal")
    trial, count = (
        Contender(request, Offer.of(jacobi, Prior(1)), jacobi),
        jacobi_steps(matrix.entries),
    )
    trial.run(12, 1, keep=False)
    assert trial.seen.low / 2 < count < 2 * trial.seen.high
    trial.run(1000, 1, keep=False)
    assert trial.seen.expected == pytest.approx(count, rel=0.1)


def test_it_takes_the_input_options_of_best(rng):
    A = rng.standard_normal((80, 30))
    H = A.T @ A + 0.5 * np.eye(30)
    for choice in (
        ks.choose(A, gram=True, shift=0.5, solves=100),
        ks.choose(np.triu(H), triangle=True, solves=100),
        ks.choose(aslinearoperator(A), gram=True, shift=0.5, diagonal=(A**2).sum(0), solves=100),
    ):
        np.testing.assert_allclose(choice.metric.toarray(), H, atol=1e-10)


@pytest.mark.parametrize("H", [[[3.0]], np.eye(2, dtype=int), sp.eye_array(5000)])
def test_trivial_matrices(H):
    H = H if sp.issparse(H) else np.array(H)
    for form in (H, aslinearoperator(H)):
        assert steps(H, ks.choose(form, solves=100).aspreconditioner()) == 1


def test_the_result_says_why_and_travels():
    choice = ks.choose(diffusion(30), solves=5, storage=6000)
    text = str(choice)
    assert max(map(len, text.splitlines())) <= 80
    assert f"Chose {choice.spec}: set-up and 5 solves" in " ".join(text.split())
    document = json.loads(json.dumps(choice.to_dict()))
    assert (document["spec"], document["storage"]) == (choice.spec, choice.metric.storage)
    assert str(pickle.loads(pickle.dumps(choice))) == text
    assert ks.condition(diffusion(30), choice.metric).proved


def laplacian(side):
    H = diffusion(side, contrast=10)
    return H - sp.diags_array(H.sum(axis=1))


@pytest.mark.parametrize(
    "H",
    [
        chain(300, 1.0),
        chain(3000, 1.99),
        -chain(50),
        laplacian(10),
        laplacian(70),
        sp.diags_array([1.0, 0.0, 2.0]),
        np.ones((40, 40)),
        np.array([[1.0, 2.0], [2.0, 1.0]]),
        np.array([[1.0, 0.5], [0.0, 1.0]]),
        np.array([[np.nan]]),
        np.ones((2, 3)),
        aslinearoperator(np.triu(np.ones((30, 30)))),
        aslinearoperator(chain(300, 1.0)),
        "file.mtx",
    ],
)
@pytest.mark.parametrize("storage", [None, 10_000])
def test_bad_matrices_get_the_errors_of_best(H, storage):
    with pytest.raises(ks.InputError) as expected:
        ks.best(H)
    with pytest.raises(ks.InputError) as raised:
        ks.choose(H, storage=storage)
    assert str(raised.value).split(". ")[0] == str(expected.value).split(". ")[0]


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("solves", [0, -1, 1.5, True, "3", np.inf]),
        ("storage", [0, -5, np.nan, "big", True]),
        ("rtol", [0, 1, None]),
        ("seed", [-1, 0.5]),
    ],
)
def test_bad_options_are_named(option, values):
    for value in values:
        with pytest.raises(ks.InputError, match=option):
            ks.choose(np.eye(3), **{option: value})


def test_diffusion_in_a_cube_gets_an_incomplete_factor():
    H = sp.kronsum(sp.kronsum(chain(30), chain(30)), chain(30), format="csr")
    choice = ks.choose(H)
    assert choice.spec == "incomplete"
    assert 4 * steps(H, choice.aspreconditioner()) < jacobi_steps(H)


def test_a_full_band_is_factored_in_place():
    H = chain(50_000, 2.001) @ chain(50_000, 2.001)
    choice = ks.choose(H)
    assert (choice.spec, choice.storage) == ("incomplete", 3 * 50_000 - 3)
    assert steps(H, choice.aspreconditioner()) == 1


@pytest.mark.parametrize("solves", [1, 20])
def test_a_product_is_not_taken_for_a_matrix_whose_scaling_spoils_it(rng, solves):
    line, scales = abs(chain(20, 4.0)), 10 ** rng.uniform(-2, 2, 400)
    H = np.kron(*[np.linalg.matrix_power(line.toarray(), 2)] * 2) * np.outer(scales, scales)
    choice = ks.choose(H, solves, storage=500)
    assert steps(H, choice.aspreconditioner()) <= jacobi_steps(H) + 1


def test_least_squares_keeps_a_metric_with_factors_where_multigrid_would_win():
    step = sp.eye_array(111, 110) - sp.eye_array(111, 110, k=-1)
    A = sp.vstack([sp.kron(step, sp.eye_array(110)), sp.kron(sp.eye_array(110), step)])
    assert ks.choose(A.T @ A, 10, 80_000).spec == "multigrid"
    assert ks.choose(A, 10, 60_000, gram=True).metric.inverse_factor().shape == (12_100, 12_100)


def test_one_low_mode_is_not_taken_for_a_hard_spectrum(rng):
    rows, columns = np.tile(np.arange(20_000), 3), rng.integers(20_000, size=60_000)
    W = sp.csr_array((np.ones(60_000), (rows, columns)))
    H = sp.csr_array(sp.diags_array((W + W.T).sum(axis=1) + 1e-6) - W - W.T)
    run = ConjugateGradients(H.__matmul__, rng.standard_normal(20_000), lambda r: r / H.diagonal())
    forecasts = []
    while run.reduction > 1e-8:
        run.step()
        forecasts.append(forecast(run, 1e-8, prior=5000).expected)
    assert run.steps / 3 < min(forecasts[12:]) < max(forecasts[12:]) < 3 * run.steps
