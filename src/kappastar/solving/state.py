"""All of a `Solver` that a call may change. It is replaced whole, once the call has succeeded."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import scipy.sparse

from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.pattern import Pattern
from kappastar.solving.experience import Experience

if TYPE_CHECKING:
    from kappastar.solving.proving import Prover


@dataclass(frozen=True, eq=False)
class State:
    form: dict[str, Any]
    """The options that describe H."""
    matrix: SPDMatrix
    definite: SPDMatrix
    """`matrix.definite`, with the pattern of earlier matrices if that fits."""
    earlier: tuple[Array, ...] = ()
    """The last few solutions."""
    past: Experience = field(default_factory=Experience)
    solved: int = 0
    """The right-hand sides so far for this matrix."""
    solved_before: int = 0
    """Those for the last matrix that had any."""
    has_exact_logdet: bool = False
    prover: "Prover | None" = None
    """For this matrix, once it has had to prove a solution."""

    @classmethod
    def first(cls, form: dict[str, Any], matrix: SPDMatrix, given: Any = None) -> "State":
        """Of a sequence, if it is `given` the user's own H."""
        definite = matrix.definite
        return cls(form, matrix, definite if given is None else _patterned(definite, given, None))

    def following(self, form: dict[str, Any], matrix: SPDMatrix, given: Any) -> "State":
        if matrix.size != self.matrix.size:
            return State.first(form, matrix, given)
        old, given = self.definite, None if matrix.gram else given
        definite = _patterned(matrix.definite, given, old.pattern if old.is_sparse else None)
        is_alike = (definite.is_sparse, definite.is_operator) == (old.is_sparse, old.is_operator)
        past = replace(self.past, factor_is_due=self.has_exact_logdet) if is_alike else Experience()
        solved = self.solved or self.solved_before
        return State(form, matrix, definite, self.earlier, past, 0, solved)

    def ahead(self, told: int, columns: int) -> int:
        """The right-hand sides to expect after these. Past the number expected, as many again."""
        expected = max(told, self.solved_before)
        return max(0, expected - self.solved - columns) if self.solved < expected else self.solved

    def __reduce__(self) -> tuple[Any, ...]:
        """Without preconditioners, which are larger than H, and are built again when needed."""
        matrix = self.matrix.bare()
        return State, (self.form, matrix, matrix.definite, self.earlier)


def _patterned(matrix: SPDMatrix, given: Any, old: Pattern | None) -> SPDMatrix:
    """The matrix, with a pattern that is likely to fit the next ones too."""
    if old and old.is_ordered and matrix.is_sparse and old.is_stored_by(given):
        return matrix.sharing(old, known_to_fit=True)
    for pattern in _patterns(matrix, given, old) if matrix.is_sparse else ():
        if (shared := matrix.sharing(pattern)) is not matrix:
            return shared
    return matrix


def _patterns(matrix: SPDMatrix, given: Any, old: Pattern | None) -> Iterator[Pattern]:
    if old is not None:
        yield old
    if scipy.sparse.issparse(given) and given.nnz > matrix.entries.nnz:
        stored = scipy.sparse.csr_array(given, dtype=float, copy=True)
        stored.sum_duplicates()
        yield Pattern(stored)  # An assembly stores its zeros where later ones will have entries.
    if old is not None and old.is_ordered:
        yield old.joined(matrix.entries)
