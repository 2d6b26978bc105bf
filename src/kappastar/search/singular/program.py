"""Linear families on a small singular H = RᵀR, as a semidefinite program in M = G⁻¹.

The nonzero eigenvalues of M·H are those of R M Rᵀ, which is linear in M but not geodesically convex
in G. So this maximises t subject to tI ⪯ R M Rᵀ ⪯ I and sI ⪯ M ⪯ spread·sI, in Jacobi's frame, by
Mehrotra's predictor and corrector, SIAM J. Optim. 2 (1992), 575.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.exp import bilinear_form
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, cholesky, symmetric_part, whitening
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost
from kappastar.search.dense.newton import begin
from kappastar.search.iterate import Iterate, LowerBound
from kappastar.search.range_pair import SPREAD_FROM_JACOBI, bound_of, dominated, near_jacobi

# The lower end holds for the whole family, so it comes from a run with all but no limit.
_NO_LIMIT = 1e9
# A step goes this far towards the boundary. Runs end after some 20 steps, unless rounding rules.
_STEP_FRACTION, _TYPICAL_STEPS, _MAX_STEPS = 0.95, 20, 60
# A run ends once its own gap is this share of the tolerance.
_GAP_SHARE = 0.01
_FLOPS_PER_CUBE, _CALLS_PER_STEP = 150, 150


class _Cone(NamedTuple):
    """S = sign·R M Rᵀ + (constant + weights·(t, s))·I ⪰ 0."""

    R: Array
    sign: int
    constant: float
    weights: Array


@dataclass(frozen=True)
class _Program:
    family: ExpFamily
    cones: list[_Cone]

    def change(self, cone: _Cone, y: Array) -> Array:
        """The part of S that is linear in y, which holds M's coordinates and then t and s."""
        inner = cone.R @ self.family.apply_tangent(self.family.unpack(y[:-2]), cone.R.T)
        return cone.sign * symmetric_part(inner) + cone.weights @ y[-2:] * np.eye(len(inner))

    def adjoint(self, cone: _Cone, X: Array) -> Array:
        along = self.family.pack(self.family.project_outer(cone.R.T @ X, cone.R.T))
        return np.append(cone.sign * along, cone.weights * np.trace(X))

    def newton_matrix(self, X: list[Array], S_inverse: list[Array]) -> Array:
        size, triples = self.family.storage, list(zip(self.cones, X, S_inverse, strict=True))
        matrix = np.zeros((size + 2, size + 2))
        pairs = [(c.R.T @ x @ c.R, c.R.T @ s @ c.R) for c, x, s in triples]
        matrix[:size, :size] = bilinear_form(self.family, pairs)
        for cone, x, s in triples:
            matrix[:, size:] += np.outer(self.adjoint(cone, symmetric_part(x @ s)), cone.weights)
        matrix[size:, :size] = matrix[:size, size:].T
        return matrix


def program_cost(family: ExpFamily) -> float:
    return _TYPICAL_STEPS * _step_cost(family)


def _step_cost(family: ExpFamily) -> float:
    return cost(calls=_CALLS_PER_STEP, flops=_FLOPS_PER_CUBE * family.size**3 + family.storage**3)


def semidefinite_program(
    matrix: SPDMatrix,
    family: ExpFamily,
    tol: float,
    seed: int,
    budget: Budget | None = None,
) -> Iterator[Iterate]:
    """First over the whole family, and then within the limit if that binds."""
    assert matrix.null is not None
    budget, jacobi = budget or Budget(), family.fit(matrix)
    H = family.congruence(jacobi.frame, matrix.toarray())
    values, vectors = (M[..., matrix.null.dimension :] for M in np.linalg.eigh(H))
    R = (vectors * np.sqrt(np.maximum(values, UNIT_ROUNDOFF * values[-1]))).T

    def measured(relative: FamilyMetric) -> Iterate:
        roots = np.linalg.svdvals(relative.whiten(R.T))
        metric = jacobi.moved(relative.frame)
        noise = UNIT_ROUNDOFF * (16 + 4 * (roots[0] / roots[-1]) ** 2)
        return Iterate(metric, roots[-1] ** 2, roots[0] ** 2, min(noise, 0.1))

    yield (best := measured(family.unit()))
    for spread in (_NO_LIMIT, SPREAD_FROM_JACOBI * (1 - 1e-6)):
        for M, floor, ceiling in _path(family, R, spread, _GAP_SHARE * tol, budget):
            member = family.member([cholesky(block).mT for block in M])
            best = best.with_upper(measured(limited := near_jacobi(member)))
            A, B = (R.T / values @ L for L in (floor, ceiling))
            pair = dominated(family, jacobi.frame, R.T @ floor, R.T @ ceiling, A, B)
            lower = min(bound_of(pair, H @ A, H @ B), best.upper)
            yield (best := best.with_lower(LowerBound(lower, partial(replace, pair))))
        if limited is member:
            return


