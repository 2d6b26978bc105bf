"""Blocks read from H: the unknowns that are most strongly coupled share a block."""

from typing import Any

import numpy as np

from kappastar.families.cluster.fit import block_labels
from kappastar.families.entries import readable_entries
from kappastar.families.exp.simple import Blocks
from kappastar.families.family import Metric, Numbered
from kappastar.linalg.arrays import Indices
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget


class Cluster(Numbered):
    """Blocks of at most `width` unknowns, yet to be chosen. `on` makes it a `Blocks`."""

    kind = "cluster"
    examples = ("cluster:16",)
    width_means = "the size of its largest block"
    is_searched = True
    has_lower_bound = True

    @property
    def storage(self) -> int:
        full, rest = divmod(self.size, self.width)
        return (full * self.width * (self.width + 1) + rest * (rest + 1)) // 2

    @property
    def matrix_entries(self) -> int:
        return self.storage

    def on(self, matrix: SPDMatrix) -> Blocks:
        self.check_fits()
        return clustered_blocks(readable_entries(matrix, self), self.width)

    def fit(self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None) -> Metric:
        return self.on(matrix).fit(matrix, seed, budget)


class _Clustered(Blocks):
    """Ordinary blocks, which go by the short name that they were asked for by."""

    def __init__(self, labels: Indices, width: int) -> None:
        super().__init__(np.bincount(labels))
        if (np.diff(labels) < 0).any():
            self.order = np.argsort(labels, kind="stable")
        self._width = width

    @property
    def name(self) -> str:
        return f"cluster:{self._width}"

    @property
    def noun(self) -> str:
        return f"metric on the blocks of {self.name}"


def clustered_blocks(H: Any, width: int) -> Blocks:
    """Blocks of at most `width` unknowns, for a dense or CSR symmetric H with a positive diagonal.

    H need not be definite.
    """
    return _Clustered(block_labels(H, width), width)
