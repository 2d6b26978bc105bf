"""Signs that a chain's latest draws are not from the posterior, and what to do about each."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from kappastar.numpyro.trajectory import Point

# In the bulk, a parameter's standard deviation times its gradient's is at least 1 (Cramér–Rao).
# Its range times its steepest gradient is ten times that, so this is a hundredth of what is due.
_LEAST_SPREAD = 0.1
# Draws that span no more floats than this are too coarse to stand for a density.
_FEWEST_FLOATS = 4
# Under a fitted metric, a Gaussian in a million dimensions takes steps fifty times as long.
_LEAST_STEP = 1e-3
# The energy's standard deviation is √(d/2) in a Gaussian's bulk, and a few times d in a funnel.
_FALL_EACH, _FALL_BESIDES = 20, 100
# Under Gibbs, other sites shake the energy too. A fall is many times its change in one draw.
_FALL_CHANGES = 10


class ChainWarning(UserWarning):
    """A chain's draws are not from the posterior. The message gives the cause and the remedy."""


class Trouble(IntEnum):
    NONE = 0
    STILL = 1
    COLLAPSED = 2
    FALLING = 3

    def explained(self, dtype: Any) -> str:
        """The cause and the remedy."""
        if self is Trouble.FALLING:
            return (
                "its energy was still falling after warm-up. Raise num_warmup, or start nearer "
                "with init_strategy or init_params"
            )
        cause = "a parameter hardly moves" if self is Trouble.STILL else "its step size collapsed"
        remedy = (
            "the step size and the mass matrix adapt over a longer warm-up, and rewrite any part "
            "of the model that has a funnel, a jump or a wrong gradient"
        )
        if np.dtype(dtype).itemsize < 8:
            return (
                f"{cause}. float32 may be too coarse for this posterior: call "
                f"numpyro.enable_x64() first. Failing that, let {remedy}"
            )
        return f"{cause}. Let {remedy}"


class Watch(NamedTuple):
    """All that a check needs of a run of draws."""

    lowest: Any
    highest: Any
    steepest: Any
    energies: Any

    @classmethod
    def of(cls, length: int, size: int, dtype: Any) -> "Watch":
        zeros = np.zeros(size, dtype)
        return cls(zeros, zeros, zeros, np.zeros(length, dtype))

    def after(self, point: Point, place: Any) -> "Watch":
        """With the draw at this place in the run. Place 0 begins another run."""
        position, slope = point.position, abs(point.gradient)
        return Watch(
            jnp.where(place > 0, jnp.minimum(self.lowest, position), position),
            jnp.where(place > 0, jnp.maximum(self.highest, position), position),
            jnp.where(place > 0, jnp.maximum(self.steepest, slope), slope),
            self.energies.at[place].set(jnp.asarray(point.energy, self.energies.dtype)),
        )

    def trouble(self, fitted_step: Any, is_kept: Any) -> Any:
        """`fitted_step` is infinite unless warm-up found both the step and the metric."""
        fall, changes = self.energies[0] - self.energies[-1], abs(jnp.diff(self.energies))
        is_falling = is_kept & (fall > _FALL_EACH * self.lowest.size + _FALL_BESIDES)
        is_falling &= jnp.mean(fall > _FALL_CHANGES * changes) > 0.5
        span, largest = self.highest - self.lowest, jnp.maximum(self.highest, -self.lowest)
        is_coarse = (span == 0) | (span < _FEWEST_FLOATS * jnp.spacing(largest))
        is_slow = (self.steepest > 0) & (span * self.steepest < _LEAST_SPREAD)
        found = jnp.where(fitted_step < _LEAST_STEP, Trouble.COLLAPSED, Trouble.NONE)
        found = jnp.where((is_coarse | is_slow).any(), Trouble.STILL, found)
        return jnp.int32(jnp.where(is_falling, Trouble.FALLING, found))
