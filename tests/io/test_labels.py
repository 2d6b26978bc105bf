"""Numbers that label a table's rows or columns are never taken for data in silence."""

import numpy as np
import pytest

from kappastar.cli import main
from kappastar.errors import InputError
from kappastar.io import read_draws, read_matrix, read_stream, read_vector

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(1).standard_normal((12, 4))
H = X.T @ X
COUNTS = np.random.default_rng(2).integers(0, 9, (12, 4))


def csv(values, head=(), index=None):
    lines = [",".join(map(repr, row)) for row in values.tolist()]
    if index is not None:
        lines = [f"{label},{line}" for label, line in zip(index, lines, strict=True)]
    return "\n".join([*head, *lines]) + "\n"


def read_table(path, **said):
    return read_matrix(path, gram=True, **said)


def read_chain(path, **said):
    return read_draws(path, **said).values


each_reader = pytest.mark.parametrize("read", [read_table, read_chain])


@each_reader
@pytest.mark.parametrize(
    ("values", "head"),
    [
        (X, "2019,2020,2021,2022"),
        (X, "2,5,7,9"),
        (X, "30,-4,17,8"),
        (X, "0.5,1.0,1.5,2.0"),
        (X[:, :1], "2019"),
        (COUNTS, "1990,2005,1970,2021"),
    ],
)
def test_a_header_of_numbers(write, read, values, head):
    path = write(csv(values, [head]))
    with pytest.warns(UserWarning, match="first row, line 1 .*--header or --no-header"):
        assert len(read(path)) == 13
    assert np.array_equal(read(path, header=True), values)
    assert np.array_equal(read(path, header=False, index=False)[1:], values)


@each_reader
@pytest.mark.parametrize("values", [X, COUNTS])
@pytest.mark.parametrize(
    "index",
    [
        range(101, 113),
        [907, 112, 450, 333, 871, 204, 618, 555, 799, 140, 261, 982],
        [0.25 * step for step in range(12)],
        [*range(6), *range(6)],
        sorted(3 * [11, 12, 15, 19]),
    ],
)
def test_a_column_of_numbers(write, read, values, index):
    path = write(csv(values, ["id,a,b,c,d"], index))
    with pytest.warns(UserWarning, match="first column, 'id' .*--index or --no-index"):
        assert read(path).shape == (12, 5)
    assert np.array_equal(read(path, index=True), values)
    assert np.array_equal(read(path, index=False)[:, 1:], values)


@each_reader
def test_plain_data_gets_no_remark(write, read, rng):
    for _ in range(20):
        values = rng.standard_normal((8, 3))
        assert np.array_equal(read(write(csv(values))), values)
    with_intercept = np.c_[np.ones(12), X]
    assert np.array_equal(read(write(csv(with_intercept))), with_intercept)


@pytest.mark.parametrize(
    ("head", "index"),
    [
        ([",5,3,9,1"], [5, 3, 9, 1]),
        ([",,n,n,m,m", ",,x,y,x,y"], ["n,x", "n,y", "m,x", "m,y"]),
        ([",,0,0,1,1", ",,0,1,0,1"], ["0,0", "0,1", "1,0", "1,1"]),
        (["A title", ",,n,n,m,m", ",,x,y,x,y", "node,axis,,,,"], ["n,x", ",y", "m,x", ",y"]),
        (["node,,7,7,8,8", "axis,,x,y,x,y", "node,axis,,,,"], ["7,x", "7,y", "8,x", "8,y"]),
        ([",,,0,1,2,3"], ["a,1,x", "a,1,y", "a,2,x", "b,1,x"]),
        ([",0,0,1,1", ",0,1,0,1"], range(4)),
        ([",0.5,1.5,2.5,4"], "abcd"),
    ],
)
@pytest.mark.parametrize("gram", [False, True])
def test_a_blank_corner_means_labels(write, head, index, gram):
    assert np.array_equal(read_matrix(write(csv(H, head, index)), gram=gram), H)


