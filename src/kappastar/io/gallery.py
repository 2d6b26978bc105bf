"""Built-in problems. Each is generated, and the same for the same arguments."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import at_least, whole_number

__all__ = ["diffusion", "example", "fibre_sheet", "inclusions", "softmax_hessian"]


def example() -> sp.csr_array:
    """The matrix that `kappastar compare` works on when given no file: `fibre_sheet(8)`."""
    return fibre_sheet(8)


def fibre_sheet(side: int, *, anisotropy: float = 1000.0, seed: int = 0) -> sp.csr_array:
    """The stiffness of a square sheet of side × side nodes, each held by a stiff fibre.

    Nodes move in the plane, so unknowns come in pairs (x, y). Springs of uneven strength join
    each node to its neighbours and to the frame. Its fibre points in a random direction and is
    about `anisotropy` times as stiff. No diagonal scaling can follow the fibres; `block:2` can.
    """
    whole_number(side, "side")
    at_least(anisotropy, "anisotropy", 1)
    rng = np.random.default_rng(seed)
    nodes = side * side
    angles = rng.uniform(0, np.pi, nodes)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    stiffness = anisotropy * rng.uniform(0.5, 1.5, nodes)
    blocks = stiffness[:, None, None] * (directions[:, :, None] * directions[:, None, :])
    fibres = sp.bsr_array((blocks, np.arange(nodes), np.arange(nodes + 1)))
    springs = sp.kron(diffusion(side, contrast=10.0, seed=seed), sp.eye_array(2))
    return sp.csr_array(springs + fibres)


def diffusion(side: int, *, contrast: float = 1e4, seed: int = 0) -> sp.csr_array:
    """−∇·(a∇u) on the unit square with u = 0 on its edge: five points, side² unknowns.

    The coefficient a is a smooth random field between 1 and `contrast`. It depends on the seed
    and not on `side`, so a larger side refines the same problem.
    """
    whole_number(side, "side")
    at_least(contrast, "contrast", 1)
    coefficient = contrast ** _smooth_field(side + 2, np.random.default_rng(seed))
    return _five_points(coefficient, lambda a, b: np.sqrt(a * b))


def inclusions(side: int, *, count: int = 4, contrast: float = 1e5) -> sp.csr_array:
    """Diffusion on side² points around count² squares that conduct `contrast` times as well.

    Each square brings one tiny eigenvalue that no scaling mends, but a low-rank correction does.
    """
    whole_number(side, "side")
    whole_number(count, "count")
    at_least(contrast, "contrast", 1)
    inside = abs(np.linspace(0, count, side + 2) % 1 - 0.5) < 0.25
    return _five_points(np.where(np.outer(inside, inside), contrast, 1.0), np.minimum)


def softmax_hessian(
    classes: int = 4, features: int = 12, *, damping: float = 1e-3, seed: int = 0
) -> Array:
    """The Hessian of softmax regression on correlated Gaussian data, plus damping·I.

    It is the mean of (diag p − ppᵀ) ⊗ xxᵀ over the samples x, with class probabilities p: near
    to `kron:{classes}x{features}`, but not in it.
    """
    whole_number(classes, "classes")
    whole_number(features, "features")
    if not 0 < damping < np.inf:
        raise InputError(f"damping must be positive, or the Hessian is singular; got {damping}.")
    rng = np.random.default_rng(seed)
    samples = 20 * features
    rotation = np.linalg.qr(rng.standard_normal((features, features)))[0]
    X = (rng.standard_normal((samples, features)) * np.geomspace(3, 0.1, features)) @ rotation
    logits = X @ rng.standard_normal((features, classes))
    p = np.exp(logits - logits.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    outputs = p[:, :, None] * (np.eye(classes) - p[:, None, :])
    size = classes * features
    H = np.einsum("nab,ni,nj->aibj", outputs, X, X, optimize=True).reshape(size, size) / samples
    return (H + H.T) / 2 + damping * np.eye(size)


def _five_points(coefficient: Array, mean: Callable[[Array, Array], Array]) -> sp.csr_array:
    """The stencil inside a grid of coefficients, with this mean of two on each edge."""
    side = len(coefficient) - 2
    down = mean(coefficient[:-1, 1:-1], coefficient[1:, 1:-1])
    across = mean(coefficient[1:-1, :-1], coefficient[1:-1, 1:])
    diagonal = (down[:-1] + down[1:] + across[:, :-1] + across[:, 1:]).ravel()
    if side == 1:
        return sp.csr_array(diagonal[:, None])
    below = -down[1:-1].ravel()
    # The last node of a grid row is no neighbour of the first node of the next.
    beside = -np.pad(across[:, 1:-1], ((0, 0), (0, 1))).ravel()[:-1]
    bands = [below, beside, diagonal, beside, below]
    return sp.diags_array(bands, offsets=[-side, -1, 0, 1, side], format="csr")


def _smooth_field(points: int, rng: np.random.Generator) -> Array:
    """Values in (0, 1) on a points × points grid: a squashed sum of a few cosine waves."""
    waves = 6
    cosines = np.cos(np.pi * np.outer(np.linspace(0, 1, points), np.arange(1, waves + 1)))
    field = cosines @ rng.standard_normal((waves, waves)) @ cosines.T
    return (1 + np.tanh(2 * field / waves)) / 2
