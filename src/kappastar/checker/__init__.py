"""The checker: everything that "proved" rests on, in one file that imports nothing else of ours.

It recomputes each bound from the matrix and the certificate, and allows for its own rounding, so
the bounds hold in exact arithmetic. docs/certificates.md gives the format, the proofs, and the
assumptions: IEEE double precision, and products and factorisations of the conventional kind.

Notation: T is a frame, the metric is G = (TᵀT)⁻¹, and H̃ = T H Tᵀ has the eigenvalues of G⁻¹H.
"""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import qdldl
import scipy.linalg
import scipy.sparse as sparse
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, aslinearoperator

Array: TypeAlias = NDArray[np.float64]
Data: TypeAlias = Mapping[str, Any]

# What we assume of an operator: under any diagonal scaling, its products are good to this many of
# its epsilons.
OPERATOR_ROUNDINGS = 64


class ProofError(Exception):
    """A certificate does not prove what it claims."""


class NotDefinite(ProofError):
    """One side of a sandwich aI ⪯ H̃ ⪯ bI failed."""

    def __init__(self, side: str) -> None:
        super().__init__(f"the {side} on the eigenvalues of G⁻¹H does not hold for this matrix")
        self.side = side


def require(condition: Any, failure: str) -> None:
    """Conditions are always written so that a NaN fails them."""
    if not condition:
        raise ProofError(failure)


def gamma(roundings: Any) -> Any:
    """The relative error of that many roundings. The extra 1% covers evaluating the bounds."""
    return 1.01 * 2.0**-53 * roundings


def down(x: float) -> float:
    """Covers the few roundings in a formula for x that has no cancellation before its last step."""
    return x - gamma(16) * abs(x)


def up(x: float) -> float:
    return x + gamma(16) * abs(x)


def row_dots(X: Array, Y: Array) -> Array:
    return np.einsum("ij,ij->i", X, Y)


def dot(X: Array, Y: Array) -> float:
    """tr(XᵀY), with no more roundings than X has columns, plus one."""
    return math.fsum(row_dots(X, Y).tolist())


def most_nonzeros_in_a_row(A: Any) -> int:
    return int((A != 0).sum(axis=1).max())


def by_content(A: Any) -> Any:
    """Sparse if it is mostly zeros, so that no bound depends on how a matrix was stored."""
    nonzeros = A.nnz if sparse.issparse(A) else np.count_nonzero(A)
    if nonzeros <= math.prod(A.shape) / 8:
        return sparse.csr_array(A)
    return A.toarray() if sparse.issparse(A) else A


def estimated_norm(A: Any) -> float:
    """By the power method. Only the assumption about operators uses it."""
    probe = np.random.default_rng(0).standard_normal(A.shape[0])
    for _ in range(6):
        probe = A @ (probe / np.linalg.norm(probe))
    return float(np.linalg.norm(probe))


# Families


class Layout(NamedTuple):
    """Copy r of block c of a slot acts on slot[c, :, r]. L is spanned by the slots' blocks.

    Kronecker factors share their multiples of I, so the projection onto L is the sum of those onto
    the slots, less that onto each overlap.
    """

    slots: list[Any]
    overlaps: list[Any]


def family_size(family: Data) -> int:
    kind = family["kind"]
    if kind in ("kronecker", "sum"):
        sizes = [family_size(part) for part in family["parts"]]
    else:
        sizes = family["sizes"] if kind == "blocks" else [family["size"]]
    require(sizes and all(type(n) is int and n > 0 for n in sizes), "the family has a bad size")
    return math.prod(sizes) if kind == "kronecker" else sum(sizes)


