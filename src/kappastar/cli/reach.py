"""`kappastar reach`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

import kappastar as ks
from kappastar.cli import options
from kappastar.cli.outputs import Delivery
from kappastar.cli.terminal import show_shape


def reach(
    file: options.MatrixFile,
    family: options.Family,
    target: Annotated[
        float, Option("--target", metavar="K", help="The condition number to reach; at least 1.")
    ],
    start: Annotated[
        Path | None,
        Option("--start", metavar="FILE", help="The metric to start from, in the family; else I."),
    ] = None,
    tol: options.Tol = options.DEFAULT_TOL,
    time_limit: options.TimeLimit = None,
    no_proof: options.NoProof = False,
    out: options.ProofOut = None,
    metric: options.MetricOut = None,
    gram: options.Gram = False,
    shift: options.Shift = 0.0,
    triangle: options.Triangle = False,
    nullspace: options.NullSpace = None,
    key: options.Key = None,
    header: options.Header = None,
    index: options.Index = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Say whether a family can reach κ ≤ K, and how far off that is.

    Prints the verdict and, for a reachable target, a bracket for the distance from the start to
    the nearest metric of the family that reaches it. --metric saves that metric.
    """
    from kappastar.io import read_matrix, read_metric

    H = read_matrix(file, key=key, gram=gram, header=header, index=index)
    G = None if start is None else read_metric(start)
    delivery = Delivery(out, metric, as_json)
    delivery.check(family, H.shape[1], inputs=[file, start, options.null_space_file(nullspace)])
    solve = partial(ks.reach, H, family, target, start=G, gram=gram, shift=shift, triangle=triangle)
    solve = partial(solve, nullspace=options.null_space(nullspace))
    delivery.run(
        family, partial(solve, tol=tol, time_limit=time_limit, seed=seed, prove=not no_proof)
    )
    show_shape(file, H.shape, as_json)
