"""Progress bars with the time left. They are drawn only on a terminal, and vanish when done."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from rotelab.terminal import printable

Advance = Callable[[float], None]

_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeRemainingColumn(),
    console=Console(stderr=True),
    transient=True,
    redirect_stdout=False,  # Through rich, escapes in what others print would reach the terminal.
    redirect_stderr=False,
    refresh_per_second=4,
    speed_estimate_period=600,
)
_changing = threading.Lock()


def hide_progress() -> None:
    """Turns the bars off, for jobs that share a terminal."""
    _bars.disable = True


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Advance]:
    """Shows a bar while the block runs, and yields the function that advances it."""
    drawn = _bars.console.is_terminal and not _bars.disable
    with _changing:
        task = _bars.add_task(printable(description), total=total)
        if drawn:
            _bars.start()
    try:
        yield lambda amount: _bars.advance(task, amount)
    finally:
        with _changing:
            _bars.remove_task(task)
            if drawn and not _bars.tasks:
                _bars.stop()
