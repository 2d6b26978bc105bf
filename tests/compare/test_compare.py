import json
import pickle
import tracemalloc
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator, cg, spilu
from support import kappa, random_spd

import kappastar as ks
from kappastar.comparison.measure import Bench
from kappastar.errors import InputError, Interrupted
from kappastar.io import gallery


def scipy_steps(H, b, M):
    steps = []
    assert cg(H, b, M=M, rtol=1e-8, callback=steps.append)[1] == 0
    return len(steps)


def holds(row, value):
    return row.lower * (1 - 1e-9) <= value <= row.upper * (1 + 1e-9)


@pytest.fixture(scope="module")
def example():
    return ks.compare(gallery.example(), rhs=np.ones(128), max_rank=5)


def test_every_bracket_holds_the_kappa_that_lapack_finds(example):
    H = gallery.example().toarray()
    blocks = scipy.linalg.block_diag(*(H[i : i + 2, i : i + 2] for i in range(0, 128, 2)))
    searched = ["scalar", "diagonal", "block:2", "diagonal+lowrank:5", "cluster:8"]
    assert [row.name for row in example][:8] == [*searched, "sparse:4", "incomplete", "cholesky"]
    assert all(holds(row, kappa(H, row.metric.toarray())) for row in example[:8])
    assert holds(example["diagonal"].baseline, kappa(H, np.diag(np.diag(H))))
    assert holds(example["block:2"].baseline, kappa(H, blocks))
    assert all(row.proved and row.upper <= 1.01 * row.lower for row in example[:3])


def test_the_steps_are_those_that_a_user_of_scipy_gets(example):
    H, row = gallery.example(), example["block:2"]
    assert row.cg.iterations == scipy_steps(H, np.ones(128), row.metric.aspreconditioner())
    usual = ks.baseline(H, "block:2").aspreconditioner()
    assert row.baseline.cg.iterations == scipy_steps(H, np.ones(128), usual)
    assert row.cg.residual <= 1e-8


def test_kappa_against_rank_follows_the_interlacing_formula(example):
    values = scipy.linalg.eigvalsh(gallery.example().toarray())
    exact = [min(values[-1 - p] / values[rank - p] for p in range(rank + 1)) for rank in range(6)]
    assert example.kappa_by_rank["unscaled"] == pytest.approx(exact, rel=0.02)


def test_the_table_fits_a_terminal_and_states_its_terms(example):
    text = str(example)
    assert max(map(len, text.splitlines())) <= 80
    words = " ".join(text.split())
    assert "≤ 1e-08·‖b‖" in words
    assert "b is the vector given" in words
    assert words.endswith(example.advice)
    document = json.loads(json.dumps(example.to_dict()))
    assert document["rows"][1]["baseline"]["cg"]["iterations"] == example[1].baseline.cg.iterations


def test_long_names_and_huge_numbers_still_fit_a_terminal():
    H = np.diag(np.geomspace(1, 1e11, 40))
    result = ks.compare(H, "diagonal", candidates={"long " * 20: np.ones(40)}, max_iterations=5)
    assert max(map(len, str(result).splitlines())) <= 80
    assert ">5" in str(result)


def test_the_best_never_looks_worse_than_its_baseline(example):
    assert all(row.upper <= 1.001 * row.baseline.upper for row in example[1:7])
    assert str(example).count("\nJacobi  ") == 1


def test_an_inverse_given_as_a_metric_is_pointed_out():
    scales = np.geomspace(1, 100, 8)
    result = ks.compare(np.diag(scales), [], candidates={"G": scales, "M": 1 / scales})
    assert result["G"].warning is None
    assert "If it is a preconditioner" in " ".join(str(result).split())


