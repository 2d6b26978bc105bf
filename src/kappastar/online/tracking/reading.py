"""Reading a stream's items: as dense matrices H or, for the likelihood, as factors X of XXᵀ."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.labels import Labels
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.remedies import NotDefiniteError
from kappastar.linalg.validation import real_entries
from kappastar.manifolds.matrices import WIDE, at_unit_diagonal, lower_root, nearly_symmetric
from kappastar.online.tracking.alignment import (
    column_labels,
    square_with_labels,
    stream_labels,
    stream_order,
)
from kappastar.online.tracking.tables import numbers

# Each round solves dozens of dense eigenproblems; at this size that takes about a minute.
MAX_SIZE = 2000
# The squared norm of a gradient holds the fourth power of a ratio of two entries, which must fit in
# a double. Larger entries are refused, and smaller ones count as zero.
LOUDEST, QUIETEST = 1e30, 1e-30
# A pass over a stored stream holds about this many entries at a time: 32 MB.
CHUNK_ENTRIES = 2**22


@dataclass(frozen=True)
class StreamReader:
    """How a stream's items are given, by the options of a `Tracker`.

    Attributes:
        labels: Those of the unknowns, in the order that `read` puts them in.
    """

    likelihood: bool
    covariances: bool
    gram: bool
    triangle: bool
    shift: float
    labels: Labels | None = None

    @property
    def takes_observations(self) -> bool:
        """Whether an item is one observation, or a batch with one to a row, and not a matrix."""
        return self.likelihood and not (self.covariances or self.gram or self.triangle)

    def read(self, item: Any, size: int | None, has_order: bool) -> tuple[Array, Self]:
        """The item as a validated array of its own, and the reader that knows any new labels.

        The array has a row for each unknown. `has_order` is as for `stream_labels`.
        """
        if self.takes_observations or self.gram:
            given = column_labels(item)
        else:
            item, given = square_with_labels(item)
        labels = stream_labels(self.labels, given, has_order)
        order = stream_order(labels, given)
        if self.takes_observations:
            rows = _observations(item, size)
            data = _in_range(rows.T if order is None else rows.T[order]) / math.sqrt(len(rows))
        else:
            H = self._matrix(item, size)
            # The user may fill the same array again, and the first rounds may be replayed.
            H = H.copy() if order is None else H[np.ix_(order, order)]
            data = _in_range(lower_root(H)) if self.likelihood else H
        return data, self if labels is self.labels else replace(self, labels=labels)

    def chunks(self, stream: Sequence[Any]) -> Iterator[tuple[int, Array]]:
        """A stream that has passed `read`, in runs of rounds: how many, and their data.

        That is a stack of the matrices, or one factor whose likelihood is the mean of theirs.
        """
        is_stack = isinstance(stream, np.ndarray) and stream.ndim == 3
        if is_stack and not (self.likelihood or self.gram or self.triangle):
            length = max(1, CHUNK_ENTRIES // stream[0].size)
            for start in range(0, len(stream), length):
                stack = symmetric_part(np.asarray(stream[start : start + length], np.float64))
                yield len(stack), stack + self.shift * np.eye(stack.shape[-1])
            return
        run, entries = [], 0
        for t, item in enumerate(stream, 1):
            run.append(self.read(item, None, has_order=True)[0])
            entries += run[-1].size
            if entries + run[-1].size > CHUNK_ENTRIES or t == len(stream):
                data = np.hstack(run) / math.sqrt(len(run)) if self.likelihood else np.array(run)
                yield len(run), data
                run, entries = [], 0

    def _matrix(self, item: Any, size: int | None) -> Array:
        if _is_vector(item):
            raise InputError(
                f"this is a vector, not a matrix. {self._for_observations}. For a diagonal matrix, "
                "give its numpy.diag"
            )
        try:
            described = described_matrix(
                item, shift=self.shift, gram=self.gram, triangle=self.triangle
            )
        except InputError as error:
            # Sound entries that make no symmetric matrix could be a batch.
            if _is_table(item):
                raise InputError(f"{error}. {self._for_observations}") from None
            raise
        check_trackable(described.size)
        if size not in (None, described.size):
            raise InputError(
                f"the matrix has size {described.size}, but the stream has size {size}"
            )
        H = described.toarray()
        # The full check of definiteness costs a third of a small round, and most need only this.
        if described.is_operator or lapack.dpotrf(H - np.diag(WIDE * H.diagonal()))[1]:
            try:
                described.check_definite()
            except NotDefiniteError as error:
                raise InputError(error.without_null_space) from None
        return H

    @property
    def _for_observations(self) -> str:
        if self.likelihood:
            return "If the stream holds observations, leave out covariances, gram and triangle"
        return 'If the stream holds observations, say loss="likelihood" (--loss likelihood)'


def check_trackable(size: int) -> None:
    if size > MAX_SIZE:
        raise InputError(
            f"tracking works on dense matrices of size up to {MAX_SIZE:,}, not {size:,}. "
            "Track diagonal blocks of the matrix apart"
        )


def _is_vector(item: Any) -> bool:
    """Whether it is one observation, in any of the forms that the likelihood takes."""
    if isinstance(item, list | tuple):
        return bool(item) and all(map(np.isscalar, item))
    if isinstance(item, Mapping | Real | np.void):
        return True
    return (hasattr(item, "__array__") or hasattr(item, "ndim")) and np.ndim(item) == 1


def _is_table(item: Any) -> bool:
    try:
        real_entries(item)
    except InputError:
        return False
    return True


def _observations(item: Any, size: int | None) -> Array:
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
    return rows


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
