import math

import numpy as np
import pytest
import scipy.sparse
from support import kappa, random_spd

from kappastar import theory


def test_the_interval_is_the_papers_and_its_ends_meet_the_target_exactly(rng):
    """Theorem 3."""
    for _ in range(20):
        H = random_spd(rng, 2, rng.uniform(2, 300))
        target = theory.diagonal_threshold_2x2(H) * rng.uniform(1.01, 5)
        R = (target + 1) * np.sqrt(np.linalg.det(H) / target)
        roots = np.sort(np.roots([H[1, 1], -R, H[0, 0]]))
        interval = theory.diagonal_interval_2x2(H, target)
        assert interval == pytest.approx(2 * np.log(roots))
        for u in interval:
            assert kappa(H, np.diag([np.exp(u), 1])) == pytest.approx(target)


def test_the_distance_agrees_with_a_grid(rng):
    u = np.linspace(-9, 9, 9001)
    scalings = np.exp(np.outer(u, [-0.25, 0.25]))
    kinds = set()
    for _ in range(25):
        H, start, target = random_spd(rng, 2, 20), rng.uniform(0.2, 5, 2), rng.uniform(1, 30)
        values = np.linalg.eigvalsh(H * scalings[:, :, None] * scalings[:, None, :])
        feasible = u[values[:, 1] <= target * values[:, 0]]
        grid = np.abs(feasible - np.log(start[0] / start[1])).min(initial=np.inf) / 2**0.5
        found = theory.diagonal_distance_2x2(H, target, start=start)
        assert found == pytest.approx(grid, abs=2e-3)
        kinds.add(found if found in (0, np.inf) else "between")
    assert len(kinds) == 3


def test_the_threshold_itself_is_reached_and_the_number_below_it_is_not(rng):
    assert theory.diagonal_threshold_2x2([[2, 1], [1, 2]]) == 3
    assert theory.diagonal_distance_2x2([[8, 2], [2, 2]], 3) == pytest.approx(np.log(4) / 2**0.5)
    assert theory.diagonal_distance_2x2([[4, 0], [0, 1]], 1) == pytest.approx(np.log(4) / 2**0.5)
    assert theory.diagonal_distance_2x2([[4, 1e-30], [1e-30, 1]], 1) == np.inf
    for condition in (1.5, 1e3, 1e12):
        H = random_spd(rng, 2, condition)
        threshold = theory.diagonal_threshold_2x2(H)
        assert theory.diagonal_distance_2x2(H, threshold) < np.inf
        assert theory.diagonal_distance_2x2(H, math.nextafter(threshold, 0)) == np.inf


def test_stronger_coupling_shrinks_the_interval():
    intervals = [theory.diagonal_interval_2x2([[9, b], [b, 1]], 20) for b in (0, 1, 2, 2.5)]
    assert (np.diff(np.ptp(intervals, axis=1)) < 0).all()


def test_aligned_curvature_costs_the_full_benchmark(rng):
    """Corollary 1: the full benchmark's end point is itself diagonal."""
    entries, start = rng.lognormal(0, 2, 7), rng.lognormal(0, 1, 7)
    end = theory.full_endpoint(np.diag(entries), 3, start=start)
    assert end == pytest.approx(np.diag(end.diagonal()), abs=1e-12)
    for H in (entries, np.diag(entries), scipy.sparse.diags_array(entries)):
        found = theory.aligned_distance(H, 3, start=start)
        assert found == pytest.approx(np.linalg.norm(np.log(end.diagonal() / start)))
