"""Entries go by position, so every file of a command must keep the order of the matrix's names."""

from pathlib import Path

import numpy as np
import pytest

FILES = {
    "H.csv": ",a,b,c\na,2,0,0\nb,0,4,0\nc,0,0,8\n",
    "numbered.csv": ",0,1,2\n0,2,0,0\n1,0,4,0\n2,0,0,8\n",
    "unnamed_columns.csv": '"","V1","V2","V3"\n"a",2,0,0\n"b",0,4,0\n"c",0,0,8\n',
    "A.csv": ",u,v\na,2,0\nb,0,4\nc,0,0\n",
    "b.csv": ",load\na,2\nb,8\nc,24\n",
    "from_r.csv": '"","x"\n"1",2\n"2",8\n"3",24\n',
    "turned.csv": ",load\nb,2\na,8\nc,24\n",
    "turned_row.csv": "b,a,c\n2,8,24\n",
    "turned_numbers.csv": ",0\n1,2\n0,8\n2,24\n",
    "turned_x.csv": "v,2\nu,1\n",
    "shifted.csv": ",load\nb,2\nc,8\nd,24\n",
    "G.csv": "b,4,0,0\na,0,2,0\nc,0,0,8\n",
}


@pytest.fixture(autouse=True)
def _files(kappastar):
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.mark.parametrize(
    "line",
    [
        "solve H.csv --rhs turned.csv",
        "solve H.csv --rhs turned_row.csv",
        "solve H.csv --rhs shifted.csv",
        "solve numbered.csv --rhs turned_numbers.csv",
        "solve unnamed_columns.csv --rhs turned.csv",
        "solve H.csv --rhs b.csv --start turned.csv",
        "solve H.csv --rhs b.csv --nullspace turned.csv",
        "solve A.csv --gram --rhs turned.csv",
        "solve A.csv --gram --rhs turned_x.csv",
        "solve A.csv --gram --rhs b.csv --start turned_x.csv",
        "compare H.csv --rhs turned.csv",
        "compare H.csv --candidate turned.csv",
        "best H.csv G.csv --family diagonal",
        "best H.csv --family diagonal --start G.csv",
        "reach H.csv --family diagonal --target 2 --start G.csv",
    ],
)
def test_names_in_another_order_are_refused(kappastar, line):
    outcome = kappastar(line)
    assert outcome.status == 2
    assert f"not in the order of those of {line.split()[1]}" in outcome.err


@pytest.mark.parametrize(
    ("line", "x"),
    [
        ("H.csv --rhs b.csv", [1, 2, 3]),
        ("H.csv --rhs from_r.csv", [1, 2, 3]),
        ("numbered.csv --rhs from_r.csv", [1, 2, 3]),
        ("A.csv --gram --rhs b.csv", [1, 2]),
    ],
)
def test_the_same_order_or_other_names_are_taken(kappastar, line, x):
    assert kappastar(f"solve {line} --out x.npy").status == 0
    np.testing.assert_allclose(np.load("x.npy"), x)


def test_a_proof_is_not_about_the_same_numbers_under_other_names(kappastar):
    assert kappastar("solve H.csv --rhs b.csv --certificate x.npz").status == 0
    assert kappastar("verify H.csv x.npz --rhs b.csv").status == 0
    assert kappastar("verify H.csv x.npz --rhs turned.csv").status == 2
