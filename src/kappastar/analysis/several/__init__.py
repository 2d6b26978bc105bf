"""`best` and `condition` for several matrices that share a metric."""

from kappastar.analysis.several.questions import best_for_several, worst_condition

__all__ = ["best_for_several", "worst_condition"]
