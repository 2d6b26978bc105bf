"""The clock, the child process and the Markdown tables of every benchmark."""

import os
import time
from functools import partial
from multiprocessing import get_context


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


def in_child(function, cap=None):
    """Its result; or None if it fails, or outlasts the cap in seconds. What it prints is dropped.

    A forked child shares the warm process, and can be stopped inside compiled code.
    """

    def child():
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        sender.send(function())

    receiver, sender = get_context("fork").Pipe(duplex=False)
    process = get_context("fork").Process(target=child)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(cap) else None
    except EOFError:
        return None
    finally:
        process.kill()
        process.join()


def header(title, *names):
    print(f"\n### {title}\n")
    row(*names)
    row(*["---"] * len(names))


def row(*cells, digits=3):
    texts = (f"{cell:.{digits}g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def bracket(result):
    return f"{result.lower:.6g} to {result.upper:.6g}"
