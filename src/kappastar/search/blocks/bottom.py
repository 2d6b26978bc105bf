"""The bottom end: inverse iteration towards HY = λDY, for a D that changes as Y does."""

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.families.exp import Multiplier, Stacks, blockwise
from kappastar.linalg.arrays import Apply, Array, inverse, symmetric_part
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.framed import Framed
from kappastar.linalg.nullspace import Projector
from kappastar.linalg.remedies import seen_not_definite
from kappastar.runtime.budget import Task
from kappastar.search.blocks.pieces import useful_columns
from kappastar.search.blocks.scaled import Scaled

# Columns to start with. Entries and factors take eight at once, and with fewer a crowded bottom
# takes twice the rounds. An operator's products are paid one by one.
_COLUMNS, _OPERATOR_COLUMNS = 8, 4
# Solves that turn random columns into a start. They are cheaper than whole rounds.
_SMOOTHING = 3
# An earlier Y whose quotient is this far above the bottom has been left behind by a change in H.
_MOVED, _HIGHEST_FLOOR = 0.01, 0.1
# A step may be up to 2·(1 + momentum) while D stands still, and half that where D pushes back
# hardest. So start long, and back off each time the bound falls.
_LONGEST_STEP, _SHORTEST_STEP, _BACK_OFF = 1.6, 0.7, 0.85
# The top end makes the bound ripple. A fall within this share of the width, and this size, is that.
_RIPPLE, _LARGEST_RIPPLE = 0.01, 1e-5
# After n good rounds in a row the momentum is n/(n + ramp), as in Nesterov's method.
_RAMP, _MAX_MOMENTUM = 6, 0.99
# Y is short of columns when even the weakest has held this much of an even share for some rounds.
_CROWDED_SHARE, _CROWDED_ROUNDS = 0.02, 5
# New columns start this far above the floor in all, so that they disturb a narrow bracket little.
_FRESH_FLOORS = 10
# Without a factor, a solve is this multiple of √κ steps of conjugate gradients, up to a limit
# that keeps rounds short.
_CG_SHARE, _LEAST_CG_STEPS, _MAX_CG_STEPS = 0.35, 3, 300


