"""Audits against closed forms and LAPACK, and the promise that they change nothing."""

import copy
import json
import math
import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pytorch_optimizer import SOAP, Shampoo
from support import kappa, random_spd
from torch import nn, optim
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import kappastar as ks
from kappastar.errors import InputError
from kappastar.families import Diagonal
from kappastar.torch import (
    Bracket,
    Conditioning,
    audit,
    curvature,
    kfac_metrics,
    optimizer_metric,
)
from kappastar.torch.loss import MeanLoss
from kappastar.torch.operators import Curvature


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def quadratic(H, shape):
    """A model, a loss and batches whose curvature in "weight" is H."""
    root = torch.from_numpy(np.linalg.cholesky(H))

    class Quadratic(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(shape))

        def forward(self, root):
            return self.weight.ravel() @ root

    return Quadratic(), lambda z, _: z.square().sum() / 2, [(root, None)]


def train(model, optimizer, batch, steps=8):
    for _ in range(steps):
        optimizer.zero_grad()
        cross_entropy(model(batch[0]), batch[1]).backward()
        optimizer.step()
    return optimizer


def classifier(kind, dead_input=False, **options):
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 5))
    x, y = torch.randn(30, 4) * torch.tensor([3, 1, 1 - dead_input, 0.3]), torch.randint(5, (30,))
    return model, cross_entropy, [(x, y)], train(model, kind(model.parameters(), **options), (x, y))


def assert_holds(bracket, value, width=0.011):
    assert bracket.lower <= value * (1 + 1e-7)
    assert value * (1 - 1e-7) <= bracket.upper <= bracket.lower * (1 + width)


CORRELATED = np.array([[1, 0.9], [0.9, 1]])
SCALES = np.diag([1.0, 10, 100])


@pytest.mark.parametrize(
    ("H", "metric", "verdict"),
    [
        (np.kron(np.eye(2), SCALES), np.ones(6), "estimate"),
        (np.kron(np.eye(2), SCALES), np.tile([1, 10, 80], (2, 1)), "neither"),
        (np.kron(CORRELATED, SCALES), np.tile([1, 10, 80], (2, 1)), "family"),
        # A better estimate would gain 5, but Kronecker factors 19.
        (np.kron(CORRELATED, SCALES), np.tile([1, 10, 20], (2, 1)), "family"),
        (np.kron(CORRELATED, SCALES), np.ones((2, 3)), "estimate"),
        (np.kron(CORRELATED, SCALES), (np.eye(2), SCALES), "estimate"),
        (np.kron(CORRELATED, SCALES), (np.ones(2), np.diag(SCALES)), "family"),
    ],
)
def test_verdicts_where_the_answer_is_known(H, metric, verdict):
    (row,) = audit(*quadratic(H, (2, 3)), {"weight": metric}, damping=0)
    assert (row.verdict, row.active.proved) == (verdict, True)
    assert_holds(row.whole.unpreconditioned, np.linalg.cond(H))
    assert_holds(row.whole.diagonal, 19 if H[0, 3] else 1)
    assert_holds(row.whole.kronecker, 1)


def test_a_verdict_holds_for_every_value_inside_the_brackets(rng):
    def conditioning(ends):
        return Conditioning(*(Bracket(*pair, True, "converged", Diagonal(2)) for pair in ends))

    seen = set()
    for _ in range(400):
        ends = np.exp(np.cumsum(rng.uniform(0, [3, 0.6], (5, 2)), axis=1))
        verdict = conditioning(ends).verdict
        seen.add(verdict)
        for _, present, own, *others in rng.uniform(*ends.T, (5, 5)):
            estimate = present / own >= max(2, own / min(others))
            truth = "neither" if present < 2 else "estimate" if estimate else "family"
            assert verdict in (truth, "undecided")
    assert seen == {"estimate", "family", "neither", "undecided"}


def test_a_verdict_that_the_damping_flips_is_marked():
    # The metric is the best diagonal one for a small damping only.
    H = np.kron(np.array([[1, 0.5], [0.5, 1]]), np.diag([1e-3, 1]))
    report = audit(*quadratic(H, (2, 2)), {"weight": np.diag(H)}, damping=1e-3)
    assert report[0].verdict == "family"
    assert report[0].flips == {0.01: "estimate"}
    assert "With damping 0.01 the verdict flips to estimate" in " ".join(str(report).split())


