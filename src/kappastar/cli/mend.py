"""`kappastar mend`: the remedies that an error offers, for a matrix in a file."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kappastar.cli import options
from kappastar.cli.outputs import check_outputs
from kappastar.cli.terminal import note, print_json, show_shape
from kappastar.errors import InputError


def mend(
    file: options.MatrixFile,
    out: Annotated[Path, Argument(metavar="OUT.mtx", help="Where to write the result.")],
    *,
    symmetrise: Annotated[bool, Option("--symmetrise", help="Take (H + Hᵀ)/2.")] = False,
    relative_shift: Annotated[
        float,
        Option("--relative-shift", metavar="T", help="Raise each diagonal entry by T of itself."),
    ] = 0.0,
    source: options.Source,
    as_json: options.Json = False,
) -> None:
    """Write a copy of a matrix that rounding has left unsymmetric or singular, mended.

    The error that refuses the matrix says which option it needs.
    """
    from kappastar.io.mended import write_mended

    if symmetrise and (source.gram or source.triangle):
        raise InputError("--gram and --triangle give a symmetric matrix. Drop --symmetrise.")
    check_outputs([out], inputs=[file])
    A = source.reader.read(file)
    write_mended(out, A, relative_shift, symmetrise=symmetrise, **source.form)
    if as_json:
        print_json({"out": str(out), "size": A.shape[1]})
    show_shape(file, A.shape, as_json=True)  # to standard error: the answer is the new file
    note(f"Wrote {out}.")
