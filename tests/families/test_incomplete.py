"""Incomplete Cholesky, against its defining equations."""

import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp

import kappastar as ks
from kappastar.families import Incomplete
from kappastar.io.gallery import diffusion, fibre_sheet


def with_hub(H, place):
    """A weak link from one unknown to every other."""
    links = np.zeros(H.shape)
    links[place] = links[:, place] = 1e-3 * H.diagonal().min()
    return sp.csr_array(H + links + np.diag(links.sum(axis=1)))


@pytest.mark.parametrize("hub", [None, 0, 90, -1])
def test_it_agrees_with_the_matrix_on_its_pattern(hub):
    H = fibre_sheet(10) if hub is None else with_hub(fibre_sheet(10), hub)
    G, pattern = ks.fit(H, "incomplete"), H.toarray() != 0
    assert np.array_equal(G.factors.toarray() != 0, np.triu(pattern))
    np.testing.assert_allclose(G.toarray()[pattern], H.toarray()[pattern], rtol=1e-9)
    assert not np.allclose(G.toarray(), H.toarray())


def test_for_diffusion_most_of_the_dropped_fill_goes_onto_the_diagonal():
    H = diffusion(20)
    excess = ks.fit(H, "incomplete").toarray() - H.toarray()
    fill = excess * (H.toarray() == 0)
    np.testing.assert_allclose(excess, fill - 0.97 * np.diag(fill.sum(axis=1)), atol=1e-9)
    assert fill.any()


def test_in_no_order_it_does_not(rng):
    order = rng.permutation(400)
    H = diffusion(20)[order][:, order]
    np.testing.assert_allclose(ks.fit(H, "incomplete").toarray().diagonal(), H.diagonal())


def test_a_breakdown_raises_the_diagonal():
    kershaw = [[3.0, -2, 0, 2], [-2, 3, -2, 0], [0, -2, 3, -2], [2, 0, -2, 3]]
    H = sp.block_diag([sp.csr_array(kershaw)] * 5, format="csr")
    best = ks.best(H, "incomplete")
    G = ks.fit(H, "incomplete").toarray()
    assert G.diagonal() == pytest.approx(3 * 1.256)
    values = scipy.linalg.eigvalsh(H.toarray(), G)
    assert best.upper_proved
    assert 1 <= best.upper * values[0] / values[-1] <= 1.01


def test_an_indefinite_matrix_is_not_shifted_out_of_sight():
    with pytest.raises(ks.InputError, match="not positive definite"):
        ks.fit(sp.block_diag([sp.csr_array([[1.0, 2], [2, 1]])] * 9, format="csr"), "incomplete")


def test_a_factor_of_another_shape_is_refused_by_the_reader_and_the_checker():
    H = diffusion(6)
    proof = ks.best(H, "incomplete").certificate
    columns = proof.arrays["columns"].copy()
    columns[-2] = 0
    with pytest.raises(ks.InputError, match="not upper triangular"):
        Incomplete(36).metric_from(proof.arrays | {"columns": columns})
    with pytest.raises(ks.ProofError, match="not upper triangular"):
        ks.verify(H, type(proof)(proof.header, proof.arrays | {"columns": columns}))


@pytest.mark.parametrize("shape", [(35,), (37,), (35, 2), (36, 2, 2)])
@pytest.mark.parametrize("transpose", [False, True])
def test_an_operand_of_another_shape_never_reaches_the_kernels(shape, transpose):
    G = ks.fit(diffusion(6), "incomplete")
    with pytest.raises(ks.InputError, match="needs 36 rows"):
        G.whiten(np.ones(shape), transpose=transpose)


def test_a_stored_row_may_be_unsorted_but_may_not_repeat_a_column():
    rows = {"starts": np.array([0, 3, 4, 5]), "values": np.array([1.0, 2, 3, 4, 5])}
    G = Incomplete(3).metric_from(rows | {"columns": np.array([0, 2, 1, 1, 2])})
    R = np.array([[1.0, 3, 2], [0, 4, 0], [0, 0, 5]])
    np.testing.assert_allclose(G.solve(R.T @ R), np.eye(3), atol=1e-14)
    with pytest.raises(ks.InputError, match="names a column twice"):
        Incomplete(3).metric_from(rows | {"columns": np.array([0, 2, 2, 1, 2])})


@pytest.mark.parametrize("spec", ["incomplete", "incomplete+lowrank:1", "sparse:2"])
def test_a_hub_gets_an_estimate_in_little_memory(spec):
    """Its row makes RᵀR, or T H Tᵀ, dense: 650 MB to prove."""
    size = 3000
    spokes = sp.csr_array(np.ones((1, size - 1)))
    rim = 2 * sp.eye_array(size - 1)
    H = sp.block_array([[np.array([[size]]), spokes], [spokes.T, rim]], format="csr")
    ks.fit(H, spec)  # loads the kernels
    tracemalloc.start()
    found = ks.best(H, spec)
    measured = ks.condition(H, found.metric)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert not found.upper_proved
    assert measured.lower <= found.upper <= 1.02 * measured.lower < 2.1


def test_fit_takes_the_input_options_of_best():
    H = diffusion(12)
    L = H - sp.diags_array(H.sum(axis=1))
    fitted = ks.fit(sp.tril(L), "incomplete", nullspace="constant", triangle=True)
    best = ks.best(L, "incomplete", nullspace="constant")
    assert ks.condition(L, fitted, nullspace="constant").upper == pytest.approx(best.upper, 0.02)
