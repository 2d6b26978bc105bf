"""Kronecker families from products with H alone. docs/low-rank-and-kronecker.md has the method."""

from kappastar.solvers.kronecker.baseline import product_baseline
from kappastar.solvers.kronecker.search import from_products

__all__ = ["from_products", "product_baseline"]