def lay_out(family: Data, where: Any = None) -> Layout:
    """`where[i]` lists the indices of H that stand for index i of this part of the family."""
    kind, size = family["kind"], family_size(family)
    where = np.arange(size)[:, None] if where is None else where
    if "order" in family:
        order = family["order"]
        require(kind in ("blocks", "sum") and all(type(i) is int for i in order), "a bad order")
        require(np.array_equal(np.sort(order), np.arange(size)), "the order is no permutation")
        where = where[np.array(order)]
    everywhere = where.reshape(1, 1, -1)
    if kind in ("scalar", "diagonal", "full"):
        slot = {"scalar": everywhere, "diagonal": where[:, None], "full": where[None]}[kind]
        return Layout([slot], [])
    if kind == "blocks":
        widths = np.array(family["sizes"])
        starts = np.cumsum(widths) - widths
        slots = [where[starts[widths == n, None] + np.arange(n)] for n in np.unique(widths)]
        return Layout(slots, [])
    require(kind in ("kronecker", "sum"), f"{kind!r} is not an exp(L) family")
    sizes = [family_size(part) for part in family["parts"]]
    if kind == "sum":
        places, shared = np.split(where, np.cumsum(sizes)[:-1]), []
    else:
        grid, shared = where.reshape(*sizes, -1), [everywhere] * (len(sizes) - 1)
        places = [np.moveaxis(grid, axis, 0).reshape(n, -1) for axis, n in enumerate(sizes)]
    parts = [lay_out(part, place) for part, place in zip(family["parts"], places, strict=True)]
    slots = [slot for part in parts for slot in part.slots]
    return Layout(slots, shared + [overlap for part in parts for overlap in part.overlaps])


def gather(X: Array, slot: Any) -> Array:
    return X[slot].reshape(*slot.shape[:2], -1)


def stored(arrays: Data, name: str, shape: tuple[int | None, ...]) -> Array:
    """An array of the certificate. None in the shape allows any length."""
    array = arrays[name]
    fits = array.ndim == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape))  # noqa: B905
    require(fits and array.dtype == np.float64, f"the array {name} has the wrong shape or type")
    require(np.isfinite(array).all(), f"the array {name} holds NaN or infinity")
    return array


def stacks(arrays: Data, name: str, layout: Layout) -> list[Array]:
    shapes = [(len(slot), slot.shape[1], slot.shape[1]) for slot in layout.slots]
    return [stored(arrays, f"{name}_{i}", shape) for i, shape in enumerate(shapes)]


# The matrix in a frame


class Problem(NamedTuple):
    """H = sym(A) + shift·I, or AᵀA + shift·I. A is a float64 array, CSR array or operator."""

    A: Any
    gram: bool
    shift: float


class Stage(NamedTuple):
    """One factor of a frame, an entrywise bound on it, and the roundings in a product with it."""

    matrix: Any
    magnitude: Any
    roundings: int


def slot_stages(layout: Layout, frame: list[Array], size: int) -> list[Stage]:
    """A frame that has the family's structure by construction."""
    stages = []
    for slot, stack in zip(layout.slots, frame, strict=True):
        entries = np.broadcast_arrays(stack[..., None], slot[:, :, None], slot[:, None])
        values, rows, columns = (array.ravel() for array in entries)
        untouched = np.ones(size)
        untouched[slot] = 0
        placed = sparse.csr_array((values, (rows, columns)), (size, size))
        T = by_content(placed + sparse.diags_array(untouched))
        stages.append(Stage(T, abs(T), slot.shape[1]))
    # Without a Kronecker product the slots are disjoint, and one product serves for all.
    if len(stages) > 1 and not layout.overlaps:
        T = reduce(lambda product, stage: product @ stage.matrix, stages[1:], stages[0].matrix)
        return [Stage(T, abs(T), max(stage.roundings for stage in stages))]
    return stages


def scaling_stage(scaling: Array, size: int) -> Stage:
    T = sparse.diags_array(scaling * np.ones(size), format="csr")
    return Stage(T, abs(T), 1)


def metric_stages(family: Data, arrays: Data) -> list[Stage]:
    size = family_size(family)
    if family["kind"] not in ("lowrank", "diagonal+lowrank"):
        layout = lay_out(family)
        return slot_stages(layout, stacks(arrays, "frame", layout), size)
    scaling = stored(arrays, "scaling", (1 if family["kind"] == "lowrank" else size,))
    U = stored(arrays, "basis", (size, None))
    correction = stored(arrays, "correction", (U.shape[1],))
    require(U.shape[1] <= family["rank"], "the metric's rank is more than the family allows")

    def plus_identity(left: Array, right: Array) -> Any:
        product = aslinearoperator(left) @ aslinearoperator(right.T)
        return aslinearoperator(sparse.eye_array(size)) + product

    T, bound = plus_identity(U * correction, U), plus_identity(abs(U * correction), abs(U))
    return [scaling_stage(scaling, size), Stage(T, bound, size + U.shape[1] + 2)]


