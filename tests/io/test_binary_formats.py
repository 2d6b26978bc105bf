"""NumPy's and MATLAB's files, and what is no matrix file at all."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from kappastar.errors import InputError
from kappastar.io import read_matrix, read_vector

H = np.array([[4.0, 1, 0], [1, 5, 2], [0, 2, 6]])


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("stored", "read"),
    [("f8", "f8"), (">f8", "f8"), ("f4", "f4"), (">f4", "f4"), ("i2", "f8"), ("u1", "f8")],
)
def test_precision_is_the_files_own(write, stored, read):
    for data in saved(np.save, H.astype(stored)), saved(scipy.io.savemat, {"H": H.astype(stored)}):
        matrix = read_matrix(write(data))
        assert matrix.dtype == read
        assert np.array_equal(matrix, H)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "bsr"])
def test_sparse_npz(write, layout):
    A = sp.csr_array(np.triu(H), dtype=np.float32)
    matrix = read_matrix(write(saved(sp.save_npz, A.asformat(layout))))
    assert isinstance(matrix, sp.csr_array)
    assert matrix.dtype == np.float32
    assert np.array_equal(matrix.toarray(), np.triu(H))


@pytest.mark.parametrize("save", [np.savez, lambda stream, **v: scipy.io.savemat(stream, v)])
def test_several_arrays(write, save):
    path = write(saved(save, K=H, M=2 * H, b=np.ones(3)))
    with pytest.raises(InputError, match=r"'K' \(3 × 3\), 'M' \(3 × 3\)\. Choose one with --key"):
        read_matrix(path)
    with pytest.raises(InputError, match=r"no array named 'A'.*'K'"):
        read_matrix(path, key="A")
    assert np.array_equal(read_matrix(path, key="M"), 2 * H)
    assert read_vector(path).tolist() == [1, 1, 1]
    assert np.array_equal(read_matrix(write(saved(save, K=H, b=np.ones(3), n=3, title="beam"))), H)


def test_matlab_structs_cells_and_versions(write):
    problem = {"name": "x", "A": sp.csc_array(H), "b": np.ones((3, 1)), "aux": {"M": 2 * H}}
    path = write(saved(scipy.io.savemat, {"Problem": problem}, do_compression=True))
    assert np.array_equal(read_matrix(path).toarray(), H)
    assert np.array_equal(read_matrix(path, key="M"), 2 * H)
    assert read_vector(path).tolist() == [1, 1, 1]
    cells = np.empty(2, dtype=object)
    cells[:] = H, 2 * H
    path = write(saved(scipy.io.savemat, {"c": cells}))
    assert np.array_equal(read_matrix(path, key="c{2}"), 2 * H)
    old = write(saved(scipy.io.savemat, {"H": sp.csc_array(H)}, format="4"), "H.mat")
    assert np.array_equal(read_matrix(old).toarray(), H)
    assert read_matrix(write(" 4.0e+00 1.0e+00\n 1.0e+00 5.0e+00\n", "H.mat")).shape == (2, 2)


def test_one_matrix_of_a_stack(write):
    path = write(saved(np.save, np.stack([H, 2 * H])))
    assert np.array_equal(read_matrix(path, key="1"), 2 * H)
    for key, cause in [(None, "stack of matrices"), ("2", "from 0 to 1")]:
        with pytest.raises(InputError, match=cause):
            read_matrix(path, key=key)


def test_a_key_is_never_ignored(write):
    for data in saved(np.save, H), saved(sp.save_npz, sp.csr_array(H)), "4":
        with pytest.raises(InputError, match="--key K cannot apply"):
            read_matrix(write(data), key="K")


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_pickles_are_never_opened(write, tmp_path):
    objects = np.array([[MakesAFolder(tmp_path / "opened")] * 2] * 2)
    for data in pickle.dumps(objects), saved(np.save, objects), saved(np.savez, H=objects):
        with pytest.raises(InputError, match="pickle"):
            read_matrix(write(data))
    assert not (tmp_path / "opened").exists()


def npy_header(shape):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    return saved(np.lib.format.write_array_header_1_0, header)


def sparse_npz(**changes):
    members = {"format": "csr", "shape": [2, 2], "data": [1.0, 1], "indices": [0, 1]}
    return saved(np.savez, **members | {"indptr": [0, 1, 2]} | changes)


BAD_FILES = [
    (b"", "empty"),
    (saved(np.save, np.empty((0, 0))), "empty array"),
    (saved(np.save, H * 1j), "complex"),
    (saved(np.save, H > 0), "pattern"),
    (saved(np.save, np.array([["a"]])), "not numbers"),
    (saved(np.save, np.ones(3)), r"shape \(3,\), not a matrix"),
    (npy_header((10**7, 10**7)), "limit"),
    (npy_header((10**30,)), "limit"),
    (zipped({"H.npy": npy_header((10**7, 10**7))}), "limit"),
    (sparse_npz(shape=[2, 10**12]), "limit"),
    (sparse_npz(indices=[0, 10**9]), "damaged"),
    (sparse_npz(indptr=[0, 10**9, 2]), "damaged"),
    (zipped({"xl/workbook.xml": ""}), "Export a spreadsheet as CSV"),
    (b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM", "'-v7'"),
    (saved(scipy.io.savemat, {"title": "beam"}), "no array of numbers"),
    (b"\x89HDF\r\n", "HDF5"),
    (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    (bytes(range(256)), "neither UTF-8 text nor"),
]


@pytest.mark.parametrize(("data", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_refusals_name_the_file_and_the_cause(write, data, cause):
    with pytest.raises(InputError, match=rf"my\.dat: .*{cause}"):
        read_matrix(write(data, "my.dat"))


@pytest.mark.parametrize(
    "data",
    [
        saved(np.save, H),
        saved(np.savez_compressed, H=H),
        saved(sp.save_npz, sp.csr_array(H)),
        saved(scipy.io.savemat, {"H": sp.csc_array(H)}),
    ],
    ids=["npy", "npz", "sparse npz", "mat"],
)
def test_a_file_cut_short_is_refused(write, data):
    for length in range(0, len(data), 7):
        with pytest.raises(InputError):
            read_matrix(write(data[:length], "H.mat"))


def test_no_file(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_matrix(tmp_path / "absent.mtx")
    with pytest.raises(InputError, match="folder"):
        read_matrix(tmp_path)


@pytest.mark.parametrize("name", ["H.npy", "H.npz", "H.mat"])
def test_integers_that_float64_cannot_hold(tmp_path, name):
    savers = {
        "H.npy": np.save,
        "H.npz": lambda path, H: sp.save_npz(path, sp.csr_array(H)),
        "H.mat": lambda path, H: scipy.io.savemat(path, {"K": H}),
    }
    savers[name](tmp_path / name, np.diag([2**53, 2**53 + 1]))
    with pytest.raises(InputError, match="9007199254740993, which float64 cannot hold"):
        read_matrix(tmp_path / name)
    savers[name](tmp_path / name, np.diag([2**53, 2**53 + 2]))
    assert read_matrix(tmp_path / name).diagonal().tolist() == [2**53, 2**53 + 2]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="no finer type on this platform")
def test_finer_numbers_are_rounded_with_a_remark(tmp_path):
    np.save(tmp_path / "H.npy", np.diag([1, 1 + np.longdouble(2) ** -60]))
    with pytest.warns(UserWarning, match="rounded to float64"):
        assert np.array_equal(read_matrix(tmp_path / "H.npy"), np.eye(2))
