"""What families and their members answer for themselves, and all that a new one must define.

A new family takes a subfolder, with `family.py`, `fit.py`, `offers.py` and any `kernels.py`. The
fit returns arrays, which the family wraps. Only kernels are imported late, to spare loading Numba.
It defines:

1. A subclass of `Unnumbered` (the spec `name`) or `Numbered` (`name:K`), with `kind`, `storage` and
   `fit`. Every other method of `Family` has a default that suits a family with only a fit.
2. What `fit` returns, which is one of these. Each adds to the one before.
   - A `Preconditioner`: `name`, `shape`, `storage` and `solve`. That serves `fit`, `choose`,
     `condition` and `compare`.
   - A `Member`, whose `family` gives the first three. With its `arrays` and the family's
     `member_from`, it goes into a metric file and comes back.
   - A `Metric`, which has a frame: `whiten`, `unwhiten`, `scaled` and `factors`. Only this can
     take a low-rank correction or enter a proof.
3. A `Kind` with its offers, among those that `families/__init__.py` registers.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from kappastar.errors import InputError
from kappastar.families.stored import Arrays
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.framed import Frame
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.linalg.scalars import positive, whole_number
from kappastar.results.spelling import legible
from kappastar.results.tables import shortened
from kappastar.runtime.budget import Budget
from kappastar.runtime.memory import require_memory

NUMBER = r"\d{1,12}"
"""A number in a spec."""
# A fit holds the member and its workspace, and a proof the framed matrix and its factor.
_WORKING_COPIES = 6


class Family(ABC):
    """A set of d × d metrics that is closed under scaling."""

    size: int
    kind: ClassVar[str]
    """Its name in a spec, and in `to_data`."""
    examples: ClassVar[tuple[str, ...]] = ()
    """Specs to show someone who wrote a wrong one, if the kind alone is no spec."""
    baseline_kind: ClassVar[type["Unnumbered"]]
    """That of its `baseline_family`. The package makes `Scalar` the default."""

    has_frame: ClassVar[bool] = True
    """Whether its fit is a `Metric`. If not, `best` only estimates that fit's κ."""
    is_searched: ClassVar[bool] = False
    """Whether `best` can improve on its fit."""
    is_scalar: ClassVar[bool] = False
    """Whether its members precondition nothing, so that nobody would apply one."""
    is_diagonal: ClassVar[bool] = False
    """Whether it is the family of all diagonal scalings, whose baseline is Jacobi."""
    corrects_a_metric: bool = False
    """Whether it is `F+lowrank:R` for an F that is not scalar, so that the base matters too."""
    stores_factors: bool = False
    """Whether a metric's file also holds G's factors, for other programs to read and edit."""

    # What it is called, and how it is read back

    @property
    @abstractmethod
    def spec(self) -> str:
        """The text that `parse_family` reads as this family."""

    @abstractmethod
    def to_data(self) -> dict[str, Any]:
        """The family as plain data, as a certificate holds it."""

    @classmethod
    def from_spec(cls, text: str, size: int) -> "Family | None":
        """The family that a spec names, or None if the spec is not of this kind.

        The text is in lower case, and has no spaces.
        """
        return None

    @classmethod
    def number_in_spec(cls, text: str, meaning: str) -> int | None:
        """K, if the text is `kind:K`. The kind alone is refused, for want of that `meaning`."""
        if text == cls.kind:
            raise InputError(f"{cls.kind} needs {meaning}, as in {cls.examples[0]}")
        return number_in(text, cls.kind)

    @classmethod
    def size_in(cls, text: str) -> int | None:
        """The size of the matrices that a spec is for, if it is of this kind and says."""
        return None

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Family":
        """The inverse of `to_data`."""
        raise NotImplementedError

    def on(self, matrix: SPDMatrix) -> "Family":
        """The family with whatever it reads from H filled in. Doing so twice changes nothing."""
        return self

    # What it costs

    @property
    @abstractmethod
    def storage(self) -> int:
        """How many numbers a member takes to store; at most how many, where that depends on H."""

    @property
    def working_numbers(self) -> float:
        """How many numbers its solver holds at once."""
        return _WORKING_COPIES * self.storage

    @property
    def matrix_entries(self) -> int:
        """About how many entries one triangle of a member has, as `Metric.tomatrix` gives it.

        Where that depends on H, only a member's own family knows, and any other says d.
        """
        return self.size * (self.size + 1) // 2

    def check_fits(self) -> None:
        """Refuse a family whose solver could not even hold its working copies."""
        require_memory(
            8.0 * self.working_numbers,
            f"the family {self} on a matrix of size {self.size:,}",
            "Choose smaller blocks, smaller Kronecker factors or a lower rank",
        )

    # What can be known of it

    @property
    def has_lower_bound(self) -> bool:
        """Whether a witness can show that no member does better."""
        return False

    @property
    def is_exact(self) -> bool:
        """Whether every H is a member, so that its fit is a direct solver."""
        return False

    # Its members

    def fit(self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None) -> Preconditioner:
        """The average-case fit G ≈ H: the member with the least tr(G⁻¹H) − log det(G⁻¹H).

        It charges its work to the budget. Once that has expired it returns the member that it
        has, or raises `OutOfTime` if it has none.
        """
        raise InputError(f"the family {self} has no fit. Choose another, such as diagonal")

    def fit_metric(
        self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None
    ) -> "Metric":
        """The fit, for work that needs its frame."""
        return with_frame(self.fit(matrix, seed, budget))

    @property
    def baseline_family(self) -> "Family":
        """The exp(L) family of the metric that people would use without a search."""
        return self.baseline_kind(self.size)

    def baseline(self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None) -> "Metric":
        """That metric: none, Jacobi, block Jacobi, or Kronecker factors by partial traces."""
        return self.baseline_family.baseline(matrix, seed, budget)

    def baseline_is_estimated(self, matrix: SPDMatrix) -> bool:
        """Whether the baseline comes from random products, for want of the entries."""
        return self.baseline_family.baseline_is_estimated(matrix)

    # Its members in files

    def member_from(self, arrays: Arrays) -> "Member":
        """The inverse of `Member.arrays`. It trusts nothing in them, and ignores other names."""
        raise InputError(f"a member of the family {self} cannot be stored")

    def metric_from(self, arrays: Arrays) -> "Metric":
        """The same, for work that needs its frame."""
        return with_frame(self.member_from(arrays))

    def metric_from_factors(self, arrays: Arrays) -> "Metric":
        """The inverse of `Metric.factor_arrays`, where the family `stores_factors`."""
        raise NotImplementedError

    # Words

    @property
    def name(self) -> str:
        """The spec, cut short where index lists would fill a screen."""
        spec = self.spec
        return spec if len(spec) <= 60 else spec[:59] + "…"

    @property
    def noun(self) -> str:
        """Any member, as in "the best diagonal scaling"."""
        return f"{shortened(self.spec)} metric"

    @property
    def baseline_name(self) -> str:
        return self.baseline_family.baseline_name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and self.to_data() == other.to_data()

    def __hash__(self) -> int:
        return hash(self.size)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<family {self.name} of size {self.size}>"


