"""Turns exhibits' figures into the bytes of PNG and PDF files."""

import io
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

lazy import matplotlib
lazy from fontTools import subset
lazy from matplotlib import font_manager

from rotelab.report import style
lazy from rotelab.report.result import Exhibit

DPI = 200
OPTIONS: dict[str, Any] = {"png": {"dpi": DPI}, "pdf": {"metadata": {"CreationDate": None}}}
ENDINGS = tuple(OPTIONS)
SLIM_FAMILY = "DejaVu Sans Latin"
SLIM_CHARACTERS = (*range(0x20, 0x100), 0x2212)  # Latin-1, and the minus sign.

Figures = dict[str, dict[str, bytes]]  # Images by exhibit and file ending.
Painter = Callable[[Mapping[str, Any]], Figures]  # Draws any of the figures that it is given by name, with each ending.


def draw_figures(exhibits: Sequence[Exhibit], endings: Sequence[str], painter: Painter | None = None) -> Figures:
    """Returns the images of each exhibit that has a figure. What `painter` does not draw is drawn here."""
    waiting = {exhibit.name: exhibit.figure for exhibit in exhibits if exhibit.figure is not None}
    drawn = painter(waiting) if painter and waiting else {}
    drawn |= {name: images_of(figure, endings) for name, figure in waiting.items() if name not in drawn}
    return {exhibit.name: images for exhibit in exhibits if (images := drawn.get(exhibit.name, exhibit.images))}


def images_of(figure: Any, endings: Sequence[str]) -> dict[str, bytes]:
    """Returns a figure, or a `style.Drawing` of one, as the bytes of a file with each ending."""
    figure = figure.figure() if isinstance(figure, style.Drawing) else figure
    _register_slim_font()
    images = {}
    with style.applied({"font.sans-serif": [SLIM_FAMILY]}):
        if engine := figure.get_layout_engine():  # Left to savefig, the layout would cost each file one more drawing.
            figure.set_dpi(DPI)
            engine.execute(figure)
            figure.set_layout_engine(None)
        for ending in endings:
            figure.savefig(file := io.BytesIO(), format=ending, **OPTIONS[ending])
            images[ending] = file.getvalue()
    return images


def figure_path(folder: Path, name: str, ending: str = "png") -> Path:
    """Returns where a results' folder keeps a figure."""
    return folder / "figures" / f"{name}.{ending}"


@cache
def _register_slim_font() -> None:
    """Gives matplotlib a copy of DejaVu Sans with only the usual characters, which is kept in matplotlib's cache.

    Each PDF cuts its own characters out of the font, and from the whole font that takes longer than the drawing.
    """
    path = Path(matplotlib.get_cachedir(), f"rotelab-latin-{matplotlib.__version__}.ttf")
    if not path.exists():
        options = subset.Options(layout_features=[], legacy_kern=True, notdef_outline=True)
        options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
        subsetter, draft = subset.Subsetter(options), path.with_suffix(f".{uuid.uuid4().hex}")
        subsetter.populate(unicodes=SLIM_CHARACTERS)
        with subset.load_font(font_manager.findfont("DejaVu Sans"), options, dontLoadGlyphNames=True) as font:
            subsetter.subset(font)
            font.save(draft)
        draft.replace(path)
    font_manager.fontManager.ttflist.append(font_manager.FontEntry(str(path), name=SLIM_FAMILY, size="scalable"))
