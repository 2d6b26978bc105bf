import itertools

import numpy as np
import pytest

from kappastar.errors import InputError
from kappastar.io import limits, read_matrix, read_vector

H = [[4000.5, 1.25, -0.5], [1.25, 3, 0], [-0.5, 0, 7]]

SAME_MATRIX = {
    "numpy.savetxt": "# H\n4.0005e+03 1.25e+00 -5e-01\n1.25e+00 3e+00 0e+00\n-5e-01 0e+00 7e+00\n",
    "MATLAB -ascii": "   4.0005e+03   1.25  -0.5\n   1.25   3   0\n  -0.5   0   7\n",
    "MATLAB -tabs": "4000.5\t1.25\t-0.5\t\n1.25\t3\t0\t\n-0.5\t0\t7\t\n",
    "Fortran": " 0.40005D+04 1.25D0 -.5\n 1.25 +3. 0\n -5d-1 0 7\n",
    "pandas": ",0,1,2\n0,4000.5,1.25,-0.5\n1,1.25,3,0\n2,-0.5,0,7\n",
    "pandas, no index": "0,1,2\n4000.5,1.25,-0.5\n1.25,3,0\n-0.5,0,7\n",
    "pandas, no header": "0,4000.5,1.25,-0.5\n1,1.25,3,0\n2,-0.5,0,7\n",
    "pandas, names": ",a,b,c\na,4000.5,1.25,-0.5\nb,1.25,3,0\nc,-0.5,0,7\n",
    "pandas, named index": "id,0,1,2\n0,4000.5,1.25,-0.5\n1,1.25,3,0\n2,-0.5,0,7\n",
    "pandas, years": ",1999,2005,2010\n1999,4000.5,1.25,-0.5\n2005,1.25,3,0\n2010,-0.5,0,7\n",
    "pandas, lags": ",0.5,0.25,2.0\n0.5,4000.5,1.25,-0.5\n0.25,1.25,3,0\n2.0,-0.5,0,7\n",
    "pandas, offsets": ";-1;0,5;1e-05\n-1;4000,5;1,25;-0,5\n0,5;1,25;3;0\n1e-05;-0,5;0;7\n",
    "pandas, mixed names": ",a,10,20\na,4000.5,1.25,-0.5\n10,1.25,3,0\n20,-0.5,0,7\n",
    "pandas, mixed and named": "n,a,10,20\na,4000.5,1.25,-0.5\n10,1.25,3,0\n20,-0.5,0,7\n",
    "pandas, printed": "        0     1    2\n0  4000.5  1.25 -0.5\n1  1.25 3 0\n2  -0.5 0 7\n",
    "R write.csv": '"","V1","V2","V3"\n"1",4000.5,1.25,-0.5\n"2",1.25,3,0\n"3",-0.5,0,7\n',
    "R write.csv2": '"";"V1";"V2";"V3"\n"1";4000,5;1,25;-0,5\n"2";1,25;3;0\n"3";-0,5;0;7\n',
    "R write.table": '"V1" "V2" "V3"\n"1" 4000.5 1.25 -0.5\n"2" 1.25 3 0\n"3" -0.5 0 7\n',
    "R, no quotes": "V1 V2 V3\n1 4000.5 1.25 -0.5\n2 1.25 3 0\n3 -0.5 0 7\n",
    "R, printed": "  [,1] [,2] [,3]\n[1,] 4000.5 1.25 -0.5\n[2,] 1.25 3 0\n[3,] -0.5 0 7\n",
    "R, commas and spaces": "4000,5 1,25 -0,5\n1,25 3 0\n-0,5 0 7\n",
    "a name like NA": "Na,Mg,Al\n4000.5,1.25,-0.5\n1.25,3,0\n-0.5,0,7\n",
    "row names only": "a,4000.5,1.25,-0.5\nb,1.25,3,0\nc,-0.5,0,7\n",
    "names with commas": '"x, 1",4000.5,1.25,-0.5\n"x, 2",1.25,3,0\n"x; 3",-0.5,0,7\n',
    "names with spaces": "at 5 m\t4000.5\t1.25\t-0.5\nat 6 m\t1.25\t3\t0\nat 7 m\t-0.5\t0\t7\n",
    "all quoted": '"4000.5","1.25","-0.5"\n"1.25","3","0"\n"-0.5","0","7"\n',
    "thousands": '"4,000.5",1.25,−0.5\n1.25,3,0\n−0.5,0,7\n',
    "German thousands": "4.000,5;1,25;-0,5\n1,25;3;0\n-0,5;0;7\n",
    "spreadsheet": "\ufeffsep=,\r\nRun 7,,,\r\n,,,\r\n,4000.5,1.25,-0.5\r\n,1.25,3,0\r\n,-.5,0,7",
    "totals": ",a,b,c\na,4000.5,1.25,-0.5\nb,1.25,3,0\nc,-0.5,0,7\nTotal,4001.25,4.25,6.5\n",
    "title with a number": "Run 7\n4000.5 1.25 -0.5\n1.25 3 0\n-0.5 0 7\n",
    "typed": "4000.5, 1.25, -0.5\n\n1.25,  3,  0,\n-0.5, 0, 7",
    "Octave": "# name: H\n# type: matrix\n# rows: 3\n 4000.5 1.25 -0.5\n 1.25 3 0\n -0.5 0 7\n",
}


