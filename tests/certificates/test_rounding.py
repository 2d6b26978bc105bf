"""Each of the checker's bounds holds in exact arithmetic, and fails without its allowance.

A trial draws a nasty input and yields inequalities (name, smaller, larger), with the exact side
worked out by mpmath. With `gamma` set to zero, every one of them must break in some trial.
The last part goes to the ends of float64's range, where the checker may refuse but must not err.
"""

import math
from contextlib import nullcontext, suppress
from functools import cache, partial, reduce

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sparse
from exact_systems import flushing
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import kappastar as ks
from kappastar.checker import cut as cuts
from kappastar.checker import pair as pairs
from kappastar.checker import rounding
from kappastar.checker.bordered import BorderedSides, Stretch
from kappastar.checker.corrected_pencil import BorderedPencilSides, corrected_quotient_bound
from kappastar.checker.distance import distance_ends, is_member, start_in_frame
from kappastar.checker.dominance import Discs
from kappastar.checker.enclosure import applied, formed
from kappastar.checker.failure import ProofError
from kappastar.checker.frames import Correction, metric_parts, scaling_part, slot_parts
from kappastar.checker.given import Given
from kappastar.checker.pair import pair_bound
from kappastar.checker.pencil import PencilSides, quotient_bound
from kappastar.checker.phases import phase_bound
from kappastar.checker.placement import place
from kappastar.checker.ritz import ritz_bound
from kappastar.checker.sandwich import FramedSides
from kappastar.cholesky import analyse, dense, simplicial

SIZE = 6


def part(kind, size):
    return {"kind": kind, "size": size}


def product(*parts):
    return {"kind": "kronecker", "parts": list(parts)}


def direct_sum(*parts, **order):
    return {"kind": "sum", "parts": list(parts), **order}


LINEAR = [part("diagonal", 6), {"kind": "blocks", "sizes": [2, 1, 3], "order": [4, 0, 2, 5, 1, 3]}]
FAMILIES = [
    *LINEAR,
    product(part("full", 2), part("full", 3)),
    product(direct_sum(part("full", 2), part("scalar", 1)), part("diagonal", 2)),
    direct_sum(
        product(part("full", 2), part("full", 2)), part("scalar", 2), order=[5, 3, 1, 0, 2, 4]
    ),
]

# Exact arithmetic, on object arrays

exact = np.frompyfunc(lambda x: mpmath.mpf(float(x)), 1, 1)
log = np.frompyfunc(mpmath.log, 1, 1)


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(70):
        yield


def eigenvalues(M):
    return np.array(sorted(mpmath.eigsy(mpmath.matrix(M.tolist()), eigvals_only=True)))


def inverse(M):
    return np.array(mpmath.inverse(mpmath.matrix(M.tolist())).tolist())


def length(M):
    return mpmath.sqrt((M * M).sum())


def assemble(family, stacks):
    """The matrix that docs/certificates.md says these stacks stand for."""
    kind, stacks = family["kind"], iter(stacks)
    if kind == "scalar":
        return next(stacks).item() * np.eye(family["size"])
    if kind in ("diagonal", "full"):
        blocks = next(stacks)
    elif kind == "blocks":
        by_size = {n: iter(next(stacks)) for n in sorted(set(family["sizes"]))}
        blocks = [next(by_size[n]) for n in family["sizes"]]
    else:
        blocks = [assemble(each, stacks) for each in family["parts"]]
    M = reduce(np.kron, blocks) if kind == "kronecker" else scipy.linalg.block_diag(*blocks)
    positions = np.argsort(family.get("order", range(len(M))))
    return M[np.ix_(positions, positions)]


def shapes(family):
    return [slot.shape[:2] for slot in place(family).slots]


@cache
def basis_of_logarithms(index):
    """An orthonormal basis of L, by Gram-Schmidt on the group's tangents at the identity."""
    family, basis = FAMILIES[index], []
    for i, (count, n) in enumerate(shapes(family)):
        for c, a, b in np.ndindex(count, n, n):
            stacks = [np.tile(np.eye(m), (k, 1, 1)) for k, m in shapes(family)]
            stacks[i][c, a, b] += 1
            Z = assemble(family, stacks) - np.eye(SIZE)
            Z = exact(Z + Z.T)
            Z = Z - sum((Z * B).sum() * B for B in basis)
            if length(Z) > 1e-30:
                basis.append(Z / length(Z))
    return basis


# Nasty inputs


