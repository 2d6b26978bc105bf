"""Large generated systems for `solve`. Each function gives H, and any coordinates of its nodes."""

from itertools import combinations, product

import numpy as np
import problems
import scipy.sparse as sp
import systems
from scipy import ndimage
from scipy.spatial import Delaunay


def cells(conductivity, weights=(1, 1, 1)):
    """Finite volumes with harmonic means on the faces, held at zero on one side."""
    index, parts = np.arange(conductivity.size).reshape(conductivity.shape), []
    for axis in range(conductivity.ndim):
        own, k = np.moveaxis(index, axis, 0), np.moveaxis(conductivity, axis, 0)
        face = 2 * weights[axis] / (1 / k[1:] + 1 / k[:-1])
        parts.append((np.stack([own[1:].ravel(), own[:-1].ravel()], axis=1), face.ravel()))
    held = np.zeros(conductivity.shape)
    held[0] = 2 * conductivity[0]
    edges, faces = map(np.concatenate, zip(*parts, strict=True))
    return problems.shifted_laplacian(index.size, edges, faces, held.ravel())


def patches(shape, width, seed=0):
    """A uniform number on each patch of so many cells to a side."""
    coarse = np.random.default_rng(seed).random([-(-side // width) for side in shape])
    return coarse[np.ix_(*(np.arange(side) // width for side in shape))]


def diffusion(shape, decades=6):
    return cells(10 ** (decades * patches(shape, 4)))


def inclusions(side, contrast=1e5):
    return cells(np.where(patches((side,) * 3, 5) < 0.08, contrast, 1.0))


def thin_layers(side, layers):
    rng = np.random.default_rng(1)
    rock = 10 ** rng.uniform(0, 4, layers) * rng.lognormal(size=(side, side, layers))
    return cells(rock, (1, 1, 100))


def assembled(unknowns, local):
    rows, columns = np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None, :])
    local = np.broadcast_to(local, rows.shape)
    return sp.csr_array((local.ravel(), (rows.ravel(), columns.ravel())))


def gradients(points, simplices):
    """Those of the barycentric coordinates, and the volumes up to a constant."""
    corners = np.concatenate([np.ones((*simplices.shape, 1)), points[simplices]], axis=2)
    return np.linalg.inv(corners)[:, 1:], abs(np.linalg.det(corners))


def random_simplices(nodes, dimensions):
    """Linear elements on random points, in their random order."""
    points = np.random.default_rng(2).random((nodes, dimensions))
    simplices = Delaunay(points).simplices
    G, areas = gradients(points, simplices)
    free = (abs(points - 0.5) < {2: 0.495, 3: 0.48}[dimensions]).all(axis=1)
    return assembled(simplices, areas[:, None, None] * (G.mT @ G))[free][:, free]


def quadratic_tetrahedra(side):
    """Six to a cube, on a grid of (2·side + 1)³ nodes."""
    steps = [np.cumsum([[0, 0, 0], *np.eye(3, dtype=int)[[a, b, 3 - a - b]]], axis=0)
             for a, b in product(range(3), repeat=2) if a != b]  # fmt: skip
    pairs = [(a, a) for a in range(4)] + list(combinations(range(4), 2))
    at = np.full((4, 4), 0.1381966011250105) + 0.4472135954999579 * np.eye(4)  # quadrature
    slopes = np.zeros((4, 10, 4))
    for k, (a, b) in enumerate(pairs):
        slopes[:, k, a], slopes[:, k, b] = (4 * at[:, b], 4 * at[:, a])
        slopes[:, k, a] -= a == b
    origins, strides = np.indices((side,) * 3).reshape(3, -1).T, (2 * side + 1) ** np.arange(3)
    total = 0
    for corners in steps:
        shapes = slopes @ gradients(corners * 1.0, np.arange(4)[None])[0][0].T
        nodes = (2 * origins[:, None] + [corners[a] + corners[b] for a, b in pairs]) @ strides
        part = assembled(nodes, (shapes @ shapes.mT).sum(axis=0))
        part.resize(((2 * side + 1) ** 3,) * 2)
        total = total + part
    return total[strides[2] :, strides[2] :]


def elastic(shape, poisson=0.3, contrast=1.0):
    """Trilinear bricks between so many nodes, clamped at one end."""
    corners, local = np.array(list(product((0, 1), repeat=3))), 0
    for point in product(0.5 + np.array([-1, 1]) / 12**0.5, repeat=3):
        along = np.where(corners, point, 1 - np.array(point))
        G = (2 * corners - 1) * along.prod(axis=1, keepdims=True) / along
        outer = np.einsum("ai,bj->aibj", G, G)
        dots = np.einsum("ab,ij->aibj", G @ G.T, np.eye(3))
        local = local + 2 * poisson / (1 - 2 * poisson) * outer + outer.swapaxes(1, 3) + dots
    index = np.arange(np.prod(shape)).reshape(shape)
    nodes = index[:-1, :-1, :-1].reshape(-1, 1) + index[:2, :2, :2].ravel()
    stiffness = contrast ** patches(np.subtract(shape, 1), 4).reshape(-1, 1, 1)
    unknowns = (3 * nodes[:, :, None] + np.arange(3)).reshape(len(nodes), -1)
    held = index[0].size
    H = assembled(unknowns, stiffness * local.reshape(24, 24))[3 * held :, 3 * held :]
    return H, np.indices(shape).reshape(3, -1).T[held:] * 1.0


def hubs_and_chains(size):
    rng = np.random.default_rng(3)
    nodes = np.arange(1, size)
    chained = np.where(rng.random(size - 1) < 0.7, nodes - 1, nodes * rng.random(size - 1) ** 3)
    extra = np.stack([rng.integers(size, size=size // 2), size * rng.random(size // 2) ** 4], 1)
    edges = np.vstack([np.stack([nodes, chained], axis=1), extra]).astype(int)
    edges = edges[edges[:, 0] != edges[:, 1]]
    weights = 10 ** rng.uniform(0, 6, len(edges))
    return problems.shifted_laplacian(size, edges, weights, np.arange(size) == 0)


def fixed_effects(workers, firms):
    """The normal equations of wages on workers and firms. Movers go to nearby firms."""
    rng = np.random.default_rng(4)
    worker = np.repeat(np.arange(workers), 6)
    moves = np.cumsum((rng.random((workers, 6)) < 0.15) * rng.integers(-30, 31, (workers, 6)), 1)
    firm = ((firms * rng.random((workers, 1)) ** 2).astype(int) + moves).ravel() % firms
    X = sp.hstack([sp.csr_array((np.ones(len(f)), (np.arange(len(f)), f))) for f in (worker, firm)])
    return sp.csr_array(X.T @ X + 1e-6 * sp.eye_array(X.shape[1]))


def heat_step(side):
    """Bilinear elements: a mass matrix, and a stiffness for a step of a hundred cells squared."""
    K = 6 * problems.second_difference(side)
    M = 6 * sp.eye_array(side) - K / 6
    return sp.csr_array(sp.kron(M, M) + 100 * (sp.kron(K, M) + sp.kron(M, K)))


def smooth_noise(shape, length, seed):
    """A Gaussian field of unit variance."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), length)
    return field / field.std()


def smooth_rock(side):
    return cells(np.exp(2.5 * smooth_noise((side,) * 3, 3, 5)))


def pores(side):
    """Diffusion through the largest connected void of a porous solid."""
    labels = ndimage.label(smooth_noise((side,) * 3, 1.5, 6) > 0.2)[0]
    void = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    return cells(np.where(void, 1, 1e-300))[void.ravel()][:, void.ravel()]


def edge_aware_smoothing(side):
    """Weighted least squares on a noisy image of flat regions."""
    image = np.round(smooth_noise((side, side), 15, 7)) + 0.02 * smooth_noise((side, side), 0.5, 8)
    edges = grid_edges(np.arange(side**2).reshape(side, side))
    weights = 1 / (abs(np.diff(image.ravel()[edges])[:, 0]) ** 1.2 + 1e-4)
    return problems.shifted_laplacian(side**2, edges, weights, 1.0)


def grid_edges(index):
    pairs = (index[1:], index[:-1]), (index[:, 1:], index[:, :-1])
    return np.vstack([np.stack([a.ravel(), b.ravel()], axis=1) for a, b in pairs])


def power_grid(side):
    """Thin wires, vias to a coarser layer of thick ones, and a few supply pads on that."""
    rng, fine = np.random.default_rng(9), np.arange(side**2).reshape(side, side)
    below = fine[::4, ::4]
    coarse = side**2 + np.arange(below.size).reshape(below.shape)
    layers = grid_edges(fine), np.stack([below.ravel(), coarse.ravel()], 1), grid_edges(coarse)
    scales = np.repeat([1.0, 300.0, 20.0], [len(edges) for edges in layers])
    pads = 1e3 * np.isin(np.arange(coarse.max() + 1), coarse[::20, ::20])
    weights = scales * rng.lognormal(0, 0.5, len(scales))
    return problems.shifted_laplacian(len(pads), np.vstack(layers), weights, pads)


def small_world(size):
    """A ring, joined to second neighbours, with one edge in fifty sent elsewhere."""
    rng, first = np.random.default_rng(10), np.tile(np.arange(size), 2)
    steps = np.where(rng.random(2 * size) < 0.02, rng.integers(1, size, 2 * size), 0)
    second = (first + np.where(steps, steps, np.repeat([1, 2], size))) % size
    edges, weights = np.stack([first, second], axis=1), rng.lognormal(size=2 * size)
    return problems.shifted_laplacian(size, edges, weights, np.arange(size) % 10_000 == 0)


def matern_field(side):
    """The posterior precision of a smooth Gaussian Markov field, seen at one point in fifty."""
    root = problems.grid(side, 1, 1) + 0.005 * sp.eye_array(side**2)
    return root @ root + sp.diags_array(1.0 * (np.random.default_rng(11).random(side**2) < 0.02))


TUNED = {
    "Poisson, 2D": lambda: problems.grid(700, 1, 1),
    "Six decades, 2D": lambda: diffusion((700, 700)),
    "Poisson, 3D": lambda: problems.grid(80, 1, 1, 1),
    "Six decades, 3D": lambda: diffusion((80, 80, 80)),
    "Thin layers": lambda: thin_layers(100, 50),
    "Inclusions": lambda: inclusions(70),
    "Random triangles": lambda: random_simplices(300_000, 2),
    "Quadratic tetrahedra": lambda: quadratic_tetrahedra(25),
    "Neighbour graph": lambda: systems.neighbour_graph(200_000, 4),
    "Hubs and chains": lambda: hubs_and_chains(400_000),
    "Fixed effects": lambda: fixed_effects(300_000, 30_000),
    "Elastic block": lambda: elastic((34, 34, 34)),
    "Elastic beam": lambda: elastic((171, 15, 15)),
    "Rubber": lambda: elastic((34, 32, 32), poisson=0.49),
    "Anisotropic, 3D": lambda: problems.grid(70, 1, 1e-2, 1e-4),
    "Oblique anisotropy": lambda: problems.rotated_anisotropy(500),
    "Layered rock": lambda: systems.layered_rock(55),
    "Heat step": lambda: heat_step(600),
    "Power-law graph": lambda: problems.power_law_graph(300_000, 1e-4),
    "Geometric graph": lambda: problems.geometric_graph(400_000),
    "Mass, 3D": lambda: systems.cube_mass(60),
    "Composite solid": lambda: elastic((60, 25, 25), contrast=1e3),
}
# No constant was fitted on these.
FRESH = {
    "Smooth rock, 3D": lambda: smooth_rock(100),
    "Pores": lambda: pores(90),
    "Edge-aware smoothing": lambda: edge_aware_smoothing(800),
    "Power grid": lambda: power_grid(500),
    "Small world": lambda: small_world(400_000),
    "Random tetrahedra": lambda: random_simplices(130_000, 3),
    "Matérn field": lambda: matern_field(400),
    "Crossed effects": lambda: systems.crossed_effects(100_000),
    "Elastic plate": lambda: elastic((90, 90, 5)),
}
