"""The null space of a semidefinite matrix, and the orthogonal projector onto a span."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.factor import factorise
from kappastar.results.tables import counted
from kappastar.runtime.memory import require_memory

Origin = Literal["given", "constant", "auto"]
# Up to this many columns, even a sparse basis is quicker to use as a dense one.
FEW_VECTORS = 16
# For each entry of a dense basis: the checker holds about ten arrays of its size.
_PROOF_BYTES = 80


class Projector:
    """Onto the span of independent columns, dense or sparse."""

    def __init__(self, N: Any) -> None:
        self._N, self._solve = N, None
        if scipy.sparse.issparse(N):
            self._solve = factorise(scipy.sparse.csr_array(N.T @ N))
            if self._solve is None:
                raise InputError(
                    f"projecting off {N.shape[1]:,} null vectors takes a factor that does not fit "
                    "in memory. Give the connected components one at a time"
                )
        else:
            self._N = np.linalg.qr(N).Q

    def __call__(self, X: Array) -> Array:
        along = self._N.T @ X
        return self._N @ (along if self._solve is None else self._solve(along))

    def off(self, X: Array) -> Array:
        return X - self(X)


@dataclass(frozen=True, eq=False)
class NullSpace:
    """An orthonormal basis: dense, or sparse where there are many components."""

    basis: Any
    origin: Origin
    residual: float = 0.0
    """How far H is from annihilating it, if that is more than the rounding of H's own type."""

    @classmethod
    def of_labels(cls, labels: Indices, origin: Origin) -> "NullSpace":
        """Vector j is constant on the rows labelled j + 1."""
        rows = np.flatnonzero(labels)
        values = np.bincount(labels)[labels[rows]] ** -0.5
        shape = len(labels), int(labels.max())
        return cls(scipy.sparse.csr_array((values, (rows, labels[rows] - 1)), shape), origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return NullSpace, (self.basis, self.origin, self.residual)  # without the projector's factor

    @property
    def dimension(self) -> int:
        return self.basis.shape[1]

    @cached_property
    def vectors(self) -> Any:
        """The basis, in the form that is quickest to work with."""
        is_few = scipy.sparse.issparse(self.basis) and self.dimension <= FEW_VECTORS
        return self.basis.toarray() if is_few else self.basis

    @cached_property
    def projector(self) -> Projector:
        return Projector(self.vectors)

    @cached_property
    def recorded(self) -> Any:
        """The basis as the checker takes it: dense, or normalised indicators of disjoint sets."""
        Z = self.basis
        if not scipy.sparse.issparse(Z):
            return np.ascontiguousarray(Z)
        if (
            np.diff(Z.indptr).max() == 1
            and (Z.data == np.bincount(Z.indices)[Z.indices] ** -0.5).all()
        ):
            return Z
        job = f"a proof beside {self.dimension:,} null vectors"
        require_memory(_PROOF_BYTES * np.prod(Z.shape, dtype=float), job, "Do without the proof")
        return Z.toarray()

    @property
    def arrays(self) -> dict[str, Any]:
        """As a certificate holds it."""
        if not scipy.sparse.issparse(self.recorded):
            return {"null_basis": self.recorded}
        labels = np.zeros(self.basis.shape[0], np.int64)
        rows, columns = self.basis.nonzero()
        labels[rows] = columns + 1
        return {"null_labels": labels}

    def pins(self, diagonal: Array) -> Indices:
        """One row for each vector, such that no null vector is small on all of them.

        Adding to the diagonal there makes H definite, and the inverse still solves every
        consistent system of H.
        """
        Z = self.basis * np.sqrt(diagonal)[:, None]
        if not scipy.sparse.issparse(Z):
            return _pivots(Z)
        Z = Z.tocsc()
        pins = np.asarray(abs(Z).argmax(axis=0)).ravel()
        groups = connected_components(abs(Z).T @ abs(Z), directed=False)[1]
        order, counts = np.argsort(groups, kind="stable"), np.bincount(groups)
        for end, count in zip(counts.cumsum()[counts > 1], counts[counts > 1], strict=True):
            block = Z[:, (columns := order[end - count : end])]  # vectors that overlap
            rows, places = np.unique(block.indices, return_inverse=True)
            block = scipy.sparse.csc_array((block.data, places, block.indptr))
            pins[columns] = rows[_pivots(block.toarray())]
        return pins

    def describe(self) -> str:
        count = counted(self.dimension, "null direction")
        how = {"given": "as given", "constant": "constant on a component", "auto": "found in H"}
        return (
            f"κ is that of the nonzero spectrum, without {count} ({how[self.origin]}).{self.doubt}"
        )

    @property
    def doubt(self) -> str:
        """A further sentence, if H does not quite annihilate it."""
        return bool(self.residual) * (
            f" At a unit diagonal that leaves a relative residual of {self.residual:.2g}, "
            "which was taken for rounding in the input, and projected off."
        )


def _pivots(Z: Array) -> Indices:
    return scipy.linalg.qr(np.linalg.qr(Z).Q.T, mode="r", pivoting=True)[1][: Z.shape[1]]