@pytest.mark.parametrize(
    "kind", [optim.SGD, optim.Adam, optim.Adagrad, optim.RMSprop, optim.Adafactor, Shampoo, SOAP]
)
def test_each_bracket_is_that_of_its_metric(kind):
    model, loss_fn, batches, optimizer = classifier(kind, lr=0.01)
    (row,) = audit(model, loss_fn, batches, optimizer, parameters=["0.weight"], damping=0.01)
    H = curvature(model, loss_fn, batches, "0.weight", damping=0.01)
    G = optimizer_metric(optimizer, model[0].weight)
    assert row.whole.proved
    assert row.whole.own.family == G.family
    assert_holds(row.whole.optimizer, kappa(H, G.toarray()))
    assert row.whole.own.lower <= row.whole.optimizer.upper
    for bracket in row.whole.brackets.values():
        assert_holds(bracket, kappa(H, bracket.metric.toarray()))
    assert ks.verify(H, row.whole.kronecker.certificate).lower >= row.whole.kronecker.lower * 0.999


@pytest.mark.parametrize(
    ("kind", "options"),
    [(optim.Adam, {}), (optim.Adam, {"weight_decay": 1e-7}), (optim.Adafactor, {}), (Shampoo, {})],
)
def test_idle_weights_are_reported_and_left_out(kind, options):
    model, loss_fn, batches, optimizer = classifier(kind, dead_input=True, **options)
    report = audit(model, loss_fn, batches, optimizer, parameters=["0.weight"])
    row, used = report["0.weight"], np.tile([True, True, False, True], 3)
    H = curvature(model, loss_fn, batches, "0.weight")
    G = optimizer_metric(optimizer, model[0].weight).toarray()
    assert np.array_equal(row.idle, ~used)
    assert "less 3 idle" in str(report)
    assert_holds(row.whole.optimizer, kappa(H, G))
    H, G = H[np.ix_(used, used)], G[np.ix_(used, used)]
    assert_holds(row.active.optimizer, kappa(H, G))
    assert_holds(row.active.kronecker, ks.best(H, "kron:3x3", tol=1e-7).upper)
    assert kind is Shampoo or row.whole.optimizer.lower > 20 * row.active.optimizer.upper


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, Shampoo, SOAP])
def test_parameters_together_take_their_groups_learning_rates(kind):
    model, loss_fn, batches, _ = classifier(optim.SGD)
    weight, bias = model[0].weight, model[2].bias
    optimizer = kind([{"params": [weight], "lr": 0.1}, {"params": [bias], "lr": 0.002}])
    train(model, optimizer, batches[0])
    (row,) = audit(model, loss_fn, batches, optimizer, parameters=[[weight, "2.bias"]])
    G = np.zeros((17, 17))
    G[:12, :12] = optimizer_metric(optimizer, weight).toarray() / 0.1
    G[12:, 12:] = optimizer_metric(optimizer, bias).toarray() / 0.002
    H = curvature(model, loss_fn, batches, [weight, bias])
    assert row.name == "0.weight + 2.bias"
    assert_holds(row.whole.optimizer, kappa(H, G))
    assert_holds(row.whole.own, kappa(H, row.whole.own.metric.toarray()))
    assert row.whole.kronecker.family.spec == "sum(kron:3x4,full:5)"


@pytest.mark.parametrize("kind", [optim.Adam, Shampoo, SOAP])
def test_matrix_free_brackets_agree_with_dense_ones(kind, monkeypatch):
    arguments = classifier(kind, dead_input=True)
    (dense,) = audit(*arguments, parameters=["0.weight"], damping=0.01, tol=0.1)
    monkeypatch.setattr("kappastar.torch.layer.DENSE_LIMIT", 0)
    report = audit(*arguments, parameters=["0.weight"], damping=0.01, tol=0.1, time_limit=None)
    assert "~ marks an estimate" in " ".join(str(report).split())
    for exact, estimated in ((dense.whole, report[0].whole), (dense.active, report[0].active)):
        for name, bracket in estimated.brackets.items():
            assert not bracket.proved
            assert bracket.lower <= exact.brackets[name].upper
            assert exact.brackets[name].lower <= bracket.upper <= 1.5 * bracket.lower


