"""Plots, and the HTML page of a comparison."""

from kappastar.report.page import write_report

__all__ = ["write_report"]