def rotation(rng, n):
    return np.linalg.qr(rng.standard_normal((n, n)))[0]


def graded(rng, n, spread):
    """A matrix with singular values from 1 to `spread`."""
    return rotation(rng, n) * np.geomspace(1, spread, n) @ rotation(rng, n)


def random_frame(rng, family, spread):
    return [
        np.array([graded(rng, n, spread) * 10 ** rng.uniform(-3, 3) for _ in range(count)])
        for count, n in shapes(family)
    ]


def random_problem(rng, root):
    """About root·rootᵀ, as a Gram matrix or unsymmetric by rounding, maybe sparse and shifted."""
    gram, shifted, is_sparse = rng.random(3) < 0.4
    shift = float((root**2).sum(axis=1).min()) * shifted * (1e-9 if gram else 0.5)
    if gram:
        A = rotation(rng, 3 * SIZE)[:, :SIZE] @ root.T
        H = exact(A).T @ exact(A)
    else:
        A = (root @ root.T - shift * np.eye(SIZE)) * (1 + 2e-16 * rng.standard_normal(root.shape))
        H = (exact(A) + exact(A).T) / 2
    problem = Given(sparse.csr_array(A) if is_sparse else A, gram, shift)
    return problem, H + exact(shift * np.eye(SIZE))


def random_framed(rng, family, *, inner=None, frame_spread=None, enclose=formed):
    """An `Enclosure` and the exact H̃, where T cancels most of an ill-conditioned H."""
    frame = random_frame(rng, family, frame_spread or rng.choice([1, 30]))
    inner = graded(rng, SIZE, rng.choice([2, 100])) if inner is None else inner
    T = assemble(family, map(exact, frame))
    problem, H = random_problem(rng, np.linalg.solve(T.astype(float), inner))
    parts = slot_parts(place(family), frame, SIZE, formed=enclose is formed)
    return enclose(problem, parts), T @ H @ T.T


def eigenvectors(framed):
    return np.linalg.eigh(framed.A @ np.eye(SIZE))[1]


OUTWARDS = [0, *np.geomspace(1e-16, 0.1, 31)]
# From the wrong side of the truth, where only rounding can let a factorisation through.
ACROSS = [*-np.geomspace(1e-12, 1e-15, 7), *OUTWARDS]


def tightest(attempt, slacks=OUTWARDS):
    """The attempt's result at the least slack that the checker accepts."""
    for slack in slacks:
        with suppress(ProofError, np.linalg.LinAlgError):
            return attempt(slack)
    raise AssertionError("the checker refuses a true claim with ample slack")


# The trials


def framing_error(framed, H):
    error = (H - exact(framed.A @ np.eye(SIZE))) / np.outer(*[exact(framed.scale)] * 2)
    return abs(eigenvalues(error)).max()


def framing(rng):
    framed, H = random_framed(rng, rng.choice(FAMILIES))
    yield "slots", framing_error(framed, H), framed.error

    scaling, U = 10 ** rng.uniform(-8, 8, SIZE), rotation(rng, SIZE)[:, :2]
    correction = np.array([1e-3, 30]) - 1
    T = (np.eye(SIZE) + exact(U) * exact(correction) @ exact(U).T) * exact(scaling)
    problem, H = random_problem(rng, np.linalg.inv(T.astype(float)))
    family = {"kind": "diagonal+lowrank", "size": SIZE, "rank": 2}
    arrays = {"scaling": scaling, "basis": U, "correction": correction}
    framed = formed(problem, metric_parts(family, arrays))
    yield "low rank", framing_error(framed, T @ H @ T.T), framed.error

    T = np.tril(np.triu(graded(rng, SIZE, 100), -2)) * 10 ** rng.uniform(-8, 8, SIZE)
    problem, H = random_problem(rng, np.linalg.inv(T))
    rows = sparse.csr_array(T)
    arrays = {"values": rows.data, "columns": rows.indices, "starts": rows.indptr}
    framed = formed(problem, metric_parts({"kind": "sparse", "size": SIZE, "width": 2}, arrays))
    yield "sparse", framing_error(framed, exact(T) @ H @ exact(T).T), framed.error


