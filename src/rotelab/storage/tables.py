"""Reads tables as people save them: in any usual format, with a title above the header, in any letter case."""

import csv
import struct
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression
from pyarrow import feather, parquet

from rotelab.errors import InputError, require
from rotelab.storage.limits import require_memory
from rotelab.storage.numerals import MISSING, typed_columns

READ_ERRORS = (pa.ArrowException, ValueError, EOFError, OSError, KeyError, SyntaxError, BadZipFile, struct.error)
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
BYTES_PER_SCORE = 170  # Memory for one row of a panel, while it is estimated.
TEXT_GROWTH = 4  # Memory for one byte of a delimited file, while it is read.


@dataclass(frozen=True)
class Header:
    """Where a delimited file's header is, and what it holds."""

    line: int  # from 0
    separator: str
    names: list[str]  # stripped, in lower case


def file_format(path: Path) -> str:
    """Returns the file's ending, under any compression's."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if infer_compression(name.name) else name).suffix.lstrip(".")


def open_bytes(path: Path) -> IO[bytes]:
    """Opens a file, and decompresses it if its name says so."""
    return compr[infer_compression(path.name.lower())](path.open("rb"), mode="rb")


def find_header(path: Path, wanted: Collection[str]) -> Header:
    """Finds the first line that has one of the `wanted` names as a field."""
    with open_bytes(path) as file:
        lines = file.read(1 << 16).decode("utf-8-sig", errors="replace").splitlines()
    require(any(lines), f"{path} is empty")
    require("\0" not in lines[0], f"{path} is not UTF-8 text: save it as UTF-8")
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES)):
        # A lone column gives no sign of its separator, so the ending decides ties.
        separators = "\t" + SEPARATORS if file_format(path) == "tsv" else SEPARATORS
        splits = {s: next(csv.reader([line], delimiter=s, skipinitialspace=True), []) for s in separators}
        separator = max(splits, key=lambda s: len(splits[s]))
        names = [name.strip().lower() for name in splits[separator]]
        if any(name.lower() in names for name in wanted):
            return Header(number, separator, names)
    raise InputError(f"{path} has no column named {' or '.join(wanted)}; it begins {lines[0][:80]!r}")


def read_table(
    path: Path, anchors: Collection[str], renames: Mapping[str, str] = {}, labels: Collection[str] = ()
) -> pd.DataFrame:
    """Reads a Parquet, Feather, Stata, Excel or delimited file, with its column names in lower case.

    A header is known by one of `anchors`. `renames` maps our names to the file's. Columns in `labels` keep every
    digit and leading zero.
    """
    require(path.is_file(), f"{path} is not a file")
    ours = {theirs.strip().lower(): name for name, theirs in renames.items()}
    require(len(ours) == len(renames), f"two of {', '.join(renames)} are mapped to the same column")
    anchors, labels = ([renames.get(name, name).strip().lower() for name in names] for names in (anchors, labels))
    try:
        table = _read(path, anchors, labels)
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except READ_ERRORS as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    for theirs in ours:
        require(theirs in table, f"{path} has no column {theirs!r}; it has {', '.join(table.columns)}")
    replaced = [name for name in renames if name in table and name not in ours]
    return table.drop(columns=replaced).rename(columns=ours)


def _read(path: Path, anchors: list[str], labels: list[str]) -> pd.DataFrame:
    ending = file_format(path)
    require(ending not in ("xls", "ods", "xlsb"), f"{path} cannot be read: save it as .xlsx or .csv")
    if ending in ("parquet", "pq"):
        with parquet.ParquetFile(path) as stored:
            require_memory(stored.metadata.num_rows * BYTES_PER_SCORE, str(path), "keep fewer rows")
            return _from_arrow(stored.read(), labels)
    require_memory(path.stat().st_size * TEXT_GROWTH, str(path), "keep fewer rows, or save it as Parquet")
    with open_bytes(path) as file:
        if ending in ("feather", "ftr", "arrow"):
            return _from_arrow(feather.read_table(file), labels)
        if ending == "dta":
            return _from_stata(path, anchors, labels)
        if ending in ("xlsx", "xlsm"):
            sheets = pd.read_excel(file, None, header=None, dtype=str, engine="openpyxl", na_filter=False)
            return _from_text(path, _find_sheet(path, sheets, anchors), anchors, labels, points_only=True)
        header = find_header(path, anchors)
        # With the header read as a row, a line with too many fields is an error, never an index.
        text = pd.read_csv(
            file,
            sep=header.separator,
            header=None,
            skiprows=header.line,
            dtype=str,
            na_filter=False,
            encoding="utf-8-sig",
            skipinitialspace=True,
        )
    return _from_text(path, text, anchors, labels, points_only=header.separator != ";")


def _plain(name: object) -> str:
    return str(name).strip().lower()


def _from_stata(path: Path, anchors: list[str], labels: list[str]) -> pd.DataFrame:
    """Reads a Stata file. A column whose values all have labels is read as those, which its codes only number."""
    with open_bytes(path) as file, open_bytes(path) as again:
        shown, table = pd.read_stata(file), pd.read_stata(again, convert_categoricals=False)
    table = table.replace("", None)  # Stata's missing string.
    for name, column in shown.select_dtypes("category").items():
        if column.cat.categories.inferred_type == "string":
            text = _with_gaps(column.astype(object).astype("str").rename(_plain(name)), anchors, labels)
            (table[name],) = typed_columns(str(path), [text], labels, points_only=True)
    return table.rename(columns=_plain)


def _from_arrow(stored: pa.Table, labels: list[str]) -> pd.DataFrame:
    table = stored.to_pandas()
    if any(table.index.names):
        table = table.reset_index(drop=all(name in table for name in table.index.names))
    for name, column in zip(stored.column_names, stored.columns, strict=True):
        # pandas would round integers with gaps to floats.
        if _plain(name) in labels and pa.types.is_integer(column.type) and column.null_count:
            table[name] = pd.arrays.ArrowExtensionArray(column)
    return table.rename(columns=_plain)


def _find_sheet(path: Path, sheets: dict[str, pd.DataFrame], anchors: list[str]) -> pd.DataFrame:
    """Returns the one sheet that has a header, from that header down."""
    tables = {}
    for name, sheet in sheets.items():
        is_header = sheet.head(MAX_TITLE_LINES).map(_plain).isin(anchors).any(axis=1)
        if is_header.any():
            tables[name] = sheet.iloc[is_header.argmax() :]
    require(tables, f"{path} has no column named {' or '.join(anchors)}")
    require(len(tables) == 1, f"{path} has a table in each of the sheets {', '.join(tables)}: keep one of them")
    return next(iter(tables.values()))


def _from_text(
    path: Path, text: pd.DataFrame, anchors: list[str], labels: list[str], *, points_only: bool
) -> pd.DataFrame:
    """Types a table of text whose first row is its header."""
    body = text.iloc[1:].apply(lambda column: column.str.strip())
    body = body[body.fillna("").ne("").any(axis=1)]
    columns = [_with_gaps(body[at].rename(_plain(name)), anchors, labels) for at, name in text.iloc[0].items()]
    return pd.concat(typed_columns(str(path), columns, labels, points_only=points_only), axis=1).reset_index(drop=True)


def _with_gaps(text: pd.Series, anchors: list[str], labels: list[str]) -> pd.Series:
    """Marks empty cells as missing, and NA too in a column such as `batch`. An id may be any word."""
    return text.mask(text.isin(MISSING if text.name in labels and text.name not in anchors else [""]))
