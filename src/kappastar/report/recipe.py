"""The code that puts a comparison's winner to use."""

import math

from scipy.sparse import issparse

from kappastar.comparison import multigrid
from kappastar.comparison.result import Comparison
from kappastar.comparison.rows import Row
from kappastar.linalg.matrix import SPDMatrix


def recipe(comparison: Comparison, winner: Row, loading: str | None) -> str:
    """Python that solves Hx = b. `loading` is the expression that gives the user's matrix."""
    matrix, system = comparison.matrix, comparison.system
    source = "A" if matrix.gram or matrix.shift else "H"
    lines = ["import kappastar as ks", "import numpy as np", "from scipy import sparse", ""]
    lines += [f"{source} = {loading}"] if loading else [f"# {source} is your matrix."]
    lines += [] if matrix.is_operator else _entries(matrix, source)
    if source == "A":
        identity = f"sparse.eye_array({matrix.size})"
        if matrix.is_operator:
            identity = f"sparse.linalg.aslinearoperator({identity})"
        shift = f" + {matrix.shift!r} * {identity}" if matrix.shift else ""
        lines.append(f"H = {'A.T @ A' if matrix.gram else 'A'}{shift}")
    rhs = "A.T @ y, for your observations y" if matrix.gram else "your right-hand side"
    lines += [f"# b is {rhs}.", f"x = ks.solve(H, b, {system.rtol!r}{_null_space(comparison)}).x"]
    lines += [
        "",
        "# Or, inside a solver of your own. A small residual may then hide a large error.",
    ]
    lines += _preconditioner(comparison, winner)
    options = f"rtol={system.rtol!r}, maxiter={system.max_iterations}"
    return "\n".join([*lines, f"x_by_cg, info = sparse.linalg.cg(H, b, M=M, {options})"])


def _entries(matrix: SPDMatrix, name: str) -> list[str]:
    """From a table, a list or any sparse format to an array that SciPy's `cg` takes."""
    library, convert = ("sparse", "csr_array") if issparse(matrix.source) else ("np", "asarray")
    lines = [f"{name} = {library}.{convert}({name})"]
    if matrix.gram:
        lines.append("A = A.astype(float)  # AᵀA would be rounded, or wrap, in a narrower type")
    if matrix.triangle:  # A whole matrix is left as it is, even if rounding made it unsymmetric.
        lines += [
            f"above, below = {library}.triu({name}, 1), {library}.tril({name}, -1)",
            "if not (abs(above).max() and abs(below).max()):  # mirror the stored triangle",
            f"    {name} = {name} + (above + below).T",
        ]
    return lines


def _null_space(comparison: Comparison) -> str:
    null = comparison.matrix.null
    if null is None:
        return ""
    return f", nullspace={'null_basis' if null.origin == 'given' else repr(null.origin)}"


def _preconditioner(comparison: Comparison, winner: Row) -> list[str]:
    if winner.made_by == "pyamg":
        return ["import pyamg", f"M = {multigrid.CODE}.aspreconditioner()"]
    if winner.role == "candidate":
        own = f"# M is your candidate {winner.name!r}, as an operator that applies G⁻¹."
        consistent = "# Unless M projects the null space off, b must have no part in it."
        return [own] if comparison.matrix.null is None else [own, consistent]
    assert winner.family
    null = comparison.matrix.null
    if winner.is_none and null is None:
        return ["M = None  # no preconditioner"]
    arguments, (solves, storage) = f"H, {winner.family.spec!r}", comparison.goal
    if winner.made_by == "choose":
        limit = f", storage={storage:.0f}" if storage < math.inf else ""
        arguments = f"H, solves={solves}{limit}, rtol={comparison.system.rtol!r}"
    if comparison.matrix.known_diagonal is not None:
        arguments += ", diagonal=diagonal_of_H"
    if comparison.seed:
        arguments += f", seed={comparison.seed}"
    arguments += _null_space(comparison)
    if winner.role == "baseline" or winner.is_none:
        return [f"M = ks.baseline({arguments}).aspreconditioner()  # {winner.name}"]
    if winner.made_by in ("choose", "fit"):
        return [f"M = ks.{winner.made_by}({arguments}).aspreconditioner()"]
    return [f"M = ks.best({arguments}, tol={comparison.tol!r}).aspreconditioner()"]
