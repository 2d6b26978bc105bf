"""`solve(prove=True)` and its certificate, held against solutions in exact fractions."""

import pickle
import zipfile
from collections import Counter
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sparse
from exact_systems import (
    FORMS,
    LONG,
    exact,
    flushing,
    holds,
    nearly_dependent,
    right_side,
    solved,
    system,
)
from scipy.sparse.linalg import aslinearoperator, cg, splu
from support import random_spd

import kappastar as ks
from kappastar.certificates import inverses
from kappastar.certificates.faithful import Reading
from kappastar.checker import rounding
from kappastar.cholesky import dense, multifrontal, simplicial
from kappastar.io.gallery import diffusion, fibre_sheet
from kappastar.linalg.matrix import described_matrix
from kappastar.runtime.budget import Budget
from kappastar.solving.proving import Prover

CASES = 4 + 40 * LONG
MESH, SHEET = diffusion(6, contrast=100.0), fibre_sheet(3)
BENDING = diffusion(60, contrast=1.0) @ diffusion(60, contrast=1.0)


def case(form, seed):
    """The first is tame. The others have κ up to 1e15, bad scaling and extreme magnitudes."""
    rng = np.random.default_rng([seed, FORMS.index(form)])
    wild = rng.uniform([0, 0, -90, -150], [15, 30, 90, 150]) if seed else [4, 0, 0, 0]
    kappa, spread, size, load = 10.0 ** np.array(wild)
    A, rows, options = system(rng, form, kappa, spread if seed % 2 else 1.0, size)
    return A, right_side(rng, rows, load), 10 ** rng.uniform(-13, -2), options


def proved_cases(form, count, mode=nullcontext):
    for seed in range(count):
        A, b, rtol, options = case(form, seed)
        try:
            with mode():
                solution = ks.solve(A, b, rtol, prove=True, **options)
        except (ks.InputError, ks.NotConverged):
            assert seed
            continue
        if solution.proved:
            assert solution.error <= rtol
            yield A, b, options, solution
        else:
            assert seed
            assert "There is no proof" in solution.remarks[-1]


@pytest.mark.parametrize("form", FORMS)
def test_what_is_proved_is_true(form):
    for A, b, options, solution in proved_cases(form, CASES):
        assert holds(A, b, solution.x, options, solution.certificate)
        verified = ks.verify(A, solution.certificate)
        assert verified.error == solution.error
        assert np.array_equal(verified.x, solution.x)
        assert np.array_equal(verified.b, b)


