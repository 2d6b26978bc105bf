"""Any exp(L) family as a manifold, worked in its factors."""

from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.families import ExpFamily, FamilyMetric, as_metric
from kappastar.families.exp import Stacks, Tie, blockwise, parse_exp_family, transposed
from kappastar.families.reading import stated_size
from kappastar.linalg.arrays import Array, cholesky, inverse, symmetric_part
from kappastar.linalg.labels import refuse_labels
from kappastar.linalg.scalars import whole_number
from kappastar.manifolds.base import NOISE, length
from kappastar.manifolds.matrices import (
    MatrixManifold,
    Spectral,
    at_unit_diagonal,
    check_exponent,
    log_gram_eigenpairs,
    log_slopes,
    lower_roots,
    narrow,
    nearly_symmetric,
    pencil,
    whitened_log_eigenpairs,
)


class FamilyManifold(MatrixManifold):
    """The members of an exp(L) family, with the geometry that they have among all SPD matrices.

    A point is a flat array of the entries of its factors: make one with `point`, and read one with
    `metric` or `matrix`. No geometric operation forms a d × d matrix, so accuracy is that of `SPD`
    on each factor.

    Args:
        family: A family, or a spec such as "kron:4x8".
        size: The size d of the matrices; needed with a spec that does not state it.
    """

    def __init__(self, family: ExpFamily | str, size: int | None = None) -> None:
        if size is None and (size := stated_size(family)) is None:
            raise InputError(f"this spec needs the matrix size: FamilyManifold({family!r}, d)")
        self.family = parse_exp_family(family, whole_number(size, "the matrix size"))
        self.size = self.family.size
        self.dim = self.family.dimension
        slots = self.family.slots
        ends = [0, *accumulate(slot.count * slot.size**2 for slot in slots)]
        self._pieces = [
            (slice(*span), (slot.count, slot.size, slot.size))
            for slot, span in zip(slots, pairwise(ends), strict=True)
        ]
        self.shape = (ends[-1],)
        # Repeating a block c times stretches its lengths by √c, which divides its curvature by c.
        self.curvature = min((-0.5 / slot.copies for slot in slots if slot.size > 1), default=0.0)
        self.constant_curvature = self.curvature == 0
        self._mirrors = [self._mirror(tie) for tie in self.family.layout.ties]
        self._free = np.setdiff1d(np.arange(self.family.storage), [i for i, _ in self._mirrors])

    @property
    def origin(self) -> Array:
        return flattened(self.family.identity())

    def exp(self, x: Array, v: Array) -> Array:
        return self._function_at(x, v, _eigenframes, _checked_exp)

    def log(self, x: Array, y: Array) -> Array:
        return self._function_at(x, y, _log_eigenframes, np.asarray)

    def geodesic(self, x: Array, y: Array, t: float) -> Array:
        return self._function_at(x, y, _log_eigenframes, lambda logs: np.exp(t * logs))

    def exp_each(self, xs: Array, vs: Array) -> Array:
        return self.exp(xs, vs)

    def geodesic_each(self, xs: Array, y: Array, ts: Array) -> Array:
        times = ts[:, None, None]
        return self._function_at(xs, y, _log_eigenframes, lambda logs: np.exp(times * logs))

    def dist(self, x: Array, y: Array) -> float:
        logs = [_log_eigenframes(A, G)[0] for A, G in self._pairs(y, x)]
        return self.family.norm([log[..., None] * np.eye(log.shape[-1]) for log in logs])

    def inner(self, x: Array, u: Array, v: Array) -> float:
        roots = self._roots(x)
        return self.family.inner(self._whitened(roots, u), self._whitened(roots, v))

    def norm(self, x: Array, v: Array) -> float:
        return self.family.norm(self._whitened(self._roots(x), v))

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        return self._carried(x, y, v, lambda _: 1.0)

    def coordinates(self, x: Array, v: Array) -> Array:
        return self._reflected(self.family.pack(self._whitened(self._roots(x), v)))[self._free]

    def tangent(self, x: Array, coordinates: Array) -> Array:
        packed = np.zeros(self.family.storage)
        packed[self._free] = coordinates
        return coloured(self._roots(x), self.family.unpack(self._reflected(packed)))

    def pairing_gradient(self, x: Array, g: Array, z: Array) -> Array:
        return self._carried(x, z, g, log_slopes)

    def matrix(self, x: Array) -> Array:
        return self.family.toarray(self._stacks(x))

    def metric(self, x: Array) -> FamilyMetric:
        return FamilyMetric(self.family, blockwise(_triangular_inverse, self._roots(x)))

    def point(self, G: Any) -> Array:
        refuse_labels(G, "the metric")
        return self.check_point(flattened(as_metric(self.family, G).stacks))

    def riemannian_gradient(self, x: Array, gradient: Array) -> Array:
        refuse_labels(gradient, "the gradient")
        roots = self._roots(x)
        whitened = self.family.congruence(transposed(roots), symmetric_part(np.asarray(gradient)))
        return coloured(roots, self.family.project(whitened))

    def spectral_gradient(self, x: Array, vectors: Array, weights: Array) -> Array:
        roots = self._roots(x)
        whitened = self.family.apply(transposed(roots), vectors)
        return coloured(roots, self.family.project_outer(whitened * -weights, whitened))

    def log_eigenvalues_each(self, xs: Array, H: Array) -> Array:
        frames = self._dense_frames(self._roots(xs))
        values = np.linalg.eigvalsh(frames @ H @ frames.mT)
        return np.log(values) if narrow(values) else whitened_log_eigenpairs(frames, H)[0]

    def spectral_slopes(self, xs: Array, H: Array, function: Spectral) -> tuple[Array, ...]:
        roots = self._roots(xs)
        logs, vectors = whitened_log_eigenpairs(self._dense_frames(roots), H)
        values, weights = function(logs)
        slopes = map(self.family.project_outer, vectors * -weights[:, None], vectors)
        whitened = [np.array(stack) for stack in zip(*slopes, strict=True)]
        # A projection is balanced, so its slots are orthogonal.
        pairs = zip(self.family.slots, whitened, strict=True)
        squares = sum(slot.copies * (Z * Z).sum(axis=(1, 2, 3)) for slot, Z in pairs)
        return values, coloured(roots, whitened), np.sqrt(squares)

    def check_point(self, x: ArrayLike, name: str = "the point") -> Array:
        given = super().check_point(x, f"{name} (make it with space.point)")
        self._check_symmetric(blockwise(at_unit_diagonal, self._stacks(given)), 0, name)
        stacks = blockwise(symmetric_part, self._stacks(given))
        try:
            roots = blockwise(cholesky, stacks)
        except np.linalg.LinAlgError:
            raise InputError(f"a factor of {name} is not positive definite; add damping") from None
        # A ⊗ B = cA ⊗ B/c. With det B = 1, equal matrices have equal arrays.
        logs = [2 * np.log(np.diagonal(W, 0, 1, 2))[..., None] * np.eye(W.shape[1]) for W in roots]
        moved = blockwise(np.subtract, self.family.balance(logs), logs)
        return flattened([G * np.exp(log[0, 0, 0]) for G, log in zip(stacks, moved, strict=True)])

    def check_tangent(self, x: Array, v: ArrayLike, name: str = "the vector") -> Array:
        stacks = self._stacks(super().check_tangent(x, v, name))
        self._check_symmetric(stacks, NOISE * length(x), name)
        return flattened(blockwise(symmetric_part, stacks))

    def __repr__(self) -> str:
        return f"FamilyManifold({self.family.spec!r}, {self.size})"

    def _stacks(self, flat: Array) -> Stacks:
        return [flat[..., span].reshape(flat.shape[:-1] + shape) for span, shape in self._pieces]

    def _dense_frames(self, roots: Stacks) -> Array:
        """The d × d matrices T with TGTᵀ = I, for a batch of points."""
        return self._whiten_each(roots, np.eye(self.size))

    def _whiten_each(self, roots: Stacks, X: Array) -> Array:
        """TX for a batch of points."""
        products = np.tile(X, (len(roots[0]), 1, 1))
        for slot, root in zip(self.family.slots, roots, strict=True):
            gathered = products[:, slot.rows].reshape(*root.shape[:-1], -1)
            solved = _triangular_solve(root, gathered)
            products[:, slot.rows] = solved.reshape(len(products), -1, X.shape[1])
        return products

    def _check_symmetric(self, stacks: Stacks, allowance: float, name: str) -> None:
        if not all(nearly_symmetric(stack, allowance) for stack in stacks):
            raise InputError(f"a factor of {name} is not symmetric, as {self!r} needs")

    def _roots(self, x: Array) -> Stacks:
        return blockwise(lower_roots, self._stacks(x))

    def _whitened(self, roots: Stacks, flat: Array) -> Stacks:
        return blockwise(_congruence, blockwise(_triangular_inverse, roots), self._stacks(flat))

    def _pairs(self, first: Array, second: Array) -> Iterator[tuple[Array, Array]]:
        return zip(self._stacks(first), self._stacks(second), strict=True)

    def _carried(self, x: Array, y: Array, v: Array, damping: Callable[[Array], Any]) -> Array:
        """v transported to y, with its entries in the common eigenframe of x and y damped."""
        frames, entries = [], []
        for (Y, G), V in zip(self._pairs(y, x), self._stacks(v), strict=True):
            logs, frame = _log_eigenframes(Y, G)
            entries.append(damping(logs) * _congruence(inverse(frame), V))
            frames.append(frame * np.exp(logs / 2)[..., None, :])
        return coloured(frames, entries)

    def _function_at(
        self,
        x: Array,
        flat: Array,
        decompose: Callable[[Array, Array], tuple[Array, Array]],
        function: Callable[[Array], Array],
    ) -> Array:
        """F f(Λ) Fᵀ for each factor A of `flat`, where A = FΛFᵀ and the factor of x is FFᵀ."""
        parts = (decompose(A, G) for A, G in self._pairs(flat, x))
        return flattened([symmetric_part((F * function(v)[..., None, :]) @ F.mT) for v, F in parts])

    def _mirror(self, tie: Tie) -> tuple[int, Array]:
        """An axis, and the normal of the mirror that puts a tie's unused direction on that axis."""
        pieces = []
        for i, slot in enumerate(self.family.slots):
            weight = np.sqrt(slot.copies) * (i in tie.follower)
            pieces.append(np.tile(weight * np.equal(*np.triu_indices(slot.size)), slot.count))
        normal = np.concatenate(pieces)
        axis = int(normal.argmax())
        normal[axis] += length(normal)
        return axis, normal / length(normal)

    def _reflected(self, packed: Array) -> Array:
        for _, normal in self._mirrors:
            packed = packed - 2 * (normal @ packed) * normal
        return packed