def _path(
    family: ExpFamily, R: Array, spread: float, gap: float, budget: Budget
) -> Iterator[tuple[list[Array], Array, Array]]:
    """M at each step, and factors of the multipliers of the floor and of the ceiling."""
    identity = np.eye(family.size)
    cones = [
        _Cone(R, 1, 0.0, np.array([-1.0, 0.0])),
        _Cone(R, -1, 1.0, np.array([0.0, 0.0])),
        _Cone(identity, 1, 0.0, np.array([0.0, -1.0])),
        _Cone(identity, -1, 0.0, np.array([0.0, spread])),
    ]
    program, values = _Program(family, cones), (R**2).sum(axis=1)
    level = 0.5 / values[-1]
    y = np.append(
        level * family.pack(family.identity_tangent()), [level * values[0] / 2, level / 2]
    )
    X: list[Array] = []
    for _ in range(_MAX_STEPS):
        try:
            S = [program.change(c, y) + c.constant * np.eye(len(c.R)) for c in cones]
            S_roots = [whitening(s) for s in S]
            X = X or [y[-2] * T.T @ T for T in S_roots]
            X_factors = [cholesky(x) for x in X]
            yield family.unpack(y[:-2]), X_factors[0], X_factors[1]
            if sum(map(np.vdot, X, S)) <= gap * y[-2]:
                return
            begin(_step_cost(family), budget)
            y, X = _step(program, y, X, S, S_roots)
        except np.linalg.LinAlgError:  # rounding allows no more
            return


def _step(
    program: _Program, y: Array, X: list[Array], S: list[Array], S_roots: list[Array]
) -> tuple[Array, list[Array]]:
    cones, S_inverse = program.cones, [T.T @ T for T in S_roots]
    X_roots, objective = [whitening(x) for x in X], np.eye(1, len(y), len(y) - 2)[0]
    newton = scipy.linalg.cho_factor(program.newton_matrix(X, S_inverse), check_finite=False)

    def towards(targets: list[Array]) -> tuple[Array, list[Array], list[Array], float, float]:
        """The changes in y, S and X, and the longest steps that S and X can take along them."""
        dy = scipy.linalg.cho_solve(newton, objective + sum(map(program.adjoint, cones, targets)))
        dS = [program.change(cone, dy) for cone in cones]
        parts = zip(targets, X, dS, S_inverse, strict=True)
        dX = [target - x - symmetric_part(x @ ds @ s) for target, x, ds, s in parts]
        return dy, dS, dX, _longest(S_roots, dS), _longest(X_roots, dX)

    gap = sum(map(np.vdot, X, S))
    _, dS, dX, along_S, along_X = towards([0 * x for x in X])
    parts = list(zip(X, dX, S, dS, S_inverse, strict=True))
    predicted = sum(np.vdot(x + along_X * dx, s + along_S * ds) for x, dx, s, ds, _ in parts)
    centre = (predicted / gap) ** 2 * gap / sum(map(len, X))
    targets = [
        centre * inverse - symmetric_part(dx @ ds @ inverse) for _, dx, _, ds, inverse in parts
    ]
    dy, _, dX, along_S, along_X = towards(targets)
    return y + along_S * dy, [x + along_X * dx for x, dx in zip(X, dX, strict=True)]


def _longest(whitenings: list[Array], changes: list[Array]) -> float:
    pairs = zip(whitenings, changes, strict=True)
    fastest = -min(np.linalg.eigvalsh(T @ change @ T.T)[0] for T, change in pairs)
    return _STEP_FRACTION / max(float(fastest), _STEP_FRACTION)
