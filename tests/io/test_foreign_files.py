"""Files as other programs leave them, and small files that promise too much."""

import bz2
import gzip
import struct
import tarfile
from io import BytesIO

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from kappastar.errors import InputError
from kappastar.io import limits, read_matrix, read_vector
from kappastar.io.vectors import read_columns

K = [[4.0, 1.0], [1.0, 3.0]]
BANNER = "%%MatrixMarket matrix coordinate real general\n"


def element(kind, payload):
    return struct.pack("<II", kind, len(payload)) + payload + bytes(-len(payload) % 8)


def matlab_string(name):
    """A `string`, `table` or other object, which MATLAB stores under the opaque class 17."""
    flags = [element(6, struct.pack("<II", kind, 0)) for kind in (17, 13)]
    handle = (
        flags[1] + element(5, struct.pack("<ii", 1, 1)) + element(1, b"") + element(6, bytes(4))
    )
    names = b"".join(element(1, text) for text in (name, b"MCOS", b"string"))
    return element(14, flags[0] + names + element(14, handle))


@pytest.mark.parametrize("objects", [1, 2])
@pytest.mark.parametrize("key", [None, "K"])
def test_matlab_objects_are_passed_over(write, objects, key):
    saved = BytesIO()
    scipy.io.savemat(saved, {"K": K})
    head, matrix = saved.getvalue()[:128], saved.getvalue()[128:]
    strings = b"".join(matlab_string(b"label%d" % i) for i in range(objects))
    for data in head + matrix + strings, head + strings + matrix:
        assert read_matrix(write(data, "K.mat"), key=key).tolist() == K


def boeing(title="K", pointers="  1  3  4", indices="  1  2  2", values="  4.0  1.0  3.0\n"):
    sizes = f"{3:14}{1:14}{1:14}{1:14}\n{'RSA':14}{2:14}{2:14}{3:14}{0:14}"
    return f"{title:80}\n{sizes}\n{'(4I3)':16}{'(4I3)':16}(5F5.1)\n{pointers}\n{indices}\n{values}"


@pytest.mark.parametrize(
    "text",
    [
        BANNER + "% Jürgen's Träger…\n2 2 4\n1 1 4\n1 2 1\n2 1 1 % µ\n2 2 3\n",
        boeing(title="Träger"),
        boeing(values="  4.0  1.0  3.0  0.0\n"),
        boeing(values="  4.0  1.0  3.0 0"),
        boeing(values="4.0001.0003.0000.0000.000\n"),
        boeing(pointers="  1  3  4  0", indices="  1  2  2  0"),
    ],
)
def test_any_bytes_in_a_comment_and_zeros_that_pad_a_line(write, text):
    assert read_matrix(write(text.encode("cp1252"))).toarray().tolist() == K


@pytest.mark.parametrize(
    "text", [boeing(values="  4.0  1.0  3.0  2.0\n"), BANNER + "1 1 1\n1 1 4\xa05\n"]
)
def test_no_such_slack_among_the_numbers(write, text):
    with pytest.raises(InputError, match=r"4 numbers, not 3|not a number"):
        read_matrix(write(text.encode("cp1252")))


@pytest.mark.parametrize("integers", ["i", "q"])
def test_petsc_is_named(write, integers):
    matrix = struct.pack(f">6{integers}d", 1211216, 1, 1, 1, 1, 0, 4.0)
    for data in matrix, gzip.compress(matrix):
        with pytest.raises(InputError, match="PETSc"):
            read_matrix(write(data, "K.mat"))
    with pytest.raises(InputError, match="PETSc"):
        read_vector(write(struct.pack(f">2{integers}d", 1211214, 1, 4.0)))


def save_parts(path, matrix, *left_out):
    names = ("row", "col") if matrix.format == "coo" else ("indices", "indptr")
    kept = {"data", "shape", *names} - set(left_out)
    np.savez(path, **{name: getattr(matrix, name) for name in kept})
    return path


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array, sp.coo_array])
def test_the_arrays_of_a_sparse_matrix(tmp_path, form):
    path, A = tmp_path / "K.npz", [[1.0, 0], [2, 3], [0, 4]]
    assert read_matrix(save_parts(path, form(K))).toarray().tolist() == K
    assert read_matrix(save_parts(path, form(A)), gram=True).toarray().tolist() == A
    with pytest.raises(InputError, match="not its shape"):
        read_matrix(save_parts(path, form(K), "shape"))


