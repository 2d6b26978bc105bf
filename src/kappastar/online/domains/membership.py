"""A set that is known only by whether points are in it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import positive, whole_number
from kappastar.manifolds import Manifold
from kappastar.manifolds.base import length
from kappastar.online.curvature import arcsine, cosine, sine, tangent
from kappastar.online.domains.base import Cut
from kappastar.online.domains.custom import DeclaredDomain
from kappastar.online.domains.supporting import Survey, rounding, slid
from kappastar.online.losses import away_from

# A new plane may be off by this share of the point's distance from the set. Halving it costs a call
# for each dimension, and a cut that falls short may cost a whole new plane.
_LOOSENESS = 1 / 32
# The first retry moves this many steps in each coordinate, which usually clears a kink. Each later
# one moves twice as far, and allows twice the noise or curvature.
_JITTER, _ATTEMPTS = 16, 16
# A ray that meets a face aslant magnifies noise by about the first of these. A step that is
# stretched by more than the second would often reach the next face.
_GRAZING, _STRETCH = 8, 256
# A corner has a face for each dimension, and each face is found a few times, ever more closely.
_PLANES_A_DIMENSION, _SPARE_PLANES = 8, 60
# A step passes a plane by δ times the inner radius or, if more, this share of the plane's distance
# from the centre. That ends zigzags at the tip of a thin set, and costs a round set no regret.
_SLACK_SHARE = 1 / 4
# The noise is the median of this many estimates, since one may lie on a kink.
_SOUNDINGS = 3
# A promise that is broken by this share of a radius is broken by more than noise.
_LEEWAY = 0.01
# A boundary that is blurred over more than this share of the inner radius is of no use.
_BLURRED = 0.1


class MembershipDomain(DeclaredDomain):
    """A geodesically convex set, known only by a test `contains(x)` that returns True or False.

    The space must have constant curvature. The set must hold the ball of `inner_radius` about
    `center`, and lie within `outer_radius`. The domain remembers the half-spaces that it finds, so
    a run can be repeated exactly only on a new domain with the same seed.

    Attributes:
        calls: How often `contains` has been called.
    """

    def __init__(
        self,
        space: Manifold,
        contains: Callable[[Array], bool],
        *,
        center: ArrayLike,
        inner_radius: float,
        outer_radius: float,
        seed: int = 0,
    ) -> None:
        super().__init__(space, center, inner_radius, positive(outer_radius, "outer_radius"))
        if not space.constant_curvature:
            raise InputError(
                f"{space!r} has no chart in which geodesics are straight, since its curvature "
                "varies, so membership alone gives no cut. Describe the set by its constraints "
                "(ConstrainedDomain), or give a separation oracle (OracleDomain)"
            )
        if not callable(contains):
            raise InputError("contains must be a function that says whether a point is in the set")
        self._contains, self.calls = contains, 0
        self._rng = np.random.default_rng(whole_number(seed, "the seed", 0))
        self._planes, self._last_used = np.empty((0, space.dim + 1)), np.empty(0)
        self._check_inner_ball()
        self._survey = self._sounded()
        self.resolution = self._survey.looseness(self.outer_radius, self._survey.finest)
        if max(self.resolution, self._survey.noise) > _BLURRED * self.inner_radius:
            raise InputError(
                f"contains places the boundary to within {self._survey.noise:.1g}, so across the "
                f"outer ball a cut could be off by {self.resolution:.1g}: too much for an inner "
                f"radius of {inner_radius:g}. Give radii that are closer together, move the set "
                "nearer the origin, or make contains repeatable and in double precision"
            )

    def contains(self, x: ArrayLike, *, tol: float = 1e-9) -> bool:
        """Whether x is in the set, or is once it has moved `tol` towards the centre."""
        point = self.space.check_point(x)
        if self._holds(point):
            return True
        distance = self.space.dist(self.center, point)
        return 0 < tol < distance and self._holds(self.scale(1 - tol / distance, point))

    def separate(self, x: Array) -> Cut | None:
        before, space = self.calls, self.space
        ray = space.coordinates(self.center, space.log(self.center, x))
        distance = length(ray)
        u = ray / (distance or 1)
        sn, cs = sine(space.curvature, distance), cosine(space.curvature, distance)
        excess = self._planes @ np.append(sn * u, -cs)
        if self._holds(x):
            if distance > (1 - _LEEWAY**2) * self.outer_radius:
                self._check_outer_ball(u)
            if excess.max(initial=0) > _LEEWAY * self.inner_radius:
                raise _not_convex("it holds a point beyond a plane that touches it")
            return None
        if distance > self.outer_radius:
            outward = away_from(space, self.center, x)
            return Cut(outward, distance - self.outer_radius, self.inner_radius, straight=True)
        if excess.max(initial=0) > self._survey.noise:
            self._last_used[deepest := excess.argmax()] = self.calls
            return self._cut(self._planes[deepest], x, u, distance)
        safe, tight = self._new_planes(u, distance)
        self._remember(safe)
        cut = self._cut(safe, x, u, distance)
        depth = max(self._cut(tight, x, u, distance).violation, self._survey.noise)
        if cut.violation < depth / 2:
            # So near the boundary, no plane is known to pass between x and the set.
            cut = replace(cut, violation=depth, error=depth - cut.violation)
        return replace(cut, calls=self.calls - before)

    def _remember(self, plane: Array) -> None:
        if len(self._planes) < _PLANES_A_DIMENSION * self.space.dim + _SPARE_PLANES:
            self._planes = np.vstack([self._planes, plane])
            self._last_used = np.append(self._last_used, self.calls)
        else:
            stalest = self._last_used.argmin()
            self._planes[stalest], self._last_used[stalest] = plane, self.calls

    def _cut(self, plane: Array, x: Array, u: Array, distance: float) -> Cut:
        space, seen = self.space, slid(self.space.curvature, plane, u, distance)
        normal = space.transport(self.center, x, space.tangent(self.center, seen[:-1]))
        violation = arcsine(space.curvature, -seen[-1])
        slack = max(self.inner_radius, _SLACK_SHARE * arcsine(space.curvature, plane[-1]))
        return Cut(normal / space.norm(x, normal), violation, slack, planar=True)

    def _new_planes(self, u: Array, distance: float) -> tuple[Array, Array]:
        """`Survey.half_spaces`, as exact as a point this far along u needs."""
        curvature, inner = self.space.curvature, (1 - _LEEWAY) * self.inner_radius
        _, boundary = self._survey.exit(u, distance, self._survey.noise, share=1 / 4)
        if boundary < inner:
            raise self._inner_ball_error()
        allowed = _LOOSENESS * tangent(curvature, distance - boundary)
        wanted = min(allowed / self._survey.looseness(boundary, 1), 1)
        planes = next(filter(None, self._attempts(u, boundary, wanted)), None)
        if planes is None:
            raise _not_convex(f"no plane touches it on a ray, {boundary:.4g} from the centre")
        if planes[0][-1] < sine(curvature, inner):
            raise _not_convex("a plane that touches it passes within inner_radius of the centre")
        return planes

    def _attempts(
        self, u: Array, boundary: float, wanted: float
    ) -> Iterator[tuple[Array, Array] | None]:
        survey = self._survey
        if wanted < _GRAZING * survey.finest:
            # Noise is the limit, and on a flat face a longer step overcomes it.
            stretch = _GRAZING * survey.finest / max(wanted, _GRAZING * survey.finest / _STRETCH)
            yield replace(survey, stretch=stretch).half_spaces(u, boundary, wanted, 1)
        yield survey.half_spaces(u, boundary, wanted, 1)
        for leeway in 2.0 ** np.arange(1, _ATTEMPTS):
            jitter = _JITTER * leeway * survey.step * self._rng.standard_normal(self.space.dim)
            ray, beyond = survey.tilted(u, boundary, jitter), (1 + _LEEWAY) * self.outer_radius
            yield survey.half_spaces(ray, beyond, wanted, leeway)

    def _sounded(self) -> Survey:
        """The survey, with the noise that `contains` shows, if that is more than rounding."""
        radii, noises = (self.inner_radius, self.outer_radius), []
        least = rounding(self.space, self.center, self.outer_radius)
        self._survey = Survey(self.space, self._holds, self.center, *radii, least)
        for pair in self._rng.standard_normal((_SOUNDINGS, 2, self.space.dim)):
            u, sideways = pair / np.linalg.norm(pair, axis=1, keepdims=True)
            self._check_outer_ball(u)
            noises.append(self._survey.roughness(u, sideways))
        return replace(self._survey, noise=max(least, float(np.median(noises))))

    def _check_outer_ball(self, u: Array) -> None:
        if self._holds(self._survey.point(u, (1 + _LEEWAY) * self.outer_radius)):
            raise InputError(
                f"a point further than {self.outer_radius:g} from the centre is in the set. "
                "Give a larger outer_radius, or make contains test that distance too"
            )

    def _holds(self, x: Array) -> bool:
        self.calls += 1
        answer = np.asarray(self._contains(x.copy()))
        if answer.dtype != bool or answer.size != 1:
            raise InputError(
                f"contains must return True or False, not {answer.dtype.name} of shape "
                f"{answer.shape}. Write it as a comparison, such as (A @ x <= b).all()"
            )
        return bool(answer.item())


def _not_convex(evidence: str) -> InputError:
    return InputError(
        f"the set is not as declared: {evidence}. Check that it is geodesically convex, that it "
        "holds the inner ball, and that contains always gives the same answer"
    )
