"""The papers' experiments: seeded sweeps that are written as CSV files and plots."""

from kappastar.experiments.registry import STUDIES
from kappastar.experiments.runner import Outcome, reproduce

__all__ = ["STUDIES", "Outcome", "reproduce"]