def test_a_square_a_does_not_show_whether_it_is_stored_by_rows(tmp_path):
    with pytest.raises(InputError, match="by rows or columns"):
        read_matrix(save_parts(tmp_path / "A.npz", sp.csc_array(np.tril(K))), gram=True)


@pytest.mark.parametrize("sizes", ["1 49000000", "2000000 1", "2000000 2000000"])
def test_a_size_that_the_entries_cannot_fill(write, sizes):
    with pytest.raises(InputError, match="empty rows or columns"):
        read_matrix(write(f"{BANNER}{sizes} 1\n1 1 1\n"), gram=True)


def test_a_long_sparse_vector_is_still_read(write):
    assert read_vector(write(f"{BANNER}2000000 1 1\n7 1 1\n")).nonzero() == ([6],)


@pytest.mark.parametrize("pack", [bz2.compress, gzip.compress])
def test_unpacking_stops_long_before_the_limit_on_a_file(write, monkeypatch, pack):
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 2**20)
    saved = BytesIO()
    np.save(saved, np.eye(400))
    assert np.array_equal(read_matrix(write(pack(saved.getvalue()))), np.eye(400))
    for head, filler in (b"", b"\0"), (BANNER.encode(), b"\n"), (saved.getvalue(), b"\0"):
        with pytest.raises(InputError, match="200 times its size"):
            read_matrix(write(pack(head + filler * 2**22)))


OP4_HEAD = f"{2:8}{2:8}{6:8}{2:8}KAA     "
OP4_BODY = f"\n{1:8}{1:8}{2:8}\n{4:23.16E}{1:23.16E}\n{2:8}{1:8}{2:8}\n{1:23.16E}{3:23.16E}\n"
SUBSTRUCTURE = "**\n*USER ELEMENT, NODES=  1, LINEAR\n** ELEMENT NODES\n**  1\n  1, 2\n"


@pytest.mark.parametrize(
    ("contents", "name"),
    [
        (SUBSTRUCTURE + "*MATRIX,TYPE=STIFFNESS\n 4.0,\n 1.0, 3.0\n", r"Abaqus.*tril_indices"),
        ("*Matrix, type=stiffness\r\n 4.0\r\n 1.0, 3.0\r\n", r"Abaqus.*tril_indices"),
        ("*MATRIX INPUT, NAME=K\n1,1,1,1,4.0\n1,2,1,2,3.0\n", "Abaqus.*COORDINATE"),
        (OP4_HEAD + "1P,3E23.16" + OP4_BODY, "OP4.*read_op4"),
        ((OP4_HEAD + OP4_BODY).replace("\n", "\r\n"), "OP4.*read_op4"),
        (OP4_HEAD.replace("2       6", "-2      6") + "1P,5E16.9" + OP4_BODY, "OP4"),
        (struct.pack("<5i8si", 24, 2, 2, 6, 2, b"KAA     ", 24), "OP4"),
        ("DMIG    KAAX           0       6       2       0\nDMIG*   KAAX  1  1\n", "DMIG"),
        ("Mat Object: 1 MPI process\n  type: seqaij\nrow 0: (0, 4.)  (1, 1.)\n", "PETSc"),
    ],
)
def test_other_programs_exports_are_named(write, contents, name):
    for read in (read_matrix, read_vector):
        with pytest.raises(InputError, match=name):
            read(write(contents))


@pytest.mark.parametrize(
    "text",
    [
        "array real general\n3\n1.5\n0\n-2\n",
        "array real\n% comment\n3 1\n1.5\n0\n-2\n",
        "coordinate real general\n3 2\n3 -2\n1 1.5\n",
        "coordinate real general\n3\n1 1.5\n2 0\n3 -2\n",  # as Lis writes it
        "coordinate real general\n3 1 2\n1 1 1.5\n3 1 -2\n",
    ],
)
def test_a_matrix_market_vector(write, text):
    assert read_vector(write(f"%%MatrixMarket vector {text}")).tolist() == [1.5, 0, -2]
    with pytest.raises(InputError, match="cut short"):
        read_vector(write(f"%%MatrixMarket vector {text[: text.rindex(chr(10), 0, -1)]}"))


def with_loads(kind, count, entries, *lines):
    title, _, sizes, formats, *matrix = boeing().splitlines()
    counts = "".join(f"{n:14}" for n in (3 + len(lines), 1, 1, 1, len(lines)))
    head = [title, counts, sizes, f"{formats:52}(3F5.1)", f"{kind:14}{count:14}{entries:14}"]
    return "\n".join([*head, *matrix, *lines, ""])


