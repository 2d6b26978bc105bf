"""Each refusal is provoked and its remedy followed, in Python and at the command line."""

import json
import re
from io import StringIO

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import kappastar as ks
from kappastar.cli import main
from kappastar.io import read_matrix, read_vector

RNG = np.random.default_rng(0)
GOOD = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])
PATH = np.diff(np.eye(4), axis=0).T @ np.diff(np.eye(4), axis=0)
TALL = RNG.standard_normal((8, 3))
DUMMIES = np.c_[
    np.eye(3)[np.arange(60) % 3], np.eye(4)[np.arange(60) % 4], RNG.normal(5e4, 1e4, 60)
]
# A late step of an interior-point method: A·diag(x/s)·Aᵀ, with weights over every scale.
CONSTRAINTS = RNG.standard_normal((30, 60)) * (RNG.random((30, 60)) < 0.3)
LATE = CONSTRAINTS * 10 ** np.r_[np.linspace(12, -9, 28), np.full(32, -10)] @ CONSTRAINTS.T
LATE = (LATE + LATE.T) / 2 * np.outer(*[np.geomspace(1, 1e4, 30)] * 2)
NUMBER = r"(-?[\d.]+(?:e[-+]\d+)?)"


def kappa(H, nullity=0):
    values = np.linalg.eigvalsh(H)
    return values[-1] / values[nullity]


def refusal(call, *arguments, **options):
    with pytest.raises(ks.InputError) as caught:
        call(*arguments, **options)
    return str(caught.value)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        found, (out, err) = main(line.split()), capsys.readouterr()
        assert found == status, err
        return err if status else out and json.loads(out)

    return run


def flags(options):
    return " ".join(
        f"--{name}" + ("" if value is True else f" {value}") for name, value in options.items()
    )


def offered(message, options):
    """Each remedy in a message: a name, Python for the new H, the new options, and a command."""
    kept = options.copy()
    if "Leave out --nullspace" in message:
        del kept["nullspace"]
        if "no null space" in message:
            yield "no null space", "A", kept, None
    for name, pattern in [("gram", "gram=(True)"), ("triangle", "triangle=(True)")]:
        if re.search(pattern, message):
            yield name, "A", kept | {name: True}, None
    if 'nullspace="auto"' in message:
        yield "auto", "A", kept | {"nullspace": "auto"}, None
    if shift := re.search(rf"--shift {NUMBER} \(shift=\1\)", message):
        yield "shift", "A", kept | {"shift": float(shift[1])}, None
    if mend := re.search(r"`([^`]+)`.*`kappastar (mend [^`]+)`", message):
        yield "relative" if "relative-shift" in mend[2] else "symmetric", mend[1], {}, mend[2]


# The matrix and its options; the remedies that are offered, and no others; whether it is a slip of
# rounding or notation, after which the matrix must be nearly what it was.
OPTIONS = {
    "rectangular": (TALL, {}, {"gram"}, False),
    "unsymmetric": (TALL[:3] + 3 * np.eye(3), {}, {"gram"}, False),
    "triangle": (np.tril(GOOD), {}, {"triangle"}, False),
    "seventh digit": (GOOD + 1e-6 * np.eye(3, k=1) / 3, {}, {"symmetric"}, True),
    "laplacian": (PATH, {}, {"auto", "shift"}, True),
    "laplacian in single": (PATH.astype(np.float32), {}, {"auto", "shift"}, True),
    "empty row": (np.pad(GOOD, (0, 1)), {}, {"auto"}, True),
    "dummies": (DUMMIES, {"gram": True}, {"auto", "relative"}, True),
    "interior point": (LATE, {}, {"relative"}, True),
    "interior point, auto": (LATE, {"nullspace": "auto"}, {"relative"}, True),
    "interior point, constant": (LATE, {"nullspace": "constant"}, {"relative"}, True),
    "hilbert": (scipy.linalg.hilbert(14), {}, {"shift"}, True),
    "penalty": (scipy.linalg.block_diag(1e30, PATH), {}, {"auto", "relative"}, True),
    "penalty, triangle": (
        np.tril(scipy.linalg.block_diag(1e30, PATH)),
        {"triangle": True},
        {"auto", "relative"},
        True,
    ),
    "indefinite": (GOOD - 2 * np.eye(3), {"shift": 0.25}, {"shift"}, False),
    "indefinite, light": (scipy.linalg.block_diag(1e12, PATH - 0.1), {}, {"relative"}, False),
    "indefinite, constant": (PATH @ PATH - PATH, {"nullspace": "constant"}, {"shift"}, False),
    "saddle": (scipy.linalg.block_diag(1e6, [[1, 1], [1, 0]]), {}, {"shift"}, False),
    "definite, constant": (GOOD, {"nullspace": "constant"}, {"no null space"}, True),
    "wrong constant": (TALL @ TALL.T, {"nullspace": "constant"}, {"auto"}, True),
    "too few constants": (
        PATH @ np.diag([1.0, 0, 1, 0]) @ PATH,
        {"nullspace": "constant"},
        {"auto"},
        True,
    ),
}


