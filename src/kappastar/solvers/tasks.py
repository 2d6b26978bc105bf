"""A task is a generator that pauses now and then, so that its caller can keep to a time limit."""

from collections.abc import Generator
from typing import TypeVar

_Result = TypeVar("_Result")


def finished(task: Generator[object, None, _Result]) -> _Result:
    """The result of a task that is run without a pause."""
    while True:
        try:
            next(task)
        except StopIteration as stop:
            return stop.value
