"""The paper's lemmas, as seeded property tests."""

import math

import numpy as np
import pytest
from online_cases import DOMAINS, LINEAR, at, edge_points, named

from kappastar import online
from kappastar.online.curvature import distortion
from kappastar.online.projections import MAX_CALLS, approach, nearest_point

ROUNDING = 1e-9
# Sets that do not fill their outer ball, where the paper's short cuts still finish quickly.
SMALL = ["interval", "polytope", "lens", "constraint", "oracles", "spherical lens"]


@pytest.mark.parametrize(
    "name", ["flat ball", "large hyperbolic ball", "spd ball", "spherical cap"]
)
def test_lemma_2_a_step_along_a_cut_makes_progress(name, rng):
    domain = named(name)
    space, zeta = domain.space, domain.constants.zeta
    for _ in range(100):
        y, z = (at(domain, rng.uniform(0.5, 1) * domain.outer_radius, rng) for _ in "yz")
        g = rng.uniform(0.1, 5) * space.random_direction(y, rng)
        depth, size = -space.inner(y, g, space.log(y, z)), space.norm(y, g)
        moved = space.exp(y, -depth / (zeta * size**2) * g)
        progress = space.dist(y, z) ** 2 - space.dist(moved, z) ** 2
        assert progress >= depth**2 / (zeta * size**2) - ROUNDING


@pytest.mark.parametrize("name", [*SMALL, "cap"])
def test_lemma_3_a_cut_misses_the_shrunken_set(name, rng):
    domain = named(name)
    space, edge = domain.space, edge_points(domain, rng, 10)
    barely = [domain.scale(1.01, x) for x in edge]
    for y in (y for y in barely if space.dist(domain.center, y) <= domain.outer_radius):
        g = domain.separate(y).normal
        for shrink in (0.05, 0.6):
            depth = min(-space.inner(y, g, space.log(y, domain.scale(1 - shrink, x))) for x in edge)
            assert depth > shrink * domain.constants.r_bar * space.norm(y, g)


@pytest.mark.parametrize(
    ("name", "deep"), [*((name, True) for name in DOMAINS), *((name, False) for name in SMALL)]
)
def test_lemma_4_separation_gives_an_infeasible_projection(name, deep, rng):
    domain, shrink = named(name), 0.3
    space, constants, edge = domain.space, domain.constants, edge_points(domain, rng, 5)
    shrunken = [domain.scale(1 - shrink, x) for x in edge]
    for y in [at(domain, 2 * constants.R, rng), *(domain.scale(1.05, x) for x in edge[:3])]:
        result = online.separation_projection(domain, y, shrink, deep=deep)
        assert result.finished
        assert domain.separate(result.point) is None
        # The calls are paid for by progress towards every point of the shrunken set.
        cuts = min(result.oracle_calls - 1, 1 if "membership" in name else MAX_CALLS)
        owed = cuts * (shrink * constants.r_bar) ** 2 / constants.zeta
        for z in shrunken:
            assert space.dist(y, z) ** 2 - space.dist(result.point, z) ** 2 >= owed - ROUNDING


@pytest.mark.parametrize("name", LINEAR)
def test_lemma_5_frank_wolfe_comes_close_or_separates(name, rng):
    domain, tolerance = named(name), 0.01
    space, constants, edge = domain.space, domain.constants, edge_points(domain, rng, 8)
    for x, y in (edge[0], edge[1]), (edge[2], at(domain, 1.3 * constants.R, rng)):
        result = approach(domain, x, y, tolerance, MAX_CALLS)
        near = result.point
        assert domain.contains(near)
        assert result.oracle_calls <= constants.zeta * (27 * constants.R**2 / tolerance - 2)
        assert space.dist(near, y) <= space.dist(x, y)
        close = space.dist(near, y) ** 2 <= 3 * tolerance
        margin = min(space.inner(y, space.log(y, z), space.log(y, near)) for z in edge)
        assert close if domain.contains(y) else close or margin >= 2 * tolerance


@pytest.mark.parametrize("short", [True, False])
@pytest.mark.parametrize(
    "name", ["hyperbolic ball", "interval", "polytope", "oracles", "spherical cap"]
)
def test_lemma_6_a_linear_oracle_gives_an_infeasible_projection(name, short, rng):
    domain, tolerance = named(name), 0.01
    space, edge = domain.space, edge_points(domain, rng, 8)
    for x in edge[:2]:
        y = domain.scale(1.5, x)
        result = online.linear_oracle_projection(domain, domain.center, y, tolerance, short=short)
        assert result.finished
        assert domain.contains(result.nearby)
        assert space.dist(result.point, result.nearby) ** 2 <= 3 * tolerance
        assert space.dist(result.point, domain.center) <= domain.outer_radius + ROUNDING
        assert all(space.dist(result.point, z) <= space.dist(y, z) + ROUNDING for z in edge)


@pytest.mark.parametrize("name", [*SMALL, "large hyperbolic ball", "cap"])
def test_lemma_7_a_probe_stays_in_the_enlarged_set(name, rng):
    domain = named(name)
    space = domain.space
    for y in edge_points(domain, rng, 6):
        for tau in rng.uniform(0.01, 1, 5):
            z = space.exp(y, tau * domain.constants.r_tilde * space.random_direction(y, rng))
            assert domain.contains(domain.scale(1 / (1 + tau), z))


@pytest.mark.parametrize("line_search", [True, False])
@pytest.mark.parametrize("name", ["hyperbolic ball", "interval", "oracles"])
def test_lemmas_24_to_26_frank_wolfe_converges(name, line_search, rng):
    domain, steps = named(name), 15
    space, R = domain.space, domain.outer_radius
    for anchor in at(domain, 0.8 * domain.inner_radius, rng), at(domain, 1.5 * R, rng):
        loss = online.squared_distance_loss(space, anchor)
        least = loss.value(nearest_point(domain, anchor).point)
        bend = distortion(space.curvature, 2.5 * R) * (2 * R) ** 2  # L·D²
        result = online.frank_wolfe(
            domain, loss, tol=-1, max_iterations=steps, line_search=line_search
        )
        values, gaps = np.array(result.values), np.array(result.gaps)
        shares = 2 / (np.arange(steps + 1) + 2)
        assert domain.contains(result.point)
        assert (values - least <= bend * shares).all()  # Lemma 24
        assert (np.diff(values) <= (bend * shares**2 / 2 - shares * gaps)[:-1]).all()  # Lemma 25
        assert gaps[1:].min() <= 27 * bend / (4 * (steps + 2))  # Lemma 26
        assert (values - gaps <= least + 1e-7).all()
        assert math.isclose(result.value, least, abs_tol=0.03)
