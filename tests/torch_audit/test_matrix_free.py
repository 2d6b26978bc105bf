"""Sketches and estimates from products, against the dense solver and LAPACK."""

import math

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator
from support import kappa

import kappastar as ks
from kappastar.families import parse_family
from kappastar.torch.matrix_free import MatrixFree
from kappastar.torch.shapes import diagonal_metric
from kappastar.torch.sketch import Sketch


def layer_curvature(rng, shape, examples):
    """A mean of outer products of product vectors, as Gauss-Newton curvature is."""
    rows = np.ones((examples, 1))
    for length in shape:
        mixing = rng.standard_normal((length, length)) * 0.5 ** np.arange(length)[:, None]
        factor = rng.standard_normal((examples, length)) @ mixing
        rows = (rows[:, :, None] * factor[:, None, :]).reshape(examples, -1)
    C = rows.T @ rows
    return C / np.linalg.norm(C, 2)


@pytest.mark.parametrize(
    ("shape", "spec"),
    [
        ((5, 14), "kron:5x14"),
        ((6, 5, 2), "kron:6x5x2"),
        ((6, 8), "sum(kron:5x8,full:8)"),
        ((6, 8), "diagonal"),
        ((6, 8), "kron-diag:6x8"),
    ],
)
def test_a_sketch_brackets_the_threshold(shape, spec, rng):
    C = layer_curvature(rng, shape, 12)
    family, sketch = parse_family(spec, len(C)), Sketch(aslinearoperator(C), 40, 0)
    for damping in (1e-2, 1e-4):
        truth = ks.best(C, family, shift=damping, tol=0.05)
        assert truth.lower**0.5 < sketch.lower_bound(family, damping) <= truth.upper
        if spec.startswith("kron:"):
            H = C + damping * np.eye(len(C))
            assert kappa(H, sketch.metric(family, damping).toarray()) < np.linalg.cond(H) / 2


@pytest.mark.parametrize("seconds", [0.0, math.inf])
@pytest.mark.parametrize("damping", [1e-2, 1e-4])
def test_estimates_hold_the_true_condition_number(damping, seconds, rng):
    C = layer_curvature(rng, (12, 25), 30)
    H, everything = C + damping * np.eye(300), np.ones(300, bool)
    method = MatrixFree(aslinearoperator(C), (0.0, 1.0), 30, 1.0, 0)
    metric = diagonal_metric(np.sqrt(np.diag(C)) * 10 ** rng.uniform(-4, 0, 300))
    found = method.condition(metric, everything, damping, 0.02, seconds)
    assert found.lower <= kappa(H, metric.toarray()) <= found.upper
    assert seconds == 0 or found.upper <= 1.03 * found.lower

    best = method.threshold(parse_family("kron:12x25", 300), everything, damping, 0.02, 0.0, found)
    assert best.upper == pytest.approx(kappa(H, best.metric.toarray()), rel=0.1)
    assert not best.proved


@pytest.mark.parametrize("damping", [1e-2, 1e-4])
def test_a_good_metric_is_measured_with_its_own_help(damping, rng):
    C = layer_curvature(rng, (12, 25), 30)
    metric = Sketch(aslinearoperator(C), 200, 0).metric(parse_family("kron:12x25", 300), damping)
    kept = np.arange(300) >= 25
    method = MatrixFree(aslinearoperator(C), (0.0, 1.0), 30, 1.0, 0)
    found = method.condition(metric, kept, damping, 0.02, math.inf)
    truth = kappa((C + damping * np.eye(300))[25:, 25:], metric.toarray()[25:, 25:])
    assert found.lower <= truth * (1 + 1e-9) <= found.upper <= 1.03 * found.lower
