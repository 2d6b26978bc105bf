"""Writing files: whole or not at all, and metrics that can be read back."""

import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from support import random_spd

from kappastar.errors import InputError
from kappastar.families import LowRankMetric, parse_family
from kappastar.families.exp import baseline
from kappastar.io import atomic_path, check_writable, read_matrix, read_metric, write_metric
from kappastar.io.metrics import check_metric_path

SPECS = [
    "scalar",
    "diagonal",
    "full",
    "block:5",
    "kron:3x4",
    "kron-diag:3x4",
    "sum(kron:2x3,diagonal:6)",
    "lowrank:2",
    "diagonal+lowrank:2",
]


def test_success_replaces_the_target_through_a_link_and_keeps_its_mode(write, tmp_path):
    target = write("old")
    target.chmod(0o640)
    (tmp_path / "link.txt").symlink_to(target)
    with atomic_path(tmp_path / "link.txt") as scratch:
        scratch.write_text("new")
        assert (scratch.suffix, target.read_text()) == (".txt", "old")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), InputError)],
)
def test_failure_leaves_the_target_as_it_was(write, tmp_path, failure, raised):
    def write_half():
        with atomic_path(target) as scratch:
            scratch.write_text("ne")
            raise failure

    target = write("old")
    with pytest.raises(raised):
        write_half()
    assert target.read_text() == "old"
    assert list(tmp_path.iterdir()) == [target]


def test_check_writable(tmp_path):
    check_writable(tmp_path / "new.npz")
    assert not list(tmp_path.iterdir())
    for name, cause in [("absent/x.npz", "no folder"), (".", "a folder"), ("x" * 300, "too long")]:
        with pytest.raises(InputError, match=cause):
            check_writable(tmp_path / name)


def some_metric(spec, rng):
    family = parse_family(spec, 12)
    if "lowrank" not in spec:
        return baseline(family, random_spd(rng, 12))
    diagonal = rng.uniform(1, 9, 12 if "diagonal" in spec else 1)
    basis = np.linalg.qr(rng.standard_normal((12, 2)))[0]
    return LowRankMetric.from_factors(family, (diagonal, basis, [0.1, 7]))


@pytest.mark.parametrize("spec", SPECS)
def test_a_metric_comes_back(tmp_path, rng, spec):
    metric = some_metric(spec, rng)
    write_metric(tmp_path / "G.npz", metric)
    again = read_metric(tmp_path / "G.npz")
    assert again.family == metric.family
    np.testing.assert_allclose(again.toarray(), metric.toarray(), atol=1e-12)

    write_metric(tmp_path / "G.mtx", metric)
    for read in partial(scipy.io.mmread, spmatrix=False), read_metric:
        np.testing.assert_allclose(read(tmp_path / "G.mtx") @ np.eye(12), metric, atol=1e-12)


def test_a_vector_stands_for_a_diagonal_metric(write):
    assert read_metric(write("2\n3\n")).toarray().tolist() == [[2, 0], [0, 3]]


def test_the_factors_are_what_the_manual_says(tmp_path, rng):
    metric = some_metric("kron:3x4", rng)
    write_metric(tmp_path / "G.npz", metric)
    with np.load(tmp_path / "G.npz") as stored:
        G = np.kron(stored["factor_0"][0], stored["factor_1"][0])
    np.testing.assert_allclose(G, metric.toarray(), atol=1e-12)
    with pytest.raises(InputError, match="metric's factors"):
        read_matrix(tmp_path / "G.npz")


@pytest.mark.parametrize(
    ("spec", "changes", "cause"),
    [
        ("diagonal", {"kappastar_metric": 0}, "version 0"),
        ("diagonal", {"family": "{"}, "damaged"),
        ("diagonal", {"factor_0": np.ones((11, 1, 1))}, "shape"),
        ("diagonal", {"factor_0": -np.ones((12, 1, 1))}, "not positive definite"),
        ("lowrank:2", {"values": [1, -1]}, "positive"),
        ("lowrank:2", {"basis": np.ones((12, 2))}, "orthonormal"),
    ],
)
def test_a_spoilt_metric_is_refused(tmp_path, rng, spec, changes, cause):
    write_metric(tmp_path / "G.npz", some_metric(spec, rng))
    with np.load(tmp_path / "G.npz") as stored:
        np.savez(tmp_path / "bad.npz", **dict(stored) | changes)
    with pytest.raises(InputError, match=cause):
        read_metric(tmp_path / "bad.npz")


def test_a_huge_dense_file_is_refused_before_there_is_a_metric(tmp_path):
    for spec in "kron:100x100", "lowrank:1", "full":
        with pytest.raises(InputError, match=r"50,005,000 entries.*\.npz"):
            check_metric_path(tmp_path / "G.mtx", parse_family(spec, 10_000))
        check_metric_path(tmp_path / "G.npz", parse_family(spec, 10_000))
    check_metric_path(tmp_path / "G.mtx", parse_family("block:100", 10_000))
    with pytest.raises(InputError, match=r"end the name in \.mtx"):
        check_metric_path(tmp_path / "G.csv", parse_family("diagonal", 3))


def test_an_overlong_name_is_refused_where_pathlib_hides_the_error(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "exists", os.path.exists)  # as from Python 3.14
    with pytest.raises(InputError, match="cannot write"):
        check_writable(tmp_path / ("x" * 300))
