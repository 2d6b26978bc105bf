"""Design the stiffest cantilever that fills 40% of a box, with one `Solver` for all the steps.

This is topology optimisation by SIMP (Bendsøe and Sigmund): each square or cube has a density,
whose cube is its stiffness. A step solves K(density)·u = load, and then moves material to where the
strain energy is. The picture goes to topology.png.
"""

import sys
from itertools import product

import numpy as np
import scipy.sparse as sp
from scipy.ndimage import gaussian_filter

import kappastar as ks

POISSON, VOID, VOLUME, MOVE = 0.3, 1e-6, 0.4, 0.2


def element(dimensions):
    """The stiffness matrix of a unit square (in plane strain) or cube, by Gauss's rule."""
    corners, K = np.array(list(product((0, 1), repeat=dimensions))), 0
    for point in product(0.5 + np.array([-1, 1]) / 12**0.5, repeat=dimensions):
        along = np.where(corners, point, 1 - np.array(point))
        G = (2 * corners - 1) * along.prod(axis=1, keepdims=True) / along  # the shapes' gradients
        outer = np.einsum("ai,bj->aibj", G, G)
        dots = np.einsum("ab,ij->aibj", G @ G.T, np.eye(dimensions))
        K = K + 2 * POISSON / (1 - 2 * POISSON) * outer + outer.swapaxes(1, 3) + dots
    K = K.reshape(corners.size, -1)
    return (K + K.T) / 2


class Cantilever:
    """So many cells along each axis. It is clamped at one end, and pulled down at the other."""

    def __init__(self, shape):
        self.shape, dimensions, self.element = shape, len(shape), element(len(shape))
        nodes = np.arange(np.prod(np.add(shape, 1))).reshape(np.add(shape, 1))
        firsts, steps = nodes[(slice(-1),) * dimensions], nodes[(slice(2),) * dimensions]
        corners = firsts.reshape(-1, 1, 1) + steps.reshape(-1, 1)
        self.unknowns = (dimensions * corners + np.arange(dimensions)).reshape(firsts.size, -1)
        self.clamped = dimensions * nodes[0].size
        self.points = np.indices(nodes.shape).reshape(dimensions, -1).T[nodes[0].size :]
        load = np.zeros((*nodes.shape, dimensions))
        load[-1, shape[1] // 2, ..., 1] = -1
        self.load = load.ravel()[self.clamped :]

    def stiffness(self, density):
        values = (VOID + self.smoothed(density) ** 3).reshape(-1, 1, 1) * self.element
        rows, columns = np.broadcast_arrays(self.unknowns[:, :, None], self.unknowns[:, None, :])
        K = sp.csr_array((values.ravel(), (rows.ravel(), columns.ravel())))
        return K[self.clamped :, self.clamped :]

    def smoothed(self, field):
        """Without this, the design would be a chequerboard."""
        return gaussian_filter(field, max(0.8, self.shape[1] / 60))

    def improved(self, density, u):
        """One step of the optimality criterion. Bisection finds the price of material."""
        u = np.append(np.zeros(self.clamped), u)[self.unknowns]
        energy = ((u @ self.element) * u).sum(axis=1).clip(0).reshape(self.shape)
        gain = self.smoothed(3 * self.smoothed(density) ** 2 * energy)
        low, high = 1e-30, 1e30
        while high > 1.0001 * low:
            price = (low * high) ** 0.5
            new = (density * np.sqrt(gain / price)).clip(density - MOVE, density + MOVE).clip(0, 1)
            low, high = (price, high) if new.mean() > VOLUME else (low, price)
        return new


def main():
    import matplotlib.pyplot as plt

    shape, steps = ((24, 12), 4) if "--quick" in sys.argv else ((240, 120), 80)
    beam, density = Cantilever(shape), np.full(shape, VOLUME)
    solver = ks.Solver(beam.stiffness(density), near_nullspace=ks.rigid_modes(beam.points))
    for step in range(steps):
        solution = solver.solve(beam.load)
        how = f"{solution.legs[-1].made} {solution.spec}, {solution.iterations} iterations"
        print(f"step {step:2}: compliance {beam.load @ solution.x:8.3f} ({how})")
        density = beam.improved(density, solution.x)
        solver.update(beam.stiffness(density))
    picture = np.kron(beam.smoothed(density).T, np.ones((3, 3)))
    plt.imsave("topology.png", picture, cmap="gray_r", origin="lower")


if __name__ == "__main__":
    main()