def test_a_metric_and_its_preconditioner_get_the_same_row(rng):
    H, G = random_spd(rng, 12), random_spd(rng, 12, 5)
    inverse = np.linalg.inv(G)
    candidates = {
        "dense": G,
        "sparse": scipy.sparse.csr_array(G),
        "operator": aslinearoperator(inverse),
        "function": lambda x: inverse @ x,
        "solver": SimpleNamespace(aspreconditioner=lambda: aslinearoperator(inverse)),
        "result": ks.best(G, "full"),
    }
    result = ks.compare(H, [], candidates=candidates)
    assert [row.name for row in result] == list(candidates)
    assert [row.upper for row in result] == pytest.approx([kappa(H, G)] * 6, rel=0.01)
    assert np.ptp([row.cg.iterations for row in result]) <= 1


def test_a_candidate_in_a_compared_family_is_held_in_factors(rng):
    H, G = random_spd(rng, 6), np.kron(random_spd(rng, 2), random_spd(rng, 3))
    result = ks.compare(H, "kron:2x3", candidates={"kfac": G, "vector": np.diag(H)})
    assert (result["kfac"].storage, result["vector"].storage) == (3 + 6, 6)
    assert holds(result["kfac"], kappa(H, G))
    assert "divides the κ of your candidate" in result.advice


def test_least_squares_takes_the_observations_as_its_right_hand_side(rng):
    A, y = rng.standard_normal((30, 5)), rng.standard_normal(30)
    result = ks.compare(A, "scalar", gram=True, shift=0.5, rhs=y)
    assert holds(result[0], np.linalg.cond(A.T @ A + 0.5 * np.eye(5)))
    assert result.system.rhs == pytest.approx(A.T @ y)


@pytest.mark.parametrize("rows", [5, 30])
def test_the_default_right_hand_side_is_not_taken_for_observations(rng, rows):
    result = ks.compare(rng.standard_normal((rows, 5)), "scalar", gram=True, seed=3)
    assert np.array_equal(result.system.rhs, np.random.default_rng(3).standard_normal(5))


def test_an_operator_gets_no_proved_upper_end(rng):
    H = random_spd(rng, 10)
    result = ks.compare(aslinearoperator(H), "diagonal", diagonal=np.diag(H))
    assert result[0].upper == pytest.approx(kappa(H, result[0].metric.toarray()), rel=0.05)
    assert "(proved)" not in result.advice
    assert "~" in str(result)


@pytest.mark.parametrize("H", [np.array([[3.0]]), np.eye(9), scipy.sparse.eye_array(24)])
def test_trivial_matrices_have_kappa_one(H):
    result = ks.compare(H)
    assert all(holds(row, 1) and row.cg.iterations == 1 for row in result)


