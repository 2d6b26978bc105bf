"""More generated linear systems, for `choose`: large, fresh, kernel, Kronecker and planted ones."""

from functools import reduce

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from problems import second_difference, shifted_laplacian
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist


def expander(size, shift=1e-2):
    """Three random permutations: no small separators, so a factor fills in almost wholly."""
    rng = np.random.default_rng(0)
    others = np.concatenate([rng.permutation(size) for _ in range(3)])
    edges = np.stack([np.tile(np.arange(size), 3), others], axis=1)
    edges = edges[edges[:, 0] != edges[:, 1]]
    return shifted_laplacian(size, edges, rng.lognormal(size=len(edges)), shift)


def assembled(side, local, weights):
    """The sum over the cells of a cube of `side`³ nodes, each with its weight."""
    corners = np.arange(side**3).reshape((side,) * 3)
    cells = corners[:-1, :-1, :-1].reshape(-1, 1) + corners[:2, :2, :2].ravel()
    rows, columns = np.broadcast_arrays(cells[:, :, None], cells[:, None, :])
    values = weights.reshape(-1, 1, 1) * local
    return sp.csr_array((values.ravel(), (rows.ravel(), columns.ravel())))


_MASS, _STIFFNESS = np.array([[2.0, 1.0], [1.0, 2.0]]), np.array([[1.0, -1.0], [-1.0, 1.0]])


def cube_mass(side):
    density = np.random.default_rng(0).lognormal(size=(side - 1) ** 3)
    return assembled(side, reduce(np.kron, [_MASS] * 3), density)


def layered_rock(side):
    """Trilinear elements for flow through layers whose permeability spans five decades."""
    rng = np.random.default_rng(1)
    local = sum(reduce(np.kron, np.roll([_STIFFNESS, _MASS, _MASS], k, 0)) for k in range(3))
    layers = 10 ** rng.uniform(0, 5, side - 1) * rng.lognormal(size=(side - 1,) * 3)
    return assembled(side, local, layers)[side**2 :, side**2 :]


def truss(nodes):
    """Bars from random points in a slab to their twelve nearest, held at one end."""
    rng = np.random.default_rng(2)
    points = rng.random((nodes, 3)) * [4, 2, 1]
    first, second = (
        np.repeat(np.arange(nodes), 12),
        KDTree(points).query(points, 13)[1][:, 1:].ravel(),
    )
    along = points[first] - points[second]
    along /= np.linalg.norm(along, axis=1, keepdims=True) ** 1.5
    columns = np.hstack([3 * end[:, None] + np.arange(3) for end in (first, second)])
    rows = np.repeat(np.arange(len(first)), 6)
    strain = sp.csc_array((np.hstack([along, -along]).ravel(), (rows, columns.ravel())))
    strain = strain[:, np.repeat(points[:, 0] > 0.2, 3)]
    return sp.csr_array(strain.T @ strain)


def neighbour_graph(size, dimensions=6):
    """Label propagation: ten nearest neighbours in several dimensions, and one label in 100."""
    rng = np.random.default_rng(3)
    points = rng.standard_normal((size, dimensions))
    distances, near = KDTree(points).query(points, 11)
    edges = np.stack([np.repeat(np.arange(size), 10), near[:, 1:].ravel()], axis=1)
    weights = np.exp(-((distances[:, 1:].ravel() / np.median(distances)) ** 2))
    return shifted_laplacian(size, edges, weights, (rng.random(size) < 0.01) + 1e-9)