def meant(A, options):
    A = A.astype(float)
    H = A.T @ A if options.get("gram") else A + np.tril(A, -1).T if options.get("triangle") else A
    return H + options.get("shift", 0) * np.eye(*H.shape)


@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_or_command_that_is_offered_works(command, name):
    A, options, expected, is_slip = OPTIONS[name]
    np.save("A.npy", A)
    message = refusal(ks.best, A, **options)
    assert message in command(f"best A.npy --family diagonal {flags(options)}", 2)
    remedies = list(offered(message, options))
    assert {remedy[0] for remedy in remedies} == expected, message
    H = meant(A, options)
    for _, python, new_options, mend in remedies:
        mended = eval(python, {"A": A, "H": H, "scipy": scipy})
        best = ks.best(mended, tol=0.1, **new_options)
        assert best.upper_proved
        assert ks.choose(mended, **new_options).storage
        if mend:
            command(mend.replace("FILE", "A.npy"))
            np.testing.assert_allclose(read_matrix("OUT.mtx"), mended, rtol=1e-14)
        file = "OUT.mtx" if mend else "A.npy"
        found = command(f"best {file} --family diagonal --tol 0.1 --json {flags(new_options)}")
        assert found["upper"] == pytest.approx(best.upper, rel=0.1)
        roots = np.sqrt(abs(H.diagonal()))
        if is_slip:
            assert (abs(meant(mended, new_options) - H) <= 1e-4 * np.outer(roots, roots)).all()


def test_choose_and_fit_give_the_same_advice():
    for A, options in [(DUMMIES, {"gram": True}), (LATE, {})]:
        message = refusal(ks.best, A, **options)
        assert refusal(ks.choose, A, **options) == refusal(ks.fit, A, "full", **options) == message


def test_a_shift_is_no_larger_than_a_light_row_needs():
    message = refusal(ks.best, np.diag([1e12, -1, 1]))
    assert 1 < float(re.search(f"--shift {NUMBER}", message)[1]) < 4


def test_an_operator_with_its_diagonal_gets_a_relative_shift():
    H = scipy.linalg.block_diag(1e12, PATH)
    names = {"H": aslinearoperator(H), "diagonal": H.diagonal(), "scipy": scipy}
    message = refusal(ks.best, names["H"], diagonal=H.diagonal())
    assert "auto" not in message
    mended = eval(re.search("`(.*)`", message)[1], names | {"aslinearoperator": aslinearoperator})
    assert 1e7 < ks.best(mended, diagonal=H.diagonal()).upper < 1e9


def test_no_option_is_offered_where_it_does_not_apply():
    assert "nullspace" not in refusal(ks.best, [PATH, PATH])
    for G in (np.tril(GOOD), TALL[:3], TALL):
        assert "--" not in refusal(ks.condition, GOOD, G)


