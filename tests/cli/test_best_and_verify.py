import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from support import kappa, random_spd

import kappastar as ks
from kappastar.io import gallery, read_metric

# The best diagonal metric of a 2 × 2 matrix is Jacobi's, with κ = (1 + ρ)/(1 − ρ).
PAIR = np.array([[4.0, 3], [3, 9]])
PAIR_THRESHOLD = 3


def assert_brackets(answer, value, tol=1e-2):
    assert answer["lower"] <= value * (1 + 1e-12)
    assert value <= answer["upper"] * (1 + 1e-12)
    assert answer["upper"] <= answer["lower"] * (1 + tol)


def test_a_closed_form_in_json_and_in_text(kappastar):
    np.savetxt("H.csv", PAIR, delimiter=",")
    answer = kappastar("best H.csv --family diagonal --tol 1e-6 --json").json
    assert_brackets(answer, PAIR_THRESHOLD, 1e-6)
    assert (answer["status"], answer["proved"]) == ("converged", True)
    assert answer["seconds"] > 0
    status, out, err = kappastar("best H.csv --family diagonal")
    assert (status, err) == (0, "")
    assert "proved" in out.lower()


@pytest.mark.parametrize("suffix", ["mtx", "npz"])
@pytest.mark.parametrize("spec", ["diagonal", "block:5", "kron:3x4", "lowrank:2", "full"])
def test_the_saved_files_bear_out_the_answer(kappastar, rng, spec, suffix):
    H = random_spd(rng, 12)
    np.save("H.npy", H)
    answer = kappastar(f"best H.npy --family {spec} --out p.npz --metric G.{suffix} --json").json
    assert_brackets(answer, kappa(H, read_metric(f"G.{suffix}") @ np.eye(12)))
    verified = kappastar("verify H.npy p.npz --json").json
    assert (verified["lower"], verified["upper"]) == (answer["lower"], answer["upper"])


@pytest.mark.parametrize(
    ("stored", "flags", "meant"),
    [
        (np.linalg.cholesky(PAIR).T[[0, 1, 1]] * [[1], [0.6], [0.8]], "--gram", "AᵀA"),
        (PAIR - 5 * np.eye(2), "--shift 5", "5.0·I"),
        (np.tril(PAIR), "--triangle", "triangle"),
    ],
)
def test_verify_applies_what_best_was_told(kappastar, stored, flags, meant):
    np.savez("H.npz", A=stored, other=np.eye(2))
    answer = kappastar(f"best H.npz --key A --family diagonal --out p.npz --json {flags}").json
    assert_brackets(answer, PAIR_THRESHOLD)
    for repeated in "", flags:
        status, out, _ = kappastar(f"verify H.npz p.npz --key A {repeated}")
        assert status == 0
        assert meant in out
    assert kappastar("verify H.npz p.npz --key A --shift 1").status == 1


def test_a_pattern_with_gram(kappastar):
    banner = "%%MatrixMarket matrix coordinate pattern general\n"
    Path("A.mtx").write_text(banner + "3 2 4\n1 1\n2 1\n2 2\n3 2\n")
    assert_brackets(kappastar("best A.mtx --gram --family diagonal --out p.npz --json").json, 3)
    assert kappastar("verify A.mtx p.npz").status == 0


def test_a_false_or_damaged_proof_fails(kappastar):
    np.save("H.npy", PAIR)
    np.save("easier.npy", np.diag([4.0, 9]))
    np.save("larger.npy", np.eye(3))
    kappastar("best H.npy --family diagonal --out p.npz")
    Path("cut.npz").write_bytes(Path("p.npz").read_bytes()[:-40])
    for files in "easier.npy p.npz", "larger.npy p.npz", "H.npy cut.npz":
        status, out, err = kappastar(f"verify {files}")
        assert (status, out) == (1, "")
        assert err.startswith("not proved: ")
    for files in "p.npz H.npy", "H.npy absent.npz":
        assert kappastar(f"verify {files}").status == 2


def laplacian_with_zeroed_rows():
    H = gallery.diffusion(3).toarray()
    H[0] = np.eye(9)[0]
    return H


BAD_INPUTS = {
    "empty": (np.empty((0, 0)), "diagonal", "empty"),
    "not square": (np.ones((3, 2)), "diagonal", "not square.*--gram"),
    "NaN": ([[1, np.nan], [np.nan, 1]], "diagonal", "NaN"),
    "one triangle": (np.triu(PAIR), "diagonal", "one triangle.*--triangle"),
    "boundary rows": (laplacian_with_zeroed_rows(), "diagonal", "boundary rows"),
    "unsymmetric": ([[4, 1], [2, 4]], "diagonal", "not symmetric.*--gram"),
    "singular": (np.ones((2, 2)), "diagonal", "singular.*smallest eigenvalue.*--shift"),
    "indefinite": ([[1, 2], [2, 1]], "diagonal", "indefinite.*-1.*--shift"),
    "complex": (PAIR + 0j, "diagonal", "complex"),
    "wrong size": (PAIR, "kron:2x3", "size 6.*size 2"),
    "unknown family": (PAIR, "diag", "cannot read the family"),
    "negative tol": (PAIR, "diagonal --tol -1", "tol"),
    "tol of NaN": (PAIR, "diagonal --tol nan", "tol"),
    "negative time": (PAIR, "diagonal --time-limit -1", "time"),
    "infinite shift": (PAIR, "diagonal --shift inf", "shift"),
}