class Framed:
    """H̃ as a computed matrix A, with ‖S⁻¹(H̃ − A)S⁻¹‖ ≤ `error` for S = diag(`scale`).

    S is the size that each row would have if nothing cancelled. Against that the error is small,
    however badly the rows are scaled or the frame is conditioned.
    """

    def __init__(self, problem: Problem, stages: list[Stage], *, dense: bool = False) -> None:
        if isinstance(problem.A, LinearOperator):
            self._from_operator(problem, stages, dense)
        else:
            self._from_entries(problem, stages)
        # Inside this range, underflow in all that follows is far below the 1% in `gamma`.
        require(1e-50 <= self.scale.min() <= self.scale.max() <= 1e50, "H̃ has a bad diagonal")
        require(self.product_error < 1, "rounding swamps the matrix in this frame")

    def _from_entries(self, problem: Problem, stages: list[Stage]) -> None:
        source, size = by_content(problem.A), problem.A.shape[1]
        A = source.T @ source if problem.gram else source
        self.scale = np.sqrt(abs(A.diagonal()) + abs(problem.shift))
        A = A + problem.shift * sparse.eye_array(size) if problem.shift else A
        for T, bound, _ in stages:
            self.scale = bound @ self.scale
            A = A.toarray() if isinstance(T, LinearOperator) and sparse.issparse(A) else A
            A = by_content(T @ (T @ A).T)
        self.A = (A + A.T) / 2

        # |H̃ − A| ≤ γ·|T||H||T|ᵀ, and the norm of a symmetric matrix is at most its row sums.
        sums, B, growth = 1 / self.scale, abs(source), 1.0
        for _, bound, _ in reversed(stages):
            sums = bound.T @ sums
            growth *= max(1, (bound @ np.ones(bound.shape[1])).max()) ** 2
        unshifted = B.T @ (B @ sums) if problem.gram else (B @ sums + B.T @ sums) / 2
        sums = unshifted + abs(problem.shift) * sums
        for _, bound, _ in stages:
            sums = bound @ sums
        # The shift and the symmetric part round once each; two more cover a user's rescaling of T.
        roundings = 4 + 2 * sum(stage.roundings for stage in stages)
        roundings += most_nonzeros_in_a_row(source.T) if problem.gram else 0
        underflow = 1e-300 * size * growth / self.scale.min() ** 2
        self.error = gamma(roundings) * (sums / self.scale).max() + underflow
        magnitude = (abs(self.A) @ (1 / self.scale) / self.scale).max()
        self.product_error = self.error + gamma(most_nonzeros_in_a_row(self.A)) * magnitude

    def _from_operator(self, problem: Problem, stages: list[Stage], dense: bool) -> None:
        H = problem.A.T @ problem.A if problem.gram else problem.A
        identity = aslinearoperator(sparse.eye_array(H.shape[0]))
        H = H + problem.shift * identity
        T = reduce(lambda below, stage: aslinearoperator(stage.matrix) @ below, stages, identity)
        A = T @ H @ T.T @ np.eye(T.shape[0]) if dense else T @ H @ T.T
        self.A = (A + A.T) / 2 if dense else A
        self.scale = np.full(T.shape[0], estimated_norm(A) ** 0.5)

        # With C near T's column norms, H̃ = (TC⁻¹)(CHC)(TC⁻¹)ᵀ. What cancels there magnifies error.
        probes = np.random.default_rng(0).standard_normal((T.shape[0], 16))
        norms = np.linalg.norm(T.T @ (probes / np.linalg.norm(probes, axis=1)[:, None]), axis=1)
        C = aslinearoperator(sparse.diags_array(norms))
        unit = T @ aslinearoperator(sparse.diags_array(np.where(norms > 0, 1 / norms, 0)))
        uncancelled = estimated_norm(C @ H @ C) * estimated_norm(unit @ unit.T)
        precision = np.finfo(problem.A.dtype if problem.A.dtype in ("f2", "f4") else float).eps
        self.error = OPERATOR_ROUNDINGS * float(precision) * (uncancelled / self.scale[0] ** 2)
        self.product_error = self.error

    def weight(self, X: Array) -> float:
        """‖SX‖², against which the error of a product with X is measured."""
        return float(self.scale**2 @ row_dots(X, X))

    def energy(self, X: Array) -> tuple[float, float, Array]:
        """Bounds on tr(XᵀH̃X), and the computed product H̃X."""
        image = np.asarray(self.A @ X, dtype=np.float64)
        value = dot(X, image)
        slack = self.product_error * self.weight(X) + gamma(X.shape[1] + 2) * dot(
            abs(X), abs(image)
        )
        return down(value - 1.01 * slack), up(value + 1.01 * slack), image