def scaling(rng):
    """A matrix that is sparse to the checker, whose shift cancels its diagonal."""
    t, beside = 10 ** rng.uniform(-5, 5, 16), rng.standard_normal(15) * (np.arange(15) % 2)
    A = sparse.diags_array([beside, 1e3 + rng.random(16), beside * (1 + 2e-16)], offsets=[-1, 0, 1])
    framed = formed(Given(A.tocsr(), False, -997.1), [scaling_part(t, 16)])
    assert sparse.issparse(framed.A)
    H = (exact(A.toarray()) + exact(A.toarray().T)) / 2 + exact(-997.1 * np.eye(16))
    error = (H * np.outer(exact(t), exact(t)) - exact(framed.A.toarray())).astype(float)
    yield "error", np.linalg.norm(error / np.outer(framed.scale, framed.scale), 2), framed.error


def products(rng):
    framed, H = random_framed(rng, rng.choice(FAMILIES), enclose=applied)
    X = np.linalg.eigh(H.astype(float))[1][:, :2]
    low, high, image = framed.energy(X)
    value = (exact(X) * (H @ exact(X))).sum()
    yield "lower", low, value
    yield "upper", value, high
    yield "image", length(exact(image) - H @ exact(X)), framed.image_error(X)
    assert eigenvalues(H)[-1] <= framed.norm


def energy(rng):
    framed, H = random_framed(rng, rng.choice(FAMILIES))
    for X in (eigenvectors(framed)[:, :1], 1e15 * rng.standard_normal((SIZE, 4))):
        low, high, _ = framed.energy(X)
        value = (exact(X) * (H @ exact(X))).sum()
        yield "lower", low, value
        yield "upper", value, high


def factoring(rng):
    """Singular but for rounding, with rows of all scales and a hub that qdldl must move last."""
    B = rng.standard_normal((8, 8)) * (rng.random((8, 8)) < 0.15)
    B[0] = rng.standard_normal(8)
    B = B + B.T
    scale = 10 ** rng.uniform(-10, 10, 8)
    bottom = np.linalg.eigvalsh(B)[0]
    for storage in (np.array, sparse.csr_array):

        def attempt(slack, storage=storage):
            M = (B - (bottom * (1 - 1e-15) - slack) * np.eye(8)) * np.outer(scale, scale)
            return M, analyse(storage(M)).inertia(storage(M), 1 / scale).error

        M, error = tightest(attempt)
        weighted = exact(M) * np.outer(*[exact(1 / scale)] * 2)
        yield storage.__name__, 0, eigenvalues(weighted + np.diag(error))[0]


def sandwich(rng):
    framed, H = random_framed(rng, rng.choice(FAMILIES))
    bottom, top = eigenvalues(H)[[0, -1]]
    low, high = np.linalg.eigvalsh(framed.A @ np.eye(SIZE))[[0, -1]]

    sides = FramedSides(framed)

    def bound(side, value, margin=0.0):
        return sides.prove(sides.plan(), side, value, margin)

    first = tightest(lambda slack: bound("floor", low * (1 - slack)))
    yield "floor", first.value, bottom
    second = tightest(lambda slack: bound("floor", low * (1 - slack), first.rounding))
    yield "floor with a margin", second.value, bottom
    yield "ceiling", top, tightest(lambda slack: bound("ceiling", high * (1 + slack))).value


def dominance(rng):
    """With balanced signs and an eigenvector as weights, only rounding is lost."""
    for side, end, sign in (("floor", 0, 1), ("ceiling", -1, -1)):
        signs, couplings = rng.choice([-1, 1], SIZE), np.triu(rng.uniform(0.1, 1, (SIZE, SIZE)), 1)
        inner = -sign * (couplings + couplings.T) * np.outer(signs, signs)
        inner += (10 ** rng.uniform(-6, 0) - np.linalg.eigvalsh(inner)[0]) * np.eye(SIZE)
        framed, H = random_framed(rng, rng.choice(LINEAR), inner=np.linalg.cholesky(inner))
        discs, weights = Discs.of(framed), abs(eigenvectors(framed)[:, end])
        reached = sign * (sign * discs.centres - discs.couplings @ weights / weights).min()

        def attempt(slack, side=side, sign=sign, discs=discs, weights=weights, reached=reached):
            discs.prove(side, reached * (1 - sign * slack), weights)
            return reached * (1 - sign * slack)

        yield side, sign * tightest(attempt), sign * eigenvalues(H)[end]


def random_correction(rng, basis, digits=2):
    """Of the two least and the greatest eigenvalue, by a basis that is not quite orthonormal."""
    U = basis[:, [0, 1, -1]] + rng.choice([0, 0, 1e-7]) * rng.standard_normal((SIZE, 3))
    c = 10 ** (rng.uniform(0, digits, 3) * [1, 1, -1]) - 1
    return Correction(U, c), np.eye(SIZE) + exact(U) * exact(c) @ exact(U).T


