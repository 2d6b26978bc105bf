"""Specs, membership and geodesics at their edges."""

import json

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from support import random_spd
from zoo import EXP_SPECS, SIZE, family_of, random_member

import kappastar as ks
from kappastar.families import (
    Corrected,
    Diagonal,
    DiagonalLowRank,
    DirectSum,
    FamilyMetric,
    Kronecker,
    LowRank,
    LowRankMetric,
    as_metric,
    parse_family,
)
from kappastar.families.reading import family_from_data


@pytest.mark.parametrize("spec", ["scalar:12", *EXP_SPECS[1:]])
def test_a_spec_works_wherever_a_family_does(spec, rng):
    metric = random_member(rng, family_of(spec))
    for again in (
        FamilyMetric(spec, metric.frame),
        FamilyMetric.from_factors(spec, metric.factors),
        FamilyMetric.from_stacks(spec, metric.stacks),
        as_metric(spec, metric),
        as_metric(spec, metric.toarray()),
    ):
        assert again.family == metric.family
        assert again.toarray() == pytest.approx(metric.toarray())


@pytest.mark.parametrize(
    ("factor", "message"),
    [
        (np.linalg.cholesky([[2.0, 1.0], [1.0, 2.0]]), "not symmetric"),
        ([[2, 1j], [-1j, 2]], "complex"),
        ([[1, 0], [1]], "different lengths"),
    ],
)
def test_a_factor_that_is_no_real_symmetric_matrix_is_refused(factor, message):
    for spec, factors in ("full:2", factor), ("kron:3x2", (np.eye(3), factor)):
        with pytest.raises(ks.InputError, match=message):
            FamilyMetric.from_factors(spec, factors)


def test_a_factor_may_be_unsymmetric_by_rounding():
    G = FamilyMetric.from_factors("full", [[2e6, 1 + 1e-4], [1 - 1e-4, 2e-6]]).toarray()
    np.testing.assert_allclose(G, [[2e6, 1], [1, 2e-6]])


def test_a_spec_works_as_a_part_or_a_base():
    assert Kronecker("diagonal:3", 4).spec == "kron(diagonal:3,full:4)"
    assert DirectSum("kron:2x3", Diagonal(2)).spec == "sum(kron:2x3,diagonal:2)"
    assert Corrected("kron:2x3", 1).spec == "kron:2x3+lowrank:1"
    metric = LowRankMetric.from_factors("lowrank:1", (2, [[1], [0]], [3]))
    assert metric.toarray() == pytest.approx(np.diag([6, 2]))
    for unsized in lambda: Kronecker("diagonal", 4), lambda: FamilyMetric.from_factors("scalar", 2):
        with pytest.raises(ks.InputError, match="size"):
            unsized()


def test_corrections_have_one_name():
    assert type(parse_family("scalar+lowrank:2", 6)) is LowRank
    assert type(parse_family("diagonal:6 + lowrank:2", 6)) is DiagonalLowRank
    assert parse_family("block:2+lowrank:1+lowrank:2", 6).spec == "block:2+lowrank:3"
    assert Corrected(Diagonal(6), 2) == DiagonalLowRank(6, 2)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("sum(" * 400 + "full:48" + ")" * 400, "at most 64 deep"),
        ("kron(full:1," * 400 + "full:48" + ")" * 400, "at most 64 deep"),
        ("kron:48" + "x1" * 100, "at most 64 factors"),
        ("block:2" + "+lowrank:1" * 5000, "rank of at most 48"),
        ("block:2+lowrank", "cannot read"),
        ("+lowrank:2", "cannot read"),
        ("lowrank", "needs its rank"),
        ("sum(full:48+lowrank:1)", "cannot read"),
    ],
    ids=range(8),
)
def test_a_spec_past_a_limit_is_refused(spec, cause):
    with pytest.raises(ks.InputError, match=cause):
        parse_family(spec, 48)


