"""Ctrl-C during one long call to LAPACK, which Python would hear only when it returns."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import TypeVar

_Result = TypeVar("_Result")

# A shorter call is simply waited for.
_LEAST_WORK = 0.5
_THREAD_NAME = "kappastar-lapack"


def interruptible(call: Callable[[], _Result], work: float) -> _Result:
    """The result of a call that releases the GIL, as `numpy.linalg` does, and has this `cost`.

    On Ctrl-C the call is abandoned: it runs to its end on another thread, and its result is lost.
    """
    if work < _LEAST_WORK:
        return call()
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), name=_THREAD_NAME).start()
    while not wait([future], timeout=0.1).done:  # Windows hears no Ctrl-C in an endless wait
        pass
    return future.result()
