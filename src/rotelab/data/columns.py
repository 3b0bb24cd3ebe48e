"""Finds the text in a record or a batch of records, and refuses what is not text."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from rotelab.errors import InputError


def column_named(source: str, column: str, names: list[str]) -> str:
    """Returns the one of `names` that is `column`, in any letter case if none is exactly."""
    matches = [column] if column in names else [name for name in names if name.strip().lower() == column.lower()]
    if len(matches) != 1:
        raise InputError(f"{source} has no column {column!r}; set corpus.column= to one of {', '.join(names)}")
    return matches[0]


def checked_text(source: str, column: str, number: int, value: object) -> str:
    """Returns the value of record `number`, if it is text that a tokenizer can read."""
    if not isinstance(value, str):
        raise InputError(f"{source}: {column!r} in record {number} is not text: {value!r:.60}")
    try:
        value.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"{source}: {column!r} in record {number} holds half of a surrogate pair, {value[error.start]!a}, "
            "which is not a character: remove it"
        ) from error
    return value


def batch_texts(source: str, column: str, batches: Iterable[Any]) -> Iterator[str]:
    """Yields a column's values from Arrow batches."""
    number = 0
    for batch in batches:
        values = batch[column_named(source, column, batch.column_names)]
        # `datasets` stores a column of mixed types as JSON source, which would pass for text.
        if isinstance(values.type, pa.JsonType):
            raise InputError(f"{source}: {column!r} holds values that are not text")
        for value in values.to_pylist():
            number += 1
            yield checked_text(source, column, number, value)
