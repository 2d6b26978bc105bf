"""An earlier answer saves steps, and changes nothing else."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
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
