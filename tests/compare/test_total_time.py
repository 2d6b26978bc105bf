"""Advice on set-up and solves together, and the rows that a comparison's findings add."""

import pickle
import time
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import cg, splu
from support import kappa

import kappastar as ks
from kappastar.cli import main
from kappastar.comparison.advice import sentences, winner
from kappastar.comparison.cg import CGRun
from kappastar.comparison.rows import Goal, Row
from kappastar.families import parse_family
from kappastar.io import gallery
from kappastar.report.recipe import recipe


def made_up(spec, role, lower, upper, setup, steps, seconds, **more):
    family = parse_family(spec, 100)
    ends = {"lower": lower, "upper": upper, "lower_proved": lower > 1, "upper_proved": True}
    times = {"seconds": setup, "setup": setup, "cg": CGRun("converged", steps, seconds, 1e-9)}
    about = {"name": spec, "role": role, "family": family, "storage": family.storage}
    return Row(status="converged", **about | ends | times | more)


@pytest.fixture
def rows():
    jacobi = made_up("diagonal", "baseline", 31_800, 31_900, 0.0, 400, 4.0, name="Jacobi")
    return [
        made_up("diagonal", "best", 22_277, 22_400, 60.0, 500, 5.0, baseline=jacobi),
        made_up("sparse:4", "best", 1, 1_721, 0.5, 100, 1.5, baseline=jacobi, made_by="fit"),
        made_up("cholesky", "best", 1, 1.001, 14.5, 1, 0.1, baseline=jacobi, made_by="fit"),
    ]


def chain(size, diagonal=2.0):
    return sp.diags_array([-1.0, diagonal, -1.0], offsets=[-1, 0, 1], shape=(size, size)).tolil()


def test_the_winner_depends_on_the_solves_and_the_storage(rows):
    goals = Goal(), Goal(100), Goal(100, 1000), Goal(100, 100)
    names = ["sparse:4", "cholesky", "sparse:4", "Jacobi"]
    assert [winner(rows, goal).name for goal in goals] == names
    assert winner(rows, Goal(1, 5)) is None
    assert "fits the storage" in sentences(rows, Goal(1, 5))[0]


def test_the_story_takes_a_sentence_and_rounds_against_us(rows):
    assert sentences(rows) == [
        "Use sparse:4: CG took 100 iterations (2.0 s for set-up and 1 solve), against 400 (4.0 s) "
        "with Jacobi.",
        "No diagonal scaling gets κ below 22,200 (proved); sparse:4 reaches 1,730 (proved).",
        "From about 10 solves on, a direct solve (cholesky) is quicker.",
    ]
    rows[1] = replace(rows[1], upper_proved=False)
    assert sentences(rows)[1].endswith("reaches 1,730 (estimated).")
    rows[0] = replace(rows[0], lower_proved=False)
    assert "gets κ below" not in " ".join(sentences(rows))


@pytest.mark.parametrize("options", [{"families": "diagonal", "max_rank": 12}, {}])
def test_a_gap_in_the_spectrum_gets_a_row(options):
    H = gallery.inclusions(18, count=3) + 1e-3 * gallery.diffusion(18, contrast=100)
    result = ks.compare(H, solves=10**7, storage=11 * 324, tol=0.1, **options)
    row = result["diagonal+lowrank:9"]
    assert kappa(H.toarray(), row.metric.toarray()) <= row.upper < 1e-3 * row.baseline.lower
    if options:
        assert result.advice.startswith("Use the best diagonal+lowrank:9 metric")
        assert "A κ marked ~" in str(result)


def test_the_unknowns_that_carry_the_obstruction_are_named():
    for everywhere in (chain(60), gallery.example()):
        assert ks.compare(everywhere, "diagonal")[0].obstruction == ()
    ties = np.zeros((2, 60))
    ties[0, [7, 41]], ties[1, [20, 50]] = (100, -300), (200, 100)
    result = ks.compare(chain(60, 4.0) + sp.csr_array(ties.T @ ties), "diagonal")
    assert result[0].obstruction == (7, 20, 41, 50)
    assert "Unknowns 7, 20, 41 and 50 (counting from 0)" in result.advice


@pytest.mark.parametrize("penalty", [1e12, 1e20])
def test_a_residual_that_penalty_rows_hide_decides_nothing(penalty):
    H = chain(100)
    H[0, 0] = H[-1, -1] = penalty
    result = ks.compare(H, ["scalar", "diagonal"], rhs=H @ np.ones(100))
    assert result["scalar"].cg.misleading
    assert result.advice.startswith("Use Jacobi")
    assert "the residual says nothing of the error" in result.advice
    assert "says nothing" not in ks.compare(chain(100), "diagonal", rhs=np.ones(100)).advice


def test_preconditioners_in_single_precision_get_rows():
    pyamg = pytest.importorskip("pyamg")
    H = gallery.diffusion(12, contrast=10)
    single = sp.csr_array(H, dtype=np.float32)
    candidates = {"lu": splu(single.tocsc()), "amg": pyamg.smoothed_aggregation_solver(single)}
    result = ks.compare(H, [], candidates=candidates)
    assert all(row.cg.converged for row in result)
    assert result["lu"].upper == pytest.approx(1, abs=0.02)


@pytest.fixture(scope="module")
def limited():
    return ks.compare(gallery.fibre_sheet(8), solves=50, storage=700, prove=False, tol=0.1)


