"""A task is a generator that pauses now and then, so that its caller can keep to a time limit."""

from collections.abc import Iterator
from typing import TypeVar

from kappastar.linalg.threads import quiet_blas

_Result = TypeVar("_Result")


def on_numpy_threads(steps: Iterator[_Result]) -> Iterator[_Result]:
    """For a solver whose large products are NumPy's. Between its steps, nothing is restricted."""
    while True:
        with quiet_blas("scipy"):
            step = next(steps, None)
        if step is None:
            return
        yield step