@pytest.mark.parametrize(
    ("text", "loads"),
    [
        (with_loads("F", 1, 0, "  5.0 -4.5"), [5, -4.5]),
        (with_loads("FGX", 1, 0, "100.0200.0", "  0.0  0.0", "  1.0  1.0"), [100, 200]),
        (
            with_loads("F X", 2, 0, "  1.0  2.0  3.0", "  4.0", *["  9.0  9.0"] * 2),
            [[1, 3], [2, 4]],
        ),
        (with_loads("MNN", 1, 1, "  1  2", "  2", "  7.5"), [0, 7.5]),
    ],
)
def test_the_right_hand_sides_of_a_harwell_boeing_file(write, text, loads):
    assert read_matrix(write(text)).toarray().tolist() == K
    assert read_columns(write(text)).tolist() == loads
    for cut in (text[:-2], text[: text.rindex("\n", 0, -1) + 1]):
        with pytest.raises(InputError, match="damaged or incomplete"):
            read_columns(write(cut))


def test_a_system_s_matrix_is_never_taken_for_its_right_hand_sides(write, tmp_path):
    B, path = [[1.0, 2, 3], [4, 5, 6]], tmp_path / "system.mat"
    scipy.io.savemat(path, {"Problem": {"A": sp.csc_array(K), "b": B}})
    assert read_columns(path).tolist() == B
    scipy.io.savemat(path, {"Problem": {"A": sp.csc_array(K)}})
    for file in (path, write(boeing())):
        with pytest.raises(InputError, match="no right-hand side"):
            read_columns(file)


@pytest.mark.parametrize(
    ("vectors", "cause"),
    [
        ({"b": [1.0, 2], "x": [3.0, 4]}, "holds 'b' .*'x'"),
        ({"b": [1.0, np.nan]}, "entry 2 is nan"),
        ({"b": [1j, 2]}, "complex"),
    ],
)
def test_nor_is_it_taken_in_place_of_a_vector_that_is_refused(tmp_path, vectors, cause):
    np.savez(tmp_path / "system.npz", K=K, **vectors)
    scipy.io.savemat(tmp_path / "system.mat", {"K": K} | vectors)
    for name in "system.npz", "system.mat":
        with pytest.raises(InputError, match=cause):
            read_columns(tmp_path / name)


def test_nor_from_a_suitesparse_archive_that_has_none(tmp_path):
    scipy.io.mmwrite(tmp_path / "K.mtx", sp.coo_array(K))
    with tarfile.open(tmp_path / "K.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "K.mtx", "K/K.mtx")
    with pytest.raises(InputError, match="no right-hand side"):
        read_columns(tmp_path / "K.tar.gz")


def test_one_load_with_decimal_commas_is_not_two_loads(write):
    with pytest.raises(InputError, match=r"line 1 has '-0,25', which may be one number or two"):
        read_columns(write("-0,25\n1,5\n7,125e-3\n"))
    for text in "1.234,5\n−7,25\n", "1 234,5\n7,25\n":
        with pytest.raises(InputError, match="one number or two"):
            read_columns(write(text))
    assert read_columns(write('"x"\n"1" 1,5\n"2" 7,25\n')).tolist() == [1.5, 7.25]
    for text in "wind,snow\n7,25\n1,50\n", "7.0,25\n1,50\n", "7;25\n1;50\n":
        assert read_columns(write(text)).tolist() == [[7, 25], [1, 50]]
    assert read_columns(write("7,25\n")).tolist() == [7, 25]


@pytest.mark.parametrize("numbers", [(3, 1, 2, 6, 4, 5), (4, 5, 7, 8, 10, 11), (1, 1, 2, 2, 3, 3)])
def test_the_numbers_of_unknowns_are_no_load_beside_a_whole_one(write, numbers):
    rows = map("{},{}\n".format, numbers, (0, 0, 10, 0, 0, -5))
    with pytest.raises(InputError, match=r"'dof' .* may name the rows"):
        read_columns(write("dof,f\n" + "".join(rows)))
    assert read_columns(write("".join(f"{i}e7,9e7\n" for i in (3, 1, 2, 6, 4, 5)))).shape == (6, 2)


def test_loads_are_offered_no_flag_that_only_the_matrix_has(write):
    with pytest.raises(InputError, match=r"delete the labels\. If data, write 0\.0"):
        read_columns(write("0,1.5,2\n1,2.5,7\n2,4,1\n"))
