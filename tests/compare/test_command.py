import json

import numpy as np
import pytest
from support import kappa, random_spd

from kappastar.cli import main
from kappastar.comparison.measure import Bench


@pytest.fixture
def H(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    H = random_spd(rng, 6)
    np.savez("two.npz", H=np.triu(H), other=np.eye(6))
    np.save("H.npy", H)
    np.save("G.npy", np.diag(np.arange(1.0, 7)))
    np.savetxt("b.txt", np.arange(6))
    return H


def test_with_no_file_it_runs_the_example(capsys):
    assert main(["compare", "--family", "block:2"]) == 0
    assert "block Jacobi" in capsys.readouterr().out


def test_options_reach_the_comparison_and_json_stands_alone(H, tmp_path, capsys):
    line = (
        "compare two.npz --key H --triangle --shift 2 --family diagonal --candidate G.npy "
        "--rhs b.txt --tol 1e-4 --report page.html --json"
    )
    assert main(line.split()) == 0
    document = json.loads(capsys.readouterr().out)
    found, candidate = document["rows"]
    assert found["upper"] <= found["lower"] * (1 + 1e-4)
    assert candidate["upper"] == pytest.approx(kappa(H + 2 * np.eye(6), np.load("G.npy")), rel=1e-4)
    assert document["rhs"] == "the vector given"
    assert "two.npz" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_ctrl_c_prints_the_rows_so_far(H, monkeypatch, capsys):
    def press(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Bench, "candidate_row", press)
    assert main(["compare", "H.npy", "--family", "diagonal", "--candidate", "G.npy"]) == 130
    out = capsys.readouterr().out
    assert "Jacobi" in out
    assert "interrupted" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("two.npz", "--key"),
        ("H.npy --family kron:2x2", "size 4"),
        ("H.npy --report H.npy", "overwritten"),
        ("H.npy --report nowhere/page.html", "no folder"),
        ("H.npy G.npy --report page.html", "--report is for one matrix"),
        ("H.npy --draws --gram", "--gram has no meaning"),
        ("H.npy --inv-metric m.json", "add --draws"),
        ("--key H", "give the FILE too"),
        ("--draws", "no file of draws"),
        ("--out out.csv", "one FILE or more"),
    ],
)
def test_bad_usage_gets_one_message(H, capsys, line, message):
    assert main(["compare", *line.split()]) == 2
    captured = capsys.readouterr()
    assert message in captured.err
    assert captured.out == ""


def test_a_name_cannot_add_a_line_to_an_error(capsys):
    assert main(["compare", "a\nerror: \x1b[2J"]) == 2
    assert capsys.readouterr().err.startswith("error: cannot use a\\nerror: \\x1b[2J: ")
