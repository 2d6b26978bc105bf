"""An audit as tables, with each row's advice and verdict in sentences."""

import math
from collections.abc import Iterator, Mapping, Sequence

from kappastar.results.rounding import compact
from kappastar.results.tables import Grid, Table, shortened
from kappastar.torch.brackets import WORTHWHILE, Bracket, Conditioning, Gain
from kappastar.torch.gains import MARGIN, Gains, Trial
from kappastar.torch.rows import AuditRow

_GAINS_HEADER = ("parameter", "metric", "share, 1", "share, 10", "real, 1", "real, 10", "step")
_KAPPA_HEADER = ("κ", "limit", "none", "optimiser", "best own", "best diag", "best kron")
_TRIALS = {
    "optimizer": "optimiser",
    "unpreconditioned": "none",
    "own_fit": "own, fit",
    "own": "own, least κ",
    "diagonal_fit": "diag, fit",
    "diagonal": "diag, least κ",
    "kronecker_fit": "kron, fit",
    "kronecker": "kron, least κ",
}
_OPENINGS = {
    "estimate": "the estimate is the limit",
    "family": "the family is the limit",
    "undecided": "the brackets leave it open",
}
# A bracket that is narrower than this prints as one number, and a wide one with fewer digits.
_NARROW, _WIDE = 1.05, 1.3
# Enough for encoder.layers.11.self_attn.out_proj.weight, whose middle tells it from the others.
_LONGEST_NAME = 56
# With this many weights to an example, even ten outputs each cannot give the curvature full rank.
_WEIGHTS_TO_AN_EXAMPLE = 10
_CAUTION = "κ is local, depends on the damping, and does not by itself predict training speed."


def table_of(
    title: str,
    rows: Sequence[AuditRow],
    ranking: Sequence[AuditRow],
    skipped: Mapping[str, str],
    examples: int,
    held_out: int,
) -> Table:
    gains = Grid(_GAINS_HEADER, [line for row in ranking for line in _gain_lines(row)], 2)
    kappas = Grid(_KAPPA_HEADER, [line for row in rows for line in _kappa_lines(row)], 2)
    in_order = [*ranking, *(row for row in rows if not row.gains)]
    notes = [f"{row.name}: {' '.join(_sentences(row))}" for row in in_order]
    notes += _remarks(rows, skipped, examples)
    legend = [_gains_legend(held_out)] if ranking else []
    legend += [_kappa_legend(rows)] if rows else []
    return Table(title, [grid for grid in (gains, kappas) if grid.lines], notes, legend)


def _gain_lines(row: AuditRow) -> Iterator[list[str]]:
    assert row.gains
    name, shown = shortened(row.name, _LONGEST_NAME), set()
    for key, trial in row.gains.trials.items():
        if trial.metric not in shown:
            shown.add(trial.metric)
            label = _TRIALS[key] + (" *" if key == row.gains.choice else "")
            shares = (f"{share:.1%}" for share in (trial.one_step, trial.ten_steps))
            real = trial.real_one_step, trial.real_ten_steps, trial.step_size
            yield [name, label, *shares, *map(compact, real)]
            name = ""


def _kappa_lines(row: AuditRow) -> Iterator[list[str]]:
    verdict = row.verdict + ("*" if row.flips else "")
    name = shortened(row.name, _LONGEST_NAME)
    yield [name, "" if row.idle.any() else verdict, *_cells(row.whole)]
    if row.idle.any():
        yield [f"  less {row.idle.sum():,} idle", verdict, *_cells(row.active)]


def _cells(found: Conditioning) -> list[str]:
    return [("" if b.proved else "~") + _span(b) for b in found.brackets.values()]


def _span(bounds: Bracket | Gain) -> str:
    if bounds.upper <= _NARROW * bounds.lower:
        return compact(math.sqrt(bounds.lower * bounds.upper))
    digits = 3 if bounds.upper < _WIDE * bounds.lower else 2
    return f"{compact(bounds.lower, math.floor, digits)}–{compact(bounds.upper, math.ceil, digits)}"


def _sentences(row: AuditRow) -> Iterator[str]:
    found = row.active
    if row.gains:
        yield _advice(row.gains)
    if row.idle.any():
        yield f"Of the {row.idle.size:,} weights, {row.idle.sum():,} are idle and left out."
    yield from _reason(found, row.whole)
    if row.gains:
        yield from _disagreement(row.gains, found)
    if not found.proved and found.verdict != "undecided":
        yield "These κ are estimates."
    for damping, other in row.other_dampings.items():
        if damping in row.flips:
            yield f"* With damping {damping:g} the verdict flips to {row.flips[damping]}."
        elif other is None:
            yield f"With damping {damping:g} the curvature is not positive definite."
        elif other.verdict != found.verdict:
            yield f"With damping {damping:g} the verdict is {other.verdict}."
    if row.note:
        yield f"Note: {row.note}."


def _advice(gains: Gains) -> str:
    chosen, present = gains.trials[gains.choice], gains.trials["optimizer"]
    if gains.advice == "keep":
        if max(trial.decrease for trial in gains.trials.values()) <= gains.noise:
            return "keep the metric. No metric lowers the real loss by more than noise."
        return "keep the metric. No other lowers the real loss clearly further."
    opening = {
        "unpreconditioned": "try dropping the metric",
        "estimate": "try a better estimate in the same family",
        "family": "try another family",
    }[gains.advice]
    return (
        f"{opening}. On average the real loss falls by {compact(chosen.decrease)} with "
        f"{_described(gains.choice, chosen)}, and by {compact(present.decrease)} with the "
        f"optimiser's. Its step size is {compact(chosen.step_size)}. To train with a metric of "
        f"that kind, use {' or '.join(gains.optimizers)}."
    )