@pytest.mark.parametrize("text", SAME_MATRIX.values(), ids=SAME_MATRIX)
def test_what_programs_write(write, text):
    assert read_matrix(write(text)).tolist() == H


@pytest.mark.parametrize("separator", [",", ";", "\t", " ", "|", ", "])
@pytest.mark.parametrize("size", [1, 2, 3, 5])
def test_every_combination_of_dressings(write, rng, separator, size):
    matrix = rng.integers(2, 9, (size, size)) + rng.choice([0, 0.5])
    options = itertools.product(["\n", "\r\n", "\r"], *[[False, True]] * 4)
    for newline, header, row_names, title, gaps in options:
        names = [f"v{i}" for i in range(size)]
        rows = [[f"{value:g}" for value in row] for row in matrix]
        if row_names:
            rows = [[name, *row] for name, row in zip(names, rows, strict=True)]
        if header:
            rows.insert(0, ["name"] * row_names + names)
        lines = ["Stiffness matrix"] * title + [separator.join(row) for row in rows]
        path = write((newline * (1 + gaps)).join(lines))
        assert read_matrix(path).tolist() == matrix.tolist(), lines
        # With no shape to go by, evenly spaced numbers might be a header.
        said = {} if header else {"header": False}
        assert read_matrix(path, gram=True, **said).tolist() == matrix.tolist(), lines


def test_one_spoilt_cell_is_never_read_as_another_matrix(write):
    for i, j, bad, gram in itertools.product(
        range(3), range(3), ["", "NA", "#N/A", "x", "1..5", "2%", "1+2i", "1/2"], [False, True]
    ):
        cells = [["4.5", "2", "1"], ["2.5", "5", "0"], ["1", "0", "6.5"]]
        cells[i][j] = bad
        with pytest.raises(InputError, match=f"line {i + 1}"):
            read_matrix(write("\n".join(map(",".join, cells))), gram=gram)