def best(H, family="scalar", **options):
    return ks.best(H, family, tol=1e-6, **options).upper


ZEROED = np.vstack([GOOD[0], [0, 1, 0], GOOD[2]])
HERMITIAN = GOOD + 1j * (np.eye(3, k=1) - np.eye(3, k=-1))
FORWARDS = LinearOperator(TALL.shape, TALL.dot, dtype=float)
INEXACT = aslinearoperator(GOOD + 1e-7 * np.eye(3, k=1))
TWO = scipy.linalg.block_diag(PATH, PATH)

# The remedy's words; the call that is refused; the call that follows them; and its right value.
CALLS = [
    ("Negate it", lambda: best(-GOOD), lambda: best(GOOD), kappa(GOOD)),
    (
        "Divide the matrix",
        lambda: best(1e200 * GOOD),
        lambda: best(1e200 * GOOD / 4e200),
        kappa(GOOD),
    ),
    (
        r"\[\[A, -B\], \[B, A\]\]",
        lambda: best(HERMITIAN),
        lambda: best(np.block([[GOOD, -HERMITIAN.imag], [HERMITIAN.imag, GOOD]])),
        kappa(HERMITIAN),
    ),
    (
        r"astype\(float\)",
        lambda: best(np.diag([2**53, 2**54 + 1])),
        lambda: best(np.diag([2**53, 2**54 + 1]).astype(float)),
        2,
    ),
    (
        "Zero those columns",
        lambda: best(ZEROED),
        lambda: best(ZEROED * (ZEROED.T != 0)),
        4,
    ),
    (
        "put 1 on their diagonal",
        lambda: best(np.diag([2, 0, 1])),
        lambda: best(np.diag([2, 1, 1])),
        2,
    ),
    (
        "drop such columns",
        lambda: best(TALL * [1, 1, 0], gram=True),
        lambda: best(TALL[:, :2], gram=True),
        np.linalg.cond(TALL[:, :2]) ** 2,
    ),
    (
        "give the operator an rmatvec",
        lambda: best(FORWARDS, gram=True),
        lambda: best(aslinearoperator(TALL), gram=True),
        np.linalg.cond(TALL) ** 2,
    ),
    (
        r"\(H \+ H.T\) / 2",
        lambda: best(INEXACT),
        lambda: best((INEXACT + INEXACT.T) / 2),
        kappa(GOOD),
    ),
    (
        "Give a basis of its null space",
        lambda: best(aslinearoperator(PATH)),
        lambda: best(aslinearoperator(PATH), nullspace=np.ones(4)),
        kappa(PATH, 1),
    ),
    (
        "For an operator, give a basis",
        lambda: best(aslinearoperator(PATH), nullspace="auto"),
        lambda: best(aslinearoperator(PATH), nullspace=np.ones(4)),
        kappa(PATH, 1),
    ),
    (
        "transpose it",
        lambda: best(PATH, nullspace=np.ones((1, 4))),
        lambda: best(PATH, nullspace=np.ones((4, 1))),
        kappa(PATH, 1),
    ),
    (
        "Drop the dependent ones",
        lambda: best(PATH, nullspace=np.ones((4, 2))),
        lambda: best(PATH, nullspace=np.ones(4)),
        kappa(PATH, 1),
    ),
    (
        "Complete the basis",
        lambda: best(TWO, nullspace=np.ones(8)),
        lambda: best(TWO, nullspace=np.c_[np.ones(8), np.arange(8) < 4]),
        kappa(PATH, 1),
    ),
    (
        r"moveaxis\(stack, -1, 0\)",
        lambda: best(np.dstack([GOOD, GOOD])),
        lambda: best(np.moveaxis(np.dstack([GOOD, GOOD]), -1, 0)),
        kappa(GOOD),
    ),
    (
        "Laplacian .*csgraph",
        lambda: best(np.eye(4, k=1)),
        lambda: best(sp.csgraph.laplacian(np.eye(4, k=1) + np.eye(4, k=-1)), nullspace="constant"),
        kappa(PATH, 1),
    ),
    ("as in cluster:16", lambda: best(GOOD, "cluster"), lambda: best(GOOD, "cluster:16"), 1),
    ("as in sparse:8", lambda: best(GOOD, "sparse"), lambda: best(GOOD, "sparse:8"), 1),
    ("use sparse:K", lambda: best(GOOD, "incomplete:2"), lambda: best(GOOD, "sparse:2"), 1),
    ("rank of at most 3", lambda: best(GOOD, "lowrank:5"), lambda: best(GOOD, "lowrank:3"), 1),
    ("add up to 3", lambda: best(np.eye(3), "block:2,2"), lambda: best(np.eye(3), "block:2,1"), 1),
    (
        "as in full:4",
        lambda: best(np.eye(5), "sum(full,full:1)"),
        lambda: best(np.eye(5), "sum(full:4,full:1)"),
        1,
    ),
]


