"""Scale the columns of a sparse least-squares problem, and solve it with SciPy's `lsqr`.

The model predicts a reading from three categories, such as site, instrument and operator. A few
levels of each are common and most are rare, so the columns of A differ widely in length.

Both scalings save most of the steps. The best has the smaller κ, which bounds the steps for every
right-hand side, but unit lengths also cluster the spectrum here, and so need fewer still.
"""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator, lsqr

import kappastar as ks

rng = np.random.default_rng(0)
readings, damping = 20_000, 0.3


def one_hot(levels):
    chosen = (levels * rng.random(readings) ** 4).astype(int)
    return sp.csr_array((np.ones(readings), (np.arange(readings), chosen)), (readings, levels))


# The columns of each category add up to the same vector, so without damping A would lack rank.
data = sp.hstack([one_hot(600), one_hot(100), one_hot(12)])
unknowns = data.shape[1]
A = sp.vstack([data, damping * sp.eye_array(unknowns)], format="csr")
b = np.r_[data @ rng.standard_normal(unknowns) + rng.standard_normal(readings), np.zeros(unknowns)]

best = ks.best(A, "diagonal", gram=True)  # G ≈ AᵀA
print(best, end="\n\n")

squared_lengths = A.power(2).sum(axis=0)
scalings = {
    "as given": sp.eye_array(unknowns),
    "unit length": sp.diags_array(squared_lengths**-0.5),
    "best": best.metric.inverse_factor(),
}
print(f"{'Columns':<12}{'κ(AS)':>8}{'steps':>8}{'residual':>12}")
for (name, S), G in zip(scalings.items(), [None, squared_lengths, best.metric], strict=True):
    scaled = aslinearoperator(A) @ aslinearoperator(S)
    y, _, steps, *_ = lsqr(scaled, b, atol=1e-10, btol=1e-10, iter_lim=10_000)
    x = S @ y
    kappa = ks.condition(A, G, gram=True).upper ** 0.5
    print(f"{name:<12}{kappa:8.0f}{steps:8}{np.linalg.norm(A @ x - b):12.4f}")
