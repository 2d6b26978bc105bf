"""The best structured preconditioner of an SPD matrix, with a proof that none does better."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kappastar import families, io, manifolds, online, theory
    from kappastar.analysis.best import Best, best
    from kappastar.analysis.condition import Condition, condition
    from kappastar.analysis.reach import Reach, distance_curve, reach
    from kappastar.batch.collection import FileOutcome, compare_files
    from kappastar.batch.executors import open_executor
    from kappastar.certificates.certificate import Certificate, load_certificate, verify
    from kappastar.certificates.verified import Verified
    from kappastar.checker import ProofError
    from kappastar.comparison.compare import compare
    from kappastar.comparison.result import Comparison
    from kappastar.comparison.rows import Row
    from kappastar.draws.compare import compare_draws
    from kappastar.draws.result import DrawsComparison
    from kappastar.errors import InputError, Interrupted, MissingExtraError, NotConverged
    from kappastar.families import Metric
    from kappastar.families.fits import baseline, fit
    from kappastar.linalg.near_null import rigid_modes
    from kappastar.results.bracket import Bracket, Status
    from kappastar.runtime.budget import Progress
    from kappastar.solving.choice import Choice
    from kappastar.solving.choose import choose
    from kappastar.solving.determinant import LogDeterminant
    from kappastar.solving.solution import Solution
    from kappastar.solving.solve import solve
    from kappastar.solving.solver import Solver

__version__ = "0.1.0"

# Names load on first use, so that `kappastar --help` need not wait for SciPy.
_HOMES = {
    "analysis.best": ("Best", "best"),
    "solving.choice": ("Choice",),
    "solving.choose": ("choose",),
    "batch.collection": ("FileOutcome", "compare_files"),
    "comparison.compare": ("compare",),
    "comparison.result": ("Comparison",),
    "analysis.condition": ("Condition", "condition"),
    "draws.compare": ("compare_draws",),
    "draws.result": ("DrawsComparison",),
    "batch.executors": ("open_executor",),
    "analysis.reach": ("Reach", "distance_curve", "reach"),
    "certificates.certificate": ("Certificate", "load_certificate", "verify"),
    "certificates.verified": ("Verified",),
    "checker": ("ProofError",),
    "errors": ("InputError", "Interrupted", "MissingExtraError", "NotConverged"),
    "linalg.near_null": ("rigid_modes",),
    "solving.determinant": ("LogDeterminant",),
    "solving.solution": ("Solution",),
    "solving.solve": ("solve",),
    "solving.solver": ("Solver",),
    "families": ("Metric",),
    "families.fits": ("baseline", "fit"),
    "runtime.budget": ("Progress",),
    "comparison.rows": ("Row",),
    "results.bracket": ("Bracket", "Status"),
}
_SUBPACKAGES = ("families", "io", "manifolds", "online", "theory")

__all__ = [
    "Best",
    "Bracket",
    "Certificate",
    "Choice",
    "Comparison",
    "Condition",
    "DrawsComparison",
    "FileOutcome",
    "InputError",
    "Interrupted",
    "LogDeterminant",
    "Metric",
    "MissingExtraError",
    "NotConverged",
    "Progress",
    "ProofError",
    "Reach",
    "Row",
    "Solution",
    "Solver",
    "Status",
    "Verified",
    "baseline",
    "best",
    "choose",
    "compare",
    "compare_draws",
    "compare_files",
    "condition",
    "distance_curve",
    "families",
    "fit",
    "io",
    "load_certificate",
    "manifolds",
    "online",
    "open_executor",
    "reach",
    "rigid_modes",
    "solve",
    "theory",
    "verify",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _SUBPACKAGES:
            return import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
