"""Shows a result as HTML, on its own page or in a notebook."""

import base64
from collections.abc import Mapping
from typing import Any

import pandas as pd
lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from rotelab.report import outline
from rotelab.report.drawing import DPI, Figures, draw_figures
from rotelab.report.hover_maps import lay_out
from rotelab.storage.folders import flatten, to_yaml
from rotelab.terminal import printable
lazy from rotelab.report.result import Result

SHOWN_DPI = 115


def page_html(result: Result, figures: Figures, provenance: Mapping[str, Any]) -> str:
    """Returns the self-contained report.html."""
    return _render(result, figures, provenance, standalone=True)


def notebook_html(result: Result) -> str:
    """Returns the report as a fragment whose styles reach nothing around it."""
    figures = draw_figures([exhibit for exhibit in result.exhibits if not exhibit.maps], ["png"])
    return _render(result, figures, result.provenance, standalone=False)


def _render(result: Result, figures: Figures, provenance: Mapping[str, Any], *, standalone: bool) -> str:
    loader = PackageLoader("rotelab.report", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_without_controls)
    templates.filters |= {"cell": _cell, "lay_out": lay_out, "embedded": _embedded}
    return templates.get_template("page.html.jinja").render(
        standalone=standalone,
        result=result,
        verdict=outline.verdict_of(result),
        warnings=outline.warnings_of(result),
        key_figures=result.key_figures[: outline.MOST_KEY_FIGURES],
        findings=outline.loose_findings(result),
        figures=figures,
        provenance=list(flatten(provenance)),
        config=to_yaml(result.config),
    )


def _without_controls(value: Any) -> Any:
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value


def _embedded(png: bytes) -> dict[str, Any]:
    pixels = int.from_bytes(png[16:20])  # The width, in a PNG's header.
    return {"width": pixels * SHOWN_DPI // DPI, "base64": base64.b64encode(png).decode()}


def _cell(value: Any) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if value % 1 == 0 or abs(value) >= 1000 else f"{value:.3g}"
    return str(value)
