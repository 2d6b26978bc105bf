"""The two low-rank families. They are not of the form exp(L), so they do not compose."""

from typing import Any, ClassVar

from kappastar.errors import InputError
from kappastar.families.base import Family, whole_number


class RankFamily(Family):
    kind: ClassVar[str]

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


class LowRank(RankFamily):
    """exp(cI + L) with rank L ≤ `rank`."""

    kind = "lowrank"

    @property
    def storage(self) -> int:
        return 1 + self.rank * (self.size + 1)


class DiagonalLowRank(RankFamily):
    """D^½ (I + U(Λ − I)Uᵀ) D^½, with `rank` orthonormal columns in U and diagonal D, Λ > 0."""

    kind = "diagonal+lowrank"

    @property
    def storage(self) -> int:
        return self.size + self.rank * (self.size + 1)
