"""`kappastar best`."""

from functools import partial

import kappastar as ks
from kappastar.cli import options
from kappastar.cli.outputs import Delivery


def best(
    file: options.MatrixFile,
    family: options.Family,
    tol: options.Tol = options.DEFAULT_TOL,
    time_limit: options.TimeLimit = None,
    out: options.ProofOut = None,
    metric: options.MetricOut = None,
    gram: options.Gram = False,
    shift: options.Shift = 0.0,
    triangle: options.Triangle = False,
    key: options.Key = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Find the best metric of a family, and prove it.

    Prints a bracket for K*, the least condition number that a metric of the family can reach.
    """
    from kappastar.io import read_matrix

    H = read_matrix(file, key=key, gram=gram)
    delivery = Delivery(out, metric, as_json)
    delivery.check(family, H.shape[1], inputs=[file])
    solve = partial(ks.best, H, family, gram=gram, shift=shift, triangle=triangle)
    delivery.run(family, partial(solve, tol=tol, time_limit=time_limit, seed=seed))
