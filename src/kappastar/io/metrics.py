"""A metric's file: G as Matrix Market, or any family's member as a versioned .npz."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from kappastar.errors import InputError
from kappastar.families import Family, Member, Metric
from kappastar.families.reading import family_from_data
from kappastar.families.stored import stored
from kappastar.io import limits
from kappastar.io.contents import FilePath, Query, Wanted, reading
from kappastar.io.formats import naming, parse_contents, read_bytes
from kappastar.io.numpy_files import METRIC_MARK, ZIP_MARKS, Archive
from kappastar.io.output import atomic_path, check_writable
from kappastar.io.read import Matrix, MatrixReader, as_matrix
from kappastar.linalg.preconditioner import Preconditioner

FORMAT_VERSION = 2
# About 300 MB of text. A metric with few entries in each row may pass it, as H itself must have.
_MAX_WRITTEN_ENTRIES = 10_000_000
_FEW_PER_ROW = 10
# Factors that another machine computes from the same frame differ by less than this.
_SAME_FACTORS = 1e-9


def write_metric(path: FilePath, metric: Preconditioner) -> None:
    """Save G as Matrix Market if the name ends in .mtx, or its factors if it ends in .npz."""
    if not isinstance(metric, Member):
        raise InputError(
            f"cannot write {path}: a {type(metric).__name__} is not a member of a family that can "
            "be stored. Give what `fit` returns for one, or the `metric` of a result."
        )
    check_metric_path(path, metric.family)
    with atomic_path(path) as scratch, scratch.open("wb") as stream:
        if scratch.suffix.lower() == ".npz":
            np.savez(stream, **_members(metric))
        elif isinstance(metric, Metric):
            G, comment = metric.tomatrix(), " The metric G. The preconditioner applies its inverse."
            scipy.io.mmwrite(stream, G, comment=comment, symmetry="symmetric", precision=17)
        else:
            raise InputError(
                f"cannot write {path}: the {metric.name} preconditioner can be applied, but has no "
                "matrix G. End the name in .npz."
            )


def check_metric_path(path: FilePath, family: Family) -> None:
    """Raise `InputError` unless `write_metric` could save a member of the family there."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".mtx", ".npz"):
        raise InputError(
            f"cannot write {path}: end the name in .mtx for the metric as a matrix, or in .npz "
            "for its factors."
        )
    if suffix == ".mtx":
        if not family.has_frame:
            raise InputError(
                f"cannot write {path}: {family} has no matrix G. End the name in .npz."
            )
        entries = family.matrix_entries
        if entries > max(_MAX_WRITTEN_ENTRIES, _FEW_PER_ROW * family.size):
            raise InputError(
                f"cannot write {path}: as a matrix this metric has {entries:,} entries, past the "
                f"limit of {_MAX_WRITTEN_ENTRIES:,}. End the name in .npz to save its factors, "
                f"which are {family.storage:,} numbers."
            )
    check_writable(path)


def read_metric(path: FilePath, *, beside: MatrixReader | None = None) -> Member | Matrix:
    """Read a metric G: factors that `write_metric` saved, a matrix, or a diagonal as a vector."""
    with naming(path, takes_labelling=False):
        data = read_bytes(path)
        if data.startswith(ZIP_MARKS) and METRIC_MARK in (archive := Archive(data)).headers:
            with reading("metric"):
                return _from_members(archive)
        values, *names, _ = parse_contents(path, data, Query(Wanted.SQUARE))
        if beside:
            beside.check_order(*names)
        if isinstance(values, np.ndarray) and values.squeeze().ndim == 1:
            return sp.diags_array(as_matrix(values.reshape(1, -1))[0], format="csr")
        return as_matrix(values)


def _members(member: Member) -> dict[str, Any]:
    family = member.family
    members = {METRIC_MARK: FORMAT_VERSION, "family": json.dumps(family.to_data())} | member.arrays
    if isinstance(member, Metric) and family.stores_factors:
        members |= member.factor_arrays
    return members


def _from_members(archive: Archive) -> Member:
    version = archive[METRIC_MARK].item()
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"it is a metric file of version {version!r}, and this release reads versions 1 to "
            f"{FORMAT_VERSION}. Upgrade kappastar."
        )
    family = family_from_data(json.loads(archive["family"].item()))
    limits.check_shape([family.size])
    arrays = {name: archive[name] for name in archive.headers}
    if not family.stores_factors:
        return family.member_from(arrays)
    # Rounding G's factors can change a nearly singular metric, so the frame they came from is used.
    with suppress(InputError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        exact = family.metric_from(arrays)
        if all(_agree(stored(arrays, name, A.shape), A) for name, A in exact.factor_arrays.items()):
            return exact
    return family.metric_from_factors(arrays)


def _agree(first: Any, second: Any) -> bool:
    scale = abs(second)
    if second.ndim == 3:
        roots = np.sqrt(np.einsum("caa->ca", second))
        scale = roots[:, :, None] * roots[:, None, :]
    return bool((abs(first - second) <= _SAME_FACTORS * scale).all())
