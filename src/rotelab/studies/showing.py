"""Puts a study's means into words and figures."""

import pandas as pd

from rotelab.toolkit import Exhibit, KeyFigure, format_interval, style, with_interval


def in_words(row: pd.Series) -> str:
    """Formats a row of mean, lower and upper."""
    return format_interval(row["mean"], row["lower"], row["upper"])


def key_mean(label: str, row: pd.Series, unit: str, meaning: str) -> KeyFigure:
    """Returns a row of mean, lower and upper as a key figure."""
    return with_interval(label, row["mean"], row["lower"], row["upper"], unit=unit, meaning=meaning)


def curve_exhibit(name: str, title: str, caption: str, rows: pd.DataFrame, x: str, y: str, scale: str) -> Exhibit:
    """Draws a mean with its interval. `rows` is indexed by x, and has mean, lower and upper."""
    with style.figure() as figure:
        axes = figure.add_subplot(xlabel=x, ylabel=y, xscale=scale)
        style.curve(axes, rows.index.to_numpy(float), rows["mean"], rows["lower"], rows["upper"])
        if scale == "log":
            style.plain_ticks(axes.xaxis)
    return Exhibit(name, title, caption, figure)
