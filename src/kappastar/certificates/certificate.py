"""A certificate, its file, and `verify`. docs/certificates.md describes the format."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from kappastar.certificates.faithful import Reading
from kappastar.certificates.subject import source_of
from kappastar.certificates.verified import Verified, VerifiedSeveral, VerifiedSolution, verdict_of
from kappastar.checker.claims import as_recorded, check
from kappastar.checker.enclosure import projection_change
from kappastar.checker.failure import ProofError, TooLarge, require
from kappastar.checker.header import LATEST_VERSION, check_header
from kappastar.checker.solution import check_solution
from kappastar.errors import InputError
from kappastar.families import Family, Metric
from kappastar.families.reading import family_from_data
from kappastar.io import atomic_path
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.several import described_matrices, is_several
from kappastar.results.bracket import Bracket
from kappastar.results.json import strict_json
from kappastar.results.rounding import format_bound, format_bracket
from kappastar.results.spelling import legible
from kappastar.runtime.memory import memory_limit, require_memory

FORMAT = "kappastar-certificate"
_MORE_MEMORY = "Verify it on a larger machine"
# NumPy reads an array's header as Python source.
_BAD_HEADER = (SyntaxError, TokenError, TypeError, OverflowError)
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    EOFError,
    OSError,
    RuntimeError,
    *_BAD_HEADER,
)


@legible
@dataclass(frozen=True, eq=False)
class Certificate:
    """A claim about a matrix and the evidence for it. Only `verify` says whether it holds."""

    header: dict[str, Any]
    arrays: dict[str, Any]

    @property
    def kind(self) -> str:
        """One of "threshold", "distance", "several" and "solution"."""
        return self._fields["kind"]

    @property
    def family(self) -> Family:
        data = self._about_kappa["family"]
        try:
            family = family_from_data(data)
        except InputError as error:
            raise ProofError(f"the certificate's family is malformed: {error}") from None
        # Such a family has other arrays, so the checker would see one metric and the user another.
        if "base" in data and "base" not in family.to_data():
            raise ProofError(f"the certificate's field family.base is malformed for {family}")
        return family

    @property
    def gram(self) -> bool:
        """Whether it speaks of AᵀA, for the matrix A that is given."""
        return bool(self._fields["gram"])

    @property
    def triangle(self) -> bool:
        """Whether a matrix of which only one triangle is given is to be mirrored."""
        return bool(self._fields.get("triangle"))

    @property
    def nullity(self) -> int:
        """How many directions its null basis takes out of the matrix."""
        return (self._fields.get("nullspace") or {"dimension": 0})["dimension"]

    @property
    def lower(self) -> float:
        """The claimed lower bound on κ*."""
        return float(self._about_kappa["claim"]["lower"])

    @property
    def upper(self) -> float:
        """The claimed upper bound on the metric's κ; infinite where that was only estimated."""
        return float(self._about_kappa["claim"]["upper"])

    @property
    def metric(self) -> Metric:
        """The metric whose κ is claimed, in the very factors that the checker reads."""
        family = self.family
        try:
            return family.metric_from(self.arrays)
        except InputError as error:
            raise ProofError(f"the certificate's metric is malformed: {error}") from None

    @property
    def _fields(self) -> dict[str, Any]:
        check_header(self.header)
        return self.header

    @property
    def _about_kappa(self) -> dict[str, Any]:
        if self.kind == "solution":
            raise InputError(
                "this certificate is of a solution, and holds no metric. Give one that `best` or "
                "`reach` made"
            )
        return self.header

    def save(self, path: str | PathLike[str]) -> None:
        """Write an `.npz` file under exactly this name. A failure leaves no partial file."""
        header: Any = np.array(strict_json(self.header).encode())
        with atomic_path(Path(path)) as temporary, Path(temporary).open("wb") as file:
            np.savez(file, allow_pickle=False, header=header, **self.arrays)

    def __repr__(self) -> str:
        if self.kind == "solution":
            error = format_bound(float(self.header["claim"]["error"]), 1, 2)
            return f"<solution certificate claiming an error of at most {error}>"
        return f"<{self.kind} certificate claiming {format_bracket(self.lower, self.upper)}>"


