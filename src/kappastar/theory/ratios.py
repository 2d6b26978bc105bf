"""Theorem 9's chain of ratios, and which of them are losses (Proposition 17, Remark 5)."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

from kappastar.errors import InputError
from kappastar.linalg.scalars import upper_bound
from kappastar.results.printable import Printable

# Lengths that users copy from a table or a solver can be this far off, relatively.
_SLACK = 1e-4

_ZERO = {
    "full": "the start already meets the target",
    "restricted": "the start already meets the target",
    "proxy": "the start already meets the stricter target on the proxy",
    "flow": "the flow does not move",
}
_INFINITE = {
    "restricted": "no member of the family meets the target",
    "proxy": "no member of the family meets the stricter target on the proxy",
}


class Lengths(NamedTuple):
    """The five lengths of the chain. None stands for one that is not defined or not known."""

    full: float
    """The shortest path to the target through all metrics."""
    restricted: float | None
    """The shortest within the family."""
    proxy: float | None
    """The shortest within the family to the stricter target on the proxy."""
    flow: float | None
    """The continuous flow's."""
    discrete: float
    """The algorithm's."""


@dataclass(frozen=True)
class Ratio:
    value: float | None
    """None where the quotient has no value. It is never NaN."""
    kind: Literal["loss", "diagnostic", "degenerate"]
    """A loss is at least 1. A diagnostic has no such meaning. Degenerate: see `reason`."""
    reason: str


@dataclass(frozen=True, repr=False)
class Accounting(Printable):
    """Unless one is degenerate, total = expression · estimation · flow · discretisation."""

    lengths: Lengths
    expression: Ratio
    estimation: Ratio
    flow: Ratio
    discretisation: Ratio
    total: Ratio

    @property
    def ratios(self) -> dict[str, Ratio]:
        return {name: ratio for name, ratio in vars(self).items() if isinstance(ratio, Ratio)}

    def to_dict(self) -> dict[str, Any]:
        ratios = {name: asdict(ratio) for name, ratio in self.ratios.items()}
        return {"lengths": self.lengths._asdict(), **ratios}

    def __str__(self) -> str:
        return "\n".join(
            f"{name:15}{'-' if ratio.value is None else format(ratio.value, '.4g'):>9}  "
            f"{ratio.kind}: {ratio.reason}"
            for name, ratio in self.ratios.items()
        )


def length_ratios(
    *,
    full: float,
    restricted: float | None,
    proxy: float | None,
    flow: float | None,
    discrete: float,
    flow_reaches: bool = False,
    discrete_reaches: bool = False,
) -> Accounting:
    """The ratios of five lengths that you have already; `account` computes them for you.

    `flow_reaches` says that the flow stays in the family and ends within the stricter target on
    the proxy. `discrete_reaches` says that the algorithm ends within the target on H.
    """
    lengths = Lengths(full, restricted, proxy, flow, discrete)
    for name, length in lengths._asdict().items():
        if length is not None or name in ("full", "discrete"):
            upper_bound(length, f"the {name} length")
    for longer, shorter, claim in (
        (restricted, full, "no restricted path is shorter than the full one"),
        (flow if flow_reaches else None, proxy, "no flow that arrives beats the shortest path"),
        (discrete if discrete_reaches else None, full, "no path that arrives beats the full one"),
    ):
        if longer is not None and shorter is not None and longer < shorter * (1 - _SLACK):
            raise InputError(f"{longer} is below {shorter}, but {claim}. Check the lengths")
    harder = proxy is not None and restricted is not None and proxy >= restricted
    return chain(
        lengths,
        proxy_is_harder=harder,
        flow_reaches=flow_reaches,
        discrete_reaches=discrete_reaches,
    )


def chain(
    lengths: Lengths,
    *,
    proxy_is_harder: bool,
    flow_reaches: bool,
    discrete_reaches: bool,
    unknown: dict[str, str] | None = None,
) -> Accounting:
    """`unknown` says, by name, why a length is None."""

    def ratio(above: str, below: str, is_loss: bool, if_loss: str, otherwise: str = "") -> Ratio:
        top, bottom = getattr(lengths, above), getattr(lengths, below)
        for name in (below, above):
            if getattr(lengths, name) is None:
                reason = (unknown or {}).get(name, f"the {name} length is not known")
                return Ratio(None, "degenerate", reason)
        if bottom in (0, math.inf):
            return Ratio(None, "degenerate", _why(below, bottom))
        if top == math.inf or (top == 0 and above != "discrete"):
            return Ratio(top, "degenerate", _why(above, top))
        if is_loss:
            # Two lengths that are equal in truth can come out either way, within their tolerance.
            return Ratio(max(top / bottom, 1.0), "loss", if_loss)
        return Ratio(top / bottom, "diagnostic", otherwise)

    expression = ratio("restricted", "full", True, "the price of staying in the family")
    if lengths.full == lengths.restricted == 0:
        expression = Ratio(1.0, "degenerate", _ZERO["full"])  # The paper's convention.
    return Accounting(
        lengths,
        expression,
        ratio(
            "proxy",
            "restricted",
            proxy_is_harder,
            "the problem on the proxy is no easier",
            "the problem on the proxy may be the easier one",
        ),
        ratio(
            "flow",
            "proxy",
            flow_reaches,
            "the flow against the shortest path",
            "the flow does not reach the stricter target",
        ),
        ratio(
            "discrete",
            "flow",
            lengths.flow is not None and lengths.discrete >= lengths.flow,
            "the steps are no shorter than the flow",
            "the steps are shorter than the flow",
        ),
        ratio(
            "discrete",
            "full",
            discrete_reaches,
            "the steps against the shortest path through all metrics",
            "the steps do not reach the target",
        ),
    )


def _why(name: str, length: float) -> str:
    return _ZERO[name] if length == 0 else _INFINITE.get(name, f"the {name} length is infinite")
