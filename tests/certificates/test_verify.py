"""A certificate passes for what is true, and for nothing else."""

import copy
import json
import math
from functools import reduce
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from support import random_spd
from zoo import EXP_SPECS, SIZE, dense_tangent, family_of

import kappastar as ks
from kappastar.checker import cut as cuts
from kappastar.checker.enclosure import formed
from kappastar.checker.given import Given
from kappastar.checker.placement import place

SPECS = ["diagonal", "block:5", "kron:3x4", "sum(kron:2x3,diagonal:2,scalar:4)", "lowrank:3"]
RELEASED = Path(__file__).parent / "version1"


@pytest.fixture(scope="module")
def H():
    return random_spd(np.random.default_rng(1), SIZE)


@pytest.fixture(scope="module", params=SPECS)
def certificate(request, H):
    return ks.best(H, request.param, tol=1e-8).certificate


def edited(certificate, section=None, **changes):
    header = copy.deepcopy(certificate.header)
    (header[section] if section else header).update(changes)
    return ks.Certificate(header, dict(certificate.arrays))


def test_a_claim_edited_to_say_more_fails(H, certificate):
    for claim in (
        {"lower": certificate.lower * (1 + 1e-9)},
        {"upper": certificate.upper * (1 - 1e-9)},
        {"lower": math.nan},
        {"upper": math.nan},
    ):
        with pytest.raises(ks.ProofError, match="but proves only"):
            ks.verify(H, edited(certificate, "claim", **claim))
    assert ks.verify(H, edited(certificate, "claim", lower=1.5, upper=1e9)).upper == 1e9


@pytest.mark.parametrize(("side", "factor"), [("floor", 1 + 1e-6), ("ceiling", 1 - 1e-6)])
def test_a_narrowed_sandwich_fails(H, certificate, side, factor):
    narrowed = {side: certificate.header["sandwich"][side] * factor}
    for matrix in (H, scipy.sparse.csr_array(H)):
        with pytest.raises(ks.ProofError, match=side):
            ks.verify(matrix, edited(certificate, "sandwich", **narrowed))


def test_a_claim_without_its_evidence_fails(H, certificate):
    for section in ("sandwich", "witness"):
        with pytest.raises(ks.ProofError):
            ks.verify(H, edited(certificate, **{section: None}))
    for name in certificate.arrays.keys() - {"margin"}:
        array = certificate.arrays[name]
        for spoilt in (array * np.nan, array * 0, array[..., None], array.astype(np.float32)):
            with pytest.raises(ks.ProofError):
                ks.verify(
                    H, ks.Certificate(certificate.header, certificate.arrays | {name: spoilt})
                )


def test_a_matrix_for_which_the_claim_is_false_fails(H, certificate):
    G = certificate.metric.toarray()
    # The first is better conditioned in the metric than the lower end allows; the second is worse.
    for other in (H + 1e-4 * G, H - 1e-4 * G, -H, np.eye(SIZE), np.eye(SIZE + 1)):
        with pytest.raises(ks.ProofError):
            ks.verify(other, certificate)


def test_a_bound_on_a_small_family_does_not_pass_for_a_larger_one(H):
    for small, large in [("kron-diag:3x4", "diagonal"), ("lowrank:1", "lowrank:2")]:
        proof = edited(ks.best(H, small, tol=1e-6).certificate, "claim", upper=math.inf)
        with pytest.raises(ks.ProofError):
            ks.verify(H, edited(proof, sandwich=None, family=family_of(large).to_data()))


def test_a_cut_cannot_borrow_the_upper_end_of_another_frame():
    # With T = I and a pretended κ of 1, this cut would prove κ* ≥ 10, where κ* = 1.
    H = np.diag([1.0, 100.0])
    honest = ks.best(H, "diagonal").certificate
    arrays = {"witness_frame_0": np.ones((2, 1, 1)), "X": np.eye(2)[:, 1:], "Y": np.eye(2)[:, :1]}
    for ceiling in (1.0, 101.0):
        forged = edited(honest, witness={"kind": "cut", "floor": 0.99, "ceiling": ceiling})
        forged = edited(ks.Certificate(forged.header, honest.arrays | arrays), "claim", lower=1.01)
        with pytest.raises(ks.ProofError):
            ks.verify(H, forged)


def lower_end_only(family, witness, lower, **arrays):
    header = ks.best(np.eye(2)).certificate.header | {"sandwich": None}
    header |= {"family": family, "witness": witness, "claim": {"lower": lower, "upper": math.inf}}
    return ks.Certificate(header, arrays)


