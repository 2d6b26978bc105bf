"""A metric's root W, with Σ = W Wᵀ, as JAX arrays whose shapes are fixed before it is chosen.

A compiled sampler cannot change its shapes. So it carries room for each structure that it may be
given, and a step reads only the one in use, up to the rank in use.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kappastar.draws.fisher import base_of, is_coupled, rank_of
from kappastar.families import Blocks, ExpFamily, Family, FamilyMetric, Metric
from kappastar.families.cluster import Cluster
from kappastar.families.exp import blockwise
from kappastar.families.lowrank import with_correction
from kappastar.linalg.arrays import inverse
from kappastar.numpyro.control import when

# A correction is held in tiers, which end at these ranks. A slice of one array would be copied.
_TIERS = (16, 64, 256)
# Up to this size, a product with W as one matrix is quicker than a branch to its structure.
_MOST_UNFOLDED = 64
# Our own indices need no checks.
_SAFE: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Root(NamedTuple):
    """W = B (I + Uᵀ·diag(gains)·U), for the base B in use and the first `rank` rows of U."""

    in_use: Any
    bases: tuple[list[Any], ...]
    rank: Any
    tiers: tuple[tuple[Any, Any], ...]
    """Rows of U, and their gains."""
    plain: Any
    """W itself if it is small, and else B's diagonal if that is all of B, or ones."""


class _Slots:
    """The family's own stacks of blocks."""

    def __init__(self, family: ExpFamily) -> None:
        self.family = family

    def identity(self) -> list[Any]:
        return self.family.identity()

    def packed(self, base: FamilyMetric) -> list[Any]:
        return list(base.root)

    def unpacked(self, arrays: list[Any]) -> FamilyMetric:
        return FamilyMetric(self.family, blockwise(inverse, [W.astype(float) for W in arrays]))

    def times(self, arrays: list[Any], vector: jax.Array, transpose: bool) -> jax.Array:
        for slot, W in zip(self.family.slots, arrays, strict=True):
            part = vector.at[slot.rows]
            gathered = part.get(**_SAFE).reshape(slot.indices.shape)
            if slot.size == 1:
                product = W * gathered
            elif slot.count == 1:  # XLA's batched products are several times slower
                block, columns = W[0], jnp.squeeze(gathered)
                product = jnp.tensordot(block, columns, (0 if transpose else 1, 0))
            else:
                product = jnp.sum((W.mT if transpose else W)[..., None] * gathered[:, None], axis=2)
            vector = part.set(product.ravel(), unique_indices=True, **_SAFE)
        return vector


class _Clusters:
    """Blocks that are not known yet: for each row, its block's indices and its entries in W, Wᵀ."""

    def __init__(self, family: Cluster) -> None:
        self.shape = family.size, min(family.width, family.size)

    def identity(self) -> list[Any]:
        own, entries = np.indices(self.shape, np.int32)[0], np.zeros(self.shape)
        entries[:, 0] = 1
        return [own, entries, entries.copy()]

    def packed(self, base: FamilyMetric) -> list[Any]:
        columns, entries, transposed = self.identity()
        for slot, W in zip(base.family.slots, base.root, strict=True):
            rows = slot.indices[..., 0]
            columns[rows, : slot.size] = rows[:, None, :]
            entries[rows, : slot.size], transposed[rows, : slot.size] = W, W.mT
        return [columns, entries, transposed]

    def unpacked(self, arrays: list[Any]) -> FamilyMetric:
        columns, entries, _ = arrays
        leaders, sizes = np.unique(columns[:, 0], return_counts=True)
        blocks = [columns[leader, :size] for leader, size in zip(leaders, sizes, strict=True)]
        family = Blocks(blocks)
        root = family.stacks_of([entries[rows, : len(rows)] for rows in blocks])
        return FamilyMetric(family, blockwise(inverse, root))

    def times(self, arrays: list[Any], vector: jax.Array, transpose: bool) -> jax.Array:
        columns, entries, transposed = arrays
        W, gathered = transposed if transpose else entries, vector.at[columns].get(**_SAFE)
        return reduce(jnp.add, (W * gathered).T)