def test_a_refused_family_loses_no_other_and_nothing_square_is_formed():
    H = scipy.sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(200_000,) * 2)
    tracemalloc.start()
    try:
        result = ks.compare(H, ["full", "scalar"], tol=0.5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result["full"].status == "refused"
    assert "memory" in str(result)
    assert result["scalar"].cg.converged
    assert peak < 1e9


def test_ctrl_c_keeps_the_rows_so_far(rng):
    def press(state):
        if state.stage.startswith("block:2"):
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as stop:
        ks.compare(random_spd(rng, 6), ["diagonal", "block:2"], progress=press)
    assert [row.name for row in stop.value.result] == ["diagonal"]
    assert "interrupted" in stop.value.result.advice


def test_rows_past_the_time_limit_are_skipped(rng):
    result = ks.compare(random_spd(rng, 6), ["diagonal", "block:2"], time_limit=1e-9)
    assert result["diagonal"].upper >= 1
    assert result["block:2"].status == "skipped"


@pytest.mark.parametrize("zeros", [np.zeros((48, 48)), scipy.sparse.csr_array((48, 48))])
def test_choosing_the_families_does_not_hide_that_a_matrix_is_singular(zeros):
    with pytest.raises(InputError, match=r"singular|not positive definite"):
        ks.compare(zeros)


def test_names_stay_text(rng):
    name = "<b>\x1b[2J\n"
    result = ks.compare(np.eye(2), [], candidates={name: np.eye(2)}, name=name)
    assert "\x1b" not in str(result)
    assert result._repr_html_().count("&lt;b&gt;") == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": ["diagonal", "kron:3x3"]}, "size 9"),
        ({"families": []}, "nothing to compare"),
        ({"rhs": np.ones(3)}, "one vector of 4 numbers"),
        ({"rhs": np.zeros(4)}, "is zero"),
        ({"rhs": [1, 2, np.nan, 4]}, "NaN"),
        ({"rtol": 0}, "between 0 and 1"),
        ({"tol": -1}, "tol"),
        ({"time_limit": -1}, "time.limit"),
        ({"candidates": [np.eye(4)]}, "by name"),
        ({"candidates": {"g": np.eye(3)}}, "'g' has shape"),
        ({"candidates": {"g": -np.eye(4)}}, "'g' is not positive definite"),
        ({"shift": -2}, "not positive definite"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        ks.compare(np.eye(4), **options)


def test_a_result_pickles_and_hands_over_its_winner(example):
    copy = pickle.loads(pickle.dumps(example))
    assert str(copy) == str(example)
    steps = scipy_steps(gallery.example(), np.ones(128), copy.aspreconditioner())
    assert steps == example.winner.cg.iterations


def test_rows_are_found_by_name(example):
    assert "diagonal" in example
    assert "Jacobi" not in example
    with pytest.raises(KeyError, match="block:2"):
        example["Jacobi"]


def test_a_factorisation_or_a_row_is_a_candidate(example):
    H, row = gallery.example(), example["block:2"]
    result = ks.compare(H, [], candidates={"LU": spilu(H.tocsc(), drop_tol=0), "row": row})
    assert result["LU"].upper == pytest.approx(1)
    assert result["row"].proved
    assert holds(result["row"], kappa(H.toarray(), row.metric.toarray()))
    with pytest.raises(InputError, match="your own candidate"):
        result["LU"].aspreconditioner()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"candidates": {"f": lambda r: r[1:]}}, "'f' returned shape"),
        ({"candidates": {"f": lambda r: None}}, "must hold real numbers"),
        ({"candidates": {"f": lambda r: 1j * r}}, "complex"),
        ({"candidates": {"G": ["a", "b", "c"]}}, "must hold real numbers"),
        ({"candidates": {"G": [[1, 2], [3]]}}, "different lengths"),
        ({"rhs": [[1, 2], [3]]}, "different lengths"),
        ({"rhs": [0, 1.5, 2.5, 3.5]}, "header=False"),
        ({"families": 3}, "not a family"),
    ],
)
def test_slips_in_python_get_a_message(options, message):
    with pytest.raises(InputError, match=message):
        ks.compare(np.eye(3), **options)


def test_after_a_long_overrun_a_baseline_gets_cg_but_no_proof(monkeypatch):
    monkeypatch.setattr(Bench, "is_long_overdue", True)
    result = ks.compare(gallery.example(), "block:2")
    assert result.winner is result[0].baseline
    assert (result.winner.status, result.winner.upper) == ("skipped", None)
    assert "proved" not in result.advice
    assert "no time for its κ" in str(result)
    assert "too little" in ks.compare(gallery.example(), "block:2", max_iterations=1).advice


def test_a_slow_spell_during_one_run_does_not_count_against_it(monkeypatch):
    clock, costs = [0.0], chain([50.0] * 100, repeat(1.0))

    def tick():
        clock[0] += 1e-4 * next(costs)
        return clock[0]

    monkeypatch.setattr("kappastar.comparison.cg.time", SimpleNamespace(perf_counter=tick))
    first, second = ks.compare(gallery.fibre_sheet(3), ["scalar", "block:2"])
    assert first.cg.pace == pytest.approx(second.cg.pace)
