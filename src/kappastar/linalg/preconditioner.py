"""A preconditioner M ≈ H⁻¹, and the one way to take a user's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from scipy.sparse.linalg import LinearOperator

from kappastar.errors import InputError
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.nullspace import NullSpace
from kappastar.linalg.operator import SymmetricOperator
from kappastar.linalg.validation import check_real
from kappastar.runtime.budget import cost

if TYPE_CHECKING:
    from kappastar.linalg.matrix import SPDMatrix

# Below this spread in its logarithm, a diagonal is too flat to tell H from H⁻¹.
_FLAT = 0.1

LOOKS_INVERTED = (
    "its diagonal follows that of H⁻¹, but a matrix is read as a metric G ≈ H. If it is a "
    "preconditioner, give its inverse or, in Python, wrap it in aslinearoperator"
)
LOOKS_LIKE_A_METRIC = (
    "its diagonal follows that of H, but a preconditioner is read as M ≈ H⁻¹. If it is a metric, "
    "give it as G"
)


class Preconditioner(ABC):
    """A linear, symmetric, positive-definite M ≈ H⁻¹. This is all that CG needs to know of one."""

    null_space: NullSpace | None = None
    """That of the singular H for which it was made."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Its family's spec, or as much of that as a table can show."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def storage(self) -> int:
        """How many floating-point numbers it takes to store."""

    @abstractmethod
    def solve(self, B: ArrayLike) -> Array:
        """M·B, for a vector or a matrix."""

    def cost(self, columns: int = 1) -> float:
        """The work of `solve`."""
        return cost(calls=1, entries=2 * columns * self.storage)

    def beside(self, null_space: NullSpace | None) -> Self:
        """The same, for an H with this null space, or with none."""
        if null_space is self.null_space:
            return self
        singular = object.__new__(type(self))  # `copy.copy` would pickle it, and so factor anew
        vars(singular).update(vars(self), null_space=null_space)
        return singular

    def logdet(self) -> float:
        """log det G, for the metric G = M⁻¹."""
        raise InputError(
            f"the {self.name} preconditioner has no factor to give a determinant. For that of H, "
            "use Solver(H).logdet()"
        )

    def refreshed(self, matrix: "SPDMatrix") -> "Preconditioner | None":
        """One for a later matrix, which keeps what this one found out; None if it cannot."""
        return None

    def refresh_cost(self) -> float:
        """The work of `refreshed`."""
        return math.inf

    def on_range(self, B: ArrayLike) -> Array:
        """M·B, with any null space projected off both sides.

        Otherwise CG would answer an inconsistent b by a huge x along it, and report success.
        """
        if self.null_space is None:
            return self.solve(B)
        off = self.null_space.projector.off
        return off(self.solve(off(self._operand(B))))

    def aspreconditioner(self) -> LinearOperator:
        """The operator that SciPy's solvers call M. It takes complex vectors too."""
        return SymmetricOperator(self.shape[0], self._by_parts)

    def _by_parts(self, B: Any) -> Any:
        if np.iscomplexobj(B):
            return self.on_range(B.real) + 1j * self.on_range(B.imag)
        return self.on_range(B)

    def _operand(self, X: ArrayLike) -> Array:
        try:
            array = np.asarray(X).astype(np.float64, casting="same_kind", copy=False)
        except TypeError:
            raise InputError(
                "this metric takes an array of real numbers. Apply it to the real and the "
                "imaginary part of a complex one in turn"
            ) from None
        if array.ndim not in (1, 2) or len(array) != self.shape[0]:
            raise InputError(f"this metric needs {self.shape[0]} rows, not shape {array.shape}")
        return array


def as_preconditioner(value: Any, size: int, name: str) -> LinearOperator | None:
    """M as a float64 operator, from whatever applies it; None if the value is no such thing.

    That is an operator, a function, a solver of PyAMG, or the result of `splu` or `spilu`. The
    operator's attribute `precision` is the machine epsilon in which it works.
    """
    if hasattr(type(value), "__array__") and not callable(value):  # A tensor has a `solve` too.
        return None
    if hasattr(value, "aspreconditioner"):
        value = value.aspreconditioner()
    apply = value if callable(value) else getattr(value, "solve", getattr(value, "matvec", None))
    if not callable(apply):
        return None
    if (shape := getattr(value, "shape", (size, size))) != (size, size):
        raise InputError(
            f"{name} has shape {shape}, but the matrix is {size} × {size}. Give one of that size"
        )
    apply = getattr(value, "matvec", apply)
    single = getattr(value, "dtype", None) == np.float32
    try:
        image = np.asarray(apply(np.ones(size, np.float32 if single else np.float64)))
    except TypeError:  # A factorisation in single precision does not say so, but takes no other.
        image, single = np.asarray(apply(np.ones(size, np.float32))), True
    check_real(image.dtype, f"the result of {name}")
    if image.shape not in ((size,), (size, 1), (1, size)):
        raise InputError(
            f"{name} returned shape {image.shape} for a vector of {size:,} numbers. It must "
            f"return {size} finite numbers: G⁻¹ times that vector"
        )
    operator = LinearOperator((size, size), _in_single(apply) if single else apply, dtype=float)
    rough = single or image.dtype == np.float32
    operator.precision = float(np.finfo(np.float32 if rough else np.float64).eps)
    return operator


def looks_inverted(theirs: Array, ours: Array | None) -> bool:
    """Whether a metric with the diagonal `theirs` is likely M ≈ H⁻¹, which SciPy also takes."""
    if ours is None or ours.min() <= 0 or theirs.min() <= 0:
        return False
    theirs, ours = np.log(theirs), np.log(ours)
    return bool(ours.std() > _FLAT and 2 * np.std(theirs + ours) < np.std(theirs - ours))


def looks_like_a_metric(preconditioner: Any, ours: Array | None) -> bool:
    """The opposite slip, for a preconditioner that was given by its entries."""
    has_entries = isinstance(preconditioner, np.ndarray) or issparse(preconditioner)
    if not has_entries or (theirs := np.ravel(preconditioner.diagonal())).min() <= 0:
        return False
    return looks_inverted(1 / theirs, ours)


def _in_single(apply: Callable[[Any], Any]) -> Apply:
    def scaled(vector: Array) -> Array:
        # A residual soon leaves the range of single precision.
        scale = abs(vector).max() or 1.0
        return scale * np.asarray(apply((vector / scale).astype(np.float32)), dtype=np.float64)

    return scaled
