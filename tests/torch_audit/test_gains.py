"""What a metric gains, against NumPy and real losses, and the words that report it."""

import copy
import json
import pickle
import re
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn.functional import cross_entropy, mse_loss

from kappastar.errors import InputError
from kappastar.families import Diagonal, Full, Kronecker, Scalar
from kappastar.results.rounding import compact
from kappastar.torch import (
    Audit,
    AuditRow,
    Bracket,
    Conditioning,
    Gains,
    Trial,
    audit,
    curvature,
    kfac_metrics,
)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def regression(mixing, examples=300, noise=0.1):
    """A model at zero, and two batches from the same linear law."""
    model, truth = nn.Linear(len(mixing), 2).double(), torch.randn(len(mixing), 2).double()
    nn.init.zeros_(model.weight)
    x = torch.randn(2, examples, len(mixing)).double() @ torch.as_tensor(mixing).double()
    y = x @ torch.linalg.solve(torch.as_tensor(mixing).double(), truth)
    return model, *zip(x, y + noise * torch.randn_like(y), strict=True)


def words(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize("dense_limit", [2048, 0])
def test_trials_are_real_steps(dense_limit, monkeypatch):
    monkeypatch.setattr("kappastar.torch.layer.DENSE_LIMIT", dense_limit)
    model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3)).double()
    x = torch.randn(90, 3).double().cumsum(1)
    y = x.argmax(1)
    batches, given = [(x[:20], y[:20]), (x[20:60], y[20:60])], {"0.weight": torch.rand(4, 3) + 0.1}
    (row,) = audit(model, cross_entropy, batches, given, held_out=(x[60:], y[60:]), tol=0.2)
    H, weight = curvature(model, cross_entropy, batches, "0.weight"), model[0].weight
    g = torch.autograd.grad(cross_entropy(model(x[:60]), y[:60]), weight)[0].numpy().ravel()

    def held_out(move):
        moved = {"0.weight": weight + torch.from_numpy(move).view(4, 3)}
        return cross_entropy(torch.func.functional_call(model, moved, x[60:]), y[60:]).item()

    attainable, before = g @ np.linalg.solve(H, g) / 2, held_out(0 * g)
    assert (row.gains.attainable, row.gains.loss) == pytest.approx((attainable, before), rel=1e-3)
    assert len(row.gains.trials) == 8
    for trial in row.gains.trials.values():
        moves = [0 * g]
        for _ in range(10):
            slope = g + H @ moves[-1]
            direction = np.linalg.solve(trial.metric.toarray(), slope)
            moves.append(moves[-1] - slope @ direction / (direction @ H @ direction) * direction)
        shares = [-(g @ p + p @ H @ p / 2) / attainable for p in moves[1::9]]
        falls = [max(before - held_out(p / 2**k) for k in range(9)) for p in moves[1::9]]
        assert [trial.one_step, trial.ten_steps] == pytest.approx(shares, rel=1e-3)
        assert [trial.real_one_step, trial.real_ten_steps] == pytest.approx(falls, rel=1e-6)
    np.testing.assert_allclose(row.gains.trials["diagonal_fit"].metric.factors, np.diag(H))


SCALED = np.diag([1.0, 10, 100])
COUPLED = SCALED @ (np.eye(3) - 2 / 3)


@pytest.mark.parametrize(
    ("mixing", "entries", "advice"),
    [
        (np.eye(3), [1, 1, 1], "keep"),
        (np.eye(3), [1, 1e2, 1e4], "unpreconditioned"),
        (SCALED, [1, 1, 1], "estimate"),
        (COUPLED, [1, 1, 1], "family"),
    ],
)
def test_advice_where_the_answer_is_known(mixing, entries, advice):
    model, batch, held_out = regression(mixing)
    given = {"weight": np.tile(entries, (2, 1))}
    (row,) = audit(model, mse_loss, batch, given, held_out=held_out, damping=1e-6, tol=0.1)
    assert row.gains.advice == advice
    assert (row.gains.to_gain > 0) == (advice != "keep")


