"""Every proved claim is true of the user's own entries, for each family and each form of input.

Each case draws a nasty matrix, and holds what `best`, `condition` and `reach` say against 60-digit
arithmetic. By default the three take turns. KAPPASTAR_LONG=N runs all three on N seeds.
"""

import os
import re
from itertools import product

import mpmath
import numpy as np
import pytest
import scipy.sparse as sparse
from scipy.sparse.linalg import aslinearoperator

import kappastar as ks
from kappastar.certificates import planning, prover

LONG = int(os.environ.get("KAPPASTAR_LONG", "0"))
# A tridiagonal matrix of the second size is sparse to the checker.
SMALL, SPARSE = 6, 24
FAMILIES = [
    "scalar",
    "diagonal",
    "block:3",
    "full",
    "kron:2x{half}",
    "kron-diag:2x{half}",
    "sum(kron:2x2,scalar:{rest})",
    "lowrank:2",
    "diagonal+lowrank:1",
    "block:2+lowrank:1",
    "sparse:1",
    "sparse:1+lowrank:2",
    "cluster:2",
    "incomplete",
    "cholesky",
    "cholesky+lowrank:1",
    "kron-diag:2x{half}+lowrank:2",
]

exact = np.frompyfunc(lambda x: mpmath.mpf(x if isinstance(x, int) else float(x)), 1, 1)


@pytest.fixture(autouse=True)
def _many_digits():
    with mpmath.workdps(60):
        yield


# Each form turns R into what the user gives, the options, and the exact H, which is near RᵀR.


def dense(rng, R):
    A = R.T @ R * (1 + 2e-16 * rng.standard_normal((len(R.T),) * 2))
    return A, {}, (exact(A) + exact(A).T) / 2


def compressed(rng, R):
    A, options, H = dense(rng, R)
    return sparse.csc_array(A), options, H


