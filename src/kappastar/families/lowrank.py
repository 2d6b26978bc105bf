"""The two low-rank families. They are not of the form exp(L), so they do not compose."""

from typing import TYPE_CHECKING, Any

from kappastar.errors import InputError
from kappastar.families.base import ExpFamily
from kappastar.families.family import Arrays, Family, SolverName, stored, whole_number
from kappastar.families.simple import Diagonal

if TYPE_CHECKING:
    from kappastar.families.metrics import LowRankMetric


class RankFamily(Family):
    def __init__(self, size: int, rank: int) -> None:
        self.size = whole_number(size, f"the size of a {self.kind} family")
        self.rank = whole_number(rank, "the rank", least=0)
        if self.rank > self.size:
            raise InputError(
                f"{self.spec} does not fit a matrix of size {size}: choose a rank of at most {size}"
            )

    @property
    def spec(self) -> str:
        return f"{self.kind}:{self.rank}"

    def to_data(self) -> dict[str, Any]:
        return {"kind": self.kind, "size": self.size, "rank": self.rank}

    @classmethod
    def from_spec(cls, number: int | None, size: int) -> Family:
        return cls(size, whole_number(number, f"the rank, as in {cls.kind}:5,", least=0))

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> Family:
        return cls(data["size"], data["rank"])

    @property
    def working_numbers(self) -> float:
        return 24 * self.storage

    @property
    def file_version(self) -> int:
        return 1

    def metric_from(self, arrays: Arrays) -> "LowRankMetric":
        from kappastar.families.metrics import LowRankMetric

        basis = stored(arrays, "basis", (self.size, None))
        correction = stored(arrays, "correction", basis.shape[1:])
        return LowRankMetric(self, stored(arrays, "scaling", (None,)), basis, correction)


class LowRank(RankFamily):
    """exp(cI + L) with rank L ≤ `rank`."""

    kind = "lowrank"

    @property
    def solver(self) -> SolverName:
        return "eigenvalues"

    @property
    def has_lower_bound(self) -> bool:
        return True

    @property
    def storage(self) -> int:
        return 1 + self.rank * (self.size + 1)


class DiagonalLowRank(RankFamily):
    """D^½ (I + U(Λ − I)Uᵀ) D^½, with `rank` orthonormal columns in U and diagonal D, Λ > 0."""

    kind = "diagonal+lowrank"

    @property
    def solver(self) -> SolverName:
        return "low rank"

    @property
    def baseline_family(self) -> ExpFamily:
        return Diagonal(self.size)

    @property
    def storage(self) -> int:
        return self.size + self.rank * (self.size + 1)
