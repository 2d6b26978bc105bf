"""An offer in the scheduler's hands: built or not, and tried by CG so far."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kappastar.families.offers import Offer, Request
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.solving.forecast import Forecast, digits_done, forecast

FIRST_STEPS = 6
PROBE_RISK = 0.005
"""About the chance that a probe misses the lowest eigenvalue of MH."""
# Rounding can keep CG from ever arriving, so a trial ends after this many steps for each unknown.
_PER_UNKNOWN = 2
# Once a trial is this far along, it says more of its own end than other trials do.
_SETTLED = 1 / 3


@dataclass(eq=False)
class Contender:
    request: Request
    offer: Offer
    built: Preconditioner | None = None
    trial: ConjugateGradients | None = None
    seen: Forecast | None = None
    """What its trial foretells."""
    progress: float = 0.0
    """The share of the digits that its trial has gained."""
    has_ended: bool = False
    has_broken_down: bool = False
    is_probed: bool = False
    least: float = math.inf
    """The least eigenvalue of MH that a probe has found."""

    @property
    def steps(self) -> int:
        return self.trial.steps if self.trial else 0

    @property
    def step(self) -> float:
        """The work of one iteration."""
        return self.request.product + self.offer.apply

    @property
    def _most_steps(self) -> int:
        return FIRST_STEPS + _PER_UNKNOWN * self.request.matrix.size

    @property
    def follows_jacobi(self) -> bool:
        """Whether its iterations are still read from Jacobi's, by its prior."""
        return self.offer.iterations.slope > 0 and self.progress < _SETTLED and not self.has_ended

    def iterations(self, jacobi: float) -> Forecast:
        if self.seen and not self.follows_jacobi:
            return self.seen
        offset, slope, doubt = self.offer.iterations
        return Forecast.about(max(offset + slope * jacobi, self.steps), doubt)

    def implied_jacobi(self) -> Forecast:
        """Jacobi's iterations, going by this trial and the prior."""
        assert self.seen is not None
        offset, slope, _ = self.offer.iterations
        return Forecast(*(max(count - offset, count / 2) / slope for count in self.seen))

    def run(self, steps: int, jacobi: float, *, keep: bool) -> None:
        """Take up to so many more steps of a solve with a random right-hand side."""
        rtol, most = self.request.rtol, self._most_steps
        trial = self._stepped(min(steps, most - self.steps), lambda t: t.reduction <= rtol, keep)
        if self.has_broken_down:
            self.seen, self.progress, self.has_ended = Forecast.about(2 * most), 0.0, True
        elif trial.reduction <= rtol:
            self.seen, self.progress, self.has_ended = Forecast.about(trial.steps), 1.0, True
        else:
            self.observe(trial, jacobi)
            if self.seen and trial.steps >= most:
                self.seen, self.has_ended = Forecast.about(self.seen.expected), True

    def probe(self, steps: int, jacobi: float) -> None:
        """Go on with that solve, until it could hold no eigenvector that CG has not seen.

        At a unit diagonal, b has a part of about 1 along any direction. CG leaves the part along an
        eigenvector that it has not seen as it is. So none is left once the residual is far below 1.
        """
        matrix = self.request.matrix
        scale = 1 if matrix.diagonal is None else matrix.diagonal**-0.5

        def is_over(trial: ConjugateGradients) -> bool:
            scaled = scale * trial.r
            return bool(scaled @ scaled <= PROBE_RISK**2)

        trial = self._stepped(steps, is_over, keep=False)
        if not self.has_broken_down and trial.steps:
            self.least, self.is_probed = trial.lanczos().extremes()[0], is_over(trial)
            self.has_broken_down = not self.least > 0
            if not self.has_ended:
                self.observe(trial, jacobi)

    def observe(self, run: ConjugateGradients, jacobi: float) -> None:
        """Forecast from a run that is under way."""
        rtol, most = self.request.rtol, self._most_steps
        seen = forecast(run, rtol, self.iterations(jacobi).expected)
        self.seen = Forecast(*(min(count, max(most, 2 * run.steps)) for count in seen))
        self.progress = min(digits_done(run, rtol), math.nextafter(1, 0))

    def _stepped(
        self, steps: int, is_over: Callable[[ConjugateGradients], bool], keep: bool
    ) -> ConjugateGradients:
        assert self.built is not None
        matrix = self.request.matrix
        if self.trial is None:
            b = self.request.rng.standard_normal(matrix.size)
            b = b if matrix.diagonal is None else b * np.sqrt(matrix.diagonal)
            self.trial = ConjugateGradients(matrix.__matmul__, b, self.built.solve, keep=keep)
        for _ in range(steps):
            if self.trial.steps and is_over(self.trial):
                break
            if not self.trial.step():
                self.request.check_definite(self.trial.p)  # or else rounding has spoilt M
                self.has_broken_down = True
                break
        return self.trial