@pytest.mark.parametrize(("words", "refused", "mended", "right"), CALLS, ids=[c[0] for c in CALLS])
def test_a_change_to_the_call_works(words, refused, mended, right):
    assert re.search(words, refusal(refused))
    assert mended() == pytest.approx(right, rel=0.01)


def text(rows, separator=","):
    return "".join(separator.join(f"{value:g}" for value in row) + "\n" for row in rows)


BANNER = "%%MatrixMarket matrix coordinate real general\n"
ENTRIES = [(i + 1, j + 1, value) for (i, j), value in np.ndenumerate(GOOD) if value]
LISTED = "3 3 7\n" + text(ENTRIES, " ")
TABLE = text(GOOD)
DOFS = {1: "1,1", 2: "1,2", 3: "-7,1"}
ABAQUS = "".join(f"{DOFS[i]}, {DOFS[j]},  {value:.15e}\n" for i, j, value in ENTRIES if i >= j)
LOWER = "3 3 5\n" + text([entry for entry in ENTRIES if entry[0] >= entry[1]], " ")
YEARS = ",7.5,3.5,5.5\n7.5,4,1,0\n3.5,1,3,1\n6.5,0,1,2\n"

# The remedy's words, the file that is refused, and the file or the flags that follow them.
FILES = [
    ("put two lines", text(ENTRIES, " "), BANNER + LISTED),
    ("Add `%%MatrixMarket", LISTED, BANNER + LISTED),
    ("Abaqus.*`symmetric`", ABAQUS, BANNER.replace("general", "symmetric") + LOWER),
    (
        "Add 1 to every index",
        BANNER + "3 3 7\n" + text(np.array(ENTRIES) - [1, 1, 0], " "),
        BANNER + LISTED,
    ),
    (
        "Write it like this",
        "%%MatrixMarket sparse\n" + LOWER,
        BANNER.replace("general", "symmetric") + LOWER,
    ),
    ("start it with %", BANNER + "a beam\n" + LISTED, BANNER + "% a beam\n" + LISTED),
    ("with spaces between", BANNER + "3 3 7\n" + text(ENTRIES), BANNER + LISTED),
    ("Use a file with values", BANNER.replace("real", "pattern") + "3 3 1\n2 1\n", BANNER + LISTED),
    ("write 0 for a zero", TABLE.replace("\n0,", "\nNA,"), TABLE),
    (
        "start the line with #",
        TABLE.replace("\n", "\n5,5\n", 1),
        TABLE.replace("\n", "\n#5,5\n", 1),
    ),
    ("Delete it", TABLE.replace("\n", ",ok\n"), TABLE),
    (
        "Sort both alike",
        ",a,b,c\nb,1,3,1\na,4,1,0\nc,0,1,2\n",
        ",a,b,c\na,4,1,0\nb,1,3,1\nc,0,1,2\n",
    ),
    ("give --header and --index", YEARS, "--header --index"),
    (
        "give --index",
        "".join(f"{i}.1.2020,{line}\n" for i, line in enumerate(TABLE.split(), 1)),
        "--index",
    ),
]