@pytest.mark.parametrize(
    "spec", ["sum(" * 64 + "full:4" + ")" * 64, "kron:2x2" + "x1" * 62], ids=range(2)
)
def test_a_spec_at_a_limit_works(spec):
    family = parse_family(spec, 4)
    assert family_from_data(json.loads(json.dumps(family.to_data()))) == family
    assert ks.fit(2 * np.eye(4), family).toarray() == pytest.approx(2 * np.eye(4))


def test_stored_families_have_the_same_limits():
    one = nested = corrected = {"kind": "full", "size": 1}
    for _ in range(2000):
        nested = {"kind": "sum", "parts": [nested]}
        corrected = {"kind": "corrected", "base": corrected, "rank": 0}
    for data, cause in [
        (nested, "64 deep"),
        (corrected, "not a kind"),
        ({"kind": "kronecker", "parts": [one] * 101}, "64 factors"),
        ({"kind": "sum"}, "no field 'parts'"),
        ({"kind": "sum", "parts": 3}, "wrong type"),
    ]:
        with pytest.raises(ks.InputError, match=cause):
            family_from_data(data)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("spec", ["block:2", "kron:2x2"])
def test_membership_is_judged_in_the_metric_s_own_frame(spec, form):
    block, weak = np.array([[1, 1 - 1e-10], [1 - 1e-10, 1]]), np.array([[1, -1], [-1, 1]])
    G = np.kron(np.eye(2), block)
    assert as_metric(spec, form(G)).toarray() == pytest.approx(G)
    # Small beside the entries, but half of the smallest eigenvalue.
    with pytest.raises(ks.InputError, match="not in the family"):
        as_metric(spec, form(G + np.kron([[0, 2.5e-11], [2.5e-11, 0]], weak)))


@pytest.mark.parametrize(("dtype", "condition"), [("f8", 1e4), ("f4", 100)])
def test_the_rounding_of_a_product_is_no_reason_to_refuse_it(rng, dtype, condition):
    G = np.kron(random_spd(rng, 3, condition), random_spd(rng, 4, condition))
    assert as_metric("kron:3x4", G.astype(dtype)).toarray() == pytest.approx(G, abs=1e-4 * G.max())


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_geodesic_to_a_badly_scaled_member(rng, share):
    scales = np.array([1, 1e-6, 1e6])
    G = random_spd(rng, 3, 10) * np.outer(scales, scales)
    point = parse_family("full", 3).unit().towards(FamilyMetric.from_factors("full", G), share)
    with mpmath.workdps(80):
        values, vectors = mpmath.eigsy(mpmath.matrix(G.tolist()))
        exact = vectors * mpmath.diag([value**share for value in values]) * vectors.T
        T = mpmath.matrix(point.frame[0][0].tolist())
        assert mpmath.norm(T * exact * T.T - mpmath.eye(3)) < 1e-6


def test_reach_on_badly_scaled_rows():
    rng = np.random.default_rng(7)
    A, D = rng.normal(size=(6, 6)), 10 ** rng.uniform(-6, 6, 6)
    result = ks.reach((A @ A.T + np.eye(6)) * np.outer(D, D), "block:3", 100.0, tol=1e-6)
    assert result.verdict == "reachable"
    assert 0 < result.distance.lower <= result.distance.upper < np.inf


def test_any_basis_gives_one_matrix(rng, tmp_path):
    scaling, U, correction = (
        rng.uniform(1, 2, SIZE),
        rng.standard_normal((SIZE, 3)),
        np.r_[2, -0.01, 1],
    )
    metric = LowRankMetric("diagonal+lowrank:3", scaling, U, correction)
    T = (np.eye(SIZE) + U * correction @ U.T) * scaling
    G = np.linalg.inv(T.T @ T)
    D, V, values = metric.factors
    ks.io.write_metric(tmp_path / "G.npz", metric)
    for dense in (
        metric.toarray(),
        np.linalg.inv(metric.solve(np.eye(SIZE))),
        (np.eye(SIZE) + V * (values - 1) @ V.T) * np.sqrt(np.outer(D, D)),
        ks.io.read_metric(tmp_path / "G.npz").toarray(),
    ):
        assert scipy.linalg.eigvalsh(dense, G) == pytest.approx(1)
