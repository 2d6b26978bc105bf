"""The recorder, against distances worked out from dense matrices."""

import math
from itertools import pairwise

import numpy as np
import pytest
import scipy.linalg
import torch
from pytorch_optimizer import SOAP, Shampoo
from support import kappa
from torch import nn, optim
from torch.nn.functional import mse_loss

from kappastar.errors import InputError
from kappastar.torch import Recorder, curvature, optimizer_metric


def distance(A, B):
    logs = np.log(scipy.linalg.eigvalsh(A, B))
    return np.linalg.norm(logs - logs.mean())


def run(kind, steps, recording=True, settings=None, **options):
    """Noisy regression, whose curvature is a Kronecker product. Returns the dense path too."""
    torch.manual_seed(0)
    x = torch.randn(400, 3) @ torch.tensor([[3, 0.3, 0], [0, 1, 0.1], [0, 0, 0.3]])
    y, model = torch.randn(400, 2), nn.Linear(3, 2, bias=False)
    optimizer = kind(model.parameters(), lr=0.02, **settings or {})
    recorder = Recorder(model, mse_loss, (x, y), optimizer, "weight", **options)
    recorder.record()
    path = []
    for _ in range(steps):
        chosen = torch.randint(400, (8,))
        optimizer.zero_grad()
        mse_loss(model(x[chosen]), y[chosen]).backward()
        optimizer.step()
        if recording:
            recorder.record()
            path.append(optimizer_metric(optimizer, model.weight).toarray())
    return recorder, path, curvature(model, mse_loss, (x, y), "weight"), model


@pytest.mark.parametrize("kind", [optim.Adam, optim.Adafactor, Shampoo])
def test_lengths_and_diagnostics(kind):
    recorder, path, H, _ = run(kind, 9, every=5, self_target=2)
    assert [shot.step for shot in recorder.snapshots] == [2, 5, 10]
    last = recorder.snapshots[-1]
    assert last.length == pytest.approx(sum(distance(*pair) for pair in pairwise(path)))
    assert last.error == pytest.approx(distance(H, path[-1]))
    assert last.condition == pytest.approx(kappa(H, path[-1]))
    assert (
        math.hypot(last.mismatch, last.lag) - 1e-3 <= last.error <= last.mismatch + last.lag + 1e-3
    )
    assert last.self_conditioning > 0
    assert (last.mismatch < 1e-3) == (kind is Shampoo)
    assert "mismatch" in str(recorder)


def test_recording_does_not_change_training():
    recorded, plain = (run(optim.Adam, 5, recording, every=1)[-1] for recording in (True, False))
    assert torch.equal(recorded.weight, plain.weight)


def test_a_path_that_meets_adafactors_floor_becomes_diagonal():
    recorder, path, _, _ = run(optim.Adafactor, 12, settings={"eps": (0.3, 1e-3)}, every=1)
    assert {metric.family.spec for metric in recorder.path} == {"diagonal"}
    assert recorder.length == pytest.approx(sum(distance(*pair) for pair in pairwise(path)))


def test_the_four_ratios_multiply_to_the_total():
    recorder, path, H, _ = run(optim.Adam, 60, every=100)
    target = 1.05 * kappa(H, path[-1])
    accounting = recorder.account(target, proxy="empirical-fisher")
    *four, total = accounting.ratios.values()
    assert accounting.lengths.discrete == pytest.approx(recorder.length)
    assert [ratio.kind for ratio in (*four, total)] == ["loss"] * 5
    assert math.prod(ratio.value for ratio in four) == pytest.approx(total.value)
    assert accounting.estimation.value > 1.01
    assert recorder.account(target).estimation.value == 1


def test_what_cannot_be_recorded_is_explained():
    with pytest.raises(InputError, match="Call record"):
        run(optim.Adam, 0)[0].account(10)
    model, batch = nn.Linear(2, 3), (torch.randn(4, 2), torch.randn(4, 3))
    optimizer = SOAP(model.parameters())
    mse_loss(model(batch[0]), batch[1]).backward()
    optimizer.step(), optimizer.step()
    with pytest.raises(InputError, match=r"rotated diagonal.*audit"):
        Recorder(model, mse_loss, batch, optimizer, "weight").record()
    with pytest.raises(InputError, match="smaller parameter"):
        Recorder(nn.Linear(100, 100), mse_loss, batch, optimizer, "weight")
