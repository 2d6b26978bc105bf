"""How many threads we may use, and how they are shared between our own loops and the BLAS."""

import os
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from itertools import pairwise
from threading import Lock
from typing import Any, Literal, TypeVar

import scipy.linalg  # noqa: F401  (a BLAS must be loaded before it can be found)
from threadpoolctl import ThreadpoolController

from kappastar.runtime.allotment import allotted_cores
from kappastar.runtime.workers import run_together, watched

_Result = TypeVar("_Result")

# What limits a BLAS that threadpoolctl cannot see, such as Apple's Accelerate.
_SETTINGS = ("VECLIB_MAXIMUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
# Each thread of a loop holds its own temporaries, so more would outgrow the estimates of memory.
_MOST_LOOP_THREADS = 4
# Waking a thread takes about as long as this many multiplications.
_LEAST_SHARE = 150_000
# Tasks in Python contend for the interpreter, and repay threads only from this many on.
_LEAST_SHARED_WORK = 5e7
# A call of less work, in seconds, is simply waited for.
_LEAST_INTERRUPTIBLE_WORK = 0.5

# A BLAS has one setting for the whole process. So of all the threads that want it quiet, the first
# to come notes the user's setting, and the last to leave puts it back.
_lock = Lock()
_holders: Counter[str] = Counter()
_user_threads: dict[str, int] = {}


def thread_count() -> int:
    """As many as the user lets every BLAS use, within the cores that the process is allotted."""
    with _lock:
        limits = [_user_threads.get(blas.filepath) or blas.num_threads for blas in _libraries()]
    # One of NumPy and SciPy may be on Accelerate, while the other's BLAS is in sight.
    if not (limits and _bundled("numpy") and _bundled("scipy")):
        limits += _limits_in_environment(_SETTINGS[:1] if limits else _SETTINGS)
    return min([allotted_cores(), *limits])


def _limits_in_environment(names: Iterable[str]) -> list[int]:
    outermost = (os.environ.get(name, "").partition(",")[0].strip() for name in names)
    return [int(word) for word in outermost if word.isdecimal() and int(word)]


def by_rows(kernel: Callable[..., None], rows: int, work: float, *arguments: Any) -> None:
    """Call kernel(first, last, *arguments) on ranges that cover the rows.

    The rows must be independent, so that the result does not depend on the number of threads.
    """
    worthwhile = min(int(work / _LEAST_SHARE), _MOST_LOOP_THREADS)
    if worthwhile < 2 or (parts := min(worthwhile, thread_count())) == 1:
        kernel(0, rows, *arguments)
        return
    spans = pairwise(rows * part // parts for part in range(parts + 1))
    run_together([partial(kernel, *span, *arguments) for span in spans])


def share_out(task: Callable[[int], None], items: Iterable[int], work: float) -> None:
    """Run independent tasks of small NumPy products, each on the first thread that is free."""
    threads = min(thread_count(), _MOST_LOOP_THREADS) if work >= _LEAST_SHARED_WORK else 1
    waiting = deque(items)

    def take_tasks() -> None:
        try:
            for item in _drained(waiting):
                task(item)
        finally:  # After an error, no other task begins.
            waiting.clear()

    if threads == 1:
        take_tasks()
        return
    with quiet_blas("numpy"):
        run_together([take_tasks] * threads, stop=waiting.clear)


def _drained(waiting: deque[int]) -> Iterator[int]:
    with suppress(IndexError):
        while True:
            yield waiting.popleft()


def interruptible(call: Callable[[], _Result], work: float) -> _Result:
    """The result of a call that releases the GIL, as `numpy.linalg` does, and has this `cost`."""
    return call() if work < _LEAST_INTERRUPTIBLE_WORK else watched(call)


def serial_blas() -> AbstractContextManager[None]:
    """Hold every BLAS to one thread."""
    return _held(_libraries())


def quiet_blas(package: Literal["numpy", "scipy"]) -> AbstractContextManager[None]:
    """Hold the BLAS that this package bundles, if it has its own, to one thread."""
    return _held(_bundled(package))


def on_numpy_threads(steps: Iterator[_Result]) -> Iterator[_Result]:
    """For a solver whose large products are NumPy's. Between its steps, nothing is restricted."""
    while True:
        with quiet_blas("scipy"):
            step = next(steps, None)
        if step is None:
            return
        yield step


@contextmanager
def _held(libraries: list[Any]) -> Iterator[None]:
    with _lock:
        for blas in libraries:
            if not _holders[blas.filepath]:
                _user_threads[blas.filepath] = blas.num_threads
                blas.set_num_threads(1)
            _holders[blas.filepath] += 1
    try:
        yield
    finally:
        with _lock:
            for blas in libraries:
                _holders[blas.filepath] -= 1
                if not _holders[blas.filepath]:
                    blas.set_num_threads(_user_threads.pop(blas.filepath))


@cache
def _libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _bundled(package: str) -> list[Any]:
    folder = re.compile(rf"{package}(\.libs|.\.dylibs)")
    return [blas for blas in _libraries() if folder.search(blas.filepath)]
