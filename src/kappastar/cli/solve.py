"""`kappastar solve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import kappastar as ks
from kappastar.cli import options
from kappastar.cli.outputs import check_outputs
from kappastar.cli.progress import solver_progress
from kappastar.cli.terminal import note, show, show_shape
from kappastar.errors import Interrupted, NotConverged


def solve(
    file: options.MatrixFile,
    rhs: Annotated[
        Path, Option("--rhs", metavar="FILE", help="The right-hand side b, or several as columns.")
    ],
    out: Annotated[
        Path | None,
        Option("--out", metavar="X_FILE", help="Save x, as .npy, .mtx, .csv or .txt."),
    ] = None,
    rtol: Annotated[
        float, Option("--rtol", metavar="T", help="For the relative error and the residual.")
    ] = 1e-8,
    prove: Annotated[
        bool, Option("--prove", help="Go on until the error is proved to be within the tolerance.")
    ] = False,
    certificate: Annotated[
        Path | None,
        Option("--certificate", metavar="PROOF.npz", help="Prove, and save the proof."),
    ] = None,
    start: Annotated[
        Path | None,
        Option("--start", metavar="X_FILE", help="Begin at this x, such as another solver's."),
    ] = None,
    coordinates: Annotated[
        Path | None,
        Option("--coordinates", metavar="FILE", help="For elasticity: a row for each node."),
    ] = None,
    storage: Annotated[
        float | None,
        Option("--storage", metavar="N", help="The most numbers that a preconditioner may hold."),
    ] = None,
    time_limit: Annotated[
        float | None, Option("--time-limit", metavar="S", help="Give up after S seconds.")
    ] = None,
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
    """Solve Hx = b, to a tolerance on the error.

    x is written only if it is within the tolerance. Otherwise the exit status is 4. It is 1 if a
    proof was asked for and none was to be had; x is then still written.
    """
    from kappastar.io.read import read_matrix
    from kappastar.io.vectors import check_vectors_path, read_columns, read_points, write_vectors

    inputs = [file, rhs, start, coordinates, options.null_space_file(nullspace)]
    check_outputs([out, certificate], inputs=inputs)
    prove = prove or certificate is not None
    if out is not None:
        check_vectors_path(out)
    H = read_matrix(file, key=key, gram=gram, header=header, index=index)
    b = read_columns(rhs)
    modes = None if coordinates is None else ks.rigid_modes(read_points(coordinates, H.shape[1]))
    try:
        with solver_progress("solving") as progress:
            solution = ks.solve(
                H,
                b,
                rtol,
                prove=prove,
                x0=None if start is None else read_columns(start),
                near_nullspace=modes,
                storage=storage,
                time_limit=time_limit,
                seed=seed,
                gram=gram,
                shift=shift,
                triangle=triangle,
                nullspace=options.null_space(nullspace),
                progress=progress,
            )
    except (NotConverged, Interrupted) as stop:
        show(stop.result, as_json=as_json)
        for path in filter(None, (out, certificate)):
            note(f"{path} was not written.")
        raise
    try:
        if out is not None:
            write_vectors(out, solution.x)
        if certificate is not None and solution.certificate is not None:
            solution.certificate.save(certificate)
    finally:
        show(solution, as_json=as_json)  # a full disk does not cost the user the answer
    show_shape(file, H.shape, as_json)
    show_shape(rhs, b.shape, as_json)
    note("Give --out X_FILE to save x." if out is None else f"Wrote {out}.")
    if certificate is not None:
        note(f"Wrote {certificate}." if solution.proved else f"{certificate} was not written.")
    if prove and not solution.proved:
        raise ks.ProofError("the error of x is only an estimate, for the reason given above.")
