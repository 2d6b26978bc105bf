"""Orders of elimination worth trying. They decide the cost of a factor, and never its truth.

Nothing here is trusted: `symbolic` checks that each is a permutation, and derives all else itself.
"""

import math
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from threading import current_thread, main_thread
from typing import Any

import numpy as np

from kappastar.cholesky.interface import Integers
from kappastar.cholesky.ordering import metis
from kappastar.cholesky.ordering.graph import Graph, compressed
from kappastar.cholesky.ordering.minimum_degree import minimum_degree
from kappastar.cholesky.pattern import Pattern, grouped, positions
from kappastar.runtime.workers import run_together

# A long row has this many times √size entries, or this many times the mean. Minimum degree visits
# all of it for each of its entries, and a visit takes as long as this many flops.
_LONG_ROW, _FLOPS_PER_VISIT = 10, 200
# On large meshes, dissection saves a third of the flops in two dimensions, and over half in three.
_DISSECTION_SAVES, _DISSECTION_SAVES_AT_MOST = 0.4, 0.85
_FLOPS_PER_SECOND = 4e10
# METIS holds the interpreter and cannot be interrupted, so a longer run gets its own process.
_BRIEF_DISSECTION_SECONDS = 0.4
# The share of the ordering that is done after minimum degree.
_GREEDY_DONE = 0.6


def candidate_orders(
    pattern: Pattern,
    hashes: Integers,
    last: int,
    uses: int,
    most_flops: float,
    report: Callable[[float], None],
) -> list[Integers]:
    """By minimum degree, and by nested dissection too where that should repay its time."""
    left_out = _dense_rows(np.diff(pattern.starts).astype(np.int64))
    left_out[len(hashes) - last :] = True
    graph = compressed(pattern, hashes, left_out)
    hopeless = most_flops / (1 - _DISSECTION_SAVES_AT_MOST)
    greedy, flops = minimum_degree(*graph[:3], hopeless, lambda done: report(_GREEDY_DONE * done))
    orders = [greedy]
    saving = uses * _DISSECTION_SAVES * flops / _FLOPS_PER_SECOND
    if metis.AVAILABLE and saving > _dissection_seconds(graph):
        orders += _dissections(graph, lambda: report(_GREEDY_DONE))
    return [_of_rows(graph, order) for order in orders]


def _dense_rows(lengths: Integers) -> Any:
    """The rows to put last unordered: those that cost more to order than to factor as one block."""
    size = len(lengths)
    dense = lengths > _LONG_ROW * min(lengths.sum() / size, math.sqrt(size))
    long = np.flatnonzero(dense)
    if long.size:
        long = long[np.argsort(-lengths[long], kind="stable")]
        saved = _FLOPS_PER_VISIT * np.append(0, np.square(lengths[long], dtype=float).cumsum())
        dense[long[np.argmax(saved - np.arange(len(saved)) ** 3.0) :]] = False
    return dense


def _of_rows(graph: Graph, order: Integers) -> Integers:
    """The order of the rows, from that of the vertices. Rows that were left out come last."""
    if len(order) == len(graph.vertex_of):
        return order
    rank = np.append(positions(order), np.int32(len(order)))[graph.vertex_of]
    return grouped(rank, len(order) + 1)


def _dissection_seconds(graph: Graph) -> float:
    """Fitted on meshes. Each level of cuts visits the whole graph."""
    vertices, edges = len(graph.weights), len(graph.neighbours)
    return (2e-7 * vertices + 2.2e-8 * edges) * math.log2(vertices + 1)


def _dissections(graph: Graph, poll: Callable[[], None]) -> list[Integers]:
    """METIS's order; none if its process fails, as it may for want of memory."""
    # METIS traps SIGTERM with a handler that crashes on any thread but the one that called it.
    gets_signals = current_thread() is main_thread()
    if gets_signals and _dissection_seconds(graph) < _BRIEF_DISSECTION_SECONDS:
        try:
            return [metis.dissect(*graph[:3])]
        except RuntimeError:  # Nothing else fails so small a graph, so pass the signal on.
            signal.raise_signal(signal.SIGTERM)
            return []
    command, answer = [sys.executable, "-P", metis.__file__], []
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    try:
        process = subprocess.Popen(command, **pipes)
    except OSError:
        return []
    question = pickle.dumps(graph[:3])
    run_together([lambda: answer.append(process.communicate(question)[0])], poll, process.kill)
    return [] if process.returncode else [pickle.loads(answer[0])]
