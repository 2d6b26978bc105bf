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

_ALL: list[Study] = [
    sanity.STUDY,
    diagonal_gap.STUDY,
    block_phases.STUDY,
    kronecker_width.STUDY,
    kronecker_candidate.STUDY,
    lowrank_width.STUDY,
    kronecker_projection.STUDY,
    online_regret.STUDY,
    online_counterexamples.STUDY,
]

STUDIES: Mapping[str, Study] = MappingProxyType({study.name: study for study in _ALL})