def _described(name: str, trial: Trial) -> str:
    if name in ("optimizer", "unpreconditioned"):
        return "the optimiser's metric" if name == "optimizer" else "plain gradient steps"
    spec = shortened(trial.metric.family.spec, 40)
    return f"the {spec} fit" if name.endswith("_fit") else f"the {spec} metric of least κ"


def _disagreement(gains: Gains, found: Conditioning) -> Iterator[str]:
    """Where the metric that κ favours gains less than the chosen one, or no more than now."""
    tried = {name: b for name, b in found.brackets.items() if name in gains.trials}
    name = min(tried, key=lambda name: tried[name].upper)
    favourite, chosen = gains.trials[name], gains.trials[gains.choice]
    promised = found.optimizer.lower / tried[name].upper
    if gains.advice == "keep" and promised >= WORTHWHILE:
        yield (
            f"κ disagrees: it is {compact(promised)} times smaller with "
            f"{_described(name, favourite)}."
        )
    elif found.verdict != "undecided" and chosen.decrease > max(
        MARGIN * favourite.decrease, favourite.decrease + gains.noise
    ):
        yield (
            f"κ disagrees: it favours {_described(name, favourite)}, with which the loss falls by "
            f"{compact(favourite.decrease)}."
        )


def _reason(found: Conditioning, whole: Conditioning) -> Iterator[str]:
    """Families are named as on the `whole` parameter, as the trials' are."""
    if found.verdict == "neither":
        yield f"κ is below {WORTHWHILE:g}."
        return
    rival = _rival(found)
    if rival is None and found.verdict == "family":
        yield "By κ, the limit is the family, yet no structured family here does better."
    else:
        yield f"By κ, {_OPENINGS[found.verdict]}."
    if found.kronecker.family.is_exact and found.verdict != "estimate":
        yield "Its best kron is the full matrix, which the advice leaves out."
    present, plain, own = found.optimizer, found.unpreconditioned, found.own
    if present.lower >= WORTHWHILE * plain.upper and plain.upper <= WORTHWHILE * own.upper:
        # A perfect estimate would only undo the optimiser's metric.
        yield "Plain SGD has a smaller κ, about the least found in the optimiser's family."
    elif own is not present and _says_something(found.estimate_gain):
        yield f"A perfect estimate would gain {_span(found.estimate_gain)}×."
    if rival is not None:
        further = Gain(max(1.0, own.lower / rival.upper), own.upper / rival.lower)
        if _says_something(further):
            named = whole.diagonal if rival is found.diagonal else whole.kronecker
            spec = shortened(named.family.spec, 40)
            yield f"The best {spec} metric beats its own family's best by {_span(further)}×."


def _says_something(gain: Gain) -> bool:
    """A gain that may be nothing, and may be anything, does not."""
    return gain.upper < math.inf and (gain.lower > 1 or gain.upper < WORTHWHILE)


def _rival(found: Conditioning) -> Bracket | None:
    """The best other family, if it may do better. For a vector "kronecker" is H, and no rival."""
    others = [b for b in (found.diagonal, found.kronecker) if not b.family.is_exact]
    others = [b for b in others if b is not found.own and _NARROW * b.lower < found.own.upper]
    return min(others, key=lambda b: (b.upper, b.lower), default=None)


def _remarks(rows: Sequence[AuditRow], skipped: Mapping[str, str], examples: int) -> Iterator[str]:
    starved = [row for row in rows if (~row.idle).sum() >= _WEIGHTS_TO_AN_EXAMPLE * examples]
    if starved:
        yield (
            f"There are far fewer examples ({examples:,}) than weights in "
            f"{', '.join(row.name for row in starved)}. There κ says more of the damping and the "
            "sample than of the model, and a fitted metric may only fit the sample."
        )
    for reason in dict.fromkeys(skipped.values()):
        names = [name for name, its_reason in skipped.items() if its_reason == reason]
        yield f"Skipped {', '.join(names)}: {reason}."
    late = any(b.status == "time_limit" for row in rows for b in row.active.brackets.values())
    if late or "out of time" in skipped.values():
        yield "Time ran out. For narrower brackets, raise time_limit or name fewer rows."


def _gains_legend(held_out: int) -> str:
    where = f"on {held_out:,} held-out examples"
    if not held_out:
        where = "on the same batches, which flatters a fitted metric (give held_out)"
    return (
        "Parameters are ranked by what is to gain, and * marks the metric to use. After 1 and 10 "
        "steps, share is that of the local quadratic's attainable decrease, and real is the fall "
        f"of the loss {where}. The advice rests on the mean of the two falls. To follow it, "
        "subtract trial.step(p.grad): that is step × metric.solve(p.grad), cut to the length of "
        "the first. A frozen metric goes stale: in our runs, most of its gain was gone "
        "within 100 steps. A named optimiser renews its metric, and needs its own learning rate."
    )


def _kappa_legend(rows: Sequence[AuditRow]) -> str:
    legend = ""
    if any(row.idle.any() for row in rows):
        legend += "Idle weights get no gradient, and verdicts and steps leave them out. "
    proved = all(row.whole.proved and row.active.proved for row in rows)
    legend += f"One κ stands for a bracket within {_NARROW - 1:.0%}. "
    legend += "Every bracket in the table is proved. " if proved else "~ marks an estimate. "
    return legend + _CAUTION
