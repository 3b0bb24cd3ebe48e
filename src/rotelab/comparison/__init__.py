"""Comparisons across finished runs."""

from rotelab.comparison.runs import Comparison, compare_runs

__all__ = ["Comparison", "compare_runs"]
