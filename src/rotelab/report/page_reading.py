"""Reads a page's exhibits back, and takes the corpus's text out of one.

The template escapes all text, so none holds a `<` or a `"`, and plain patterns can find the elements.
"""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rotelab.report.drawing import figure_path
from rotelab.report.hover_maps import COLUMNS, HoverMaps
from rotelab.report.passages import Passage

_PASSAGE = re.compile(r'<div class="passage"><h3>([^<]*)</h3><pre>(.*?)</pre></div>', re.DOTALL)
_CELL = re.compile(r'data-c="([^"]*)" data-s="([^"]*)" data-e="([^"]*)" data-b="(?:none|(\S*) to ([^"]*))"')


def read_exhibits(folder: Path, figures: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yields the fields of each exhibit of a finished folder, as plain text and image bytes.

    Only the page keeps captions and small tables, since they may quote the corpus and the summary may not.
    """
    path = folder / "report.html"
    page = path.read_text(encoding="utf-8") if path.exists() else ""
    sections = re.findall(r'<section id="([^"]*)"[^>]*>(.*?)</section>', page, re.DOTALL)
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
                "caption": "".join(_texts('p class="caption"', body)),
                "findings": tuple(_texts('p class="finding"', body)),
                "table": pd.DataFrame(rows, columns=_texts("th", body)) if "<table" in body else None,
                "quotes": '<table class="quoted">' in body,
                "images": images if "png" in images else {},
                "passages": tuple(_read_passage(*parts) for parts in _PASSAGE.findall(body)),
                "maps": _read_maps(body),
            }


def without_passages(page: str) -> str:
    """Returns a page with only the headings of its passages."""
    return _PASSAGE.sub(r"<h3>\1</h3><p>The text is left out. tracker.passages=true sends it.</p>", page)


def _read_passage(heading: str, markup: str) -> Passage:
    pieces = re.findall(r'<span class="([^"]*)">([^<]*)</span>', markup)
    return Passage(html.unescape(heading), tuple((html.unescape(mark), html.unescape(text)) for mark, text in pieces))


def _read_maps(body: str) -> HoverMaps | None:
    profiles = {}
    for markup in body.split('<figure class="map">')[1:]:
        rows = [[float(text.replace(",", "") or "nan") for text in cell] for cell in _CELL.findall(markup)]
        profiles["".join(_texts("figcaption", markup))] = pd.DataFrame(rows, columns=COLUMNS)
    return HoverMaps("".join(_texts('p class="unit"', body)), profiles) if profiles else None


def _texts(opening: str, markup: str) -> list[str]:
    """Returns the text of each element whose tag begins so."""
    return [html.unescape(text) for text in re.findall(rf"<{opening}(?: [^>]*)?>([^<]*)</", markup)]
