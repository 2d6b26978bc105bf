"""An earlier answer saves steps, and changes nothing else."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator
from support import random_spd

import kappastar as ks
from kappastar.cli import main


def drifting(rng, size, change=2e-3):
    """AᵀA for a sparse A, before and after each entry of A moves a little."""
    A = sp.random_array(
        (2 * size, size), density=3 / size, rng=rng, data_sampler=rng.normal
    ).tocsr()
    B = A.copy()
    B.data *= 1 + change * rng.standard_normal(A.nnz)
    return (M.T @ M + 0.01 * sp.eye_array(size) for M in (A, B))


@pytest.mark.parametrize(
    ("spec", "size", "tol"),
    [
        ("diagonal", 60, 1e-2),
        ("diagonal", 400, 1e-2),
        ("block:3", 600, 1e-2),
        ("kron:6x8", 48, 1e-2),
        ("lowrank:3", 400, 1e-4),
    ],
)
def test_a_matrix_that_has_changed_a_little_takes_half_the_steps(rng, spec, size, tol):
    before, after = drifting(rng, size)
    cold = ks.best(after, spec, tol=tol)
    warm = ks.best(after, spec, tol=tol, start=ks.best(before, spec, tol=tol))
    assert warm.status == cold.status == "converged"
    assert max(warm.lower, cold.lower) <= min(warm.upper, cold.upper)
    assert warm.iterations <= cold.iterations / 2


@pytest.mark.parametrize("size", [30, 300])
@pytest.mark.parametrize("spec", ["diagonal", "block:3", "cluster:4", "lowrank:2", "sparse:2"])
def test_an_unrelated_start_changes_no_answer(rng, spec, size):
    (H, _), other = drifting(rng, size), 1e20 * random_spd(rng, size)
    earlier, cold = ks.best(other, spec, tol=0.5), ks.best(H, spec)
    for start in (earlier, earlier.metric):
        warm = ks.best(H, spec, start=start)
        assert warm.status == cold.status
        assert warm.upper == pytest.approx(cold.upper, rel=0.01)


def test_a_start_outside_the_family_is_refused(rng):
    H = random_spd(rng, 6)
    assert ks.best(H, "block:3", start=H.diagonal()).proved
    for spec, start, cause in [
        ("diagonal", ks.best(H, "block:3"), "not in the family"),
        ("lowrank:1", ks.best(H), "must be a lowrank:1 metric"),
        ("diagonal", ks.best(np.eye(3)), "has size 3"),
    ]:
        with pytest.raises(ks.InputError, match=cause):
            ks.best(H, spec, start=start)


@pytest.mark.parametrize("saving", ["--out", "--metric"])
def test_the_command_starts_from_a_certificate_or_a_metric(
    rng, tmp_path, monkeypatch, capsys, saving
):
    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("H.mtx", random_spd(rng, 12))
    command = ["best", "H.mtx", "--family", "block:3", "--json"]
    steps = []
    for option in (saving, "--start"):
        assert main([*command, option, "earlier.npz"]) == 0
        steps.append(json.loads(capsys.readouterr().out)["iterations"])
    assert steps[1] < steps[0]


def questions(rng):
    H, other = random_spd(rng, 12), random_spd(rng, 12)
    grid, centre = ks.io.gallery.diffusion(6), np.eye(12) - 1 / 12
    return {
        "pair": (H, "block:3", {}),
        "cut": (H, "kron:3x4", {"shift": 0.5}),
        "ritz": (grid, "lowrank:2", {}),
        "fit": (grid, "cholesky", {}),
        "dominance": (ks.io.gallery.diffusion(12), "diagonal", {}),
        "singular": (centre @ H @ centre, "diagonal", {"nullspace": np.ones(12)}),
        "several": ([H, other], "diagonal", {}),
        "list of one": ([H], "diagonal", {}),
        "operator": (aslinearoperator(H), "diagonal", {}),
    }


@pytest.mark.parametrize("name", questions(np.random.default_rng(0)))
def test_an_answer_is_never_worse_than_a_start_that_proves_the_matrix(rng, name):
    H, spec, options = questions(rng)[name]
    start = ks.best(H, spec, tol=1e-6, **options).certificate
    late = {"time_limit": 1e-9}
    for limits in ({"tol": 0.5}, {"prove": False}, late, late | {"prove": False}):
        found = ks.best(H, spec, start=start, **options, **limits)
        verified = ks.verify(H, found.certificate)
        assert start.lower <= verified.lower <= verified.upper <= start.upper
        assert found.upper == verified.upper or name == "operator"


def test_without_proofs_a_proved_start_is_still_improved_and_still_proved(rng):
    H = random_spd(rng, 12)
    rough = ks.best(H, tol=1.0)
    found = ks.best(H, tol=1e-6, start=rough, prove=False)
    assert ks.verify(H, found.certificate).upper <= found.lower * (1 + 1e-6) < rough.upper


@pytest.mark.parametrize("claim", [{"lower": 1e6}, {"upper": 1.5}, {}])
@pytest.mark.parametrize("shift", [0.0, 1.0, -0.5])
def test_no_claim_of_a_start_is_taken_on_trust(claim, shift):
    H = np.array([[2.0, 1], [1, 2]])
    start = ks.best(H, tol=1e-9).certificate
    start.header["claim"] |= claim
    found = ks.best(H, start=start, shift=shift)
    assert found.lower <= (3 + shift) / (1 + shift) <= found.upper <= 1.01 * found.lower
    ks.verify(H, found.certificate)


@pytest.mark.parametrize("more", [[], ["--no-proof"]])
def test_the_command_keeps_the_better_proof_in_its_file(rng, tmp_path, monkeypatch, more):
    monkeypatch.chdir(tmp_path)
    np.save("H.npy", H := random_spd(rng, 12))
    command = ["best", "H.npy", "--family", "block:3", "--out", "p.npz"]
    assert main([*command, "--tol", "1e-6"]) == 0
    before = ks.verify(H, "p.npz")
    assert main([*command, "--start", "p.npz", *more]) == 0
    after = ks.verify(H, "p.npz")
    assert before.lower <= after.lower <= after.upper <= before.upper


@pytest.mark.parametrize("spec", ["diagonal", "block:2", "kron:2x3"])
@pytest.mark.parametrize("ratio", [1e-70, 1e70, 1e-140, 1e140])
def test_a_start_may_be_in_any_units(rng, spec, ratio):
    H = random_spd(rng, 6)
    earlier = ks.best(H / ratio, spec)
    for start in (earlier, earlier.metric):
        found = ks.best(H * ratio, spec, start=start)
        assert found.status == "converged"
        assert found.lower <= earlier.upper
        assert earlier.lower <= found.upper


def test_a_start_leaves_its_null_space_behind():
    start = ks.fit(3 * np.eye(3) - 1, "diagonal", nullspace="constant")
    reached = ks.reach(np.eye(3) + 1, "diagonal", 100, start=start).metric
    np.testing.assert_allclose(reached.aspreconditioner() @ (reached @ np.ones(3)), 1)


def test_the_name_of_a_proof_leads_to_the_function_that_reads_it():
    with pytest.raises(ks.InputError, match="load_certificate"):
        ks.best(np.eye(2), start="proof.npz")
