"""Leaves a job's figures to other processes, which load matplotlib while the job does its work."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from rotelab.report import drawing, style
from rotelab.report.drawing import ENDINGS, Figures, Painter
from rotelab.report.forking import Forked, can_fork

USUAL_MODULES = ("profile", "membership", "training")  # Whose drawings are likely to come.


@contextmanager
def forked_painter() -> Iterator[Painter | None]:
    """Yields a painter for one call of `draw_figures`, or None if this process cannot fork."""
    if not can_fork():
        yield None
        return
    child = Forked(_serve)

    def paint(figures: Mapping[str, Any]) -> Figures:
        child.send({name: figure for name, figure in figures.items() if isinstance(figure, style.Drawing)})
        return child.result() or {}

    try:
        yield paint
    finally:
        child.kill()


def _serve(messages: Iterator[Mapping[str, style.Drawing]]) -> Figures:
    gc.disable()  # This process ends long before its garbage could matter.
    for module in USUAL_MODULES:
        import_module(f"rotelab.report.{module}")
    drawing.images_of(style.Drawing(_warm_up), ENDINGS)
    by_size = sorted(next(messages).items(), key=lambda item: item[1].size, reverse=True)
    second = Forked(lambda _: _draw(by_size[1::2]))
    return _draw(by_size[::2]) | (second.result() or {})


def _draw(drawings: list[tuple[str, style.Drawing]]) -> Figures:
    return {name: drawing.images_of(figure, ENDINGS) for name, figure in drawings}


def _warm_up(figure: Any) -> None:
    figure.add_subplot().plot([-1, 1])
