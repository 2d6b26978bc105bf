"""Sharing the rows of a compiled loop among threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any

from kappastar.linalg.threads import thread_count

# Waking a thread takes about as long as this many multiplications.
_LEAST_SHARE = 150_000


def by_rows(kernel: Callable[..., None], rows: int, work: float, *arguments: Any) -> None:
    """Call kernel(first, last, *arguments) on ranges that cover the rows.

    The rows must be independent, so that the result does not depend on the number of threads.
    """
    parts = max(1, min(thread_count(), int(work / _LEAST_SHARE)))
    own, *others = pairwise(rows * part // parts for part in range(parts + 1))
    futures = [_pool(os.getpid()).submit(kernel, *span, *arguments) for span in others]
    kernel(*own, *arguments)
    for future in futures:
        future.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="kappastar-rows")