def test_a_row_keeps_to_its_time_and_says_so():
    model, batch = nn.Linear(60, 50), (torch.randn(40, 60).cumsum(1), torch.randint(50, (40,)))
    batch[0][:, 0] = 0
    optimizer = train(model, optim.Adam(model.parameters()), batch)
    (row,) = audit(model, cross_entropy, batch, optimizer, parameters="weight", time_limit=0.01)
    assert row.whole.kronecker.status == row.whole.diagonal.status == "time_limit"
    assert not any(bracket.proved for bracket in row.whole.brackets.values())
    assert row.active.kronecker.upper <= row.active.unpreconditioned.upper < math.inf
    assert min(row.whole.kronecker.lower, row.whole.diagonal.lower) > 2


def test_the_rows_share_one_time_limit_from_the_smallest_up(monkeypatch):
    clock, allowed = [0.0], {}

    def dawdle(request, names, reading, budget):
        allowed[names[0]] = budget.left
        clock[0] += budget.left
        return SimpleNamespace(name=names[0])

    arguments = classifier(optim.Adam)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr("kappastar.torch.auditing._row", dawdle)
    report = audit(*arguments, time_limit=30)
    assert clock[0] == pytest.approx(30)
    assert list(allowed) == ["0.bias", "2.bias", "0.weight", "2.weight"]
    assert [row.name for row in report] == ["0.weight", "0.bias", "2.weight", "2.bias"]


@pytest.mark.parametrize("seconds_a_product", [0.01, 0.3])
def test_without_proofs_the_time_limit_holds(seconds_a_product, monkeypatch):
    model = nn.Sequential(nn.Linear(60, 40), nn.Tanh(), nn.Linear(40, 30))
    batch = torch.randn(20, 60), torch.randint(30, (20,))
    optimizer = train(model, optim.Adam(model.parameters()), batch, steps=2)
    # Only products take time, so that the test does not depend on the machine.
    clock, multiply = [0.0], Curvature._matmat

    def slowly(operator, X):
        columns = []
        for x in X.T:
            columns.append(multiply(operator, x[:, None]))
            clock[0] += seconds_a_product
        return np.hstack(columns)

    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr(Curvature, "_matmat", slowly)
    report = audit(model, cross_entropy, batch, optimizer, time_limit=3, tol=0.1, prove=False)
    assert clock[0] <= 6
    assert len(report) + list(report.skipped.values()).count("out of time") == 4
    assert len(report) >= (2 if seconds_a_product < 0.1 else 0)
    assert "Time ran out" in str(report)


def test_a_formed_matrix_has_narrow_estimates_without_proofs():
    model, loss_fn, batches, optimizer = classifier(optim.Adam)
    (row,) = audit(model, loss_fn, batches, optimizer, parameters="0.weight", prove=False)
    H = curvature(model, loss_fn, batches, "0.weight")
    for bracket in row.whole.brackets.values():
        assert_holds(bracket, kappa(H, bracket.metric.toarray()))


def test_a_bracket_has_a_flag_for_each_end():
    proved = Bracket(1.5, 2.0, True, "converged", Diagonal(2))
    assert isinstance(proved, ks.Bracket)
    assert (proved.lower_proved, proved.upper_proved, replace(proved, upper=3.0).proved) == (
        True,
    ) * 3
    assert not replace(proved, proved=False).proved
    half = replace(proved, upper_proved=False)
    assert (half.lower_proved, half.proved, replace(half, upper=3.0).lower_proved) == (
        True,
        False,
        True,
    )
    better = Bracket(1.0, 1.8, False, "estimated", Diagonal(2))
    assert (proved.capped(better, None).upper, proved.capped(better, None).proved) == (1.8, False)


