"""What `solve` returns, and how it says what it did."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from kappastar.results.printable import Printable
from kappastar.results.rounding import format_bound
from kappastar.results.tables import Grid, Table, counted, duration
from kappastar.solving.race import Leg

if TYPE_CHECKING:
    from kappastar.certificates.certificate import Certificate


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Printable):
    """With several right-hand sides, `error` and `residual` are those of the worst."""

    x: Any
    error: float
    """max|x − x*| / max|x|: a bound if it is `proved`, and otherwise an estimate."""
    residual: float
    """The true ‖b − Hx‖ / ‖b‖."""
    converged: bool
    seconds: float
    legs: Sequence[Leg]
    """The preconditioners that were used, in the order of their last use."""
    reason: str
    remarks: Sequence[str] = ()
    certificate: "Certificate | None" = None
    """Where it is `proved`. It holds b and x."""

    @property
    def proved(self) -> bool:
        """Whether `error` is a proved bound."""
        return self.certificate is not None

    @property
    def bounds(self) -> Any:
        """At least |x − x*|, entry by entry; None unless it is `proved`."""
        return None if self.certificate is None else self.certificate.arrays["bounds"]

    @property
    def spec(self) -> str:
        """The preconditioner that it ended with."""
        return self.legs[-1].spec if self.legs else "scalar"

    @property
    def iterations(self) -> int:
        """The steps of CG or of refinement, over all right-hand sides."""
        return sum(leg.iterations for leg in self.legs)

    def to_dict(self) -> dict[str, Any]:
        """All but x."""
        keys = "converged", "error", "proved", "residual", "iterations", "spec", "seconds", "reason"
        lists = {"tried": [asdict(leg) for leg in self.legs], "remarks": list(self.remarks)}
        return {"size": len(self.x), **{key: getattr(self, key) for key in keys}, **lists}

    def __str__(self) -> str:
        return str(self._table())

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        outcome = "Solved for" if self.converged else "Did not solve for"
        error = f"about {self.error:.2g} (an estimate)"
        error = f"at most {format_bound(self.error, 1, 2)} (proved)" if self.proved else error
        title = (
            f"{outcome} {counted(len(self.x), 'unknown')} in "
            f"{duration(self.seconds)}: error {error}, residual {self.residual:.2g}."
        )
        cells = [
            (
                leg.spec,
                leg.ending,
                *(f"{n:,.0f}" for n in (leg.storage, leg.iterations, leg.probing)),
            )
            for leg in self.legs
        ]
        grid = Grid(("tried", "outcome", "storage", "iters", "probing"), cells, text_columns=2)
        return Table(title, [grid.narrowed()] * bool(cells), self.remarks, self.reason)
