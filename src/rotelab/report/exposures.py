"""Describes text that was seen more than once: in several epochs, or in several sequences."""

from typing import Any

import pandas as pd

from rotelab.report import style
from rotelab.report.result import Exhibit, Result
from rotelab.report.wording import format_interval

SHOWN = 4


def describe_exposures(repeated: int, effects: pd.DataFrame) -> Result:
    """Says what the profile means after a second exposure, and gives each exposure's own effect."""
    if not repeated:
        return Result()
    result = Result(
        notes=[
            f"{repeated:,} sequences were trained on more than once. A cohort is that of the first exposure, so each "
            "cell, the instantaneous one too, is the effect of all the exposures up to its checkpoint."
        ]
    )
    if effects.empty:
        return result
    outcome = effects["outcome"].iloc[0]
    rows = effects[effects["outcome"] == outcome]
    listed = "; ".join(
        f"exposure {row.exposure}, {format_interval(row.effect, row.lower, row.upper)}"
        for row in rows.head(SHOWN).itertuples()
    )
    finding = f"Each exposure's own effect on {outcome}, at the next checkpoint: {listed}."
    if len(against_held_out := rows.query("controls == 'held out' and exposure > 1")["exposure"]):
        result.notes.append(
            f"No checkpoint falls within the epoch of exposure {', '.join(map(str, against_held_out))}, so its effect "
            "is net of what earlier exposures lose in that epoch."
        )
    figure = style.Drawing(_paint, rows, outcome)
    caption = (
        "What each exposure adds by the next checkpoint, beside sequences that still wait for the same exposure. "
        "The shading joins pointwise 95% intervals."
    )
    exhibit = Exhibit("exposures", "Each exposure", caption, figure, findings=(finding,))
    return result + Result(findings=[finding], exhibits=[exhibit], tables={"exposures": effects})


def _paint(figure: Any, rows: pd.DataFrame, outcome: str) -> None:
    axes = figure.add_subplot(xlabel="Exposure", ylabel=f"Effect on {style.literal(outcome)}")
    style.zero_line(axes)
    style.curve(axes, rows["exposure"], rows["effect"], rows["lower"], rows["upper"])
    axes.set_xticks(rows["exposure"])