def test_muon_and_adamw_are_audited_together():
    model, loss_fn, batches, _ = classifier(optim.SGD, dead_input=True)
    muon = optim.Muon([model[0].weight, model[2].weight])
    adamw = optim.AdamW([model[0].bias, model[2].bias])
    for optimizer in (adamw, muon):
        train(model, optimizer, batches[0], steps=2)
    report = audit(model, loss_fn, batches, [muon, adamw], tol=0.1)
    assert (report.optimizer, len(report)) == ("Muon and AdamW", 4)
    row, H = report["0.weight"], curvature(model, loss_fn, batches, "0.weight")
    assert_holds(
        row.whole.optimizer, kappa(H, optimizer_metric(muon, model[0].weight).toarray()), 0.1
    )
    assert row.whole.kronecker.lower <= row.whole.own.upper <= row.whole.optimizer.upper


def test_a_bias_that_cancels_out_of_attention_is_idle():
    class Attend(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

        def forward(self, x):
            return self.attention(x, x, x)[0][:, 0]

    model, batch = Attend(), (torch.randn(20, 3, 4), torch.randint(4, (20,)))
    optimizer = train(model, optim.Adam(model.parameters()), batch)
    (row,) = audit(model, cross_entropy, batch, optimizer, parameters="attention.in_proj_bias")
    assert row.idle.tolist() == [False] * 4 + [True] * 4 + [False] * 4
    assert row.whole.optimizer.lower > 100 * row.active.optimizer.upper


@pytest.mark.parametrize("slices", [64, 1])
def test_adafactors_family_for_a_convolution(slices, monkeypatch):
    monkeypatch.setattr("kappastar.torch.adapters._MOST_SLICES", slices)
    model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.Flatten())
    batch = torch.randn(9, 1, 3, 3).cumsum(2), torch.randint(8, (9,))
    optimizer = train(model, optim.Adafactor(model.parameters()), batch)
    (row,) = audit(model, cross_entropy, batch, optimizer, parameters=["0.weight"])
    H = curvature(model, cross_entropy, batch, "0.weight")
    truth = ks.best(H, "sum(kron-diag:2x2,kron-diag:2x2)", tol=1e-7).upper
    assert_holds(row.whole.own, truth, width=0.011 if slices > 1 else math.inf)


def test_kfac_and_functions_stand_in_for_an_optimiser():
    model, loss_fn, batches, optimizer = classifier(optim.Adam)
    metrics = kfac_metrics(model, loss_fn, batches)
    report = audit(model, loss_fn, batches, metrics)
    assert set(report.skipped) == {"0.bias", "2.bias"}
    H = curvature(model, loss_fn, batches, "2.weight")
    assert_holds(report["2.weight"].whole.optimizer, kappa(H, metrics["2.weight"].toarray()))

    def from_state(parameter):
        return optimizer.state[parameter]["exp_avg_sq"].sqrt() + 1e-12

    (row,) = audit(model, loss_fn, batches, from_state, parameters=["2.weight"])
    G = np.diag(from_state(model[2].weight).double().ravel())
    assert_holds(row.whole.optimizer, kappa(H, G))


def test_a_dict_of_metrics_is_looked_through_once(monkeypatch):
    model, loss_fn, batches, _ = classifier(optim.SGD)
    asked, name_of = [], MeanLoss.name_of
    monkeypatch.setattr(MeanLoss, "name_of", lambda *key: asked.append(key) or name_of(*key))
    metrics = {parameter: torch.ones_like(parameter) for parameter in model.parameters()}
    assert len(audit(model, loss_fn, batches, metrics, tol=1)) == len(asked) == 4


