"""`F+lowrank:R`: any family with a low-rank correction. These are not exp(L), so do not compose."""

import re
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.families.exp.family import ExpFamily
from kappastar.families.exp.simple import Diagonal, Scalar
from kappastar.families.family import NUMBER, Family, Metric
from kappastar.families.lowrank.fit import average_case_fit
from kappastar.families.lowrank.frame import CorrectedFrame, Stretch
from kappastar.families.reading import (
    family_from_data,
    parse_family,
    read_spec,
    sized_family,
    stated_size,
    unknown_kind,
)
from kappastar.families.stored import Arrays, stored
from kappastar.linalg.arrays import Array, power
from kappastar.linalg.eigenpairs import LIVE_BLOCKS
from kappastar.linalg.framed import Frame
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.scalars import whole_number
from kappastar.runtime.budget import Budget

# A stored basis is orthonormal to within this, or the file is damaged.
_ORTHONORMAL_TO = 1e-8
# Columns that a user gives this near to orthonormal are taken to be meant so, and are made so.
_MEANT_ORTHONORMAL = 1e-4
# G⁻¹ in one pass subtracts all but 1/λ of a direction, which leaves six digits of it at this λ.
_LARGEST_IN_ONE_PASS = 1e10


class Corrected(Family):
    """W (I + U(Λ − I)Uᵀ) Wᵀ, with W Wᵀ in the `base` family, `rank` columns in U, and Λ > 0."""

    kind = "corrected"
    examples: ClassVar[tuple[str, ...]] = ("block:3+lowrank:5",)
    is_searched = True

    def __init__(self, base: Family | str, rank: int) -> None:
        base, rank = sized_family(base), whole_number(rank, "the rank", least=0)
        if isinstance(base, Corrected):  # two corrections are one of their ranks together
            rank += base.rank
            base = base.base
        self.base: Family = base
        self.rank: int = rank
        self.size = base.size
        self.has_scaling: bool = base.is_scalar or base.is_diagonal
        """Whether a member is a `LowRankMetric`."""
        self.stores_factors, self.corrects_a_metric = self.has_scaling, not base.is_scalar
        if rank > self.size:
            raise InputError(
                f"{self} does not fit a matrix of size {self.size}: choose a rank of at most "
                f"{self.size}"
            )

    @property
    def spec(self) -> str:
        return f"{'' if self.base.is_scalar else self.base.spec + '+'}lowrank:{self.rank}"

    @property
    def name(self) -> str:
        return self.spec.replace(self.base.spec, self.base.name)

    def to_data(self) -> dict[str, Any]:
        if self.has_scaling:
            kind = LowRank.kind if self.base.is_scalar else DiagonalLowRank.kind
            return {"kind": kind, "size": self.size, "rank": self.rank}
        return {"kind": Corrected.kind, "base": self.base.to_data(), "rank": self.rank}

    @classmethod
    def from_spec(cls, text: str, size: int) -> "Corrected | None":
        base, ranks = _without_corrections(text)
        return with_correction(read_spec(base, size), sum(ranks)) if ranks else None

    @classmethod
    def size_in(cls, text: str) -> int | None:
        base, ranks = _without_corrections(text)
        return stated_size(base) if ranks else None

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Corrected":
        if data["base"]["kind"] == Corrected.kind:  # which nothing writes, and would recurse
            raise unknown_kind(Corrected.kind)
        return with_correction(family_from_data(data["base"]), data["rank"])

    def on(self, matrix: SPDMatrix) -> "Corrected":
        base = self.base.on(matrix)
        return self if base is self.base else with_correction(base, self.rank)

    @property
    def storage(self) -> int:
        return self.base.storage + self.rank * (self.size + 1)

    @property
    def working_numbers(self) -> float:
        return self.base.working_numbers + LIVE_BLOCKS * (self.rank + 1) * self.size

    @property
    def has_lower_bound(self) -> bool:
        """Phases need a base that leaves some unknowns uncoupled, as `kron:2x3` does not."""
        base = self.base
        is_connected = isinstance(base, ExpFamily) and not base.leaders.any()
        return base.has_lower_bound and (base.is_exact or not is_connected)

    @property
    def baseline_family(self) -> Family:
        return self.base.baseline_family

    def fit(
        self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None
    ) -> "CorrectedMetric":
        return average_case_fit(self, matrix, seed, budget or Budget())

    def member(self, base: Metric, basis: Array, correction: Array) -> "CorrectedMetric":
        """The metric with the frame (I + U·diag(correction)·Uᵀ)·T, where T is that of `base`."""
        if self.has_scaling:
            scaling = base.whiten(np.ones(self.size))[: self.base.storage].copy()
            return LowRankMetric(self, scaling, basis, correction)
        return CorrectedMetric(self, base, basis, correction)

    def member_from(self, arrays: Arrays) -> "CorrectedMetric":
        basis = stored(arrays, "basis", (self.size, None))
        correction = stored(arrays, "correction", basis.shape[1:])
        if len(correction) > self.rank:
            raise InputError(f"its basis has {len(correction)} columns, too many for {self}")
        if self.has_scaling:
            scaling = stored(arrays, "scaling", (self.base.storage,))
            return LowRankMetric(self, scaling, basis, correction)
        return CorrectedMetric(self, self.base.metric_from(arrays), basis, correction)

    def metric_from_factors(self, arrays: Arrays) -> "LowRankMetric":
        diagonal, values = stored(arrays, "diagonal", (None,)), stored(arrays, "values", (None,))
        basis = stored(arrays, "basis", (self.size, len(values)))
        if not _skewness(basis) <= _ORTHONORMAL_TO:
            raise ValueError("its basis is not orthonormal")
        return LowRankMetric.from_factors(self, (diagonal, basis, values))


