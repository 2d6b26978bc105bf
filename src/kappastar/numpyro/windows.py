"""Warm-up's draws. A chain holds its latest few, and hands them to the host as they fill up.

Whatever a chain's state holds it holds for ever, and a progress bar copies it at every draw.
"""

import secrets
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kappastar.draws.refit import Window
from kappastar.draws.warmup import Schedule
from kappastar.numpyro.control import on_host, when
from kappastar.numpyro.trajectory import Transition

# Copying this many numbers takes less time than a draw, and so does a call out every few draws.
_MOST_HELD, _FEWEST_ROWS = 2**14, 4
_NO_TICKET = 0


class Latest(NamedTuple):
    rows: Any
    """For each draw, at its number modulo their count: the fields of a `Window`, in a row."""
    ticket: Any
    """Under which the host keeps the earlier rows."""


class Windows:
    """The host's part of each chain's window, from its first handover to its last refit."""

    def __init__(self, schedule: Schedule, last_refit: int) -> None:
        self.schedule, self.last_refit, self.width = schedule, last_refit, 2 * schedule.size + 3
        fitting = max(_MOST_HELD // self.width, _FEWEST_ROWS)
        self.held = min(fitting, schedule.capacity) if last_refit else 1
        self._kept: dict[int, Any] = {}

    def begun(self, dtype: Any) -> Latest:
        return Latest(np.zeros((self.held, self.width), dtype), np.int32(_NO_TICKET))

    def after(self, latest: Latest, count: jax.Array, moved: Transition) -> Latest:
        """With the draw that brings the chain to this count."""
        position, energy, gradient = moved.point
        fields = position, gradient, energy, moved.duration, moved.steps
        row = jnp.hstack(fields, dtype=latest.rows.dtype)
        rows = latest.rows.at[(count - 1) % self.held].set(row)
        if self.held == self.schedule.capacity:
            return Latest(rows, latest.ticket)

        def handed_over(ticket: jax.Array) -> Any:
            return on_host(self._keep, ticket, Latest(rows, ticket), count)

        is_due = (count % self.held == 0) & (count < self.last_refit)
        return Latest(rows, when(is_due, handed_over, latest.ticket))

    def window(self, latest: Latest, count: int) -> Window:
        """On the host: the draws to fit, less any that a state restored by its arrays has lost."""
        rows = self._merged(latest, count)
        if count >= self.last_refit:
            self._kept.pop(int(latest.ticket), None)
        rows = rows[np.arange(count - self.schedule.window(count), count) % len(rows)]
        rows = rows[rows[:, -1] > 0]
        return Window(*np.hsplit(rows[:, :-3], 2), *rows[:, -3:].T)

    def _keep(self, latest: Latest, count: Any) -> Any:
        ticket = int(latest.ticket) or 1 + secrets.randbits(30)
        if count < self.last_refit:
            self._kept[ticket] = self._merged(latest, int(count))
        return np.int32(ticket)

    def _merged(self, latest: Latest, count: int) -> Any:
        rows = self._kept.get(int(latest.ticket))
        if rows is None:
            rows = np.zeros((self.schedule.capacity, self.width), latest.rows.dtype)
        numbers = np.arange(max(count - self.held, 0), count)
        rows[numbers % len(rows)] = latest.rows[numbers % self.held]
        return rows