def test_kronecker_factors_may_span_axes_but_must_keep_their_order():
    def own_family(*sizes):
        factors = {"weight": tuple(map(np.ones, sizes))}
        return audit(*quadratic(np.eye(24), (2, 3, 4)), factors)[0].whole.own.family.spec

    assert own_family(2, 12) == "kron-diag:2x12"
    for sizes in (12, 2), (3, 2, 4):
        with pytest.raises(InputError, match="order of its axes"):
            own_family(*sizes)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 2)
        self.conv = nn.Conv1d(2, 2, 2)
        self.norm = nn.BatchNorm1d(2)
        self.drop = nn.Dropout(0.3)
        self.final = nn.LayerNorm((2, 2), bias=False)
        self.head = nn.Linear(2, 5)
        self.unused = nn.Parameter(torch.ones(2))
        self.head.weight = self.embed.weight
        self.conv.bias.requires_grad_(False)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, tokens):
        self.calls += 1
        self.hidden = self.drop(self.norm(self.conv(self.embed(tokens).mT))).detach()
        noise = 0.01 * (torch.rand(()) + random.random())
        return self.head(self.final(self.norm(self.conv(self.embed(tokens).mT)) + noise).mean(2))


def fingerprint(model, optimizer, loader):
    def exact(value):
        if isinstance(value, torch.Tensor):
            return value.dtype, value.requires_grad, value.tolist()
        return (
            {key: exact(item) for key, item in value.items()} if isinstance(value, dict) else value
        )

    return copy.deepcopy(
        [
            [(id(p), exact(p), exact(p.grad)) for p in model.parameters()],
            [(id(buffer), exact(buffer)) for buffer in model.buffers()],
            [(module.training, len(module._forward_hooks)) for module in model.modules()],
            exact(model.hidden),
            exact(optimizer.state_dict()),
            exact(torch.get_rng_state()),
            exact(loader.generator.get_state()),
            random.getstate(),
            np.random.get_state()[1].tolist(),  # noqa: NPY002
            torch.is_grad_enabled(),
        ]
    )


def in_training(dtype):
    model = Everything().to(dtype)
    x, y = torch.randint(5, (20, 3)), torch.randint(5, (20,))
    optimizer = train(model, optim.AdamW(model.parameters()), (x, y), steps=3)
    model.final.eval()
    loader = DataLoader(TensorDataset(x, y), 8, shuffle=True, generator=torch.Generator())
    return model, optimizer, loader


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_kind_of_parameter_gets_a_row_and_nothing_changes(dtype):
    model, optimizer, loader = in_training(dtype)
    before = fingerprint(model, optimizer, loader)
    with torch.no_grad():
        report = audit(model, cross_entropy, loader, optimizer, tol=0.1)
    kfac_metrics(model, cross_entropy, loader)
    assert fingerprint(model, optimizer, loader) == before
    assert {row.name: row.whole.kronecker.family.spec for row in report} == {
        "embed.weight": "kron:5x2",
        "conv.weight": "kron:2x2x2",
        "norm.weight": "full",
        "norm.bias": "full",
        "final.weight": "kron:2x2",
        "head.bias": "full",
    }
    assert report.skipped == {"unused": "not stepped by the optimiser", "conv.bias": "frozen"}
    assert all(row.whole.proved for row in report)


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_nothing_changes_after_an_error(failure):
    model, optimizer, loader = in_training(torch.float32)
    before = fingerprint(model, optimizer, loader)

    def loss_fn(outputs, targets):
        if len(targets) < 8:
            raise failure
        return cross_entropy(outputs, targets)

    for attempt in (lambda *given: audit(*given, optimizer), kfac_metrics):
        with pytest.raises(failure):
            attempt(model, loss_fn, loader)
        assert fingerprint(model, optimizer, loader) == before


