"""Intersections of domains."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
import scipy  # loads scipy.optimize on first use; it is slow to import
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.manifolds import Sphere
from kappastar.manifolds.base import length
from kappastar.online.domains.base import Cut, Domain, require_interior
from kappastar.online.offline import MAX_DILATION_DIM, dilation_search

# A centre that holds this share of the thinnest member's inner ball is not worth improving.
_CENTRED = 0.9
# Any interior point is a valid centre, so the search ends after about a second.
_SEARCH_STEPS = 1000


class Intersection(Domain):
    """The points that lie in all of the given domains.

    Unless `center` is given, the centre is found by maximising the distance to the boundary.
    """

    projects_exactly = True

    def __init__(self, *domains: Domain, center: ArrayLike | None = None) -> None:
        if not domains or not all(isinstance(domain, Domain) for domain in domains):
            raise InputError(
                "an intersection takes one or more domains: Intersection(first, second)"
            )
        self.domains = domains
        self.space = domains[0].space
        for domain in domains:
            if domain.space != self.space:
                raise InputError(f"cannot intersect sets in {self.space!r} and {domain.space!r}")
            if not domain.separable:
                raise InputError(
                    f"an intersection needs a separation oracle for each set, and {domain!r} has "
                    "none. Give it one as separate="
                )
        self.walled = all(domain.walled for domain in domains)
        self.resolution = max(domain.resolution for domain in domains)
        self._shares = [0.0] * len(domains)
        self.center = (
            self._deepest_point()
            if center is None
            else self.space.check_point(center, "the centre")
        )
        margins = [domain.margin(self.center) for domain in domains]
        self.inner_radius = require_interior(
            min(margins), "No point was found strictly inside all of the sets: enlarge one of them"
        )
        self.outer_radius = min(
            self.space.dist(self.center, point) + radius for point, radius in self._outer_balls()
        )
        # By convexity, a constraint keeps this share of its slack on the way to the new centre.
        self._shares = [m / d.inner_radius for m, d in zip(margins, domains, strict=True)]

    def separate(self, x: Array) -> Cut | None:
        for domain, share in zip(self.domains, self._shares, strict=True):
            if (cut := domain.separate(x)) is not None:
                return replace(cut, slack=share * cut.slack)
        return None

    def project(self, x: Array) -> Array | None:
        """The nearest point of one of the sets, if that lies in the others."""
        nearest = (domain.project(x) for domain in self.domains if domain.projects_exactly)
        return next((y for y in nearest if y is not None and self.separate(y) is None), None)

    def wall(self, x: Array) -> Cut:
        walls = [domain.wall(x) for domain in self.domains]
        cut, share = max(zip(walls, self._shares, strict=True), key=lambda pair: pair[0].violation)
        return replace(cut, slack=share * cut.slack)

    def contains(self, x: ArrayLike, *, tol: float = 1e-9) -> bool:
        return all(domain.contains(x, tol=tol) for domain in self.domains)

    def margin(self, x: Array) -> float:
        return min(domain.margin(x) for domain in self.domains)

    def _outer_balls(self) -> list[tuple[Array, float]]:
        """Centres and radii of balls that hold the set.

        A sphere allows little room, so it gets one more: caps are ⟨cᵢ, x⟩ ≥ cos Rᵢ, and so is any
        positive sum of them. The sum whose centre is nearest to ours is taken.
        """
        balls = [(d.center, d.outer_radius) for d in self.domains]
        caps = [ball for ball in balls if ball[1] < self.space.convexity_radius]
        if isinstance(self.space, Sphere) and caps:
            centres, radii = map(np.array, zip(*caps, strict=True))
            weights = scipy.optimize.nnls(centres.T, self.center)[0]
            size = length(axis := weights @ centres)
            balls.append((axis / size, math.acos(min(weights @ np.cos(radii) / size, 1))))
        return balls

    def _deepest_point(self) -> Array:
        start = max((domain.center for domain in self.domains), key=self.margin)
        thinnest = min(domain.inner_radius for domain in self.domains)
        depth = self.margin(start)
        if depth >= _CENTRED * thinnest or self.space.dim > MAX_DILATION_DIM:
            return start
        longest = thinnest - depth
        smallest = min(self.domains, key=lambda domain: domain.outer_radius)
        ball = smallest.center, smallest.outer_radius + longest
        search = dilation_search(self.space, lambda x: self.wall(x).normal, start, longest, *ball)
        return max(islice(search, _SEARCH_STEPS), key=self.margin)
