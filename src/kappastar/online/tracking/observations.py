"""Reading a stream for the likelihood. Each item becomes a factor X of its second moment XXᵀ."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.manifolds.labels import Labels
from kappastar.manifolds.matrices import at_unit_diagonal, lower_root, nearly_symmetric
from kappastar.online.tracking.alignment import column_labels, stream_order
from kappastar.online.tracking.matrices import MatrixReader
from kappastar.online.tracking.tables import numbers

# The squared norm of a gradient holds the fourth power of a ratio of two entries, which must fit in
# a double. Larger entries are refused, and smaller ones count as zero.
LOUDEST, QUIETEST = 1e30, 1e-30


@dataclass(frozen=True)
class ObservationReader:
    """An item is one observation, or a batch with one to a row."""

    labels: Labels | None = None

    def labels_of(self, item: Any) -> Labels | None:
        return column_labels(item)

    def labelled(self, labels: Labels | None) -> Self:
        return replace(self, labels=labels)

    def read(self, item: Any, size: int | None = None) -> Array:
        order = stream_order(self.labels, column_labels(item))
        rows = np.atleast_2d(given := numbers(item, "the observation"))
        if rows.ndim > 2 or rows.size == 0 or size not in (None, rows.shape[1]):
            raise InputError(
                f"the observation has shape {given.shape}. Give a vector of length "
                f"{size or 'd'}, or a batch with one to a row. Flatten an image with ravel()"
            )
        if _looks_like_covariance(rows):
            raise InputError(
                "this is a symmetric matrix, but the likelihood takes a batch with an observation "
                "to a row. If the stream holds covariances, say covariances=True (--covariances)"
            )
        return _in_range(rows.T if order is None else rows.T[order]) / math.sqrt(len(rows))


@dataclass(frozen=True)
class CovarianceReader:
    """An item is the mean of xxᵀ over a batch."""

    matrices: MatrixReader

    @property
    def labels(self) -> Labels | None:
        return self.matrices.labels

    def labels_of(self, item: Any) -> Labels | None:
        return self.matrices.labels_of(item)

    def labelled(self, labels: Labels | None) -> Self:
        return replace(self, matrices=self.matrices.labelled(labels))

    def read(self, item: Any, size: int | None = None) -> Array:
        return _in_range(lower_root(self.matrices.read(item, size)))


def _looks_like_covariance(rows: Array) -> bool:
    """Whether it is symmetric with a positive diagonal. A diagonal matrix is a plausible batch."""
    if len(rows) != rows.shape[1] or not np.triu(rows, 1).any() or rows.diagonal().min() <= 0:
        return False
    # A batch of one observation, repeated, can be symmetric.
    return nearly_symmetric(at_unit_diagonal(rows)) and not (rows == rows[0]).all()


def _in_range(X: Array) -> Array:
    sizes = abs(X)
    if sizes.max() > LOUDEST:
        raise InputError(
            f"the observation holds {sizes.max():.3g}, and the limit is {LOUDEST:g}. "
            "If that marks a missing value, skip the observation; otherwise change the units"
        )
    return np.where(sizes < QUIETEST, 0.0, X)