def load_certificate(path: str | PathLike[str]) -> Certificate:
    """Read a certificate without checking it. A damaged one raises `ProofError`."""
    try:
        with Path(path).open("rb") as file:
            if not b"PK".startswith(file.read(2)):
                raise InputError(f"{path} is not a certificate. Write one with --out PROOF.npz")
            arrays = _read_archive(file, str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    try:
        header = json.loads(arrays.pop("header").item())
        name, version = header["format"], header["version"]
    except (LookupError, TypeError, ValueError, RecursionError):
        name = version = None
    if name != FORMAT:
        raise InputError(f"{path} is not a certificate. The matrix comes first, then the proof")
    if type(version) is not int or version < 1:
        raise ProofError(f"{path} is malformed: its field version is {version!r}")
    if version > LATEST_VERSION:
        raise InputError(f"{path} has format version {version}. Upgrade kappastar to read it")
    return Certificate(header, arrays)


def _read_archive(file: Any, name: str) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(file) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            require_memory(unpacked, f"reading {name}", _MORE_MEMORY)
            return {
                member.filename.removesuffix(".npy"): _read_array(archive, member)
                for member in archive.infolist()
            }
    except InputError:
        raise
    except _DAMAGE as error:
        raise ProofError(f"{name} is truncated or damaged: {error}") from None


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    try:
        array = np.lib.format.read_array(stream := archive.open(member))
    except MemoryError:  # Its true size is known to fit.
        raise ValueError(f"{member.filename} declares a shape that it does not hold") from None
    if stream.read(1):  # The checksum is only compared at the end.
        raise ValueError(f"{member.filename} holds more than it declares")
    return array


@contextmanager
def _checking_memory() -> Iterator[float]:
    """The bytes that the checker may use. Needing more is no fault of the proof."""
    try:
        yield memory_limit()
    except TooLarge as error:
        require_memory(error.needed_bytes, error.job, _MORE_MEMORY)
        raise
    except MemoryError:
        raise InputError(f"checking the certificate ran out of memory. {_MORE_MEMORY}") from None


def verify(H: Any, certificate: Certificate | str | PathLike[str]) -> Verified | VerifiedSolution:
    """Check a certificate against the original matrix; raise `ProofError` unless it all holds.

    Any `gram`, `shift` and `triangle` that the certificate records are applied again. Several
    matrices are given as they were to `best`, in the same order. The certificate of a solution
    holds its own b and x, and gives a `VerifiedSolution`.
    """
    if isinstance(certificate, str | PathLike):
        certificate = load_certificate(certificate)
    if not isinstance(certificate, Certificate):
        raise InputError(
            f"verify takes the matrix and then a certificate, not {type(certificate).__name__}. "
            "Give its file, or the `certificate` of a result that has a proof"
        )
    shape: tuple[int, ...] = getattr(H, "shape", ())
    if not certificate.gram and len(shape) == 2:
        rows, columns = shape
        require(rows == columns, f"it is for a square matrix, not one of {rows:,} × {columns:,}")
    if certificate.kind == "solution":
        return _verified_solution(H, certificate)
    return _verified_kappa(H, certificate)


def _verified_solution(H: Any, certificate: Certificate) -> VerifiedSolution:
    require(not is_several(H), "it is for one matrix, not a list")
    header, arrays = certificate.header, certificate.arrays
    matrix = described_matrix(H, gram=certificate.gram, triangle=certificate.triangle, borrow=True)
    if (reading := Reading.of(H)).rounded:
        raise InputError(reading.rounded)
    with _checking_memory() as most_bytes:
        system = check_solution(matrix.source, header, arrays, most_bytes)
        given = system.given
        residual = projection_change(given) if given.nullity else None
    return VerifiedSolution(
        float(header["claim"]["error"]),
        **{name: arrays[name].copy() for name in ("x", "b", "bounds")},
        proof=header["proof"],
        gram=matrix.gram,
        shift=float(header["shift"]),
        triangle=matrix.triangle,
        least_squares=bool(header["least_squares"]),
        symmetrised=system.is_symmetrised,
        summed=reading.summed,
        nullity=given.nullity,
        null_residual=residual,
    )


def _verified_kappa(H: Any, certificate: Certificate) -> Verified:
    header, arrays, kind = certificate.header, certificate.arrays, certificate.kind
    options: dict[str, Any] = {"gram": certificate.gram, "triangle": certificate.triangle}
    if is_several(H) or kind == "several":
        matrices, names = described_matrices(H if is_several(H) else [H], **options)
        require(kind == "several", f"it is for one matrix, not a list of {len(matrices)}")
    else:
        matrices = [described_matrix(H, **options)]
    sources = [source_of(matrix) for matrix in matrices]
    with _checking_memory() as most_bytes:
        floors = check(sources, header, arrays, most_bytes)
    verified = Verified(
        kind,
        certificate.family,
        certificate.lower,
        certificate.upper,
        certificate.gram,
        float(header["shift"]),
        any(matrix.triangle for matrix in matrices),
        any(matrix.is_operator for matrix in matrices),
    )
    if kind == "several":
        kappas = tuple(float(entry["upper"]) for entry in header["matrices"])
        return VerifiedSeveral(
            **vars(verified), names=tuple(names), kappas=kappas, scales=tuple(floors)
        )
    if kind == "distance":
        claim = header["claim"]
        ends = float(claim["distance_lower"]), float(claim["distance_upper"])
        target, distance = float(claim["target"]), Bracket(*ends, True, True)
        verified = replace(verified, target=target, distance=distance, verdict=verdict_of(claim))
    given = as_recorded(sources[0], header, arrays)
    residual = projection_change(given) if given.nullity and not given.is_operator else None
    return replace(verified, nullity=given.nullity, null_residual=residual)