def stretch(rng):
    correction, P = random_correction(rng, rotation(rng, SIZE))
    U = exact(correction.U)
    for sign in (1, -1):
        n = sign * ((1 + correction.c) ** -2 - 1)
        least = eigenvalues(P @ (sign * np.eye(SIZE) + U * exact(n) @ U.T) @ P)[0]
        yield f"sign {sign}", Stretch(correction).least(sign, n), least
    diagonal = 10 ** rng.uniform(-9, 0, SIZE)
    assert eigenvalues(P * exact(diagonal) @ P)[-1] <= Stretch(correction).greatest(diagonal)


def bordered(rng):
    basis = rotation(rng, SIZE)
    # The slack of a strong correction would hide the rounding of a cancelling frame.
    digits, frame_spread = [(2, 1), (0.01, 100)][rng.integers(2)]
    correction, P = random_correction(rng, basis, digits)
    inner = np.linalg.solve(P.astype(float), basis * rng.uniform(1, 3, SIZE))
    framed, H = random_framed(rng, rng.choice(LINEAR), inner=inner, frame_spread=frame_spread)
    sides = BorderedSides(framed._replace(A=sparse.csr_array(framed.A)), correction)
    plan, values = sides.plan(method="simplicial"), eigenvalues(P @ H @ P)
    for side, truth, sign in (("floor", values[0], 1), ("ceiling", values[-1], -1)):

        def attempt(slack, margin=0.0, side=side, truth=truth, sign=sign):
            return sides.prove(plan, side, float(truth) * (1 - sign * slack), margin)

        first = tightest(attempt, ACROSS)
        second = tightest(partial(attempt, margin=first.rounding), ACROSS)
        yield side, sign * first.value, sign * truth
        yield f"{side} with a margin", sign * second.value, sign * truth
        assert abs(first.value / truth - 1) < 0.1


def pencil(rng):
    root = graded(rng, SIZE, rng.choice([2, 1e3])) * 10 ** rng.uniform(-5, 5, (SIZE, 1))
    G = (root @ root.T + (root @ root.T).T) / 2
    problem, H = random_problem(rng, 16 * root @ graded(rng, SIZE, 3))
    if rng.random() < 0.5:
        metric, T = Given(G), inverse(np.array(mpmath.cholesky(mpmath.matrix(G.tolist())).tolist()))
    else:  # as an incomplete factor is given
        metric, T = Given(sparse.csr_array(root.T), gram=True), inverse(exact(root))
    sides, values = PencilSides(problem, metric, 4.0), eigenvalues(T @ H @ T.T) / 16
    for side, truth, sign in (("floor", values[0], 1), ("ceiling", values[-1], -1)):

        def attempt(slack, side=side, truth=truth, sign=sign):
            value = float(truth) * (1 - sign * slack)
            margin = 1.05 * sides.prove(sides.plan(), side, value).rounding
            if sides.prove(sides.plan(), side, value, margin).value != value:
                raise ProofError
            return value

        yield side, sign * tightest(attempt, ACROSS), sign * truth
    vectors = (T.T @ exact(np.linalg.eigh((T @ H @ T.T).astype(float))[1])).astype(float)
    yield (
        "lower",
        quotient_bound(problem, metric, vectors[:, -1], vectors[:, 0]),
        values[-1] / values[0],
    )


def corrected_pencil(rng):
    basis = rotation(rng, SIZE)
    digits, spread = [(1, 2), (0.01, 1e3)][rng.integers(2)]
    correction, P = random_correction(rng, basis, digits)
    root = graded(rng, SIZE, spread) * 10 ** rng.uniform(-5, 5, (SIZE, 1))
    inner = np.linalg.solve(P.astype(float), basis * rng.uniform(1, 3, SIZE))
    problem, H = random_problem(rng, root @ inner)
    metric, T = Given(sparse.csr_array(root.T), gram=True), P @ inverse(exact(root))
    sides, values = BorderedPencilSides(problem, metric, correction), eigenvalues(T @ H @ T.T)
    for side, truth, sign in (("floor", values[0], 1), ("ceiling", values[-1], -1)):

        def attempt(slack, side=side, truth=truth, sign=sign):
            value = float(truth) * (1 - sign * slack)
            margin = 2 * sides.prove(sides.plan(), side, value).rounding
            if not math.isfinite(bound := sides.prove(sides.plan(), side, value, margin).value):
                raise ProofError
            return bound

        bound = tightest(attempt, ACROSS)
        yield side, sign * bound, sign * truth
        assert abs(bound / truth - 1) < 0.01
    vectors = (T.T @ exact(np.linalg.eigh((T @ H @ T.T).astype(float))[1])).astype(float)
    bound = corrected_quotient_bound(problem, metric, correction, vectors[:, -1], vectors[:, 0])
    yield "lower", bound, values[-1] / values[0]
    assert bound > 0.99 * values[-1] / values[0]


