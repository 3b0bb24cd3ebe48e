"""Text corpora, streamed a document at a time."""

import glob
import os
import re
import sysconfig
import tokenize
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from rotelab.data.columns import batch_texts, checked_text, column_named
from rotelab.data.delimited import delimited_texts, find_dialect
from rotelab.data.hub_texts import dataset_content, dataset_texts, validation_split
from rotelab.data.records import DAMAGE, JSON_FORMATS, json_values, open_text
from rotelab.errors import InputError, require
from rotelab.settings.corpus import HubCorpusConfig, TextCorpusConfig
from rotelab.storage.cache import Cache, digest
from rotelab.storage.tables import file_format, open_bytes

RECORD_FORMATS = (*JSON_FORMATS, "csv", "tsv", "parquet", "pq")
SAME_FORMAT = {"ndjson": "jsonl", "jsonlines": "jsonl", "jl": "jsonl"}
UNPACKED = (".py", ".txt", ".jsonl", ".csv")  # Files whose size says how much text they hold.
NOT_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idle_test", "__pycache__"}
PART = 1 << 20  # Characters of a plain file that are read at once.
FIND_VALIDATION = ""  # In place of a split's name.
_README = re.compile(r"readme(\.[\w.-]+)?|_success", re.IGNORECASE)
_ABOUT_RECORDS = re.compile(r"(licen[cs]e|copying|notice|changelog|citation)(\.(txt|md|rst|cff))?", re.IGNORECASE)


@dataclass(frozen=True)
class Document:
    """A text, which gives its parts when iterated."""

    parts: Iterable[str]
    source: str  # A file or a data set.
    record: int | None = None  # From 1.

    def __iter__(self) -> Iterator[str]:
        return iter(self.parts)

    @property
    def name(self) -> str:
        """Its source, and its record if it has one, as in `pages.jsonl#7`."""
        return self.source if self.record is None else f"{self.source}#{self.record}"


@dataclass(frozen=True)
class Texts:
    """A corpus that can be read again and again."""

    digest: str
    documents: Callable[[], Iterator[Document]]
    size: int | None  # In bytes, where that says how much text there is.


def file_texts(corpus: TextCorpusConfig, cache: Cache) -> Texts:
    """Opens the file, folder or glob in `corpus.path`."""
    files = find_files(str(corpus.path))
    contents = [_file_content(path, corpus.column, cache) for path in files]
    return _texts(corpus, contents, partial(_file_documents, files, corpus.column, contents), files)


def library_texts(corpus: TextCorpusConfig, cache: Cache) -> Texts:
    """Opens the source of Python's standard library."""
    files = _library_files()
    contents = [_file_content(path, corpus.column, cache) for path in files]
    return _texts(corpus, contents, partial(_source_documents, files), files)


def hub_texts(corpus: HubCorpusConfig, cache: Cache) -> Texts:
    """Opens a data set on the Hub, or a local copy of one."""
    version = dataset_content(corpus, cache)
    commit = version if isinstance(version, str) else None
    if corpus.split == FIND_VALIDATION:
        corpus = replace(corpus, split=validation_split(corpus, commit, cache))
    return _texts(corpus, [version, corpus.subset, corpus.split], partial(_dataset_documents, corpus, commit), [])


def _texts(corpus: TextCorpusConfig, content: Any, read: Callable[[], Iterator[Document]], files: list[Path]) -> Texts:
    is_sized = files and corpus.max_documents is None and all(path.suffix in UNPACKED for path in files)
    size = sum(path.stat().st_size for path in files) if is_sized else None
    identity = digest([content, corpus.column, corpus.max_documents])
    return Texts(identity, lambda: islice(read(), corpus.max_documents), size)


