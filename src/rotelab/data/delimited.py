"""One column of text from a CSV or TSV file, exactly as it was written."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from rotelab.data.records import open_text
from rotelab.errors import InputError, require
from rotelab.storage.tables import Header, find_header

RAW_QUOTES = "raw quotes"  # A quotation mark is only a character.
SPACED = "spaced"  # A space follows each separator, and is not text.
LONGEST_FIELD = (1 << 31) - 1
_QUOTED = r'"(?:[^"]|"")*+"'
_TSV_RECORD = re.compile(rf'(?:{_QUOTED}|[^"\t]*+)(?:\t(?:{_QUOTED}|[^"\t]*+))*+')


def delimited_texts(path: Path, column: str, dialect: Collection[str]) -> Iterator[str]:
    """Yields a column's value in each record. `dialect` is what `find_dialect` returned."""
    header = find_header(path, [column])
    require(header.names.count(column.lower()) == 1, f"{path} has two columns named {column!r}")
    wanted = header.names.index(column.lower())
    for line, fields, _ in _records(path, header, dialect):
        if len(fields) > len(header.names):
            raise InputError(f"{path}: line {line} has {len(fields)} fields, and its header {len(header.names)}")
        yield fields[wanted] if wanted < len(fields) else ""


def find_dialect(path: Path, column: str) -> list[str]:
    """Lists the ways in which a file departs from plain CSV: `RAW_QUOTES`, `SPACED` or neither."""
    header = find_header(path, [column])
    with open_text(path, newline="") as file:
        names = next(islice(file, header.line, None), "")
    if 0 < names.count(header.separator) == names.count(f"{header.separator} "):
        return [SPACED]
    is_tsv = header.separator == "\t" and not names.startswith('"')
    return [RAW_QUOTES] if is_tsv and _has_raw_quotes(path, header) else []


def _has_raw_quotes(path: Path, header: Header) -> bool:
    """Whether a tab-separated file has quotation marks that belong to its text.

    Spreadsheets and pandas quote a field as CSV does, while other programs write each text as it is, one
    to a line. Read the wrong way, a text that starts with a quotation mark swallows the lines after it.
    """
    one_a_line, opens_quote = True, False
    with open_text(path, newline="") as file:
        for line in filter(str.strip, islice(file, header.line + 1, None)):
            one_a_line &= line.count("\t") == len(header.names) - 1
            opens_quote |= line.startswith('"') or '\t"' in line
    if not opens_quote:
        return False
    well_quoted, has_escape, spanning = True, False, 0  # The last is a line where a record of several lines ends.
    try:
        for number, fields, text in _records(path, header, ()):
            well_quoted &= bool(_TSV_RECORD.fullmatch(text))
            has_escape |= any('"' in field for field in fields)
            spanning = spanning or (number if "\n" in text or "\r" in text else 0)
    except InputError:
        return one_a_line  # If not, reading the file reports the error.
    if one_a_line and (not well_quoted or (spanning and not has_escape and len(header.names) > 1)):
        return True
    require(
        not spanning or (well_quoted and (has_escape or not one_a_line)),
        f"{path}: the quotation marks that close on line {spanning} may enclose one text of several lines, "
        "or belong to separate texts. Save the file as JSON lines, CSV or Parquet",
    )
    return False


def _records(path: Path, header: Header, dialect: Collection[str]) -> Iterator[tuple[int, list[str], str]]:
    """Each record below the header: its last line's number, its fields, and its text in the file."""
    consumed: list[str] = []

    def lines() -> Iterator[str]:
        for line in islice(file, header.line + 1, None):
            consumed.append(line)
            yield line

    with open_text(path, newline="") as file:
        reader = csv.reader(
            lines(),
            delimiter=header.separator,
            quoting=csv.QUOTE_NONE if RAW_QUOTES in dialect else csv.QUOTE_MINIMAL,
            skipinitialspace=SPACED in dialect,
            strict=True,
        )
        while True:
            limit = csv.field_size_limit(LONGEST_FIELD)  # The limit is global, so it is put back at once.
            try:
                fields = next(reader, None)
            except csv.Error as error:
                first = header.line + reader.line_num - len(consumed) + 2
                raise InputError(
                    f"{path} cannot be read: the quotation marks from line {first} on are not CSV's ({error})"
                ) from error
            finally:
                csv.field_size_limit(limit)
            if fields is None:
                return
            text = "".join(consumed).rstrip("\r\n")
            consumed.clear()
            if len(fields) > 1 or text.strip(" \t"):
                yield header.line + 1 + reader.line_num, fields, text