def pair(rng):
    """Y is X turned block by block, so that only rounding decides which dominates."""
    family = rng.choice(LINEAR)
    framed, H = random_framed(rng, family)
    layout, X = place(family), rng.standard_normal((SIZE, 3))
    Y = X.copy()
    for block in (block.ravel() for slot in layout.slots for block in slot):
        Y[block] = X[block] @ rotation(rng, 3)

    def attempt(slack):
        larger = Y * (1 + slack)
        return exact(larger), pair_bound(framed, layout, X, larger)

    (y, bound), x = tightest(attempt), exact(X)
    within_blocks = assemble(family, [np.ones((count, n, n)) for count, n in shapes(family)])
    yield "domination", 0, eigenvalues((y @ y.T - x @ x.T) * within_blocks)[0]
    yield "ratio", bound, (x * (H @ x)).sum() / (y * (H @ y)).sum()


def ritz(rng):
    inner = rotation(rng, SIZE) * np.geomspace(1, 1e5, SIZE)
    framed, H = random_framed(rng, part("scalar", SIZE), inner=inner)
    values, V = eigenvalues(H), eigenvectors(framed)
    for rank in range(3):
        threshold = min(values[-1 - p] / values[rank - p] for p in range(rank + 1))
        X, Y = V[:, ::-1][:, : rank + 1], V[:, : rank + 1]
        yield "threshold", ritz_bound(framed, rank, X, Y), threshold


def phases(rng):
    """Y solves the pencil of random phases, so that Gershgorin's discs are only rounding."""
    family, rank = rng.choice([*LINEAR, FAMILIES[3]]), int(rng.integers(3))
    framed, H = random_framed(rng, family, enclose=rng.choice([formed, applied]))
    layout, turns = place(family), np.exp(7j * rng.random(SIZE))
    turns[1:] *= rng.choice([1, 0.9, 1.2, 0.1], SIZE - 1)
    for slot in layout.slots:
        turns[slot] = turns[slot[:, :1]]
    turns *= rng.uniform(0.8, 1.2) / abs(turns).max()
    A = framed.A @ np.eye(SIZE)
    ratios, Y = scipy.linalg.eigh(turns.conj()[:, None] * A * turns, A)
    Y = np.ascontiguousarray((Y / np.sqrt(ratios))[:, -1 - rank :])
    bound = phase_bound(framed, layout, rank, turns[:, None].view(float), Y.view(float))

    def energies(Z):
        gram = mpmath.matrix(Z.tolist()).H * mpmath.matrix((H @ Z).tolist())
        return sorted(mpmath.eighe(gram, eigvals_only=True))

    y, phi = (exact(Z.real) + 1j * exact(Z.imag) for Z in (Y, turns))
    truth = energies(phi[:, None] * y)[0] / energies(y)[-1] / max(abs(phi)) ** 2
    yield "ratio", bound, truth
    assert bound > 0.99 * truth


def cut(rng):
    index = rng.integers(len(FAMILIES))
    framed, H = random_framed(rng, FAMILIES[index])
    values, vectors = eigenvalues(H), eigenvectors(framed)
    claim = {"floor": float(values[0]) * (1 - 1e-3), "ceiling": float(values[-1]) * (1 + 1e-3)}
    X, Y = vectors[:, -2:] @ rng.standard_normal((2, 3)), vectors[:, :1]
    proved = cuts.cut(framed, place(FAMILIES[index]), claim, X, Y)

    P, Q = (M @ M.T / (M * M).sum() for M in (exact(framed.energy(X)[2]), exact(Y)))
    offset = -mpmath.log((P * inverse(H)).sum() * (Q * H).sum())
    slope = length(np.array([((Q - P) * B).sum() for B in basis_of_logarithms(index)]))
    rho = mpmath.sqrt(SIZE) * slope / 2
    yield "offset", proved.offset, offset
    yield "slope", slope, proved.slope
    yield "diagonal", abs((Q - P).diagonal() - proved.diagonal).sum(), proved.diagonal_error
    assert proved.log_condition >= mpmath.log(values[-1] / values[0])
    assert proved.slope <= slope + 1e-9
    threshold = mpmath.exp((offset - rho * proved.log_condition) / (1 + rho))
    yield "threshold", proved.threshold(), threshold


