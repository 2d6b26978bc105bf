"""Audit Adam and Shampoo on scikit-learn's digits, and check that a smaller κ means fewer steps.

Needs kappastar[torch], scikit-learn and pytorch-optimizer. With a folder as its argument, it also
writes each audit there as JSON and as a plot. The data are from UCI (Alpaydin and Kaynak).
"""

import sys
from pathlib import Path

import numpy as np
import torch
from pytorch_optimizer import Shampoo
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import kappastar as ks
from kappastar.torch import audit, curvature, kfac_metrics

DAMPING = 1e-3
OPTIMISERS = {
    "adam": lambda weights: torch.optim.Adam(weights, lr=1e-2),
    "shampoo": lambda weights: Shampoo(weights, lr=0.3, matrix_eps=1e-4),
}

pixels, labels = load_digits(return_X_y=True)
images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
everything = [(images, labels)]
loss_fn = nn.CrossEntropyLoss()


def train(model, optimizer, epochs=10):
    loader = DataLoader(TensorDataset(images, labels), batch_size=64, shuffle=True)
    for _ in range(epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss_fn(model(inputs), targets).backward()
            optimizer.step()
    return (model(images).argmax(1) == labels).float().mean()


def audit_network(name, folder):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 8), nn.Tanh(), nn.Linear(8, 10))
    optimizer = OPTIMISERS[name](model.parameters())
    print(f"== {name}: {train(model, optimizer):.1%} of the training set right\n")
    report = audit(model, loss_fn, everything, optimizer, damping=DAMPING, tol=0.05)
    print(report, end="\n\n")
    if folder:
        report.to_json(folder / f"{name}.json")
        report.plot(folder / f"{name}.png")


def gradient_steps(H, metric, start, reduction=1e-6):
    """Steps of x ← x − ηG⁻¹Hx, at the best fixed η, until ½xᵀHx has fallen by this factor."""
    values = np.linalg.eigvalsh(metric.whiten(metric.whiten(H).T))
    rate, x, steps = 2 / (values[0] + values[-1]), start.copy(), 0
    goal = reduction * (start @ H @ start)
    while x @ (gradient := H @ x) > goal:
        x -= rate * metric.solve(gradient)
        steps += 1
    return values[-1] / values[0], steps


def race_on_the_quadratic():
    torch.manual_seed(0)
    model = nn.Linear(64, 10, bias=False)
    train(model, torch.optim.Adam(model.parameters(), lr=1e-2))
    H = curvature(model, loss_fn, everything, "weight", kind="hessian", damping=DAMPING)
    best = ks.best(H, "kron:10x64", tol=0.05)
    metrics = {
        "none": ks.best(H, "scalar").metric,
        "K-FAC": kfac_metrics(model, loss_fn, everything, damping=DAMPING)["weight"],
        "best Kronecker": best.metric,
    }
    print("== The quadratic model of softmax regression: gradient steps to gain six digits\n")
    start = np.random.default_rng(0).standard_normal(len(H))
    for name, metric in metrics.items():
        kappa, steps = gradient_steps(H, metric, start)
        print(f"{name:16}κ = {kappa:6.1f}{steps:8} steps")
    print(f"\nNo Kronecker metric has κ below {np.floor(10 * best.lower) / 10}.")


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else None
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    for name in OPTIMISERS:
        audit_network(name, folder)
    race_on_the_quadratic()