@each_reader
@pytest.mark.parametrize("index", [[*range(6), *range(6)], 2 * list("abcdef"), X[:, 0].tolist()])
@pytest.mark.parametrize("head", [",0,1,2,3", ",a,b,c,d"])
def test_an_index_under_a_blank_corner_may_repeat(write, read, head, index):
    assert np.array_equal(read(write(csv(X, [head], index))), X)


@pytest.mark.parametrize("corner", ["", "hertz"])
def test_labels_that_may_as_well_be_values_need_the_flags(write, corner):
    path = write(csv(H, [f"{corner},0.5,1.5,2.5,4.5"], [0.5, 1.5, 2.5, 3.5]))
    with pytest.raises(InputError, match=r"line 1, column 1 .*--header"):
        read_matrix(path)
    assert np.array_equal(read_matrix(path, header=True, index=True), H)


def test_the_flags_settle_a_count_and_spare_a_header_of_words(write):
    path = write(csv(X, ["0,1,2,3"]))
    with pytest.raises(InputError, match="--header"):
        read_table(path)
    assert read_table(path, header=False).shape == (13, 4)
    assert read_chain(path, header=False).shape == (13, 4)
    assert np.array_equal(read_table(path, header=True), X)
    assert np.array_equal(read_table(write(csv(X, ["a,b,c,d"])), header=True), X)


def test_a_folder_of_tables_takes_the_flags(tmp_path):
    (tmp_path / "1.csv").write_text(csv(H, ["7,3,9,8"]))
    assert np.array_equal(read_stream(tmp_path, header=True)[0], H)


@pytest.mark.parametrize("head", [[], ["row,col,value"], ["from,to,weight"]])
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("stored", [H, np.tril(H)])
def test_a_list_of_entries_is_no_table(write, head, first, stored):
    rows, columns = np.nonzero(stored)
    places = [f"{i + first},{j + first}" for i, j in zip(rows, columns, strict=True)]
    path = write(csv(stored[rows, columns, None], head, places))
    for gram in False, True:
        with pytest.raises(InputError, match=r"lists \(row, column, value\)") as refusal:
            read_matrix(path, gram=gram)
        assert "--gram" not in str(refusal.value)
    assert read_table(path, header=False, index=False).shape == (len(rows), 3)


def test_the_entries_of_a_rectangular_matrix_get_a_remark(write):
    places = [f"{i},{j}" for i, j in np.ndindex(X.shape)]
    with pytest.warns(UserWarning, match="was read as") as remarks:
        read_table(write(csv(X.reshape(-1, 1), ["a,b,c"], places)))
    assert "may list (row, column, value)" in str(remarks[0].message)


@each_reader
@pytest.mark.parametrize("place", [1, 4])
def test_an_index_that_is_not_the_first_column(write, read, place):
    values = np.insert(X, place, np.arange(101, 113), axis=1)
    path = write(csv(values, [",".join(np.insert(["aa", "b", "c", "d"], place, "id"))]))
    with pytest.warns(UserWarning, match=f"column {place + 1}, 'id' .*delete it.*--no-index"):
        assert np.array_equal(read(path), values)
    assert np.array_equal(read(path, index=False), values)


@each_reader
def test_an_index_that_was_saved_twice(write, read):
    path = write(csv(X, [",Unnamed: 0,a,b,c,d"], [f"{i},{i}" for i in range(12)]))
    with pytest.warns(UserWarning, match="column 2, 'Unnamed: 0' .*delete it.*give --index"):
        assert read(path).shape == (12, 5)
    assert read(path, index=True).shape == (12, 5)


def test_a_samplers_counters_in_capitals(write):
    draws = read_draws(
        write(csv(X, ["Chain,DRAW,a,b,c,d"], [f"{i // 6},{i % 6}" for i in range(12)]))
    )
    assert np.array_equal(draws.values, X)
    assert draws.chains.chain.tolist() == [0] * 6 + [1] * 6