def test_the_checker_and_the_report_cannot_be_shown_different_families():
    H, order = np.diag([1.0, 10, 10, 100]), [0, 1, 3, 2]
    proof = ks.best(H[np.ix_(order, order)], "kron:2x2").certificate
    arrays = proof.arrays | {name: proof.arrays[name][order] for name in "XY"}
    family = proof.header["family"] | {"order": order}
    with pytest.raises(ks.ProofError, match="order"):
        ks.verify(H, lower_end_only(family, proof.header["witness"], 9, **arrays))


def test_an_order_of_booleans_cannot_mask_an_index():
    family = {"kind": "blocks", "sizes": [1, 1], "order": [True, False]}
    arrays = {"witness_frame_0": np.ones((1, 1, 1)), "X": np.eye(2)[:, 1:], "Y": np.eye(2)[:, :1]}
    with pytest.raises(ks.ProofError, match="order"):
        ks.verify(np.diag([1, 1e6]), lower_end_only(family, {"kind": "pair"}, 9e5, **arrays))


def test_a_restricted_cut_bounds_a_matrix_by_its_compression(rng):
    H, kept = random_spd(rng, 9, 1e3), [0, 1, 3, 4]
    small = ks.best(H[np.ix_(kept, kept)], "kron:2x2", tol=1e-8)
    witness, arrays = small.certificate.header["witness"], dict(small.certificate.arrays)
    assert witness["kind"] == "cut"
    for name in ("witness_frame_0", "witness_frame_1"):
        arrays[name] = arrays[name] @ np.eye(2, 3)
    large, witness = ks.best(H, "kron:3x3"), witness | {"kind": "restricted cut"}
    family = large.certificate.header["family"]
    claimed = small.lower * (1 - 1e-9)
    assert 1 < ks.verify(H, lower_end_only(family, witness, claimed, **arrays)).lower < large.upper
    with pytest.raises(ks.ProofError, match="proves only"):
        ks.verify(H, lower_end_only(family, witness, small.upper, **arrays))


def test_a_diagonal_pair_bounds_only_families_of_diagonal_matrices(H):
    best, witness = ks.best(H, "diagonal"), {"kind": "diagonal pair"}
    narrower, wider = (
        lower_end_only(family_of(spec).to_data(), witness, best.lower, **best.certificate.arrays)
        for spec in ("kron-diag:3x4", "block:2")
    )
    assert 1 < ks.verify(H, narrower).lower <= ks.best(H, "kron-diag:3x4").upper
    with pytest.raises(ks.ProofError, match="not diagonal"):
        ks.verify(H, wider)


def test_underflow_cannot_bend_a_restriction_out_of_kronecker_form():
    wide = [np.diag([1, 1.3]) * 2.0**-537] * 2 + [np.array([[2.0**99]])] * 10
    bent = reduce(np.kron, wide).diagonal() ** 2
    family = {"kind": "kronecker", "parts": [{"kind": "full", "size": len(T)} for T in wide]}
    witness = {"kind": "restricted cut", "floor": bent.min() / 2, "ceiling": bent.max() * 2}
    arrays = {f"witness_frame_{i}": T[None] for i, T in enumerate(wide)}
    arrays |= {"X": np.diag(bent[0] / bent)[:, [0, 3]], "Y": np.eye(4)[:, [1, 2]]}
    with pytest.raises(ks.ProofError, match="too large"):
        ks.verify(np.eye(4), lower_end_only(family, witness, 1.5, **arrays))


@pytest.mark.parametrize("condition", [1e6, 1e9, 1e12])
def test_a_frame_that_cancels_an_operator_magnifies_its_rounding(condition, rng):
    blocks = [random_spd(rng, 2, condition) for _ in range(3)]
    operator = aslinearoperator(scipy.linalg.block_diag(*blocks))
    assert ks.best(operator, "block:2", tol=1e-10).lower == 1
    assert ks.reach(operator, "block:2", 1, tol=1e-6).verdict == "undecided"


@pytest.mark.parametrize("spec", ["diagonal", "kron:3x4", "lowrank:3"])
def test_an_operator_s_certificate_also_holds_for_its_entries(H, spec):
    best = ks.best(aslinearoperator(H), spec, tol=1e-6)
    assert ks.verify(H, best.certificate).lower == pytest.approx(best.upper, rel=1e-6)


