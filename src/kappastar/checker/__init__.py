"""The checker: everything that "proved" rests on. It imports nothing else of ours.

It recomputes each bound from the matrix and the certificate, and allows for its own rounding, so
the bounds hold in exact arithmetic. docs/certificates.md gives the format, the proofs, and the
assumptions: IEEE double precision, and products and factorisations of the conventional kind.

Notation: T is a frame, the metric is G = (TᵀT)⁻¹, and H̃ = T H Tᵀ has the eigenvalues of G⁻¹H.

Start reading at `claims`. A new kind of metric goes in `frames`, a new proof of an upper end in
`upper`, and a new witness in `lower`; `header` lists their fields, and the version that has them.
"""

from kappastar.checker.failure import ProofError

__all__ = ["ProofError"]
