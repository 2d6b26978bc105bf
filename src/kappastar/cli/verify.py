"""`kappastar verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import kappastar as ks
from kappastar.cli import options
from kappastar.cli.progress import status_line
from kappastar.cli.several import Matrices, MatrixFiles
from kappastar.cli.terminal import show


def verify(
    file: MatrixFiles,
    proof: Annotated[
        Path, Argument(metavar="PROOF.npz", help="The certificate that `best` or `reach` saved.")
    ],
    gram: Annotated[bool, Option("--gram", help="Fail unless the proof is for AᵀA.")] = False,
    shift: Annotated[
        float | None, Option("--shift", metavar="X", help="Fail unless the proof has this shift.")
    ] = None,
    triangle: Annotated[
        bool, Option("--triangle", help="Fail unless the proof is for a mirrored triangle.")
    ] = False,
    key: options.Key = None,
    header: options.Header = None,
    index: options.Index = None,
    as_json: options.Json = False,
) -> None:
    """Check a certificate against its matrix.

    Give the original file: any --gram, --shift and --triangle that the certificate records are
    applied again. The exit status is 1 if a claim is not proved.
    """
    certificate = ks.load_certificate(proof)
    demands = {"gram": gram or None, "shift": shift, "triangle": triangle or None}
    for name, demanded in demands.items():
        recorded = certificate.header.get(name)
        if demanded is not None and recorded != demanded:
            raise ks.ProofError(
                f"{proof} was made with {name} = {recorded!r}, not {demanded!r}. "
                f"Drop --{name} to check what it does claim."
            )
    with status_line("verifying"):
        given = Matrices(file, key, certificate.gram, header, index)
        verified = ks.verify(given.H, certificate)
    show(verified, as_json=as_json)
    given.show_shapes(as_json)
