"""The user's own metrics and preconditioners, checked before any long work begins."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.best import Best
from kappastar.comparison.rows import Row
from kappastar.errors import InputError
from kappastar.families import Diagonal, ExpFamily, Family, Metric, as_metric
from kappastar.linalg.factor import factorise
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.preconditioner import LOOKS_INVERTED, as_preconditioner, looks_inverted
from kappastar.linalg.validation import diagonal_if_vector, shape_of, symmetric_entries
from kappastar.solving.choice import Choice


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    preconditioner: LinearOperator
    given: Any = None
    """G as the user gave it; None if they gave only its inverse."""
    metric: Metric | None = None
    """G in factors, where it lies in a family."""
    storage: int | None = None
    warning: str | None = None


def checked_candidates(given: Any, H: SPDMatrix, families: Sequence[Family]) -> list[Candidate]:
    if given is None:
        return []
    if not isinstance(given, Mapping):
        raise InputError('give the candidates by name, as in candidates={"amg": M}')
    for value in given.values():
        H.check_order(value)
    candidates = (_candidate(str(name), value, H.size, families) for name, value in given.items())
    return [
        replace(candidate, warning=LOOKS_INVERTED) if _looks_inverted(candidate, H) else candidate
        for candidate in candidates
    ]


def _looks_inverted(candidate: Candidate, H: SPDMatrix) -> bool:
    has_entries = hasattr(candidate.given, "diagonal")
    return has_entries and looks_inverted(candidate.given.diagonal(), H.diagonal)


def _candidate(name: str, value: Any, size: int, families: Sequence[Family]) -> Candidate:
    label = f"the candidate {name!r}"
    if isinstance(value, Best | Choice):
        value = value.metric
    elif isinstance(value, Row):
        value = value.preconditioner or value
    if isinstance(value, Metric):
        _check_shape(value.shape, size, label)
        return Candidate(name, value.aspreconditioner(), value, value, value.storage)
    if operator := as_preconditioner(value, size, label):
        return Candidate(name, operator)

    value = diagonal_if_vector(value, label, size)
    _check_shape(shape_of(value, label), size, label)
    entries = symmetric_entries(value, label)
    if metric := _as_member(entries, families):
        return Candidate(name, metric.aspreconditioner(), entries, metric, metric.family.storage)
    nonzeros = int((entries != 0).sum())
    return Candidate(name, _inverse(entries, label), entries, None, (nonzeros + size) // 2)


def _check_shape(shape: tuple[int, ...], size: int, label: str) -> None:
    if shape != (size, size):
        raise InputError(
            f"{label} has shape {shape}, but the matrix is {size} × {size}. Give a metric G of "
            "that size, its diagonal, or a LinearOperator that applies G⁻¹"
        )


def _as_member(entries: Any, families: Sequence[Family]) -> Metric | None:
    """G in the factors of a compared family, so that it is stored and timed as its rivals are."""
    is_sparse = scipy.sparse.issparse(entries)
    # Only in an exp(L) family can a member be recognised by its entries.
    known = [family for family in families if isinstance(family, ExpFamily)]
    for family in sorted([Diagonal(entries.shape[0]), *known], key=lambda f: f.storage):
        # Testing a sparse G must not fill it in.
        if not is_sparse or (family.is_linear and family.storage <= entries.nnz):
            with suppress(InputError):
                return as_metric(family, entries)
    return None


def _inverse(entries: Any, label: str) -> LinearOperator:
    try:
        solve = factorise(entries)
    except np.linalg.LinAlgError:
        raise InputError(f"{label} is not positive definite; add damping to it") from None
    if solve is None:
        raise InputError(
            f"{label} is too large to factor. Give a LinearOperator that applies its inverse"
        )
    return LinearOperator(entries.shape, solve, dtype=np.float64)
