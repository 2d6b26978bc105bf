"""`kappastar verify`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import kappastar as ks
from kappastar.cli import options
from kappastar.cli.progress import status_line
from kappastar.cli.terminal import show, show_shapes


def verify(
    file: options.MatrixFiles,
    proof: Annotated[
        Path,
        Argument(
            metavar="PROOF.npz", help="The certificate that `best`, `reach` or `solve` saved."
        ),
    ],
    *,
    rhs: Annotated[
        Path | None,
        Option("--rhs", metavar="FILE", help="Fail unless it is a solution for this b."),
    ] = None,
    x: Annotated[
        Path | None, Option("--solution", metavar="X_FILE", help="Fail unless it is of this x.")
    ] = None,
    gram: Annotated[bool, Option("--gram", help="Fail unless the proof is for AᵀA.")] = False,
    shift: Annotated[
        float | None, Option("--shift", metavar="X", help="Fail unless the proof has this shift.")
    ] = None,
    triangle: Annotated[
        bool, Option("--triangle", help="Fail unless the proof is for a mirrored triangle.")
    ] = False,
    nullity: Annotated[
        int | None,
        Option("--nullity", metavar="N", help="Fail unless the proof leaves out N directions."),
    ] = None,
    reading: options.Reading,
    as_json: options.Json = False,
) -> None:
    """Check a certificate against its matrix.

    Give the original file: any --gram, --shift and --triangle that the certificate records are
    applied again. The exit status is 1 if a claim is not proved.
    """
    from kappastar.io.vectors import read_columns

    certificate = ks.load_certificate(proof)
    demands = {"gram": gram or None, "shift": shift, "triangle": triangle or None}
    for name, demanded in (demands | {"nullity": nullity}).items():
        recorded = certificate.nullity if name == "nullity" else certificate.header.get(name)
        if demanded is not None and recorded != demanded:
            raise ks.ProofError(
                f"{proof} was made with {name} = {recorded!r}, not {demanded!r}. "
                f"Drop --{name} to check what it does claim."
            )
    reader = reading.new_reader(certificate.gram)
    with status_line("verifying"):
        H, shapes = reader.read_all(file)
        for name, path in {"b": rhs, "x": x}.items():
            if path is not None:
                _require(certificate, name, read_columns(path, reader, is_load=name == "b"), path)
        verified = ks.verify(H, certificate)
    show(verified, as_json=as_json)
    show_shapes(shapes, as_json)


def _require(certificate: "ks.Certificate", name: str, given: Any, path: Path) -> None:
    import numpy as np

    held = certificate.arrays.get(name) if certificate.kind == "solution" else None
    if held is None or not np.array_equal(np.squeeze(held), np.squeeze(given)):
        raise ks.ProofError(f"it is not about the {name} in {path}")
