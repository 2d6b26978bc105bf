"""What a learner may ask of its feasible set."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.manifolds import Manifold
from kappastar.online.curvature import Constants
from kappastar.online.losses import Loss, away_from

# A set that holds no ball of this radius is, in double precision, all boundary.
THINNEST = 1e-10
# Clipping stops this share short of the boundary, so that rounding does not decide what comes next.
CLEARANCE = 1e-11


@dataclass(frozen=True, slots=True)
class Cut:
    """A separation oracle's proof that y is outside: ⟨normal, log(y, x)⟩ < 0 for all x inside.

    If the proof comes from a violated convex constraint h ≤ 0, say so, and the cut goes deeper.

    Attributes:
        normal: A tangent vector at y; the gradient of h.
        violation: h(y).
        slack: −h at the domain's centre, or less.
        straight: The normal has unit length, and following it backwards is the shortest way to
            every level of h. Curvature then costs nothing. This holds for the distance from a
            point and for Busemann functions.
        planar: The normal has unit length, and h is the signed distance from a totally geodesic
            hyperplane, in constant curvature. That h need not be convex.
        error: `violation` may be too large by this much, and y even be behind the hyperplane.
        calls: How many calls to the user's oracle the cut took.
    """

    normal: Array
    violation: float = 0.0
    slack: float = 0.0
    straight: bool = False
    planar: bool = False
    error: float = 0.0
    calls: int = 1


class Domain(ABC):
    """A closed, geodesically convex set K.

    Attributes:
        space: The manifold.
        center: A point p.
        inner_radius: A radius r > 0 with Ball(p, r) ⊆ K.
        outer_radius: A radius R with K ⊆ Ball(p, R); infinite if K is unbounded.
        linear_oracle_kind: "exact", "approximate" (feasible, but only a local optimum), or None.
        separable: Whether `separate` works.
        walled: Whether `wall` describes all of K, and not only the inner ball.
        projects_exactly: Whether an answer of `project` is a closed form, and not a search's.
        resolution: About how far outside a point must be for its cut to have no error.
    """

    space: Manifold
    center: Array
    inner_radius: float
    outer_radius: float
    linear_oracle_kind: str | None = None
    separable: bool = True
    walled: bool = False
    projects_exactly: bool = False
    resolution: float = 0.0

    @abstractmethod
    def separate(self, x: Array) -> Cut | None:
        """The separation oracle: None if x is in K, and otherwise a cut."""

    def linear_oracle(self, x: Array, g: Array) -> Array:
        """The point z of K that minimises ⟨g, log(x, z)⟩, for x in K."""
        raise InputError(f"{self!r} has no linear oracle. Use a SeparationLearner on it")

    def project(self, x: Array) -> Array | None:
        """The nearest point of K, or None if the domain has no method of its own for that."""
        return None

    def wall(self, x: Array) -> Cut:
        """The value and gradient of a convex, 1-Lipschitz function that is positive outside K."""
        excess = self.space.dist(x, self.center) - self.inner_radius
        return Cut(away_from(self.space, self.center, x), excess, self.inner_radius, straight=True)

    def margin(self, x: Array) -> float:
        """The radius of a ball about x that lies in K; negative if none is known to."""
        return -float(self.wall(x).violation)

    def contains(self, x: ArrayLike, *, tol: float = 1e-9) -> bool:
        """Whether x is in K, or violates no constraint by more than `tol`."""
        cut = self.separate(self.space.check_point(x))
        return cut is None or 0 < cut.violation <= tol

    def scale(self, factor: float, x: Array) -> Array:
        """The point on the ray from the centre through x, at `factor` times the distance."""
        return self.space.geodesic(self.center, x, factor)

    def clip(self, x: Array) -> Array:
        """The nearest point of Ball(p, R)."""
        clearance = CLEARANCE
        while (distance := self.space.dist(self.center, x)) > self.outer_radius:
            x = self.scale(max(1 - clearance, 0) * self.outer_radius / distance, x)
            clearance *= 10  # Far from the origin, rounding is coarser.
        return x

    @cached_property
    def constants(self) -> Constants:
        """ζ, r̃ and r̄ for this domain."""
        return Constants(self.space.curvature, self.inner_radius, self.outer_radius)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} in {self.space!r}, "
            f"radii {self.inner_radius:.4g} to {self.outer_radius:.4g}>"
        )


class WalledDomain(Domain):
    """The set where `wall` is at most zero. A subclass overrides `wall`, and gains the oracle.

    At the centre, the wall's value must be −`inner_radius` or less.
    """

    walled = True

    def separate(self, x: Array) -> Cut | None:
        cut = self.wall(x)
        return cut if cut.violation > 0 else None

    def contains(self, x: ArrayLike, *, tol: float = 1e-9) -> bool:
        # A subclass's own oracle may name any violated constraint, and the wall names the worst.
        point = self.space.check_point(x)
        return self.separate(point) is None or self.margin(point) >= -tol


def require_bounded(domain: Domain) -> Domain:
    if not isinstance(domain, Domain):
        raise InputError(
            f"this needs a domain, such as Ball(space, center, radius), not {domain!r}"
        )
    # An intersection has no linear oracle, so a ball would take that away.
    if math.isinf(domain.outer_radius) and domain.linear_oracle_kind and not domain.walled:
        raise InputError(
            f"this {type(domain).__name__} has no known outer radius. Give it outer_radius=, a "
            "distance from the centre that no point of it passes"
        )
    if math.isinf(domain.outer_radius):
        raise InputError(
            f"this {type(domain).__name__} is unbounded, or has no known outer radius. "
            "Put it inside a ball: Intersection(domain, Ball(domain.space, domain.center, radius))"
        )
    remedy = "Put it inside a smaller ball, and give Intersection that ball's centre as center="
    require_small(domain.space, domain.outer_radius, "the outer radius", remedy)
    return domain


def require_small(space: Manifold, radius: float, name: str, remedy: str) -> float:
    """On a sphere, the distance from each point of the outer ball must be convex on all of it."""
    if math.isfinite(radius) and radius >= space.convexity_radius / 2:
        raise InputError(
            f"{name} is {radius:.4g}, and on a sphere it must be below π/4 = "
            f"{space.convexity_radius / 2:.4f}: distances past π/2 are not convex. {remedy}"
        )
    return radius


def require_convex(domain: Domain, loss: Loss) -> None:
    """Refuse a ready-made loss whose anchor is too far off for it to be convex on the domain."""
    if (
        not isinstance(loss, Loss)
        or loss._anchor is None
        or loss._anchor.shape != domain.space.shape
    ):
        return
    limit = domain.space.convexity_radius - domain.outer_radius
    if (distance := domain.space.dist(domain.center, loss._anchor)) > limit:
        raise InputError(
            f"the loss is not convex on this domain: its anchor is {distance:.4g} from the centre, "
            f"and on a sphere the limit is π/2 less the outer radius, {limit:.4g}. Shrink or move "
            "the domain; or give Loss(loss.value, loss.gradient), and trust no bound or gap"
        )


def require_separable(domain: Domain) -> Domain:
    if not require_bounded(domain).separable:
        raise no_separation_oracle()
    return domain


def no_separation_oracle() -> InputError:
    return InputError(
        "this domain has no separation oracle. Give it one, or use a LinearOracleLearner"
    )


def feasible_start(domain: Domain, start: ArrayLike) -> Array:
    x = domain.space.check_point(start, "the start")
    if domain.separable and not domain.contains(x):
        raise InputError("the start is outside the domain; the centre is always inside")
    return x


def require_interior(radius: float, remedy: str) -> float:
    if not radius > THINNEST:
        raise InputError(f"the domain has no interior. {remedy}")
    return float(radius)


def require_space(space: Manifold) -> Manifold:
    if not isinstance(space, Manifold):
        raise InputError(f"the space must be a manifold, such as SPD(8), not {space!r}")
    return space
