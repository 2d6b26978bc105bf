from itertools import combinations

import numpy as np
import pytest
from support import kappa, random_spd
from theory import direct

from kappastar import theory


def test_more_rank_never_hurts_and_full_rank_is_the_benchmark(rng):
    """Proposition 13."""
    for size in (1, 2, 5, 12, 12):
        values, target = rng.lognormal(0, 2, size), rng.uniform(1, 9)
        distances = [theory.lowrank_distance(values, rank, target) for rank in range(size + 2)]
        assert distances == pytest.approx(sorted(distances, reverse=True))
        assert distances[size:] == pytest.approx([theory.full_distance(values, target)] * 2)
        reachable = theory.lowrank_thresholds(values) <= target
        assert reachable.tolist() == np.isfinite(distances[:-1]).tolist()


def test_the_thresholds_are_the_least_over_all_subsets(rng):
    values = rng.lognormal(0, 2, 8)
    expected = [min(max(s) / min(s) for s in combinations(values, 8 - rank)) for rank in range(8)]
    assert theory.lowrank_thresholds(values) == pytest.approx([*expected, 1])
    for rank in (0, 2, 5):
        assert theory.lowrank_thresholds(values, max_rank=rank) == pytest.approx(
            expected[: rank + 1]
        )


def test_other_eigenvectors_do_no_better(rng):
    H = random_spd(rng, 6)
    threshold = theory.lowrank_thresholds(H)[2]
    for _ in range(50):
        U = np.linalg.qr(np.linalg.eigh(H)[1][:, -2:] + 0.1 * rng.standard_normal((6, 2)))[0]
        assert kappa(H, direct.apply(np.exp, (U * rng.uniform(1, 3, 2)) @ U.T)) >= threshold


def test_a_target_at_a_threshold_is_reached(rng):
    values = rng.lognormal(0, 2, 30)
    for rank, threshold in enumerate(theory.lowrank_thresholds(values)):
        assert theory.lowrank_distance(values, rank, threshold) < np.inf
    assert theory.lowrank_distance([2, 6, 100], 1, 3) < np.inf
    assert theory.lowrank_distance([2, 6, 100], 1, 3 - 1e-9) == np.inf


def test_a_start_acts_through_the_relative_spectrum(rng):
    H, start = random_spd(rng, 6), random_spd(rng, 6, 5)
    expected = theory.lowrank_distance(direct.whitened(H, start), 3, 12)
    assert theory.lowrank_distance(H, 3, 12, start=start) == pytest.approx(expected)
    assert 0 < expected < np.inf
