"""Domains and losses for the tests of online learning. Add a new domain to DOMAINS."""

import functools

import numpy as np

from kappastar import online
from kappastar.manifolds import SPD, Euclidean, FamilyManifold, Hyperbolic, Sphere

PLANE, GLOBE = Hyperbolic(2), Sphere(2)
H = np.array([[4.0, 1, 0, 1], [1, 3, 1, 0], [0, 1, 2, 0.5], [1, 0, 0.5, 1]])


def ball(space, radius):
    return online.Ball(space, space.origin, radius)


def in_a_ball(domain, radius):
    return online.Intersection(domain, online.Ball(domain.space, domain.center, radius))


def lens():
    centres = (PLANE.from_poincare([side, 0]) for side in (0.3, -0.3))
    return online.Intersection(*(online.Ball(PLANE, centre, 1.1) for centre in centres))


def by_constraint():
    """A ball of radius 0.75, seen from a point 0.25 off its centre."""
    square = online.squared_distance_loss(PLANE, PLANE.exp(PLANE.origin, np.array([0, 0.25, 0])))
    constraint = online.Loss(lambda x: square.value(x) - 0.75**2 / 2, square.gradient)
    return online.ConstrainedDomain(
        PLANE, [constraint], center=PLANE.origin, inner_radius=0.5, outer_radius=1
    )


def by_oracles():
    return online.OracleDomain(
        Euclidean(2),
        center=[0, 0],
        inner_radius=1,
        outer_radius=1.5,
        separate=lambda x: np.sign(x) * (abs(x) > 1) if abs(x).max() > 1 else None,
        linear_oracle=lambda x, g: -np.sign(g),
    )


def spherical_lens():
    centres = (GLOBE.exp(GLOBE.origin, np.array([0, side, 0])) for side in (0.3, -0.3))
    return online.Intersection(*(online.Ball(GLOBE, centre, 0.75) for centre in centres))


def _holds(domain, x):
    return domain.margin(x) >= 0


def by_membership(domain, contains=None):
    """A walled domain, with all but its centre, its radii and a test of membership hidden."""
    known = {key: getattr(domain, key) for key in ("center", "inner_radius", "outer_radius")}
    contains = contains or functools.partial(_holds, domain)
    return online.MembershipDomain(domain.space, contains, **known)


DOMAINS = {
    "flat ball": lambda: ball(Euclidean(3), 2),
    "line segment": lambda: ball(Hyperbolic(1), 1),
    "hyperbolic ball": lambda: ball(PLANE, 1),
    "large hyperbolic ball": lambda: ball(Hyperbolic(3), 3),
    "spd ball": lambda: ball(SPD(2), 1.5),
    "kronecker ball": lambda: ball(FamilyManifold("kron:2x2", 4), 2),
    "interval": lambda: online.LoewnerInterval(np.diag([0.5, 0.4]), [[2, 0.6], [0.6, 2.5]]),
    "polytope": lambda: online.Polytope([[-1, 0], [0, -2], [1, 3], [4, 1]], [0, 0, 6, 9]),
    "lens": lens,
    "cap": lambda: in_a_ball(online.ConditionCap(SPD(3), 3), 2),
    "kronecker cap": lambda: in_a_ball(online.ConditionCap(FamilyManifold("kron:2x2", 4), 3), 2),
    "target": lambda: in_a_ball(online.ConditionCap(SPD(4), 3, H), 2),
    "diagonal target": lambda: in_a_ball(
        online.ConditionCap(FamilyManifold("diagonal", 4), 40, H), 2
    ),
    "constraint": by_constraint,
    "oracles": by_oracles,
    # About the one point where the sphere's own frame is not smooth.
    "spherical cap": lambda: online.Ball(GLOBE, -GLOBE.origin, 0.78),
    "spherical lens": spherical_lens,
    "flat membership": lambda: by_membership(named("polytope")),
    "hyperbolic membership": lambda: by_membership(named("lens")),
    "spherical membership": lambda: by_membership(named("spherical lens")),
}
LINEAR = ["flat ball", "hyperbolic ball", "spd ball", "interval", "polytope", "oracles"]
LINEAR += ["spherical cap"]


@functools.cache
def named(name):
    return DOMAINS[name]()


def at(domain, distance, rng):
    direction = domain.space.random_direction(domain.center, rng)
    return domain.space.exp(domain.center, distance * direction)


def edge_points(domain, rng, count):
    """Points just inside the boundary, by bisection along rays."""
    points = []
    for _ in range(count):
        far, low, high = at(domain, domain.outer_radius, rng), 0, 1
        for _ in range(10):
            middle = (low + high) / 2
            inside = domain.separate(domain.scale(middle, far)) is None
            low, high = (middle, high) if inside else (low, middle)
        points.append(domain.scale(low, far))
    return points


def anchored_losses(domain, rounds, rng, make=online.distance_loss):
    """Losses to a few anchors within 2.5 outer radii, most of them outside the domain."""
    space, radius = domain.space, domain.outer_radius
    middle = at(domain, 1.5 * radius, rng)
    anchors = [space.exp(middle, radius * space.random_direction(middle, rng)) for _ in range(4)]
    if space.curvature > 0:  # As far out as they are convex.
        limit = 0.999 * (space.convexity_radius - radius)
        anchors = [domain.scale(min(limit / space.dist(domain.center, a), 1), a) for a in anchors]
    menu = [make(space, anchor) for anchor in anchors]
    return [menu[i] for i in rng.integers(len(menu), size=rounds)]