# The upper end


def factoring_error(M: Any, weights: Array, side: str) -> Array:
    """An e with M ⪰ −diag(e/weights²): the row sums of the backward error of M = L D Lᵀ."""
    try:
        if sparse.issparse(M):
            L, D, order = qdldl.Solver(sparse.triu(M, format="csc"), upper=True).factors()
            terms, unit = np.bincount(L.indices, minlength=len(D)) + 1, 1
            np.abs(L.data, out=L.data)
        else:
            L, D = abs(scipy.linalg.cholesky(M, lower=True)), np.ones(len(M))
            terms, unit, order = np.count_nonzero(L, axis=1), 0, np.arange(len(M))
    except (ValueError, RuntimeError, np.linalg.LinAlgError):
        raise NotDefinite(side) from None
    # Entry (i, j) is a sum of at most min(terms[i], terms[j]) products. qdldl omits L's diagonal.
    weights = weights[order] * np.sqrt(gamma(terms + 4))
    half = D * (L.T @ weights + unit * weights)
    error = (weights * (L @ half + unit * half))[np.argsort(order)]
    if not ((D > 0).all() and error.max() < math.inf):
        raise NotDefinite(side)
    return error


class Sandwich(NamedTuple):
    """floor·I ⪯ H̃ ⪯ ceiling·I. A margin of `rounding` or more would have cost the floor nothing."""

    floor: float
    ceiling: float
    rounding: Array

    @property
    def ratio(self) -> float:
        return up(self.ceiling / self.floor) if self.floor > 0 else math.inf


def sandwich(framed: Framed, claim: Data, margin: Any = 0.0) -> Sandwich:
    """Factor A − aI − diag(margin)·S² and bI − A, and widen (a, b) by all that rounding hides."""
    A, squares = framed.A, framed.scale**2
    a, b = float(claim["floor"]), float(claim["ceiling"])
    require(0 < a <= b <= 1e120, "the floor and ceiling are out of range")
    require(0 <= np.min(margin) <= np.max(margin) < 1, "the margin is out of range")
    require(not isinstance(A, LinearOperator), "an upper end needs the entries, not an operator")
    shifts, ones = a + margin * squares, np.ones(len(squares))
    jobs = [
        (A - sparse.diags_array(shifts), 1 / framed.scale, "floor"),
        (sparse.diags_array(b * ones) - A, ones, "ceiling"),
    ]
    # A sparse factorisation uses one core, so two run side by side unless memory matters more.
    with ThreadPoolExecutor(2 if sparse.issparse(A) and A.nnz < 1e7 else 1) as pool:
        below, above = pool.map(lambda job: factoring_error(*job), jobs)
    rounding = 1.01 * (below + framed.error + gamma(5) * (shifts + A.diagonal()) / squares)
    floor = down(a - 1.01 * (np.maximum(rounding - margin, 0) * squares).max())
    ceiling = up(b + above.max() + framed.error * squares.max() + gamma(1) * b)
    return Sandwich(floor, ceiling, rounding)


def upper_end(problem: Problem, family: Data, claim: Data, arrays: Data) -> Sandwich:
    """Bounds on the eigenvalues of G⁻¹H, for the certificate's metric."""
    margin = stored(arrays, "margin", (family_size(family),)) if "margin" in arrays else 0.0
    return sandwich(Framed(problem, metric_stages(family, arrays)), claim, margin)


# The lower end


def witness_columns(arrays: Data, size: int) -> tuple[Array, Array]:
    X, Y = stored(arrays, "X", (size, None)), stored(arrays, "Y", (size, None))
    require(all(1e-20 < np.linalg.norm(M) < 1e20 for M in (X, Y)), "the witness is out of range")
    return X, Y


