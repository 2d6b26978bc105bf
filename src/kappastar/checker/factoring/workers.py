"""Running kernels on threads, while the caller's thread reports progress and can be interrupted."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from threading import Thread
from typing import Any

import scipy.linalg  # noqa: F401  (a BLAS must be loaded before it can be found)
from threadpoolctl import ThreadpoolController

POLL_SECONDS = 0.1
# A kernel that is told to stop, and is inside a long call or being compiled, is left to end alone.
_PATIENCE_SECONDS = 1.0
# More would leave most of the work above the subtrees, and each has arrays as long as the matrix.
_MOST_THREADS = 8


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """As many as BLAS may use, so that one setting limits both."""
    return min([_MOST_THREADS, *(library.num_threads for library in _blas().lib_controllers)])


def serial_blas() -> AbstractContextManager[object]:
    return _blas().limit(limits=1)


def run_together(
    jobs: Sequence[Callable[[], object]],
    poll: Callable[[], None] = lambda: None,
    stop: Callable[[], None] = lambda: None,
) -> None:
    """Give each job a thread, and `poll` until they end. If that raises, `stop` them."""
    errors: list[BaseException] = []

    def run(job: Callable[[], object]) -> None:
        try:
            job()
        except BaseException as error:
            errors.append(error)

    threads = [Thread(target=run, args=(job,), daemon=True) for job in jobs]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(POLL_SECONDS)
            while thread.is_alive():
                poll()
                thread.join(POLL_SECONDS)
    except BaseException:
        stop()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for thread in filter(Thread.is_alive, threads):
            thread.join(max(deadline - time.monotonic(), 0))
        raise
    if errors:
        raise errors[0]