class BottomEnd:
    def __init__(self, matrix: Scaled, rng: np.random.Generator) -> None:
        self._matrix, self._family, self._rng = matrix, matrix.family, rng
        self._Y = self._last_Y = np.empty((self._family.size, 0))
        self._D = self._family.identity()
        self._step, self._value = _LONGEST_STEP, 0.0
        self._good_rounds = self._crowded_rounds = 0
        self._wants_columns = True
        self._cg_steps = 2

    def resume(self, Y: Array, D: Stacks, least: float) -> Task[None]:
        """Start from an earlier answer, whose metric now has this least eigenvalue.

        With no columns in Y, the metric guides the first ones.
        """
        self._D, self._wants_columns, self._Y = D, not Y.size, Y
        if Y.size:
            # A change in H leaves a rough error in Y, which a long step would hardly damp.
            HY, DY = self._matrix @ Y, self._family.apply(D, Y)
            Y = Y + (yield from self._solve(np.vdot(Y, HY) / np.vdot(Y, DY) * DY - HY))
            self._Y = self._last_Y = Y
            excess = np.vdot(Y, self._matrix @ Y) / np.vdot(Y, self._family.apply(D, Y)) / least - 1
            if excess > _MOVED:  # so the columns that had no weight may be the ones needed now
                Y, _ = yield from self.spread(min(excess, _HIGHEST_FLOOR))
                self._Y = yield from self._smoothed(Y)
        self._last_Y = self._Y.copy()

    def expect(self, condition: float) -> None:
        """Suit the solves that have no factor to about this κ. They grow by degrees."""
        self._cg_steps = min(
            _LEAST_CG_STEPS + int(_CG_SHARE * condition**0.5), 4 * self._cg_steps, _MAX_CG_STEPS
        )

    def spread(self, floor: float) -> Task[tuple[Array, Array]]:
        """Y and HY, with H-orthogonal columns that each hold `floor` or more of tr(YᵀHY) = 1.

        The lengths of the columns are weights that are being learnt, so they are kept. But one
        left to decay would take as long to come back when its eigenvalue sinks.
        """
        if self._wants_columns or self._crowded_rounds >= _CROWDED_ROUNDS:
            yield from self._widen(_FRESH_FLOORS * floor)
        HY = self._matrix @ self._Y
        energies, rotation = np.linalg.eigh(symmetric_part(self._Y.T @ HY))
        total = energies.sum()
        if not total > 0:
            raise seen_not_definite()
        crowded = energies[0] >= _CROWDED_SHARE * energies.mean()
        self._crowded_rounds = self._crowded_rounds + 1 if crowded else 0
        if energies[0] >= floor * total:  # no column needs raising, so none need be singled out
            self._Y, self._last_Y = self._Y * total**-0.5, self._last_Y * total**-0.5
            return self._Y, HY * total**-0.5
        rotation /= total**0.5
        # A column that is all but zero is mostly rounding, and rises over several rounds.
        mixing = rotation * np.sqrt(floor / np.clip(energies / total, 1e-4 * floor, floor))
        self._Y, self._last_Y = self._Y @ mixing, self._last_Y @ rotation
        return self._Y, HY @ mixing

    def improve(self, HY: Array, DY: Array, D: Stacks, value: float, width: float) -> Task[None]:
        """One step from the last `spread`, whose bound had this value."""
        if value >= self._value * (1 - min(_RIPPLE * width, _LARGEST_RIPPLE)):
            self._good_rounds += 1
        else:
            self._good_rounds, self._step = 0, max(_SHORTEST_STEP, _BACK_OFF * self._step)
        self._value, self._D = value, D
        momentum = min(_MAX_MOMENTUM, self._good_rounds / (self._good_rounds + _RAMP))

        Y, size = self._Y, np.vdot(self._Y, DY)
        correction = yield from self._solve(np.vdot(Y, HY) / size * DY - HY, Y)
        # Y + step·(1 + momentum)·correction + momentum·(Y − last Y), with the last at Y's scale.
        correction *= self._step
        correction += Y
        correction *= 1 + momentum
        self._last_Y *= momentum * size / np.vdot(self._last_Y, DY)
        correction -= self._last_Y
        self._Y, self._last_Y = correction, Y

    def enlarge(self) -> None:
        """Go on with more columns and shorter steps, from rest."""
        self._wants_columns, self._good_rounds = True, 0
        self._step = max(_SHORTEST_STEP, _BACK_OFF * self._step)

    def _widen(self, weight: float) -> Task[None]:
        """Double the columns. The new ones get this share of the weight."""
        self._wants_columns, self._crowded_rounds = False, 0
        columns = self._Y.shape[1]
        least = _OPERATOR_COLUMNS if self._matrix.is_operator else _COLUMNS
        wanted = max(2 * columns, least, self._family.widest_block)
        extra = useful_columns(self._family, wanted) - columns
        if extra <= 0:
            return
        fresh = yield from self._smoothed(self._rng.standard_normal((self._family.size, extra)))
        fresh *= weight**0.5 * np.linalg.norm(self._Y) if columns else 1
        self._Y, self._last_Y = np.hstack([self._Y, fresh]), np.hstack([self._last_Y, fresh])
        self._value = 0.0

    def _smoothed(self, Y: Array) -> Task[Array]:
        for _ in range(_SMOOTHING):
            Y = yield from self._solve(self._family.apply(self._D, Y))
            Y /= np.linalg.norm(Y)
        return Y

    def _solve(self, B: Array, Y: Array | None = None) -> Task[Array]:
        """H⁻¹B. Beside a null space, the solution that is D-orthogonal to it once Y is added."""
        if self._matrix.null_vectors is None:
            return (yield from self._any_solution(B))
        oblique = _Oblique(self._matrix, self._D)
        solution = yield from self._any_solution(oblique.in_range(B))
        return solution - oblique.null_part(solution if Y is None else solution + Y)

    def _any_solution(self, B: Array) -> Task[Array]:
        """By the factor, or else by some steps of CG, on all columns as one long vector."""
        yield
        if self._matrix.inverse:
            return self._matrix.inverse(B)

        def on_columns(function: Apply) -> Apply:
            return lambda x: function(x.reshape(B.shape)).ravel()

        # Where the frame is block Jacobi's, D has nothing to add for CG. Probes give a rougher one.
        D_inverse = None
        if self._matrix.formed is None:
            D_inverse = on_columns(Multiplier(self._family, blockwise(inverse, self._D)))
        times = on_columns(self._matrix.__matmul__)
        solution = yield from conjugate_gradients(times, B.ravel(), D_inverse, steps=self._cg_steps)
        return solution.reshape(B.shape)


class _Oblique:
    """Splits vectors into a part in the null space N and a part that is D-orthogonal to it."""

    def __init__(self, matrix: Scaled, D: Stacks) -> None:
        self._D = FamilyMetric.from_stacks(matrix.family, D)
        self._frame = self._D.prepared()
        self._null = Projector(Framed(matrix, self._D).null_vectors)

    def null_part(self, Y: Array) -> Array:
        along = self._null(self._frame.unwhiten(Y, transpose=True))
        return self._frame.whiten(along, transpose=True)

    def in_range(self, B: Array) -> Array:
        """The transposed splitting: B less a part in D·N."""
        return B - self._frame.unwhiten(self._null(self._frame.whiten(B)))
