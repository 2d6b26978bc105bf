from pathlib import Path

import numpy as np
import pytest
import scipy.io
from exact_systems import nearly_dependent

import kappastar as ks


@pytest.fixture(autouse=True)
def _files(kappastar):
    scipy.io.mmwrite("H.mtx", ks.io.gallery.fibre_sheet(3))
    np.savetxt("b.txt", np.arange(18.0))


def test_a_solution_is_proved_and_verified(kappastar):
    solved = kappastar("solve H.mtx --rhs b.txt --out x.csv --certificate x.npz --json").json
    verified = kappastar("verify H.mtx x.npz --rhs b.txt --solution x.csv --nullity 0 --json").json
    assert solved["proved"]
    assert verified["error"] == solved["error"] <= 1e-8
    assert "Proved: no entry" in kappastar("verify H.mtx x.npz").out
    assert "x is the start" in kappastar("solve H.mtx --rhs b.txt --start x.csv --prove").out
    for demand in ("--rhs x.csv", "--solution b.txt", "--shift 1", "--nullity 1"):
        assert kappastar(f"verify H.mtx x.npz {demand}").status == 1


def test_with_no_proof_x_is_written_and_the_status_is_1(kappastar):
    np.save("near.npy", nearly_dependent())
    np.save("b.npy", np.ones(2))
    outcome = kappastar("solve near.npy --gram --rhs b.npy --out x.npy --certificate x.npz")
    assert outcome.status == 1
    assert "rounding hides" in " ".join(outcome.out.split())
    assert Path("x.npy").exists()
    assert not Path("x.npz").exists()
