"""The memory and the cores that this process may use.

Docker, Kubernetes and Slurm set their limits by control groups, which the machine's own totals do
not show. Nothing here imports NumPy, so that its threads can be counted before they start.
"""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def allotted_bytes() -> float:
    import psutil

    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    limits = (n for group in _groups("memory") for name in names for n in _numbers(group / name))
    left = []
    if hasattr(process := psutil.Process(), "rlimit"):  # `ulimit -v` and `ulimit -d`
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                # These count the address space of libraries and stacks too.
                left.append(max(limit - taken, 0))
    return min([psutil.virtual_memory().total, *limits, *left])


@cache
def allotted_cores() -> int:
    """The cores that it may run on, or fewer if a quota of processor time would idle some."""
    cores = visible_cores()
    for group in _groups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match [number for name in names for number in _numbers(group / name)]:
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
    return cores


def visible_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, in versions 1 and 2."""
    for line in _text(_MEMBERSHIPS).splitlines():
        _, controllers, place = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(place.lstrip("/"))
            yield from (_MOUNT / controllers / above for above in (group, *group.parents))


def _numbers(file: Path) -> list[int]:
    """No limit is written as `max` or as -1."""
    return [int(word) for word in _text(file).split() if word.isdecimal() and int(word)]


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
