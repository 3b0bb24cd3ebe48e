"""Shows a result as HTML, on its own page or in a notebook, and reads a page's exhibits back."""

import base64
import html
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from rotelab.report.drawing import DPI, Figures, draw_figures, figure_path
from rotelab.report.passages import Passage
from rotelab.storage.folders import flatten, to_yaml
from rotelab.terminal import printable

if TYPE_CHECKING:
    from rotelab.report.result import Result

SHOWN_DPI = 120
ASSUMPTIONS = {
    "passed": "No check found them broken.",
    "failed": "Do not rely on these numbers: the findings say what went wrong.",
    "untested": "These data do not allow them to be checked.",
}
_PASSAGE = re.compile(r'<div class="passage"><h3>([^<]*)</h3><pre>(.*?)</pre></div>', re.DOTALL)


def page_html(result: "Result", figures: Figures, provenance: Mapping[str, Any]) -> str:
    """The self-contained report.html."""
    return _render(result, figures, provenance, standalone=True)


def notebook_html(result: "Result") -> str:
    """The report as a fragment whose styles reach nothing around it."""
    figures = draw_figures(result.exhibits, "png")
    return _render(result, figures, result.provenance, standalone=False)


def read_exhibits(folder: Path, figures: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yields the fields of each exhibit of a finished folder, as plain text and image bytes.

    Only the page keeps captions and small tables, since they may quote the corpus and the summary may not.
    """
    path = folder / "report.html"
    page = path.read_text(encoding="utf-8") if path.exists() else ""
    sections = re.findall(r'<section id="([^"]*)">(.*?)</section>', page, re.DOTALL)
    bodies = {html.unescape(name): body for name, body in sections}
    for name in dict.fromkeys([*bodies, *figures]):
        body = bodies.get(name, "")
        paths = [figure_path(folder, name, ending) for ending in ("png", "pdf")] if name in figures else []
        images = {path.suffix[1:]: path.read_bytes() for path in paths if path.exists()}
        if body or "png" in images:
            rows = [_texts("td", row) for row in body.split("<tr>")[2:]]
            yield {
                "name": name,
                "title": "".join(_texts("h2", body)) or name,
                "caption": "".join(_texts("p", body)),
                "table": pd.DataFrame(rows, columns=_texts("th", body)) if "<table" in body else None,
                "quotes": '<table class="quoted">' in body,
                "images": images if "png" in images else {},
                "passages": tuple(_read_passage(*parts) for parts in _PASSAGE.findall(body)),
            }


def without_passages(page: str) -> str:
    """Returns a page with only the headings of its passages."""
    return _PASSAGE.sub(r"<h3>\1</h3><p>The text is left out. tracker.passages=true sends it.</p>", page)


def _read_passage(heading: str, markup: str) -> Passage:
    pieces = re.findall(r'<span class="([^"]*)">([^<]*)</span>', markup)
    return Passage(html.unescape(heading), tuple((html.unescape(mark), html.unescape(text)) for mark, text in pieces))


def _texts(tag: str, markup: str) -> list[str]:
    """The text of each such element. The template escapes text, so none holds a `<`."""
    return [html.unescape(text) for text in re.findall(rf"<{tag}\b[^>]*>([^<]*)</{tag}>", markup)]


def _render(result: "Result", figures: Figures, provenance: Mapping[str, Any], *, standalone: bool) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("rotelab.report", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_without_controls)
    templates.filters["cell"] = _cell
    return templates.get_template("page.html.jinja").render(
        standalone=standalone,
        title=f"rotelab {result.name}",
        result=result,
        meanings=ASSUMPTIONS,
        images={name: _embedded(images["png"]) for name, images in figures.items() if images},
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
