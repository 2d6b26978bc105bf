"""How large the cuts of a graph are, from one pass that grows a compact region."""

from typing import Any

import numpy as np

from kappastar.cholesky.pattern import Pattern
from kappastar.runtime.compiled import compiled

# A hub has this many times the entries of the mean row. It is set aside, or all would lie near it.
_HUB = 10
# The share of a vertex's neighbours that the region holds is told apart to this many levels.
_LEVELS = 16
_INSIDE, _ASIDE = -1, -2


def cut_sums(H: Any) -> tuple[float, float]:
    """The sums of the squares and cubes of the cuts that halving a CSR H again and again needs.

    The region always takes in the vertex with the largest share of its neighbours inside, so a few
    long edges do not scatter it. At each size, it is taken as typical of all parts of that size.
    """
    size = H.shape[0]
    touches, cuts = np.zeros(size, np.int32), np.empty(size, np.int32)
    queues = np.empty((2, _LEVELS + 1), np.int32)
    tickets = np.empty((min(H.nnz, _LEVELS * size) + size + 1, 2), np.int32)
    return _grow(*Pattern.of(H), touches, cuts, queues[0], queues[1], tickets)


@compiled()
def _grow(
    starts: Any, columns: Any, touches: Any, cuts: Any, heads: Any, tails: Any, tickets: Any
) -> tuple[float, float]:
    size, corner, hubs = len(touches), 0, 0
    for i in range(size):
        degree = starts[i + 1] - starts[i]
        if degree * size > _HUB * len(columns):
            touches[i], hubs = _ASIDE, hubs + 1
        if 1 < degree < starts[corner + 1] - starts[corner]:
            corner = i
    squares, cubes, left = float(hubs) ** 2, float(hubs) ** 3, size - hubs
    for n in range(-1, size):
        root = corner if n < 0 else n
        if touches[root] != 0:
            continue
        tickets[0, 0], tickets[0, 1], heads[0], tails[0], touches[root] = root, -1, 0, 0, 1
        issued, level, volume, frontier, cycles = 1, 0, 0, 1, 0
        while level >= 0 and 2 * volume <= left + 1:
            ticket = heads[level]
            if ticket < 0:
                level -= 1
                continue
            i, heads[level] = tickets[ticket, 0], tickets[ticket, 1]
            if touches[i] < 0:
                continue
            cycles, touches[i], frontier = cycles + touches[i] - 1, _INSIDE, frontier - 1
            for entry in range(starts[i], starts[i + 1]):
                j = columns[entry]
                count = touches[j]
                if count >= 0:
                    touches[j], frontier = count + 1, frontier + (count == 0)
                    step = _LEVELS / max(float(starts[j + 1] - starts[j]), 1.0)
                    new = min(int((count + 1) * step), _LEVELS)
                    if count == 0 or new > int(count * step):
                        while level < new:
                            level += 1
                            heads[level] = -1
                        tickets[issued, 0], tickets[issued, 1] = j, -1
                        if heads[new] < 0:
                            heads[new] = issued
                        else:
                            tickets[tails[new], 1] = issued
                        tails[new], issued = issued, issued + 1
            cuts[volume] = min(frontier, cycles)
            volume += 1
        whole = volume if frontier == 0 else left
        part, parts = whole // 2, 1.0
        while part > 1:
            cut = float(cuts[part])
            squares, cubes = squares + parts * cut**2, cubes + parts * cut**3
            part, parts = part // 2, 2 * parts
        left -= whole
        if left == 0:
            break
    return squares, cubes
