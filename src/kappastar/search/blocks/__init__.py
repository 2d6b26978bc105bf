"""Diagonal and block families at any size, by thin factors."""

from kappastar.search.blocks.solver import thin_factors

__all__ = ["thin_factors"]
