"""Curvature and K-FAC against PyTorch's own dense derivatives, and against closed forms."""

import copy
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.sparse.linalg import LinearOperator
from torch import nn
from torch.autograd.functional import hessian, jacobian
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from kappastar.errors import InputError
from kappastar.torch import curvature, kfac_metrics


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def network(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(4, 3), activation(), nn.Linear(3, 5)).double()


def data(count=11):
    return torch.randn(count, 4, dtype=torch.float64), torch.randint(5, (count,))


def as_function(model, names, x):
    """The outputs as a function of the named parameters' flat vector, and that vector."""
    parameters = [model.get_parameter(name) for name in names]

    def outputs(vector):
        pieces = vector.split([p.numel() for p in parameters])
        values = {n: v.view(p.shape) for n, v, p in zip(names, pieces, parameters, strict=True)}
        return torch.func.functional_call(model, values, (x,))

    return outputs, torch.cat([p.detach().ravel() for p in parameters])


def true_hessian(model, names, x, y, loss_fn=cross_entropy):
    outputs, point = as_function(model, names, x)
    return hessian(lambda vector: loss_fn(outputs(vector), y), point).numpy()


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-12 * abs(expected).max())


NAMES = ["2.bias", "0.weight", "2.weight"]


def test_the_hessian_of_several_parameters_over_unequal_batches():
    model, (x, y) = network(), data()
    loader = DataLoader(TensorDataset(x, y), batch_size=4, shuffle=True)
    H = curvature(model, cross_entropy, loader, NAMES, kind="hessian", damping=0.25)
    assert_close(H, true_hessian(model, NAMES, x, y) + 0.25 * np.eye(32))


@pytest.mark.parametrize("name", ["0.weight", "0.bias", "2.weight"])
def test_gauss_newton_is_the_hessian_of_one_layer_of_a_relu_network(name):
    model, (x, y) = network(nn.ReLU), data()
    H = curvature(model, cross_entropy, (x, y), model.get_parameter(name), damping=0)
    assert_close(H, true_hessian(model, [name], x, y))


def test_gauss_newton_where_it_is_not_the_hessian():
    model, (x, y) = network(), data()
    outputs, point = as_function(model, NAMES, x)
    J = jacobian(outputs, point).reshape(55, -1)
    middle = hessian(lambda z: cross_entropy(z, y), outputs(point)).reshape(55, 55)
    H = curvature(model, cross_entropy, [(x, y)], NAMES, damping=0)
    assert_close(H, (J.T @ middle @ J).numpy())
    assert abs(H - true_hessian(model, NAMES, x, y)).max() > 1e-3


def test_the_empirical_fisher_is_the_mean_outer_product_of_gradients():
    model, (x, y) = network(), data()
    outputs, point = as_function(model, NAMES, x)
    gradients = jacobian(lambda v: cross_entropy(outputs(v), y, reduction="none"), point).numpy()
    batches = [(x[:3], y[:3]), (x[3:], y[3:])]
    H = curvature(model, cross_entropy, batches, NAMES, kind="empirical-fisher", damping=0)
    assert_close(H, gradients.T @ gradients / 11)


@pytest.mark.parametrize("kind", ["gauss-newton", "hessian", "empirical-fisher"])
def test_the_operator_is_the_matrix_and_outlives_the_weights(kind, rng):
    model, batch = network(), data()
    H = curvature(model, cross_entropy, batch, NAMES, kind=kind)
    with torch.inference_mode():
        operator = curvature(model, cross_entropy, batch, NAMES, kind=kind, dense=False)
    nn.init.zeros_(model[2].weight)
    X = rng.standard_normal((32, 3))
    assert isinstance(operator, LinearOperator)
    assert_close(operator @ X, H @ X)
    with torch.inference_mode():
        assert_close(operator.T @ X[:, 0], H @ X[:, 0])


