"""Solve a large system beside the rivals that are installed, prove the error, and prove how much
any diagonal scaling could help.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import kappastar as ks

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from experts import EXPERTS, experts
from measuring import best_of_three

TOO_SLOW = {"Jacobi"}  # It takes thousands of steps here.


def race(H, b, x):
    """Print the time of each solver, and how far its answer is from the proved x."""
    installed = [module for module in EXPERTS if find_spec(module)]
    solvers = {"kappastar": lambda H, b, _: ks.solve(H, b).x, **experts(installed)}
    rows = []
    for name in solvers.keys() - TOO_SLOW:
        solvers[name](H[:99, :99], b[:99], None)  # Its import is not timed.
        with threadpool_limits(1):
            found, seconds = best_of_three(solvers[name], H, b, None)
        rows.append((seconds, name, abs(found - x).max() / abs(x).max()))
    print(f"{'Set-up and solve, one thread':30}seconds   from the proved x")
    for seconds, name, distance in sorted(rows):
        print(f"  {name:28}{seconds:7.2f}   {distance:.0e}")
    if "petsc4py" not in installed:
        print("hypre is often the strongest rival, but pip has no wheel of it.")
    print("docs/benchmarks.md has it, with 43 systems, and those on which we lose.\n")


side = 30 if "--quick" in sys.argv else 500
H = ks.io.gallery.diffusion(side)
b = np.ones(side**2)

print(f"Diffusion through a medium of high contrast, with {side**2:,} unknowns.\n")
ks.solve(H, b)  # The first call loads the kernels, and the first ever compiles them.
print(">>> ks.solve(H, b)", ks.solve(H, b), "", sep="\n")

proved = ks.solve(H, b, rtol=1e-12, prove=True)
print(">>> ks.solve(H, b, rtol=1e-12, prove=True)", proved, "", sep="\n")
race(H, b, proved.x)

print('>>> ks.best(H, "diagonal")', ks.best(H, "diagonal"), sep="\n")
