"""Does an audit predict training? Rank correlations with the real loss after twenty steps.

Each case is one layer at one checkpoint. Under each metric that the audit tried, that layer alone
takes twenty real steps, at the best fixed learning rate from a grid of powers of 2:

- "same": full steps on the audited examples, with the loss read on them;
- "fresh": steps on minibatches of the training set, with the loss read on a test set that the
  audit has not seen.

The data are scikit-learn's, but for the transformer. That is all-MiniLM-L6-v2, from the Hugging
Face hub, learning which of four packages of Python's library a line of a docstring comes from.
"""

import argparse
import ast
import copy
import itertools
import sysconfig
from pathlib import Path

import numpy as np
import torch
from pytorch_optimizer import SOAP, Shampoo
from scipy.stats import spearmanr
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

import kappastar as ks
from kappastar.torch import audit, curvature

STEPS, MINIBATCH, AUDITED = 20, 64, 512
PACKAGES = ("asyncio", "email", "tkinter", "logging")
OPTIMISERS = {
    "Adam": lambda weights: torch.optim.Adam(weights, lr=3e-3),
    "slow Adam": lambda weights: torch.optim.Adam(weights, lr=1e-4),
    "Shampoo": lambda weights: Shampoo(weights, lr=0.1, matrix_eps=1e-4),
    "SOAP": lambda weights: SOAP(weights, lr=3e-3),
    "Muon": lambda weights: torch.optim.Muon([w for w in weights if w.ndim == 2], lr=1e-2),
}
PREDICTORS = ("κ", "1 step", "10 steps", "held out")


def digits():
    pixels, labels = load_digits(return_X_y=True)
    return torch.tensor(pixels / 16), torch.tensor(labels)


def network(inputs, hidden, outputs, activation=nn.Tanh):
    return nn.Sequential(nn.Linear(inputs, hidden), activation(), nn.Linear(hidden, outputs))


def softmax():
    return nn.Sequential(nn.Linear(64, 10)), cross_entropy, *digits()


def perceptron():
    return network(64, 12, 10), cross_entropy, *digits()


def convolutional():
    first = nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 4, 3), nn.ReLU()
    second = nn.Conv2d(4, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(96, 10)
    return nn.Sequential(*first, *second), cross_entropy, *digits()


def cancer():
    x, y = load_breast_cancer(return_X_y=True)
    return network(30, 8, 2), cross_entropy, torch.tensor(x / x.max(0)), torch.tensor(y)


def diabetes():
    x, y = load_diabetes(return_X_y=True, scaled=False)
    x, y = torch.tensor(x / x.max(0)), torch.tensor((y - y.mean()) / y.std())[:, None]
    return network(10, 16, 1, nn.ReLU), mse_loss, x, y


def docstring_lines(package, count=400):
    files = sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
    nodes = (node for file in files for node in ast.walk(ast.parse(file.read_bytes())))
    texts = (ast.get_docstring(n) or "" for n in nodes if isinstance(n, ast.FunctionDef))
    lines = {line.strip() for text in texts for line in text.splitlines() if len(line.split()) > 5}
    return list(np.random.default_rng(0).permutation(sorted(lines))[:count])


class LastBlock(nn.Module):
    """An encoder after its last attention, at the first token, with a new classifier."""

    def __init__(self, block, classes):
        super().__init__()
        self.projection, self.widen, self.narrow = (
            block.attention.output,
            block.intermediate,
            block.output,
        )
        self.head = nn.Linear(self.projection.dense.out_features, classes)

    def forward(self, attended_and_residual):
        hidden = self.projection(*attended_and_residual.unbind(1))
        return self.head(self.narrow(self.widen(hidden), hidden))


def transformer():
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    encoder, tokenizer = AutoModel.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)
    groups = [docstring_lines(package) for package in PACKAGES]
    lines = [str(line) for group in groups for line in group]
    block, inputs = encoder.encoder.layer[-1], []
    hook = block.attention.output.register_forward_pre_hook(
        lambda _, pair: inputs.append(torch.stack([x[:, 0] for x in pair], 1))
    )
    with hook, torch.no_grad():
        for first in range(0, len(lines), MINIBATCH):
            chosen = lines[first : first + MINIBATCH]
            options = {"padding": True, "truncation": True, "max_length": 16}
            encoder(**tokenizer(chosen, return_tensors="pt", **options))
    labels = torch.tensor([label for label, group in enumerate(groups) for _ in group])
    return LastBlock(block, len(PACKAGES)), cross_entropy, torch.cat(inputs).double(), labels


