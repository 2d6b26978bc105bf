"""`kappastar reach`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

import kappastar as ks
from kappastar.cli import options
from kappastar.cli.outputs import Delivery, answer
from kappastar.cli.progress import solver_progress
from kappastar.cli.terminal import show_shape


def reach(
    file: options.MatrixFile,
    *,
    family: options.Family,
    target: Annotated[
        float, Option("--target", metavar="K", help="The condition number to reach; at least 1.")
    ],
    start: Annotated[
        Path | None,
        Option("--start", metavar="FILE", help="The metric to start from, in the family; else I."),
    ] = None,
    search: options.Search,
    delivery: Delivery,
    problem: options.Problem,
    as_json: options.Json = False,
) -> None:
    """Say whether a family can reach κ ≤ K, and how far off that is.

    Prints the verdict and, for a reachable target, a bracket for the distance from the start to
    the nearest metric of the family that reaches it. --metric saves that metric.
    """
    from kappastar.io import read_metric

    H = problem.reader.read(file)
    G = None if start is None else read_metric(start, beside=problem.reader)
    delivery.check(family, H.shape[1], inputs=[file, start, problem.basis_file])
    find = partial(ks.reach, H, family, target, start=G, **problem.keywords(), **search.keywords())
    answer(find, solver_progress(family), as_json, delivery.save)
    show_shape(file, H.shape, as_json)
