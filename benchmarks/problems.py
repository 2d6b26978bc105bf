"""Generated SPD matrices of many kinds, so that no solver is tuned to one collection."""

import itertools

import numpy as np
import scipy.sparse as sp
from scipy.spatial import Delaunay, KDTree

from kappastar.io.gallery import diffusion, fibre_sheet


def second_difference(size):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size))


def grid(side, *weights):
    """The Laplacian of a square or cube, with one weight for each direction."""
    H = weights[0] * second_difference(side)
    for weight in weights[1:]:
        H = sp.kronsum(H, weight * second_difference(side))
    return sp.csr_array(H)


def rotated_anisotropy(side, ratio=100.0, angle=0.5):
    """Nine points for diffusion that is `ratio` times as fast along an oblique direction."""
    c, s = np.cos(angle), np.sin(angle)
    central = sp.diags_array([-0.5, 0.5], offsets=[-1, 1], shape=(side, side))
    mixed = -2 * (ratio - 1) * c * s * sp.kron(central, central)
    return sp.csr_array(grid(side, ratio * c * c + s * s, ratio * s * s + c * c) + mixed)


def elasticity(side, dimensions=2, poisson=0.3, contrast=100.0):
    """Linear elements on a shaken grid, of random stiffness, clamped on one face."""
    rng = np.random.default_rng(0)
    points = np.array(list(itertools.product(range(side), repeat=dimensions)), float)
    free = np.repeat(points[:, 0] > 0, dimensions)
    points += rng.uniform(-0.3, 0.3, points.shape)
    cells = Delaunay(points).simplices
    corners = np.concatenate([np.ones((*cells.shape, 1)), points[cells]], axis=2)
    volumes = abs(np.linalg.det(corners))
    cells, corners, volumes = (array[volumes > 0.1] for array in (cells, corners, volumes))
    gradients = np.linalg.inv(corners)[:, 1:]
    outer = np.einsum("eia,ejb->eaibj", gradients, gradients)
    dots = np.einsum("eka,ekb,ij->eaibj", gradients, gradients, np.eye(dimensions))
    local = 2 * poisson / (1 - 2 * poisson) * outer + outer.swapaxes(2, 4) + dots
    local *= (volumes * contrast ** rng.random(len(cells))).reshape(-1, 1, 1, 1, 1)
    unknowns = (dimensions * cells[:, :, None] + np.arange(dimensions)).reshape(len(cells), -1)
    rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
    H = sp.csr_array((local.ravel(), (rows.ravel(), columns.ravel())), (free.size, free.size))
    return H[free][:, free] + 1e-6 * sp.eye_array(free.sum())


def shifted_laplacian(size, edges, weights, shift):
    W = sp.csr_array((weights, tuple(edges.T)), (size, size))
    W = W + W.T
    return sp.csr_array(sp.diags_array(W.sum(axis=1) + shift) - W)


def geometric_graph(size, shift=1e-3):
    """Points in a square, joined to those nearby. The graph has many components."""
    rng = np.random.default_rng(0)
    edges = KDTree(rng.random((size, 2))).query_pairs((2 / size) ** 0.5, output_type="ndarray")
    return shifted_laplacian(size, edges, rng.lognormal(size=len(edges)), shift)


def power_law_graph(size, shift=1e-2):
    """A few hubs and many leaves."""
    rng = np.random.default_rng(0)
    nodes = np.tile(np.arange(1, size), 2)
    edges = np.stack([nodes, (nodes * rng.random(len(nodes)) ** 3).astype(int)], axis=1)
    return shifted_laplacian(size, edges, np.ones(len(edges)), shift)


def random_gram(size, row_entries=3):
    """AᵀA for a random sparse A with twice as many rows as columns."""
    rng = np.random.default_rng(0)
    shape, density = (2 * size, size), row_entries / size
    A = sp.random_array(shape, density=density, rng=rng, data_sampler=rng.standard_normal)
    return sp.csr_array(A.T @ A + 1e-3 * sp.eye_array(size))


def covariance(size, factors=10):
    """A sample covariance of data with a few strong factors and uneven scales."""
    rng = np.random.default_rng(0)
    data = rng.standard_normal((2 * size, factors)) @ rng.standard_normal((factors, size))
    data += rng.standard_normal(data.shape) * rng.uniform(0.3, 3, size)
    return np.cov((data * rng.lognormal(size=size)).T)


def kernel(size, noise=1e-3):
    """A Gaussian kernel plus noise: most eigenvalues crowd at the bottom."""
    points = np.random.default_rng(0).standard_normal((size, 2))
    return np.exp(-((points[:, None] - points) ** 2).sum(axis=-1)) + noise * np.eye(size)


def clustered(size, multiplicity=30, condition=1e3):
    """Random eigenvectors, and a repeated eigenvalue at each end."""
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((size, size))).Q
    values = np.pad(np.geomspace(1, condition, size - 2 * multiplicity), multiplicity, "edge")
    return (basis * values) @ basis.T


def mass(side):
    """The mass matrix of bilinear elements of random density: κ is small, and both ends dense."""
    rng = np.random.default_rng(0)
    line = np.array([[2.0, 1.0], [1.0, 2.0]])
    nodes = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    cells = nodes + np.array([0, 1, side, side + 1])
    local = rng.lognormal(size=(len(cells), 1, 1)) * np.kron(line, line)
    rows, columns = np.broadcast_arrays(cells[:, :, None], cells[:, None, :])
    return sp.csr_array((local.ravel(), (rows.ravel(), columns.ravel())))


def simplex_mass(nodes, dimensions):
    """The mass matrix of linear elements on random points. Jacobi's κ is at most dimensions + 2."""
    points = np.random.default_rng(0).random((nodes, dimensions))
    cells = Delaunay(points).simplices
    volumes = abs(np.linalg.det(points[cells[:, 1:]] - points[cells[:, :1]]))
    local = volumes[:, None, None] * (1 + np.eye(dimensions + 1))
    rows, columns = np.broadcast_arrays(cells[:, :, None], cells[:, None, :])
    return sp.csr_array((local.ravel(), (rows.ravel(), columns.ravel())))


# Name: how to build the matrix, and the families to try on it.
PROBLEMS = {
    "diffusion 100²": (lambda: diffusion(100), ["diagonal", "block:4"]),
    "Poisson 22³": (lambda: grid(22, 1, 1, 1), ["diagonal"]),
    "anisotropic 80²": (lambda: rotated_anisotropy(80), ["diagonal"]),
    "plate 50²": (lambda: grid(50, 1, 1) @ grid(50, 1, 1), ["diagonal"]),
    "elasticity 60²": (lambda: elasticity(60), ["diagonal", "block:2"]),
    "rubber 40²": (lambda: elasticity(40, poisson=0.499), ["diagonal", "block:2"]),
    "elasticity 11³": (lambda: elasticity(11, 3), ["diagonal", "block:3"]),
    "fibres 50²": (lambda: fibre_sheet(50), ["diagonal", "block:2"]),
    "mass 80²": (lambda: mass(80), ["diagonal"]),
    "geometric graph": (lambda: geometric_graph(8000), ["diagonal"]),
    "power-law graph": (lambda: power_law_graph(5000), ["diagonal"]),
    "random AᵀA": (lambda: random_gram(3000), ["diagonal", "block:3"]),
    "covariance": (lambda: covariance(600), ["diagonal", "block:5"]),
    "kernel": (lambda: kernel(600), ["diagonal"]),
    "clustered": (lambda: clustered(500), ["diagonal"]),
}