@pytest.mark.parametrize(("words", "refused", "mended"), FILES, ids=[case[0] for case in FILES])
def test_a_change_to_the_file_works(command, write, words, refused, mended):
    write(refused, "H.mtx")
    message = command("best H.mtx --family scalar", 2)
    assert re.search(words, message)
    assert "--gram" not in message
    if not (given := mended * mended.startswith("--")):
        write(mended, "H.mtx")
    found = command(f"best H.mtx --family scalar --tol 1e-6 --json {given}")
    assert found["upper"] == pytest.approx(kappa(GOOD), rel=1e-5)


def test_a_key_that_is_offered_works(command):
    np.savez("H.npz", K=GOOD, M=np.eye(3))
    np.save("stack.npy", [np.eye(3), GOOD])
    assert "--key NAME" in command("best H.npz --family scalar", 2)
    assert "--key NUMBER" in command("reach stack.npy --family scalar --target 2", 2)
    for source in ("H.npz --key K", "stack.npy --key 1"):
        found = command(f"best {source} --family scalar --json")
        assert found["upper"] == pytest.approx(kappa(GOOD), rel=0.01)


def test_a_basis_or_a_vector_needs_no_option_that_only_the_matrix_has(command, write):
    B = np.diff(np.eye(6), 2, axis=0)
    np.save("H.npy", B.T @ B)
    write(text(np.c_[np.arange(6), np.ones(6)]), "Z.csv")
    assert command("best H.npy --family scalar --nullspace Z.csv --json")["nullity"] == 2
    assert "--index" not in refusal(read_vector, write("1.1.2020,0.5\n2.1.2020,1.5\n"))


@pytest.mark.parametrize("gram", ["", "--gram"])
def test_abaqus_is_named_however_it_is_asked_for(command, write, gram):
    write(ABAQUS + "8,3, 8,3, 1e36\n", "K.mtx")
    assert "Abaqus" in command(f"best K.mtx --family diagonal {gram}", 2)


EDGES = np.argwhere(np.triu(RNG.random((12, 12)) < 0.3, 1))[::-1] + 2
WEIGHTS = RNG.random((len(EDGES), 2))
LISTS = {
    "edges": EDGES,
    "edges across": EDGES.T,
    "weights": np.c_[EDGES, WEIGHTS[:, 0]],
    "weights first": np.c_[WEIGHTS[:, 0], EDGES],
    "weights and times": np.c_[EDGES, WEIGHTS],
    "abaqus": np.loadtxt(StringIO(ABAQUS + "8,3, 8,3, 1e36\n"), delimiter=","),
}


@pytest.mark.parametrize("name", LISTS)
def test_gram_is_never_advised_for_a_list(command, name):
    np.save("list.npy", LISTS[name])
    np.savetxt("list.txt", LISTS[name], "%g")
    scipy.io.savemat("list.mat", {"S": LISTS[name]})
    messages = [command(f"best list.{end} --family diagonal", 2) for end in ("npy", "txt", "mat")]
    for message in [*messages, refusal(ks.choose, LISTS[name])]:
        assert "gram" not in message
        assert "(row, column" in message


@pytest.mark.parametrize(
    "line", ["H.npy --symmetrise", "G.mtx --relative-shift -1", "G.mtx --gram --symmetrise"]
)
def test_mend_refuses_and_writes_nothing(command, tmp_path, line):
    np.save("H.npy", GOOD)
    assert "error" in command(f"mend H.npy {line}", 2)
    assert [path.name for path in tmp_path.iterdir()] == ["H.npy"]
    np.testing.assert_array_equal(np.load("H.npy"), GOOD)
