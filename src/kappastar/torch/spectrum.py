"""The ends of the curvature's spectrum, alone and against a metric, from products and in time."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import scipy.linalg

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.krylov import Krylov, ritz_ranges

Apply: TypeAlias = Callable[[Array], Array]

# Reports of `ritz_ranges`: about 90 products.
_RANGE_REPORTS = 13
# Rounding in a sum over examples leaves eigenvalues this far from zero, relative to the largest.
_NOISE = 1e-13
# A Rayleigh quotient can rest for a few steps before it moves on.
_LEAST_STEPS = 12
# Lanczos tells the bottom of a spectrum from the rest after a few times √κ steps.
STEPS_PER_ROOT, _STEPS_PER_LOOK, _LEAST_LANCZOS_LIMIT = 7, 6, 60
# A direction that is this near the span of the others, in its square, would add only rounding.
_DEPENDENT = 1e-8


def extremes(H: Any, seconds: float = math.inf) -> tuple[float, float]:
    """The least and greatest eigenvalue; for an operator, estimates from inside."""
    if isinstance(H, np.ndarray):
        values = scipy.linalg.eigvalsh(H)
        return float(values[0]), float(values[-1])
    start = np.random.default_rng(0).standard_normal(H.shape[0])
    deadline = time.monotonic() + seconds
    for ends in islice(ritz_ranges(H.matvec, start), _RANGE_REPORTS):  # noqa: B007
        if time.monotonic() > deadline:
            break
    return ends


def whitened_condition(
    apply: Apply, start: Array, *, tol: float, give_up: float, most_products: float
) -> float:
    """An estimate of κ from above; infinity if it is beyond `give_up`, or does not settle."""
    krylov, limit = Krylov(apply, start), max(most_products, _LEAST_LANCZOS_LIMIT)
    while krylov.steps < limit:
        for _ in range(_STEPS_PER_LOOK):
            krylov.advance()
        (bottom, top), earlier = krylov.extremes(), krylov.extremes(2 * krylov.steps // 3)
        if bottom <= 0:
            raise np.linalg.LinAlgError("the operator is not definite")
        kappa = top / bottom
        needed = STEPS_PER_ROOT * kappa**0.5
        # Ritz values err inwards, so these are already too large.
        if kappa >= give_up or min(needed, len(start)) > limit:
            break
        gain = 0.0 if krylov.exhausted else kappa / (earlier[1] / earlier[0]) - 1
        if krylov.exhausted or (krylov.steps >= needed and gain <= tol):
            return kappa * (1 + 2 * gain)
    return math.inf


def is_definite(ends: tuple[float, float], damping: float) -> bool:
    return ends[0] + damping > _NOISE * abs(ends[1])


def check_definite(ends: Mapping[str, tuple[float, float]], kind: str, damping: float) -> None:
    """Given each parameter's undamped `extremes`, name a damping that mends them all."""
    failing = {name: pair for name, pair in ends.items() if not is_definite(pair, damping)}
    if not failing:
        return
    name = min(failing, key=failing.__getitem__)
    smallest, largest = failing[name]
    # Generous, because an estimated eigenvalue errs high.
    enough = max(max(-2 * low, 1e-6 * abs(high)) for low, high in failing.values()) or 1e-3
    flaw = "indefinite" if smallest + damping < -_NOISE * abs(largest) else "singular"
    other = ', or use kind="gauss-newton"' if kind == "hessian" else ""
    raise InputError(
        f"the {kind} curvature of {name} is still {flaw} with damping={damping:g}: its smallest "
        f"eigenvalue is about {smallest + damping:.3g}. Use damping={enough:.2g} or more{other}"
    )


def largest_quotient(
    A: Apply,
    B: Apply,
    precondition: Apply,
    start: Array,
    *,
    tol: float,
    deadline: float,
    ceiling: float = np.inf,
    least_steps: Callable[[float], float] = lambda value: 0,
) -> tuple[float, bool]:
    """The largest xᵀAx / xᵀBx from below, and whether it had settled by the deadline.

    The work depends on how well `precondition` inverts B, and not on the condition of B⁻¹A as
    Lanczos's would. That matters, since an optimiser's ε can put the latter at 1e9.
    """
    history: list[float] = []
    for value in _rising_quotients(A, B, precondition, start):
        history.append(value)
        # In a dense spectrum the error falls as 1/steps², so it is below the last third's gain.
        gain = value - history[2 * len(history) // 3 - 1]
        rested = len(history) >= max(least_steps(value), _LEAST_STEPS) and gain <= tol * value
        if rested or value * (1 + tol) >= ceiling:
            break
        if len(history) >= _LEAST_STEPS and time.monotonic() > deadline:
            return value, False
    return history[-1], True


def _rising_quotients(A: Apply, B: Apply, precondition: Apply, start: Array) -> Iterator[float]:
    """LOBPCG on one vector. SciPy's cannot be stopped at a deadline."""
    # Each of the iterate, the new direction and the last move is held with its two images.
    space = np.zeros((3, 3, len(start)))
    space[0] = start, A(start), B(start)
    used = 1
    while True:
        vectors, A_images, B_images = space[:used].swapaxes(0, 1)
        value, weights = _top_of_pencil(vectors @ A_images.T, vectors @ B_images.T)
        yield value
        space[2] = np.tensordot(weights[1:], space[1:used], 1)
        space[0] *= weights[0]
        space[0] += space[2]
        direction = precondition(space[0, 1] - value * space[0, 2])
        if not direction.any():
            return
        space[1] = direction, A(direction), B(direction)
        used = 3 if space[2, 0].any() else 2


def _top_of_pencil(A: Array, B: Array) -> tuple[float, Array]:
    """The top eigenpair of a small pencil, whose basis may be all but dependent."""
    if B.diagonal().min() <= 0:
        raise np.linalg.LinAlgError("the pencil is not definite")
    scaling = B.diagonal() ** -0.5
    sizes, directions = np.linalg.eigh(symmetric_part(B) * np.outer(scaling, scaling))
    if sizes[0] < -(_DEPENDENT**0.5):
        raise np.linalg.LinAlgError("the pencil is not definite")
    kept = sizes > _DEPENDENT
    basis = scaling[:, None] * directions[:, kept] / np.sqrt(sizes[kept])
    values, vectors = np.linalg.eigh(basis.T @ symmetric_part(A) @ basis)
    return float(values[-1]), basis @ vectors[:, -1]
