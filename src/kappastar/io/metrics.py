"""A metric's file: G as Matrix Market, or its factors as a versioned .npz."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from kappastar.errors import InputError
from kappastar.families import ExpFamily, Family, FamilyMetric, LowRankMetric, Metric
from kappastar.families.lowrank import RankFamily
from kappastar.families.specs import family_from_data
from kappastar.io import limits
from kappastar.io.contents import Wanted, reading
from kappastar.io.formats import naming, parse_contents, read_bytes
from kappastar.io.numpy_files import METRIC_MARK, ZIP_MARKS, Archive
from kappastar.io.output import atomic_path, check_writable
from kappastar.io.read import FilePath, Matrix, as_matrix
from kappastar.linalg.arrays import Array

FORMAT_VERSION = 1
# About 300 MB of text. A metric with few entries in each row may pass it, as H itself must have.
_MAX_WRITTEN_ENTRIES = 10_000_000
_FEW_PER_ROW = 10
_ORTHONORMAL_TO = 1e-8


def write_metric(path: FilePath, metric: Metric) -> None:
    """Save G as Matrix Market if the name ends in .mtx, or its factors if it ends in .npz."""
    check_metric_path(path, metric.family)
    with atomic_path(path) as scratch, scratch.open("wb") as stream:
        if scratch.suffix.lower() == ".npz":
            np.savez(stream, **_members(metric))
            return
        G = metric.tosparse() if isinstance(metric, FamilyMetric) else metric.toarray()
        comment = " The metric G. The preconditioner applies its inverse."
        scipy.io.mmwrite(stream, G, comment=comment, symmetry="symmetric", precision=17)


def check_metric_path(path: FilePath, family: Family) -> None:
    """Raise `InputError` unless `write_metric` could save a member of the family there."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".mtx", ".npz"):
        raise InputError(
            f"cannot write {path}: end the name in .mtx for the metric as a matrix, or in .npz "
            "for its factors."
        )
    if suffix == ".mtx":
        entries = _triangle_entries(family)
        if entries > max(_MAX_WRITTEN_ENTRIES, _FEW_PER_ROW * family.size):
            raise InputError(
                f"cannot write {path}: as a matrix this metric has {entries:,} entries, past the "
                f"limit of {_MAX_WRITTEN_ENTRIES:,}. End the name in .npz to save its factors, "
                f"which are {family.storage:,} numbers."
            )
    check_writable(path)


def read_metric(path: FilePath) -> Metric | Matrix:
    """Read a metric G: factors that `write_metric` saved, a matrix, or a diagonal as a vector."""
    with naming(path):
        data = read_bytes(Path(path))
        if data.startswith(ZIP_MARKS) and METRIC_MARK in (archive := Archive(data)).headers:
            with reading("metric"):
                return _from_members(archive)
        values = parse_contents(Path(path).name, data, None, Wanted.SQUARE).values
        if isinstance(values, np.ndarray) and values.squeeze().ndim == 1:
            return sp.diags_array(as_matrix(values.reshape(1, -1))[0], format="csr")
        return as_matrix(values)


def _triangle_entries(family: Family) -> int:
    if not isinstance(family, ExpFamily):
        return family.size * (family.size + 1) // 2
    per_row = np.ones(family.size, dtype=np.int64)
    for slot in family.slots:
        per_row[slot.rows] *= slot.size
    return (int(per_row.sum()) + family.size) // 2


def _members(metric: Metric) -> dict[str, Any]:
    members = {METRIC_MARK: FORMAT_VERSION, "family": json.dumps(metric.family.to_data())}
    if isinstance(metric, FamilyMetric):
        return members | {f"factor_{i}": stack for i, stack in enumerate(metric.stacks)}
    diagonal, basis, values = metric.factors
    return members | {"diagonal": diagonal, "basis": basis, "values": values}


def _from_members(archive: Archive) -> Metric:
    version = archive[METRIC_MARK].item()
    if version != FORMAT_VERSION:
        raise InputError(
            f"it is a metric file of version {version!r}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade kappastar."
        )
    family = family_from_data(json.loads(archive["family"].item()))
    limits.check_shape([family.size])
    if isinstance(family, RankFamily):
        return _low_rank_metric(archive, family)
    assert isinstance(family, ExpFamily)
    stacks = [
        _factor(archive, f"factor_{i}", (slot.count, slot.size, slot.size))
        for i, slot in enumerate(family.slots)
    ]
    return FamilyMetric.from_stacks(family, stacks)


def _low_rank_metric(archive: Archive, family: RankFamily) -> LowRankMetric:
    rank = min(archive["values"].size, family.rank)
    is_single = archive["diagonal"].size == 1
    diagonal = _factor(archive, "diagonal", (1 if is_single else family.size,))
    basis = _factor(archive, "basis", (family.size, rank))
    values = _factor(archive, "values", (rank,))
    if not ((diagonal > 0).all() and (values > 0).all()):
        raise ValueError("its diagonal and values are not all positive")
    if not np.allclose(basis.T @ basis, np.eye(rank), rtol=0, atol=_ORTHONORMAL_TO):
        raise ValueError("its basis is not orthonormal")
    return LowRankMetric.from_factors(family, (diagonal, basis, values))


def _factor(archive: Archive, name: str, shape: tuple[int, ...]) -> Array:
    if name not in archive.headers or archive.headers[name].shape != shape:
        raise ValueError(f"it has no array {name!r} of shape {shape}")
    factor = archive[name].astype(np.float64, casting="safe")
    if not np.isfinite(factor).all():
        raise ValueError(f"{name!r} holds NaN or infinity")
    return factor
