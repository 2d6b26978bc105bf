"""One scaling for a predictive controller at several operating points, and its step count.

A car keeps its lane by steering and by a braking moment, and its dynamics change with its speed.
Each control step solves min ½uᵀHu + qᵀu over a box, by projected fast gradient. A diagonal metric
leaves the projection a clip, and its proved κ bounds the steps for every state of the car.

Give a JSON file with A, B and u_abs_max to use that model instead, with --weights for its states.
"""

import argparse
import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, eigvalsh, expm, solve_triangular
from scipy.optimize import lsq_linear

import kappastar as ks

HORIZON = 10
ACCURACY = 1e-6  # the share of the first guess's excess cost that may be left
SPEEDS = (5, 10, 20, 30, 40)  # m/s


class Problem(NamedTuple):
    """From the state x, minimise ½uᵀHu + (Fx)ᵀu over |u| ≤ limits."""

    H: np.ndarray
    F: np.ndarray
    limits: np.ndarray


def condensed(A, B, state_weights, input_weights, limits):
    """The problem in the inputs alone, with the states eliminated."""
    powers = [np.linalg.matrix_power(A, k) for k in range(HORIZON + 1)]
    steps = range(HORIZON)
    response = np.block([[powers[i - j] @ B if j <= i else 0 * B for j in steps] for i in steps])
    weighted = response.T * np.tile(state_weights, HORIZON)
    H = weighted @ response + np.diag(np.tile(input_weights, HORIZON))
    return Problem((H + H.T) / 2, weighted @ np.vstack(powers[1:]), np.tile(limits, HORIZON))


def car(speed, period=0.05):
    """States: offset, heading, sideways speed, yaw rate. Inputs: steering (rad), moment (kN·m)."""
    mass, inertia, front, rear, grip = 1500, 2500, 1.2, 1.5, 8e4
    lever, square = grip * (rear - front) / speed, grip * (front**2 + rear**2) / speed
    rates = np.zeros((6, 6))
    rates[0, 1:3] = speed, 1
    rates[1, 3] = 1
    rates[2, 2:5] = -2 * grip / (mass * speed), lever / mass - speed, grip / mass
    rates[3, 2:] = np.array([lever, -square, grip * front, 1000]) / inertia
    A, B = np.hsplit(expm(period * rates)[:4], [4])
    return condensed(A, B, [10, 10, 0.1, 0.1], [1, 0.01], [0.1, 2])


def from_file(path, state_weights=None, input_weight=0.01):
    model = json.loads(Path(path).read_text(encoding="utf-8"))
    A, B, limits = (np.array(model[name], dtype=float) for name in ("A", "B", "u_abs_max"))
    return condensed(A, B, state_weights or np.ones(len(A)), [input_weight] * len(limits), limits)


def guaranteed_steps(kappa):
    """After k steps, at most 2·(1 − 1/√κ)ᵏ of the first excess cost is left."""
    return math.ceil(math.log(2 / ACCURACY) / -math.log1p(-(kappa**-0.5))) if kappa > 1 else 1


def fast_gradient(H, q, limits, g, scale, kappa):
    """The iterates, given that scale·diag(g) ⪯ H ⪯ kappa·scale·diag(g)."""
    step, momentum = 1 / (kappa * scale * g), (kappa**0.5 - 1) / (kappa**0.5 + 1)
    u = ahead = np.zeros(len(q))
    while True:
        u, last = np.clip(ahead - step * (H @ ahead + q), -limits, limits), u
        ahead = u + momentum * (u - last)
        yield u


def measured_steps(problem, state, g, scale, kappa):
    """Against the answer of an active-set solver. It raises an error at twice the guarantee."""
    H, q, limits = problem.H, problem.F @ state, problem.limits
    R = cholesky(H)
    target = -solve_triangular(R, q, trans="T")
    answer = lsq_linear(R, target, (-limits, limits), method="bvls", tol=1e-14, max_iter=1000).x
    least = answer @ (H @ answer / 2 + q)
    counts = range(1, 2 * guaranteed_steps(kappa) + 1)
    steps = zip(counts, fast_gradient(H, q, limits, g, scale, kappa), strict=False)
    return next(k for k, u in steps if u @ (H @ u / 2 + q) - least <= ACCURACY * -least)


def scalings(problems):
    """For each way to scale: g, and the scale and κ of each problem."""
    matrices = [problem.H for problem in problems]
    jacobi = np.exp(np.mean([np.log(H.diagonal()) for H in matrices], axis=0))
    found = {}
    for name, g in {"none": np.ones(len(jacobi)), "Jacobi": jacobi}.items():
        bottoms, tops = np.array([eigvalsh(H, np.diag(g))[[0, -1]] for H in matrices]).T
        found[name] = g, bottoms, tops / bottoms
    best = ks.best(matrices, "diagonal", tol=1e-4)
    return best, found | {"best": (best.metric.toarray().diagonal(), best.scales, best.kappas)}


def trial(problems, g, scales, kappas, states):
    """The steps that each problem took from each state."""
    each = zip(problems, scales, kappas, strict=True)
    return np.array([[measured_steps(p, x, g, *ends) for x in states] for p, *ends in each])


def random_states(problem, count):
    """Of many sizes, so that none, some or most of the inputs reach their limits."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((count, problem.F.shape[1])) * np.geomspace(0.01, 3, count)[:, None]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", help="a JSON file with A, B and u_abs_max")
    parser.add_argument("--weights", nargs="+", type=float, help="of the model's states")
    options = parser.parse_args()
    problems = [from_file(options.model, options.weights)] if options.model else [*map(car, SPEEDS)]
    best, choices = scalings(problems)
    print(best, end="\n\n")
    print(f"{'Scaling':<8}{'worst κ':>10}{'guaranteed':>12}{'most taken':>12}")
    for name, (g, scales, kappas) in choices.items():
        taken = trial(problems, g, scales, kappas, random_states(problems[0], 5))
        print(f"{name:<8}{max(kappas):10.0f}{guaranteed_steps(max(kappas)):12}{taken.max():12}")


if __name__ == "__main__":
    main()
