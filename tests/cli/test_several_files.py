"""`best` and `verify` on several files, and on a stack."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse

STACK = np.array([np.diag([1.0, 4]), 7 * np.eye(2), np.diag([40.0, 10])])


@pytest.fixture(autouse=True)
def _files(kappastar):
    scipy.io.mmwrite("a.mtx", scipy.sparse.coo_array(STACK[0]))
    np.save("b.npy", STACK[1])
    np.savetxt("c.csv", STACK[2], delimiter=",")
    np.save("stack.npy", STACK)
    np.save("rest.npy", STACK[1:])
    np.savez("stack.npz", H=STACK)
    scipy.io.savemat("pages.mat", {"H": np.moveaxis(STACK, 0, -1)})
    scipy.io.savemat("pages", {"H": np.moveaxis(STACK, 0, -1)}, appendmat=False)


@pytest.mark.parametrize(
    ("files", "last"),
    [
        ("a.mtx b.npy c.csv", "c.csv"),
        ("stack.npy", "stack.npy[2]"),
        ("stack.npz", "stack.npz[2]"),
        ("pages.mat", "pages.mat[2]"),
        ("pages", "pages[2]"),
        ("a.mtx rest.npy", "rest.npy[1]"),
    ],
)
def test_they_share_one_metric(kappastar, files, last):
    found = kappastar(f"best {files} --family diagonal --tol 1e-6 --out proof.npz --json").json
    assert found["lower"] <= 4 <= found["upper"] <= found["lower"] * (1 + 1e-6)
    assert (found["binding"], found["matrices"][2]["name"]) == ([0, 2], last)
    assert [entry["scale"] for entry in found["matrices"]] == pytest.approx([1, 7, 10], rel=1e-5)
    verified = kappastar(f"verify {files} proof.npz --json").json
    assert (verified["kind"], verified["matrices"]) == ("several", found["matrices"])
    assert "Proved: a.mtx has κ ≤ 4" in kappastar("verify a.mtx b.npy c.csv proof.npz").out
    assert kappastar("verify c.csv b.npy a.mtx proof.npz").status == 1
    assert "for 3 matrices, not 1" in kappastar("verify a.mtx proof.npz").err


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.eye(3), "bad.npy has size 3, but a.mtx has size 2"),
        (np.diag([1.0, -1]), "bad.npy: the matrix is not positive definite"),
        (
            np.array([np.eye(2), [[1, 2], [2, 1]]]),
            "bad.npy[1]: the matrix is not positive definite",
        ),
        (np.moveaxis(STACK, 0, -1), "Put the count first"),
        (np.empty((0, 2, 2)), "empty"),
    ],
)
def test_the_file_at_fault_is_named(kappastar, bad, message):
    np.save("bad.npy", bad)
    outcome = kappastar("best a.mtx bad.npy --family diagonal")
    assert outcome.status == 2
    assert "bad.npy" in outcome.err
    assert message in outcome.err


def test_no_input_is_overwritten(kappastar):
    assert "named twice" in kappastar("best a.mtx stack.npz --family full --out stack.npz").err
