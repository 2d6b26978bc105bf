"""A proof of a solution is for the very numbers that were given, whatever holds them."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sparse
from exact_systems import holds

import kappastar as ks

H = np.array([[2.0, 1], [1, 2]])
THIRDS = H.astype(np.longdouble) / 3
NANOSECONDS = 1_700_000_000_000_000_001 + np.arange(8) * (10**14 + 7)


def cause(*system, **options):
    solution = ks.solve(*system, prove=True, **options)
    assert not solution.proved
    return solution.remarks[-1]


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-17, reason="a long double is a double")
@pytest.mark.filterwarnings("ignore:.*was rounded to float64")
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "dia", "bsr"])
def test_no_sparse_format_hides_a_long_double(form):
    thirds, whole = (sparse.coo_array(M, dtype=np.longdouble).asformat(form) for M in (THIRDS, H))
    assert "H changed" in cause(thirds, [1, 1])
    assert "b changed" in cause(H, thirds)
    with pytest.raises(ks.InputError, match="H changed"):
        ks.verify(thirds, ks.solve(THIRDS.astype(float), [1, 1], prove=True).certificate)
    assert ks.solve(whole, whole, prove=True).proved


def test_a_table_hides_no_large_integer_beside_its_floats(rng):
    pandas = pytest.importorskip("pandas")
    table, y = pandas.DataFrame({"time": NANOSECONDS, "one": 1.0}), rng.standard_normal(8)
    with pytest.raises(ks.InputError, match="float64 cannot hold"):
        ks.solve(table, y, gram=True, prove=True)
    assert "b changed" in cause(np.eye(8), table)
    converted = table.astype(float)
    solution = ks.solve(converted, y, gram=True, prove=True)
    assert holds(converted.to_numpy(), y, solution.x, {"gram": True}, solution.certificate)
    with pytest.raises(ks.InputError, match="float64 cannot hold"):
        ks.verify(table, solution.certificate)


def test_a_table_that_casts_its_own_columns_gets_no_proof(rng):
    class Table:
        def __array__(self, dtype=None, copy=None):
            return np.stack([NANOSECONDS, np.ones(8)], axis=1)

    y = rng.standard_normal(8)
    assert "numpy.asarray(H)" in cause(Table(), y, gram=True)
    assert "numpy.asarray(b)" in cause(np.eye(8), Table())
    assert ks.solve(np.asarray(Table()), y, gram=True, prove=True).proved


def test_a_column_of_records_is_such_a_table():
    class Records:
        dtype = SimpleNamespace(fields=["time", "one"])

        def __array__(self, dtype=None, copy=None):
            return np.stack([NANOSECONDS, np.ones(8)], axis=1)

    assert "numpy.asarray(b)" in cause(np.eye(8), Records())


def test_a_table_of_polars_hides_no_large_integer():
    class Table:
        def __array__(self, dtype=None, copy=None):
            return np.stack([NANOSECONDS, np.ones(8)], axis=1)

        def iter_columns(self):
            integers = SimpleNamespace(is_integer=lambda: True)
            yield SimpleNamespace(dtype=integers, to_list=NANOSECONDS.tolist)

    with pytest.raises(ks.InputError, match=f"{NANOSECONDS[0]}, which float64 cannot hold"):
        ks.best(Table(), gram=True)


def test_sympy_numbers_are_judged_by_their_values():
    sympy = pytest.importorskip("sympy")
    exact = sympy.Matrix([[4, 1], [1, 4]]) / 2
    found = ks.condition(exact)
    assert found.lower <= 5 / 3 <= found.upper
    assert ks.solve(exact.tolist(), [1, 1], prove=True).proved
    assert "b changed" in cause(H, [sympy.Rational(1, 3), 1])


def test_the_padding_of_a_diagonal_is_no_entry():
    padded = sparse.dia_array(([[2, 2], [2**53 + 1, 1], [1, 0]], [0, 1, -1]), shape=(2, 2))
    assert ks.solve(padded, [3, 3], prove=True).proved


@pytest.mark.parametrize("call", [ks.best, ks.condition, lambda H: ks.solve(H, [1, 1], prove=True)])
def test_a_list_hides_no_large_integer_beside_its_floats(call):
    with pytest.raises(ks.InputError, match="9007199254740993, which float64 cannot hold"):
        call([[2**53 + 1, 1.0], [1.0, 2**53]])


def test_a_start_that_lost_a_part_is_not_called_unchanged():
    solution = ks.solve(H, [3.0, 3], x0=[1 + 1e-12j, 1], prove=True)
    assert solution.x.tolist() == [1, 1]
    assert solution.remarks[-1] == "The start differs from x by 1e-12 of its largest entry."


def test_a_shift_may_be_a_fraction():
    assert ks.solve(H, [3.5, 3.5], shift=Fraction(1, 2), prove=True).x == pytest.approx(1)
    assert "shift changed" in cause(H, [1, 1], shift=Fraction(1, 3))


def test_a_list_hides_no_large_integer_in_an_array_of_no_dimensions():
    assert "b changed" in cause(H, [np.array(2**53 + 1), 0.5])


@pytest.mark.parametrize("values", [[1, 1e-17, 1], np.float32([1, 1e-8, 1]), np.int8([99, 99, 1])])
def test_a_right_side_that_is_yet_to_be_summed_gets_no_proof(values):
    for b in (sparse.coo_array((values, where)) for where in ([[0, 0, 1]], ([0, 0, 1], [0, 0, 0]))):
        assert "b.toarray()" in cause(H, b)
        assert ks.solve(H, b.toarray(), prove=True).proved
