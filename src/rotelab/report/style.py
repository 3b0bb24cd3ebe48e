"""Gives every figure one look: sized for a paper, legible in grey and to the colour-blind.

Importing matplotlib is a tenth of a small job, so that is left to whatever draws.
"""

import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
lazy import matplotlib
lazy from matplotlib.figure import Figure
lazy from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, PercentFormatter

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00")
BLUE, ORANGE = COLOURS[:2]
GREY = "#666666"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
SIZE = (5.5, 3.0)  # Inches.


class Drawing:
    """A figure that is made only once it is needed, by `paint(figure, *arguments)`, perhaps in another process."""

    def __init__(self, paint: Callable[..., None], *arguments: Any, size: tuple[float, float] = SIZE) -> None:
        self.paint, self.arguments, self.size = paint, arguments, size

    def figure(self) -> Figure:
        """Makes the figure."""
        with figure(*self.size) as made:
            self.paint(made, *self.arguments)
        return made


@contextmanager
def figure(width: float = SIZE[0], height: float = SIZE[1]) -> Iterator[Figure]:
    """Yields a figure in the common style. It is made without pyplot, so it leaves no global state."""
    with applied({}):
        yield Figure(figsize=(width, height), layout="constrained")


def applied(changes: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Returns a context in which matplotlib has the common style, with these changes."""
    # Each later font gives the characters that the earlier ones lack.
    fonts = dict.fromkeys(["sans-serif", *matplotlib.rcParams["font.family"], "DejaVu Sans"])
    return matplotlib.rc_context(STYLE | {"font.family": list(fonts)} | changes)


def literal(text: object) -> str:
    """Keeps matplotlib from reading users' text as mathematics."""
    return str(text).replace("$", r"\$")


def wrapped(text: str, width: int = 36) -> str:
    """Breaks a long label into at most three lines."""
    return textwrap.fill(text, width, max_lines=3, placeholder=" ...")


def step_axis(axis: Any, label: str) -> None:
    """Labels an axis of optimizer steps."""
    axis.set_label_text(label)
    if np.abs(axis.get_data_interval()).max() >= 10_000:
        plain_ticks(axis)


def step_name(steps: np.ndarray, at: float, _: int | None = None) -> str:
    """Names the step at a place on an axis whose checkpoints are evenly spaced."""
    if not 0 <= at < len(steps):
        return ""
    step = steps[int(at)]
    return f"{step / 1000:g}k" if steps[-1] >= 10_000 and step >= 1000 else f"{step:g}"


def plain_ticks(axis: Any) -> None:
    """Writes ticks such as 200k. A short logarithmic axis gets some between the powers of ten."""
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axis.set_major_formatter(EngFormatter(sep="") if high > 1 else "{x:g}")
    axis.set_minor_formatter(NullFormatter())


def percent_ticks(axis: Any) -> None:
    """Writes shares as percentages."""
    axis.set_major_formatter(PercentFormatter(1))


def curve(axes: Any, x: Any, y: Any, lower: Any, upper: Any, colour: str = BLUE, **line: Any) -> None:
    """Draws a line within a shaded band."""
    axes.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
    axes.plot(x, y, color=colour, **{"marker": "o" if len(x) <= 40 else None, **line})


def zero_line(axes: Any) -> None:
    """Draws a thin line at zero, behind everything else."""
    axes.axhline(0, color=GREY, linewidth=0.6, zorder=0)
