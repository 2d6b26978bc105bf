"""`kappastar solve`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

import kappastar as ks
from kappastar.cli import options
from kappastar.cli.outputs import answer, check_outputs
from kappastar.cli.progress import solver_progress
from kappastar.cli.terminal import note, show_shape


def solve(
    file: options.MatrixFile,
    *,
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
    problem: options.Problem,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Solve Hx = b, to a tolerance on the error.

    x is written only if it is within the tolerance. Otherwise the exit status is 4. It is 1 if a
    proof was asked for and none was to be had; x is then still written.
    """
    from kappastar.io.vectors import check_vectors_path, read_columns, read_points, write_vectors

    check_outputs([out, certificate], inputs=[file, rhs, start, coordinates, problem.basis_file])
    prove = prove or certificate is not None
    if out is not None:
        check_vectors_path(out)
    H = problem.reader.read(file)
    b = read_columns(rhs, problem.reader)
    modes = None if coordinates is None else ks.rigid_modes(read_points(coordinates, H.shape[1]))
    x0 = None if start is None else read_columns(start, problem.reader, is_load=False)

    def save(solution: "ks.Solution", finished: bool) -> None:
        if out and finished:
            write_vectors(out, solution.x)
        elif out:
            note(f"{out} was not written.")
        if certificate and finished and solution.certificate is not None:
            solution.certificate.save(certificate)
        elif certificate:
            note(f"{certificate} was not written.")

    find = partial(ks.solve, H, b, rtol, prove=prove, x0=x0, near_nullspace=modes, storage=storage)
    find = partial(find, time_limit=time_limit, seed=seed, **problem.keywords())
    solution = answer(find, solver_progress("solving"), as_json, save)
    show_shape(file, H.shape, as_json)
    show_shape(rhs, b.shape, as_json)
    note("Give --out X_FILE to save x." if out is None else f"Wrote {out}.")
    if certificate and solution.proved:
        note(f"Wrote {certificate}.")
    if prove and not solution.proved:
        raise ks.ProofError("the error of x is only an estimate, for the reason given above.")
