import numpy as np
import pytest
import scipy.sparse

from kappastar.analysis.comparison.choice import default_families, natural_block_size
from kappastar.io import gallery
from kappastar.linalg.matrix import described_matrix


@pytest.mark.parametrize("block", [2, 3, 4, 5, 6])
@pytest.mark.parametrize("kept", [1.0, 0.6])
def test_the_nodes_of_a_mesh_are_found_despite_zeros_in_their_blocks(rng, block, kept):
    H = scipy.sparse.kron(gallery.diffusion(60), np.ones((block, block)), format="csr")
    H.data *= rng.random(H.nnz) < kept
    assert natural_block_size(H) == block


def test_nodes_that_are_coupled_only_within_themselves_are_found():
    assert natural_block_size(gallery.fibre_sheet(12)) == 2


def test_scalar_problems_have_no_blocks(rng):
    scattered = scipy.sparse.random_array((840, 840), density=0.01, rng=rng, format="csr")
    for H in (gallery.diffusion(24), scattered + scattered.T, scipy.sparse.eye_array(840).tocsr()):
        assert natural_block_size(H) is None


def test_a_large_matrix_gets_only_the_cheapest_families():
    assert default_families(described_matrix(gallery.diffusion(320))) == ["diagonal"]
