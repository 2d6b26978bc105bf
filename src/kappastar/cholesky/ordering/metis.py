"""Nested dissection by METIS. A separate process may run this file, so it stands alone.

Karypis and Kumar, "A fast and high quality multilevel scheme for partitioning irregular graphs",
SIAM J. Sci. Comput. 20 (1998).
"""

import pickle
import sys
from typing import Any

import numpy as np

try:
    import pymetis
except ImportError:  # It has no wheel for Windows or ARM Linux.
    AVAILABLE = False
else:
    AVAILABLE = True


def dissect(starts: Any, neighbours: Any, weights: Any) -> Any:
    kind = pymetis.zero_copy_dtype()
    adjacency = pymetis.CSRAdjacency(starts.astype(kind), neighbours.astype(kind))
    order, _ = pymetis.nested_dissection(adjacency, vweights=weights.astype(kind))
    return np.asarray(order, np.int32)


if __name__ == "__main__":
    pickle.dump(dissect(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