def test_a_first_look_keeps_to_the_storage_and_shows_what_choose_makes(limited):
    assert limited.winner.storage <= 700
    assert "diagonal+lowrank:5" not in limited
    assert any(row.made_by == "choose" for row in limited)
    assert limited.to_dict()["solves"] == 50
    assert all(row.to_dict()["setup"] >= 0 for row in limited)


def test_the_code_for_every_row_takes_its_iterations(limited):
    for row in pickle.loads(pickle.dumps(limited)):
        steps, scope = [], {"H": gallery.fibre_sheet(8), "b": limited.system.rhs}
        exec(recipe(limited, row, None), scope)
        for M in (scope["M"], row.aspreconditioner()):
            cg(scope["H"], scope["b"], M=M, rtol=1e-8, callback=steps.append)
        assert len(steps) / 2 == pytest.approx(row.cg.iterations, rel=0.1)


def test_with_no_proof_the_limit_holds_and_jacobi_is_measured():
    families = ["scalar", "block:4", "diagonal"]
    ks.compare(gallery.diffusion(180), families, prove=False)  # which compiles the kernels
    H, began = gallery.diffusion(400), time.process_time()
    result = ks.compare(H, families, time_limit=3, prove=False)
    assert time.process_time() - began < 2 * 3
    jacobi = result["diagonal"].baseline
    assert (jacobi.name, jacobi.upper > 1, jacobi.cg.iterations > 0) == ("Jacobi", True, True)


def test_the_flags_reach_the_advice(capsys):
    line = "compare --family sparse:2 --solves 7 --storage 200 --no-proof"
    assert main(line.split()) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert "7 solves (--solves), in at most 200 numbers" in words
    assert "Use Jacobi" in words
    assert main(["compare", "--storage", "0"]) == 2


@pytest.fixture
def laplacian():
    """Two meshes that do not touch."""
    H = sp.block_diag([gallery.diffusion(side, contrast=100) for side in (9, 6)], format="csr")
    return H - sp.diags_array(H.sum(axis=1))


@pytest.mark.parametrize("options", [{}, {"storage": 600}, {"storage": 1500, "solves": 500}])
def test_choose_serves_a_consistent_singular_system(laplacian, rng, options):
    b = laplacian @ rng.standard_normal(117)
    for H, nullspace in ((laplacian, "constant"), (laplacian.toarray(), "auto")):
        M = ks.choose(H, nullspace=nullspace, **options).aspreconditioner()
        x, info = cg(H, b, M=M, rtol=1e-10, maxiter=30)
        assert info == 0
        np.testing.assert_allclose(H @ x, b, atol=1e-8 * abs(b).max())


def test_compare_works_beside_a_null_space(laplacian):
    result = ks.compare(laplacian, nullspace="constant", rhs=np.arange(117.0), tol=0.1)
    assert all(row.cg.converged for row in result)
    for name in ("diagonal", "sparse:4", "cholesky"):
        row = result[name]
        values = scipy.linalg.eigvalsh(laplacian.toarray(), row.metric.toarray())[2:]
        assert row.lower <= values[-1] / values[0] <= row.upper
        exec(recipe(result, row, None), {"H": laplacian, "b": result.system.rhs})
    words = " ".join(str(pickle.loads(pickle.dumps(result))).split())
    assert "inconsistent" in words
    assert "2 null directions" in words
    with pytest.raises(ks.InputError, match="lies in the null space"):
        ks.compare(laplacian, nullspace="constant", rhs=np.ones(117))


def projecting_preconditioners(L, nullspace):
    for storage in (None, 5 * L.shape[0]):
        choice = ks.choose(L, storage=storage, nullspace=nullspace)
        yield from (choice, choice.metric, pickle.loads(pickle.dumps(choice)))
    yield ks.best(L, nullspace=nullspace, tol=0.5, prove=False)
    yield ks.baseline(L, "diagonal", nullspace=nullspace)
    for spec in ("incomplete", "sparse:3", "cholesky"):
        yield pickle.loads(pickle.dumps(ks.fit(L, spec, nullspace=nullspace)))


def assert_no_false_success(L, b, M):
    """CG cannot solve it, so it must say so. Until it breaks down, x is the least-squares one."""
    iterates = []
    with np.errstate(all="ignore"):
        _, info = cg(L, b, M=M, maxiter=400, callback=lambda x: iterates.append(x.copy()))
    assert info > 0
    least = np.linalg.lstsq(L.toarray(), b, rcond=1e-12)[0]
    assert min(abs(x - least).max() for x in iterates[:150]) < 1e-4 * abs(least).max()


def test_an_inconsistent_system_is_not_reported_solved(laplacian, rng):
    for made in projecting_preconditioners(laplacian, "constant"):
        assert_no_false_success(laplacian, rng.standard_normal(117), made.aspreconditioner())


def test_nor_by_the_code_of_a_report(laplacian, rng):
    result = ks.compare(laplacian, nullspace="constant", tol=0.5, prove=False)
    for row in (*result, result["diagonal"].baseline):
        scope = {"H": laplacian, "b": result.system.rhs}
        exec(recipe(result, row, None), scope)
        for M in (scope["M"], row.aspreconditioner()):
            assert_no_false_success(laplacian, rng.standard_normal(117), M)


def test_choose_says_when_it_finds_no_null_space():
    assert "found no null direction" in " ".join(str(ks.choose(chain(9), nullspace="auto")).split())
