"""Tables as people save them: any usual separator, a title above the header, any letter case."""

import csv
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression
from pyarrow import parquet

from rotelab.errors import InputError, require
from rotelab.storage.limits import require_memory
from rotelab.storage.numerals import typed_columns

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
BYTES_A_SCORE = 170  # Memory for one row of a panel, while it is estimated.
TEXT_GROWTH = 4  # Memory for one byte of a delimited file, while it is read.


@dataclass(frozen=True)
class Header:
    line: int  # from 0
    separator: str
    names: list[str]  # stripped, in lower case


def file_format(path: Path) -> str:
    """The file's ending, under any compression's."""
    name = Path(path.name.lower())
    return (name.with_suffix("") if infer_compression(name.name) else name).suffix.lstrip(".")


def open_bytes(path: Path) -> IO[bytes]:
    return compr[infer_compression(path.name.lower())](path.open("rb"), mode="rb")


def find_header(path: Path, wanted: Collection[str]) -> Header:
    """The first line that has one of the `wanted` names as a field."""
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
    """A Parquet or delimited file, with its column names in lower case.

    A header is known by one of `anchors`. `renames` maps our names to the file's. Columns in `labels`
    are never read as numbers unless that keeps their values distinct.
    """
    require(path.is_file(), f"{path} is not a file")
    ours = {theirs.strip().lower(): name for name, theirs in renames.items()}
    try:
        if file_format(path) in ("parquet", "pq"):
            with parquet.ParquetFile(path) as file:
                require_memory(file.metadata.num_rows * BYTES_A_SCORE, str(path), "keep fewer rows")
                table = file.read().to_pandas()
            if any(table.index.names):
                table = table.reset_index(drop=all(name in table for name in table.index.names))
            table.columns = [str(name).strip().lower() for name in table.columns]
        else:
            require_memory(path.stat().st_size * TEXT_GROWTH, str(path), "keep fewer rows, or save it as Parquet")
            header = find_header(path, [renames.get(name, name) for name in anchors])
            table = _read_delimited(path, header, [renames.get(name, name).lower() for name in labels])
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (pa.ArrowException, pd.errors.ParserError, EOFError, OSError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    for theirs in ours:
        require(theirs in table, f"{path} has no column {theirs!r}; it has {', '.join(table.columns)}")
    replaced = [name for name in renames if name in table and name not in ours]
    return table.drop(columns=replaced).rename(columns=ours)


def _read_delimited(path: Path, header: Header, labels: list[str]) -> pd.DataFrame:
    with open_bytes(path) as file:
        # With the header read as a row, a line with too many fields is an error, never an index.
        text = pd.read_csv(
            file,
            sep=header.separator,
            header=None,
            skiprows=header.line,
            dtype=str,
            encoding="utf-8-sig",
            skipinitialspace=True,
        )
    text = text.iloc[1:].apply(lambda column: column.str.strip()).replace("", None).dropna(how="all")
    columns = [text.iloc[:, index].rename(name) for index, name in enumerate(header.names[: text.shape[1]])]
    numbers = typed_columns(str(path), columns, labels, points_only=header.separator != ";")
    return pd.concat(numbers, axis=1).reset_index(drop=True)
