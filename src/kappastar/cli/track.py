"""`kappastar track`: follow a stream of matrices with a metric."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from kappastar.cli.options import Gram, Header, Index, Json, Shift, Triangle
from kappastar.cli.outputs import answer, check_outputs
from kappastar.cli.progress import status_line
from kappastar.cli.terminal import note, show_shape
from kappastar.errors import InputError

if TYPE_CHECKING:
    from kappastar.families import Metric
    from kappastar.linalg.arrays import Array

# At this size the file grows by 32 MB a round.
_LARGEST_SAVED = 2000

Stream = Annotated[
    Path,
    Argument(
        metavar="STREAM",
        help="An .npy stack (T, d, d) or a folder of matrices; for the likelihood, a table (T, d).",
    ),
]
Family = Annotated[
    str,
    Option(
        metavar="SPEC",
        help="The kind of metric: scalar, diagonal, full, block:3, kron:4x8 or kron-diag:4x8.",
    ),
]
Loss = Annotated[
    str,
    Option(
        metavar="NAME",
        help="condition: log κ(G⁻¹H). distance: from G to H. likelihood: of observations.",
    ),
]
Covariances = Annotated[
    bool,
    Option("--covariances", help="For the likelihood: the stream holds covariances, not batches."),
]
Learner = Annotated[
    str, Option(metavar="NAME", help="drift, separation, projected or linear-oracle.")
]
Radius = Annotated[
    float | None,
    Option(metavar="R", help="Stay within R of the first fit; by default, set by the data."),
]
MaxCondition = Annotated[float | None, Option(metavar="K", help="Play only metrics with κ(G) ≤ K.")]
Hindsight = Annotated[
    bool, Option(help="Find the best fixed metric, which takes many more passes over the stream.")
]
Out = Annotated[
    Path | None, Option(metavar="METRICS.npy", help="Save the metrics played, as a dense stack.")
]


def track(
    stream: Stream,
    family: Family = "full",
    loss: Loss = "condition",
    learner: Learner = "drift",
    radius: Radius = None,
    max_condition: MaxCondition = None,
    shift: Shift = 0.0,
    gram: Gram = False,
    triangle: Triangle = False,
    covariances: Covariances = False,
    header: Header = None,
    index: Index = None,
    hindsight: Hindsight = True,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Play a metric before each round's data arrives, and compare it with simple rules."""
    from kappastar import online
    from kappastar.io.streams import stack_writer
    from kappastar.online.tracking.report import items_in

    check_outputs([out], inputs=[stream])
    if out is not None and out.suffix != ".npy":
        raise InputError(f"the metrics are saved in NumPy's format, so end {out} with .npy")
    if out is not None and out.resolve().parent == stream.resolve():
        raise InputError(f"{out} would become part of the stream. Save it outside {stream}")
    form: dict[str, Any] = {"gram": gram, "triangle": triangle, "covariances": covariances}
    items = items_in(stream, header, index, loss=loss, **form)

    def play(progress: Callable[[str], None]) -> Any:
        with stack_writer(out) if out else nullcontext() as append:
            return online.track(
                items,
                family,
                loss=loss,
                learner=learner,
                radius=radius,
                max_condition=max_condition,
                shift=shift,
                hindsight=hindsight,
                on_round=append and (lambda metric, _: append(_dense(metric))),
                progress=progress,
                **form,
            )

    def tell(report: object, finished: bool) -> None:
        if out and not finished:
            note(f"The metrics so far are in {out}.")

    answer(play, status_line("tracking"), as_json, tell)
    show_shape(stream, (len(items), *items[0].shape), as_json, "rounds first")


def _dense(metric: "Metric") -> "Array":
    if (size := metric.family.size) > _LARGEST_SAVED:
        raise InputError(
            f"--out saves dense metrics, of size up to {_LARGEST_SAVED:,}, not {size:,}. "
            "In Python, track(..., on_round=) is given each one in its factors"
        )
    return metric.toarray()
