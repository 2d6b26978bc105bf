"""Which inverse mass matrix the draws support: fit on one half, and judge on the other."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from kappastar.analysis.search import Limits
from kappastar.comparison.first_look import named_families
from kappastar.draws import cautions, constraints
from kappastar.draws.checks import Sample, as_sample, check_sample
from kappastar.draws.given import as_chains, site_keys
from kappastar.draws.judges import DrawsJudge, Judge, PairsJudge
from kappastar.draws.result import DrawsComparison, DrawsRow, winner_of
from kappastar.draws.selection import structures
from kappastar.errors import InputError, Interrupted
from kappastar.families import Family
from kappastar.io.chains import Chains
from kappastar.linalg.scalars import at_least
from kappastar.runtime.budget import Budget, Progress, cost

# A rank is tried if it is at most this share of the size; above that, dense costs little more.
_RANKS, _RANK_SHARE = (1, 5, 20), 1 / 8
# From pairs, a full metric of this size takes about a minute, so a larger one must be asked for.
_LARGEST_FULL = 1_000
# Unless told, a gradient is taken to read this many numbers for each parameter.
_GRADIENT_ENTRIES = 1_000


def compare_draws(
    draws: Any,
    families: Iterable[str | Family] | str | Family | None = None,
    *,
    gradients: Any = None,
    names: Sequence[str] | None = None,
    chains: int | None = None,
    arrays: Collection[str] | None = None,
    unconstrained: bool = False,
    gradient_seconds: float | None = None,
    tol: float = 1e-2,
    time_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[Progress], None] | None = None,
) -> DrawsComparison:
    """Compare kinds of inverse mass matrix on a sampler's unconstrained draws.

    draws: in the order drawn, as draws × parameters or chains × draws × parameters; a dict of
        sites; a data frame; InferenceData, a DataTree or a Dataset; or from `io.read_draws`.
    families: by default diagonal, diagonal plus a few ranks, and full; with gradients, clusters and
        Kronecker products too. The variances, which samplers use by default, get the first row.
    gradients: of the log density, or of its negative, at each draw and in any of those forms.
    chains: how many chains the draws hold end to end, where their form does not say.
    arrays: for a Stan model, the parameters with several axes whose last two are not those of a
        matrix, such as arrays of vectors. Without it, the draws tell where they can.
    unconstrained: vouches for the draws, which are then not examined for signs of constraints.
    gradient_seconds: what one gradient takes, to weigh the cost of a richer metric against.

    Each metric G approximates the covariance itself, so it is the *inverse* mass matrix. `tol`,
    `time_limit`, `seed`, `progress` and Ctrl-C work as in `compare`.
    """
    budget = Limits(tol, time_limit, seed, progress).budget
    given = as_chains(draws, gradients, names, chains, arrays)
    sample = as_sample(given, site_keys(draws))
    size, gradient_cost = len(sample.names), _gradient_cost(gradient_seconds, len(sample.names))
    chosen = named_families(_default_families(sample) if families is None else families, size)
    doubts = _examined(sample, given, unconstrained)
    rows: list[DrawsRow] = []

    def result(*, interrupted: bool = False) -> DrawsComparison:
        metric = winner_of(rows).metric
        assert metric
        return DrawsComparison(
            tuple(rows),
            len(sample.values),
            sample.names,
            chains=len(sample.chains),
            has_gradients=sample.gradients is not None,
            r_hat=float(sample.mixing.r_hat.max()),
            effective_size=float(sample.mixing.effective.min()),
            cautions=(*doubts, *cautions.not_gaussian(sample, metric, given.divergences)),
            remarks=sample.remarks,
            interrupted=interrupted,
            seconds=budget.seconds,
        )

    try:
        budget.report("estimating the covariance")
        judge: Judge = (
            DrawsJudge(sample, gradient_cost, tol, seed)
            if sample.gradients is None
            else PairsJudge(sample, gradient_cost, budget)
        )
        rows.append(judge.baseline())
        for position, family in enumerate(chosen):
            budget.report(f"fitting {family}", len(rows))
            rows.append(_row(judge, family, budget.share(1 / (len(chosen) - position))))
    except KeyboardInterrupt:
        raise Interrupted(result(interrupted=True) if rows else None) from None
    return result()


def _row(judge: Judge, family: Family, budget: Budget) -> DrawsRow:
    if budget.expired:
        return DrawsRow(family.spec, family, error="the time limit had passed")
    try:
        return judge.row(family, budget)
    except InputError as error:
        return DrawsRow(family.spec, family, error=str(error))


def _examined(sample: Sample, given: Chains, unconstrained: bool) -> list[str]:
    """Refuse what is evidently unfit, and say what may be."""
    unconstrained = unconstrained or given.is_stan_diagnostic or given.is_samplers_own
    if not unconstrained:
        constraints.refuse_stans_size(sample, given)
    check_sample(sample)
    unmixed = list(cautions.unmixed(sample))
    if not unconstrained:
        constraints.refuse_stans_variances(sample, given)
        constraints.refuse_bounded(sample)
    if sample.gradients is not None and not (unmixed or given.is_stan_diagnostic):
        constraints.refuse_foreign_gradients(sample)
    return unmixed if unconstrained else [*constraints.likely_constrained(sample), *unmixed]


def _default_families(sample: Sample) -> list[str | Family]:
    size = len(sample.names)
    ranked = [f"diagonal+lowrank:{rank}" for rank in _RANKS if rank <= _RANK_SHARE * size]
    if sample.gradients is None:
        return ["diagonal", *ranked, "full"]
    return ["diagonal", *structures(sample.sites), *ranked, *["full"] * (size <= _LARGEST_FULL)]


def _gradient_cost(seconds: float | None, size: int) -> float:
    if seconds is None:
        return cost(entries=_GRADIENT_ENTRIES * size)
    return at_least(seconds, "gradient_seconds")
