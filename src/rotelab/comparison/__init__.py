"""Comparisons across finished runs."""
