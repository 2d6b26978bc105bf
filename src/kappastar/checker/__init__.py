"""The checker: the only maker of a proved bound.

It recomputes each bound from the matrix and the evidence, and allows for its own rounding, so the
bounds hold in exact arithmetic. docs/certificates.md gives the format, the proofs, and the
assumptions: IEEE double precision, and products and factorisations of the conventional kind.

The trusted base is this folder and, of our other code:

- `cholesky`, whose count of negative pivots and bound on its rounding it believes. The searches
  factor with the same code. Its `ordering`, `envelope` and `substitution` need no trust.
- `runtime.workers`, `runtime.threads` and `runtime.compiled`, which run and compile those kernels.
- What reads the user's input into a float64 matrix, and copies a bound into a result.

Beneath those are NumPy, SciPy, their BLAS and LAPACK, qdldl and Numba. What the searches find, down
to weights, margins and orders, is only ever evidence: if it is wrong, a proof fails or widens.

Notation: T is a frame, the metric is G = (TᵀT)⁻¹, and H̃ = T H Tᵀ has the eigenvalues of G⁻¹H.

Start reading at `claims`. A new kind of metric goes in `frames`, a new proof of an upper end in
`upper`, and a new witness in `lower`; `header` lists their fields. The bound on
a solution's error starts at `solution`.
"""

from kappastar.checker.failure import ProofError

__all__ = ["ProofError"]
