"""The sparse factor, the estimate of its fill, and the small algebra of the factored solver."""

import numpy as np
import pytest
import qdldl
import scipy.linalg
import scipy.sparse as sp
from support import random_spd

from kappastar.io.gallery import diffusion
from kappastar.linalg import factor
from kappastar.linalg.fill import Cost, dissection_cost
from kappastar.linalg.krylov import Krylov
from kappastar.solvers.blocks.pieces import composed, eigenpairs, polar


def cube(side):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(sp.kronsum(line, line), line))


@pytest.mark.parametrize("compiled", [False, True])
def test_solves_of_every_shape(rng, monkeypatch, compiled):
    monkeypatch.setattr(factor, "_WORTH_COMPILING", 0 if compiled else np.inf)
    H = sp.block_diag([diffusion(12), sp.eye_array(3)], format="csr")
    solve = factor.factorise(H)
    for shape in [(), (1,), (3,), (8,), (19,)]:
        for order in "CF":
            B = np.array(rng.standard_normal((147, *shape)), order=order)
            np.testing.assert_allclose(solve(B), np.linalg.solve(H.toarray(), B), atol=1e-11)
    assert (solve._compiled is not None) == compiled


@pytest.mark.parametrize("rows", [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[0, 1], [1, 0]]])
def test_a_matrix_that_is_not_definite_is_not_factored(rows):
    with pytest.raises(np.linalg.LinAlgError):
        factor.factorise(sp.csr_array(np.array(rows, float)))


@pytest.mark.parametrize("make", [lambda: diffusion(150), lambda: cube(20)], ids=["2-D", "3-D"])
def test_the_estimate_of_fill_is_near_the_truth_in_any_order(rng, make):
    H = make()
    order = rng.permutation(H.shape[0])
    H = sp.csr_array(H[order][:, order])
    true = qdldl.Solver(sp.triu(H, format="csc"), upper=True).factors()[0].nnz
    assert 1 / 3 < dissection_cost(H, Cost(np.inf, np.inf)).entries / true < 3


def test_a_large_expander_is_declined_and_a_shuffled_grid_is_not(rng):
    size = 90_000
    edges = sp.random_array((size, size), density=4 / size, rng=rng)
    assert factor.factorise(edges + edges.T + 50 * sp.eye_array(size)) is None
    order = rng.permutation(size)
    assert factor.is_affordable(diffusion(300)[order][:, order])


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_eigenpairs_rebuild_their_blocks(rng, size):
    blocks = np.stack([np.eye(size), *(random_spd(rng, size, 1e6) for _ in range(20))])
    values, vectors = eigenpairs(blocks)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(blocks), rtol=1e-8)
    np.testing.assert_allclose(composed(values, vectors), blocks, atol=1e-8)


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_polar_factors_near_and_far(rng, size):
    rows = np.linalg.qr(rng.standard_normal((40, 9, size))).Q.mT
    pieces = rows + np.geomspace(1e-6, 10, 40)[:, None, None] * rng.standard_normal(rows.shape)
    expected = [scipy.linalg.polar(piece)[0] for piece in pieces]
    np.testing.assert_allclose(polar(pieces), expected, atol=3e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_error_bounds_cover_a_hidden_outlier_as_often_as_they_say(rng, sign):
    values = np.r_[0.98, np.linspace(1, 2, 500), 2.04]
    truth, misses, errors = values[-1 if sign > 0 else 0], 0, []
    for _ in range(100):
        run = Krylov(values.__mul__, rng.standard_normal(len(values)))
        ends = []
        for _ in range(6):
            for _ in range(6):
                run.advance()
            ends.append(run.end(sign, risk=0.05))
        misses += any((truth / end.value) ** sign > 1 + end.error + 1e-14 for end in ends)
        errors.append(ends[-1].error)
    assert misses <= 10
    assert np.median(errors) < 0.005
