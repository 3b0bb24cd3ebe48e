"""Opens whatever a user gives as tokenised sequences: a file, a saved data set, or examples in memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
lazy from datasets import Dataset

from rotelab.data.arrays import open_token_file
from rotelab.data.examples import COLUMNS, Examples, read_examples
from rotelab.data.megatron import has_index
from rotelab.data.padding import Padding, SpecialIds, UnpaddedSource, find_padding
from rotelab.data.records import JSON_FORMATS, json_records
from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.errors import InputError, require
from rotelab.storage.cache import Cache, digest
from rotelab.storage.limits import require_memory
from rotelab.storage.tables import file_format

PARQUET = ("parquet", "pq")
ROWS_AT_ONCE = 2048
BYTES_PER_TOKEN = 20  # While a table of examples is read.
STATE_PADDING = (
    "Say so with corpus.padding={token} if those runs are padding (and corpus.keep_end=true if the first of each "
    "closing run is a real end token), or corpus.padding=none if they are real. Or give a table with labels"
)


@dataclass(frozen=True)
class TokenFormat:
    """What a file of ids may not say of itself. The fields are the `corpus` settings of the same names."""

    dtype: str | None = None
    length: int | None = None
    padding: int | str = "auto"
    keep_end: bool = False

    def __post_init__(self) -> None:
        is_id = isinstance(self.padding, int)
        require(
            is_id or self.padding in ("auto", "none"), f"corpus.padding is an id, auto or none, not {self.padding!r}"
        )
        require(is_id or not self.keep_end, "corpus.keep_end needs the id in corpus.padding=")


@dataclass(frozen=True)
class OpenSequences:
    """Sequences, and how they lie in the rows that a trainer's order refers to."""

    source: SequenceSource
    digest: str  # Of the sequences as they are stored, with any padding.
    row: np.ndarray | None = None  # For packed rows, each sequence's row.
    row_lengths: np.ndarray | None = None  # None: all are as long as the longest sequence.
    labelled: bool = False  # The table said which tokens the loss saw.

    @property
    def rows(self) -> int:
        """The number of rows in the table."""
        return self.source.shape[0] if self.row is None else int(self.row[-1]) + 1


@dataclass(frozen=True)
class JoinedSource:
    """Two sources, the second numbered on from the first."""

    first: SequenceSource
    second: SequenceSource

    @property
    def shape(self) -> tuple[int, int]:
        return self.first.shape[0] + self.second.shape[0], max(self.first.shape[1], self.second.shape[1])

    @property
    def digest(self) -> str:
        return digest([self.first.digest, self.second.digest])

    def take(self, ids: np.ndarray) -> Sequences:
        later = ids >= self.first.shape[0]
        both = Sequences.concatenate([self.first.take(ids[~later]), self.second.take(ids[later] - self.first.shape[0])])
        return both.take(np.argsort(np.argsort(later, kind="stable")))


def open_sequences(given: Any, cache: Cache, form: TokenFormat, special: SpecialIds | None = None) -> OpenSequences:
    """Opens a path or reads examples, and takes off any padding, which the model's `special` ids help to find."""
    require(given is not None, "corpus=tokens needs corpus.path=, a file of tokenised sequences")
    path = Path(given).expanduser() if isinstance(given, str | Path) else None
    if path and not _holds_examples(path):
        source = open_token_file(path, cache, form.dtype, form.length)
        # Megatron never pads, and neither does a stream of ids.
        may_be_padded = path.is_file() and not has_index(path) and not getattr(source, "is_documents", False)
        return _unpadded(OpenSequences(source, source.digest), form, special if may_be_padded else None)
    require(not (form.dtype or form.length), "corpus.dtype and corpus.length are for files of bare ids")
    examples = _read_file(path) if path else read_examples(given)
    sequences = examples.sequences
    require(len(sequences.tokens), f"{path or 'the data set'} holds no tokens")
    packed = len(sequences) > len(examples.row_lengths)
    row = examples.row if packed else None
    opened = OpenSequences(sequences, sequences.digest, row, examples.row_lengths, examples.labelled)
    return _unpadded(opened, form, None if examples.explicit else special)


def _unpadded(opened: OpenSequences, form: TokenFormat, special: SpecialIds | None) -> OpenSequences:
    if isinstance(form.padding, int):
        padding: Padding | None = Padding(form.padding, form.keep_end)
    else:
        padding = find_padding(opened.source, special, STATE_PADDING) if special and form.padding == "auto" else None
    return replace(opened, source=UnpaddedSource(opened.source, padding)) if padding else opened


def _holds_examples(path: Path) -> bool:
    if path.is_dir():
        return any(any(path.glob(pattern)) for pattern in ("state.json", "dataset_dict.json", "*.parquet"))
    return file_format(path) in (*PARQUET, *JSON_FORMATS)


def _read_file(path: Path) -> Examples:
    require(path.exists(), f"{path} is not a file")
    parts, tokens, rows = [], 0, 0
    try:
        for table in _tables(path):
            try:
                part = read_examples(table)
            except InputError as error:
                raise InputError(f"{path}{f', counting from its row {rows}' if rows else ''}: {error}") from error
            parts.append(replace(part, row=part.row + rows))
            tokens, rows = tokens + len(part.sequences.tokens), rows + len(part.row_lengths)
            require_memory(tokens * BYTES_PER_TOKEN, str(path), "save it as a .npy, which is not read whole")
    except (pa.ArrowException, FileNotFoundError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    require(parts, f"{path} holds no examples")
    return Examples(
        Sequences.concatenate(part.sequences for part in parts),
        np.concatenate([part.row for part in parts]),
        np.concatenate([part.row_lengths for part in parts]),
        any(part.explicit for part in parts),
        any(part.labelled for part in parts),
    )


def _tables(path: Path) -> Iterator[Any]:
    """The examples in a file or folder, a few thousand at a time."""
    if (path / "dataset_dict.json").exists():
        splits = sorted(str(state.parent) for state in path.glob("*/state.json"))
        raise InputError(f"{path} holds several splits: name one of {', '.join(splits)}")
    if (path / "state.json").exists():
        yield from Dataset.load_from_disk(str(path)).with_format("arrow").iter(ROWS_AT_ONCE)
    elif path.is_dir() or file_format(path) in PARQUET:
        for part in _shards(path):
            with parquet.ParquetFile(part) as file:
                wanted = [name for name in file.schema_arrow.names if name in COLUMNS]
                batches = file.iter_batches(ROWS_AT_ONCE, columns=wanted if "input_ids" in wanted else None)
                yield from (pa.Table.from_batches([batch]) for batch in batches)
    else:
        records = json_records(path)
        yield from iter(lambda: list(islice(records, ROWS_AT_ONCE)), [])


def _shards(path: Path) -> list[Path]:
    """A folder's Parquet files, if their names leave no doubt of their order."""
    shards = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
    patterns = {"".join("0" if letter.isdigit() else letter for letter in shard.name) for shard in shards}
    require(len(patterns) == 1, f"the Parquet files in {path} are not numbered parts of one set: name one of them")
    return shards