@pytest.mark.parametrize("command", ["best", "reach --target 10"])
@pytest.mark.parametrize(("H", "family", "cause"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_bad_input_gets_one_message_and_no_file(kappastar, tmp_path, command, H, family, cause):
    np.save("H.npy", H)
    status, out, err = kappastar(f"{command} H.npy --out p.npz --metric G.mtx --family {family}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert re.search(cause, err)
    assert [path.name for path in tmp_path.iterdir()] == ["H.npy"]


@pytest.mark.parametrize("H", [np.ones((2, 2)), [[1, 2], [2, 1]]])
def test_the_shift_that_is_offered_does(kappastar, H):
    np.save("H.npy", H)
    shift = re.search(r"--shift \S+", kappastar("best H.npy --family diagonal").err)[0]
    assert kappastar(f"best H.npy --family diagonal --json {shift}").json["proved"]


def test_a_problem_too_large_is_refused_with_the_estimate(kappastar):
    sp.save_npz("H.npz", sp.eye_array(400_000, format="csr"), compressed=False)
    status, _, err = kappastar("best H.npz --family full")
    assert status == 2
    assert re.search(r"[\d,.]+ GB", err)


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ("--out absent/p.npz", "no folder"),
        ("--metric G.csv", "end the name in .mtx"),
        ("--metric G.mtx", "past the limit"),
        ("--out H.npz", "named twice"),
        ("--out p.npz --metric ./p.npz", "named twice"),
    ],
)
def test_outputs_are_checked_before_the_work(kappastar, monkeypatch, outputs, cause):
    sp.save_npz("H.npz", sp.eye_array(10_000, format="csr"))
    monkeypatch.setattr(ks, "best", lambda *args, **kwargs: pytest.fail("the work began"))
    status, _, err = kappastar(f"best H.npz --family kron:100x100 {outputs}")
    assert status == 2
    assert cause in err


def test_ctrl_c_gives_the_best_so_far_and_spares_an_older_file(kappastar, monkeypatch, rng):
    def interrupt(state):
        if state.iteration == 2 and state.stage != "proof":
            raise KeyboardInterrupt

    H = random_spd(rng, 12)
    np.save("H.npy", H)
    Path("G.mtx").write_text("older")
    monkeypatch.setattr("kappastar.cli.progress.describe", interrupt)
    outcome = kappastar("best H.npy --family diagonal --tol 1e-8 --out p.npz --metric G.mtx --json")
    assert outcome.status == 130
    answer = outcome._replace(status=0).json
    assert 1 <= answer["lower"] <= answer["upper"] <= kappa(H, np.diag(np.diag(H))) * (1 + 1e-6)
    assert Path("G.mtx").read_text() == "older"
    assert kappastar("verify H.npy p.npz").status == 0


def test_ctrl_c_before_any_answer_says_so(kappastar, monkeypatch):
    def interrupt(state):
        raise KeyboardInterrupt

    np.save("H.npy", PAIR)
    monkeypatch.setattr("kappastar.cli.progress.describe", interrupt)
    status, out, err = kappastar("best H.npy --family diagonal --out p.npz --json")
    assert (status, out, Path("p.npz").exists()) == (130, "", False)
    assert "before there was any answer" in err


def test_a_failed_write_does_not_cost_the_answer(kappastar, monkeypatch, tmp_path):
    def full_disk(*args, **kwargs):
        raise OSError(28, "No space left on device")

    np.save("H.npy", PAIR)
    monkeypatch.setattr(scipy.io, "mmwrite", full_disk)
    outcome = kappastar("best H.npy --family diagonal --metric G.mtx --json")
    assert outcome.status == 2
    assert "No space left" in outcome.err
    assert_brackets(outcome._replace(status=0).json, PAIR_THRESHOLD)
    assert [path.name for path in tmp_path.iterdir()] == ["H.npy"]


@pytest.mark.parametrize("spec", ["incomplete", "cholesky", "cluster:2"])
def test_a_sparse_metric_that_is_read_from_the_matrix_makes_a_small_file(kappastar, spec):
    H = gallery.diffusion(70)
    scipy.io.mmwrite("H.mtx", H)
    assert kappastar(f"best H.mtx --family {spec} --metric G.mtx --tol 1 --no-proof").status == 0
    G = read_metric("G.mtx")
    assert G.shape == H.shape
    assert G.nnz < 2 * H.nnz


def test_a_start_whose_directory_is_damaged_is_bad_input(kappastar):
    np.save("H.npy", PAIR)
    kappastar("best H.npy --family diagonal --out p.npz")
    Path("p.npz").write_bytes(Path("p.npz").read_bytes().replace(b"PK\1\2", b"PK\7\2"))
    status, _, err = kappastar("best H.npy --family diagonal --start p.npz")
    assert status == 2
    assert "cannot use p.npz: it is a damaged" in err
