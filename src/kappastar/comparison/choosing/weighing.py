"""The decision: take the option of least expected work, and buy knowledge only where it pays."""

import math
from dataclasses import replace

from kappastar.comparison.choosing import options as offers
from kappastar.comparison.choosing.frames import Frames
from kappastar.comparison.choosing.gaps import corrections
from kappastar.comparison.choosing.options import Option, Request
from kappastar.comparison.choosing.trial import FIRST_STEPS, Forecast, Trial
from kappastar.families import CorrectedMetric
from kappastar.families.entries import LARGEST_FORMED
from kappastar.linalg.budget import OutOfTime, cost
from kappastar.linalg.matrix import SPDMatrix

# More steps of a trial are bought for this share of the most that they could save.
_PRICE_OF_REGRET = 0.1
# A gamble, such as a whole trial in search of a gap, may cost this share of the best total, and all
# of them together three times that.
_STAKE, _STAKES = 0.08, 3
# Clustered blocks, and a Kronecker shape for a sparse H, seldom win. They get this much of a stake.
_LONG_ODDS = 0.15
# A correction must promise to bring the total down to this share, or its own trial eats the gain.
_LEAST_SAVING = 0.85
# No frame beats Jacobi where all of its solves together take fewer iterations than this, nor an
# incomplete factor below twice that: a frame costs twenty or more, and halves the rest at best.
_FEW_ITERATIONS = 50
# Finding and fitting a frame costs a quarter of this total, which is all that it could save.
_QUICK_TOTAL = cost(calls=500)
# Starting a trial and reading a forecast from it take this long, besides its steps.
_TRIAL_WORK = cost(calls=4)


