"""Entries go by position, so the same labels in another order are refused at every door."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray

import kappastar as ks

NAMES = list("abcd")
H = pd.DataFrame(np.diag([1.0, 10, 100, 1000]) + 0.5, NAMES, NAMES)
b = pd.Series([1.0, 2, 3, 4], NAMES)
# It annihilates b.
FLAT = pd.DataFrame(np.asarray(H) - np.outer(H @ b, H @ b) / (b @ H @ b), NAMES, NAMES)

DOORS = {
    "b": lambda v, _: ks.solve(H, v),
    "columns of b": lambda v, _: ks.solve(H, pd.concat([v, v], axis=1)),
    "b from xarray": lambda v, _: ks.solve(H, xarray.DataArray(v)),
    "x0": lambda v, _: ks.solve(H, b, x0=v),
    "a solver": lambda v, _: ks.Solver(H).solve(v),
    "beside a null space": lambda v, _: ks.solve(FLAT, v, nullspace="auto"),
    "nullspace": lambda v, _: ks.best(FLAT, nullspace=v),
    "near_nullspace": lambda v, _: ks.choose(H, near_nullspace=v),
    "G": lambda _, M: ks.condition(H, M),
    "a diagonal G": lambda v, _: ks.condition(H, v),
    "preconditioner": lambda _, M: ks.condition(H, preconditioner=M),
    "start of best": lambda v, _: ks.best(H, start=v),
    "start of reach": lambda v, _: ks.reach(H, "diagonal", 5, start=v),
    "a list": lambda _, M: ks.best([H, M]),
    "rhs": lambda v, _: ks.compare(H, ["diagonal"], rhs=v),
    "a candidate": lambda _, M: ks.compare(H, [], candidates={"own": M}),
}


@pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)
def test_another_order_is_refused(door):
    door(b, H)
    with pytest.raises(ks.InputError, match="same labels in different orders"):
        door(b[::-1], H.iloc[::-1, ::-1])


def test_observations_go_with_the_rows_of_a_design(rng):
    X, y = pd.DataFrame(rng.normal(size=(9, 4)), columns=NAMES), pd.Series(rng.normal(size=9))
    shuffled = X.sample(frac=1, random_state=0)
    with pytest.raises(ks.InputError, match="different orders"):
        ks.solve(shuffled, y, gram=True)
    x = ks.solve(shuffled, y[shuffled.index], gram=True).x
    np.testing.assert_allclose(x, np.linalg.lstsq(X, y)[0])


@pytest.mark.parametrize("other", [b.to_numpy(), pd.Series(b.to_numpy()), list(b)])
@pytest.mark.parametrize("matrix", [H, sp.dok_array(H.to_numpy())])
def test_other_labels_or_none_go_by_position(matrix, other):
    np.testing.assert_allclose(ks.solve(matrix, other).x, np.linalg.solve(H, b))
