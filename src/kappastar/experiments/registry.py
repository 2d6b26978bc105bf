"""Every study, in the order in which `reproduce` runs them."""

from collections.abc import Mapping
from types import MappingProxyType

from kappastar.experiments import (
    block_phases,
    diagonal_gap,
    kronecker_candidate,
    kronecker_projection,
    kronecker_width,
    lowrank_width,
    online_counterexamples,
    online_regret,
    sanity,
)
from kappastar.experiments.study import Study

_ALL = [
    Study("sanity", "Three closed forms against direct computation", sanity),
    Study(
        "diagonal-gap",
        "The expression gap of the diagonal family in two dimensions",
        diagonal_gap,
        sweep=("coupling",),
    ),
    Study(
        "block-phases",
        "Which targets two blocks can reach, with a witness either way",
        block_phases,
        sweep=("coupling",),
    ),
    Study(
        "kronecker-width",
        "The least spectral width in a fixed Kronecker basis",
        kronecker_width,
        sweep=("mismatch",),
    ),
    Study(
        "kronecker-candidate",
        "A Kronecker candidate as a certificate",
        kronecker_candidate,
        sweep=("distortion",),
    ),
    Study("lowrank-width", "What each added rank buys", lowrank_width),
    Study(
        "kronecker-projection",
        "The nearest Kronecker metric is not the best conditioned one",
        kronecker_projection,
        sweep=("spectrum", "distortion"),
    ),
    Study(
        "online-regret",
        "Regret and oracle calls of the projection-free learners",
        online_regret,
        sweep=("space", "guarantee", "horizon"),
    ),
    Study("online-counterexamples", "What fails in the hyperbolic plane", online_counterexamples),
]

STUDIES: Mapping[str, Study] = MappingProxyType({study.name: study for study in _ALL})