class Unnumbered(Family):
    """A family that its kind and size say all about."""

    numbered_instead: ClassVar[str] = "Leave it out"
    """The remedy for a spec that gives it a number."""

    def __init__(self, size: int) -> None:
        self.size = whole_number(size, f"the size of the family {self.kind}")

    @property
    def spec(self) -> str:
        return self.kind

    def to_data(self) -> dict[str, Any]:
        return {"kind": self.kind, "size": self.size}

    @classmethod
    def from_spec(cls, text: str, size: int) -> Self | None:
        if number_in(text, cls.kind) is not None:
            raise InputError(f"{cls.kind} takes no number. {cls.numbered_instead}")
        return cls(size) if text == cls.kind else None

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(data["size"])


class Numbered(Family):
    """A family that its kind, its size and one `width` say all about."""

    width_means: ClassVar[str]
    """What the number is, for a spec that leaves it out."""
    least_width: ClassVar[int] = 1

    def __init__(self, size: int, width: int) -> None:
        self.size = whole_number(size, f"the size of the family {self.kind}")
        self.width = whole_number(width, f"for {self.kind}, {self.width_means}", self.least_width)

    @property
    def spec(self) -> str:
        return f"{self.kind}:{self.width}"

    def to_data(self) -> dict[str, Any]:
        return {"kind": self.kind, "size": self.size, "width": self.width}

    @classmethod
    def from_spec(cls, text: str, size: int) -> Self | None:
        width = cls.number_in_spec(text, cls.width_means)
        return None if width is None else cls(size, width)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Self:
        return cls(data["size"], data["width"])


