"""The clock and the Markdown tables of every benchmark."""

import time
from functools import partial


def timed(function, *arguments, repeats=1, clock=time.perf_counter, **options):
    """The result and its least seconds. Runs are repeated only until they have taken a second."""
    times = []
    while len(times) < repeats and sum(times) < 1:
        began = clock()
        result = function(*arguments, **options)
        times.append(clock() - began)
    return result, min(times)


best_of_three = partial(timed, repeats=3)
cpu_timed = partial(timed, clock=time.process_time)


def header(title, *names):
    print(f"\n### {title}\n")
    row(*names)
    row(*["---"] * len(names))


def row(*cells, digits=3):
    texts = (f"{cell:.{digits}g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def bracket(result):
    return f"{result.lower:.6g} to {result.upper:.6g}"
