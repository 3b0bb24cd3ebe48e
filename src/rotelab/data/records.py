"""The text of a file, and the records of a JSON file, under any compression."""

import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from rotelab.errors import InputError, require
from rotelab.storage.limits import require_memory
from rotelab.storage.tables import open_bytes

JSON_FORMATS = ("json", "jsonl", "ndjson", "jsonlines", "jl")
JSON_GROWTH = 3  # Memory for one byte of JSON that is parsed whole.
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, ZstdError)
_VISIBLE = re.compile(r"\S")


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[IO[str]]:
    """Opens a UTF-8 file, and turns a failure to read it into an error that names it."""
    not_text = f"{path} is not UTF-8 text: save it as UTF-8"
    try:
        with open_bytes(path) as raw:
            first = raw.read(1 << 12)
        # UTF-16 with no byte-order mark is valid UTF-8, full of NULs. A stray NUL is only a character.
        require(first.count(0) <= max(1, len(first) // 50), not_text)
        with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig", newline=newline) as file:
            yield file
    except UnicodeDecodeError as error:
        raise InputError(not_text) from error
    except DAMAGE as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def json_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yields the objects of a JSON file, exactly as they were written.

    The file may hold one object per line, which is streamed, or a list of objects, or objects over several lines.
    """
    for number, value in enumerate(json_values(path), 1):
        if not isinstance(value, dict):
            raise InputError(f"{path}: record {number} is not a JSON object: {value!r:.60}")
        yield value


def json_values(path: Path) -> Iterator[Any]:
    """Yields the values of a JSON file. A list that is the whole file stands for its items."""
    with open_text(path) as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
        number, line = next(lines, (0, ""))
        if _is_whole_object(line):
            yield from (_parse_line(path, *numbered) for numbered in chain([(number, line)], lines))
        elif line:
            require_memory(path.stat().st_size * JSON_GROWTH, str(path), "save it with one JSON object per line")
            yield from _parse_whole(path, "\n" * (number - 1) + line + file.read())


def _is_whole_object(line: str) -> bool:
    try:
        return line.lstrip().startswith("{") and isinstance(json.loads(line), dict)
    except ValueError, RecursionError:
        return False


def _parse_line(path: Path, number: int, line: str) -> Any:
    try:
        return json.loads(line.removeprefix("\ufeff"))  # Files that were joined keep their byte-order marks.
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise InputError(f"{path} cannot be read: line {number} is not JSON ({reason})") from error


def _parse_whole(path: Path, text: str) -> Iterator[Any]:
    decoder, place = json.JSONDecoder(), 0
    while visible := _VISIBLE.search(text, place):
        is_first = not place
        try:
            value, place = decoder.raw_decode(text, visible.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} cannot be read: it is not JSON ({error})") from error
        is_whole_file = is_first and not _VISIBLE.search(text, place)
        yield from value if is_whole_file and isinstance(value, list) else [value]
