"""Each kind of proof of an upper end is used where it should be, and refuses what is false."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sparse
from support import kappa

import kappastar as ks
from kappastar.certificates import planning
from kappastar.certificates.planning import proof_cost
from kappastar.certificates.prover import prove_pencil, prove_upper
from kappastar.certificates.weights import balancing_signs
from kappastar.checker import sandwich
from kappastar.cholesky import analyse
from kappastar.linalg.matrix import spd_matrix
from kappastar.runtime.budget import Budget, OutOfTime

SECOND = Path(__file__).parent / "version2"


def diffusion(side=10, seed=0, corners=0.0):
    """Five points with random conductivities, and links across the cells if `corners`."""
    rng, eye = np.random.default_rng(seed), sparse.eye_array(side)
    step = sparse.eye_array(side + 1, side) - sparse.eye_array(side + 1, side, k=-1)
    up, here = sparse.eye_array(side + 1, side), sparse.eye_array(side + 1, side, k=-1)
    across = corners * (sparse.kron(up, up) - sparse.kron(here, here))
    B = sparse.vstack([sparse.kron(step, eye), sparse.kron(eye, step), across]).tocsr()
    H = sparse.csr_array(B.T @ sparse.diags_array(rng.lognormal(size=B.shape[0])) @ B)
    H.eliminate_zeros()
    return H


def frustrated(side=10):
    """No signs balance either side."""
    H = diffusion(side, corners=1.0).tolil()
    for row in range(0, side * side - 1, 3):
        H[row, row + 1] = H[row + 1, row] = -H[row, row + 1] / 2
    return sparse.csr_array(H + 0.5 * sparse.diags_array(H.diagonal()))


def proved(H, spec, wrong=(1, 1), **options):
    metric = ks.fit(H, spec)
    bottom, top = scipy.linalg.eigvalsh(H.toarray(), metric.toarray())[[0, -1]]
    ends = bottom * wrong[0], top * wrong[1], 1e-4
    return prove_upper(spd_matrix(H), metric, *ends, 1e-2, **options), top / bottom


def proofs(claim):
    return tuple(claim.get(f"{side}_proof", "factorisation") for side in ("floor", "ceiling"))


@pytest.fixture
def factored(monkeypatch):
    """The sides that have been factored."""
    sides, prove = [], sandwich.Sides.prove

    def counted(self, plan, side, *arguments):
        sides.append(side)
        return prove(self, plan, side, *arguments)

    monkeypatch.setattr(sandwich.Sides, "prove", counted)
    return sides


@pytest.fixture
def _all_large(monkeypatch):
    monkeypatch.setattr(planning, "DENSE_FRAME_LIMIT", 0)


def flipped(H):
    signs = sparse.diags_array(np.random.default_rng(0).choice([-1.0, 1.0], H.shape[0]))
    return sparse.csr_array(signs @ H @ signs)


@pytest.mark.parametrize(
    ("H", "expected"),
    [
        (diffusion(), []),
        (flipped(diffusion()), []),
        (diffusion(corners=1.0), ["ceiling"]),
        (abs(diffusion(corners=1.0)), ["floor"]),
        (frustrated(), ["floor", "ceiling"]),
    ],
)
def test_only_a_side_with_unbalanced_signs_is_factored(H, expected, factored):
    upper, truth = proved(H, "diagonal")
    assert factored == expected
    assert truth <= upper.value <= truth * (1 + 1e-3)
    assert not upper.refuted
    factored.clear()
    assert proved(H, "diagonal", factorise=False)[0].proved == (not expected)
    assert not factored


def test_signs_are_found_on_every_component_or_not_at_all():
    H = flipped(sparse.block_diag([diffusion(4), diffusion(3), [[1.0]]], format="csr"))
    for side, sign in (("floor", 1), ("ceiling", -1)):
        signs = balancing_signs(H, side)
        assert (np.triu(sign * H.toarray() * np.outer(signs, signs), 1) <= 0).all()
        assert set(signs) == {-1, 1}
        assert balancing_signs(frustrated(), side) is None


@pytest.mark.parametrize("wrong", [(1.05, 1), (1, 0.95)])
def test_dominance_refutes_a_wrong_estimate_without_factoring(wrong, factored):
    upper, truth = proved(diffusion(), "diagonal", wrong)
    assert upper.refuted
    assert truth <= upper.value < 1.2 * truth
    assert not factored


def test_a_side_that_holds_is_not_factored_again(factored):
    upper, truth = proved(frustrated(), "diagonal", (1, 0.99))
    assert upper.refuted
    assert upper.value >= truth
    assert factored.count("floor") == 1 < factored.count("ceiling")


def test_a_proof_reports_its_progress_and_stops_when_told():
    stages = []
    proved(diffusion(), "diagonal", budget=Budget(None, lambda step: stages.append(step.stage)))
    assert any(stage.startswith("proof") for stage in stages)
    with pytest.raises(OutOfTime):
        proved(diffusion(), "diagonal", budget=Budget(0))


def test_the_expected_cost_tells_the_kinds_of_proof_apart():
    def cost(H, spec, **options):
        return proof_cost(spd_matrix(H), ks.fit(H, spec), **options)

    H = frustrated(40)
    assert cost(H, "diagonal", factorise=False) < cost(H, "diagonal") < cost(H, "sparse:4")
    assert cost(diffusion(40), "diagonal") < cost(H, "diagonal")


SPECS = [
    "diagonal",
    "sparse:3",
    "incomplete",
    "cholesky",
    "lowrank:3",
    "block:2+lowrank:2",
    "sparse:2+lowrank:2",
]


@pytest.mark.usefixtures("_all_large")
@pytest.mark.parametrize("spec", SPECS)
def test_new_proofs_are_tight_and_pass_for_nothing_else(spec, tmp_path):
    H = diffusion(12)
    best = ks.best(H, spec)
    best.certificate.save(tmp_path / "proof.npz")
    proof = ks.load_certificate(tmp_path / "proof.npz")
    assert proof.header["version"] == (3 if spec == "block:2+lowrank:2" else 2)
    assert ("inertia" in proofs(proof.header["sandwich"])) == ("lowrank" in spec)
    for matrix in (H, H.toarray()):
        upper = ks.verify(matrix, proof).upper
        assert upper / 1.01 <= kappa(H.toarray(), proof.metric.toarray()) <= upper

    for side, factor in (("floor", 1.02), ("ceiling", 0.98)):
        narrowed = proof.header["sandwich"] | {side: proof.header["sandwich"][side] * factor}
        with pytest.raises(ks.ProofError, match=side):
            ks.verify(H, ks.Certificate(proof.header | {"sandwich": narrowed}, proof.arrays))
    for other in (diffusion(12, seed=1), -H):
        with pytest.raises(ks.ProofError):
            ks.verify(other, proof)
    for name in proof.arrays.keys() - {"order", "margin", "ceiling_margin"}:
        array = proof.arrays[name]
        for spoilt in (array * np.nan, array * 0, array[1:], array.astype(np.float32)):
            with pytest.raises(ks.ProofError):
                ks.verify(H, ks.Certificate(proof.header, proof.arrays | {name: spoilt}))


def test_a_sparse_frame_must_be_a_member():
    H = diffusion(5)
    proof = ks.best(H, "sparse:3").certificate
    narrow = proof.header | {"family": proof.header["family"] | {"width": 2}}
    with pytest.raises(ks.ProofError, match="longer"):
        ks.verify(H, ks.Certificate(narrow, proof.arrays))
    columns = proof.arrays["columns"].copy()
    columns[proof.arrays["starts"][1]] = 1
    with pytest.raises(ks.ProofError, match="repeats"):
        ks.verify(H, ks.Certificate(proof.header, proof.arrays | {"columns": columns}))
    T = sparse.csr_array(sparse.eye_array(25) + 0.01 * np.roll(np.eye(25), 1, axis=0))
    cycle = {"values": T.data, "columns": T.indices, "starts": T.indptr}
    with pytest.raises(ks.ProofError, match="triangular"):
        ks.verify(H, ks.Certificate(proof.header, proof.arrays | cycle))


def test_a_pencil_without_its_margin_proves_nothing():
    proof = ks.best(diffusion(5), "cholesky").certificate
    for name in ("margin", "ceiling_margin"):
        with pytest.raises(ks.ProofError, match="proves only inf"):
            ks.verify(
                diffusion(5), ks.Certificate(proof.header, proof.arrays | {name: np.zeros(25)})
            )


@pytest.mark.parametrize("scale", [1e-120, 1.0, 3e90])
def test_a_sparse_metric_is_proved_by_its_entries(scale):
    H, G = scale * diffusion(corners=0.5), frustrated()
    values, vectors = scipy.linalg.eigh(H.toarray(), G.toarray())
    ends, truth = (values[0], values[-1], 1e-9), values[-1] / values[0]
    found = prove_pencil(spd_matrix(H), spd_matrix(G), *ends, vectors.T[[-1, 0]], 1e-6)
    assert found.proved
    assert truth * (1 - 1e-6) <= found.lower <= truth <= found.upper <= truth * (1 + 1e-6)


def test_version_one_keeps_the_factorisation_that_it_was_made_with(monkeypatch):
    H = frustrated()
    proof = ks.best(H, "diagonal", tol=1e-10).certificate
    proof.header["version"] = 1

    class Coarser:
        def __init__(self, plan):
            self.method = plan.method
            self.inertia = lambda *given: (found := plan.inertia(*given))._replace(
                error=1e4 * found.error
            )

    def plan(M, order, last, watch, method, uses):
        return analyse(M) if method == "simplicial" else Coarser(analyse(M))

    monkeypatch.setattr(sandwich, "analyse", plan)
    assert ks.verify(H, proof).upper == proof.upper
    with pytest.raises(ks.ProofError, match="proves only"):
        ks.verify(H, ks.Certificate(proof.header | {"version": 2}, proof.arrays))


@pytest.mark.parametrize("name", sorted(json.loads((SECOND / "claims.json").read_text())))
def test_certificates_of_version_two_still_verify(name):
    verified = ks.verify(sparse.load_npz(SECOND / "matrix.npz"), SECOND / f"{name}.npz")
    expected = json.loads((SECOND / "claims.json").read_text())[name]
    assert [verified.family.spec, verified.lower, verified.upper] == expected


def test_a_correction_of_an_incomplete_factor_is_proved_to_gain():
    H = ks.io.gallery.diffusion(24)
    found = ks.best(H, "incomplete+lowrank:2")
    truth = kappa(H.toarray(), found.metric.toarray())
    assert truth <= ks.verify(H, found.certificate).upper <= 1.01 * truth < 10
    measured = ks.condition(H, found.metric)
    assert measured.proved
    assert truth / 1.01 <= measured.lower <= truth <= measured.upper <= 1.01 * truth
    for side, factor in (("floor", 1.02), ("ceiling", 0.98)):
        header = json.loads(json.dumps(found.certificate.header))
        header["sandwich"][side] *= factor
        with pytest.raises(ks.ProofError):
            ks.verify(H, ks.Certificate(header, found.certificate.arrays))


def test_a_correction_that_no_proof_can_follow_is_called_an_estimate():
    H = diffusion(5)
    metric = ks.best(H, "cholesky+lowrank:1").metric
    metric = metric.family.member(metric.base, np.full((25, 1), 0.2), np.array([-0.5]))
    G = metric.toarray()
    measured = ks.condition((G + G.T) / 2, metric)
    assert not measured.upper_proved
    assert measured.upper == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("base", ["incomplete", "sparse:2", "cholesky"])
def test_beside_a_null_space_a_correction_keeps_its_sparse_base(base):
    H = diffusion(12)
    H = sparse.csr_array(H - sparse.diags_array(H.sum(axis=1)))
    plain, found = (ks.best(H, s, nullspace="constant") for s in (base, f"{base}+lowrank:2"))
    assert found.metric.base.storage == plain.metric.storage
    assert ks.verify(H, found.certificate).upper <= 1.01 * plain.upper


def test_a_proof_that_rounding_has_widened_comes_with_the_estimate(rng):
    Q = np.linalg.qr(rng.standard_normal((12, 12)))[0]
    H = Q * np.geomspace(1, 5e13, 12) @ Q.T
    found = ks.best((H + H.T) / 2, "incomplete")
    assert found.upper > 1.5
    assert float(str(found).rpartition("The estimate of κ is ")[2].rstrip(".")) < 1.2
