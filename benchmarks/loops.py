"""Loops that solve systems. Each generator yields H and b, and is sent x."""

import runpy
from pathlib import Path

import large
import numpy as np
import scipy.sparse as sp

import kappastar as ks

TOPOLOGY = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "topology.py"))


def topology(shape, steps):
    beam, density = TOPOLOGY["Cantilever"](shape), np.full(shape, TOPOLOGY["VOLUME"])
    yield ks.rigid_modes(beam.points)
    for _ in range(steps):
        density = beam.improved(density, (yield beam.stiffness(density), beam.load))


def heat(shape, steps):
    """A torch circles over a body of patchy conductivity, which rises with the temperature squared.

    Each step is backward Euler, with the conductivity of the step before.
    """
    yield None
    places = np.indices(shape).reshape(len(shape), -1).T / shape
    cold, u = 10 ** large.patches(shape, 8), np.zeros(len(places))
    capacity = 1000 / shape[0] ** 2  # a step takes a thousandth of the time to cross the body
    for step in range(steps):
        centre = np.full(len(shape), 0.5)
        centre[:2] += 0.25 * np.array([np.cos(step / 10), np.sin(step / 10)])
        torch = np.exp(-((places - centre) ** 2).sum(axis=1) / 0.01)
        H = large.cells(cold * (1 + u.reshape(shape) ** 2)) + capacity * sp.eye_array(len(u))
        u = yield H, capacity * (u + 2 * torch)


def interior_point(A, steps):
    """Mehrotra's predictor and corrector for min cᵀx, Ax = b, x ≥ 0: two solves with each A D Aᵀ.

    As in practice, its diagonal is raised a little. The steps stop short, so that there are enough.
    """
    yield None
    rng, (rows, columns) = np.random.default_rng(0), A.shape
    b, c = A @ rng.lognormal(size=columns), rng.lognormal(size=columns)
    x, y, s = np.full(columns, 10.0), np.zeros(rows), np.full(columns, 10.0)
    for _ in range(steps):
        H = A @ sp.diags_array(x / s) @ A.T
        H = (H + H.T) / 2 + sp.diags_array(1e-10 * H.diagonal())
        primal, dual, target = b - A @ x, c - A.T @ y - s, -x * s
        for is_corrector in (False, True):
            dy = yield H, primal + A @ ((x * dual - target) / s)
            ds = dual - A.T @ dy
            dx = (target - x * ds) / s
            along_x, along_s = (1 / max(1, (-d / v).max()) for d, v in ((dx, x), (ds, s)))
            if not is_corrector:
                centring = ((x + along_x * dx) @ (s + along_s * ds) / (x @ s)) ** 3
                target = centring * (x @ s) / columns - x * s - dx * ds
        x, y, s = x + 0.9 * along_x * dx, y + 0.9 * along_s * dy, s + 0.9 * along_s * ds


def staircase(rows):
    """Each activity uses three resources of nearby periods, and each resource has a slack."""
    rng = np.random.default_rng(1)
    columns = np.repeat(np.arange(3 * rows), 3)
    used = np.minimum(columns // 9 * 3 + rng.integers(0, 300, len(columns)), rows - 1)
    A = sp.csr_array((rng.uniform(0.5, 2, len(used)), (used, columns)), (rows, 3 * rows))
    return sp.hstack([A, sp.eye_array(rows)], format="csr")


def transport(side):
    """Flow both ways along the edges of a cubic grid, one of whose nodes is left out."""
    edges = sp.triu(large.cells(np.ones((side,) * 3)), 1).tocoo()
    places = np.concatenate(edges.coords), np.tile(np.arange(edges.nnz), 2)
    A = sp.csr_array((np.repeat([1.0, -1.0], edges.nnz), places))[1:]
    return sp.hstack([A, -A], format="csr")


def recorded(loop):
    """Its near null space, and each matrix with its right-hand sides."""
    modes, x, steps, given, solver = next(loop), None, [], None, None
    while True:
        try:
            H, b = loop.send(x)
        except StopIteration:
            return modes, steps
        if H is not given:
            given, H = H, sp.csr_array(H).sorted_indices()
            H.indptr, H.indices = H.indptr.astype(np.int32), H.indices.astype(np.int32)
            if steps and np.array_equal(H.indices, steps[-1][0].indices):
                H.indices = steps[-1][0].indices  # to save memory
            steps.append((H, []))
            solver = solver or ks.Solver(H, near_nullspace=modes)
            solver.update(H)
        steps[-1][1].append(b)
        x = solver.solve(b).x


def loops(scale=1.0):
    def sides(*lengths):
        return tuple(round(length * scale ** (1 / len(lengths))) for length in lengths)

    return {
        "Topology, 2D": lambda: topology(sides(240, 120), 40),
        "Topology, 3D": lambda: topology(sides(32, 16, 16), 20),
        "Nonlinear heat, 2D": lambda: heat(sides(400, 400), 30),
        "Nonlinear heat, 3D": lambda: heat(sides(56, 56, 56), 30),
        "Interior point, staircase": lambda: interior_point(staircase(*sides(40_000)), 24),
        "Interior point, transport": lambda: interior_point(transport(sides(30, 30, 30)[0]), 24),
    }
