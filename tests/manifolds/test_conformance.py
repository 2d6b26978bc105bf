"""Laws that every manifold obeys. Add a new manifold to SPACES."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import random_spd

from kappastar import manifolds
from kappastar.errors import InputError
from kappastar.manifolds import SPD, Euclidean, FamilyManifold, Hyperbolic, Manifold, Sphere
from kappastar.online.losses import Loss, magnitude, spectral_loss

FAMILIES = [
    ("scalar", 3),
    ("diagonal", 1),
    ("diagonal", 4),
    ("full", 3),
    ("block:2", 5),
    ("block:[0,2],[1,3,4]", 5),
    ("kron:2x3", 6),
    ("kron:2x1x2", 4),
    ("kron-diag:2x3", 6),
    ("sum(kron:2x2,diagonal:2)", 6),
    ("kron(block:1,2,sum(kron:2x2,scalar:2))", 18),
]
SPACES = [
    *(kind(n) for kind in (Euclidean, Hyperbolic, Sphere, SPD) for n in (1, 2, 5)),
    SPD(17),
    *(FamilyManifold(*family) for family in FAMILIES),
]


@pytest.fixture(params=SPACES, ids=repr)
def space(request):
    return request.param


def points(space, rng, count, spread=1.5):
    # On a sphere, near enough that geodesics of twice their distance are still shortest.
    origin, spread = space.origin, min(spread, space.convexity_radius / 2)
    return [
        space.exp(origin, rng.uniform(0.2, spread) * space.random_direction(origin, rng))
        for _ in range(count)
    ]


def test_every_exported_manifold_is_covered():
    exported = {getattr(manifolds, name) for name in manifolds.__all__}
    assert {kind for kind in exported if not kind.__abstractmethods__} == set(map(type, SPACES))


def test_exp_and_log_are_inverse(space, rng):
    x, y = points(space, rng, 2)
    v = space.log(x, y)
    assert_allclose(space.exp(x, v), y, atol=1e-12)
    assert space.norm(x, v) == pytest.approx(space.dist(x, y))
    assert space.dist(y, x) == pytest.approx(space.dist(x, y))
    assert_allclose(space.check_point(y), y, atol=1e-13)
    assert_allclose(space.check_tangent(x, v), v, atol=1e-13)


def test_a_batch_agrees_with_its_points(space, rng):
    *xs, y = points(space, rng, 3)
    vs, times = np.array([space.log(x, y) for x in xs]), np.array([0.3, 1])
    assert_allclose(space.exp_each(np.array(xs), vs), [y, y], atol=1e-12)
    ends = [space.geodesic(xs[0], y, 0.3), y]
    assert_allclose(space.geodesic_each(np.array(xs), y, times), ends, atol=1e-12)
    if isinstance(space, manifolds.MatrixManifold):
        loss = spectral_loss(space, random_spd(rng, space.size, 10), magnitude)
        plain = Loss(loss.value, loss.gradient)._slopes(space, np.array(xs))
        for batched, looped in zip(loss._slopes(space, np.array(xs)), plain, strict=True):
            assert_allclose(batched, looped, atol=1e-12)
        assert_allclose(loss._values(np.array(xs)), plain[0])


@pytest.mark.parametrize("method", ["dist", "log"])
@pytest.mark.parametrize("flaw", [np.nan, -1])
def test_a_matrix_that_is_not_definite_is_named(method, flaw):
    with pytest.raises(InputError, match="not positive definite"):
        getattr(SPD(2), method)(np.eye(2), flaw * np.eye(2))


def test_coincident_points(space, rng):
    (x,) = points(space, rng, 1)
    v = space.random_direction(x, rng)
    assert space.dist(x, x) < 1e-14
    assert_allclose(space.log(x, x), 0, atol=1e-14)
    assert_allclose(space.exp(x, 0 * v), x, atol=1e-14)
    assert_allclose(space.transport(x, x, v), v, atol=1e-14)


def test_geodesics_have_constant_speed(space, rng):
    x, y = points(space, rng, 2)
    for t in (0.3, 1.4, -0.5):
        z = space.geodesic(x, y, t)
        assert space.dist(x, z) == pytest.approx(abs(t) * space.dist(x, y))
        assert space.dist(z, y) == pytest.approx(abs(1 - t) * space.dist(x, y))


def test_coordinates_are_orthonormal(space, rng):
    (x,) = points(space, rng, 1)
    c = rng.standard_normal(space.dim)
    v = space.tangent(x, c)
    assert_allclose(space.coordinates(x, v), c, atol=1e-13)
    assert space.dist(x, space.exp(x, 0.1 * v)) == pytest.approx(0.1 * np.linalg.norm(c))


def test_transport_is_parallel(space, rng):
    """In a symmetric space it is the derivative of the reflection in the midpoint, negated."""
    x, y = points(space, rng, 2)
    v = space.random_direction(x, rng)
    reflected = space.geodesic(space.exp(x, v), space.geodesic(x, y, 0.5), 2)
    assert_allclose(space.transport(x, y, v), -space.log(y, reflected), atol=1e-11)
    assert_allclose(space.transport(x, y, space.log(x, y)), -space.log(y, x), atol=1e-12)
    assert space.norm(y, space.transport(x, y, v)) == pytest.approx(1)


def test_triangles_obey_the_curvature_bounds(space, rng):
    k = math.sqrt(abs(space.curvature))
    for _ in range(15):
        x, y, z = points(space, rng, 3, spread=3)
        b, c, a = space.dist(x, y), space.dist(x, z), space.dist(y, z)
        pairing = space.inner(x, space.log(x, y), space.log(x, z))
        flat = b**2 + c**2 - 2 * pairing
        assert (flat - a**2 if space.curvature > 0 else a**2 - flat) >= -1e-10
        if space.curvature > 0:
            bent = math.cos(b) * math.cos(c) + math.sin(b) * math.sin(c) * pairing / (b * c)
            slack = math.cos(a) - bent
        elif k:
            bent = math.cosh(k * b) * math.cosh(k * c)
            bent -= math.sinh(k * b) * math.sinh(k * c) * pairing / (b * c)
            slack = bent - math.cosh(k * a)
        else:
            slack = flat - a**2
        assert slack >= -1e-9
        assert slack <= 1e-9 or not space.constant_curvature


def test_directions_are_uniform(space, rng):
    (x,) = points(space, rng, 1)
    probe = space.random_direction(x, rng)
    cosines = np.array([space.inner(x, probe, space.random_direction(x, rng)) for _ in range(300)])
    assert space.norm(x, probe) == pytest.approx(1)
    assert abs(cosines.mean()) < 4 / math.sqrt(300 * space.dim)
    assert space.dim * (cosines**2).mean() == pytest.approx(1, abs=0.3)


def test_pairing_gradient(space, rng):
    x, z = points(space, rng, 2)
    g, u = 3 * space.random_direction(x, rng), space.random_direction(z, rng)
    ahead, behind = (space.inner(x, g, space.log(x, space.exp(z, h * u))) for h in (1e-5, -1e-5))
    for method in (type(space).pairing_gradient, Manifold.pairing_gradient):
        slope = space.inner(z, method(space, x, g, z), u)
        assert slope == pytest.approx((ahead - behind) / 2e-5, abs=1e-7)


def test_bad_arrays_are_refused(space):
    for bad, cause in [
        (space.origin * np.nan, "NaN"),
        (space.origin[None], "shape"),
        (space.origin + 0j, "real"),
        ([[1], [1, 2]], "ragged"),
        (np.ma.array(space.origin, mask=True), "masked"),
    ]:
        with pytest.raises(InputError, match=cause):
            space.check_point(bad)
        with pytest.raises(InputError, match=cause):
            space.check_tangent(space.origin, bad)


def test_pickles_as_an_equal_space(space):
    assert pickle.loads(pickle.dumps(space)) == space
    assert sum(space == other for other in SPACES) == 1


@pytest.mark.parametrize("family", FAMILIES, ids=str)
def test_a_family_has_the_geometry_of_its_dense_matrices(family, rng):
    space = FamilyManifold(*family)
    dense = SPD(space.size)
    x, y = points(space, rng, 2)
    X, Y = space.matrix(x), space.matrix(y)
    assert space.dist(x, y) == pytest.approx(dense.dist(X, Y))
    assert_allclose(space.matrix(space.geodesic(x, y, 0.3)), dense.geodesic(X, Y, 0.3), atol=1e-12)
    assert_allclose(space.point(X), x, atol=1e-12)
    assert_allclose(space.metric(x).toarray(), X, atol=1e-12)


def test_riemannian_gradient_of_a_linear_function(space, rng):
    (x,) = points(space, rng, 1)
    ambient = getattr(space, "matrix", np.asarray)
    weights, u = rng.standard_normal(ambient(x).shape), space.random_direction(x, rng)
    ahead, behind = (np.vdot(weights, ambient(space.exp(x, h * u))) for h in (1e-5, -1e-5))
    gradient = space.check_tangent(x, space.riemannian_gradient(x, weights))
    assert space.inner(x, gradient, u) == pytest.approx((ahead - behind) / 2e-5, abs=1e-7)


def test_a_large_kronecker_family_stays_in_its_factors(rng):
    space = FamilyManifold("kron:40x40x40", 64_000)
    v = 2 * space.random_direction(space.origin, rng)
    assert space.dist(space.origin, space.exp(space.origin, v)) == pytest.approx(2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: SPD(0), "whole number"),
        (lambda: Hyperbolic(2.5), "whole number"),
        (lambda: SPD(2).check_point([[1, 2], [0, 1]]), "not symmetric"),
        (lambda: SPD(2).check_point([[1, 2], [2, 1]]), "smallest eigenvalue is -1"),
        (lambda: SPD(2).log(np.eye(2), -np.eye(2)), "not positive definite"),
        (lambda: SPD(2).exp(np.eye(2), 1e3 * np.eye(2)), "overflows"),
        (lambda: SPD(20).exp(np.eye(20), 1e3 * np.eye(20)), "overflows"),
        (lambda: SPD(2).check_tangent(np.eye(2), [[0, 1], [0, 0]]), "not tangent"),
        (lambda: Hyperbolic(2).check_point([0, 0, 1]), "time coordinate first"),
        (lambda: Hyperbolic(2).check_point([-1, 0, 0]), "not on the hyperboloid"),
        (lambda: Hyperbolic(1).check_tangent(np.array([1.0, 0]), [1, 1]), "not tangent"),
        (lambda: Hyperbolic(1).exp(np.array([1.0, 0]), np.array([0.0, 26])), "more than 25"),
        (lambda: Hyperbolic(1).exp(np.array([1.0, 0]), np.array([0.0, 1e4])), "more than 25"),
        (lambda: Hyperbolic(2).from_poincare([1, 0]), "norm below 1"),
        (lambda: Hyperbolic(2).from_half_space([1, 0]), "positive height"),
        (lambda: Sphere(2).check_point([1, 1, 0]), "its norm is 1.41"),
        (lambda: Sphere(2).check_point([1, 0]), r"must have shape \(3,\)"),
        (lambda: Sphere(1).check_tangent(np.array([1.0, 0]), [1, 1]), "not tangent"),
        (lambda: Sphere(1).exp(np.array([1.0, 0]), np.array([0, np.inf])), "must be finite"),
        (lambda: FamilyManifold("diagonal"), "needs the matrix size"),
        (lambda: FamilyManifold("lowrank:1", 4), "no distances"),
        (lambda: FamilyManifold("diagonal", 2).point([[2, 1], [1, 2]]), "not in the family"),
        (lambda: FamilyManifold("diagonal", 2).check_point([1, -1]), "not positive definite"),
    ],
)
def test_errors_name_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


@pytest.mark.parametrize("space", [SPD(3), FamilyManifold("full", 3)], ids=repr)
def test_a_large_entry_hides_no_asymmetry(space, rng):
    scales = np.outer([1e6, 1, 1], [1e6, 1, 1])
    with pytest.raises(InputError, match="not symmetric"):
        space.check_point((np.triu(np.eye(3) + 0.9) * scales).reshape(space.shape))
    rounded = random_spd(rng, 3, 10) * scales * (1 + 1e-7 * np.tri(3))
    assert_allclose(space.check_point(rounded.reshape(space.shape)).ravel(), rounded.ravel(), 1e-7)


def test_a_spec_that_states_its_size_needs_no_other():
    assert FamilyManifold("kron:2x3").shape == (2 * 2 + 3 * 3,)


def test_a_hyperbolic_geodesic_refuses_a_time_that_is_no_number():
    space = Hyperbolic(2)
    with pytest.raises(InputError, match="length nan"):
        space.geodesic(space.origin, space.from_poincare([0.5, 0]), np.nan)
