"""The linear algebra of exp(L), on stacks of blocks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, reduce
from operator import matmul
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.families.exp.slots import Layout, Slot, Stacks, Tie
from kappastar.linalg.arrays import Array, Indices, symmetric_part


class Algebra(ABC):
    """The set {exp Z : Z ∈ L}, for a space L of symmetric matrices that contains I.

    Stacks of blocks stand for two things. As a *member* of the family's group (a metric G, its
    root W, a frame T), they mean the product of the placed blocks. As a *tangent* Z ∈ L, they mean
    the sum. A subclass only says where its slots are; all else follows from that.
    """

    size: int

    @abstractmethod
    def _lay_out(self) -> Layout: ...

    @cached_property
    def layout(self) -> Layout:
        return self._lay_out()

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.layout.slots

    @property
    def storage(self) -> int:
        return sum(slot.entries for slot in self.slots)

    @property
    def dimension(self) -> int:
        """The dimension of L."""
        return self.storage - len(self.layout.ties)

    @property
    def widest_block(self) -> int:
        return max(slot.size for slot in self.slots)

    @property
    def is_linear(self) -> bool:
        """Whether the members form a linear cone, as they do without Kronecker products."""
        return not self.layout.ties

    @property
    def is_exact(self) -> bool:
        return len(self.slots) == 1 and self.widest_block == self.size

    @cached_property
    def leaders(self) -> Indices:
        """For each index, the least one that a member can couple it with."""
        leaders = np.arange(self.size)
        for slot in self.slots:  # They commute, so one pass is enough.
            leaders[slot.indices] = leaders[slot.indices].min(axis=1, keepdims=True)
        return leaders

    # Members

    def identity(self) -> Stacks:
        return [slot.identity() for slot in self.slots]

    def scaled(self, member: Stacks, scale: float) -> Stacks:
        carriers = self.layout.scale_slots
        return [stack * scale if i in carriers else stack for i, stack in enumerate(member)]

    def apply(self, member: Stacks, X: Array) -> Array:
        """The member times a vector or a matrix."""
        result = X
        for slot, stack in zip(self.slots, member, strict=True):
            product = slot.times(stack, result)
            if isinstance(slot.rows, slice) and len(product) == self.size:
                result = product
            else:
                result = X.astype(np.float64) if result is X else result
                result[slot.rows] = product
        return result

    def congruence(self, member: Stacks, M: Any) -> Any:
        """T M Tᵀ for a member T and a symmetric M, dense or sparse."""
        if scipy.sparse.issparse(M):
            T = self.tosparse(member)
            return (T @ M @ T.T).tocsr()
        if all(slot.size == 1 for slot in self.slots):
            diagonal = self.apply(member, np.ones(self.size))
            return M * np.outer(diagonal, diagonal)
        return symmetric_part(self.apply(member, self.apply(member, M).T))

    def toarray(self, member: Stacks) -> Array:
        return self.apply(member, np.eye(self.size))

    def tosparse(self, member: Stacks) -> Any:
        pairs = zip(self.slots, member, strict=True)
        return reduce(matmul, (slot.place(stack, self.size) for slot, stack in pairs))

    # Tangents

    def identity_tangent(self) -> Stacks:
        carriers = self.layout.scale_slots
        return [slot.identity() * (i in carriers) for i, slot in enumerate(self.slots)]

    def apply_tangent(self, tangent: Stacks, X: Array) -> Array:
        """The tangent times a vector or a matrix."""
        if len(self.slots) == 1:
            return self.apply(tangent, X)
        result = np.zeros(X.shape)
        for slot, stack in zip(self.slots, tangent, strict=True):
            result[slot.rows] += slot.times(stack, X)
        return result

    def project(self, M: Any) -> Stacks:
        """The orthogonal projection Π(M) onto L of a dense or CSR matrix."""
        return self.project_traces(slot.partial_trace(M) for slot in self.slots)

    def project_outer(self, X: Array, Y: Array) -> Stacks:
        """Π(X Yᵀ), without forming the product."""
        return self.project_traces(
            np.einsum("cak,cak->ca", slot.gather(X), slot.gather(Y))[..., None]
            if slot.size == 1
            else slot.gather(X) @ slot.gather(Y).mT
            for slot in self.slots
        )

    def project_traces(self, traces: Iterable[Array]) -> Stacks:
        """Π(M), from the partial traces of M on the slots."""
        pairs = zip(self.slots, traces, strict=True)
        return self._without_follower_means([symmetric_part(t) / slot.copies for slot, t in pairs])

    def balance(self, tangent: Stacks) -> Stacks:
        """The same tangent, with the trace of each Kronecker product in its first factor."""
        tangent = list(tangent)
        for tie in self.layout.ties:
            mean = self._remove_follower_mean(tangent, tie)
            for i in tie.leader:
                tangent[i] = tangent[i] + mean * np.eye(self.slots[i].size)
        return tangent

    def trace(self, tangent: Stacks) -> float:
        return self._trace(tangent, range(len(self.slots)))

    def traceless(self, tangent: Stacks) -> Stacks:
        mean = self.trace(tangent) / self.size
        return [Z - mean * unit for Z, unit in zip(tangent, self.identity_tangent(), strict=True)]

    def inner(self, first: Stacks, second: Stacks) -> float:
        """tr(Z Z′) of the full matrices."""
        triples = zip(self.slots, self.balance(first), self.balance(second), strict=True)
        return float(sum(slot.copies * np.vdot(A, B) for slot, A, B in triples))

    def norm(self, tangent: Stacks) -> float:
        return self.inner(tangent, tangent) ** 0.5

    def pack(self, tangent: Stacks) -> Array:
        """The tangent as `storage` numbers, whose dot product is `inner`."""
        pieces = []
        for slot, stack in zip(self.slots, self.balance(tangent), strict=True):
            rows, columns, weights = upper_triangle(slot)
            pieces.append((stack[:, rows, columns] * weights).ravel())
        return np.concatenate(pieces)

    def unpack(self, coordinates: Array) -> Stacks:
        """The inverse of `pack`. A standard Gaussian vector gives a standard Gaussian in L."""
        ends = np.cumsum([slot.entries for slot in self.slots])
        tangent = []
        for slot, piece in zip(self.slots, np.split(coordinates, ends[:-1]), strict=True):
            rows, columns, weights = upper_triangle(slot)
            stack = np.empty((slot.count, slot.size, slot.size))
            values = piece.reshape(slot.count, -1) / weights
            stack[:, rows, columns] = stack[:, columns, rows] = values
            tangent.append(stack)
        return self._without_follower_means(tangent)

    def _without_follower_means(self, tangent: Stacks) -> Stacks:
        for tie in self.layout.ties:
            self._remove_follower_mean(tangent, tie)
        return tangent

    def _remove_follower_mean(self, tangent: Stacks, tie: Tie) -> float:
        covered = sum(self.slots[i].indices.size for i in tie.follower)
        mean = self._trace(tangent, tie.follower) / covered
        for i in tie.follower:
            tangent[i] = tangent[i] - mean * np.eye(self.slots[i].size)
        return mean

    def _trace(self, tangent: Stacks, slots: Iterable[int]) -> float:
        return float(sum(self.slots[i].copies * np.einsum("caa->", tangent[i]) for i in slots))


def blockwise(function: Callable[..., Array], *operands: Stacks) -> Stacks:
    """Apply a function slot by slot, as in `blockwise(np.matmul, first, second)`."""
    return [function(*stacks) for stacks in zip(*operands, strict=True)]


def transposed(member: Stacks) -> Stacks:
    return [stack.mT for stack in member]


def upper_triangle(slot: Slot) -> tuple[Any, Any, Array]:
    """Rows and columns of a block's upper triangle, and the weights that make them orthonormal."""
    return _upper_triangle(slot.size, slot.copies)


@lru_cache(maxsize=16)
def _upper_triangle(size: int, copies: int) -> tuple[Any, Any, Array]:
    rows, columns = np.triu_indices(size)
    return rows, columns, np.sqrt(np.where(rows == columns, 1.0, 2.0) * copies)
