from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from kappastar.errors import InputError
from kappastar.linalg.spectral import full_distance, lowrank_distance


def least_over_windows(cost, y):
    """The root of the least value of a convex function of the window's lower edge."""
    bounds = (y.min() - 20, y.max() + 20)
    return (
        minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 1e-11}).fun ** 0.5
    )


def brute_lowrank(y, rank, width):
    best = np.inf
    for bound in map(list, combinations(range(len(y)), len(y) - rank)):
        if np.ptp(y[bound]) > width:
            continue
        free = np.delete(y, bound)

        def cost(edge, free=free, bound=bound):
            shift = np.clip(0, edge - y[bound].min(), edge + width - y[bound].max())
            return len(bound) * shift**2 + np.sum((free - free.clip(edge, edge + width)) ** 2)

        best = min(best, least_over_windows(cost, y))
    return best


def spectra(rng, count, largest):
    for trial in range(count):
        y = rng.standard_normal(rng.integers(1, largest + 1)) ** (1 + trial % 3)
        yield y.round() if trial % 4 == 0 else y  # ties


def test_full_distance_is_the_least_over_all_windows(rng):
    for y in spectra(rng, 60, 30):
        width = rng.choice([0, rng.uniform(0, 4)])
        expected = least_over_windows(lambda c: np.sum((y - y.clip(c, c + width)) ** 2), y)  # noqa: B023
        assert full_distance(y, np.exp(width)) == pytest.approx(expected, abs=1e-7)


def test_full_distance_keeps_its_accuracy_next_to_the_target():
    y = np.array([0.0, 0.5, 1 + 2.0**-40])
    assert full_distance(y, np.e) == pytest.approx(2.0**-40.5, rel=1e-3, abs=0)
    assert full_distance(y, 3) == 0


def test_lowrank_distance_is_the_least_over_all_subsets_and_shifts(rng):
    finite = 0
    for y in spectra(rng, 80, 6):
        rank, width = int(rng.integers(len(y))), rng.uniform(0, 2.5)
        expected = brute_lowrank(y, rank, width)
        finite += 0 < expected < np.inf
        assert lowrank_distance(y, rank, np.exp(width)) == pytest.approx(expected, abs=1e-7)
    assert finite > 15


def test_the_common_shift_is_not_zero_in_general():
    # Moving only the outlier would cost 3.
    assert lowrank_distance(np.array([0.0, 0, 0, 4]), 1, np.e) == pytest.approx(3 * 0.75**0.5)


@pytest.mark.parametrize("target", [0.99, -1, np.nan, np.inf, "3", None])
def test_a_bad_target_is_refused(target):
    with pytest.raises(InputError, match="at least 1"):
        full_distance(np.zeros(2), target)