# The task, the optimiser, its steps so far, and the layer.
CASES = [
    (softmax, "Adam", 30, "0.weight"),
    (softmax, "Adam", 500, "0.weight"),
    (perceptron, "Adam", 30, "0.weight"),
    (perceptron, "Adam", 30, "2.weight"),
    (perceptron, "Adam", 500, "0.weight"),
    (perceptron, "Adam", 500, "2.weight"),
    (perceptron, "Shampoo", 100, "0.weight"),
    (perceptron, "SOAP", 100, "2.weight"),
    (perceptron, "Muon", 100, "0.weight"),
    (convolutional, "Adam", 50, "1.weight"),
    (convolutional, "Adam", 50, "3.weight"),
    (convolutional, "Adam", 300, "3.weight"),
    (cancer, "Adam", 50, "0.weight"),
    (diabetes, "Adam", 50, "0.weight"),
    (transformer, "slow Adam", 20, "projection.dense.weight"),
]


def minibatches(x, y, count, seed):
    generator = torch.Generator().manual_seed(seed)
    return [(x[i], y[i]) for i in torch.randint(len(y), (count, MINIBATCH), generator=generator)]


def loss_after(model, loss_fn, name, solve, rate, batches, test):
    weight = model.get_parameter(name)
    start = weight.detach().clone()
    for x, y in batches:
        (gradient,) = torch.autograd.grad(loss_fn(model(x), y), weight)
        weight.data -= rate * torch.from_numpy(solve(gradient.numpy().ravel())).view_as(weight)
    loss = loss_fn(model(test[0]), test[1]).item()
    weight.data = start
    return loss if np.isfinite(loss) else np.inf


def tuned(loss_at, largest):
    """Halve the rate until, below the starting loss, that has made things worse twice."""
    start, losses = loss_at(0.0), []
    for halvings in range(16):
        losses.append(loss_at(largest / 2**halvings))
        if min(losses) < start and np.argmin(losses) < len(losses) - 2:
            break
    return min(start, *losses)


