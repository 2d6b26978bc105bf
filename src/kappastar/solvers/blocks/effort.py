"""Work, counted rather than timed, so that what is decided by it repeats from run to run."""

from collections.abc import Generator
from typing import TypeAlias, TypeVar

from kappastar.linalg.arrays import Array
from kappastar.linalg.factor import SparseFactor
from kappastar.linalg.matrix import SPDMatrix

_Result = TypeVar("_Result")
Task: TypeAlias = Generator[None, None, _Result]
"""A computation that pauses now and then, so that the caller can keep to a time limit."""

# Seconds for a product or solve, whatever its size, and for each number in its operand. Both
# include the array operations that go with it.
_PER_CALL, _PER_NUMBER = 2e-5, 5e-9
# Seconds for reading an entry of the matrix or its factor, and for using it on each column.
_SPARSE_RATES, _DENSE_RATES = (4e-10, 3e-10), (2e-10, 4e-11)
_SMALL_FACTOR_RATES, _LARGE_FACTOR_RATES, _LARGE_FACTOR = (0.0, 1.5e-9), (2e-9, 3e-10), 1e6
# An operator's cost is unknown. This guess at the entries in a row is high, to pause it often.
_OPERATOR_ROW = 300
# Seconds that the factorisations of a sweep spend on each entry of a block.
_PER_BLOCK_ENTRY = 1.7e-7


class Effort:
    """Rough seconds on one core."""

    def __init__(self, matrix: SPDMatrix) -> None:
        self.seconds = 0.0
        if matrix.is_operator:
            self._product = 0.0, _OPERATOR_ROW * matrix.size * _SPARSE_RATES[1]
        else:
            rates = _SPARSE_RATES if matrix.is_sparse else _DENSE_RATES
            self._product = _costs(rates, matrix.entries.size)
        if isinstance(matrix.solve, SparseFactor):
            entries = matrix.solve.entries
            rates = _LARGE_FACTOR_RATES if entries > _LARGE_FACTOR else _SMALL_FACTOR_RATES
            self._solve = _costs(rates, entries)
        else:
            self._solve = _costs(_DENSE_RATES, 3 * matrix.size**2)

    def product(self, X: Array) -> None:
        self._add(X, *self._product)

    def solve(self, B: Array) -> None:
        self._add(B, *self._solve)

    def factoring(self, blocks: Array) -> None:
        count, size, _ = blocks.shape
        self.seconds += 3 * _PER_CALL + (size > 1) * count * size**2 * _PER_BLOCK_ENTRY

    def _add(self, X: Array, fixed: float, per_column: float) -> None:
        self.seconds += _PER_CALL + fixed + X.size * (_PER_NUMBER + per_column / len(X))


def _costs(rates: tuple[float, float], entries: int) -> tuple[float, float]:
    return rates[0] * entries, rates[1] * entries