def interior_point_step(size):
    """A D Aᵀ for a banded linear program, with D as spread as it is late in the solve."""
    rng = np.random.default_rng(4)
    columns = np.repeat(np.arange(3 * size), 3)
    rows = (columns // 3 + rng.integers(0, 300, len(columns))) % size
    A = sp.csr_array((rng.standard_normal(len(rows)), (rows, columns)))
    return sp.csr_array(
        A @ sp.diags_array(10 ** rng.uniform(-2, 2, 3 * size)) @ A.T + 1e-4 * sp.eye_array(size)
    )


def crossed_effects(levels):
    """A mixed model: two crossed factors of very uneven sizes, and an intercept's dense row."""
    rng = np.random.default_rng(5)
    count = 12 * levels
    factors = [(levels * rng.random(count) ** power).astype(int) for power in (1, 3)]
    parts = [
        sp.csr_array((np.ones(count), (np.arange(count), f)), (count, levels)) for f in factors
    ]
    X = sp.hstack([sp.csr_array(np.ones((count, 1))), *parts], format="csr")
    return sp.csr_array(X.T @ X + 0.5 * sp.eye_array(X.shape[1]))


def smoothing_spline(size):
    bending = sp.csr_array(second_difference(size))[1:-1]
    seen = np.random.default_rng(6).random(size) < 0.1
    return sp.csr_array(1e3 * bending.T @ bending + sp.diags_array(1.0 * seen))


def gaussian_process(size, kind, length, noise):
    """A kernel matrix of random points in the unit cube, built in place."""
    points = np.random.default_rng(0).random((size, 3)) / length
    H = cdist(points, points)
    for rows in np.array_split(H, 50):
        scaled = 3**0.5 * rows
        rows[:] = (1 + scaled) * np.exp(-scaled) if kind == "Matérn 3/2" else np.exp(-(rows**2) / 2)
    H[np.diag_indices(size)] += noise
    return H


def deblurring(side, damping=1e-3):
    """BᵀB + damping·I, for a blur that is drawn out along a slanted line and so not separable."""
    rows, columns = np.divmod(np.arange(side * side), side)
    y, x = rows[:, None] - rows, columns[:, None] - columns
    B = np.exp(-(x * x + y * y - 0.6 * x * y) / 3)
    B /= B.sum(axis=1).max()
    return B.T @ B + damping * np.eye(side * side)


def multi_output(outputs, points):
    """Two latent processes of different lengths, mixed into the outputs, plus noise."""
    rng = np.random.default_rng(0)
    where = rng.random((points, 2))
    H = np.diag(np.repeat(rng.uniform(0.005, 0.02, outputs), points))
    for length in (0.2, 0.35):
        mixing = rng.standard_normal((outputs, outputs)) * np.geomspace(1, 0.1, outputs)
        scaled = 3**0.5 * cdist(where, where) / length
        H += np.kron(mixing @ mixing.T, (1 + scaled) * np.exp(-scaled))
    return H


def nearest_kronecker(H, rows, columns):
    """Van Loan and Pitsianis: the leading singular pair of H with its entries rearranged."""
    rearranged = H.reshape(rows, columns, rows, columns).swapaxes(1, 2).reshape(rows**2, -1)
    left, value, right = sp.linalg.svds(rearranged, 1, v0=np.ones(min(rearranged.shape)))
    sign = np.sign(left[0, 0])
    return sign * value[0] * left.reshape(rows, rows), sign * right.reshape(columns, columns)


def planted(size, rank, sign, seed):
    """D ± UUᵀ, for which κ* = 1."""
    rng = np.random.default_rng(seed)
    roots = rng.lognormal(size=size)
    basis = scipy.linalg.orth(rng.standard_normal((size, rank)) * rng.lognormal(size=(size, 1)))
    values = np.geomspace(10, 1e4, rank) ** sign
    return (np.eye(size) + (basis * (values - 1)) @ basis.T) * np.outer(roots, roots)


def with_dense_row(H, place):
    """H with springs from one unknown, at this share of the way along, to all the others."""
    if place is None:
        return H
    size = H.shape[0]
    hub = int(place * (size - 1))
    edges = np.stack([np.full(size - 1, hub), np.delete(np.arange(size), hub)], axis=1)
    return H + shifted_laplacian(size, edges, H.diagonal()[edges[:, 1]], 0.0)
