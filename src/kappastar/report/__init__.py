"""Plots, and the HTML page of a comparison."""
