"""Matrix files and built-in examples."""

from kappastar.io import gallery
from kappastar.io.draws import Draws, read_draws
from kappastar.io.metrics import read_metric, write_metric
from kappastar.io.output import atomic_path, check_writable
from kappastar.io.read import read_matrix
from kappastar.io.streams import read_stream
from kappastar.io.vectors import read_vector

__all__ = [
    "Draws",
    "atomic_path",
    "check_writable",
    "gallery",
    "read_draws",
    "read_matrix",
    "read_metric",
    "read_stream",
    "read_vector",
    "write_metric",
]
