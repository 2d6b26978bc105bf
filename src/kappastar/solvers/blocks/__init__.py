"""The solver for large problems in linear families. docs/large-problems.md has the method."""

from kappastar.solvers.blocks.search import factored

__all__ = ["factored"]
