"""The lower end of a base with a low-rank correction: never above the truth, and near it."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse as sparse
from scipy.sparse.linalg import aslinearoperator
from support import random_spd

import kappastar as ks
from kappastar.checker.given import Given
from kappastar.checker.lower import lower_end
from kappastar.families import parse_family
from kappastar.families.lowrank import deflations
from kappastar.io.gallery import diffusion
from kappastar.linalg.matrix import spd_matrix
from kappastar.runtime.budget import Budget
from kappastar.search.lowrank.phases import Pencil

STORED = Path(__file__).parent / "version3" / "phases"


def with_best_correction(H, D, rank):
    values = scipy.linalg.eigvalsh(H, D)
    return min(values[-1 - p] / values[rank - p] for p in range(rank + 1))


def member(rng, width, signs):
    """D + PPᵀ − NNᵀ of size 8, with strong corrections of these signs."""
    W = scipy.linalg.block_diag(*(random_spd(rng, width, 10) for _ in range(8 // width)))
    U = np.linalg.qr(rng.standard_normal((8, len(signs)))).Q
    H = W @ (np.eye(8) + U * (10 ** (np.array(signs) * rng.uniform(1, 4)) - 1) @ U.T) @ W
    return (H + H.T) / 2


def proved_by(H, family, turns, count):
    """What the checker makes of the pencil's first eigenvectors."""
    ratios, Y = scipy.linalg.eigh(turns.conj()[:, None] * H * turns, H)
    Y = np.ascontiguousarray((Y / np.sqrt(ratios))[:, -count:])
    arrays = {"Y": Y.view(float), "witness_phases": turns[:, None].view(float)}
    arrays["witness_frame_0"] = family.base.identity()[0]
    return lower_end([Given(H)], family.to_data(), {"kind": "phases"}, arrays).found.value


