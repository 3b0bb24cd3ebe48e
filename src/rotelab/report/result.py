"""What a command or a Python call found, in the one form from which files, the page and the W&B run are made."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
lazy from matplotlib.figure import Figure

from rotelab.errors import InputError, require, require_choice
from rotelab.report.hover_maps import HoverMaps
from rotelab.report.key_figures import KeyFigure
from rotelab.report.page import notebook_html
from rotelab.report.page_reading import read_exhibits
from rotelab.report.passages import Passage
from rotelab.report.saving import write_results
from rotelab.report.style import Drawing
from rotelab.storage.claims import require_plain_name
from rotelab.storage.folders import claim_results, read_config, read_summary

ASSUMPTIONS = (None, "passed", "untested", "failed")  # From best to worst.
MOST_ROWS = 200  # Of a table on the page.
TABLE_ALIASES = {"cells": "profile"}
UNLISTED_FILES = ("checkpoints", "rows.npy", "index")  # What a folder may hold whose summary lists no files.

type AnyFigure = Drawing | Figure  # A dataclass reads its annotations, which would load matplotlib.


@dataclass(frozen=True)
class Exhibit:
    """A figure, a small table or some marked passages, with its title and caption."""

    name: str  # Of its files, and its key in W&B.
    title: str
    caption: str
    figure: AnyFigure | None = None
    table: pd.DataFrame | None = None
    quotes: bool = False  # Its table holds text from the corpus.
    images: dict[str, bytes] = field(default_factory=dict, repr=False)  # A figure that was read back, by file ending.
    passages: tuple[Passage, ...] = ()  # W&B gets the page without them, unless asked.
    findings: tuple[str, ...] = ()  # Those of the result's findings that the page shows under this title.
    maps: HoverMaps | None = field(default=None, repr=False)  # What the page shows in place of the figure.


@dataclass(repr=False)
class Result:
    """Findings, tables, figures and metrics. Results are joined with `+`.

    Each table is also an attribute, such as `result.panel` or `result.aggregates`. `result.cells` is the table
    `profile`. A notebook shows the result as its report, and `result.save(folder)` writes the command's folder.
    """

    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # By file name, without the ending.
    metrics: dict[str, Any] = field(default_factory=dict)
    curves: list[pd.DataFrame] = field(default_factory=list)  # The first column is the axis of the others.
    provenance: dict[str, Any] = field(default_factory=dict)

    # Tables, or "report" or "settings", that hold text from the corpus. W&B gets them only if asked.
    quoting: list[str] = field(default_factory=list)
    # Files that the job read, by the kind of artifact that they were written as.
    inputs: list[tuple[str, Path]] = field(default_factory=list)

    config: dict[str, Any] = field(default_factory=dict)  # The resolved settings, with `command` and `seeds`.
    assumptions: str | None = None  # passed, failed or untested. None: the result rests on none.
    # Further outputs by name. Each function writes a file or a folder at the path that it is given.
    files: dict[str, Callable[[Path], object]] = field(default_factory=dict)
    seconds: float = 0.0

    verdict: list[str] = field(default_factory=list)  # Whether the numbers can be believed, and then why.
    key_figures: list[KeyFigure] = field(default_factory=list)  # The first four lead the page.
    minor_notes: list[str] = field(default_factory=list)  # Those of `notes` that cast no doubt on a number.

    def __post_init__(self) -> None:
        require_choice("assumptions", self.assumptions, ASSUMPTIONS)

    def __add__(self, other: Result) -> Result:
        """Lists are joined, the right side's keys win, and `assumptions` is the worse of the two."""
        joined = {
            name: mine | getattr(other, name) if isinstance(mine, dict) else mine + getattr(other, name)
            for name, mine in vars(self).items()
            if name != "assumptions"
        }
        return Result(**joined, assumptions=max(self.assumptions, other.assumptions, key=ASSUMPTIONS.index))

    def __getattr__(self, name: str) -> pd.DataFrame:
        tables = vars(self).get("tables", {})  # While it is being unpickled, it has no fields.
        table = tables.get(name, tables.get(TABLE_ALIASES.get(name)))
        if table is None:
            raise AttributeError(f"this result has no table {name!r}. Its tables are: {', '.join(tables) or 'none'}")
        return table

    def __dir__(self) -> list[str]:
        aliases = [alias for alias, name in TABLE_ALIASES.items() if name in self.tables]
        return [*super().__dir__(), *self.tables, *aliases]

    def __repr__(self) -> str:
        parts = [f"assumptions {self.assumptions}"] if self.assumptions else []
        parts += [f"findings: {len(self.findings)}", f"tables: {', '.join(self.tables) or 'none'}"]
        return f"<Result of {self.config.get('command', 'rotelab')}; {'; '.join(parts)}>"

    def _repr_html_(self) -> str:
        return notebook_html(self)

    @property
    def name(self) -> str:
        """The title of the page, and the name of the W&B run."""
        return self.config.get("tracker", {}).get("name") or self.config.get("command", "result")

    def save(self, folder: str | Path) -> Path:
        """Writes the folder that the command writes: tables, figures, report.html, config.yaml and summary.json.

        Args:
            folder: Where to. One that is finished, or holds a file that would be overwritten, is refused.

        Returns:
            The folder, which `rotelab.load`, `compare` and `sync` read.
        """
        folder = Path(folder).expanduser()
        require(not folder.is_file(), f"{folder} is a file, and results go in a folder")
        is_placed = self.config.get("out") not in (None, "???")
        result = self if is_placed else self + Result(config={"out": str(folder)})
        with claim_results(folder, result.config) as claimed:
            write_results(result, claimed)
        return folder