class _OfScaling(Corrected):
    """Only another name for `Corrected` on this base, which does all the work."""

    _base_kind: ClassVar[type[Scalar | Diagonal]]

    def __init__(self, size: int, rank: int) -> None:
        size = whole_number(size, f"the size of the family {self.kind}")
        super().__init__(self._base_kind(size), rank)

    @classmethod
    def from_spec(cls, text: str, size: int) -> Corrected | None:
        rank = cls.number_in_spec(text, "its rank")
        return None if rank is None else cls(size, rank)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Corrected:
        return cls(data["size"], data["rank"])


class LowRank(_OfScaling):
    """exp(cI + L) with rank L ≤ `rank`."""

    kind = "lowrank"
    examples = ("lowrank:5",)
    _base_kind = Scalar


class DiagonalLowRank(_OfScaling):
    """D^½ (I + U(Λ − I)Uᵀ) D^½, with `rank` orthonormal columns in U and diagonal D, Λ > 0."""

    kind = "diagonal+lowrank"
    examples = ("diagonal+lowrank:5",)
    _base_kind = Diagonal


def with_correction(base: Family, rank: int) -> Corrected:
    """`base+lowrank:rank`, in the narrowest class that it has."""
    family = Corrected(base, rank)
    if family.has_scaling:
        return (LowRank if family.base.is_scalar else DiagonalLowRank)(family.size, family.rank)
    return family


class CorrectedMetric(Metric):
    """G = W (I + U(Λ − I)Uᵀ) Wᵀ, where W Wᵀ is the `base` metric.

    Its factors are the base's, U and the diagonal of Λ. Every operation is that of the frame as
    given, so the columns of `basis` need not be orthonormal; those of the factor U always are.
    """

    family: Corrected

    def __init__(self, family: Corrected, base: Metric, basis: Array, correction: Array) -> None:
        # A file or a proof reads the base's arrays as those of the family's own base.
        if not (base.family is family.base or base.family == family.base):
            raise InputError(f"{family} needs a {family.base} metric as its base, not {base!r}")
        self.family = family
        self.base = base
        self.basis = basis
        self.correction = correction

    @cached_property
    def _stretch(self) -> Stretch:
        stretch = Stretch(np.ascontiguousarray(self.basis.T), np.diag(self.correction))
        if (stretch.spectrum[1] == -1).any():
            raise InputError("the metric's correction is singular: it removes a whole direction")
        return stretch

    @cached_property
    def _frame(self) -> CorrectedFrame:
        return CorrectedFrame(self.base, self._stretch)

    @property
    def factors(self) -> tuple[Any, Array, Array]:
        basis, gains = self._stretch.spectrum
        return self.base.factors, basis, (1 + gains) ** -2

    @property
    def storage(self) -> int:
        return self.base.storage + self.basis.size + self.correction.size

    @property
    def arrays(self) -> dict[str, Any]:
        own = {"basis": self.basis, "correction": self.correction}
        base = self.base.arrays
        if self.family.has_scaling:  # A file holds that frame as a vector.
            base = {"scaling": base["frame_0"].ravel()}
        return base | {name: np.ascontiguousarray(A) for name, A in own.items()}

    def scaled(self, scale: float) -> "CorrectedMetric":
        base = self.base.scaled(scale)
        return self.family.member(base, self.basis, self.correction).beside(self.null_space)

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self._frame.whiten(X, transpose=transpose)

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self._frame.unwhiten(X, transpose=transpose)

    def cost(self, columns: int = 1) -> float:
        return self.base.cost(columns) + self._stretch.cost(columns)

    def logdet(self) -> float:
        return self.base.logdet() - 2 * float(np.log(abs(1 + self._stretch.spectrum[1])).sum())

    def prepared(self) -> Frame:
        return CorrectedFrame(self.base.prepared(), self._stretch)

    def solve(self, B: ArrayLike) -> Array:
        update, operand = self._inverse_update, self._operand(B)
        if update is None:
            return super().solve(operand)
        result = update.added(operand)
        result += self.base.solve(operand)
        return result

    @cached_property
    def _inverse_update(self) -> Stretch | None:
        """G⁻¹ less the base's inverse. Applying that takes half the passes that Tᵀ T does."""
        stretch, gains = self._stretch, self._stretch.spectrum[1]
        if not gains.size or ((1 + gains) ** 2).min() * _LARGEST_IN_ONE_PASS < 1:
            return None
        images = self.base.whiten(stretch.rows.T, transpose=True)
        squared = stretch.core @ (2 * np.eye(gains.size) + stretch.gram @ stretch.core)
        return Stretch(np.ascontiguousarray(images.T), squared)


