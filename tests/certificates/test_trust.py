"""Only the checker makes a proved bound: whatever else goes wrong, "proved" stays true."""

import ast
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sparse
from support import kappa, random_spd

import kappastar as ks
from kappastar import checker
from kappastar.certificates import prover, widening
from kappastar.certificates.ends import threshold_certificate
from kappastar.certificates.witnesses import Ritz
from kappastar.checker import lower
from kappastar.checker.claims import loosened
from kappastar.checker.failure import NotDefinite
from kappastar.checker.given import Given
from kappastar.checker.upper import MetricCheck
from kappastar.cholesky import analyse, dense, multifrontal, simplicial
from kappastar.io.gallery import diffusion
from kappastar.linalg.matrix import spd_matrix

PACKAGE = Path(checker.__file__).parents[1]
H = random_spd(np.random.default_rng(0), 8, 1e3)
H = (H + H.T) / 2
OTHER = np.diag(np.arange(1.0, 9)) @ H @ np.diag(np.arange(1.0, 9))
# No side of this one has balanced signs, so both are factored.
SIGNED = sparse.random_array((60, 60), density=0.03, rng=0, data_sampler=lambda size: np.ones(size))
SIGNED = sparse.csr_array(sparse.triu(SIGNED, 1) - sparse.tril(SIGNED, -1) + 4 * np.eye(60))
SIGNED = sparse.csr_array(SIGNED + SIGNED.T)


def ours_imported_by(module):
    """Imports inside functions count too."""
    path = PACKAGE / module.replace(".", "/")
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0
            names = [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
        for name in (n.removeprefix("kappastar.") for n in names if n.startswith("kappastar")):
            place = PACKAGE / name.replace(".", "/")
            beside = {path.stem for path in place.parent.glob("*")}  # in their true case
            if name == "kappastar" or place.name in beside:
                yield name


def test_the_trusted_base_is_what_the_checker_says_it_is():
    untrusted = {"cholesky.ordering", "cholesky.envelope", "cholesky.substitution"}
    runtime = {"runtime.workers", "runtime.threads", "runtime.compiled"}
    reached, uses = set(), set()
    waiting = {f"checker.{path.stem}" for path in (PACKAGE / "checker").glob("*.py")}
    while waiting:
        reached.add(module := waiting.pop())
        imported = set(ours_imported_by(module))
        uses |= {(module, name) for name in imported & untrusted}
        waiting |= imported - untrusted - reached
    outside = {name for name in reached if not name.startswith(("checker", "cholesky"))}
    # One only counts cores, and the other only says that kernels are being compiled.
    assert outside == runtime | {"runtime.allotment", "runtime.notices"}
    assert uses == {
        ("cholesky", "cholesky.envelope"),  # to choose a method
        ("cholesky.simplicial", "cholesky.envelope"),  # to choose a thread
        ("cholesky.symbolic", "cholesky.ordering"),  # whose orders it checks
        ("cholesky.multifrontal", "cholesky.substitution"),  # in `factor`, which no proof calls
    }
    for name in runtime | untrusted:
        assert f"`{name.removeprefix('cholesky.')}`" in checker.__doc__


QUESTIONS = {
    "best": lambda: ks.best(H, "block:2"),
    "cut": lambda: ks.best(H, "kron:2x4"),
    "sparse": lambda: ks.best(SIGNED, "diagonal"),
    "pencil": lambda: ks.best(SIGNED, "incomplete+lowrank:1"),
    "null space": lambda: ks.best(3 * np.eye(3) - 1, "diagonal", nullspace="constant"),
    "several": lambda: ks.best([H, OTHER], "diagonal"),
    "reach": lambda: ks.reach(H, "diagonal", 1.1 * ks.best(H).upper),
    "start": lambda: ks.best(H, start=ks.best(H)),
    "condition": lambda: ks.condition(H, ks.fit(H, "block:2")),
}


@pytest.fixture
def checks(monkeypatch):
    """How often each matrix has been factored for a proof, and each witness read."""
    seen = Counter()

    def count(owner, name, key):
        original = getattr(owner, name)

        def counted(*arguments):
            seen[key(*arguments)] += 1
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)

    for method in (dense.Dense, simplicial.Simplicial, multifrontal.Multifrontal):
        count(method, "inertia", lambda _, M, *__: ("M", sparse.csr_array(M).data.tobytes()))
    count(lower, "_bound", lambda _, __, claim, arrays: ("X", str(claim), arrays["X"].tobytes()))
    return seen


@pytest.mark.parametrize("name", ["best", "cut", "sparse", "pencil", "null space", "several"])
def test_nothing_is_factored_twice(name, checks):
    assert QUESTIONS[name]().upper_proved
    assert sum(key[0] == "M" for key in checks) >= 2
    assert set(checks.values()) == {1}


