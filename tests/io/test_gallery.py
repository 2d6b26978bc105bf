import numpy as np
import pytest
from support import kappa

from kappastar.errors import InputError
from kappastar.io import gallery


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("make", [gallery.diffusion, gallery.fibre_sheet, gallery.softmax_hessian])
def test_problems_are_symmetric_definite_and_seeded(make, size):
    first, again, other = (make(size, seed=seed) for seed in (0, 0, 1))
    H = first @ np.eye(first.shape[0])
    assert np.array_equal(H, H.T)
    assert np.linalg.eigvalsh(H)[0] > 0
    assert abs(first - again).max() == 0
    assert size == 1 or abs(first - other).max() > 0


def test_diffusion_without_contrast_is_the_five_point_laplacian():
    line = 2 * np.eye(4) - np.eye(4, k=1) - np.eye(4, k=-1)
    laplacian = np.kron(line, np.eye(4)) + np.kron(np.eye(4), line)
    assert np.array_equal(gallery.diffusion(4, contrast=1).toarray(), laplacian)


def test_diffusion_conserves_flux_inside_the_square():
    sums = gallery.diffusion(9).sum(axis=1).reshape(9, 9)
    np.testing.assert_allclose(sums[1:-1, 1:-1], 0, atol=1e-10)


def test_blocks_matter_in_the_example():
    H = gallery.example().toarray()
    blocks = H * np.kron(np.eye(len(H) // 2), np.ones((2, 2)))
    assert kappa(H, np.diag(np.diag(H))) > 20 * kappa(H, blocks)


def test_adding_a_constant_to_every_logit_meets_only_the_damping():
    H = gallery.softmax_hessian(3, 5, damping=0.25)
    shift = np.kron(np.ones(3), np.arange(5.0))
    np.testing.assert_allclose(H @ shift, 0.25 * shift, atol=1e-12)


def test_bad_arguments():
    with pytest.raises(InputError, match="side"):
        gallery.diffusion(0)
    with pytest.raises(InputError, match="contrast"):
        gallery.diffusion(3, contrast=-1)
    with pytest.raises(InputError, match="damping"):
        gallery.softmax_hessian(damping=0)