def test_rows_are_ranked_and_a_vector_is_not_told_to_be_a_matrix():
    model, batch, held_out = regression(COUPLED)
    optimizer = optim.SGD(model.parameters())
    report = audit(
        model, mse_loss, batch, optimizer, held_out=held_out, parameters=["bias", "weight"]
    )
    assert [row.name for row in report.ranking] == ["weight", "bias"]
    assert not any(trial.metric.family.is_exact for trial in report["bias"].gains.trials.values())
    assert "full" not in words(report)
    assert "300 held-out examples" in words(report)
    data = json.loads(report.to_json())
    assert (data["ranking"], data["rows"][1]["gains"]["advice"]) == (["weight", "bias"], "family")


def test_a_gradient_that_is_only_noise_advises_nothing_whatever_kappa_says():
    model, (x, _), (other, _) = regression(COUPLED)
    nn.init.zeros_(model.bias)
    batch, held_out = (x, torch.randn(300, 2).double()), (other, torch.zeros(300, 2).double())
    report = audit(model, mse_loss, batch, {"weight": np.ones((2, 3))}, held_out=held_out)
    assert (report[0].verdict, report[0].gains.advice) == ("family", "keep")
    assert "κ disagrees" in words(report)


def test_few_examples_are_named_and_no_estimate_is_promised():
    model, batch, _ = regression(np.eye(20), examples=3)
    report = audit(model, mse_loss, batch, {"weight": 10 ** (4 * torch.rand(2, 20))}, tol=0.1)
    assert "far fewer examples (3) than weights in weight" in words(report)
    assert "Plain SGD has a smaller κ" in words(report)
    assert "perfect estimate" not in words(report)
    assert "give held_out" in words(report)


def test_a_held_out_batch_with_nan_is_refused():
    model, batch, (x, y) = regression(np.eye(2))
    with pytest.raises(InputError, match="held-out"):
        audit(model, mse_loss, batch, optim.SGD(model.parameters()), held_out=(x, y * torch.nan))


def report_of(conditioning, gains=None):
    row = AuditRow(
        "w", ((2, 2),), conditioning, conditioning, np.zeros(4, bool), {}, None, 0.0, gains
    )
    return words(Audit("SOAP", "gauss-newton", 1e-3, 100, (row,), {}))


def exactly(*values, last=None):
    families = [Scalar(4), *[Diagonal(4)] * 3, last or Kronecker(2, 2)]
    return Conditioning(
        *(Bracket(v, v, True, "converged", f) for v, f in zip(values, families, strict=True))
    )


@pytest.mark.parametrize("found", [exactly(90, 6, 5, 80, 7), exactly(90, 6, 5, 5, 1, last=Full(4))])
def test_a_family_that_nothing_beats_is_not_blamed(found):
    assert found.verdict == "family"
    assert "the family is the limit" not in report_of(found)
    assert "no structured family here does better" in report_of(found)


def test_the_simplest_metric_that_comes_near_is_chosen():
    def gains(noise, **decreases):
        trials = {
            name: Trial(Diagonal(4).unit(), 0.5, 1, d, d, 1, 1) for name, d in decreases.items()
        }
        return Gains(trials, 1.0, 1.0, noise)

    assert gains(0, optimizer=1, own_fit=1.2).choice == "optimizer"
    assert gains(0, optimizer=1, own_fit=1.7, kronecker=2).choice == "own_fit"
    assert gains(1.5, optimizer=1, kronecker=2).choice == "optimizer"
    fit_wins = gains(0, optimizer=1, kronecker_fit=3, kronecker=2)
    assert "it favours the diagonal metric of least κ" in report_of(
        exactly(9, 8, 7, 7, 2), fit_wins
    )


@pytest.fixture(scope="module")
def deep():
    """A ReLU network with a blank input, part of the way through training, and its audit."""
    torch.manual_seed(1)
    x = torch.randn(400, 4).cumsum(1) * torch.tensor([1, 1, 1, 0])
    y = x[:, :1].sin() + (x[:, 2:3] - x[:, 1:2])
    model = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 1))
    optimizer = optim.Adam(model.parameters(), 0.01)
    for _ in range(20):
        optimizer.zero_grad()
        mse_loss(model(x), y).backward()
        optimizer.step()
    options = {"held_out": (x[300:], y[300:]), "tol": 0.5, "time_limit": None}
    return model, x, y, audit(model, mse_loss, (x[:300], y[:300]), optimizer, **options)


