"""Text corpora, streamed a document at a time."""

import glob
import json
import os
import re
import sysconfig
import tokenize
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from rotelab.errors import InputError, require
from rotelab.settings.corpus import HubCorpusConfig, TextCorpusConfig
from rotelab.storage.cache import Cache, digest
from rotelab.storage.hub import hub_errors
from rotelab.storage.tables import file_format, find_header

BUILDERS = {"txt": "text", "jsonl": "lines", "json": "json", "csv": "csv", "tsv": "csv", "parquet": "parquet"}
NOT_LIBRARY = {"site-packages", "dist-packages", "test", "tests", "idle_test", "__pycache__"}
WHOLE_FILE_BYTES = 1 << 22  # Larger text files are streamed by line.

Document = Iterable[str]  # Its text, in parts.


@dataclass(frozen=True)
class Texts:
    digest: str
    documents: Callable[[], Iterator[Document]]
    size: int | None  # In bytes, where that says how much text there is.


def open_texts(corpus: TextCorpusConfig, cache: Cache) -> Texts:
    content: Any
    size = None
    if isinstance(corpus, HubCorpusConfig):
        content = [_hub_content(corpus, cache), corpus.subset, corpus.split]
        read = partial(_hub_documents, corpus, content[0])
    else:
        files = _library_files() if corpus.name == "stdlib" else find_files(str(corpus.path))
        content = [[file_format(path), cache.content_digest(path)] for path in files]
        read = partial(_file_documents, files, corpus.column)
        if corpus.name == "stdlib":
            read = partial(_source_documents, files)
        if corpus.max_documents is None and all(path.suffix in (".py", ".txt", ".jsonl", ".csv") for path in files):
            size = sum(path.stat().st_size for path in files)
    identity = digest([content, corpus.column, corpus.max_documents])
    return Texts(identity, lambda: islice(read(), corpus.max_documents), size)


def text_at(path: str, column: str, split: str | None) -> TextCorpusConfig:
    """Files if there are any by that name, and otherwise a data set on the Hub."""
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", path) or Path(path).parent.is_dir():
        return TextCorpusConfig("files", path, column=column)
    if split is None:
        import datasets

        with hub_errors(f"the data set {path}"):
            splits = datasets.get_dataset_split_names(path)
        split = splits[0] if len(splits) == 1 else "validation"
    return HubCorpusConfig("hf", path, column=column, split=split)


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
            yield [file.read()]


def find_files(pattern: str) -> list[Path]:
    """A file, everything under a folder, or a glob's matches. Hidden files are passed over."""
    named = Path(pattern).expanduser()
    query = glob.escape(str(named)) if named.exists() else str(named)
    matches = glob.glob(f"{query}/**" if named.is_dir() else query, recursive=True)  # noqa: PTH207
    files = sorted(path for path in map(Path, matches) if path.is_file())
    require(files, f"no files match {pattern}")
    others = [path for path in files if file_format(path) not in BUILDERS and file_format(path) != "md"]
    if named.is_dir() and len(others) < len(files) and others:
        raise InputError(
            f"{pattern} mixes corpus files with others, such as {others[0].name}: "
            f"choose among them with a glob, such as '{named}/**/*{_ending(files, others)}'"
        )
    return files


def _ending(files: list[Path], others: list[Path]) -> str:
    return min(set(files) - set(others)).suffix


def _file_documents(files: list[Path], column: str) -> Iterator[Document]:
    """A file with any other ending is plain text, and one document."""

    def is_small_text(path: Path) -> bool:
        return BUILDERS.get(file_format(path), "text") == "text" and path.stat().st_size < WHOLE_FILE_BYTES

    for small, run in groupby(files, is_small_text):
        paths = list(run)
        if small:
            yield from ([text] for text in _read("text", paths, "text", sample_by="document"))
            continue
        for path in paths:
            builder = BUILDERS.get(file_format(path), "text")
            if builder == "text":
                yield _read("text", [path], "text", keep_linebreaks=True)
            else:
                yield from ([text] for text in _table_texts(builder, path, column))


