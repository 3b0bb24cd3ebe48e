"""Writes a result into its folder, for commands and for `Result.save` alike."""

import json
import platform
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from rotelab.report.drawing import ENDINGS, Figures, Painter, draw_figures
from rotelab.report.page import page_html
from rotelab.storage.cache import write_json
from rotelab.storage.claims import Claim, Writer, require_plain_name
from rotelab.storage.folders import CONFIG, FORMAT, SUMMARY, plain, text_writer, to_yaml
lazy from rotelab.report.result import Result

LIBRARIES = ("rotelab", "torch", "transformers", "lightning", "tokenizers", "datasets", "numpy", "scipy", "pandas")


def write_results(result: Result, claimed: Claim, painter: Painter | None = None) -> None:
    """Writes every file of a result. summary.json comes last, and marks the folder as finished."""
    versions = {"python": platform.python_version()} | {library: version(library) for library in LIBRARIES}
    # A result that was loaded keeps the versions that computed it.
    about = {"seeds": result.config.get("seeds"), "versions": result.provenance.get("versions", versions)}
    provenance = plain(result.provenance | about)
    figures = draw_figures(result.exhibits, ENDINGS, painter)
    lead = {
        "assumptions": result.assumptions,
        "verdict": result.verdict,
        "key_figures": [vars(figure) for figure in result.key_figures],
        "minor_notes": result.minor_notes,
    }
    summary = {
        "format": FORMAT,
        "command": result.config.get("command"),
        "name": result.name,
        "seconds": round(result.seconds, 1),
        **{key: value for key, value in lead.items() if value},
        "findings": result.findings,
        "notes": result.notes,
        "metrics": json.loads(pd.Series(result.metrics, dtype=object).to_json(double_precision=15)),
        "provenance": provenance,
        "tables": list(result.tables),
        "figures": list(figures),
        "files": list(result.files),
        "quoting": result.quoting,
        "curves": [_as_json(curve) for curve in result.curves],
    }
    writers: dict[str, Writer] = {CONFIG: text_writer(to_yaml(result.config)), **result.files}
    writers |= {f"{name}.parquet": partial(table.to_parquet, index=False) for name, table in result.tables.items()}
    if figures:
        writers["figures"] = partial(_write_figures, figures)
    writers["report.html"] = text_writer(page_html(result, figures, provenance))
    claimed.publish(writers | {SUMMARY: partial(write_json, value=summary)})


def _as_json(curve: pd.DataFrame) -> Any:
    return json.loads(curve.to_json(orient="split", index=False, double_precision=15))


def _write_figures(figures: Figures, folder: Path) -> None:
    folder.mkdir()
    for name, images in figures.items():
        require_plain_name(name)
        for ending, content in images.items():
            (folder / f"{name}.{ending}").write_bytes(content)