def test_a_multifrontal_proof_takes_two_factorisations_and_names_their_order(checks, monkeypatch):
    plan = analyse(SIGNED, np.arange(60)[::-1], method="multifrontal")
    monkeypatch.setattr(widening, "plan_for", lambda *_: plan)
    matrix, *ends = honest_ends(SIGNED)
    certificate = threshold_certificate(matrix, *ends)
    assert [count for key, count in checks.items() if key[0] == "M"] == [1, 1]
    assert np.array_equal(certificate.arrays["elimination_order"], plan.order)
    ks.verify(SIGNED, certificate)
    assert list(checks.values()) == [2, 2, 2]


def honest_ends(A):
    matrix, metric = spd_matrix(A), ks.fit(A, "scalar")
    values, vectors = scipy.linalg.eigh(matrix.toarray(), metric.toarray())
    witness = Ritz(*(V / np.linalg.norm(V) for V in (vectors[:, -1:], vectors[:, :1])))
    low = prover.prove_lower(matrix, metric.family, witness, 1e-2)
    return matrix, low, prover.prove_upper(matrix, metric, values[0], values[-1], 1e-6, 1e-2)


def overwritten(end, name):
    end.arrays[name][...] = np.ones_like(end.arrays[name]) / 8**0.5
    return end


MISTAKES = {
    "lower value": lambda m, low, up: (m, replace(low, value=low.value * 1.001), up),
    "upper value": lambda m, low, up: (m, low, replace(up, value=up.value * 0.999)),
    "another metric": lambda m, low, up: (m, low, replace(up, metric=up.metric.scaled(2))),
    "another matrix": lambda m, low, up: (spd_matrix(OTHER), low, up),
    "another shift": lambda m, low, up: (spd_matrix(m.source, shift=1.0), low, up),
    "witness overwritten": lambda m, low, up: (m, overwritten(low, "Y"), up),
    "frame overwritten": lambda m, low, up: (m, low, overwritten(up, "frame_0")),
    "floor edited": lambda m, low, up: (m, low, up.sandwich.update(floor=1.5) or up),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_after_the_check_makes_no_certificate(mistake):
    ends = honest_ends(H)
    assert threshold_certificate(*ends).lower == pytest.approx(np.linalg.cond(H))
    with pytest.raises(ks.ProofError):
        threshold_certificate(*MISTAKES[mistake](*ends))


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_search_that_boasts_of_its_floor_proves_nothing(name, monkeypatch):
    propose = widening.Widening.propose

    def boastful(self):
        found = propose(self)
        claim = found.claim
        return found._replace(claim=claim | {"floor": (claim["floor"] + 9 * claim["ceiling"]) / 10})

    monkeypatch.setattr(widening.Widening, "propose", boastful)
    found = QUESTIONS[name]()
    assert not (found.threshold if name == "reach" else found).upper_proved


def test_a_search_that_misreports_the_checker_changes_no_bound(monkeypatch):
    accepted = widening._Accepted

    def misreported(proof, claimed, bound, *rest):
        return accepted(proof, claimed, 1.0, *rest)

    monkeypatch.setattr(widening, "_Accepted", misreported)
    found = ks.condition(H, ks.fit(H, "diagonal"))
    assert found.proved
    assert found.lower <= kappa(H, np.diag(H.diagonal())) <= found.upper


def test_a_distance_that_was_not_proved_makes_no_certificate(monkeypatch):
    monkeypatch.setattr(prover, "distance_ends", lambda *_: (1e-3, 1e-3))
    with pytest.raises(ks.ProofError, match="distance"):
        QUESTIONS["reach"]()


def test_a_plan_for_another_pattern_proves_nothing():
    family, frame = {"kind": "scalar", "size": 60}, {"frame_0": np.ones((1, 1, 1))}
    sides = MetricCheck(Given(SIGNED), family, frame, bordered=False)
    evidence = sides.adopt(analyse(sparse.eye_array(60), method="multifrontal"))
    with pytest.raises(ValueError, match="outside the pattern"):
        sides.bound("floor", {"floor": 7.9}, evidence)


def test_a_floor_stands_alone():
    A = diffusion(6)
    frame = {"frame_0": A.diagonal().reshape(-1, 1, 1) ** -0.5}
    least = scipy.linalg.eigvalsh(A.toarray(), np.diag(A.diagonal()))[0]
    check = MetricCheck(Given(A), {"kind": "diagonal", "size": 36}, frame, bordered=False)
    assert 0.49 * least < check.bound("floor", {"floor": least / 2}, {}).value < least / 2
    with pytest.raises(NotDefinite):
        check.bound("floor", {"floor": 1.01 * least}, {})


@pytest.mark.parametrize("spare", [0.0, -0.5, math.nan])
def test_a_claim_is_never_stronger_than_its_bound(spare):
    assert loosened(5.0, -1, spare) < 5 < loosened(5.0, 1, spare)
    assert (loosened(math.nan, -1, spare), loosened(math.nan, 1, spare)) == (1, math.inf)