def thin_cut(rng):
    """The family holds the best member for this H̃, the identity, and the witness is exact."""
    family = rng.choice([part("diagonal", 4), product(part("diagonal", 2), part("full", 2))])
    frame = [2.0 ** rng.integers(-9, 9) * np.tile(np.eye(n), (k, 1, 1)) for k, n in shapes(family)]
    T, off = assemble(family, frame), 1 - 10 ** rng.uniform(-6, -1)
    inner = np.eye(4) + off * np.kron([[0, 1], [1, 0]], np.diag([1, -1]))
    top, bottom = (np.array([[1, 0], [0, 1], [s, 0], [0, -s]], float) for s in (1, -1))
    parts = slot_parts(place(family), frame, 4, formed=False)
    framed = applied(Given(inner / T[0, 0] ** 2), parts)
    mixing = rotation(rng, 2)
    bound = cuts.thin_cut_bound(framed, place(family), top @ mixing, bottom @ mixing)
    threshold = (1 + exact(off)) / (1 - exact(off))
    yield "threshold", bound, threshold
    assert bound > threshold * (1 - 1e-6)


def start(rng):
    """The distance from T G₀ Tᵀ to e^g, up to scale, is at most 2δ."""
    family = rng.choice(FAMILIES)
    frame, arrays = random_frame(rng, family, rng.choice([1, 1e4])), {}
    for i, T in enumerate(frame):
        W = np.linalg.inv(T) * 10 ** rng.uniform(-1, 1, (len(T), 1, T.shape[1]))
        arrays[f"frame_{i}"], arrays[f"start_{i}"] = T, (W @ W.mT + (W @ W.mT).mT) / 2
    g, delta = start_in_frame(place(family), arrays, "frame", SIZE)
    T = assemble(family, map(exact, frame)) * np.array([[mpmath.exp(-x / 2)] for x in g])
    G = assemble(family, (exact(arrays[f"start_{i}"]) for i in range(len(frame))))
    logs = log(eigenvalues(T @ G @ T.T))
    yield "delta", length(logs - logs.mean()), 2 * delta
    assert delta < 1e-3


def distance(rng):
    """For d = 2 and a family that holds H, D = (log κ(G₀⁻¹H) − log K)/√2."""
    kind, wanted = rng.choice(["diagonal", "full"]).item(), rng.choice([1, 3])
    family = part(kind, 2)
    frame = random_frame(rng, family, rng.choice([1, 1e3]))
    T, layout = assemble(family, frame), place(family)
    W = np.linalg.inv(T)
    H, G = (W * ends @ W.T for ends in ([wanted, 1], [1, 10 ** rng.uniform(0.1, 3)]))
    H, G = (H + H.T) / 2, (G + G.T) / 2
    starts = G[None] if kind == "full" else G.diagonal().reshape(2, 1, 1)
    arrays = {"frame_0": frame[0], "witness_frame_0": frame[0], "start_0": starts}

    bottom, top = eigenvalues(exact(T) @ exact(H) @ exact(T).T)
    upper = math.nextafter(float(top / bottom), math.inf)
    problem, target = Given(H, False, 0.0), upper if wanted > 1 else 1.0
    framed = formed(problem, slot_parts(layout, frame, 2))
    proved = cuts.cut(framed, layout, {"floor": 0.5, "ceiling": 6}, *np.hsplit(np.eye(2), 2))
    low, high = distance_ends(problem, family, arrays, target, upper, proved)

    whitener = inverse(np.array(mpmath.cholesky(mpmath.matrix(G.tolist())).tolist()))
    bottom, top = eigenvalues(whitener @ exact(H) @ whitener.T)
    truth = mpmath.log(top / bottom / target) / mpmath.sqrt(2)
    yield "lower", low, truth
    yield "upper", truth, high
    assert high - low < 1e-3


