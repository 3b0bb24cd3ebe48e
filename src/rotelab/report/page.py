"""Saves the figures, and writes the one self-contained page."""

import base64
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from rotelab.report.result import Result
from rotelab.report.style import STYLE

DPI = 200


def figure_path(folder: Path, name: str, ending: str = "png") -> Path:
    return folder / "figures" / f"{name}.{ending}"


def write_report(folder: Path, title: str, results: Result, config: str) -> None:
    images = {}
    for exhibit in results.exhibits:
        if figure := exhibit.figure:
            path = figure_path(folder, exhibit.name)
            path.parent.mkdir(exist_ok=True)
            with matplotlib.rc_context(STYLE):
                figure.savefig(path, dpi=DPI)
                figure.set_layout_engine("none")  # The layout is the slow part, and is done.
                figure.savefig(figure_path(folder, exhibit.name, "pdf"), metadata={"CreationDate": None})
            images[exhibit.name] = base64.b64encode(path.read_bytes()).decode()
    templates = Environment(loader=PackageLoader("rotelab.report", "."), autoescape=True, undefined=StrictUndefined)
    templates.filters["cell"] = _cell
    page = templates.get_template("page.html.jinja").render(
        title=title,
        results=results,
        images=images,
        provenance=list(flatten(results.provenance)),
        config=config,
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if value % 1 == 0 or abs(value) >= 1000 else f"{value:.3g}"
    return str(value)
