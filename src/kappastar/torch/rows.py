"""What an audit finds for one parameter."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kappastar.linalg.arrays import Mask
from kappastar.results.spelling import legible
from kappastar.torch.brackets import Conditioning, Verdict
from kappastar.torch.gains import Gains


@legible
@dataclass(frozen=True)
class AuditRow:
    """One parameter, or several together."""

    name: str
    shapes: tuple[tuple[int, ...], ...]
    whole: Conditioning
    """The brackets with every weight."""
    active: Conditioning
    """The brackets without the idle weights. It is `whole` if there are none."""
    idle: Mask = field(repr=False)
    """Flattened: the weights that the batches give no gradient, or the optimiser never saw one."""
    other_dampings: Mapping[float, Conditioning | None]
    """`active` at a tenth of the damping and at ten times; None where that is not definite."""
    note: str | None
    seconds: float
    gains: Gains | None = None
    """What each metric gains from the real gradient. None if there was no time, or no gradient."""

    @property
    def verdict(self) -> Verdict:
        """Whether the "estimate" or the "family" is the limit, "neither", or "undecided"."""
        return self.active.verdict

    @property
    def flips(self) -> dict[float, Verdict]:
        """The other dampings at which the verdict is decided, and decided otherwise."""
        if self.verdict == "undecided":
            return {}
        verdicts = {value: c.verdict for value, c in self.other_dampings.items() if c is not None}
        return {value: v for value, v in verdicts.items() if v not in (self.verdict, "undecided")}

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "shapes": [list(shape) for shape in self.shapes],
            "weights": self.idle.size,
            "idle": int(self.idle.sum()),
            "verdict": self.verdict,
            "whole": self.whole.to_dict(),
            "active": self.active.to_dict(),
            "other_dampings": [
                {"damping": value, "flips": value in self.flips, "active": c and c.to_dict()}
                for value, c in self.other_dampings.items()
            ],
            "gains": self.gains and self.gains.to_dict(),
            "note": self.note,
            "seconds": self.seconds,
        }