class Language(nn.Module):
    """An embedding tied to the output layer, with attention, recurrence and normalisation."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.block = nn.TransformerEncoderLayer(4, 2, 3, batch_first=True)
        self.memory = nn.LSTM(4, 4, batch_first=True)
        self.head = nn.Linear(4, 5)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.memory(self.block(self.embed(tokens)))[0][:, -1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tied_weights_attention_and_dropout_in_low_precision(dtype):
    model, x, y = Language().to(dtype), torch.randint(5, (6, 3)), torch.randint(5, (6,))
    reference = copy.deepcopy(model).double().eval()
    model.embed.sparse = True
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        expected = true_hessian(reference, ["embed.weight"], x, y)
    H = curvature(model, cross_entropy, (x, y), "head.weight", kind="hessian", damping=0)
    assert_close(H, expected)


def test_convolution_and_batch_normalisation_use_the_running_statistics():
    layers = nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 5))
    x, y = torch.randn(6, 2, 5, 5), torch.randint(5, (6,))
    model(x)
    expected = true_hessian(copy.deepcopy(model).double().eval(), ["0.weight"], x.double(), y)
    assert_close(curvature(model, cross_entropy, (x, y), "0.weight", damping=0), expected)


def test_a_layer_that_is_listed_twice_keeps_its_own_weights():
    layer, last, (x, y) = nn.Linear(4, 4), nn.Linear(4, 4), data()
    last.weight, y = layer.weight, y % 4
    model, own = nn.Sequential(layer, nn.Tanh(), layer, last), list(layer.parameters())
    apart = nn.Sequential(*map(copy.deepcopy, model)).double()
    apart[2].weight = apart[3].weight = apart[0].weight
    batches = [(x[:4], y[:4]), (x[4:], y[4:])]
    H = curvature(model, cross_entropy, batches, "0.weight", kind="hessian", damping=0)
    assert all(now is before for now, before in zip(layer.parameters(), own, strict=True))
    assert_close(H, true_hessian(apart, ["0.weight"], x, y))


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_checkpoint_is_not_run_again_with_dropout(dtype):
    plain, (x, y) = network().to(dtype), data()
    model = Checkpointed(*plain, nn.Dropout())
    H = curvature(model, cross_entropy, (x, y), NAMES, kind="hessian", damping=0)
    assert_close(H, true_hessian(plain.double(), NAMES, x, y))


@pytest.mark.skipif(not hasattr(torch.compiler, "set_stance"), reason="needs PyTorch 2.6")
def test_a_compiled_model_is_run_as_written():
    model, (x, y) = network(), data()
    compiled = torch.compile(model, backend="aot_eager")
    H = curvature(compiled, cross_entropy, (x, y), model[2].bias, damping=0)
    assert_close(H, true_hessian(model, ["2.bias"], x, y))


@pytest.mark.parametrize("kind", ["gauss-newton", "hessian"])
def test_a_loss_without_a_second_derivative_gets_the_remedy_that_works(kind):
    model, (x, y), loss_fn = network(), data(), nn.MultiMarginLoss()
    with pytest.raises(InputError, match=r"loss has no second derivative.*empirical-fisher"):
        curvature(model, loss_fn, (x, y), "2.bias", kind=kind)
    slopes = len(x) * jacobian(lambda z: loss_fn(z, y), model(x)).numpy()
    H = curvature(model, loss_fn, (x, y), "2.bias", kind="empirical-fisher", damping=0)
    assert_close(H, slopes.T @ slopes / len(x))


def test_casts_plain_tensors_and_several_inputs_and_outputs():
    class Awkward(nn.Linear):
        gain = torch.full((2,), 3.0)

        def forward(self, left, right):
            z = super().forward((left + right + torch.zeros(3)).float()).to(torch.float32)
            return {"first": z, "second": z * self.gain, "label": "text"}

    def loss_fn(outputs, _):
        return (outputs["first"].square() + outputs["second"].square()).sum(1).mean() / 2

    x = torch.randn(7, 3, dtype=torch.float64)
    expected = np.kron(10 * np.eye(2), (4 * x.T @ x / 7).numpy())
    for inputs in ((x, x), {"left": x, "right": x}):
        assert_close(
            curvature(Awkward(3, 2), loss_fn, [(inputs, None)], "weight", damping=0), expected
        )


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_penalty_inside_the_loss_is_part_of_the_hessian(is_listed):
    model, batch = network(), data()
    listed = list(model.parameters())

    def penalised(outputs, targets):
        bias = listed[-1] if is_listed else model[2].bias
        return cross_entropy(outputs, targets) + bias.square().sum()

    H = curvature(model, penalised, batch, "2.bias", kind="hessian", damping=0)
    assert_close(H, curvature(model, cross_entropy, batch, "2.bias", damping=2))


def test_a_parameter_that_the_loss_ignores_has_only_the_damping():
    model = network()
    model.spare = nn.Parameter(torch.ones(3))
    for kind in ("gauss-newton", "hessian", "empirical-fisher"):
        assert_close(curvature(model, cross_entropy, data(), "spare", kind=kind), 1e-3 * np.eye(3))


def test_kfac_is_exact_for_a_deep_linear_network():
    model, x, y = network(nn.Identity), data()[0], torch.randn(11, 5, dtype=torch.float64)
    metrics = kfac_metrics(model, mse_loss, [(x[:4], y[:4]), (x[4:], y[4:])], damping=0)
    assert list(metrics) == ["0.weight", "2.weight"]
    for name, metric in metrics.items():
        assert_close(metric.toarray(), true_hessian(model, [name], x, y, mse_loss))


def test_kfac_factors_of_softmax_regression():
    model, (x, y) = nn.Linear(4, 5, bias=False).double(), data()
    p = model(x).softmax(1).detach().numpy()
    B, A = np.diag(p.mean(0)) - p.T @ p / 11, (x.T @ x / 11).numpy()
    balance = np.sqrt((np.trace(A) / 4) / (np.trace(B) / 5))
    expected = np.kron(B + 0.1 / balance * np.eye(5), A + 0.1 * balance * np.eye(4))
    assert_close(
        kfac_metrics(model, cross_entropy, (x, y), damping=0.01)["weight"].toarray(), expected
    )
    assert not model._forward_hooks


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batches": []}, "no examples"),
        ({"batches": [(torch.ones(0, 4), torch.ones(0))]}, "no examples"),
        ({"batches": [torch.ones(2, 4)] * 3}, "must be a pair"),
        ({"batches": [(np.ones((2, 4)), np.ones(2))]}, "as_tensor"),
        ({"batches": itertools.repeat((torch.ones(1, 4), None))}, "islice"),
        ({"batches": (torch.full((2, 4), torch.nan), torch.tensor([0, 1]))}, "NaN"),
        ({"loss_fn": nn.CrossEntropyLoss(reduction="none")}, "one number"),
        ({"parameters": "1.weight"}, "which has 0.weight, 0.bias"),
        ({"parameters": []}, "one or more"),
        ({"kind": "fisher"}, "empirical-fisher"),
        ({"damping": -1}, "at least 0"),
    ],
)
def test_bad_input_is_explained(change, message):
    arguments = {"loss_fn": cross_entropy, "batches": data(), "parameters": "0.bias"} | change
    with pytest.raises(InputError, match=message):
        curvature(network(), **arguments)


@pytest.mark.parametrize("hide", [torch.autograd.function.once_differentiable, torch.no_grad()])
def test_a_backward_pass_that_autograd_cannot_see_into_is_refused(hide):
    class Opaque(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(hide(lambda ctx, slope: 2 * slope))

    model = network()
    model[1].register_forward_hook(lambda module, args, output: output + Opaque.apply(output))
    with pytest.raises(InputError, match="only the layers after it"):
        curvature(model, cross_entropy, data(), "0.bias")
    assert curvature(model, cross_entropy, data(), "2.bias").shape == (5, 5)


class Classifier(nn.Linear):
    """Like a Hugging Face model: it takes labels, and returns its loss and a cache."""

    def forward(self, features, labels=None):
        logits = super().forward(features)
        loss = None if labels is None else cross_entropy(logits, labels)
        return SimpleNamespace(loss=loss, logits=logits, cache=SimpleNamespace(keys=logits * 2))


def test_a_dict_batch_with_labels():
    model, plain, (x, y) = Classifier(4, 5).double(), nn.Linear(4, 5).double(), data()
    plain.load_state_dict(model.state_dict())
    expected = true_hessian(plain, ["weight"], x, y)
    batch = {"features": x, "labels": y}
    for arguments, kind in (
        ((model, lambda out, labels: cross_entropy(out.logits, labels), [batch]), "gauss-newton"),
        ((model, lambda out, _: out.loss, batch), "hessian"),
        ((plain, cross_entropy, [{"input": x, "labels": y}]), "gauss-newton"),
    ):
        assert_close(curvature(*arguments, "weight", kind=kind, damping=0), expected)


@pytest.mark.parametrize("kind", ["gauss-newton", "empirical-fisher"])
def test_the_models_own_loss_gets_the_remedy_that_works(kind):
    x, y = data()
    for batch in ({"features": x, "labels": y}, (x, y)):
        with pytest.raises(InputError, match=r"outputs\.loss.*cross_entropy\(outputs\.logits"):
            curvature(Classifier(4, 5), lambda out, _: out.loss, [batch], "weight", kind=kind)


class Attending(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.attention = nn.MultiheadAttention(4, 1, batch_first=True, **options)

    def forward(self, x):
        memory = x[..., : self.attention.kdim]
        return self.attention(x, memory, memory)[0].mean(1)


class SpeltOut(nn.Module):
    """The same attention, from linear layers."""

    def __init__(self, attention):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(1, 1, bias=False) for _ in range(4))
        self.q.weight, self.k.weight = attention.q_proj_weight, attention.k_proj_weight
        self.v.weight, self.out.weight = attention.v_proj_weight, attention.out_proj.weight

    def forward(self, x):
        scores = self.q(x) @ self.k(x[..., :3]).mT / 2
        return self.out(scores.softmax(2) @ self.v(x[..., :3])).mean(1)


def test_kfac_of_attention_is_that_of_its_linear_layers():
    model, batch = Attending(kdim=3, vdim=3, bias=False), (torch.randn(9, 5, 4), data(9)[1] % 4)
    metrics = kfac_metrics(model, cross_entropy, batch)
    expected = kfac_metrics(SpeltOut(model.attention), cross_entropy, batch)
    assert len(metrics) == 4
    for name, other in (("q_proj_weight", "q"), ("v_proj_weight", "v"), ("out_proj.weight", "out")):
        assert_close(metrics[f"attention.{name}"].toarray(), expected[f"{other}.weight"].toarray())


def test_kfac_sees_the_curvature_of_attentions_keys():
    model, batch = Attending(), (torch.randn(400, 3, 4), torch.randint(4, (400,)))
    name = "attention.in_proj_weight"
    G = kfac_metrics(model, cross_entropy, batch, damping=1e-12)[name].toarray()
    H = curvature(model, cross_entropy, batch, name, damping=0)
    query, key, value = np.diag(G).reshape(3, -1).sum(1) / np.diag(H).reshape(3, -1).sum(1)
    assert 1 / 3 < min(query, key, value) <= max(query, key, value) < 3


def test_kfac_is_the_same_whether_examples_or_positions_come_first():
    class Encoder(nn.Module):
        def __init__(self, batch_first):
            super().__init__()
            torch.manual_seed(0)
            self.layer = nn.TransformerEncoderLayer(4, 2, 6, batch_first=batch_first)
            self.positions = int(batch_first)

        def forward(self, x):
            return self.layer(x.movedim(1, self.positions)).mean(self.positions)

    batches = [(torch.randn(size, 5, 4), torch.randint(4, (size,))) for size in (9, 7)]
    expected, found = (kfac_metrics(Encoder(first), cross_entropy, batches) for first in (1, 0))
    for name, metric in found.items():
        assert_close(metric.toarray(), expected[name].toarray())


def test_a_seed_may_be_one_of_numpys_integers():
    arguments = network(), cross_entropy, data(), "0.bias"
    assert np.array_equal(curvature(*arguments, seed=np.int64(3)), curvature(*arguments, seed=3))
