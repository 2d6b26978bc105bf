"""Validated matrices, factorisations and matrix functions. Private."""
