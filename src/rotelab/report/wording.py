"""Puts numbers into words, the same way in every report."""

import math
import re
from collections.abc import Sequence

ROUNDING_ERROR = 1e-12  # Anything smaller is what floating point leaves of an exact zero.
MOST_NAMED = 6  # Of runs or settings, in sentences.


def format_number(value: float, spec: str = ".3g") -> str:
    """Formats a number, showing rounding error such as 1e-16 as zero, and no zero as negative."""
    return format(0.0 if abs(value) < ROUNDING_ERROR else value, re.sub(r"^\+?", r"\g<0>z", spec))


def format_bounds(lower: float, upper: float, spec: str = ".3g") -> str:
    """Puts a 95% interval into words. An end that is NaN means that the data give none."""
    if math.isnan(lower) or math.isnan(upper):
        return "too little data for an interval"
    return f"95% interval {format_number(lower, spec)} to {format_number(upper, spec)}"


def format_interval(
    value: float, lower: float, upper: float, spec: str = ".3g", *, unit: str = "", detail: str = ""
) -> str:
    """Puts an estimate and its 95% interval into words.

    `spec` formats all three numbers, `unit` follows the estimate, and `detail` ends the bracket.

    >>> format_interval(0.21, 0.15, 0.27, unit="nats per token", detail="3 seeds")
    '0.21 nats per token (95% interval 0.15 to 0.27; 3 seeds)'
    """
    interval = format_bounds(lower, upper, spec)
    estimate = f"{format_number(value, spec)} {unit}".rstrip()
    return f"{estimate} ({interval}; {detail})" if detail else f"{estimate} ({interval})"


def format_range(low: float, high: float, spec: str = ".3g") -> str:
    """Returns "1 to 3", or just "3" where both ends read the same."""
    return " to ".join(dict.fromkeys(format_number(end, spec) for end in (low, high)))


def format_count(count: int, noun: str) -> str:
    """Returns "1 span" or "1,200 spans"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_names(names: Sequence[str]) -> str:
    """Lists the first few names, and counts the rest."""
    shown = ", ".join(names[:MOST_NAMED])
    return f"{shown} and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else shown
