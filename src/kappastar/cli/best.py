"""`kappastar best`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any
from zipfile import ZipFile, is_zipfile

from typer import Option

import kappastar as ks
from kappastar.cli import options
from kappastar.cli.outputs import Delivery, answer
from kappastar.cli.progress import solver_progress
from kappastar.cli.terminal import show_shapes


def best(
    file: options.MatrixFiles,
    *,
    family: options.Family,
    start: Annotated[
        Path | None,
        Option(
            "--start",
            metavar="FILE",
            help="An earlier certificate or metric, for this matrix or one near it. Unlike the "
            "start of `reach`, it does not change the question. If it proves this matrix, the "
            "answer is proved and no worse.",
        ),
    ] = None,
    search: options.Search,
    delivery: Delivery,
    problem: options.Problem,
    as_json: options.Json = False,
) -> None:
    """Find the best metric of a family, and prove it.

    Prints a bracket for κ*, the least condition number that a metric of the family can reach.
    For several matrices, that is the worst of theirs.
    """
    H, shapes = problem.reader.read_all(file)
    earlier = None if start is None else _read_start(start, problem)
    _, size = next(iter(shapes.values()))
    delivery.check(family, size, inputs=[*file, problem.basis_file])
    find = partial(ks.best, H, family, start=earlier, **problem.keywords(), **search.keywords())
    answer(find, solver_progress(family), as_json, delivery.save)
    show_shapes(shapes, as_json)


def _read_start(path: Path, problem: options.Problem) -> Any:
    """A certificate holds the witness too, and so saves more steps than a metric."""
    from kappastar.io import read_metric
    from kappastar.io.contents import reading
    from kappastar.io.formats import naming

    if not is_zipfile(path):
        return read_metric(path, beside=problem.reader)
    with naming(path), reading(".npz"), ZipFile(path) as archive:
        is_certificate = "header.npy" in archive.namelist()
    return ks.load_certificate(path) if is_certificate else read_metric(path)
