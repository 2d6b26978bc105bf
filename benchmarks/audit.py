"""Time and peak memory of an audit of a whole network, and the brackets of its largest layer.

That is the 256 × 400 middle layer of a ReLU network, trained on scikit-learn's digits.
The goal is a minute and 4 GB, with a Kronecker metric far better than the identity and lower
bounds far above 1. On so few examples no diagonal metric gains much, as its lower bound shows.
"""

import argparse
import resource
import sys
import time

import torch
from pytorch_optimizer import Shampoo
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy

from kappastar.torch import audit

OPTIMISERS = {
    "adam": lambda weights: torch.optim.Adam(weights, lr=1e-3),
    "shampoo": lambda weights: Shampoo(
        weights, lr=0.05, matrix_eps=1e-4, preconditioning_compute_steps=5
    ),
}
STEPS, BATCH = 100, 64


def trained(optimiser, images, labels, shape=(256, 400)):
    rows, columns = shape
    hidden = nn.Linear(64, columns), nn.ReLU(), nn.Linear(columns, rows), nn.ReLU()
    model = nn.Sequential(*hidden, nn.Linear(rows, 10))
    optimizer = OPTIMISERS[optimiser](model.parameters())
    for _ in range(STEPS):
        chosen = torch.randint(len(labels), (BATCH,))
        optimizer.zero_grad()
        cross_entropy(model(images[chosen]), labels[chosen]).backward()
        optimizer.step()
    return model, optimizer


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="not used: scikit-learn brings the digits")
    parser.add_argument("--optimiser", "--only", choices=OPTIMISERS, default="adam")
    parser.add_argument("--examples", type=int, default=256)
    parser.add_argument("--time-limit", type=float, default=45.0)
    parser.add_argument("--no-proof", action="store_true", help="let the time limit cut anything")
    parser.add_argument("--quick", action="store_true", help="3,200 weights, for 5 seconds")
    options = parser.parse_args()
    shape, seconds = ((40, 80), 5.0) if options.quick else ((256, 400), options.time_limit)

    torch.manual_seed(0)
    pixels, labels = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
    model, optimizer = trained(options.optimiser, images, labels, shape)
    batches = [(images[: options.examples], labels[: options.examples])]
    others = [(images[-options.examples :], labels[-options.examples :])]
    settings = {"time_limit": seconds, "held_out": others, "prove": not options.no_proof}

    wall, cpu = time.perf_counter(), time.process_time()
    row = audit(model, cross_entropy, batches, optimizer, **settings)["2.weight"]
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu

    print("| Optimiser | Weights | Idle | Examples | Seconds | CPU seconds | Peak GB | Limit |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    print(
        f"| {options.optimiser} | {row.idle.size:,} | {row.idle.sum():,} | {options.examples} "
        f"| {wall:.1f} | {cpu:.1f} | {peak_gigabytes():.2f} | {row.verdict} |\n"
    )
    rounds = {"all weights": row.whole, "without idle": row.active}
    rounds |= {f"damping {value:g}": found for value, found in row.other_dampings.items()}
    print(f"| κ, estimated | {' | '.join(row.whole.brackets)} | verdict |\n{'|---' * 7}|")
    for name, found in rounds.items():
        cells = (f"{b.lower:.4g} to {b.upper:.4g}" for b in found.brackets.values())
        print(f"| {name} | {' | '.join(cells)} | {found.verdict} |")
    print("\n| Metric | Share, 1 step | Share, 10 steps | Real decrease |\n|---|--:|--:|--:|")
    for name, trial in row.gains.trials.items() if row.gains else ():
        print(f"| {name} | {trial.one_step:.1%} | {trial.ten_steps:.1%} | {trial.decrease:.3g} |")


if __name__ == "__main__":
    main()
