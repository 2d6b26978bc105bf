"""The families made of plain blocks: scalar, diagonal, full and block-diagonal."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from kappastar.errors import InputError
from kappastar.families.exp.family import ExpFamily
from kappastar.families.exp.slots import Layout, Slot, Stacks
from kappastar.families.family import NUMBER, Unnumbered, number_in
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.scalars import whole_number
from kappastar.linalg.validation import shape_of

_NUMBERS = rf"{NUMBER}(?:,{NUMBER})*"
INDEX_LISTS = rf"\[{_NUMBERS}\](?:,\[{_NUMBERS}\])*"


class _OneSlot(Unnumbered, ExpFamily):
    _sized_spec = "(scalar|diagonal|full):"
    _long_axis: ClassVar[int]
    """Which of (count, size, copies) is d; the other two are 1."""

    @property
    def part_spec(self) -> str:
        return f"{self.kind}:{self.size}"

    @classmethod
    def from_spec(cls, text: str, size: int) -> Self | None:
        return cls(size) if text == cls.kind else cls.from_part_spec(text)

    @classmethod
    def from_part_spec(cls, text: str) -> Self | None:
        if text == cls.kind:
            raise InputError(f"inside a product or sum, {text} needs its size, as in {text}:4")
        size = number_in(text, cls.kind)
        return None if size is None else cls(size)

    def _lay_out(self) -> Layout:
        shape = [self.size if axis == self._long_axis else 1 for axis in range(3)]
        return Layout((Slot(np.arange(self.size).reshape(shape)),), (0,))


class Scalar(_OneSlot):
    """Multiples of the identity. The factor is that number."""

    kind = "scalar"
    baseline_name = "none"
    is_scalar = True
    _long_axis = 2

    def factors_of(self, stacks: Stacks) -> float:
        return float(stacks[0].item())

    def stacks_of(self, factors: Any) -> Stacks:
        return [_shaped(factors, ()).reshape(1, 1, 1)]


class Diagonal(_OneSlot):
    """Diagonal matrices. The factor is the vector of diagonal entries."""

    kind = "diagonal"
    noun = "diagonal scaling"
    baseline_name = "Jacobi"
    is_diagonal = True
    _long_axis = 0

    def factors_of(self, stacks: Stacks) -> Array:
        return stacks[0].ravel()

    def stacks_of(self, factors: Any) -> Stacks:
        return [_shaped(factors, (self.size,)).reshape(-1, 1, 1)]


class Full(_OneSlot):
    """All SPD matrices. The factor is the matrix."""

    kind = "full"
    _long_axis = 1

    def factors_of(self, stacks: Stacks) -> Array:
        return stacks[0][0]

    def stacks_of(self, factors: Any) -> Stacks:
        return [_shaped(factors, (self.size, self.size))[None]]


class Blocks(ExpFamily):
    """Block-diagonal matrices. The factors are the list of blocks.

    `Blocks([2, 3])` gives the sizes of consecutive blocks, and `Blocks([[0, 2], [1, 3, 4]])` gives
    the indices in each block.
    """

    kind = "blocks"
    examples = "block:3", "block:2,3,4", "block:[0,2],[1,3]"
    _sized_spec = r"block:.*[,\[]"

    def __init__(self, blocks: Sequence[int | Sequence[int] | Indices] | Indices) -> None:
        if len(blocks) == 0:
            raise InputError("a block family needs at least one block")
        self.order: Indices | None = None
        if np.ndim(blocks[0]) == 0:
            self.sizes = np.asarray(blocks)
            if self.sizes.dtype.kind not in "iu" or self.sizes.min() < 1:
                raise InputError("block sizes must be whole numbers of at least 1")
        else:
            self.sizes, self.order = read_partition(blocks)
        self.sizes = self.sizes.astype(np.intp)
        self.size = int(self.sizes.sum())

    @classmethod
    def uniform(cls, block_size: int, size: int) -> "Blocks":
        """Consecutive blocks of one size; the last may be short."""
        count, rest = divmod(size, whole_number(block_size, "the block size"))
        return cls(np.append(np.full(count, block_size), [rest] if rest else []).astype(np.intp))

    @property
    def index_lists(self) -> list[Indices]:
        order = np.arange(self.size) if self.order is None else self.order
        return np.split(order, np.cumsum(self.sizes)[:-1])

    @property
    def spec(self) -> str:
        uniform = (self.sizes[:-1] == self.sizes[0]).all() and self.sizes[-1] <= self.sizes[0]
        return f"block:{self.sizes[0]}" if uniform and self.order is None else self.part_spec

    @property
    def part_spec(self) -> str:
        if self.order is None:
            return "block:" + ",".join(map(str, self.sizes))
        return "block:" + index_lists_spec(self.index_lists)

    def to_data(self) -> dict[str, Any]:
        order = {} if self.order is None else {"order": self.order.tolist()}
        return {"kind": self.kind, "sizes": self.sizes.tolist(), **order}

    @classmethod
    def from_spec(cls, text: str, size: int) -> "Blocks | None":
        width = number_in(text, "block")
        return cls.from_part_spec(text) if width is None else cls.uniform(width, size)

    @classmethod
    def from_part_spec(cls, text: str) -> "Blocks | None":
        if match := re.fullmatch(f"block:({_NUMBERS})", text):
            return cls([int(size) for size in match[1].split(",")])
        match = re.fullmatch(f"block:({INDEX_LISTS})", text)
        return cls(index_lists_in(match[1])) if match else None

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Blocks":
        return cls(stored_index_lists(data, data["sizes"]) or data["sizes"])

    def factors_of(self, stacks: Stacks) -> list[Array]:
        by_size = {stack.shape[1]: iter(stack) for stack in stacks}
        return [next(by_size[size]) for size in self.sizes]

    def stacks_of(self, factors: Any) -> Stacks:
        if len(factors) != len(self.sizes):
            raise InputError(f"this family has {len(self.sizes)} blocks, not {len(factors)}")
        return [
            np.stack(
                [_shaped(factors[i], (size, size)) for i in np.flatnonzero(self.sizes == size)]
            )
            for size in np.unique(self.sizes).tolist()
        ]

    def _lay_out(self) -> Layout:
        starts = np.cumsum(self.sizes) - self.sizes
        slots = []
        for size in np.unique(self.sizes):
            positions = starts[self.sizes == size, None, None] + np.arange(size)[:, None]
            slots.append(Slot(positions if self.order is None else self.order[positions]))
        return Layout(tuple(slots), tuple(range(len(slots))))


def read_partition(index_lists: Any) -> tuple[Indices, Indices | None]:
    """The lists' lengths, and their concatenation unless it is 0, 1, 2, … already."""
    pieces = [np.asarray(indices) for indices in index_lists]
    if any(piece.ndim != 1 or piece.size == 0 or piece.dtype.kind not in "iu" for piece in pieces):
        raise InputError("each index list must hold one or more whole numbers")
    order = np.concatenate(pieces).astype(np.intp)
    missing = np.setdiff1d(np.arange(order.size), order)
    if missing.size:
        raise InputError(
            f"the index lists must hold each of 0 to {order.size - 1} exactly once, "
            f"but {missing[0]} is missing"
        )
    in_order = (np.diff(order) == 1).all()
    return np.array([piece.size for piece in pieces]), None if in_order else order


def index_lists_spec(index_lists: Sequence[Indices]) -> str:
    return ",".join("[" + ",".join(map(str, indices)) + "]" for indices in index_lists)


def index_lists_in(text: str) -> list[list[int]]:
    return [[int(i) for i in indices.split(",")] for indices in re.findall(r"\[(.*?)\]", text)]


def stored_index_lists(data: dict[str, Any], sizes: list[int]) -> Any:
    return np.split(np.array(data["order"]), np.cumsum(sizes)[:-1]) if "order" in data else None


def _shaped(factor: Any, shape: tuple[int, ...]) -> Array:
    if (found := shape_of(factor, "a factor")) != shape:
        raise InputError(f"a factor has shape {found} where the family needs {shape}")
    if np.iscomplexobj(factor):
        raise InputError("a factor is complex, and only real metrics are supported")
    return np.array(factor, dtype=np.float64)