def pair_bound(framed: Framed, layout: Layout, X: Array, Y: Array) -> float:
    """If Π(XXᵀ) ⪯ Π(YYᵀ) and G ⪯ H̃ ⪯ KG, then ⟨XXᵀ,H̃⟩ ≤ K⟨XXᵀ,G⟩ ≤ K⟨YYᵀ,G⟩ ≤ K⟨YYᵀ,H̃⟩."""
    require(not layout.overlaps, "a pair proves nothing about a Kronecker family")
    for slot in layout.slots:
        x, y = gather(X, slot), gather(Y, slot)
        active = x.any(axis=(1, 2))
        under, over = x[active] @ x[active].mT, y[active] @ y[active].mT
        roundings = max(x.shape[2], y.shape[2]) + slot.shape[1] + 8
        margin = gamma(roundings) * np.einsum("caa->c", under + over) + 1e-280
        try:
            np.linalg.cholesky(over - under - margin[:, None, None] * np.eye(slot.shape[1]))
        except np.linalg.LinAlgError:
            raise ProofError("the witness X is not dominated by Y on every block") from None
    numerator, denominator = framed.energy(X)[0], framed.energy(Y)[1]
    require(denominator > 0, "the matrix is not positive definite")
    return down(numerator / denominator)


def ritz_values(framed: Framed, X: Array) -> tuple[Array, Array]:
    """Entry j of each: bounds on the Rayleigh quotient over the span of X's first j + 1 columns."""
    size, image = len(X), np.asarray(framed.A @ X, dtype=np.float64)
    small = X.T @ image
    values = small.diagonal()
    lengths = np.linalg.norm(framed.scale[:, None] * X, axis=0)
    slack = framed.product_error * np.outer(lengths, lengths) + gamma(size) * abs(X).T @ abs(image)
    coupling = (abs(small - np.diag(values)) + slack) / np.sqrt(np.outer(values, values))
    mixing = 1.01 * np.sqrt((coupling**2).cumsum(0).cumsum(1).diagonal()) + gamma(8)
    skew = 1.01 * (np.linalg.norm(X.T @ X - np.eye(len(values))) + gamma(size) * dot(X, X))
    require(values.min() > 0 and skew < 0.5, "the witness is not a set of Ritz vectors")
    return (
        np.minimum.accumulate(values) * (1 - mixing) / (1 + skew),
        np.maximum.accumulate(values) * (1 + mixing) / (1 - skew),
    )


def ritz_bound(framed: Framed, rank: int, X: Array, Y: Array) -> float:
    """K* = min over p of λ(d − p)/λ(rank − p + 1), and Ritz values err on the safe side."""
    require(X.shape[1] == Y.shape[1] == rank + 1, "the witness needs rank + 1 vectors at each end")
    return down(float((ritz_values(framed, X)[0] / ritz_values(framed, Y)[1][::-1]).min()))


class Cut(NamedTuple):
    """log κ(e^Z) ≥ offset + ⟨r, Z⟩ for all Z in L, where r = Π(Q − P) and ‖r‖ ≤ slope."""

    offset: float
    slope: float
    diagonal: Array
    """That of Q − P. Its errors add up to at most `diagonal_error`."""
    diagonal_error: float
    log_condition: float
    """At least log κ(H̃)."""

    def threshold(self) -> float:
        rho = up(math.sqrt(len(self.diagonal)) * self.slope / 2)
        return down(math.exp(down(down(self.offset - up(rho * self.log_condition)) / (1 + rho))))


def cut(framed: Framed, layout: Layout, claim: Data, X: Array, Y: Array) -> Cut:
    """Q ∝ YYᵀ and P ∝ VVᵀ, where V is the computed H̃X, whatever its rounding."""
    bounds = sandwich(framed, claim, float(claim.get("margin", 0)))
    require(bounds.floor > 0, "rounding hides whether the matrix is positive definite")
    (_, top_energy, V), (_, bottom_energy, _) = framed.energy(X), framed.energy(Y)
    V_total, Y_total, columns = dot(V, V), dot(Y, Y), max(X.shape[1], Y.shape[1])
    require(1e-200 < V_total < 1e250, "the witness is out of range")
    # ‖H̃^-½ V‖ ≤ ‖H̃^½ X‖ + ‖V − H̃X‖/√floor
    stray = 1.01 * framed.product_error * framed.scale.max() * math.sqrt(framed.weight(X))
    inverse_energy = (math.sqrt(top_energy) + stray / math.sqrt(bounds.floor)) ** 2
    product = (inverse_energy / V_total) * (bottom_energy / Y_total)
    offset = down(-math.log(product * (1 + gamma(2 * columns + 24))))

    def projected_square(slot: Any, sign: int) -> float:
        y, v, copies = gather(Y, slot), gather(V, slot), slot.shape[2]
        traces = y @ y.mT / Y_total - v @ v.mT / V_total
        norm = np.linalg.norm(traces)
        error = 2 * gamma((copies + 1) * columns + 4) + gamma(traces.size + terms + 8) * norm
        return sign * max(norm + sign * error, 0) ** 2 / copies

    terms = len(layout.slots) + len(layout.overlaps)
    square = sum(projected_square(slot, 1) for slot in layout.slots)
    square += sum(projected_square(overlap, -1) for overlap in layout.overlaps)
    diagonal = row_dots(Y, Y) / Y_total - row_dots(V, V) / V_total
    log_condition = up(math.log(bounds.ratio))
    return Cut(offset, up(math.sqrt(square)), diagonal, 2 * gamma(2 * columns + 4), log_condition)


