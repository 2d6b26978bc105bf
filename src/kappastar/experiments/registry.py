"""Every study, in the order in which `reproduce` runs them."""

from collections.abc import Mapping
from types import MappingProxyType

from kappastar.experiments.study import Study

_ALL: list[Study] = [
    # geometry studies
    # online studies
]

STUDIES: Mapping[str, Study] = MappingProxyType({study.name: study for study in _ALL})