@pytest.mark.parametrize("spec", ["diagonal", "block:3", "kron:6x8", "lowrank:2"])
@pytest.mark.parametrize("density", [0.01, 0.1])
def test_a_certificate_passes_however_the_matrix_is_stored(spec, density, rng):
    A = scipy.sparse.random_array((48, 48), density=density, rng=rng)
    sparse = A.T @ A + 1e-3 * scipy.sparse.eye_array(48)
    for made_from, checked_on in permutations([sparse, sparse.toarray()]):
        assert ks.verify(checked_on, ks.best(made_from, spec).certificate).upper < math.inf


def test_a_truncated_file_fails(H, certificate, tmp_path):
    path = tmp_path / "proof.npz"
    certificate.save(path)
    whole = path.read_bytes()
    for length in (0, 1, 40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(ks.ProofError, match="truncated"):
            ks.verify(H, path)


def test_other_files_and_later_versions_are_named_as_such(H, certificate, tmp_path):
    np.savez(tmp_path / "matrix.npz", H=H)
    with pytest.raises(ks.InputError, match="not a certificate"):
        ks.load_certificate(tmp_path / "matrix.npz")
    edited(certificate, version=4).save(tmp_path / "later.npz")
    with pytest.raises(ks.InputError, match="Upgrade"):
        ks.load_certificate(tmp_path / "later.npz")


def test_what_is_no_certificate_is_refused_by_name(H):
    for given in (ks.solve(H, np.ones(SIZE)).certificate, ks.best(H), H):
        with pytest.raises(ks.InputError, match=f"a certificate, not {type(given).__name__}"):
            ks.verify(H, given)


def test_gram_and_shift_are_recorded_and_applied_again(rng):
    A = rng.standard_normal((5, 8))
    best = ks.best(A, "diagonal", gram=True, shift=0.1, tol=1e-7)
    assert best.upper == pytest.approx(ks.best(A.T @ A + 0.1 * np.eye(8), tol=1e-7).upper, rel=2e-7)
    assert "AᵀA + 0.1·I" in str(ks.verify(A, best.certificate))
    with pytest.raises(ks.ProofError):
        ks.verify(A, edited(best.certificate, shift=0.0))


@pytest.mark.parametrize("spec", ["diagonal", "kron:3x4"])
def test_a_distance_edited_to_say_more_fails(H, spec):
    reach = ks.reach(H, spec, ks.best(H, spec).upper * 1.1, tol=1e-7)
    assert ks.verify(H, reach.certificate).distance == reach.distance
    for claim in (
        {"distance_lower": reach.distance.upper * (1 + 1e-9)},
        {"distance_lower": math.inf},
        {"distance_upper": reach.distance.lower * (1 - 1e-9)},
        {"target": reach.target * 0.999},
        {"target": reach.target * 1.001},
    ):
        with pytest.raises(ks.ProofError):
            ks.verify(H, edited(reach.certificate, "claim", **claim))


@pytest.mark.parametrize("spec", EXP_SPECS)
def test_the_checker_s_own_projection_is_the_orthogonal_one(spec, rng):
    family = family_of(spec)
    units = [dense_tangent(family, family.unpack(unit)).ravel() for unit in np.eye(family.storage)]
    basis = scipy.linalg.orth(np.array(units).T)
    X, Y = rng.standard_normal((2, SIZE, 3))
    residual = Y @ Y.T / np.sum(Y**2) - X @ X.T / np.sum(X**2)
    framed = formed(Given(np.eye(SIZE), False, 0.0), [])
    layout, sandwich = place(family.to_data()), {"floor": 0.5, "ceiling": 2}
    slope = cuts.cut(framed, layout, sandwich, X, Y).slope
    assert slope == pytest.approx(np.linalg.norm(basis.T @ residual.ravel()), abs=1e-12)


@pytest.mark.parametrize("name", sorted(json.loads((RELEASED / "claims.json").read_text())))
def test_certificates_of_version_one_still_verify(name):
    verified = ks.verify(np.load(RELEASED / "matrix.npy"), RELEASED / f"{name}.npz")
    expected = json.loads((RELEASED / "claims.json").read_text())[name]
    assert [verified.family.spec, verified.lower, verified.upper] == expected


def test_a_rectangular_matrix_is_the_wrong_one_unless_the_proof_has_gram():
    H = np.array([[2.0, 1.0], [1.0, 3.0]])
    for proved in (ks.best(H), ks.solve(H, np.ones(2), prove=True)):
        with pytest.raises(ks.ProofError, match="for a square matrix, not one of 3 × 2"):
            ks.verify(np.ones((3, 2)), proved.certificate)