# Enough seeds that each allowance is needed on one of them, however the BLAS rounds.
TRIALS = {
    framing: 30,
    scaling: 5,
    products: 20,
    energy: 40,
    factoring: 30,
    sandwich: 30,
    dominance: 120,
    stretch: 20,
    bordered: 60,
    pencil: 40,
    corrected_pencil: 60,
    pair: 90,
    ritz: 30,
    phases: 30,
    cut: 30,
    thin_cut: 20,
    start: 30,
    distance: 120,
}
each_trial = pytest.mark.parametrize("trial", TRIALS, ids=lambda trial: trial.__name__)


def inequalities(trial, seed):
    return list(trial(np.random.default_rng(seed)))


@each_trial
def test_bound_holds_in_exact_arithmetic(trial):
    for seed in range(TRIALS[trial]):
        for name, smaller, larger in inequalities(trial, seed):
            assert smaller <= larger, f"{name}, seed {seed}"


@each_trial
def test_bound_fails_without_its_allowance(trial, monkeypatch):
    monkeypatch.setattr(rounding, "ONE_ROUNDING", 0.0)
    for method in (dense, simplicial):
        monkeypatch.setattr(method, "rounding_weights", lambda weights, terms: 0 * weights)
    unbroken = {name for name, _, _ in inequalities(trial, 0)}
    for seed in range(TRIALS[trial]):
        unbroken -= {name for name, small, large in inequalities(trial, seed) if small > large}
        if not unbroken:
            break
    assert not unbroken


# The ends of the range


each_mode = pytest.mark.parametrize("mode", [nullcontext, flushing], ids=["gradual", "flushing"])


def extreme_frame(rng, family, size):
    """Of about this size in all. Its Kronecker factors may be far apart, and so may its rows."""
    frame = [np.array([graded(rng, n, 3) for _ in range(count)]) for count, n in shapes(family)]
    if family["kind"] != "kronecker":
        return [stack * size * 10 ** rng.uniform(-20, 20, (len(stack), 1, 1)) for stack in frame]
    digits = math.log10(size)
    apart = rng.choice([-1, 1]) * rng.choice([rng.uniform(0, 307), rng.uniform(280, 307)])
    last = np.clip(apart, digits - 307, digits + 307)
    return [*(stack * 10 ** (digits - last) for stack in frame[:-1]), frame[-1] * 10**last]


def extreme_products(rng, mode):
    """Returns None if the checker refuses, and otherwise its errors as shares of their bounds."""
    family, (gram, is_operator, is_formed) = FAMILIES[rng.integers(4)], rng.random(3) < 0.4
    root_size = 10 ** rng.choice([0, rng.uniform(-150, 150), 150, -150])
    frame = extreme_frame(rng, family, 10 ** rng.choice([0, rng.uniform(-45, 45)]) / root_size)
    root = graded(rng, SIZE, 3) * root_size
    A = root if gram else root.T @ root
    X = rng.standard_normal((SIZE, 2)) * 10 ** rng.choice([-19.0, 0, 19])
    problem = Given(aslinearoperator(A) if is_operator else A, gram)
    try:
        with np.errstate(all="ignore"), mode():
            parts = slot_parts(place(family), frame, SIZE, formed=is_formed)
            framed = (formed if is_formed else applied)(problem, parts)
            (low, high, image), stray = framed.energy(X), framed.image_error(X)
    except ProofError:
        return None
    T, H = assemble(family, map(exact, frame)), exact(A)
    truth = T @ (H.T @ H if gram else (H + H.T) / 2) @ T.T @ exact(X)
    value = (exact(X) * truth).sum()
    return low <= value <= high and length(exact(image) - truth) <= stray


@each_mode
def test_products_are_enclosed_or_refused_in_unbalanced_and_extreme_frames(mode):
    held = [extreme_products(np.random.default_rng(seed), mode) for seed in range(200)]
    assert [seed for seed, holds in enumerate(held) if holds is not None and not holds] == []
    assert held.count(None) < 100


def lower_end_only(family, witness, lower, **arrays):
    header = ks.best(np.eye(2)).certificate.header | {"sandwich": None, "family": family}
    header |= {"version": 2, "witness": witness, "claim": {"lower": lower, "upper": math.inf}}
    return ks.Certificate(header, arrays)