@pytest.mark.parametrize(
    ("head", "index", "flag"),
    [(["5,3,9,1"], None, "header"), ([], [105, 103, 109, 101], "index")],
)
def test_a_square_that_its_labels_spoil(write, head, index, flag):
    path = write(csv(H, head, index))
    with pytest.warns(UserWarning, match=f"--{flag} or --no-{flag}"):
        read_matrix(path)
    assert np.array_equal(read_matrix(path, **{flag: True}), H)


def test_a_header_of_numbers_without_its_corner(write):
    path = write(csv(H, ["5,3,9,1"], [5, 3, 9, 1]).replace(",", " "))
    with pytest.raises(InputError, match="give --header and --index"):
        read_matrix(path)
    assert np.array_equal(read_matrix(path, header=True, index=True), H)


@each_reader
def test_dates_with_dots_are_offered_the_flag(write, read):
    path = write(csv(X, ["day,a,b,c,d"], [f"{day:02}.01.2020" for day in range(9, 21)]))
    with pytest.raises(InputError, match=r"'09.01.2020'.*give --index"):
        read(path)
    assert np.array_equal(read(path, index=True), X)


def test_an_empty_cell_below_names_is_no_corner(write):
    with pytest.raises(InputError, match=r"line 2, column 1 is empty\. Fill it in"):
        read_table(write("a,b\n,0.5\n1.5,2.5\n3.5,0.25\n"))


@pytest.mark.parametrize("gram", [False, True])
def test_a_list_of_entries_with_the_value_first(write, gram):
    lines = [f"{value},{i},{j}" for (i, j), value in np.ndenumerate(H)]
    with pytest.raises(InputError, match=r"lists \(row, column, value\)"):
        read_matrix(write("\n".join(["data,row,col", *lines])), gram=gram)


def test_a_stacked_frame(write):
    path = write(csv(H.reshape(-1, 1), [",,0"], [f"{i},{j}" for i, j in np.ndindex(H.shape)]))
    with pytest.raises(InputError, match="unstacked"):
        read_matrix(path)
    with pytest.warns(UserWarning, match="unstacked"):
        assert np.array_equal(read_table(path), H.reshape(-1, 1))


@pytest.mark.parametrize("separator", ";\t")
def test_decimal_commas_after_two_labels(write, separator):
    text = ";;0\nn1;x;0,25\nn1;y;-1,5\nn2;x;2,75\nn2;y;1,5e-05\n".replace(";", separator)
    assert read_vector(write(text)).tolist() == [0.25, -1.5, 2.75, 1.5e-5]


def test_files_that_name_their_columns_in_different_orders_are_refused(tmp_path):
    (tmp_path / "1.csv").write_text(",a,b\na,1,0.5\nb,0.5,9\n")
    (tmp_path / "2.csv").write_text(",b,a\nb,9,0.5\na,0.5,1\n")
    with pytest.raises(InputError, match=r"2\.csv.*not in the order of those of 1\.csv"):
        list(read_stream(tmp_path))
    assert main(["best", str(tmp_path / "1.csv"), str(tmp_path / "2.csv")]) == 2
    (tmp_path / "2.csv").write_text(",a,b\na,1,0.5\nb,0.5,9\n")
    np.testing.assert_array_equal(*read_stream(tmp_path))


def test_times_with_exponents_are_not_played_out_of_order(tmp_path):
    for time in 5e-5, 1e-4:
        np.save(tmp_path / f"H{time}.npy", np.eye(2))
    with pytest.raises(InputError, match="Number the files"):
        read_stream(tmp_path)


@pytest.mark.parametrize(
    ("names", "is_clear"),
    [(("t_-2", "t_-1"), False), (("-1", "1"), False), (("H-1", "H-2"), True)],
)
def test_a_stream_is_not_played_by_the_magnitude_of_negative_times(tmp_path, names, is_clear):
    for value, name in enumerate(names, 1):
        np.save(tmp_path / f"{name}.npy", value * np.eye(2))
    if is_clear:
        assert [H[0, 0] for H in read_stream(tmp_path)] == [1, 2]
    else:
        with pytest.raises(InputError, match="signs or decimals"):
            read_stream(tmp_path)