def duplicates(rng, R):
    """Three int8 terms for each entry, whose sum overflows that type."""
    H = _whole(R, 300)
    rows, columns = np.tile(H.nonzero(), 3)
    terms = np.concatenate([(H[H != 0] + i) // 3 for i in range(3)]).astype(np.int8)
    return sparse.coo_array((terms, (rows, columns)), H.shape), {}, exact(H.astype(object))


def integers(rng, R):
    H = _whole(R, 2**52)
    return H, {}, exact(H.astype(object))


def _whole(R, largest):
    H = np.rint(R.T @ R * (largest / (R * R).sum(axis=0).max())).astype(np.int64)
    H = np.triu(H) + np.triu(H, 1).T
    return H + (H != 0).sum(axis=1).max() * np.eye(len(H), dtype=np.int64)


def float32(rng, R):
    A = (R.T @ R * (1 + 1e-5 * np.eye(len(R.T)))).astype(np.float32)
    return A, {}, (exact(A) + exact(A).T) / 2


def gram(rng, R):
    return sparse.csr_array(R) if rng.random() < 0.5 else R, {"gram": 1}, exact(R).T @ exact(R)


def shift(rng, R):
    """The shift cancels most of what is given."""
    H, eye = R.T @ R, np.eye(len(R.T))
    amount = rng.choice([-1e5, 1e5]) * np.linalg.svd(R, compute_uv=False)[-1] ** 2
    A = (H + H.T) / 2 - amount * eye
    return A, {"shift": amount}, exact(A) + exact(amount * eye)


def triangle(rng, R):
    L = np.tril(R.T @ R)
    return sparse.coo_array(L), {"triangle": True}, exact(L + np.tril(L, -1).T)


def operator(rng, R):
    A, options, H = rng.choice([gram, shift, triangle])(rng, R)
    if options.pop("triangle", False):
        A = H.astype(float)
    return aslinearoperator(A), options, H


FORMS = [dense, compressed, duplicates, integers, float32, gram, shift, triangle, operator]


def nasty_root(rng, size):
    """Ill-conditioned, with columns of all scales. At the larger size, RᵀR is tridiagonal."""
    if size == SMALL:
        left, right = (np.linalg.qr(rng.standard_normal((n, size)))[0] for n in (size + 2, size))
        R = left * np.geomspace(1, 10 ** rng.uniform(0.3, 4), size) @ right
    else:
        R = np.eye(size + 1, size) + np.eye(size + 1, size, -1) * rng.choice([-1, 1], size)
        R *= 10 ** (rng.uniform(-1, 1, (size + 1, 1)) * rng.choice([0.2, 2]))
    return R * 10 ** (rng.uniform(-1, 1, size) * rng.choice([0, 1.5]) + rng.uniform(-8, 8))


# The truth, from a metric's stored arrays alone


def as_matrix(M):
    return mpmath.matrix(M.tolist())


def frame_of(metric):
    arrays, size = metric.arrays, metric.shape[0]
    base = getattr(metric, "base", metric)
    if "scaling" in arrays:
        T = mpmath.diag((arrays["scaling"] * np.ones(size)).tolist())
    elif "frame_0" in arrays:
        T = mpmath.eye(size)
        for slot, stack in zip(base.family.slots, base.frame, strict=True):
            T = as_matrix(slot.place(stack, size).toarray()) * T
    else:
        stored = arrays.get("matrix")
        if stored is None:
            stored = sparse.csr_array(tuple(arrays[n] for n in ("values", "columns", "starts")))
            stored = stored.toarray()
        T = as_matrix(stored)
        if base.family.kind == "cholesky":
            T = mpmath.inverse(mpmath.cholesky(T, tol=0))
        elif base.family.kind == "incomplete":
            T = mpmath.inverse(T.T)
    if "basis" in arrays and arrays["basis"].size:
        U = as_matrix(arrays["basis"])
        T = T + U * (mpmath.diag(arrays["correction"].tolist()) * (U.T * T))
    return T


def spectrum(H, T=1):
    H = as_matrix(H) if isinstance(H, np.ndarray) else H
    return sorted(mpmath.eigsy(T * (T * H).T, eigvals_only=True))


def kappa(H, T):
    values = spectrum(H, T)
    return values[-1] / values[0]


def printed(pattern, text):
    return [mpmath.mpf(number) for number in re.findall(pattern.replace("#", r"(\S*\d)"), text)]


# The claims


def check_best(rng, A, options, H, spec):
    best = ks.best(A, spec, tol=rng.choice([1e-2, 1e-9]), **options)
    assert best.upper_proved or isinstance(A, sparse.linalg.LinearOperator)
    values = spectrum(H, frame_of(best.metric))
    if best.upper_proved:
        assert 1 <= values[0] <= values[-1] <= best.upper
    threshold = values[-1] / values[0]
    if spec in ("scalar", "lowrank:2"):
        rank, plain = 2 * (spec != "scalar"), spectrum(H)
        threshold = max(1, min(plain[-1 - p] / plain[rank - p] for p in range(rank + 1)))
    assert best.lower <= threshold
    assert best.lower_proved == best.family.has_lower_bound

    text = str(ks.verify(A, best.certificate))
    assert printed("κ below #", text)[0] <= threshold
    if best.upper_proved:
        assert printed("has κ ≤ #", text)[0] >= kappa(H, frame_of(best.certificate.metric))


def check_condition(rng, A, options, H, spec):
    """For a metric that was fitted to another matrix, given as such or by its entries."""
    size, rounded = len(H), H.astype(float)
    other = rounded + np.diag(rounded.diagonal() * 10 ** rng.uniform(-6, 0, size))
    G = ks.fit(sparse.csr_array(other) if size == SPARSE else other, spec)
    T = frame_of(G)
    if rng.random() < 0.3:
        G = G.toarray()
        T = mpmath.inverse(mpmath.cholesky(as_matrix(G), tol=0))
    found, truth = ks.condition(A, G, tol=rng.choice([1e-2, 1e-9]), **options), kappa(H, T)
    assert found.lower_proved
    assert found.upper_proved or isinstance(A, sparse.linalg.LinearOperator)
    assert found.lower <= truth
    assert truth <= found.upper or not found.upper_proved


def check_reach(rng, A, options, H, spec):
    """With a target on either side of a member's κ, or within rounding of it."""
    member = ks.best(H.astype(float), spec, tol=0.1 if "+" in spec else 1e-9).metric
    reached = kappa(H, frame_of(member))
    target = max(1.0, float(reached) * rng.choice([0.9, 1 - 1e-13, 1 + 1e-13, 1.3]))
    reach = ks.reach(A, spec, target, **options)
    assert ks.verify(A, reach.certificate).verdict == reach.verdict
    if reach.verdict == "unreachable":
        assert printed("κ ≤ # is unreachable", str(reach))[0] < reached
    if reach.verdict == "reachable" and reach.certificate.upper <= target:
        claimed = printed("κ ≤ # is reachable", str(reach))[0]
        assert kappa(H, frame_of(reach.certificate.metric)) <= claimed
    if reach.verdict == "reachable" and reach.distance is not None:
        for end in (member, reach.certificate.metric):
            T = frame_of(end)
            logs = np.array([mpmath.log(value) for value in spectrum(mpmath.eye(len(H)), T)])
            distance = mpmath.sqrt(((logs - logs.mean()) ** 2).sum())
            assert reach.distance.lower <= distance or kappa(H, T) > target
        if reach.distance.upper == 0:
            assert kappa(H, 1) <= target
        elif reach.certificate.upper <= target:
            assert distance <= reach.distance.upper


def cases():
    checks = [check_best, check_condition, check_reach]
    for (i, spec), (j, form) in product(enumerate(FAMILIES), enumerate(FORMS)):
        usual = SPARSE if (2 * i + j) % 13 == 0 else SMALL, checks[(i + j) % 5 % 3], 0
        for size, check, seed in product((SMALL, SPARSE), checks, range(LONG)) if LONG else [usual]:
            name = f"{check.__name__[6:]}-{spec}-{form.__name__}-{size}-{seed}"
            yield pytest.param(spec, form, size, check, (i, j, seed), id=name)


@pytest.mark.parametrize(("spec", "form", "size", "check", "seed"), list(cases()))
def test_every_proved_claim_is_true(spec, form, size, check, seed, monkeypatch):
    if size == SPARSE and "kron" not in spec:  # take the ways of large matrices
        monkeypatch.setattr(planning, "DENSE_FRAME_LIMIT", 0)
        monkeypatch.setattr(prover, "DENSE_FRAME_LIMIT", 0)
    rng = np.random.default_rng(seed)
    A, options, H = form(rng, nasty_root(rng, size))
    check(rng, A, options, H, spec.format(half=size // 2, rest=size - 4))


def cases_of_several():
    shareable = FAMILIES[: FAMILIES.index("lowrank:2")]
    for (i, spec), (j, form) in product(enumerate(shareable), enumerate(FORMS)):
        usual = [(SPARSE if (i + j) % 12 == 3 else SMALL, 0)] if (i + j) % 3 == 0 else []
        for size, seed in product((SMALL, SPARSE), range(LONG)) if LONG else usual:
            name = f"{spec}-{form.__name__}-{size}-{seed}"
            yield pytest.param(spec, form, size, (i, j, seed), id=name)


@pytest.mark.parametrize(("spec", "form", "size", "seed"), list(cases_of_several()))
def test_every_claim_about_several_matrices_is_true(spec, form, size, seed):
    """The last matrix takes the form. The others are near it, at other scales, with its options."""
    rng, spec = np.random.default_rng(seed), spec.format(half=size // 2, rest=size - 4)
    R = nasty_root(rng, size)
    A, options, H = form(rng, R)
    given, matrices, eye = [], [], np.eye(size)
    for scale in 10 ** rng.uniform(0, 3, 2) * (H.astype(float).trace() / (R * R).sum()) ** 0.5:
        near = R * scale * np.exp(rng.normal(0, 0.5, (len(R), 1)) + rng.normal(0, 0.2, size))
        added = options.get("shift", 0.0) * eye
        B = near if options.get("gram") else near.T @ near - added
        exactly = exact(B).T @ exact(B) if options.get("gram") else (exact(B) + exact(B).T) / 2
        given.append(B)
        matrices.append(exactly + exact(added))
    given, matrices = [*given, A], [*matrices, H]

    best = ks.best(given, spec, tol=rng.choice([1e-2, 1e-9]), **options)
    assert best.lower_proved
    assert best.upper_proved or isinstance(A, sparse.linalg.LinearOperator)
    spectra = [spectrum(M, frame_of(best.metric)) for M in matrices]
    worst = max(values[-1] / values[0] for values in spectra)
    rival = ks.best([M.astype(float) for M in matrices], spec, tol=1e-10).metric
    assert best.lower <= min(worst, max(kappa(M, frame_of(rival)) for M in matrices))
    verified = ks.verify(given, best.certificate)
    for result in [verified, best][: 1 + best.upper_proved]:
        for values, scale, own in zip(spectra, result.scales, result.kappas, strict=True):
            assert scale is None or scale <= values[0] <= values[-1] <= mpmath.mpf(own) * scale
    found = ks.condition(given, best.metric, tol=1e-9, **options)
    assert found.lower <= worst
    assert worst <= found.upper or not found.upper_proved


# Beside a null space


def projected(H, arrays):
    """P·H·P, for the exact projector off the certificate's basis, and that basis's dimension."""
    Z = arrays.get("null_basis")
    if Z is None:
        Z = np.eye(arrays["null_labels"].max() + 1)[arrays["null_labels"], 1:]
    Z = as_matrix(Z)
    P = mpmath.eye(len(H)) - Z * mpmath.inverse(Z.T * Z) * Z.T
    return P * as_matrix(H) * P, Z.cols


@pytest.mark.parametrize("seed", range(max(LONG, 1)))
@pytest.mark.parametrize("spec", FAMILIES)
def test_claims_beside_a_null_space(spec, seed):
    rng = np.random.default_rng([seed, FAMILIES.index(spec)])
    form = rng.choice([dense, compressed, gram, triangle])
    if rng.random() < 0.5:
        R, option = nasty_root(rng, SMALL)[: rng.integers(3, SMALL)], "auto"
    else:  # a path with an isolated vertex and one more break
        weights = 10 ** (rng.uniform(-2, 2, SPARSE - 1) + rng.uniform(-8, 8))
        weights[[0, rng.integers(1, SPARSE - 1)]] = 0
        R, option = np.diff(np.eye(SPARSE), axis=0) * weights[:, None], "constant"
    A, options, H = form(rng, R)
    spec = spec.format(half=len(H) // 2, rest=len(H) - 4)
    best = ks.best(A, spec, nullspace=option, tol=rng.choice([1e-2, 1e-9]), **options)
    assert ks.verify(A, best.certificate).lower == best.lower
    H, nullity = projected(H, best.certificate.arrays)

    values = spectrum(H, frame_of(best.metric))[nullity:]
    assert best.lower <= values[-1] / values[0]
    assert not best.upper_proved or 1 <= values[0] <= values[-1] <= best.upper
    found = ks.condition(A, best.metric, nullspace=option, tol=1e-9, **options)
    assert not found.lower_proved or found.lower <= values[-1] / values[0]
    assert not found.upper_proved or values[-1] / values[0] <= found.upper
    assert best.upper_proved or best.upper > 1e9 or "lowrank" in spec