def find_files(pattern: str) -> list[Path]:
    """Lists a file, everything under a folder, or a glob's matches, without hidden files or those about the data."""
    named = Path(pattern).expanduser()
    require(
        not any((named / name).is_file() for name in ("dataset_info.json", "dataset_dict.json"))
        or not any(named.rglob("*.arrow")),
        f"{pattern} is a saved data set: give its text as one file, from dataset.to_parquet(FILE)",
    )
    query = glob.escape(str(named)) if named.exists() else str(named)
    matches = glob.glob(f"{query}/**" if named.is_dir() else query, recursive=True)  # noqa: PTH207
    files = _without_documentation(sorted({path for path in map(Path, matches) if path.is_file()}))
    require(files, f"no files match {pattern}")
    others = [path for path in files if file_format(path) not in (*RECORD_FORMATS, "txt", "md")]
    if named.is_dir() and 0 < len(others) < len(files):
        raise InputError(
            f"{pattern} mixes corpus files with others, such as {others[0].name}: "
            f"choose among them with a glob, such as '{named}/**/*{min(set(files) - set(others)).suffix}'"
        )
    return files


def _without_documentation(files: list[Path]) -> list[Path]:
    """Leaves out a README, unless it is among other Markdown, and a licence, unless among other plain text."""
    has_records = any(file_format(path) in RECORD_FORMATS for path in files)
    data = [
        path
        for path in files
        if file_format(path) in RECORD_FORMATS
        or not (_README.fullmatch(path.name) or (has_records and _ABOUT_RECORDS.fullmatch(path.name)))
    ]
    return files if all(file_format(path) == "md" for path in data) else data


def _file_content(path: Path, column: str, cache: Cache) -> list[str]:
    """All that decides a file's documents: its format, the digest of its bytes, and any dialect."""
    kind = file_format(path)
    content = [SAME_FORMAT.get(kind, kind), cache.content_digest(path)]
    if kind in ("csv", "tsv") and path.stat().st_size:
        return content + cache.remember("digests", ["dialect", content, column], partial(find_dialect, path, column))
    return content


def _file_documents(files: list[Path], column: str, contents: list[list[str]]) -> Iterator[Document]:
    for path, (kind, _, *dialect) in zip(files, contents, strict=True):
        if not path.stat().st_size:
            continue
        if kind not in RECORD_FORMATS:
            yield Document(_plain_text(path), str(path))
        elif kind in JSON_FORMATS:
            yield from _numbered(_json_texts(path, column), str(path))
        elif kind in ("csv", "tsv"):
            yield from _numbered(delimited_texts(path, column, dialect), str(path))
        else:
            yield from _numbered(_parquet_texts(path, column), str(path))


def _dataset_documents(corpus: HubCorpusConfig, commit: str | None) -> Iterator[Document]:
    return _numbered(dataset_texts(corpus, commit), str(corpus.path))


def _numbered(texts: Iterable[str], source: str) -> Iterator[Document]:
    return (Document([text], source, number) for number, text in enumerate(texts, 1))


def _plain_text(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        yield from iter(partial(file.read, PART), "")


def _json_texts(path: Path, column: str) -> Iterator[str]:
    """Yields each record's text. A record is an object with the column, or the text itself."""
    for number, record in enumerate(json_values(path), 1):
        text = record
        if isinstance(record, dict):
            text = record[column_named(f"record {number} of {path}", column, list(record))]
        yield checked_text(str(path), column, number, text)


def _parquet_texts(path: Path, column: str) -> Iterator[str]:
    try:
        with open_bytes(path) as content, parquet.ParquetFile(content) as file:
            name = column_named(str(path), column, file.schema_arrow.names)
            yield from batch_texts(str(path), column, file.iter_batches(256, columns=[name]))
    except (pa.ArrowException, UnicodeDecodeError, *DAMAGE) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _library_files() -> list[Path]:
    files = []
    for folder, subfolders, names in os.walk(sysconfig.get_path("stdlib")):
        # The build's own settings hold this machine's paths, and are not library code.
        subfolders[:] = [name for name in subfolders if name not in NOT_LIBRARY and "config-" not in name]
        files += [Path(folder, name) for name in names if name.endswith(".py") and "sysconfigdata" not in name]
    return sorted(files)


def _source_documents(files: list[Path]) -> Iterator[Document]:
    for path in files:
        with tokenize.open(path) as file:
            yield Document([file.read()], str(path))
