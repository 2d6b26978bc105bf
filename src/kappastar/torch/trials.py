"""Trying each metric out: ten steps on the local quadratic, and then the real loss."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy.linalg import norm

from kappastar.errors import InputError
from kappastar.families import Diagonal, ExpFamily, Family, Metric
from kappastar.linalg.arrays import Apply, Array, Mask
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, finished
from kappastar.torch.adapters import Reading
from kappastar.torch.brackets import Conditioning
from kappastar.torch.gains import Gains, Trial
from kappastar.torch.layer import Layer
from kappastar.torch.operators import restricted
from kappastar.torch.rotated import RotatedMetric
from kappastar.torch.shapes import identity_metric, kronecker_family
from kappastar.torch.shares import Shares
from kappastar.torch.tensors import Shapes, on_tensors

_STEPS = 10
# A move that fails even at this power of ½ gains too little to matter.
_HALVINGS = 8
# A fixed step diverges on the quadratic beyond 2/λmax(G⁻¹H). A quarter of that leaves room for the
# curvature of a minibatch, and for the other layers' steps.
_STABLE_STEP = 0.5
# From a random start, so many steps of Lanczos find λmax to well within that room.
_LANCZOS_STEPS = 6
# CG's error in the attainable decrease is about the square of this, times a mild κ.
_RTOL, _MOST_STEPS = 0.01, 300
# A loss is computed to about this share of itself.
_ROUNDING = 1e-12


def contenders(
    layer: Layer,
    reading: Reading,
    shapes: Shapes,
    found: Conditioning,
    damping: float,
    budget: Budget,
) -> dict[str, Metric]:
    """The metrics to try, simplest first. H itself is none: nobody could step in it."""
    kronecker = kronecker_family(shapes)
    size, own = kronecker.size, reading.metric
    metrics = {"optimizer": own, "unpreconditioned": on_tensors(identity_metric(size), shapes)}
    families = {"own": reading.family, "diagonal": Diagonal(size), "kronecker": kronecker}
    families = {k: f for k, f in families.items() if not (f.is_scalar or f.is_exact or size == 1)}
    fits: dict[Family, Metric] = {}
    shares = Shares(budget, len(set(families.values())) + isinstance(own, RotatedMetric))
    for name, family in families.items():
        if name == "own" and isinstance(own, RotatedMetric):
            inner = layer.rotated(own.rotation, damping).fit(
                own.inner.family, damping, shares.take(1)
            )
            metrics["own_fit"] = on_tensors(RotatedMetric(inner, own.rotation), shapes)
        elif isinstance(family, ExpFamily):
            if family not in fits:
                fits[family] = on_tensors(layer.fit(family, damping, shares.take(1)), shapes)
            metrics[f"{name}_fit"] = fits[family]
        if (least := found.brackets[name].metric) is not None:
            metrics[name] = least
    return metrics


def try_metrics(
    metrics: Mapping[str, Metric],
    H: SPDMatrix,
    gradient: Array,
    active: Mask,
    real_loss: Callable[[Array], float],
    held_out: int,
    cutoff: Budget,
    seed: int,
) -> Gains:
    """H covers the active weights, and only they move. `held_out` counts examples."""
    before, slope = real_loss(np.zeros(len(active))), gradient[active]
    if not math.isfinite(before):
        raise InputError("the loss is NaN or infinite on a held-out batch. Check the data")

    def fall(move: Array) -> float:
        cutoff.check()
        padded = np.zeros(len(active))
        padded[active] = move
        return before - real_loss(padded)

    noise = np.random.default_rng(seed).standard_normal(len(active))

    def tried(metric: Metric) -> Trial:
        """Its falls on the quadratic are not yet shares."""
        solve = restricted(metric.solve, active).dot
        (first, one), *_, (last, ten) = islice(
            _steepest_descent(H.__matmul__, slope, solve), _STEPS
        )
        (real_one, share), (real_ten, _) = _shortened(fall, first), _shortened(fall, last)
        run = Krylov(H.__matmul__, metric.unwhiten(noise)[active], inner=solve)
        step_size = _STABLE_STEP / run.advanced(_LANCZOS_STEPS).extremes()[1]
        length = norm(solve(slope))
        if share < 1:  # The real loss curves more than H does.
            step_size = min(step_size, share * norm(first) / length)
        step = float(step_size), float(step_size * length)
        return Trial(metric, one, ten, real_one, real_ten, *step)

    distinct = {metric: tried(metric) for metric in dict.fromkeys(metrics.values())}
    leader = max(distinct.values(), key=lambda trial: trial.ten_steps)
    precondition = restricted(leader.metric.solve, active).dot
    attainable = max(leader.ten_steps, _attainable(H, slope, precondition))
    trials = {name: _in_shares(distinct[metric], attainable) for name, metric in metrics.items()}
    # Fitting one number, here the step's length, to n examples lowers their loss by about 1/n.
    chance = abs(before) * (1 / held_out if held_out else _ROUNDING)
    return Gains(trials, attainable, before, chance)


def _in_shares(trial: Trial, attainable: float) -> Trial:
    one, ten = (f / attainable if attainable else 1.0 for f in (trial.one_step, trial.ten_steps))
    return replace(trial, one_step=one, ten_steps=ten)


def _shortened(fall: Callable[[Array], float], move: Array) -> tuple[float, float]:
    """The greatest fall along the move, and at what share of it, as a learning rate is tuned."""
    most, share = 0.0, 1.0
    for halvings in range(_HALVINGS + 1):
        found = fall(move / 2**halvings)
        if most < found < math.inf:
            most, share = found, 0.5**halvings
        elif most:
            break
    return most, share


def _steepest_descent(
    times: Apply, gradient: Array, precondition: Apply
) -> Iterator[tuple[Array, float]]:
    """The move p and the fall of gᵀp + ½pᵀHp, after each exact line search along −G⁻¹·slope."""
    move, slope, decrease = np.zeros_like(gradient), gradient, 0.0
    while True:
        direction = precondition(slope)
        if largest := abs(direction).max():
            # A metric's scale is arbitrary, and its square could overflow.
            direction = direction / largest
            image = times(direction)
            if (bend := direction @ image) <= 0:
                raise np.linalg.LinAlgError("the matrix is not positive definite")
            length = slope @ direction / bend
            move, slope = move - length * direction, slope - length * image
            decrease += float(length**2 * bend / 2)
        yield move, decrease


def _attainable(H: SPDMatrix, slope: Array, precondition: Apply) -> float:
    if H.inverse is not None:
        return float(slope @ H.inverse(slope) / 2)
    task = conjugate_gradients(H.__matmul__, slope, precondition, steps=_MOST_STEPS, rtol=_RTOL)
    return float(slope @ finished(task) / 2)