class Weighing:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.plain = offers.simplest(request)
        self.options = [self.plain]
        assert self.plain.forecast is not None
        self._shared: Forecast = self.plain.forecast
        self._staked = 0.0
        self._promising: Option | None = None

    def iterations(self, option: Option) -> float:
        if option.forecast is None:
            return math.inf
        return option.slope * option.forecast.expected + option.offset

    def solve_work(self, option: Option) -> float:
        return self.iterations(option) * self._step(option)

    def total(self, option: Option) -> float:
        return option.set_up + self.request.solves * self.solve_work(option)

    @property
    def best(self) -> Option:
        return min(self.options, key=self.total)

    def decide(self) -> Option:
        self._survey()
        while True:
            if self.request.budget.expired:
                raise OutOfTime
            best = self.best
            if self._learn(best):
                continue
            if best.metric is None:
                self._build(best)
            elif not self._gamble(best):
                return best

    def _survey(self) -> None:
        """List the options, cheapest look first, and stop once the rest cannot matter."""
        request, matrix = self.request, self.request.matrix
        # It is so cheap, and at times so much better than forecast, that it is worth a gamble.
        incomplete = self._promising = next(offers.incomplete(request, self._shared), None)
        self.options += filter(None, [incomplete])
        if incomplete and self.iterations(incomplete) == 1 and self._settles(incomplete):
            return
        # Where NumPy's overhead is most of an iteration, a factor can cost less than a trial.
        is_small = not matrix.is_operator and request.product < cost(calls=3)
        if is_small:
            self.options += offers.direct(request)
            few, best = request.solves * _FEW_ITERATIONS * self._step(self.plain), self.best
            if best.metric is None and self.total(best) < few and self._settles(best):
                return
        # Smaller still, a first trial costs as much as the frame that it might have saved.
        if not (is_small and matrix.is_sparse and request.product < cost(calls=1.8)):
            self._extend(self.plain, FIRST_STEPS)
        iterations, best = request.solves * self._shared.expected, self.best
        is_quick = iterations < 2 * _FEW_ITERATIONS or self.total(best) < _QUICK_TOTAL
        if iterations < _FEW_ITERATIONS or (
            is_quick and best is incomplete and self._settles(best)
        ):
            return
        if matrix.is_operator:
            self._survey_operator()
        else:
            self._survey_entries(with_direct=not is_small)

    def _settles(self, option: Option) -> bool:
        """Build an option through all its stages, for as long as it stays the best."""
        spec = option.spec
        while (best := self.best).spec == spec and best.metric is None:
            self._build(best)
        return best.spec == spec

    def _survey_operator(self) -> None:
        request, size = self.request, self.request.matrix.size
        forming = size * request.product
        while size <= LARGEST_FORMED and self._shared.low * request.solves < 2 * size:
            # Whether d products are repaid turns on the forecast, so a share of them is spent.
            assert self.plain.trial is not None
            steps = self.plain.trial.run.steps
            if self.plain.trial.is_finished or steps > _STAKE * size:
                break
            self._extend(self.plain, steps)
        if size <= LARGEST_FORMED and self.total(self.plain) > 2 * forming:
            formed = SPDMatrix(request.matrix.toarray(), precision=request.matrix.precision)
            self.request = replace(request, matrix=formed)
            if request.matrix.diagonal is None and size <= request.storage:
                self.plain = offers.simplest(self.request)
                self._shared = self.plain.forecast or self._shared
                self.options.append(self.plain)
                self._extend(self.plain, FIRST_STEPS)
            self._survey_entries(with_direct=True)
            return
        self.options += offers.estimated_scaling(request, self._shared)
        self.options += offers.kronecker(request, self._shared)

    def _survey_entries(self, with_direct: bool) -> None:
        request, size = self.request, self.request.matrix.size
        if with_direct:
            self.options += offers.direct(request)
        if request.storage < size:
            self.options += offers.kronecker(request, self._shared)
            return
        frames = Frames(request, self._shared)
        self.options += frames.options()
        incomplete = self._promising
        if incomplete and incomplete.forecast is self._shared:  # It seldom gains less than a frame.
            incomplete.slope = min(incomplete.slope, 1 / frames.usual_gain)
        self.options += offers.clusters(request)
        stake = _STAKE * self.total(self.best)
        odds = _LONG_ODDS if request.matrix.is_sparse else 1.0
        self.options += offers.kronecker(request, self._shared, odds * stake)
        if not request.matrix.is_sparse:
            self.options += offers.pivoted(request, stake / 2, frames.least_variance)

    def _step(self, option: Option) -> float:
        return self.request.product + option.apply

    def _build(self, option: Option) -> Option | None:
        assert option.build is not None
        built = option.build()
        self.options.remove(option)
        if built is None or built.storage > self.request.storage:
            return None
        if not isinstance(built, Option):
            apply = built.cost() if option.forecast is None else option.apply
            option.spec = offers.short_spec(built.family)
            option.storage, option.metric = built.storage, built
            built = replace(option, set_up=0.0, paid=option.paid + option.set_up, apply=apply)
        is_bold = 2 * self.total(built) < self.total(self.best)
        if is_bold and isinstance(built.metric, CorrectedMetric):
            # If it gains little, it has met repeated eigenvalues, and its own trial will show them.
            self._promising = built
        self.options.append(built)
        return built

    def _learn(self, best: Option) -> bool:
        """Extend a trial if its forecast could be wrong by enough to change the choice."""
        for forecast in (best.forecast, self._shared):
            tested = [o for o in self.options if o.forecast is forecast and o.metric is not None]
            if forecast is None or forecast.low == forecast.high or not tested:
                continue
            option = min(tested, key=self.total)
            steps = option.trial.run.steps if option.trial else FIRST_STEPS
            price = _TRIAL_WORK + steps * self._step(option)
            if price < _PRICE_OF_REGRET * self._regret(best, forecast):
                self._extend(option, steps)
                return True
        return False

    def _regret(self, best: Option, forecast: Forecast) -> float:
        """The most that keeping to `best` could lose, over the range of this forecast."""
        expected, regret = forecast.expected, 0.0
        for forecast.expected in (forecast.low, forecast.high):  # noqa: B020
            regret = max(regret, self.total(best) - self.total(self.best))
        forecast.expected = expected
        return regret

    def _gamble(self, best: Option) -> bool:
        """Finish a trial, which may show a gap, or try an option that has no forecast."""
        total = self.total(best)
        stake = min(_STAKE * total, _STAKES * _STAKE * total - self._staked)
        if self.iterations(best) <= 2:
            return False
        for option in (best, *self.options):
            is_finished = option.trial and option.trial.is_finished
            if (option is best or option is self._promising) and not is_finished:
                work, odds = 1.5 * self.solve_work(option), 1.0
            elif option.forecast is None:
                work, odds = self.solve_work(best), _LONG_ODDS  # by when it has lost
            else:
                continue
            if option.set_up + work + _TRIAL_WORK <= odds * stake:
                self._staked += option.set_up + work + _TRIAL_WORK
                if tried := (option if option.metric is not None else self._build(option)):
                    self._extend(tried, max(FIRST_STEPS, int(work / self._step(tried))))
                return True
        return False

    def _extend(self, option: Option, steps: int) -> None:
        request = self.request
        assert option.metric is not None
        if option.forecast is None:
            option.forecast = Forecast.about(self.iterations(self.best))
        if option.trial is None:
            given = request.matrix, option.metric, request.rtol, request.rng
            keep = request.solves * _STAKE >= 1
            option.trial = Trial(*given, prior=self.iterations(option), keep=keep)
        found, forecast = option.trial.extend(steps), option.forecast
        forecast.low, forecast.expected, forecast.high = (
            max(value - option.offset, value / 2) / option.slope
            for value in (found.low, found.expected, found.high)
        )
        if option.trial.is_finished:
            option.forecast, option.slope, option.offset = found, 1.0, 0.0
            if option.trial.run.room:
                self._use_gap(option)

    def _use_gap(self, option: Option) -> None:
        """Offer a correction. If the metric leaves no storage for one, look to a smaller metric."""
        worth = _LEAST_SAVING * self.total(option)
        offered = corrections(self.request, option, self.request.storage)
        self.options += [corrected for corrected in offered if self.total(corrected) < worth]
        for wanted in corrections(self.request, option, math.inf):
            room = self.request.storage - (wanted.storage - option.storage)
            if room < option.storage and 2 * self.total(wanted) < self.total(self.best):
                smaller = [o for o in self.options if o.forecast and o.storage <= room]
                self._promising = min(smaller, key=self.total, default=None)