class LowRankMetric(CorrectedMetric):
    """G = D^½ (I + U(Λ − I)Uᵀ) D^½. Its factors are the diagonal of D, U and the diagonal of Λ.

    It is the `CorrectedMetric` of a scalar or diagonal base, given by the base's frame as a vector:
    T = (I + U·diag(correction)·Uᵀ)·diag(scaling). For `lowrank` the scaling is a single number.
    """

    def __init__(
        self, family: Corrected | str, scaling: Array, basis: Array, correction: Array
    ) -> None:
        family = _low_rank_family(family, len(basis))
        assert isinstance(family.base, ExpFamily)
        if len(scaling) != family.base.storage:
            if len(scaling) != 1:
                raise InputError(f"a scaling of {len(scaling)} numbers does not fit {family!r}")
            scaling = np.repeat(scaling, family.size)
        super().__init__(family, family.base.member([scaling.reshape(-1, 1, 1)]), basis, correction)
        self.scaling = scaling

    @classmethod
    def from_factors(cls, family: Corrected | str, factors: Any) -> "LowRankMetric":
        """The metric with these D, U and Λ. U must be orthonormal, to single precision at least."""
        diagonal, basis, values = (np.asarray(factor, dtype=np.float64) for factor in factors)
        family = _low_rank_family(family, len(np.atleast_1d(basis)))
        diagonal, rank = np.atleast_1d(diagonal), values.size
        shapes = diagonal.shape, basis.shape, values.shape
        if shapes != ((family.base.storage,), (family.size, rank), (rank,)) or rank > family.rank:
            raise InputError(f"factors of shapes {shapes} do not fit {family!r}")
        if not all(((part > 0) & (part < np.inf)).all() for part in (diagonal, values)):
            raise InputError("the metric's D and Λ must be positive and finite")
        if not _skewness(basis) <= _MEANT_ORTHONORMAL:
            raise InputError("the metric's U must have orthonormal columns; take them from an SVD")
        basis = basis @ power(basis.T @ basis, -0.5)
        return cls(family, diagonal**-0.5, basis, values**-0.5 - 1)

    @property
    def factor_arrays(self) -> dict[str, Any]:
        return dict(zip(("diagonal", "basis", "values"), self.factors, strict=True))

    @property
    def factors(self) -> tuple[Array, Array, Array]:
        return self.scaling**-2, *super().factors[1:]


def _skewness(basis: Array) -> float:
    return float(abs(basis.T @ basis - np.eye(basis.shape[1])).max(initial=0))


def _low_rank_family(family: Corrected | str, size: int) -> Corrected:
    parsed = parse_family(family, size) if isinstance(family, str) else family
    if not (isinstance(parsed, Corrected) and parsed.has_scaling):
        raise InputError(f"a LowRankMetric is of lowrank:R or diagonal+lowrank:R, not of {family}")
    return parsed


def _without_corrections(text: str) -> tuple[str, list[int]]:
    """What comes before any `+lowrank:R`, and those ranks."""
    base, *ranks = text.split("+lowrank:")
    if base and all(re.fullmatch(NUMBER, rank) for rank in ranks):
        return base, [int(rank) for rank in ranks]
    return text, []
