"""What a preconditioner is worth in practice: a timed run of conjugate gradients."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from scipy.linalg import norm
from scipy.sparse.linalg import LinearOperator

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.scalars import whole_number
from kappastar.solving.system import one_column

Stop = Literal["converged", "capped", "stalled", "breakdown", "time_limit"]

# Rounding lets CG run far past d iterations, so the cap does not depend on d.
DEFAULT_CAP = 10_000
# The true residual is sampled this far apart: a smooth curve from some hundred extra products.
_SAMPLE_GROWTH = 1.04
# A restart that does not halve the true residual has met the floor that rounding sets.
_RESTART_GAIN = 0.5
# At a loose tolerance, an honest run can come near the test for a misleading one.
_MARGIN = 3.0
# Each preconditioner is timed again on this many iterations, in as many turns as these allow.
_BURST, _TURNS, _RETIMING_SECONDS = 20, 9, 0.5
_PROJECTED = ", less its part in the null space"


@dataclass(frozen=True)
class CGRun:
    """One solve from x = 0. Only `converged` means that ‖b − Hx‖ ≤ rtol·‖b‖."""

    status: Stop
    iterations: int
    seconds: float
    """The iterations times the time of a typical one."""
    residual: float
    """The true ‖b − Hx‖/‖b‖ at the end, which CG's own recurrence can understate."""
    history: tuple[tuple[int, float], ...] = field(default=(), repr=False)
    """Iterations, and the true residual after each of them."""
    misleading: bool = False
    """Whether it converged while some unknown was still plainly wrong, as with penalty rows."""

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def pace(self) -> float:
        """The seconds for one iteration."""
        return self.seconds / max(self.iterations, 1)

    def to_dict(self) -> dict[str, Any]:
        keys = ("status", "converged", "iterations", "seconds", "residual", "misleading")
        return {key: getattr(self, key) for key in keys}


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """Hx = b, and when to stop solving it."""

    operator: Any
    rhs: Array
    rtol: float
    max_iterations: int
    rhs_origin: str = "the vector given"
    diagonal: Array | None = None

    # A preconditioner that is not SPD can make CG overflow; that is reported as a breakdown.
    @np.errstate(all="ignore")
    def measure(
        self,
        preconditioner: LinearOperator | None,
        *,
        time_limit: float = math.inf,
        on_iteration: Callable[[int], None] = lambda iteration: None,
    ) -> CGRun:
        """A single solve, on a clock that stops while the true residual is being sampled."""
        times, precondition = self.operator.__matmul__, preconditioner and preconditioner.matvec
        b, deadline = self.rhs / norm(self.rhs), time.perf_counter() + time_limit
        run = ConjugateGradients(times, b, precondition)
        history, durations = {0: 1.0}, []
        next_sample, at_restart = 1.0, math.inf
        stop: Stop | None = None
        while stop is None:
            began = time.perf_counter()
            is_sound = run.step()
            is_claimed = math.sqrt(run.r @ run.r) < self.rtol
            durations.append(time.perf_counter() - began)
            steps = len(durations)
            stop = self._stop(is_sound, steps, deadline)
            if not (stop or is_claimed or steps >= next_sample):
                continue
            r = b - times(run.x) if np.isfinite(run.x).all() else np.array([math.inf])
            history[steps] = residual = float(norm(r, check_finite=False))
            next_sample = steps * _SAMPLE_GROWTH
            on_iteration(steps)
            if not math.isfinite(residual):
                stop = "breakdown"
            elif (stop or is_claimed) and residual <= self.rtol:
                stop = "converged"
            elif not stop and is_claimed:
                # The recurrence claims a residual that x does not have, so restart from x.
                stop = "stalled" if residual > _RESTART_GAIN * at_restart else None
                run, at_restart = ConjugateGradients(times, r, precondition, start=run.x), residual
        seconds = steps * statistics.median(durations)
        misleading = stop == "converged" and self._is_off(run.x, r)
        return CGRun(stop, steps, seconds, residual, tuple(history.items()), misleading)

    def _stop(self, is_sound: bool, steps: int, deadline: float) -> Stop | None:
        if not is_sound:
            return "breakdown"
        if time.perf_counter() > deadline:
            return "time_limit"
        return "capped" if steps >= self.max_iterations else None

    def _is_off(self, x: Array, r: Array) -> bool:
        """Whether one step of Jacobi would still change half the digits that were asked for."""
        if self.diagonal is None:
            return False
        return bool(abs(r / self.diagonal).max() > _MARGIN * self.rtol**0.5 * abs(x).max())

    def retimed(
        self, runs: Sequence[tuple[CGRun, LinearOperator | None]], time_left: float
    ) -> list[CGRun]:
        """The runs, timed again in turns: a machine's speed drifts while each metric is sought."""
        bursts = [min(run.iterations, _BURST) for run, _ in runs]
        paces = [run.pace for run, _ in runs]
        one_turn = float(np.dot(bursts, paces))
        turns = min(_TURNS, int(min(_RETIMING_SECONDS, time_left) / max(one_turn, 1e-9)))
        samples = [
            [
                replace(self, max_iterations=burst).measure(preconditioner).pace
                for burst, (_, preconditioner) in zip(bursts, runs, strict=True)
            ]
            for _ in range(turns)
        ]
        paces = np.min(samples or [paces], axis=0).tolist()
        return [
            replace(run, seconds=run.iterations * pace)
            for (run, _), pace in zip(runs, paces, strict=True)
        ]


def checked_system(
    matrix: SPDMatrix, rhs: Any, rtol: float, max_iterations: int, seed: int
) -> LinearSystem:
    cap = whole_number(max_iterations, "the cap on CG iterations")
    operator = matrix.entries
    if operator is None:
        operator = LinearOperator((matrix.size,) * 2, matrix.__matmul__, dtype=np.float64)
    if rhs is None:
        vector = matrix.on_range(np.random.default_rng(seed).standard_normal(matrix.size))
        origin = f"Gaussian with seed {seed}" + _PROJECTED * (matrix.null is not None)
    else:
        vector, origin = _given(matrix, rhs, rtol)
    # Penalty rows can hide the error only behind a right-hand side that is large on them.
    diagonal = None if rhs is None else matrix.diagonal
    return LinearSystem(operator, vector, float(rtol), cap, origin, diagonal)


def _given(matrix: SPDMatrix, rhs: Any, rtol: float) -> tuple[Array, str]:
    column = one_column(matrix, rhs)
    if not column.length:
        where = "lies in the null space" if column.outside else "is zero"
        raise InputError(f"the right-hand side {where}, so CG has nothing to do. Give another")
    origin = "the vector given" if column.observations is None else "Aᵀ times the vector given"
    if column.outside > rtol:
        origin += (
            f"{_PROJECTED} ({column.outside:.2g} of its length): "
            "as given, the system is inconsistent, and CG would not converge"
        )
    return matrix.on_range(np.ldexp(column.b, column.exponent)), origin
