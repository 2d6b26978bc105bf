"""What comes of following an audit's advice in a plain training loop?

After the audit, training goes on from minibatches, with the first optimiser for every parameter but
the audited one. That one is stepped in turn by:

- "kept": the first optimiser still, at the best of five learning rates for that parameter;
- "frozen": the advised metric, by `trial.step`, with nothing tuned;
- "named": the first optimiser that the audit names, at the best of five learning rates.

The table has the loss on a test set, after 10 and after 100 steps. Rates are chosen by the latter.
"""

import argparse
import copy
import math
import pkgutil
import warnings

import numpy as np
import torch
from audit_prediction import AUDITED, CASES, OPTIMISERS, minibatches

from kappastar.torch import audit

EARLY, LATE = 10, 100
RATES = (3e-3, 1e-2, 3e-2, 1e-1, 3e-1)
# SGD's and AdaHessian's steps do not have the unit length of the others'.
LARGER_RATES = {"SGD": 30, "AdaHessian": 10}


class Frozen:
    def __init__(self, weight, trial):
        self.weight, self.trial = weight, trial

    def step(self):
        self.weight.data -= self.trial.step(self.weight.grad)


def train(model, loss_fn, optimizers, batches):
    needs_graph = any(type(optimizer).__name__ == "AdaHessian" for optimizer in optimizers)
    for x, y in batches:
        model.zero_grad()
        loss_fn(model(x), y).backward(create_graph=needs_graph)
        for optimizer in optimizers:
            optimizer.step()


def follow(task, optimiser, steps, name, seed):
    """The audit's gains, and the early and late test loss for each way to go on."""
    torch.manual_seed(seed)
    model, loss_fn, x, y = task()
    model = model.double()
    parts = torch.randperm(len(y)).tensor_split([len(y) * 3 // 5, len(y) * 4 // 5])
    data, held_out, test = ((x[i], y[i]) for i in parts)
    others = [weight for other, weight in model.named_parameters() if other != name]
    own, rest = OPTIMISERS[optimiser]([model.get_parameter(name)]), OPTIMISERS["Adam"](others)
    train(model, loss_fn, [own, rest], minibatches(*data, steps, seed))
    audited, options = tuple(part[:AUDITED] for part in data), {"tol": 0.3, "time_limit": None}
    (row,) = audit(
        model, loss_fn, [audited], own, parameters=[name], held_out=[held_out], **options
    )
    gains, batches = row.gains, minibatches(*data, LATE, seed + 1)

    def losses(make):
        net, rest_of_net = copy.deepcopy((model, rest))
        optimizers, found = [make(net.get_parameter(name)), rest_of_net], []
        for stretch in (batches[:EARLY], batches[EARLY:]):
            train(net, loss_fn, optimizers, stretch)
            found.append(np.nan_to_num(loss_fn(net(test[0]), test[1]).item(), nan=math.inf))
        return found

    def kept_at(factor):
        def make(weight):
            kept = OPTIMISERS[optimiser]([weight])
            kept.load_state_dict(copy.deepcopy(own.state_dict()))
            kept.param_groups[0]["lr"] *= factor
            return kept

        return losses(make)

    def named_at(rate):
        kind = pkgutil.resolve_name(gains.optimizers[0])
        return losses(lambda weight: kind([weight], rate * LARGER_RATES.get(kind.__name__, 1)))

    if gains.advice == "keep":
        return gains, None
    kept = min((kept_at(rate / RATES[0]) for rate in RATES), key=lambda pair: pair[1])
    frozen = losses(lambda weight: Frozen(weight, gains.trials[gains.choice]))
    return gains, [kept, frozen, min(map(named_at, RATES), key=lambda pair: pair[1])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7, 8])
    seeds = parser.parse_args().seeds
    warnings.filterwarnings("ignore", "Using backward.. with create_graph")
    print("| Case | Seed | Advice | Step | Named | Kept | Frozen | Named |\n" + "|---" * 8 + "|")
    table = []
    for task, optimiser, steps, name in CASES[:-1]:
        for seed in seeds:
            gains, found = follow(task, optimiser, steps, name, seed)
            if found:
                table.append(found)
                cells = " | ".join(f"{early:.3g}, {late:.3g}" for early, late in found)
                print(
                    f"| {task.__name__}, {name}, {optimiser} step {steps} | {seed} | {gains.choice}"
                    f" | {gains.trials[gains.choice].step_size:.2g} | {gains.optimizers[0]}"
                    f" | {cells} |",
                    flush=True,
                )
    kept, *changed = np.transpose(table, (1, 2, 0))
    for label, found in zip(("Frozen", "Named"), changed, strict=True):
        for steps, ratios in zip((EARLY, LATE), found / kept, strict=True):
            print(
                f"{label}, after {steps} steps: {np.median(ratios):.2f} of the kept loss "
                f"in the median, and {ratios.max():.2f} at worst. It is lower by a tenth in "
                f"{(ratios < 0.9).sum()} runs of {len(ratios)}."
            )


if __name__ == "__main__":
    main()
