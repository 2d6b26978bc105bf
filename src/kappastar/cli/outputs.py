"""A command's answer and its files, also when Ctrl-C cuts it short."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kappastar.cli.terminal import note, show
from kappastar.errors import InputError, NotConverged


def check_outputs(outputs: Iterable[Path | None], *, inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written, or that is another of the command's files."""
    from kappastar.io import check_writable

    taken = [path for path in inputs if path is not None]
    for path in filter(None, outputs):
        check_writable(path)
        if any(path.resolve() == other.resolve() for other in taken):
            raise InputError(f"{path} is named twice, and would be overwritten. Choose a new name.")
        taken.append(path)


def answer(
    compute: Callable[..., Any],
    display: AbstractContextManager[Any],
    as_json: bool,
    save: Callable[[Any, bool], None] = lambda result, finished: None,
) -> Any:
    """Save and print the result of `compute(progress=…)`, or what it had when it was stopped.

    `display` yields that `progress`. A stop is raised again afterwards, for the exit status.
    """
    stop: BaseException | None = None
    try:
        with display as progress:
            result = compute(progress=progress)
    except NotConverged as failure:
        stop, result = failure, failure.result
    except KeyboardInterrupt as interruption:
        if (result := getattr(interruption, "result", None)) is None:
            note("Interrupted before there was any answer.")
            raise
        note("Interrupted. This is the best answer so far.")
        stop = interruption
    try:
        save(result, stop is None)
    finally:
        show(result, as_json=as_json)  # a full disk does not cost the user the answer
    if stop is not None:
        raise stop
    return result


@dataclass(frozen=True)
class Delivery:
    """The options for the files of `best` and `reach`."""

    out: Annotated[
        Path | None,
        Option("--out", metavar="PROOF.npz", help="Save the certificate, for `verify`."),
    ] = None
    metric: Annotated[
        Path | None,
        Option(
            "--metric",
            metavar="OUT.mtx|OUT.npz",
            help="Save the metric G: as Matrix Market, or its factors as .npz.",
        ),
    ] = None

    def check(self, family: str, size: int, *, inputs: Iterable[Path | None]) -> None:
        """Raise now whatever would stop the files from being written after the long work."""
        from kappastar.families import parse_family
        from kappastar.io.metrics import check_metric_path

        check_outputs([self.out, self.metric], inputs=inputs)
        if self.metric is not None:
            check_metric_path(self.metric, parse_family(family, size))

    def save(self, result: Any, finished: bool) -> None:
        from kappastar.io import write_metric

        if self.out and _should_write(self.out, result.certificate, finished=finished):
            result.certificate.save(self.out)
        if self.metric and _should_write(self.metric, result.metric, finished=finished):
            write_metric(self.metric, result.metric)


def _should_write(path: Path, contents: object, *, finished: bool) -> bool:
    if contents is None:
        note(f"{path} was not written: this answer has nothing to put in it.")
        return False
    if not finished and path.exists():
        # It may hold a finished run, and Ctrl-C may have been meant to spare it.
        note(f"{path} is left as it was.")
        return False
    return True