def lower_end(
    problem: Problem, family: Data, claim: Data, arrays: Data
) -> tuple[float, Cut | None]:
    """A lower bound on K*, and the cut behind it if that also bounds distances in the family."""
    kind, size = claim["kind"], family_size(family)
    if kind == "ritz":
        require(family["kind"] in ("scalar", "lowrank"), "Ritz vectors do not bound this family")
        framed = Framed(problem, [scaling_stage(stored(arrays, "witness_scale", (1,)), size)])
        rank = family["rank"] if family["kind"] == "lowrank" else 0
        return ritz_bound(framed, rank, *witness_columns(arrays, size)), None
    layout = lay_out(family)
    if kind == "restricted cut":
        require(family["kind"] == "kronecker", "only a Kronecker product can be restricted")
        sizes = enumerate(family_size(part) for part in family["parts"])
        wide = [stored(arrays, f"witness_frame_{i}", (1, None, n))[0] for i, n in sizes]
        # Then underflow in the product of the factors is within the 1e-200 added to its bound.
        require(math.prod(max(1, abs(T).max()) for T in wide) < 1e100, "the frame is too large")
        T, parts = reduce(np.kron, wide), [{"kind": "full", "size": len(T)} for T in wide]
        framed = Framed(problem, [Stage(T, abs(T) + 1e-200, size + len(wide))], dense=True)
        small = lay_out({"kind": "kronecker", "parts": parts})
        return cut(framed, small, claim, *witness_columns(arrays, len(T))).threshold(), None
    if kind == "diagonal pair":
        require(all(slot.shape[1] == 1 for slot in layout.slots), "the family is not diagonal")
        layout = lay_out({"kind": "diagonal", "size": size})
    stages = slot_stages(layout, stacks(arrays, "witness_frame", layout), size)
    X, Y = witness_columns(arrays, size)
    if kind in ("pair", "diagonal pair"):
        return pair_bound(Framed(problem, stages), layout, X, Y), None
    require(kind == "cut", f"{kind!r} is not a kind of witness")
    proved = cut(Framed(problem, stages, dense=True), layout, claim, X, Y)
    return proved.threshold(), proved


# Distances


def start_in_frame(layout: Layout, arrays: Data, frame_name: str, size: int) -> tuple[Array, float]:
    """g and δ: up to scale, T G₀ Tᵀ is within δ of a diagonal member that is within δ of e^g.

    The solver turns its frame to make T G₀ Tᵀ all but diagonal, so no matrix logarithm is needed.
    """
    g, magnitude, delta = np.zeros(size), np.zeros(size), 0.0
    frame, start = stacks(arrays, frame_name, layout), stacks(arrays, "start", layout)
    for slot, T, G in zip(layout.slots, frame, start, strict=True):
        require(np.array_equal(G, G.mT), "the start is not symmetric")
        block = T @ G @ T.mT
        values = np.einsum("caa->ca", block)
        require(values.min() > 1e-100 and abs(T).max() < 1e100, "the start is out of range")
        slack = gamma(2 * slot.shape[1] + 2) * abs(T) @ abs(G) @ abs(T).mT
        off = abs(block) * (1 - np.eye(slot.shape[1])) + slack
        roots = np.sqrt(values)
        miss = 1.01 * np.linalg.norm(off / roots[:, :, None] / roots[:, None, :], axis=(1, 2))
        if not miss.max() < 0.5:
            return g, math.inf
        delta += math.sqrt(slot.shape[2]) * float(np.linalg.norm(miss / (1 - miss)))
        g[slot] += np.log(values)[..., None]
        magnitude[slot] += abs(np.log(values))[..., None]
    entry_error = 2 * gamma(len(layout.slots) + 8) * magnitude.max()
    return g - math.fsum(g.tolist()) / size, max(1.01 * delta, math.sqrt(size) * entry_error)


