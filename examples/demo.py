"""Solve a large system, prove the error, and prove how much any diagonal scaling could help."""

import sys

import numpy as np

import kappastar as ks

side = 30 if "--quick" in sys.argv else 500
H = ks.io.gallery.diffusion(side)
b = np.ones(side**2)

print(f"Diffusion through a medium of high contrast, with {side**2:,} unknowns.\n")
ks.solve(H, b)  # The first call loads the kernels, and the first ever compiles them.
print(">>> ks.solve(H, b)", ks.solve(H, b), "", sep="\n")

print(">>> ks.solve(H, b, prove=True)", ks.solve(H, b, prove=True), "", sep="\n")

print('>>> ks.best(H, "diagonal")', ks.best(H, "diagonal"), sep="\n")
