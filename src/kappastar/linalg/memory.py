"""Refusing work that cannot fit, before any of it is done."""

from functools import cache

import psutil

from kappastar.errors import InputError

# Leaves room for the interpreter, the user's own data and the operating system.
_USABLE_FRACTION = 0.7


@cache
def memory_limit() -> float:
    """The most bytes that one job may plan to use. It depends on the machine, not on its load."""
    return _USABLE_FRACTION * psutil.virtual_memory().total


def require_memory(needed_bytes: float, job: str, remedy: str) -> None:
    if needed_bytes > memory_limit():
        raise InputError(
            f"{job} needs about {needed_bytes / 1e9:,.1f} GB of memory, more than the "
            f"{memory_limit() / 1e9:,.1f} GB that this machine can spare. {remedy}"
        )
