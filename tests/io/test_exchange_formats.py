"""Matrix Market, Harwell-Boeing and Rutherford-Boeing."""

import bz2
import gzip
import lzma
import tarfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from kappastar.errors import InputError
from kappastar.io import gallery, limits, read_matrix, read_vector

H = [[1500, -2, 0], [-2, 5, 0], [0, 0, 0.25]]
SYMMETRIC = "%%MatrixMarket matrix coordinate real symmetric\n"
GENERAL = SYMMETRIC.replace("symmetric", "general")
CLEAN = SYMMETRIC + "3 3 4\n1 1 1500\n2 1 -2\n2 2 5\n3 3 0.25\n"


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_what_scipy_writes(tmp_path, rng, sparse, symmetry):
    A = rng.standard_normal((6, 6)) * (rng.random((6, 6)) < 0.5)
    A = {"general": A[:, :4], "symmetric": A + A.T, "skew-symmetric": A - A.T}[symmetry]
    scipy.io.mmwrite(tmp_path / "A.mtx", sp.coo_array(A) if sparse else A, symmetry=symmetry)
    read = read_matrix(tmp_path / "A.mtx")
    assert isinstance(read, sp.csr_array if sparse else np.ndarray)
    assert np.array_equal(dense(read), A)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("1500", "1.5D+03"),
        CLEAN.replace("1500", "+1500"),
        CLEAN.replace("real", "integer"),
        CLEAN.replace("2 1 -2", "1 2 -2"),
        CLEAN.replace("3 3 4", "3 3 5") + "1 2 -2\n",
        CLEAN.replace("3 3 4", "3 3 5").replace("1500", "1000") + "1 1 500\n",
        CLEAN.replace("2 2 5", "% the middle\n2.0e0 2.0e0 5 % five"),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t").upper(),
        "\ufeff" + CLEAN.rstrip(),
        "A title\n\n" + CLEAN,
    ],
)
def test_matrix_market_as_people_write_it(write, text):
    assert read_matrix(write(text)).toarray().tolist() == H


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("0.25", "0,25"), "line 6 has '0,25', which has the wrong decimal mark"),
        (CLEAN.replace("0.25", "25%"), "line 6 has '25%'"),
        (CLEAN.replace("0.25", "0.25 1"), "line 6 should have a row, a column and a value"),
        (CLEAN.replace("3 3 0.25\n", ""), "promises 4 entries, but it has 3"),
        (CLEAN + "3 1 1\n", "promises 4 entries, but it has 5"),
        (CLEAN.replace("1 1 1500", "0 0 1500"), "row index 0.*Add 1"),
        (CLEAN.replace("3 3 0.25", "3 4 0.25"), "entry 4 has the column index 4"),
        (CLEAN.replace("3 3 0.25", "2.5 3 0.25"), "row index 2.5"),
        (CLEAN.replace("3 3 4", "3 3 5") + "1 2 7\n", "both are stored and they differ"),
        (CLEAN.replace("3 3 4", "3 4 4"), "calls a 3 × 4 matrix symmetric"),
        (CLEAN.replace("3 3 4", "3 -3 4"), "line 2 should give the number of rows"),
        (CLEAN.replace("real", "complex"), "complex"),
        (CLEAN.replace("real", "reel"), "banner"),
        (SYMMETRIC, "ends before"),
        (GENERAL + "0 0 0\n", "empty"),
        (GENERAL + "2000000000 2000000000 1\n1 1 1\n", "limit of 50,000,000 rows"),
        (GENERAL + "40000000 40000000 1\n1 1 1\n", "1,000,000 empty rows"),
        (GENERAL + "3 3 99999999999999\n1 1 1\n", "500,000,000 entries"),
        (GENERAL + "3 3 400000000\n1 1 1\n", "but it has 1"),
        ("%%MatrixMarket matrix array real general\n1000000 1000000\n1\n", "limit"),
    ],
)
def test_bad_matrix_market(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_matrix(write(text))


def test_a_long_vector_may_be_nearly_empty_but_a_matrix_may_not(write, tmp_path):
    load = read_vector(write(GENERAL + "2000000 1 1\n7 1 2.5\n"))
    assert (len(load), load[6], load.sum()) == (2_000_000, 2.5, 2.5)
    sp.save_npz(tmp_path / "H.npz", sp.coo_array(([1.0], ([0], [0])), shape=(40_000_000,) * 2))
    with pytest.raises(InputError, match="empty rows"):
        read_matrix(tmp_path / "H.npz")


def test_a_pattern_counts_as_ones_only_for_gram(write):
    path = write(GENERAL.replace("real", "pattern") + "3 2 3\n1 1\n3 2\n3 2\n")
    with pytest.raises(InputError, match="only a pattern"):
        read_matrix(path)
    assert read_matrix(path, gram=True).toarray().tolist() == [[1, 0], [0, 0], [0, 1]]


def test_a_file_of_several_batches(tmp_path):
    A = gallery.diffusion(160)
    scipy.io.mmwrite(tmp_path / "A.mtx", A, symmetry="symmetric")
    assert (read_matrix(tmp_path / "A.mtx") != A).nnz == 0


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compression_whatever_the_name(write, module):
    packed = module.compress(CLEAN.encode())
    assert read_matrix(write(packed, "H.mtx")).toarray().tolist() == H
    with pytest.raises(InputError, match="damaged or incomplete"):
        read_matrix(write(packed[:-9]))


def test_unpacking_stops_at_the_limit(write, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="larger than the limit"):
        read_matrix(write(gzip.compress(b" " * 100_000)))


def test_the_collections_archive(write, tmp_path):
    def pack(members):
        with tarfile.open(tmp_path / "beam.tar.gz", "w:gz") as archive:
            for name, text in members.items():
                archive.add(write(text), name)
        return tmp_path / "beam.tar.gz"

    b = "%%MatrixMarket matrix array real general\n3 1\n1\n2\n3\n"
    path = pack({"beam/beam_b.mtx": b, "beam/beam.mtx": CLEAN, "beam/beam_M.mtx": "7"})
    assert read_matrix(path).toarray().tolist() == H
    assert read_vector(path).tolist() == [1, 2, 3]
    assert read_matrix(path, key="beam_M").tolist() == [[7]]
    assert read_matrix(pack({"._K.mtx": "junk", "K.mtx": CLEAN})).toarray().tolist() == H
    with pytest.raises(InputError, match=r"'K\.mtx', 'M\.mtx'.*--key"):
        read_matrix(pack({"K.mtx": CLEAN, "M.mtx": CLEAN}))


def harwell_boeing(values, layout="(4E10.3)", kind="RSA", indices=" 1 2 2 3", right_hand=False):
    return (
        f"{'A title':72}KEY\n{3:14}{1:14}{1:14}{1:14}{int(right_hand):14}\n"
        f"{kind:14}{3:14}{3:14}{4:14}{0:14}\n"
        f"{'(4I1)':16}{'(4I2)':16}{layout:20}\n"
        + "F                          1\n" * right_hand
        + f"1345\n{indices}\n{values}\n"
        + " 1.0 2.0 3.0\n" * right_hand
    )


VALUES = " 1.500E+03-2.000E+00 5.000E+00 2.500E-01"


@pytest.mark.parametrize(
    "text",
    [
        harwell_boeing(VALUES),
        harwell_boeing(VALUES).rstrip(),
        harwell_boeing(VALUES, right_hand=True),
        harwell_boeing(VALUES).replace("\n", "\r\n\r\n"),
        harwell_boeing(VALUES.replace("E", "D"), "(1P,4D10.3)", kind="rsa"),
        harwell_boeing("  1.5+003   -2.0E00    5.0E00    2.5E-1"),
        harwell_boeing("  150000    -200     500      25", "(4F8.2)"),  # the point is implied
        harwell_boeing(" 15000.0   -20.0    50.0     2.5", "(1P4F8.1)"),  # scaled by ten
    ],
)
def test_harwell_boeing(write, text):
    assert read_matrix(write(text)).toarray().tolist() == H


def test_harwell_boeing_as_scipy_writes_it(tmp_path, rng):
    A = sp.random_array((30, 30), density=0.2, rng=rng, format="csc")
    A.data -= 0.5
    scipy.io.hb_write(tmp_path / "A.hb", A)
    assert np.array_equal(read_matrix(tmp_path / "A.hb").toarray(), A.toarray())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (harwell_boeing(VALUES, kind="CSA"), "complex"),
        (harwell_boeing(VALUES, kind="RSE"), "unassembled"),
        (harwell_boeing("", kind="PSA"), "only a pattern"),
        (harwell_boeing(""), "fewer lines"),
        (harwell_boeing(VALUES) + VALUES, "more lines"),
        (harwell_boeing(VALUES[:30]), "3 numbers, not 4"),
        (harwell_boeing(VALUES[:-4]).rstrip(), "cut short"),
        (harwell_boeing(VALUES.replace("5.000", "5.0x0")), "damaged"),
        (harwell_boeing(VALUES, indices=" 1 2 2 9"), "row index 9"),
        (harwell_boeing(VALUES).replace("1345", "1435"), "column pointers"),
        (harwell_boeing(VALUES, "(99999999E10.3)"), "formats"),
        (harwell_boeing(VALUES).replace(f"{3:14}{3:14}", f"{10**12:14}" * 2), "limit"),
    ],
)
def test_bad_harwell_boeing(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_matrix(write(text))


@pytest.mark.parametrize(
    "name", ["full.mtx", "full_symmetric.mtx", "gr_30_30.mtx", "illc1033.mtx.gz", "pts5ldd03.mtx"]
)
def test_collection_files_agree_with_scipy(shared, name):
    path = shared / "formats" / name
    assert np.array_equal(dense(read_matrix(path)), dense(scipy.io.mmread(path, spmatrix=False)))


def test_the_other_collection_files(shared):
    folder = shared / "formats"
    stiffness = scipy.io.mmread(shared / "matrices/bcsstk01.mtx", spmatrix=False).toarray()
    for name in ("bcsstk01.rsa", "bcsstk01.rb"):
        assert np.array_equal(read_matrix(folder / name).toarray(), stiffness)
    assert (
        read_matrix(folder / "west0479.rua")
        != scipy.io.hb_read(folder / "west0479.rua", spmatrix=False)
    ).nnz == 0
    journals = scipy.io.loadmat(folder / "Journals.mat")["Problem"]["A"][0, 0]
    assert (read_matrix(folder / "Journals.mat") != journals).nnz == 0
    assert read_matrix(folder / "ash219.mtx", gram=True).sum() == 438
    for name, cause in [("c", "complex"), ("can___24", "pattern"), ("ash219", "pattern")]:
        with pytest.raises(InputError, match=cause):
            read_matrix(folder / f"{name}.mtx")
