"""The curvature of a model's loss, as a SciPy operator or a dense matrix."""

import warnings
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator
from torch import Tensor, nn

from kappastar.errors import InputError
from kappastar.linalg.arrays import Apply, Array, Mask, symmetric_part
from kappastar.linalg.operator import SymmetricOperator
from kappastar.linalg.scalars import at_least
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.runtime.memory import require_memory
from kappastar.torch.isolation import differentiating
from kappastar.torch.loss import LossFunction, MeanLoss, ParameterKey, Pass
from kappastar.torch.products import (
    KINDS,
    check_curved_loss,
    check_second_derivatives,
    noise_like,
    pullback,
)

# Forming the matrix takes one product for each weight. Past this size the matrix-free solvers
# need fewer than that, and a dense proof takes minutes.
DENSE_LIMIT = 2048
# Columns go through the graph together, as many as keep the temporaries near the cache's size.
_BLOCK_BYTES = 2**25
# Forming a matrix looks at its pace this many times. The first part includes PyTorch's warm-up.
_PACE_CHECKS = 16
# A derivative this far below the largest is what rounding leaves of terms that cancel.
_CANCELLED = 1e-13


def curvature(
    model: nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Any],
    parameters: ParameterKey | Iterable[ParameterKey],
    *,
    kind: str = "gauss-newton",
    damping: float = 1e-3,
    dense: bool | None = None,
    seed: int = 0,
) -> Array | LinearOperator:
    """The curvature of the mean loss in one parameter, or in several together, plus damping · I.

    `kind` is "gauss-newton", "hessian" or "empirical-fisher". Parameters flatten row-major, in
    the order given. The result is an array up to 2,048 weights and an operator beyond, unless
    `dense` says which. It is computed in float64 and evaluation mode, on copies of the weights.
    """
    check_curvature(kind, damping)
    loss = MeanLoss(model, loss_fn, batches, seed)
    operator = Curvature.of(loss, loss.names_of(parameters), kind)
    dense = operator.shape[0] <= DENSE_LIMIT if dense is None else dense
    return damped(operator.toarray() if dense else operator, damping)


def check_curvature(kind: str, damping: float) -> None:
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(f"{kind!r} is not a kind of curvature. Use one of {', '.join(KINDS)}")
    at_least(damping, "the damping")


class Curvature(LinearOperator):  # type: ignore[misc]
    """Undamped curvature. It holds its own graphs, so later training does not change it."""

    def __init__(self, passes: Sequence[Pass], variables: Sequence[Tensor], kind: str) -> None:
        self.cutoff = Budget()
        """Once it has expired, a product raises `OutOfTime`."""
        self._passes = passes
        self._variables = variables
        self._sizes = [variable.numel() for variable in variables]
        size = sum(self._sizes)
        super().__init__(np.float64, (size, size))
        outputs = sum(output.numel() for run in passes for output in run.outputs)
        examples = sum(run.size for run in passes)
        self.rank_limit = {"hessian": size, "gauss-newton": outputs}.get(kind, examples)
        with differentiating():
            check_second_derivatives(passes[0], variables)
            if kind != "empirical-fisher":
                check_curved_loss(passes, kind)
            self._products = [(run.share, KINDS[kind](run, variables)) for run in passes]
        column_bytes = 8 * size + max(run.graph_bytes for run in passes)
        self._block = max(1, _BLOCK_BYTES // column_bytes)

    @classmethod
    def of(cls, loss: MeanLoss, names: Sequence[str], kind: str) -> "Curvature":
        variables = loss.variables(names)
        return cls(loss.passes(variables), list(variables.values()), kind)

    def toarray(self, budget: Budget | None = None) -> Array:
        """It raises `OutOfTime` as soon as its pace shows that it would overrun the budget."""
        size, budget = self.shape[0], budget or Budget()
        require_memory(
            32.0 * size**2, f"the dense curvature of {size:,} weights", "Use dense=False"
        )
        H, step = np.eye(size), max(self._block, size // _PACE_CHECKS)
        for first in range(0, size, step):
            if budget.seconds * size > budget.time_limit * first > 0:
                raise OutOfTime
            H[first : first + step] = self._matmat(H[first : first + step].T).T
        return symmetric_part(H)

    def gradient(self) -> Array:
        """That of the mean loss, at the same weights."""
        with differentiating():
            slopes = (
                pullback([run.loss], self._variables)([run.loss.new_tensor(run.share)])
                for run in self._passes
            )
            return reduce(torch.add, map(_flat, slopes)).cpu().numpy()

    def unused(self) -> Mask:
        """The weights on which no output of any batch depends, so that they get no gradient."""
        used = np.zeros(self.shape[0], bool)
        with differentiating():
            for run in self._passes:
                gradient = pullback(run.outputs, self._variables)(noise_like(run.outputs))
                sizes = _flat(gradient).abs().cpu().numpy()
                used |= sizes > _CANCELLED * sizes.max()
        return ~used

    def _adjoint(self) -> "Curvature":
        return self

    def _matmat(self, X: Array) -> Array:
        with differentiating(), warnings.catch_warnings():
            vectors = torch.from_numpy(np.array(X.T, np.float64, order="C"))
            vectors = vectors.to(self._variables[0].device)
            # Operations that vmap cannot batch fall back on a loop, and warn that it is slower.
            warnings.filterwarnings("ignore", "There is a performance drop")
            for block in torch.split(vectors, self._block):
                self.cutoff.check()
                block[:] = (
                    self._times(block[0]) if len(block) == 1 else torch.vmap(self._times)(block)
                )
        if not vectors.isfinite().all():
            raise InputError("the curvature holds NaN or infinity. Check the data and the weights")
        return vectors.cpu().numpy().T

    def _times(self, vector: Tensor) -> Tensor:
        pairs = zip(torch.split(vector, self._sizes), self._variables, strict=True)
        pieces = [piece.view(variable.shape) for piece, variable in pairs]
        images = (share * _flat(product(pieces)) for share, product in self._products)
        return sum(images, next(images))


def damped(H: Array | LinearOperator, damping: float) -> Array | LinearOperator:
    if isinstance(H, np.ndarray):
        return H + damping * np.eye(len(H))
    return SymmetricOperator(H.shape[0], lambda X: H @ X + damping * X)


def restricted(apply: Apply, kept: Mask) -> LinearOperator:
    """The principal submatrix on the kept weights."""
    indices = np.flatnonzero(kept)

    def on_kept(X: Array) -> Array:
        padded = np.zeros((len(kept), *X.shape[1:]))
        padded[indices] = X
        return apply(padded)[indices]

    return SymmetricOperator(len(indices), apply if kept.all() else on_kept)


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    flattened = [tensor.reshape(-1) for tensor in tensors]
    return flattened[0] if len(flattened) == 1 else torch.cat(flattened)
