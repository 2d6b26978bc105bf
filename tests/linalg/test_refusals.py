"""A refusal states only what it knows, and finds that out with one ordering."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import kappastar as ks
from kappastar.linalg import factor, remedies
from kappastar.linalg.definiteness import check_curvature
from kappastar.linalg.matrix import described_matrix

ENDS = r"smallest eigenvalue is (about|at most) (\S+), and its largest (?:at least )?(\S+)\. "


def ring(size, least):
    """With a unit diagonal, and eigenvalues from `least` to 2 − `least`."""
    turn = sp.eye_array(size, k=1) + sp.eye_array(size, k=1 - size)
    return sp.csr_array(sp.eye_array(size) - (1 - least) / 2 * (turn + turn.T))


def refusal(H, **options):
    with pytest.raises(ks.InputError) as caught:
        ks.condition(H, **options)
    return str(caught.value)


@pytest.mark.parametrize("least", [2.0**-51, 0, -1e-7, -0.5])
@pytest.mark.parametrize(("size", "form"), [(40, None), (4000, None), (4000, aslinearoperator)])
def test_the_figures_of_a_refusal_are_true(size, form, least):
    H = ring(size, least)
    how, smallest, largest = re.search(ENDS, refusal(form(H) if form else H)).groups()
    assert (how == "about") == (size == 40 and least < 0)
    if how == "about":
        assert (float(smallest), float(largest)) == pytest.approx((least, 2 - least), rel=0.01)
    else:
        assert least <= float(smallest) < least / 2 + (1e-4 if form else 1e-12)
        assert 1.9 < float(largest) <= 2 - least


def test_a_negated_laplacian_is_not_blamed_on_its_basis():
    message = refusal(aslinearoperator(-ring(40, 0)), nullspace=np.ones(40))
    assert "negative semidefinite" in message


def test_a_zero_matrix_is_not_offered_a_null_space():
    assert "nullspace" not in refusal(np.zeros((3, 3)))


def test_the_search_for_a_shift_orders_once(monkeypatch):
    H = ring(2000, 0.5) * np.geomspace(1, 1e4, 2000) * np.geomspace(1, 1e4, 2000)[:, None]
    H = sp.block_diag([H, [[0, 1], [1, 0]]])
    analyse, calls = factor.analyse, []
    monkeypatch.setattr(factor, "analyse", lambda *a, **k: calls.append(1) or analyse(*a, **k))
    shift = re.search(r"shift=(\S+)\)", str(remedies.refusal(described_matrix(H))))[1]
    assert 1 < float(shift) < 4
    assert len(calls) == 1


def test_curvature_is_checked_by_products_where_no_factor_fits(monkeypatch):
    monkeypatch.setattr(factor, "memory_limit", lambda: 1e3)
    check_curvature(described_matrix(ring(400, 0.5)), lambda r: r, np.inf, 50)
    with pytest.raises(ks.InputError, match="indefinite"):
        check_curvature(described_matrix(ring(400, -0.5)), lambda r: r, np.inf, 50)