def flattened(stacks: Stacks) -> Array:
    return np.concatenate([stack.reshape(*stack.shape[:-3], -1) for stack in stacks], axis=-1)


def _congruence(T: Array, A: Array) -> Array:
    return T * A * T if A.shape[-1] == 1 else symmetric_part(T @ A @ T.mT)


def coloured(roots: Stacks, whitened: Stacks) -> Array:
    return flattened(blockwise(_congruence, roots, whitened))


def _checked_exp(values: Array) -> Array:
    check_exponent(np.abs(values).max())
    return np.exp(values)


def _eigenframes(A: Array, G: Array) -> tuple[Array, Array]:
    """Λ and F with A = FΛFᵀ and G = FFᵀ, for each block of the stacks."""
    if G.shape[:-2] == (1,):
        values, vectors = pencil(A[0], G[0])
        return values[None], G @ vectors
    root = lower_roots(G)
    if A.shape[-1] == 1:
        return (A / G)[..., 0], root
    values, vectors = np.linalg.eigh(_congruence(_triangular_inverse(root), A))
    return values, root @ vectors


def _log_eigenframes(A: Array, G: Array) -> tuple[Array, Array]:
    """log Λ and F, for positive definite A."""
    values, frames = _eigenframes(A, G)
    if narrow(values):
        return np.log(values), frames
    root = lower_roots(G)
    logs, vectors = log_gram_eigenpairs(_triangular_inverse(root) @ lower_roots(A))
    return logs, root @ vectors


def _triangular_inverse(root: Array) -> Array:
    # On an upper triangle LAPACK does not pivot, so the result is as good for any scaling.
    return inverse(root.mT).mT


def _triangular_solve(root: Array, B: Array) -> Array:
    if B.shape[-1] >= root.shape[-1]:
        return _triangular_inverse(root) @ B
    # Reversed, the triangle is an upper one.
    return np.asarray(np.linalg.solve(root[..., ::-1, ::-1], B[..., ::-1, :]))[..., ::-1, :]