@pytest.mark.parametrize("form", FORMS)
def test_it_is_true_with_subnormal_numbers_flushed(form):
    for A, b, options, solution in proved_cases(form, CASES // 2, flushing):
        assert holds(A, b, solution.x, options, solution.certificate)


def test_without_the_allowances_a_claim_is_false(monkeypatch, rng):
    monkeypatch.setattr(rounding, "ONE_ROUNDING", 0.0)
    for method in (dense, simplicial):
        monkeypatch.setattr(method, "rounding_weights", lambda weights, terms: 0 * weights)
    monkeypatch.setattr("kappastar.checker.solution._SPARE", 1.0)
    A, b = sparse.diags_array(rng.uniform(1, 2, 10)), rng.standard_normal((10, 30))
    solution = ks.solve(A, b, prove=True, x0=b / A.diagonal()[:, None] * (1 + 1e-9))
    assert not holds(A, b, solution.x, {}, solution.certificate)


# Edited certificates


def edited(certificate, **changes):
    arrays = {name: changes.pop(name, array) for name, array in certificate.arrays.items()}
    return ks.Certificate(certificate.header | changes, arrays)


def with_entry(array, index, value):
    changed = array.copy()
    changed[index] = value
    return changed


@pytest.fixture(scope="module", params=["dominance", "floor"])
def sharp(request):
    """H, b, x*, and the certificate of an x whose error is about 1e-7."""
    H = MESH if request.param == "dominance" else SHEET
    b = np.random.default_rng(0).standard_normal(H.shape[0])
    truth = solved(exact(H), exact(b))
    x0 = truth.astype(float) * (1 + 1e-7 * np.cos(np.arange(len(b))))
    certificate = ks.solve(H, b, 1e-2, x0=x0, prove=True).certificate
    assert certificate.header["proof"] == request.param
    assert np.array_equal(certificate.arrays["x"], x0)
    return H, b, truth, certificate


def test_a_claim_just_past_the_truth_is_refused(sharp):
    H, b, truth, certificate = sharp
    x, bounds = certificate.arrays["x"], certificate.arrays["bounds"]
    errors = abs(exact(x) - truth)
    assert bounds.max() < 1.3 * errors.max()
    lies = [{"claim": {"error": np.nextafter(float(errors.max() / Fraction(abs(x).max())), 0)}}]
    for i in range(0, len(x), 5):
        away = 1 if x[i] > truth[i] else -1
        lies.append({"bounds": with_entry(bounds, i, np.nextafter(float(errors[i]), 0))})
        beyond = np.nextafter(float(truth[i] + away * Fraction(bounds[i])), away * np.inf)
        lies.append({"x": with_entry(x, i, beyond)})
        # The same x, and an e that hides the move.
        lies.append(lies[-1] | {"correction": np.zeros(len(x))})
        response = splu(H.tocsc()).solve(np.eye(len(x))[i])[i]
        step = -away * 1.001 * (bounds[i] - float(errors[i])) / response
        lies.append({"b": with_entry(b, i, b[i] + step + np.sign(step) * np.spacing(abs(b[i])))})
    for lie in lies:
        false = edited(certificate, **lie)
        with pytest.raises(ks.ProofError, match="proves only"):
            ks.verify(H, false)
    assert not holds(H, false.arrays["b"], x, {}, false)


def test_damaged_evidence_or_another_matrix_is_refused(sharp):
    H, _, _, certificate = sharp
    name = {"dominance": "weights", "floor": "floor"}[certificate.header["proof"]]
    v, D = certificate.arrays[name], H.diagonal()
    damaged = [with_entry(v, 3, value) for value in (0, -v[3], np.nan, np.inf, 1e300)]
    damaged += [
        v[1:],
        v.astype(np.float32),
        0.9 * D if name == "floor" else v[::-1] ** 9,
        1e-320 * v,
    ]
    lies = [{name: each} for each in damaged]
    lies += [
        {"shift": 1e-3},
        {"gram": True},
        {"least_squares": True},
        {"nullspace": {"dimension": 1}},
    ]
    lies += [{"proof": "floor" if name == "weights" else "dominance"}, {"proof": "trust"}]
    lies += [{"claim": {}}, {"claim": {"error": float("nan")}}, {"kind": "threshold"}]
    for key in ("x", "b", "bounds", "correction"):
        array = certificate.arrays[key]
        lies += [
            {key: each} for each in (array[1:], array[:, None], array + 0j, array * np.nan, None)
        ]
    for lie in lies:
        with pytest.raises(ks.ProofError):
            ks.verify(H, edited(certificate, **lie))
    for other in (H * (1 + 1e-6), H[1:, 1:], -H, [H, H], aslinearoperator(H)):
        with pytest.raises(ks.ProofError):
            ks.verify(other, certificate)


def test_a_null_space_must_be_whole_null_and_pinned():
    A, b, _, options = case("components", 0)
    certificate = ks.solve(A, b, prove=True, **options).certificate
    pins, values = certificate.arrays["pins"], certificate.arrays["pin_values"]
    labels = certificate.arrays["null_labels"]
    merged = {"nullspace": {"dimension": 6}, "null_labels": np.minimum(labels, 6)}
    for lie in (
        {"pins": with_entry(pins, 0, pins[1])},
        {"pin_values": -values},
        {"null_labels": np.roll(labels, 1)},
        {"nullspace": {"dimension": 7, "oblique": True}},
        merged | {"pins": pins[:6], "pin_values": values[:6]},
        merged,
    ):
        with pytest.raises(ks.ProofError):
            ks.verify(A, edited(certificate, **lie))


def test_no_damaged_byte_in_an_array_gives_a_raw_error(sharp, tmp_path):
    H, _, _, certificate = sharp
    certificate.save(path := tmp_path / "x.npz")
    assert ks.verify(H, path).error == certificate.header["claim"]["error"]
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for position in range(0, 72, 1 if LONG else 3):
        for byte in b"\0(9'":
            whole = members[member := ("x.npy", "header.npy")[position % 2]]
            damaged = whole[:position] + bytes([byte]) + whole[position + 1 :]
            with zipfile.ZipFile(path, "w") as archive:
                for name, content in (members | {member: damaged}).items():
                    archive.writestr(name, content)
            if damaged != whole:
                with pytest.raises(ks.ProofError):
                    ks.verify(H, path)


def test_a_certificate_of_a_solution_is_no_start_for_best(sharp):
    H, _, _, certificate = sharp
    assert "solution certificate" in repr(certificate)
    with pytest.raises(ks.InputError, match="of a solution"):
        ks.best(H, start=certificate)


# The routes


@pytest.fixture
def factorisations(monkeypatch):
    seen = Counter()
    for method in (dense.Dense, simplicial.Simplicial, multifrontal.Multifrontal):
        for name in ("inertia", "factor"):
            original = getattr(method, name)

            def counted(*arguments, name=name, original=original, **options):
                seen[name] += 1
                return original(*arguments, **options)

            monkeypatch.setattr(method, name, counted)
    return seen


@pytest.mark.parametrize("H", [SHEET, SHEET.toarray(), BENDING], ids=["small", "dense", "fronts"])
def test_one_factorisation_proves_and_solves_every_time(H, factorisations, rng):
    solver = ks.Solver(H, prove=True)
    for _ in range(2):
        solution = solver.solve(rng.standard_normal(H.shape[0]))
        assert solution.proved
    assert factorisations == {"inertia": 1}
    assert ks.verify(H, solution.certificate).proof == "floor"


@pytest.mark.parametrize("H", [diffusion(12, contrast=10.0), fibre_sheet(8, anisotropy=3.0)])
def test_jacobi_finds_as_good_a_proof(H, factorisations, rng):
    b = rng.standard_normal(H.shape[0])
    solution = ks.solve(H, b, 1e-6, prove=True, storage=len(b))
    assert solution.spec == "diagonal"
    assert factorisations["inertia"] == (solution.certificate.header["proof"] == "floor")
    errors = abs(solution.x - splu(H.tocsc()).solve(b))
    assert (errors <= solution.bounds).all()
    assert solution.bounds.max() < 10 * errors.max()


def test_dominance_needs_no_balanced_signs(factorisations, rng):
    H = sparse.diags_array([1.0, 1, 5, 1, 1], offsets=range(-2, 3), shape=(60, 60))
    assert (
        ks.solve(H, rng.standard_normal(60), prove=True).certificate.header["proof"] == "dominance"
    )
    assert not factorisations["inertia"]


def test_a_start_that_is_too_far_off_is_improved_and_measured(rng):
    H, b = diffusion(20, contrast=1e6), rng.standard_normal(400)
    theirs, truth = cg(H, b, maxiter=50)[0], splu(H.tocsc()).solve(b)
    solution = ks.solve(H, b, x0=theirs, prove=True)
    assert solution.proved
    assert f"by {abs(theirs - truth).max() / abs(truth).max():.3g} of" in str(solution)


def test_an_x_that_the_solver_overrates_is_mended(rng):
    b = rng.standard_normal(36)
    honest = ks.solve(MESH, b)
    boastful = type(honest)(**vars(honest) | {"x": honest.x * 1.01})
    matrix = described_matrix(MESH)
    solution = Prover(matrix, 1e-8, np.inf, Reading()).proved(boastful, b, None, None, Budget())
    assert abs(solution.x - honest.x).max() < 1e-8 * abs(honest.x).max()
    assert solution.proved
    assert solution.residual == pytest.approx(
        np.linalg.norm(b - MESH @ solution.x) / np.linalg.norm(b), abs=1e-12
    )


def test_the_last_digits_can_be_proved(rng):
    H, b = random_spd(rng, 12, 1e9), rng.standard_normal(12)
    solution = ks.solve(H, b, 1e-15, prove=True)
    assert solution.error <= 1e-15
    assert holds(H, b, solution.x, {}, solution.certificate)


@pytest.mark.parametrize("H", [MESH, SHEET])
def test_a_zero_column_is_exact(H):
    b = np.outer(np.ones(H.shape[0]), [0, 1])
    solution = ks.solve(H, b, prove=True)
    assert not ks.verify(H, solution.certificate).bounds[:, 0].any()
    assert ks.verify(H, ks.solve(H, b[:, 0], prove=True).certificate).error == 0


@pytest.mark.parametrize(
    ("H", "b", "options", "cause"),
    [
        (aslinearoperator(MESH), np.ones(36), {}, "an operator"),
        (nearly_dependent(), np.ones(2), {"gram": True}, "rounding hides"),
        (np.eye(2), [2**53 + 1, 0.5], {}, "b changed"),
        (np.eye(2), np.array([2**53 + 1, 0]), {}, "b changed"),
        (np.eye(2), list(np.array([2**53 + 1, 1])), {}, "b changed"),
        ([[2.0**54]], [1], {"shift": -(2**53 + 1)}, "shift changed"),
        (np.eye(2), [Fraction(1, 3), 0], {}, "b changed"),
        (3 * np.eye(3) - 1, np.ones(3), {"nullspace": "constant"}, "absolute error"),
    ],
)
def test_without_a_proof_it_says_why(H, b, options, cause):
    solution = ks.solve(H, b, prove=True, **options)
    assert (solution.proved, solution.bounds, solution.certificate) == (False, None, None)
    assert cause in solution.remarks[-1]
    assert "(an estimate)" in str(solution)


def test_a_factor_that_will_not_fit_leaves_an_estimate(monkeypatch):
    monkeypatch.setattr(inverses, "analysed", lambda *_, **__: None)
    assert "would not fit" in ks.solve(SHEET, np.ones(18), prove=True).remarks[-1]


def test_an_indefinite_matrix_is_still_refused():
    with pytest.raises(ks.InputError, match="indefinite"):
        ks.solve([[1.0, 2], [2, 1]], [1, 1], prove=True)


@pytest.mark.parametrize("form", ["dense", "laplacian", "components", "least squares"])
def test_a_solver_proves_of_the_matrix_that_it_was_last_given(form):
    A, b, _, options = case(form, 0)
    solver = ks.Solver(mine := A.copy(), prove=True, **options)
    for scale in (1, 3):
        mine *= 5  # which the solver must not see
        ks.verify(scale * A, solver.solve(b).certificate)
        solver.update(mine := 3 * A)


@pytest.mark.parametrize("name", ["dominance", "floor"])
def test_a_stored_certificate_still_verifies(name):
    H = 2 * np.eye(30) - np.eye(30, k=1) - np.eye(30, k=-1)
    if name == "dominance":
        H[0, 0] = H[-1, -1] = 1
    path = Path(__file__).parents[1] / "certificates" / "solutions3" / f"{name}.npz"
    verified = ks.verify(H if name == "dominance" else H @ H, path)
    assert (verified.proof, verified.nullity) == (name, name == "dominance")
    assert verified.error < 1e-8


@pytest.mark.parametrize("form", ["laplacian", "null basis"])
def test_editing_one_certificate_does_not_reach_the_next(form):
    A, b, _, options = case(form, 0)
    solver = ks.Solver(A, prove=True, **options)
    first = solver.solve(b).certificate
    for array in first.arrays.values():
        array *= 0
    first.header.get("nullspace", {}).clear()
    solution = solver.solve(b)
    assert holds(A, b, solution.x, options, solution.certificate)
    ks.verify(A, solution.certificate)


def test_entries_that_were_lost_in_reading_get_no_proof():
    H = np.float32([[2e-38, 1e-38], [1e-38, 2e-38]])
    certificate = ks.solve(H, [1, 1], prove=True).certificate
    with flushing():
        solver = ks.Solver(H, prove=True)
        with pytest.raises(ks.InputError, match="H changed"):
            ks.verify(H, certificate)
    assert "H changed" in pickle.loads(pickle.dumps(solver)).solve([1, 1]).remarks[-1]
    solver.update(H)
    assert solver.solve([1, 1]).proved


@pytest.mark.parametrize(
    ("H", "options", "words"),
    [
        (np.float32([[1, 0.999], [0.99905, 1]]), {}, "(H + Hᵀ)/2"),
        (sparse.coo_array(([1, 1, 1e-3], ([0, 1, 1], [0, 1, 1]))), {}, "repeats some entries"),
        ([[1.0, -1], [-1, 1]], {"nullspace": "constant"}, "null basis"),
    ],
)
def test_it_is_said_what_the_matrix_stands_for(H, options, words):
    solution = ks.solve(H, [1, 2], prove=True, **options)
    assert words in " ".join(solution.remarks)
    assert words in str(ks.verify(H, solution.certificate))
    assert words not in str(ks.verify(SHEET, ks.solve(SHEET, np.ones(18), prove=True).certificate))
