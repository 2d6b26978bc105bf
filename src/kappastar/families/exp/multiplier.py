"""Members of an exp(L) family, in the form that is quickest to apply many times."""

from functools import cached_property, partial

import numpy as np
from scipy.sparse import issparse

from kappastar.families.exp.algebra import Algebra, blockwise, transposed
from kappastar.families.exp.slots import Stacks
from kappastar.linalg.arrays import Apply, Array, inverse
from kappastar.runtime.budget import cost

# NumPy pays a call for each block, which for blocks up to this size costs more than the product.
_WIDEST_AS_SPARSE = 8


class Multiplier:
    def __init__(self, family: Algebra, member: Stacks) -> None:
        self.times: Apply
        self.transpose_times: Apply
        if family.widest_block == 1:
            diagonal = family.apply(member, np.ones(family.size))
            self.times = self.transpose_times = lambda X: (diagonal * X.T).T
        elif family.is_linear and family.widest_block <= _WIDEST_AS_SPARSE:
            matrix = family.tosparse(member)
            self.times, self.transpose_times = matrix.__matmul__, matrix.T.__matmul__
        else:
            self.times = partial(family.apply, member)
            self.transpose_times = partial(family.apply, transposed(member))

    def __call__(self, X: Array, transpose: bool = False) -> Array:
        return self.transpose_times(X) if transpose else self.times(X)


class PreparedFrame:
    """The frame of a `FamilyMetric`, for a long iteration."""

    def __init__(self, family: Algebra, frame: Stacks) -> None:
        self._family, self._frame = family, frame
        self.keeps_sparse = family.is_linear
        """Whether `unwhiten` takes a sparse matrix too."""
        self._T = Multiplier(family, frame)
        self._flops = 4 * sum(slot.indices.size * slot.size for slot in family.slots)

    @cached_property
    def _W(self) -> Multiplier:
        return Multiplier(self._family, blockwise(inverse, self._frame))

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self._T(X, transpose)

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        if issparse(X):
            W = self._family.tosparse(blockwise(inverse, self._frame))
            return (W.T if transpose else W) @ X
        return self._W(X, transpose)

    def cost(self, columns: int = 1) -> float:
        return cost(calls=len(self._frame) - 1, flops=columns * self._flops)

    def prepared(self) -> "PreparedFrame":
        return self