class Roots:
    """Moves members of these families between `Metric` and `Root`, and multiplies by a `Root`."""

    def __init__(self, families: Sequence[Family], dtype: Any) -> None:
        self.bases = list(dict.fromkeys(map(base_of, families)))
        self.rooms = [_room(base) for base in self.bases]
        self.size, self.dtype = families[0].size, dtype
        highest = max(map(rank_of, families))
        ends = sorted({min(end, highest) for end in (0, *_TIERS, highest)})
        self.tiers = [slice(*pair) for pair in pairwise(ends)]
        self.is_structured = np.array([is_coupled(base) for base in self.bases])
        self.is_diagonal = not (highest or self.is_structured.any())
        self.is_unfolded = self.size <= _MOST_UNFOLDED and not self.is_diagonal

    def blank(self) -> Root:
        """The identity."""
        ranks = [tier.stop - tier.start for tier in self.tiers]
        tiers = tuple((np.zeros((rank, self.size)), np.zeros(rank)) for rank in ranks)
        bases = tuple(room.identity() for room in self.rooms)
        plain = np.eye(self.size) if self.is_unfolded else np.ones(self.size)
        return self._rounded(Root(np.int32(0), bases, np.int32(0), tiers, plain))

    def packed(self, metric: Any, family: Family) -> Root:
        """`family` is the one that was asked for, such as cluster:8 where the metric has blocks."""
        in_use, root = self.bases.index(base_of(family)), self.blank()
        base, rank, plain = metric, 0, root.plain.astype(float)
        if base_of(metric.family) is not metric.family:
            _, basis, values = metric.factors
            base, rank, gains = metric.base, len(values), np.sqrt(values) - 1
            for tier, (rows, their_gains) in zip(self.tiers, root.tiers, strict=True):
                count = len(gains[tier])
                rows[:count], their_gains[:count] = basis.T[tier], gains[tier]
            if self.is_unfolded:
                plain += (basis * gains) @ basis.T
        if self.is_unfolded or not self.is_structured[in_use]:
            plain = base.unwhiten(plain)
        root.bases[in_use][:] = self.rooms[in_use].packed(base)
        found = root._replace(in_use=np.int32(in_use), rank=np.int32(rank), plain=plain)
        return self._rounded(found)

    def _rounded(self, root: Root) -> Any:
        with np.errstate(over="ignore"):  # the caller refuses what the precision cannot hold
            return jax.tree.map(lambda A: A.astype(self.dtype) if A.dtype.kind == "f" else A, root)

    def unpacked(self, root: Root) -> tuple[Metric, Family]:
        base = self.rooms[root.in_use].unpacked(root.bases[root.in_use])
        family, rank = self.bases[root.in_use], int(root.rank)
        if not rank:
            return base, family
        axes, gains = (np.concatenate(A, dtype=float)[:rank] for A in zip(*root.tiers, strict=True))
        metric = with_correction(base.family, rank).member(base, axes.T, -gains / (1 + gains))
        return metric, with_correction(family, rank)

    def times(self, root: Root, vector: jax.Array) -> Any:
        if self.is_unfolded:
            return root.plain @ vector
        return root.plain * self._structured(root, self._corrected(root, vector), transpose=False)

    def transpose_times(self, root: Root, vector: jax.Array) -> Any:
        if self.is_unfolded:
            return vector @ root.plain
        return self._corrected(root, self._structured(root, root.plain * vector, transpose=True))

    def _structured(self, root: Root, vector: jax.Array, *, transpose: bool) -> Any:
        """The product with B, unless it is diagonal."""
        products = [
            partial(self.rooms[i].times, root.bases[i], transpose=transpose)
            for i in np.flatnonzero(self.is_structured)
        ]
        if not products:
            return vector
        branch = jnp.asarray(np.cumsum(self.is_structured) - 1)[root.in_use]
        is_due = jnp.asarray(self.is_structured)[root.in_use]
        return when(is_due, partial(jax.lax.switch, branch, products), vector)

    def _corrected(self, root: Root, vector: jax.Array, number: int = 0) -> Any:
        """The product with the correction, from this tier on. The tiers are orthogonal."""

        def applied(vector: jax.Array) -> Any:
            axes, gains = root.tiers[number]
            return self._corrected(root, vector + (gains * (axes @ vector)) @ axes, number + 1)

        if number == len(self.tiers):
            return vector
        return when(root.rank > self.tiers[number].start, applied, vector)


def _room(family: Family) -> _Slots | _Clusters:
    """The arrays for a base's root, whichever member of its family that turns out to be."""
    if isinstance(family, Cluster):
        return _Clusters(family)
    assert isinstance(family, ExpFamily)
    return _Slots(family)