def test_full_precision_survives(write, rng, tmp_path):
    matrix = rng.standard_normal((40, 40)) * 10.0 ** rng.integers(-30, 30, (40, 40))
    for delimiter in ",; \t":
        np.savetxt(tmp_path / "H.csv", matrix, delimiter=delimiter)
        assert np.array_equal(read_matrix(tmp_path / "H.csv"), matrix)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2,3\n2,5,1\n3,1,20\n", [[1, 2, 3], [2, 5, 1], [3, 1, 20]]),
        ("My data\n1 2 3\n2 5 1\n3 1 20\n", [[1, 2, 3], [2, 5, 1], [3, 1, 20]]),
        ("4 100\n100 9000\n", [[4, 100], [100, 9000]]),
        ("4,100\n100,900\n", [[4, 100], [100, 900]]),
        ("4\n1 5\n2 0 6\n", [[4, 0, 0], [1, 5, 0], [2, 0, 6]]),
        ("4,1,2\n,5,0\n,,6\n", [[4, 1, 2], [0, 5, 0], [0, 0, 6]]),
        (",a,b\na,4,\nb,1,5\n", [[4, 0], [1, 5]]),
        (",a,total\na,4,1\ntotal,1,5\n", [[4, 1], [1, 5]]),
    ],
)
def test_numbers_that_look_like_something_else(write, text, expected):
    assert read_matrix(write(text)).tolist() == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,500;2\n2;3,250\n", "line 1 has '1,500', which may mean 1500 or 1.5"),
        ("1.500;2\n2;3.250\n", "may mean 1.5 or 1500"),
        ("1,5;2\n2;3.25\n", "line 2, column 2 has '3.25', which has the wrong decimal mark"),
        ("4,1,0\n1,5\n0,0,6\n", "line 2 has 2 values, but line 1 has 3"),
        ("3\n4 1 0\n1 5 0\n0 0 6\n", "line 1 has 1 value"),
        ("4,(1+2j)\n(1-2j),5\n", "complex"),
        ("1/2,1\n1,5\n", "line 1, column 1 has '1/2'"),
        ("4.5*,1\n1*,5\n", "line 1, column 1 has '4.5"),
        ("4,1,ok\n1,5,ok\n", "column 3 holds text"),
        ("a,b,c\n4,1,\n1,5,\n", "the column 'c' has no values"),
        (",a,b\nb,1,5\na,4,1\n", "different orders"),
        ("1 1 4\n2 1 1\n1 2 1\n2 2 5\n", r"lists \(row, column, value\)"),
        ("2 2 3\n1 1 4\n2 1 1\n2 2 5\n", "Matrix Market without its first line"),
        ("# name: H\n# type: sparse matrix\n1 1 4\n2 2 5\n3 3 6\n", "Octave"),
        ("a,b,c\n", "no table of numbers"),
        (" \n\n", "no table of numbers"),
        ("4,1\n1,5\n".encode("utf-16"), "UTF-8"),
        ("é,b\n4,1\n1,5\n".encode("latin-1"), "UTF-8"),
    ],
)
def test_refusals_name_the_cause(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_matrix(write(text))


def test_a_counting_column_of_a_rectangular_table_is_ambiguous(write):
    with pytest.raises(InputError, match=r"first column counts 0, 1.*write 0\.0"):
        read_matrix(write("0,1.5\n1,2.5\n2,4\n"), gram=True)
    with pytest.warns(UserWarning, match="was read as data"):
        assert read_matrix(write("0.0,1.5\n1,2.5\n2,4\n"), gram=True).shape == (3, 2)
    assert read_matrix(write(",x\n0,1.5\n1,2.5\n2,4\n"), gram=True).shape == (3, 1)
    assert read_matrix(write("1,2\n3,4\n5,6\n"), gram=True).shape == (3, 2)


def test_dates_are_row_names_but_a_category_is_not(write):
    dated = "day,x\n2020-01-01,1.5\n2020-01-02,2.5\n"
    assert read_matrix(write(dated), gram=True).tolist() == [[1.5], [2.5]]
    with pytest.raises(InputError, match="column 1 holds text"):
        read_matrix(write("sex,x\nf,1.5\nm,2.5\nf,3\n"), gram=True)


@pytest.mark.parametrize(
    "text",
    [
        "0\n-2.5\n3\n",
        "0,-2.5,3\n",
        "b\n0\n-2.5\n3\n",
        "0,\n-2.5,\n3,\n",
        ",0\n0,0\n1,-2.5\n2,3\n",
        ", 0\n0, 0\n1, -2.5\n2, 3\n",
        "0,0\n1,-2.5\n2,3\n",
        '"","x"\n"1",0\n"2",-2.5\n"3",3\n',
        '"x"\n"1" 0\n"2" -2.5\n"3" 3\n',
        "0;-2,5;3\n",
    ],
)
def test_vectors(write, text):
    assert read_vector(write(text)).tolist() == [0, -2.5, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,5\n2,25\n3,75\n", "not a vector"),
        ("1\nnan\n", "entry 2 is nan"),
        ('0\n1.5\n""\n2.5\n', "line 3 is empty"),
        ("node,load\n0,\n1,-2.5\n2,3.5\n", "line 2, column 2 is empty"),
        ("node,load\n0,\n1,\n2,\n", "'load' has no values"),
    ],
)
def test_bad_vectors(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_vector(write(text))


def test_a_table_past_its_limit(write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 5)
    with pytest.raises(InputError, match="limit"):
        read_matrix(write("4,1\n1,5\n"))


def test_an_underscore_groups_thousands_or_else_makes_a_name(write):
    text = "id,x\n42_8,1_000.5\n7_1,2.5\n19_3,4\n"
    assert read_matrix(write(text), gram=True).tolist() == [[1000.5], [2.5], [4]]
