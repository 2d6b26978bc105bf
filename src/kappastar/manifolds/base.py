"""What a learner needs to know about a curved space."""

import math
from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import dnrm2

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.labels import refuse_labels
from kappastar.linalg.validation import check_unmasked

# A defining equation may be off by this much, relatively: single-precision input must pass.
ROUNDING = 1e-6
# A vector this short may be nothing but cancellation, which points anywhere.
NOISE = 1e-12
# Balances truncation against rounding in a central difference.
DIFFERENCE_STEP = 1e-5


class Manifold(ABC):
    """A complete, simply connected manifold of non-positive curvature, or a sphere.

    Points and tangent vectors are float arrays of shape `shape`. The geometric methods trust their
    arguments, for speed; `check_point` and `check_tangent` are for input from outside.

    Attributes:
        dim: The dimension of the manifold.
        shape: The shape of the arrays that hold points and tangent vectors.
        curvature: A lower bound on the sectional curvature. If positive, it is constant.
        constant_curvature: Whether every sectional curvature equals that bound.
        convexity_radius: The distance from a point is convex as far as this.
    """

    dim: int
    shape: tuple[int, ...]
    curvature: float
    constant_curvature: bool = False
    convexity_radius: float = math.inf

    @property
    @abstractmethod
    def origin(self) -> Array:
        """A point to start from."""

    @abstractmethod
    def exp(self, x: Array, v: Array) -> Array:
        """The end of the geodesic that leaves x with velocity v and runs for unit time."""

    @abstractmethod
    def log(self, x: Array, y: Array) -> Array:
        """The tangent vector v at x with exp(x, v) = y."""

    @abstractmethod
    def transport(self, x: Array, y: Array, v: Array) -> Array:
        """Carry v from x to y, parallel along the geodesic between them."""

    @abstractmethod
    def coordinates(self, x: Array, v: Array) -> Array:
        """The `dim` components of v in an orthonormal frame that varies smoothly with x."""

    @abstractmethod
    def tangent(self, x: Array, coordinates: Array) -> Array:
        """The tangent vector at x with these coordinates."""

    def framed_at(self, x: Array) -> Self:
        """The same space, with a frame that is smooth near x. A sphere's is not everywhere."""
        return self

    def inner(self, x: Array, u: Array, v: Array) -> float:
        """The inner product of two tangent vectors at x."""
        return float(self.coordinates(x, u) @ self.coordinates(x, v))

    def norm(self, x: Array, v: Array) -> float:
        """The length of a tangent vector at x."""
        return length(self.coordinates(x, v))

    def dist(self, x: Array, y: Array) -> float:
        """The length of the geodesic from x to y."""
        return self.norm(x, self.log(x, y))

    def geodesic(self, x: Array, y: Array, t: float) -> Array:
        """The point at time t on the geodesic that is at x at time 0 and at y at time 1."""
        return self.exp(x, t * self.log(x, y))

    def exp_each(self, xs: Array, vs: Array) -> Array:
        """`exp` for a batch of points and their vectors, along the first axis."""
        return np.array([self.exp(x, v) for x, v in zip(xs, vs, strict=True)])

    def geodesic_each(self, xs: Array, y: Array, ts: Array) -> Array:
        """`geodesic` from each point of a batch to y, each for its own time."""
        return np.array([self.geodesic(x, y, t) for x, t in zip(xs, ts.tolist(), strict=True)])

    def random_direction(self, x: Array, rng: np.random.Generator) -> Array:
        """A unit tangent vector at x, uniformly distributed."""
        draw = rng.standard_normal(self.dim)
        return self.tangent(x, draw / length(draw))

    def pairing_gradient(self, x: Array, g: Array, z: Array) -> Array:
        """The gradient at z of ⟨g, log(x, z)⟩, the function that a linear oracle minimises.

        In a symmetric space the derivative of log is self-adjoint up to parallel transport, so one
        central difference gives the whole gradient. Other spaces should override this.
        """
        size = self.norm(x, g)
        if size == 0:
            return np.zeros(self.shape)
        step = self.transport(x, z, g) * (DIFFERENCE_STEP / size)
        change = self.log(x, self.exp(z, step)) - self.log(x, self.exp(z, -step))
        return self.transport(x, z, change) * (size / (2 * DIFFERENCE_STEP))

    def check_point(self, x: ArrayLike, name: str = "the point") -> Array:
        """A clean copy of x; raises `InputError` unless it lies on the manifold."""
        refuse_labels(x, name)
        return finite_array(x, self.shape, name)

    def check_tangent(self, x: Array, v: ArrayLike, name: str = "the vector") -> Array:
        """A clean copy of v; raises `InputError` unless it is tangent at x."""
        refuse_labels(v, name)
        return finite_array(v, self.shape, name)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dim})"


def length(vector: Array) -> float:
    """The Euclidean norm of a flat array, safe from overflow and underflow."""
    return float(dnrm2(vector))


def finite_array(value: ArrayLike, shape: tuple[int, ...] | None, name: str) -> Array:
    """A float copy of a real, finite array of the given shape, or of any shape if that is None."""
    check_unmasked(value, name)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is ragged; give a rectangular array of numbers") from error
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name} must hold real numbers, not {array.dtype.name}")
    if shape is not None and array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}, but must have shape {shape}")
    if not np.isfinite(array).all():
        where = f", first at {np.argwhere(~np.isfinite(array))[0].tolist()}" if array.ndim else ""
        raise InputError(f"{name} holds NaN or infinity{where}; it must be finite")
    return array.astype(np.float64)
