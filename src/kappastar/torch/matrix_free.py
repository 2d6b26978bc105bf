"""Estimated brackets, for curvature that is known only through its products."""

import math
import time
import timeit
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.best import best
from kappastar.families import ExpFamily, Family, FamilyMetric, Metric, Scalar
from kappastar.families.base import blockwise
from kappastar.linalg.arrays import Array
from kappastar.torch.brackets import Bracket
from kappastar.torch.operators import damped, restricted, symmetric_operator
from kappastar.torch.shapes import Mask
from kappastar.torch.sketch import Sketch
from kappastar.torch.spectrum import STEPS_PER_ROOT, largest_quotient, whitened_condition

# The sketch's metric is tried with the damping times each of these, while time lasts.
_SOFTENINGS = (1.0, 8.0, 1 / 8, 64.0)
# With no damping, a sketch's factors still need this much, relative to the top eigenvalue.
_LEAST_DAMPING = 1e-8
# The share of a row's products that each sketch may take.
_SKETCH_SHARE = 0.06
# With fewer products than this, a full search would not get past its start.
_LEAST_SEARCH = 600
# A search gets this share of what is left. Checking and measuring its result take the rest.
_SEARCH_SHARE = 0.75
# Measuring a candidate to this accuracy may always take as long as this many sketches.
_CANDIDATE_TOL, _MEASURING_SKETCHES = 0.05, 4


class MatrixFree:
    """A sketch gives each bracket first, and `best` narrows it where there is time."""

    def __init__(
        self, C: LinearOperator, ends: tuple[float, float], rank: int, seconds: float, seed: int
    ) -> None:
        """C is undamped, with about these extreme eigenvalues and at most this rank."""
        self._C, self._ends, self._rank, self._seed = C, ends, rank, seed
        self._start = np.random.default_rng(seed).standard_normal(C.shape[0])
        self._product_seconds = min(timeit.repeat(lambda: C @ self._start, number=1, repeat=3))
        self._seconds = seconds
        self._sketch_products = _SKETCH_SHARE * seconds / self._product_seconds
        self._sketches: dict[bytes, Sketch] = {}

    def in_frame(self, frame: FamilyMetric, damping: float) -> "MatrixFree":
        """For the C′ with C′ + damping · I = T (C + damping · I) Tᵀ, where T is a rotation."""
        C = damped(_whitened(damped(self._C, damping), frame), -damping)
        return MatrixFree(C, self._ends, self._rank, self._seconds, self._seed)

    def condition(
        self, metric: Metric, kept: Mask, damping: float, tol: float, seconds: float
    ) -> Bracket:
        """κ as the product of the largest quotients of (H, G) and (G, H)."""
        H, start = damped(restricted(self._C.dot, kept), damping), self._start[kept]
        G, solve = restricted(metric.__matmul__, kept).dot, restricted(metric.solve, kept).dot
        began = time.monotonic()
        largest = partial(largest_quotient, tol=tol / 2, deadline=began + seconds)
        top, top_settled = largest(H.dot, G, solve, solve(start))
        # H is at least its damping, less any negative curvature. That caps the other quotient.
        floor = damping + min(0.0, 2 * self._ends[0])
        size = largest(G, _unchanged, _unchanged, start)[0]
        ceiling = size / floor if floor > 0 else math.inf
        if isinstance(metric.family, Scalar) and self._rank < len(start) and floor > 0:
            bottom, settled = size / damping, True
        else:
            least = max(self._ends[0] + damping, _LEAST_DAMPING * self._ends[1])
            plain = (self._ends[1] + damping) / least
            bottom = largest(G, H.dot, _unchanged, G(start), deadline=began)[0]
            # The quotient can rest for as long as it takes to invert H, which G may help with.
            helps = top * bottom < plain
            refined, settled = largest(
                G,
                H.dot,
                solve if helps else _unchanged,
                G(start),
                ceiling=ceiling,
                least_steps=lambda value: STEPS_PER_ROOT * (top * value if helps else plain) ** 0.5,
            )
            bottom, settled = max(bottom, refined), settled and refined * (1 + tol) >= bottom
        lower = max(1.0, top * bottom)
        upper = (1 + tol) * max(lower, 0 if settled else top * ceiling) if top_settled else math.inf
        status = "estimated" if settled and top_settled else "time_limit"
        return Bracket(lower, upper, False, status, metric.family, metric)

    def threshold(
        self,
        family: Family,
        kept: Mask,
        damping: float,
        tol: float,
        seconds: float,
        member: Bracket,
    ) -> Bracket:
        """The family's best κ on the kept weights, which is no worse than that of `member`."""
        C = restricted(self._C.dot, kept)
        H, deadline = damped(C, damping), time.monotonic() + seconds
        found = Bracket(1.0, member.upper, False, "time_limit", family, member.metric)
        start = None
        if isinstance(family, ExpFamily):
            fresh = Sketch(C, self._sketch_products, self._seed)
            sketch = self._sketches.setdefault(kept.tobytes(), fresh)
            found = replace(found, lower=sketch.lower_bound(family, damping))
            least = max(damping, _LEAST_DAMPING * self._ends[1])
            for count, softening in enumerate(_SOFTENINGS):
                if count and (_within(found, tol) or time.monotonic() > deadline):
                    break
                candidate = sketch.metric(family, softening * least)
                found = self._challenged(found, H, candidate, deadline)
                start = candidate if found.metric is candidate else start
        if _within(found, tol):
            found = replace(found, status="estimated")
        elif deadline - time.monotonic() >= _LEAST_SEARCH * self._product_seconds:
            found = self._searched(found, H, start, tol, deadline)
        return replace(found, lower=min(found.lower, found.upper))

    def _searched(
        self,
        found: Bracket,
        H: LinearOperator,
        start: FamilyMetric | None,
        tol: float,
        deadline: float,
    ) -> Bracket:
        """Search in the frame of the start, where the threshold is the same."""
        frame = H if start is None else _whitened(H, start)
        seconds = _SEARCH_SHARE * max(deadline - time.monotonic(), 0)
        # This keeps the solver from equilibrating, which the sketch has tried.
        unit = np.ones(H.shape[0]) if isinstance(found.family, ExpFamily) else None
        search = best(
            frame, found.family, tol=tol, time_limit=seconds, seed=self._seed, diagonal=unit
        )
        metric = search.metric
        if start is not None and isinstance(metric, FamilyMetric):
            metric = FamilyMetric(start.family, blockwise(np.matmul, metric.frame, start.frame))
        found = replace(found, lower=max(found.lower, search.lower), status=search.status)
        if search.upper >= found.upper:
            return found
        # A search that was cut short may not have found the ends of its spectrum yet.
        return self._challenged(found, H, metric, deadline)

    def _challenged(
        self, found: Bracket, H: LinearOperator, metric: Metric, deadline: float
    ) -> Bracket:
        affordable = (deadline - time.monotonic()) / self._product_seconds
        upper = whitened_condition(
            _whitened(H, metric).matvec,
            self._start[: H.shape[0]],
            tol=_CANDIDATE_TOL,
            give_up=found.upper,
            most_products=max(_MEASURING_SKETCHES * self._sketch_products, affordable),
        )
        return replace(found, upper=upper, metric=metric) if upper < found.upper else found


def _within(bracket: Bracket, tol: float) -> bool:
    return bracket.upper <= (1 + tol) * bracket.lower


def _whitened(H: LinearOperator, metric: Metric) -> LinearOperator:
    return symmetric_operator(
        H.shape[0], lambda X: metric.whiten(H @ metric.whiten(X, transpose=True))
    )


def _unchanged(X: Array) -> Array:
    return X
