import numpy as np
import pytest
from support import kappa, random_spd

from kappastar.io import read_metric


def test_a_diagonal_matrix_has_a_closed_form(kappastar):
    """From I, taking κ from 100 to 4 moves both log-entries by half of log 25."""
    H = np.diag([1.0, 100])
    np.save("H.npy", H)
    line = "reach H.npy --family diagonal --target 4 --tol 1e-4 --out p.npz --metric G.mtx --json"
    answer = kappastar(line).json
    distance = np.log(25) / np.sqrt(2)
    assert answer["verdict"] == "reachable"
    assert answer["distance"]["lower"] <= distance <= answer["distance"]["upper"]
    assert answer["distance"]["upper"] == pytest.approx(distance, rel=1e-4)
    assert answer["full_distance"] == pytest.approx(distance)
    assert kappa(H, read_metric("G.mtx").toarray()) == pytest.approx(4, rel=1e-3)
    assert kappastar("verify H.npy p.npz --json").json["distance"] == answer["distance"]


def test_unreachable_is_an_answer(kappastar):
    np.save("H.npy", [[4.0, 3], [3, 9]])  # κ* = 3
    answer = kappastar("reach H.npy --family diagonal --target 2 --out p.npz --json").json
    assert (answer["verdict"], answer["distance"]["upper"]) == ("unreachable", "inf")
    assert "unreachable" in kappastar("verify H.npy p.npz").out


@pytest.mark.parametrize("name", ["G.npz", "G.mtx"])
def test_a_saved_metric_can_be_the_start(kappastar, rng, name):
    np.save("H.npy", random_spd(rng, 6))
    upper = kappastar(f"best H.npy --family kron:2x3 --metric {name} --json").json["upper"]
    line = f"reach H.npy --family kron:2x3 --target {1.01 * upper} --start {name} --json"
    assert kappastar(line).json["distance"]["upper"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--target 0.5", "target"),
        ("--target nan", "target"),
        ("--target 9 --start H.npy", "not in the family"),
        ("--target 9 --start negative.npy", "not positive definite"),
        ("--target 9 --start absent.npy", "no such file"),
    ],
)
def test_bad_targets_and_starts(kappastar, options, cause):
    np.save("H.npy", [[4.0, 3], [3, 9]])
    np.save("negative.npy", [1.0, -1])
    status, out, err = kappastar(f"reach H.npy --family diagonal {options}")
    assert (status, out) == (2, "")
    assert cause in err