def _table_texts(builder: str, path: Path, column: str) -> Iterator[str]:
    if builder == "lines":
        return _json_lines(path, column)
    if builder != "csv":
        return _read(builder, [path], column)
    from datasets import Features, Value

    header = find_header(path, [column])
    names = [f"column {index}" for index in range(len(header.names))]
    # Every field is text, and the header is read as a row, so that a line with too many fields is an error.
    options = {"sep": header.separator, "skiprows": header.line, "header": None, "column_names": names}
    features = Features({name: Value("string") for name in names})
    wanted = names[header.names.index(column.lower())]
    return islice(_read("csv", [path], wanted, features=features, na_filter=False, **options), 1, None)


def _json_lines(path: Path, column: str) -> Iterator[str]:
    """Read as lines, since datasets' JSON reader turns text that looks like a date into one."""
    for number, line in enumerate(_read("text", [path], "text"), 1):
        if line.strip():
            try:
                record = dict(json.loads(line))
            except (ValueError, TypeError) as error:
                raise InputError(f"{path} cannot be read: line {number} is not a JSON object ({error})") from error
            yield _text(str(path), column, number, record[_named(f"line {number} of {path}", column, list(record))])


def _named(source: str, column: str, names: list[str]) -> str:
    found = [column] if column in names else [name for name in names if name.strip().lower() == column.lower()]
    if len(found) != 1:
        raise InputError(f"{source} has no column {column!r}; set corpus.column= to one of {', '.join(names)}")
    return found[0]


def _text(source: str, column: str, number: int, value: object) -> str:
    if not isinstance(value, str):
        raise InputError(f"{source}: {column!r} in record {number} is not text: {value!r:.60}")
    return value


def _read(builder: str, paths: list[Path], column: str, **options: Any) -> Iterator[str]:
    if builder != "parquet":
        options["encoding"] = "utf-8-sig"
    source = str(paths[0]) + (f" or one of the {len(paths) - 1} files after it" if len(paths) > 1 else "")
    names = [glob.escape(str(path.resolve())) for path in paths if path.stat().st_size]
    if names:
        yield from _column(source, column, builder, data_files=names, split="train", **options)


def _column(source: str, column: str, /, *arguments: Any, **options: Any) -> Iterator[str]:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # Even a local load would call home.
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    try:
        number = 0
        for batch in datasets.load_dataset(*arguments, streaming=True, **options).with_format("arrow").iter(256):
            for value in batch[_named(source, column, batch.column_names)].to_pylist():
                number += 1
                yield _text(source, column, number, value)
    except InputError:
        raise
    except Exception as error:  # datasets wraps every reader's own exceptions.
        cause = error.__cause__ or error
        advice = " Save it as UTF-8." if isinstance(cause, UnicodeError) else ""
        raise InputError(f"{source} cannot be read: {str(cause).strip() or 'it is empty'}.{advice}") from error


def _hub_content(corpus: HubCorpusConfig, cache: Cache) -> Any:
    """The data set's commit, or the digests of a local copy's files."""
    folder = Path(str(corpus.path)).expanduser()
    if folder.is_dir():
        files = sorted(path for path in folder.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {path.relative_to(folder).as_posix(): cache.content_digest(path) for path in files}
    from huggingface_hub import dataset_info

    with hub_errors(f"the data set {corpus.path}"):
        return dataset_info(str(corpus.path), revision=corpus.revision).sha


def _hub_documents(corpus: HubCorpusConfig, content: Any) -> Iterator[Document]:
    path = str(Path(str(corpus.path)).expanduser())
    commit = content if isinstance(content, str) else None
    for text in _column(path, corpus.column, path, corpus.subset, split=corpus.split, revision=commit):
        yield [text]
