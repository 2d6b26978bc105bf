"""The constants through which curvature enters every step and every bound.

Each is 1 in the curvature of the other sign: on a sphere, ζ = s = 1, and elsewhere σ = 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property


def distortion(curvature: float, distance: float) -> float:
    """ζ(a) = ka·coth(ka) for curvature −k²: the most that ½d² bends at distance a."""
    t = math.sqrt(max(-curvature, 0)) * distance
    return t / math.tanh(t) if t else 1.0


def convexity(curvature: float, distance: float) -> float:
    """σ(a) = ka·cot(ka) for curvature k²: the least that ½d² bends at distance a < π/k."""
    t = math.sqrt(max(curvature, 0)) * distance
    return t / math.tan(t) if t else 1.0


def focus(curvature: float, distance: float) -> float:
    """1/s(a) = ka/sinh(ka): geodesics spread at most s(a) times as fast as straight lines."""
    t = math.sqrt(max(-curvature, 0)) * distance
    return 2 * t * math.exp(-t) / -math.expm1(-2 * t) if t else 1.0


def sine(curvature: float, distance: float) -> float:
    """sn(a), which is sinh a, a or sin a: how far apart rays are, for each unit of their angle."""
    k = math.sqrt(abs(curvature))
    return (math.sin if curvature > 0 else math.sinh)(k * distance) / k if k else distance


def cosine(curvature: float, distance: float) -> float:
    """cs(a), the derivative of sn."""
    return (math.cos if curvature > 0 else math.cosh)(math.sqrt(abs(curvature)) * distance)


def tangent(curvature: float, distance: float) -> float:
    return sine(curvature, distance) / cosine(curvature, distance)


def arcsine(curvature: float, value: float) -> float:
    k = math.sqrt(abs(curvature))
    return (math.asin if curvature > 0 else math.asinh)(k * value) / k if k else value


def arctangent(curvature: float, value: float) -> float:
    k = math.sqrt(abs(curvature))
    return (math.atan if curvature > 0 else math.atanh)(k * value) / k if k else value


@dataclass(frozen=True)
class Constants:
    """For a domain K with Ball(p, r) ⊆ K ⊆ Ball(p, R), in curvature at least `curvature`."""

    curvature: float
    r: float
    R: float

    @cached_property
    def zeta(self) -> float:
        """ζ, the distortion across the whole domain."""
        return distortion(self.curvature, 2 * self.R)

    @cached_property
    def sigma(self) -> float:
        """σ, the convexity across the whole domain."""
        return convexity(self.curvature, 2 * self.R)

    @cached_property
    def r_tilde(self) -> float:
        """r̃: a ball of radius δr̃ about any point of (1 − δ)K lies in K."""
        return self.r * focus(self.curvature, self.R + self.r)

    @cached_property
    def r_bar(self) -> float:
        """r̄: every cut of K misses (1 − δ)K by at least δr̄."""
        return self.r_tilde * focus(self.curvature, 2 * self.R + self.r)

    @cached_property
    def longest_step(self) -> float:
        """Past this length the descent inequality only worsens, so cutting a step keeps a bound."""
        return 2 * self.R / self.zeta

    @cached_property
    def basic_cut(self) -> float:
        """r̄/ζ: any cut allows a step of δ times this."""
        return self.r_bar / self.zeta
