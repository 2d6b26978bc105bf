"""The controller of the example takes no more steps than its proved κ guarantees."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "embedded_control.py"


@pytest.fixture(scope="module")
def control():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def check(control, problems):
    best, choices = control.scalings(problems)
    assert best.status == "converged"
    taken = control.trial(problems, *choices["best"], control.random_states(problems[0], 10))
    for steps, kappa in zip(taken, best.kappas, strict=True):
        assert control.guaranteed_steps(kappa) / 10 < steps.max() <= control.guaranteed_steps(kappa)
    assert best.upper < min(max(choices[name][2]) for name in ("none", "Jacobi"))


def test_the_car_at_every_speed(control):
    check(control, [control.car(speed) for speed in control.SPEEDS])


def test_the_aircraft(control, shared):
    path = shared / "control" / "afti16.json"
    check(control, [control.from_file(path, [1e-4, 100, 1e-3, 100])])