def table_exhibit(name: str, title: str, caption: str, table: pd.DataFrame, *findings: str) -> Exhibit:
    """Shows as much of a table as a page has room for."""
    return Exhibit(name, title, caption, table=table.head(MOST_ROWS), findings=findings)


def minor_notes(*notes: str) -> Result:
    """Returns notes for the foot of the page. Any other note is a warning, and is shown beside the verdict."""
    return Result(notes=list(notes), minor_notes=list(notes))


def load(folder: str | Path) -> Result:
    """Reads a finished folder back. Nothing that its settings name is imported or run.

    Args:
        folder: What a command or `Result.save` wrote.

    Returns:
        A result that can be shown and saved again. Its figures are images, and the page's small tables are text.

    Example:
        >>> rotelab.load("outputs/sizes/0").aggregates
    """
    folder = Path(folder).expanduser().absolute()
    summary, config = read_summary(folder), read_config(folder)
    try:
        files = summary.get("files", UNLISTED_FILES)
        for name in (*summary["tables"], *summary["figures"], *files):
            require_plain_name(name)
        return Result(
            **{key: summary[key] for key in ("findings", "notes", "metrics", "provenance", "quoting", "seconds")},
            exhibits=[Exhibit(**fields) for fields in read_exhibits(folder, summary["figures"])],
            tables={name: pd.read_parquet(folder / f"{name}.parquet") for name in summary["tables"]},
            curves=[pd.DataFrame(curve["data"], columns=curve["columns"]) for curve in summary["curves"]],
            **{key: summary.get(key, []) for key in ("verdict", "minor_notes")},
            key_figures=[KeyFigure(**fields) for fields in summary.get("key_figures", [])],
            config=config,
            assumptions=summary.get("assumptions"),
            files={name: partial(copy, folder / name) for name in files if (folder / name).exists()},
        )
    except (KeyError, TypeError, ValueError, OSError) as error:
        raise InputError(f"the results in {folder} are damaged: {type(error).__name__}: {error}") from error


def copy(source: Path, target: Path) -> None:
    """Copies a file or a folder. `partial(copy, source)` is an entry of `Result.files`."""
    if source.is_dir():
        shutil.copytree(source, target)
    else:
        shutil.copyfile(source, target)
