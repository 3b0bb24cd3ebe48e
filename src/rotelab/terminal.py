"""Keeps users' text from acting on a terminal: control characters are printed as their escapes, such as `\\x1b`."""

import logging
import re
import sys
from collections.abc import Iterable
from typing import Any, TextIO

# All controls but the tab, the marks that reorder or break a line, and the bytes of a file name that is not UTF-8.
_CONTROL = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """The text as one line, with every control character escaped."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def say(*lines: object, file: TextIO | None = None) -> None:
    """Prints each on a line of its own, in one write."""
    print("".join(f"{printable(line)}\n" for line in lines), end="", file=file, flush=True)


def escape_output() -> None:
    """Escapes all that this process prints from now on, other libraries' warnings and tracebacks included."""
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _Escaping | None):
            setattr(sys, name, _Escaping(stream))


class OneLineFormatter(logging.Formatter):
    """Formats a log record as one printable line."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self.rich_proxied_file = stream  # Under this name, rich finds the real stream to draw progress bars on.

    def write(self, text: str) -> int:
        encoding = self.encoding or "utf-8"  # Findings may quote text that the terminal lacks.
        escaped = "\n".join(map(printable, str.split(text, "\n")))
        self.rich_proxied_file.write(escaped.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def isatty(self) -> bool:
        return False  # Libraries then send no colours, which would be escaped too.

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)
