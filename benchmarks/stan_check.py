"""Checks against a real CmdStan that an exported metric is loaded, kept and in the right order.

It needs CmdStanPy 2 and CmdStan, and compiles one small model without optimisation, in the folder
that you name or a temporary one. The posterior is Gaussian, with scales and correlations that make
any mistake in the order cost many steps.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from cmdstanpy import CmdStanModel

import kappastar as ks
from kappastar.errors import InputError

MODEL = """
parameters { matrix[2, 3] m; array[2] vector[3] a; vector[11] z; }
model {
  for (i in 1:2) for (j in 1:3) {
    m[i, j] ~ normal(10 * z[1], 0.1 * 3 ^ (3 * i + j - 4));
    a[i, j] ~ normal(0, 0.1 * 3 ^ (3 * i + j - 4));
  }
  z[1] ~ std_normal();
  for (k in 2:11) z[k] ~ normal(0, 2 ^ (k - 6));
}
"""


def steps(fit):
    return fit.method_variables()["n_leapfrog__"].mean()


def main(folder):
    source = folder / "check.stan"
    if not source.exists() or source.read_text() != MODEL:
        source.write_text(MODEL)
    model = CmdStanModel(stan_file=source, cpp_options={"O": 0})
    run = {"chains": 1, "seed": 1, "iter_warmup": 300, "show_progress": False}
    pilot = model.sample(save_diagnostics=True, iter_sampling=600, **run)
    print(f"Stan's own diagonal metric: {steps(pilot):.1f} steps a draw")

    diagnostic = ks.compare_draws(ks.io.read_draws(pilot.diagnostic_files))
    usual = ks.compare_draws(ks.io.read_draws(pilot.csv_files), "full")
    sites = ks.compare_draws(dict(sorted(pilot.stan_variables().items())), "full")
    diagnostic.save_inv_metric(folder / "metric.json")
    exports = {
        "diagnostic file": diagnostic.for_cmdstanpy(),
        "saved JSON": diagnostic.for_cmdstanpy() | {"inv_metric": str(folder / "metric.json")},
        "usual CSV": usual.for_cmdstanpy(arrays=["a"]),
        "dict of sites": sites.for_cmdstanpy(["m", "a", "z"], arrays=["a"]),
    }
    for origin, keywords in exports.items():
        fit = model.sample(iter_sampling=300, **run, **keywords)
        given = exports["diagnostic file" if origin == "saved JSON" else origin]["inv_metric"]
        print(f"From the {origin}: {steps(fit):.1f} steps a draw")
        assert np.allclose(fit.inv_metric[0], given, rtol=1e-4), "Stan changed the metric"
        assert steps(fit) < steps(pilot) / 5, "the metric did not help"

    approximation = model.variational(seed=1, iter=200, require_converged=False)
    for other in model.optimize(seed=1, require_converged=False), approximation:
        try:
            ks.io.read_draws(other.csv_file)
        except InputError as error:
            print("Refused:", str(error).partition(": ")[2])
        else:
            raise AssertionError("output that is no sample was read")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
