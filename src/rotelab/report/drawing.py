"""Turns exhibits' figures into the bytes of PNG and PDF files."""

import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from rotelab.report.forking import Forked, can_fork

if TYPE_CHECKING:
    from rotelab.report.result import Exhibit

DPI = 200
OPTIONS: dict[str, Any] = {"png": {"dpi": DPI}, "pdf": {"metadata": {"CreationDate": None}}}
SLIM_FAMILY = "DejaVu Sans Latin"
SLIM_CHARACTERS = (*range(0x20, 0x100), 0x2212)  # Latin-1, and the minus sign.

Figures = dict[str, dict[str, bytes]]  # Images by exhibit and file ending.


def draw_figures(exhibits: Sequence["Exhibit"], *endings: str, may_fork: bool = False) -> Figures:
    """Returns the images of each exhibit that has a figure. With `may_fork`, a second core draws half of them."""
    waiting = [exhibit for exhibit in exhibits if exhibit.figure is not None]
    drawn = {exhibit.name: exhibit.images for exhibit in exhibits if exhibit.images}
    if may_fork and len(waiting) > 1 and can_fork():
        waiting.sort(key=lambda exhibit: len(exhibit.figure.axes) if exhibit.figure else 0)
        _register_slim_font()  # A child would not delete its own copy.
        child = Forked(lambda _: _draw(waiting[::2], endings))
        try:
            drawn |= _draw(waiting[1::2], endings)
        finally:
            drawn |= child.result() or {}
    # This includes the half of a child that failed, whose error is then raised here.
    drawn |= _draw([exhibit for exhibit in waiting if exhibit.name not in drawn], endings)
    return {exhibit.name: drawn[exhibit.name] for exhibit in exhibits if exhibit.name in drawn}


def figure_path(folder: Path, name: str, ending: str = "png") -> Path:
    """Where a results' folder keeps a figure."""
    return folder / "figures" / f"{name}.{ending}"


def images_of(figure: Any, endings: Sequence[str]) -> dict[str, bytes]:
    """Returns a figure as the bytes of a file with each ending."""
    import matplotlib

    from rotelab.report.style import STYLE

    _register_slim_font()
    images = {}
    with matplotlib.rc_context(STYLE | {"font.sans-serif": [SLIM_FAMILY]}):
        if engine := figure.get_layout_engine():  # Left to savefig, the layout would cost each file one more drawing.
            figure.set_dpi(DPI)
            engine.execute(figure)
            figure.set_layout_engine(None)
        for ending in endings:
            figure.savefig(file := io.BytesIO(), format=ending, **OPTIONS[ending])
            images[ending] = file.getvalue()
    return images


def _draw(exhibits: Sequence["Exhibit"], endings: Sequence[str]) -> Figures:
    return {exhibit.name: images_of(exhibit.figure, endings) for exhibit in exhibits}


@cache
def _register_slim_font() -> TemporaryDirectory[str]:
    """Cuts the usual characters out of DejaVu Sans, into a file that lasts as long as the returned folder.

    Each PDF cuts its own characters out of the font, and from the whole font that takes longer than the drawing.
    """
    from fontTools import subset
    from matplotlib import font_manager

    options = subset.Options(layout_features=[], legacy_kern=True, hinting=True, notdef_outline=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    folder, subsetter = TemporaryDirectory(), subset.Subsetter(options)
    subsetter.populate(unicodes=SLIM_CHARACTERS)
    path = str(Path(folder.name, "slim.ttf"))
    with subset.load_font(font_manager.findfont("DejaVu Sans"), options, dontLoadGlyphNames=True) as font:
        subsetter.subset(font)
        font.save(path)
    font_manager.fontManager.ttflist.append(font_manager.FontEntry(path, name=SLIM_FAMILY, size="scalable"))
    return folder
