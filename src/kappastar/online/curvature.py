"""The constants through which curvature enters every step and every bound."""

import math
from dataclasses import dataclass
from functools import cached_property


def distortion(curvature: float, distance: float) -> float:
    """ζ(a) = ka·coth(ka) for curvature −k²: the most that ½d² bends at distance a."""
    t = math.sqrt(-curvature) * distance
    return t / math.tanh(t) if t else 1.0


def focus(curvature: float, distance: float) -> float:
    """1/s(a) = ka/sinh(ka): geodesics spread at most s(a) times as fast as straight lines."""
    t = math.sqrt(-curvature) * distance
    return 2 * t * math.exp(-t) / -math.expm1(-2 * t) if t else 1.0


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

    def separation_calls(self, step: float, shrink: float) -> float:
        """The most oracle calls that a round can cost on average, for steps of this length."""
        depth = (shrink * self.r_bar) ** 2
        return 1 + self.zeta * (2 * shrink * self.R * step + step**2) / depth if depth else math.inf
