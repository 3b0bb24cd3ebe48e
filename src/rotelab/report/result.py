"""What a command found, in the one form from which the files, the page and the W&B run are all made."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Exhibit:
    name: str  # Of its files, and its key in W&B.
    title: str
    caption: str
    figure: "Figure | None" = None
    table: pd.DataFrame | None = None
    quotes: bool = False  # Its table holds text from the corpus.


@dataclass
class Result:
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # By file name, without the ending.
    metrics: dict[str, Any] = field(default_factory=dict)
    curves: list[pd.DataFrame] = field(default_factory=list)  # The first column is the axis of the others.
    provenance: dict[str, Any] = field(default_factory=dict)

    quoting: list[str] = field(default_factory=list)  # Tables, or "report", that hold text from the corpus.
    # Files that the job read, by the kind of artifact that they were written as.
    inputs: list[tuple[str, Path]] = field(default_factory=list)

    def __add__(self, other: "Result") -> "Result":
        joined = {
            name: mine | getattr(other, name) if isinstance(mine, dict) else mine + getattr(other, name)
            for name, mine in vars(self).items()
        }
        return Result(**joined)