class Member(Preconditioner):
    """A preconditioner that knows its family, and so can go into a file."""

    family: Family

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def shape(self) -> tuple[int, int]:
        return (self.family.size, self.family.size)

    @property
    def storage(self) -> int:
        return self.family.storage

    @property
    def arrays(self) -> dict[str, Any]:
        """What is applied, exactly. `family.member_from` reads it back."""
        raise InputError(f"a member of the family {self.family} cannot be stored")


@legible
class Metric(Member):
    """An SPD matrix G ≈ H. `G @ x` multiplies by it, and `G.solve(b)` applies G⁻¹.

    It is held as factors, and defined by its frame T, with G = (TᵀT)⁻¹.
    """

    @property
    @abstractmethod
    def factors(self) -> Any:
        """G in the small form that its family describes."""

    @abstractmethod
    def scaled(self, scale: float) -> "Metric":
        """The metric scale · G, `beside` the same null space."""

    @abstractmethod
    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        """T X, or Tᵀ X. The matrix T H Tᵀ has the eigenvalues of G⁻¹H."""

    @abstractmethod
    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        """W X, or Wᵀ X, where W = T⁻¹."""

    def prepared(self) -> Frame:
        """The frame, in the form that is quickest to apply many times."""
        return self

    def __matmul__(self, X: ArrayLike) -> Array:
        return self.unwhiten(self.unwhiten(self._operand(X), transpose=True))

    def solve(self, B: ArrayLike) -> Array:
        """G⁻¹B, for a vector or a matrix."""
        return self.whiten(self.whiten(self._operand(B)), transpose=True)

    def toarray(self) -> Array:
        return symmetric_part(self @ np.eye(self.family.size))

    def logdet(self) -> float:
        """log det G. This forms the frame, so a family for large matrices gives its own."""
        return -2 * float(np.linalg.slogdet(self.whiten(np.eye(self.family.size)))[1])

    def tomatrix(self) -> Any:
        """G as a sparse matrix if its family makes it one, and otherwise as an array."""
        return self.toarray()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.toarray(), dtype=dtype)

    def factor(self) -> LinearOperator:
        """An operator W with G = W Wᵀ."""
        return self._operator(self.unwhiten)

    def inverse_factor(self) -> LinearOperator:
        """The operator W⁻ᵀ. For G ≈ AᵀA it is the right preconditioner: solve with A W⁻ᵀ."""
        return self._operator(self.whiten, transpose=True)

    @property
    def factor_arrays(self) -> dict[str, Any]:
        """G's factors by name, where its family `stores_factors`."""
        raise NotImplementedError

    def __repr__(self) -> str:
        size = self.family.size
        return f"<{size} × {size} {self.family} metric in {self.storage} numbers>"

    def _operator(self, apply: Callable[..., Array], *, transpose: bool = False) -> LinearOperator:
        times, back = (partial(self._frame_times, apply, t) for t in (transpose, not transpose))
        return LinearOperator(self.shape, times, back, times, np.float64, rmatmat=back)

    def _frame_times(self, apply: Callable[..., Array], transpose: bool, X: ArrayLike) -> Array:
        return apply(self._operand(X), transpose=transpose)


def with_frame(member: Preconditioner) -> Metric:
    """The same preconditioner, which must be a metric."""
    if not isinstance(member, Metric):
        raise InputError(
            f"the {member.name} preconditioner can be applied, but has no factors for this to work "
            "on. Estimate its κ with condition(H, fit(H, family)), or choose another family"
        )
    return member


def checked_scale(scale: float) -> float:
    return positive(float(scale), "the scale of a metric")


def number_in(text: str, name: str) -> int | None:
    """K, if the text is `name:K`."""
    head, _, argument = text.partition(":")
    return int(argument) if head == name and re.fullmatch(NUMBER, argument) else None