@each_mode
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize(
    ("A", "gram", "first", "second"),
    [
        (aslinearoperator(np.eye(4)), False, 1e305, 1e-305),
        (aslinearoperator(np.eye(4)), False, 1e290, 1e-290),
        (1e149 * np.eye(4), True, 1e148, 1e-297),
        (np.eye(4), False, 1e305, 1e-305),
    ],
)
def test_underflow_between_factors_cannot_condemn_the_identity(mode, joint, A, gram, first, second):
    family, stacks = product(*[part("diagonal", 2)] * 2), [first, second]
    frame = [np.ones((1, 1, 1))] * joint + [np.full((2, 1, 1), value) for value in stacks]
    arrays = {f"witness_frame_{i}": stack for i, stack in enumerate(frame)}
    arrays |= {"X": np.ones((4, 1)), "Y": np.full((4, 1), 1e-20)}
    proof = lower_end_only(family, {"kind": "thin cut"}, 1 + 1e-9, **arrays)
    proof.header["gram"] = gram
    if joint:
        proof.header["witness"] = {"kind": "joint cut", "matrices": [0]}
        proof.header.update(kind="several", matrices=[{"upper": math.inf, "sandwich": None}])
    with pytest.raises(ks.ProofError, match=r"swamps|proves only 1$"), mode():
        ks.verify([A] if joint else A, proof)


def test_an_operator_in_single_precision_loses_no_small_witness():
    def times(X):
        return np.float32(1e20) * X.astype(np.float32)

    A = LinearOperator((2, 2), times, times, times, np.float32)
    framed = applied(Given(A), [scaling_part(np.full(2, 1e-27), 2)])
    low, high, _ = framed.energy(np.full((2, 1), 1e-19))
    assert low <= 2e-72 <= high < 1.001 * low


def test_a_factor_that_overflows_is_no_proof_of_definiteness():
    """The last pivot is NaN, from ∞·0."""
    M = np.array([[1e-300, 0, 1e200], [0, 1, 0], [1e200, 0, 1]])
    assert not pairs.has_cholesky(M[None])
    assert pairs.has_cholesky(np.diag(M.diagonal())[None])


@each_mode
def test_a_subnormal_entry_keeps_a_matrix_out_of_the_family(mode):
    coupled, uneven = np.array([[1, 1e-310], [1e-310, 1]]), np.diag([1e-300, 1.0000000001e-300])
    stored = [Given(coupled), Given(sparse.csr_array(coupled))]
    with mode():
        assert not any(is_member(given, place(part("diagonal", 2))) for given in stored)
        assert not is_member(Given(uneven), place(part("scalar", 2)))
        assert is_member(Given(np.array([[2, -0.0], [0, 2]])), place(part("scalar", 2)))


@each_mode
def test_a_subnormal_entry_of_the_start_counts_towards_its_distance(mode):
    """T G₀ Tᵀ is a multiple of [[1, 1e-8], [1e-8, 1]], by an entry that may be taken for 0."""
    T = np.diag([9e99, 9e99])
    G = np.array([[2e-300, 2e-308], [2e-308, 2e-300]])
    with mode():
        _, delta = start_in_frame(
            place(part("full", 2)), {"frame_0": T[None], "start_0": G[None]}, "frame", 2
        )
    assert 2 * delta >= math.sqrt(2) * 1e-8


@each_mode
@pytest.mark.parametrize("size", [1e-149, 1e149])
@pytest.mark.parametrize("spec", ["diagonal", "kron:2x3", "diagonal+lowrank:1", "lowrank:1"])
def test_honest_proofs_lose_nothing_at_the_ends_of_the_range(mode, size, spec, rng):
    A = graded(rng, SIZE, 10)
    plain = ks.best(A, spec, gram=True, tol=1e-4)
    ends = plain.lower, plain.upper
    for H, gram in ((size * A, True), (size * A.T @ A / 100, False)):
        with mode():
            found = ks.best(H, spec, gram=gram, tol=1e-4)
            verified = ks.verify(H, found.certificate)
        assert (verified.lower, verified.upper) == pytest.approx(ends, rel=1e-3)


def test_single_precision_is_refused_only_where_reading_it_may_lose_entries():
    H = np.array([[2, 1], [1, 2]], np.float32)
    tiny, identity = np.float32(1e-38) * H, ks.best(2e-38 * np.eye(2))
    with flushing():
        assert ks.best(H).upper == pytest.approx(3, rel=0.01)
        for ask in (ks.best, ks.condition, partial(ks.verify, certificate=identity.certificate)):
            with pytest.raises(ks.InputError, match="reads subnormal numbers as zero"):
                ask(tiny)
    assert ks.best(tiny).upper == pytest.approx(3, rel=0.01)
