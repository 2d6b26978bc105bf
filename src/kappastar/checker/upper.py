"""The upper end: bounds on the eigenvalues of G⁻¹H, for the certificate's metric."""

from kappastar.checker.arrays import Data, stored
from kappastar.checker.enclosure import formed
from kappastar.checker.failure import require
from kappastar.checker.frames import metric_parts
from kappastar.checker.given import Given
from kappastar.checker.sandwich import Sandwich, sandwich


def upper_end(given: Given, family: Data, claim: Data, arrays: Data) -> Sandwich:
    require(not given.is_operator, "an upper end needs the entries, not an operator")
    margin = stored(arrays, "margin", (given.size,)) if "margin" in arrays else 0.0
    return sandwich(formed(given, metric_parts(family, arrays)), claim, margin)