def is_member(problem: Problem, layout: Layout) -> bool:
    """Whether H has the family's structure exactly, so that G = H reaches κ = 1."""
    if any(slot.shape[1] == problem.A.shape[1] for slot in layout.slots):
        return True
    if problem.gram or layout.overlaps:
        return False
    block_of = np.empty(problem.A.shape[0], dtype=int)
    for slot in layout.slots:
        block_of[slot] = slot[:, :1]
        if np.ptp(problem.A.diagonal()[slot], axis=2).any():
            return False
    rows, columns = problem.A.nonzero()
    return bool((block_of[rows] == block_of[columns]).all())


def distance_ends(
    problem: Problem, family: Data, arrays: Data, target: float, upper: float, proved: Cut | None
) -> tuple[float, float]:
    """Bounds on the distance from the start to {κ ≤ target}, for a metric with κ ≤ upper."""
    layout, size = lay_out(family), family_size(family)
    low, high = 0.0, math.inf
    if upper < math.inf:
        g, delta = start_in_frame(layout, arrays, "frame", size)
        length = math.sqrt(dot(g[:, None], g[:, None]))
        # Up to scale, a metric with κ ≤ K is within ½√d·log K of H.
        to_matrix, to_target = (up(math.sqrt(size) / 2 * math.log(K)) for K in (upper, target))
        low = down(down(length) - up(2 * delta + to_matrix + to_target))
        if up(math.log(upper) + np.ptp(g) + 4 * delta) <= down(math.log(target)):
            high = 0.0
        elif upper <= target or is_member(problem, layout):
            high = up(length + 2 * delta + (0 if upper <= target else to_matrix))
    if proved is not None:
        g, delta = start_in_frame(layout, arrays, "witness_frame", size)
        along = dot(proved.diagonal[:, None], g[:, None])
        slack = (proved.diagonal_error + gamma(8)) * abs(g).max() + 2 * delta
        depth = math.fsum([proved.offset, -up(math.log(target)), along, -up(slack)])
        low = max(low, down(down(depth / proved.slope) - delta))
    return max(0.0, low), high


# The whole certificate


def check(A: Any, header: Data, arrays: Data) -> None:
    """Raise `ProofError` unless every claim in the header holds for the user's matrix A."""
    try:
        with np.errstate(all="ignore"):
            _check(Problem(A, header["gram"] is True, float(header["shift"])), header, arrays)
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ProofError(f"the certificate is malformed: {error!r}") from error


def _check(problem: Problem, header: Data, arrays: Data) -> None:
    family, claim, (rows, size) = header["family"], header["claim"], problem.A.shape
    require(size == family_size(family), f"it is for size {family_size(family)}, not {size}")
    require(problem.gram or rows == size, "the matrix is not square")
    lower, upper, proved = 1.0, math.inf, None
    if header["sandwich"] is not None:
        require(not isinstance(problem.A, LinearOperator), "an upper end needs the entries")
        upper = upper_end(problem, family, header["sandwich"], arrays).ratio
    if header["witness"] is not None:
        bound, proved = lower_end(problem, family, header["witness"], arrays)
        lower = max(lower, bound)
    _compare(claim, "", lower, upper)
    if header["kind"] == "threshold":
        return
    target = float(claim["target"])
    require(header["kind"] == "distance" and 1 <= target < math.inf, "its kind or target is bad")
    low, high = 0.0, math.inf
    if lower > target:
        low = math.inf
    elif "start_0" in arrays:
        low, high = distance_ends(problem, family, arrays, target, upper, proved)
    _compare(claim, "distance_", low, high)


def _compare(claim: Data, prefix: str, lower: float, upper: float) -> None:
    low, high = float(claim[prefix + "lower"]), float(claim[prefix + "upper"])
    name = "the distance" if prefix else "κ"
    require(low <= lower, f"it claims {name} ≥ {low:.12g}, but proves only {lower:.12g}")
    require(high >= upper, f"it claims {name} ≤ {high:.12g}, but proves only {upper:.12g}")
