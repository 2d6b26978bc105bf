"""Several matrices of one size, and the block-diagonal matrix that holds them all."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from kappastar.errors import InputError
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.labels import check_axes
from kappastar.linalg.matrix import Inverse, SPDMatrix, described_matrix
from kappastar.linalg.operator import SymmetricOperator
from kappastar.linalg.remedies import NotDefiniteError
from kappastar.linalg.semidefinite import with_null_space

_NAMELESS = ("",)


class Named(NamedTuple):
    """Matrices as they were given, with what to call each."""

    matrices: Sequence[Any]
    names: Sequence[str]

    @property
    def is_lone(self) -> bool:
        """Whether it is one matrix that came in no list, and so needs no name."""
        return self.names is _NAMELESS


def is_several(H: Any) -> bool:
    """Whether H is a stack or a list of matrices. A list of rows is one matrix."""
    if isinstance(H, Named) or getattr(H, "ndim", None) == 3:
        return True
    return isinstance(H, list | tuple) and (not H or _axes(H[0]) == 2)


def _axes(item: Any) -> int:
    if isinstance(item, list | tuple):
        return 1 + (_axes(item[0]) if item else 0)
    return getattr(item, "ndim", 0)


def check_stack(shape: tuple[int, ...], gram: bool) -> None:
    if not gram and shape[0] == shape[1] != shape[2]:
        raise InputError(
            f"a stack has one matrix after another, but this has shape {shape}. "
            "Put the count first: numpy.moveaxis(stack, -1, 0)"
        )


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say which matrix an error is about, if it has a name."""
    if not name:
        yield
        return
    try:
        yield
    except NotDefiniteError as error:  # several matrices take no null space
        raise InputError(f"{name}: {error.without_null_space}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def described_matrices(
    H: Any, *, gram: bool = False, shift: float = 0.0, triangle: bool = False, diagonal: Any = None
) -> Named:
    """Each as an `SPDMatrix`. `diagonal` has an entry for each, which may be None."""
    if hasattr(H, "shape"):
        check_stack(tuple(H.shape), gram)
    items, names = H if isinstance(H, Named) else (H, [f"H[{i}]" for i in range(len(H))])
    if not names:
        raise InputError("the list of matrices is empty. Give at least one")
    diagonals = [None] * len(names) if diagonal is None else diagonal
    if not hasattr(diagonals, "__len__") or len(diagonals) != len(names):
        raise InputError(f"with {len(names)} matrices, give a list of {len(names)} diagonals")
    matrices = []
    for name, item, known in zip(names, items, diagonals, strict=True):
        with blaming(name):
            matrix = described_matrix(
                item, gram=gram, shift=shift, triangle=triangle, diagonal=known
            )
        matrices.append(matrix)
        if matrix.size != matrices[0].size:
            raise InputError(
                f"{name} has size {matrix.size}, but {names[0]} has size {matrices[0].size}. "
                "Matrices that share a metric must have the same size"
            )
    check_axes(*(matrix.labels[-1] for matrix in matrices if matrix.labels))
    return Named(matrices, names)


def one_or_several(H: Any, nullspace: Any, **options: Any) -> Named:
    """A matrix, list or stack, with the options of `described_matrix` and `nullspace` applied."""
    if not is_several(H):
        return Named([with_null_space(described_matrix(H, **options), nullspace)], _NAMELESS)
    if nullspace is not None:
        raise InputError("a null space goes with one matrix. Give them one at a time")
    return _sharing_patterns(described_matrices(H, **options))


def _sharing_patterns(given: Named) -> Named:
    """Neighbours with the same nonzeros are then ordered once between them."""
    matrices: list[SPDMatrix] = []
    pattern = None
    for matrix, name in zip(*given, strict=True):
        with blaming(name):
            matrices.append(matrix if pattern is None else matrix.sharing(pattern))
            pattern = matrices[-1].pattern if matrix.is_sparse else pattern
    return Named(matrices, given.names)


@dataclass(frozen=True, eq=False)
class Stacked(SPDMatrix):
    """blockdiag(H₀, H₁, …) as an operator, with an inverse if every block has one."""

    blocks: Sequence[SPDMatrix] = field(kw_only=True, repr=False)

    @classmethod
    def of(cls, blocks: Sequence[SPDMatrix]) -> Self:
        """The caller prepares the blocks one by one, so that an error can name its matrix."""
        inverses = [block.inverse for block in blocks if block.inverse is not None]
        diagonals = [block.diagonal for block in blocks if block.diagonal is not None]
        times = partial(_blockwise, [block.__matmul__ for block in blocks])
        return cls(
            SymmetricOperator(len(blocks) * blocks[0].size, times),
            precision=max(block.precision for block in blocks),
            known_diagonal=np.concatenate(diagonals) if len(diagonals) == len(blocks) else None,
            inverse=_StackedInverse(inverses) if len(inverses) == len(blocks) else None,
            is_prepared=True,
            blocks=blocks,
        )

    def __matmul__(self, X: Array) -> Array:
        return _blockwise([block.__matmul__ for block in self.blocks], X)

    def product_cost(self, columns: int = 1) -> float:
        return sum(block.product_cost(columns) for block in self.blocks)

    def solve_cost(self, columns: int = 1) -> float:
        return sum(block.solve_cost(columns) for block in self.blocks)


class _StackedInverse(NamedTuple):
    blocks: Sequence[Inverse]

    def __call__(self, B: Array) -> Array:
        return _blockwise(self.blocks, B)

    def cost(self, columns: int = 1) -> float:
        return sum(block.cost(columns) for block in self.blocks)


def _blockwise(blocks: Sequence[Apply], X: Array) -> Array:
    pieces = np.ascontiguousarray(X).reshape(len(blocks), -1, *X.shape[1:])
    return np.concatenate([apply(piece) for apply, piece in zip(blocks, pieces, strict=True)])
