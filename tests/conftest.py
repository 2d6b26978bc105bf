import gc
import signal
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

# PyTorch and JAX leave a million lasting objects, which the collector would visit again and again.
gc.set_threshold(100_000)
# A job that a shell starts in the background ignores Ctrl-C, which some tests raise.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """Test matrices are small, and test processes run side by side."""
    import scipy.linalg  # noqa: F401  (its BLAS must be loaded before it can be limited)

    with threadpool_limits(1):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party data beside the checkout, which is not part of the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the third-party data folder is absent")
    return SHARED_DATA