def test_the_step_size_is_a_stable_one(deep):
    model, x, y, report = deep
    for row in report:
        H, active = curvature(model, mse_loss, (x[:300], y[:300]), row.name), ~row.idle
        for trial in row.gains.trials.values():
            inverse = np.linalg.inv(trial.metric.toarray()) * np.outer(active, active)
            assert 0.02 < trial.step_size * np.linalg.eigvals(inverse @ H).real.max() < 0.6


def test_all_of_the_advice_can_be_followed_in_a_plain_loop(deep):
    model, x, y, report = deep
    model, before = copy.deepcopy(model), mse_loss(model(x), y)
    for chosen in torch.randint(300, (100, 32)):
        model.zero_grad()
        mse_loss(model(x[chosen]), y[chosen]).backward()
        for row in report:
            weight, trial = model.get_parameter(row.name), row.gains.trials[row.gains.choice]
            step = trial.step(weight.grad)
            assert step.norm() <= 1.0001 * trial.longest_step
            weight.data -= step
    assert mse_loss(model(x), y) < before / 2


def test_the_advice_names_a_step_size_and_optimisers_that_exist(deep):
    *_, report = deep
    gains = report.ranking[0].gains
    assert gains.advice == "family"
    assert all(issubclass(resolve_name(name), optim.Optimizer) for name in gains.optimizers)
    assert f"step size is {compact(gains.trials[gains.choice].step_size)}" in words(report)
    assert "use pytorch_optimizer.SOAP" in words(report)
    assert "within 100 steps" in words(report)


def test_every_metric_takes_a_gradient_as_it_is(deep):
    model, x, y, report = deep
    for row in report:
        gradient = torch.randn_like(model.get_parameter(row.name))
        brackets = [*row.whole.brackets.values(), *row.active.brackets.values()]
        for metric in filter(None, (b.metric for b in [*brackets, *row.gains.trials.values()])):
            solved = pickle.loads(pickle.dumps(metric)).solve(gradient)
            assert (solved.shape, solved.dtype) == (gradient.shape, gradient.dtype)
            kept = solved.ravel() != 0
            assert kept[~row.idle].all()
            expected = np.linalg.solve(metric.toarray(), gradient.ravel()[kept].numpy())
            np.testing.assert_allclose(solved.ravel()[kept], expected, rtol=1e-5)
    metric, gradient = kfac_metrics(model, mse_loss, (x, y))["0.weight"], torch.randn(6, 4)
    torch.testing.assert_close(metric.scaled(2) @ metric.solve(gradient.to_sparse()), 2 * gradient)
    for wrong, message in ((gradient.T, r"shape \(6, 4\)"), (None, "backward")):
        with pytest.raises(InputError, match=message):
            metric.solve(wrong)


def test_a_joint_row_takes_a_list_of_gradients():
    model, batch, _ = regression(COUPLED)
    optimizer = optim.SGD(model.parameters())
    (row,) = audit(model, mse_loss, batch, optimizer, parameters=[["weight", "bias"]], tol=0.5)
    trial = row.gains.trials[row.gains.choice]
    gradients = torch.autograd.grad(mse_loss(model(batch[0]), batch[1]), list(model.parameters()))
    flat = np.linalg.solve(trial.metric.toarray(), torch.cat([g.ravel() for g in gradients]))
    weight, bias = trial.step(gradients)
    np.testing.assert_allclose(weight, trial.step_size * flat[:6].reshape(2, 3))
    np.testing.assert_allclose(bias, trial.step_size * flat[6:])


def test_idle_weights_and_vectors_are_explained(deep):
    *_, report = deep
    row = report["0.weight"]
    assert row.active.kronecker.family.spec != "kron:6x4"
    assert set(re.findall(r"kron:\d+x[1-4]\b", words(report))) == {"kron:6x4"}
    assert f"less {row.idle.sum()} idle {row.verdict}" in words(report)
    assert "best kron is the full matrix" in report_of(exactly(90, 6, 5, 5, 1, last=Full(4)))
