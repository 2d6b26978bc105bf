"""Audit Adam and Shampoo on scikit-learn's digits, and check that a smaller κ means fewer steps.

Needs kappastar[torch], scikit-learn and pytorch-optimizer. The data are from UCI (Alpaydin and
Kaynak).
"""

import argparse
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

loss_fn = nn.CrossEntropyLoss()


def digits(quick):
    pixels, labels = load_digits(return_X_y=True)
    pixels, labels = (pixels[:500, 32:40], labels[:500]) if quick else (pixels, labels)
    return torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)


def train(model, optimizer, images, labels, epochs=10):
    loader = DataLoader(TensorDataset(images, labels), batch_size=64, shuffle=True)
    for _ in range(epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss_fn(model(inputs), targets).backward()
            optimizer.step()
    return (model(images).argmax(1) == labels).float().mean()


def audit_network(name, images, labels, folder):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(images.shape[1], 8), nn.Tanh(), nn.Linear(8, 10))
    optimizer = OPTIMISERS[name](model.parameters())
    print(f"== {name}: {train(model, optimizer, images, labels):.1%} of the training set right\n")
    report = audit(model, loss_fn, [(images, labels)], optimizer, damping=DAMPING, tol=0.05)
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


def race_on_the_quadratic(images, labels):
    torch.manual_seed(0)
    pixels, everything = images.shape[1], [(images, labels)]
    model = nn.Linear(pixels, 10, bias=False)
    train(model, torch.optim.Adam(model.parameters(), lr=1e-2), images, labels)
    H = curvature(model, loss_fn, everything, "weight", kind="hessian", damping=DAMPING)
    best = ks.best(H, f"kron:10x{pixels}", tol=0.05)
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="for each audit's JSON and plot")
    parser.add_argument("--quick", action="store_true", help="one row of each of 500 images")
    options = parser.parse_args()
    if options.folder:
        options.folder.mkdir(parents=True, exist_ok=True)
    images, labels = digits(options.quick)
    for name in OPTIMISERS:
        audit_network(name, images, labels, options.folder)
    race_on_the_quadratic(images, labels)


if __name__ == "__main__":
    main()