def test_indefinite_curvature_gets_a_damping_that_works():
    model, loss_fn, batches, optimizer = classifier(optim.Adam)
    options = {"kind": "hessian", "parameters": ["0.bias", "0.weight"], "tol": 0.1}
    with pytest.raises(InputError, match=r"0\.weight is still indefinite.*gauss-newton") as caught:
        audit(model, loss_fn, batches, optimizer, **options)
    damping = float(str(caught.value).split("Use damping=")[1].split()[0])
    report = audit(model, loss_fn, batches, optimizer, damping=damping, **options)
    assert None in report["0.weight"].other_dampings.values()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: {"optimizer": optim.NAdam(model.parameters())}, "known optimisers.*a dict"),
        (lambda model: {"optimizer": optim.Adam(model.parameters())}, r"optimizer\.step\(\) first"),
        (lambda model: {"optimizer": optim.SGD(nn.Linear(1, 1).parameters())}, "does not hold"),
        (lambda model: {"optimizer": None}, "known optimisers"),
        (lambda model: {"batches": iter([])}, "no examples"),
        (lambda model: {"damping": 0, "parameters": ["2.bias"]}, "singular.*Use damping="),
        (lambda model: {"optimizer": {"0.wieght": 1}}, "not a parameter"),
        (lambda model: {"optimizer": {"0.weight": (np.eye(4), np.eye(3))}}, "order of its axes"),
        (lambda model: {"optimizer": {"0.weight": torch.ones(4, 3)}}, "parameter's shape"),
        (lambda model: {"optimizer": {"0.bias": torch.zeros(3)}}, "not positive definite"),
        (lambda model: {"optimizer": {"0.bias": "adam"}}, "not str"),
        (lambda model: {"model": model.requires_grad_(False)}, "every parameter is frozen"),
        (lambda model: {"model": nn.LazyLinear(5)}, "Run it on a batch"),
        (lambda model: {"loss_fn": nn.NLLLoss(), "seed": 2**70}, "linear.*give cross_entropy"),
        (lambda model: {"time_limit": 0}, "above 0"),
    ],
)
def test_bad_input_is_explained(change, message):
    names = ("model", "loss_fn", "batches", "optimizer")
    arguments = dict(zip(names, classifier(optim.Adam), strict=True))
    with pytest.raises(InputError, match=message):
        audit(**arguments | change(arguments["model"]))


def test_exports(tmp_path, rng):
    H = random_spd(rng, 6)
    report = audit(*quadratic(H, (2, 3)), {"weight": np.ones(6)}, damping=0.5)
    unbounded = replace(
        report[0].whole, optimizer=replace(report[0].whole.optimizer, upper=math.inf)
    )
    row = replace(report[0], name="<b>$\\bad$\x1b", whole=unbounded, active=unbounded)
    report = replace(report, rows=(*report.rows, row))

    report.to_json(tmp_path / "audit.json")
    data = json.loads((tmp_path / "audit.json").read_text())
    assert (data["version"], data["damping"], data["kind"]) == (1, 0.5, "gauss-newton")
    assert data["rows"][0]["whole"]["unpreconditioned"]["upper"] == pytest.approx(100.5 / 1.5, 1e-3)
    assert data["rows"][1]["active"]["optimizer"]["upper"] == "inf"
    assert "\x1b" not in str(report)
    assert "&lt;b&gt;" in report._repr_html_()
    (axes,) = report.plot(tmp_path / "audit.svg").axes
    assert report[0].whole.kronecker.upper in [x for line in axes.lines for x in line.get_xdata()]
    assert (tmp_path / "audit.svg").read_text().startswith("<?xml")


def test_squares_that_underflow_in_float16_leave_no_weight_idle():
    torch.manual_seed(0)
    model, loss_fn = nn.Linear(3, 1, bias=False).half(), nn.MSELoss()
    x, y = (torch.randn(8, 3) * torch.tensor([1, 1e-3, 0])).half(), torch.randn(8, 1).half()
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-4)
    loss_fn(model(x), y).backward()
    optimizer.step()
    assert optimizer.state[model.weight]["exp_avg_sq"][0, 1] == 0 != model.weight.grad[0, 1]
    assert audit(model, loss_fn, (x, y), optimizer)["weight"].idle.tolist() == [False, False, True]


def test_a_model_may_take_derivatives_of_its_own():
    class Force(nn.Linear):
        def forward(self, x):
            x = x.clone().requires_grad_()
            return torch.autograd.grad(super().forward(x**2).sum(), x, create_graph=True)[0]

    torch.manual_seed(0)
    model, x, loss_fn = Force(2, 1, bias=False).double(), torch.randn(8, 2).double(), nn.MSELoss()
    gains = audit(model, loss_fn, (x, x), torch.optim.SGD(model.parameters()))["weight"].gains
    assert gains.loss == pytest.approx(((2 * model.weight - 1) * x).square().mean().item())
    assert max(t.real_ten_steps for t in gains.trials.values()) == pytest.approx(gains.loss, 1e-4)