@pytest.mark.parametrize(("base", "width"), [("diagonal", 1), ("block:2", 2)])
@pytest.mark.parametrize("signs", [[1], [-1], [1, -1], [-1, -1, 1]], ids=str)
def test_a_member_is_never_condemned(rng, base, width, signs):
    H, rank = member(rng, width, signs), len(signs)
    family, smaller = (parse_family(f"{base}+lowrank:{r}", 8) for r in (rank, rank - 1))
    turns = np.exp(7j * rng.random((20, 8 // width)))
    turns[10:, 1:] *= rng.random((10, 8 // width - 1)) ** 0.25
    turns = turns.repeat(width, axis=1)
    assert max(proved_by(H, family, each, rank + 1) for each in turns) <= 1
    assert max(proved_by(H, smaller, each, rank) for each in turns) > 2
    best = ks.best(H, family, tol=1e-9)
    assert best.lower_proved
    assert best.lower == 1


@pytest.mark.parametrize(("size", "rank"), [(3, 0), (4, 1), (5, 1), (6, 2)])
def test_the_bracket_holds_what_brute_force_finds(size, rank):
    rng = np.random.default_rng([size, rank])
    H = random_spd(rng, size, 1e3)

    def condition(logs):
        return with_best_correction(H, np.diag(np.exp(np.clip(logs, -12, 12))), rank)

    starts = sorted(2 * rng.standard_normal((300, size)), key=condition)[:4]
    least = min(scipy.optimize.minimize(condition, x, method="Nelder-Mead").fun for x in starts)
    best = ks.best(H, f"diagonal+lowrank:{rank}", tol=1e-3)
    assert best.lower <= least
    assert best.upper <= 1.1 * least


def test_a_chain_has_its_closed_form():
    """Alternate signs reflect its spectrum, so the bound is λ_(d−r)/λ_(r+1)."""
    H = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(300, 300))
    values = 1 - np.cos(np.pi * np.arange(1, 301) / 301)
    best = ks.best(H, "diagonal+lowrank:3", tol=1e-3)
    assert best.status == "converged"
    assert values[-4] / values[3] / 1.001 <= best.lower <= values[-1] / values[3]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("base", ["diagonal", "block:2"])
def test_every_form_of_input_gets_a_verdict_and_a_certificate(form, base, tmp_path):
    H, spec = form(diffusion(8).toarray()), f"{base}+lowrank:2"
    best = ks.best(H, spec, tol=0.1)
    assert best.lower_proved
    assert 10 < best.lower <= best.upper <= 1.1 * best.lower
    assert best.certificate.header["version"] == 3
    best.certificate.save(tmp_path / "proof.npz")
    assert ks.verify(H, tmp_path / "proof.npz").lower == best.lower
    reach = ks.reach(H, spec, best.lower / 1.1)
    assert reach.verdict == ks.verify(H, reach.certificate).verdict == "unreachable"


def test_the_base_is_searched_again_for_its_correction():
    """The best diagonal of H alone spends itself on what the correction removes anyway."""
    rng = np.random.default_rng(0)
    H = np.cov((rng.standard_normal((40, 20)) @ random_spd(rng, 20, 30)).T)
    best = ks.best(H, "diagonal+lowrank:1")
    first = with_best_correction(H, ks.best(H, "diagonal").metric.toarray(), 1)
    assert best.upper <= min(first / 1.5, 1.2 * best.lower)


def test_an_earlier_witness_is_resumed_at_any_scale():
    H = diffusion(8)
    first = ks.best(1e-140 * H, "diagonal+lowrank:2")
    again = ks.best(1e140 * H, "diagonal+lowrank:2", start=first)
    assert again.status == "converged"
    assert again.iterations <= first.iterations / 4


def test_an_operator_with_outliers_is_solved_with_roughly():
    """Without inner steps of CG, the vectors cannot keep clear of ten strong factors."""
    rng = np.random.default_rng(0)
    U = rng.standard_normal((120, 10))
    H = U @ U.T + 0.01 * np.eye(120)
    factored, bounds = spd_matrix(H), []
    deflation = next(deflations(factored, ks.fit(H, "diagonal"), 1, rng, Budget()))
    for matrix in (factored, factored.with_inverse(None)):
        climb = Pencil(matrix, deflation, Budget()).start(rng).climb(lambda: 0.03, rng)
        bounds.append(max(turn.lower for turn in climb))
    assert bounds[1] > 0.8 * bounds[0]


def test_compare_says_what_no_correction_gets_below():
    comparison = ks.compare(diffusion(8), ["diagonal+lowrank:2"])
    (row,) = comparison.rows
    assert row.proved
    text = " ".join(str(comparison).split())
    assert "No diagonal+lowrank:2 metric gets κ below" in text
    assert "No lower bound" not in text


@pytest.mark.parametrize("spec", ["kron:4x4+lowrank:1", "sparse:2+lowrank:1"])
def test_a_base_that_couples_everything_has_no_lower_end(spec):
    best = ks.best(diffusion(4), spec, tol=0.1)
    assert (best.lower, best.lower_proved, best.status) == (1, False, "upper_only")
    assert best.certificate.header["version"] == 2


@pytest.mark.parametrize("name", ["diagonal", "blocks"])
def test_certificates_of_version_three_still_verify(name):
    verified = ks.verify(sparse.load_npz(STORED / "matrix.npz"), STORED / f"{name}.npz")
    expected = json.loads((STORED / "claims.json").read_text())[name]
    assert [verified.family.spec, verified.lower, verified.upper] == expected


def first_row(factor):
    return lambda M: np.vstack([factor * M[:1], M[1:]])


@pytest.mark.parametrize(
    ("family", "arrays", "failure"),
    [
        ({"rank": 64}, {"Y": lambda Y: np.ones((64, 130))}, "leaves no room"),
        ({"rank": 3}, {}, "rank . 1 complex vectors"),
        ({"rank": 3}, {"Y": lambda Y: np.hstack([Y, Y[:, :2]])}, "without energy"),
        ({"rank": 3}, {"Y": lambda Y: np.c_[Y, -Y[:, 1], Y[:, 0]]}, "without energy"),
        ({"rank": 3}, {"Y": lambda Y: np.hstack([Y, 1e-200 * Y[::-1, :2]])}, "without energy"),
        ({}, {"witness_phases": first_row(-1)}, "differ within a block"),
        ({}, {"witness_phases": lambda phases: 2 * phases}, "far from unit modulus"),
        ({}, {"witness_phases": lambda phases: phases * [1, -1]}, "proves only|without energy"),
        ({}, {"Y": lambda Y: 1e-30 * Y}, "out of range"),
        ({"base": {"kind": "sparse", "size": 64, "width": 1}}, {}, "not an exp.L. family"),
        ({"kind": "cholesky", "size": 64}, {}, "do not bound this family"),
    ],
)
def test_a_witness_that_is_tampered_with_is_refused(family, arrays, failure):
    H, proof = sparse.load_npz(STORED / "matrix.npz"), ks.load_certificate(STORED / "blocks.npz")
    header = proof.header | {"family": proof.header["family"] | family, "sandwich": None}
    header["claim"] = {"lower": proof.lower, "upper": "inf"}
    changed = {name: change(proof.arrays[name]) for name, change in arrays.items()}
    with pytest.raises(ks.ProofError, match=failure):
        ks.verify(H, ks.Certificate(header, proof.arrays | changed))


@pytest.mark.parametrize("moduli", [[1.4, 0.72], [1.4, 0], [0.72, 1e-300]])
def test_uneven_moduli_cannot_condemn_the_identity(moduli):
    arrays = {"Y": np.array([[1.0, 0], [0, 0]]), "witness_frame_0": np.ones((2, 1, 1))}
    arrays["witness_phases"] = np.c_[moduli, [0.0, 0]]
    family = {"kind": "diagonal+lowrank", "size": 2, "rank": 0}
    assert 0.99 < lower_end([Given(np.eye(2))], family, {"kind": "phases"}, arrays).found.value <= 1


def test_short_phases_know_that_the_base_is_definite():
    """With unit moduli alone, the bound for this matrix is under 80."""
    best = ks.best(scipy.linalg.hilbert(6), "diagonal+lowrank:2")
    assert 1000 < best.lower <= best.upper


def test_longer_phases_prove_no_more():
    H, proof = sparse.load_npz(STORED / "matrix.npz"), ks.load_certificate(STORED / "blocks.npz")
    arrays = proof.arrays | {"witness_phases": 1.4 * proof.arrays["witness_phases"]}
    header = proof.header | {"claim": {"lower": 1.001 * proof.lower, "upper": proof.upper}}
    with pytest.raises(ks.ProofError, match="proves only"):
        ks.verify(H, ks.Certificate(header, arrays))