def measure(task, optimiser, steps, name, seed, seconds):
    """For each distinct metric its predictors and real losses, and the audit's row."""
    torch.manual_seed(seed)
    model, loss_fn, x, y = task()
    model = model.double().eval()
    train, held_out, test = (
        (x[i], y[i])
        for i in torch.randperm(len(y)).tensor_split([len(y) * 3 // 5, len(y) * 4 // 5])
    )
    optimizer = OPTIMISERS[optimiser](list(model.parameters()))
    for inputs, targets in minibatches(*train, steps, seed):
        model.zero_grad()
        loss_fn(model(inputs), targets).backward()
        optimizer.step()
    is_large = task is transformer
    audited = tuple(part[: AUDITED // 4 if is_large else AUDITED] for part in train)
    options = {"held_out": [held_out], "tol": 0.05, "time_limit": seconds * (12 if is_large else 1)}
    (row,) = audit(model, loss_fn, [audited], optimizer, parameters=[name], prove=False, **options)

    H, active = curvature(model, loss_fn, [audited], name), ~row.idle
    model = copy.deepcopy(model).requires_grad_(False)
    weight = model.get_parameter(name).requires_grad_()
    (gradient,) = torch.autograd.grad(loss_fn(model(audited[0]), audited[1]), weight)
    gradient = gradient.numpy().ravel()
    regimes = ([audited] * STEPS, audited), (minibatches(*train, STEPS, seed + 1), test)
    found = {}
    for key, trial in row.gains.trials.items():
        if any(row.gains.trials[other].metric is trial.metric for other in found):
            continue

        def solve(g, metric=trial.metric):
            return active * metric.solve(active * g)

        direction = solve(gradient)
        exact = gradient @ direction / (direction @ (H @ direction))
        losses = [
            tuned(
                lambda rate, r=regime: loss_after(model, loss_fn, name, solve, rate, *r), 4 * exact
            )
            for regime in regimes
        ]
        bracket = row.active.brackets.get(key) or ks.condition(
            H, trial.metric, tol=0.05, time_limit=seconds, prove=False
        )
        # Each bracket's end that belongs to the metric, and not to a bound on it.
        kappa = bracket.upper if key in ("own", "diagonal", "kronecker") else bracket.lower
        found[key] = [kappa, -trial.one_step, -trial.ten_steps, -trial.decrease, *losses]
    return found, row


def correlations(found):
    """For each regime and predictor. Positive means that it ranks the metrics rightly."""
    columns = np.array(list(found.values())).T
    pairs = itertools.product(columns[-2:], columns[:-2])
    return [spearmanr(a, b).statistic if np.ptp(a) and np.ptp(b) else 0.0 for a, b in pairs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="the cases whose line holds this text")
    parser.add_argument("--quick", action="store_true", help="two small cases")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=4.0, help="for the audit of a small layer")
    options = parser.parse_args()

    columns = [f"{regime}: {name}" for regime in ("same", "fresh") for name in PREDICTORS]
    print(f"| Case | {' | '.join(columns)} | Advice | To gain | Gained, fresh |")
    print(f"|---{'|--:' * len(columns)}|---|--:|--:|")
    table, gains = [], []
    for task, optimiser, steps, name in CASES[-3:-1] if options.quick else CASES:
        label = f"{task.__name__}, {name}, {optimiser} step {steps}"
        if options.only and options.only not in label:
            continue
        found, row = measure(task, optimiser, steps, name, options.seed, options.seconds)
        table.append(correlations(found))
        fresh = {key: values[-1] for key, values in found.items()}
        by_kappa = min(found, key=lambda key: found[key][0])
        present = fresh["optimizer"]
        reached = fresh[row.gains.choice], fresh[by_kappa], min(fresh.values())
        promised = found["optimizer"][0] / found[by_kappa][0]
        gains.append([row.gains.to_gain, promised, *(present - loss for loss in reached)])
        cells = " | ".join(f"{value:.2f}" for value in table[-1])
        advice = f"{row.gains.choice} | {gains[-1][0]:.2g} | {gains[-1][2]:.2g}"
        print(f"| {label} | {cells} | {advice} |", flush=True)
    for name, summary in (("Mean", np.mean), ("Least", np.min)):
        print(f"| {name} | {' | '.join(f'{v:.2f}' for v in summary(table, axis=0))} | | | |")

    to_gain, promised, advised, least_kappa, most = np.transpose(gains)
    print(
        f"\nOf the fresh gain over the optimiser's metric that hindsight allows, the advice takes "
        f"{advised.sum() / most.sum():.0%} and the least κ {least_kappa.sum() / most.sum():.0%}. "
        f"The advice loses in {(advised < 0).sum()} of {len(most)} cases, and the least κ in "
        f"{(least_kappa < 0).sum()}."
    )
    if len(most) > 2:
        print(
            f"Across cases that gain has correlation {spearmanr(to_gain, most).statistic:.2f} "
            f"with `to_gain`, and {spearmanr(promised, most).statistic:.2f} with the ratio of κ."
        )


if __name__ == "__main__":
    main()
