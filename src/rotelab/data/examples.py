"""Tokenised examples as trainers take them (`input_ids`, `labels`, `attention_mask`), turned into sequences."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from rotelab.data.padding import SpecialIds, find_padding
from rotelab.data.sequences import Sequences
from rotelab.errors import InputError, require

IGNORED = -100
LOSS_MASKS = ("completion_mask", "assistant_masks", "loss_mask")  # 1 where the loss saw a token.
COLUMNS = ("input_ids", "labels", "attention_mask", "position_ids", "seq_lengths", *LOSS_MASKS)
GIVE_A_MASK = "Give labels or an attention_mask with them, or cut the padding off"


@dataclass(frozen=True)
class Examples:
    """The sequences in a table of examples. A packed row holds several."""

    sequences: Sequences
    row: np.ndarray  # The table's row that each sequence came from.
    row_lengths: np.ndarray  # Of each row as it is stored, with any padding.
    explicit: bool  # The table said which tokens count, so there is no padding left to find.
    labelled: bool = True  # It said so with labels or a loss mask, which leaves a collator nothing to decide.


def as_sequences(tokens: Any, labels: Any = None, special: SpecialIds | None = None) -> Sequences:
    """Reads a caller's examples. With no mask or labels, the model's `special` ids tell what is padding."""
    examples = read_examples(tokens, labels)
    padding = find_padding(examples.sequences, special, GIVE_A_MASK) if special and not examples.explicit else None
    return padding.strip(examples.sequences) if padding else examples.sequences


def read_examples(examples: Any, labels: Any = None) -> Examples:
    """Reads an array, lists of ids, a BatchEncoding or dict of columns, a list of dicts, a DataFrame or a data set."""
    if isinstance(examples, Sequences):
        require(labels is None, "these sequences already know their labels")
        return Examples(examples, np.arange(len(examples)), examples.lengths, True)
    columns = {name: _ragged(name, values) for name, values in _columns(examples, labels).items()}
    ids = columns.pop("input_ids")
    packs = columns.pop("seq_lengths", None)
    for name, column in columns.items():
        require(
            np.array_equal(column.offsets, ids.offsets),
            f"{name} must have a value for each of input_ids, but their lengths differ",
        )
    values = {name: column.tokens for name, column in columns.items()}
    row = ids.owners
    counted = _counted(ids, values)
    starts = _starts(ids, values, packs)

    real = values["attention_mask"] != 0 if "attention_mask" in values else np.ones(len(row), bool)
    if "attention_mask" not in values and "labels" in values:
        real = ~_unlabelled_tail(ids, counted)
    else:
        _require_no_holes(ids, real, row)
    # An empty row stays, as an empty sequence, so that the others keep their numbers.
    piece = (np.cumsum(starts) + np.cumsum(ids.lengths == 0)[row] - 1)[real]
    owners = np.sort(np.concatenate([row[starts], np.flatnonzero(ids.lengths == 0)]))
    lengths = np.bincount(piece, minlength=len(owners))
    empty_rows = np.bincount(owners, lengths, len(ids)) == 0
    kept = (lengths > 0) | (empty_rows[owners] & (np.diff(owners, prepend=-1) > 0))
    mask = None if counted[real].all() else counted[real]
    sequences = Sequences.from_lengths(ids.tokens[real], lengths[kept], mask)
    require(
        sequences.tokens.min(initial=0) >= 0, f"token id {sequences.tokens.min(initial=0)} is outside any vocabulary"
    )
    explicit, labelled = values.keys() - {"position_ids"}, values.keys() & {"labels", *LOSS_MASKS}
    return Examples(sequences, owners[kept], ids.lengths, bool(explicit), bool(labelled))


def to_table(sequences: Sequences) -> pa.Table:
    """The sequences as `input_ids` and `labels`, which `read_examples` reads back."""
    tokens = sequences.tokens.astype(np.int32)
    labels = tokens if sequences.mask is None else np.where(sequences.mask, tokens, np.int32(IGNORED))
    columns = {"input_ids": tokens, "labels": labels, "attention_mask": np.ones(len(tokens), np.int8)}
    return pa.table({name: pa.LargeListArray.from_arrays(sequences.offsets, flat) for name, flat in columns.items()})


def _columns(examples: Any, labels: Any) -> dict[str, Any]:
    if hasattr(examples, "with_format") and hasattr(examples, "__len__") and not isinstance(examples, Mapping):
        # A `datasets.Dataset`. Arrow spares a Python object for each token, but would skip a transform.
        examples = examples[:] if examples.format["type"] == "custom" else examples.with_format("arrow")[:]
    if isinstance(examples, pa.Table):
        examples = dict(zip(examples.column_names, examples.columns, strict=True))
    elif not isinstance(examples, Mapping | pd.DataFrame) and not hasattr(examples, "shape"):
        require(
            not isinstance(examples, str) and np.iterable(examples),
            f"a {type(examples).__name__} is not a set of examples",
        )
        examples = [examples[at] for at in range(len(examples))] if hasattr(examples, "__getitem__") else list(examples)
        if examples and isinstance(examples[0], Mapping):
            names = dict.fromkeys(name for example in examples for name in example)
            examples = {name: [example.get(name) for example in examples] for name in names}
    if not isinstance(examples, Mapping | pd.DataFrame):
        examples = {"input_ids": examples}
    require(
        "input_ids" in examples,
        f"the examples have no input_ids, only {', '.join(map(str, examples)) or 'nothing'}: give them tokenised, as "
        "the trainer had them (with TRL, that is trainer.train_dataset)",
    )
    columns = {name: examples[name] for name in COLUMNS if name in examples and examples[name] is not None}
    return columns if labels is None else columns | {"labels": labels}


def _ragged(name: str, values: Any) -> Sequences:
    """One column, with a list of whole numbers in each row."""
    shape = f"{name} must be [sequences, length], or a list of integer ids for each sequence"
    if hasattr(values, "cpu"):
        values = values.cpu().numpy()
    if isinstance(values, np.ndarray) and values.dtype != object:
        require(values.ndim == 2, f"{shape}, not of shape {values.shape}")
        column = Sequences.from_array(values)
    else:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            try:
                values = pa.array([row.cpu().numpy() if hasattr(row, "cpu") else row for row in values])
            except (pa.ArrowException, OverflowError, TypeError) as error:
                raise InputError(f"{shape}: {error}") from error
        if not len(values):
            return Sequences.from_lengths(np.empty(0, np.int64), [])
        if values.null_count:
            raise InputError(f"example {compute.index(values.is_null(), True)} has no {name}")
        require(pa.types.is_nested(values.type) and not pa.types.is_struct(values.type), f"{shape}, not {values.type}")
        flat = compute.list_flatten(values)
        column = Sequences.from_lengths(np.asarray(flat), np.asarray(compute.list_value_length(values)))
    if not len(column.tokens):
        return Sequences(np.empty(0, np.int64), column.offsets)
    if column.tokens.dtype == np.float64 and (np.abs(column.tokens) < 2**53).all() and not (column.tokens % 1).any():
        return Sequences(column.tokens.astype(np.int64), column.offsets)  # Some writers of JSON give 5.0 for 5.
    is_mask = "mask" in name and column.tokens.dtype.kind in "bf"
    require(column.tokens.dtype.kind in "iu" or is_mask, f"{name} must be integer ids, not {column.tokens.dtype}")
    return column


def _counted(ids: Sequences, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each token, whether the loss saw it. Labels decide where there are any, as they do in a trainer."""
    if "labels" not in values:
        return np.all(
            [np.ones(len(ids.tokens), bool), *(values[name] != 0 for name in LOSS_MASKS if name in values)], 0
        )
    counted = values["labels"] != IGNORED
    wrong = counted & ids.targets & (values["labels"] != ids.tokens) & (values.get("attention_mask", 1) != 0)
    if wrong.any():
        raise InputError(
            f"the labels of example {np.searchsorted(ids.offsets, wrong.argmax(), 'right') - 1} differ from its "
            f"input_ids. A label is the token in the same place, or {IGNORED}: do not shift them"
        )
    return counted


def _starts(ids: Sequences, values: Mapping[str, np.ndarray], packs: Sequences | None) -> np.ndarray:
    """For each token, whether a sequence starts there: at a row's start, or where a packed row's next one does."""
    starts = ~ids.targets
    if packs is not None:
        totals = np.concatenate([[0], np.cumsum(packs.tokens)])
        require(np.array_equal(totals[packs.offsets], ids.offsets), "seq_lengths do not add up to the rows' lengths")
        starts[totals[:-1][packs.tokens > 0]] = True
    elif (positions := values.get("position_ids")) is not None:
        starts[1:] |= (positions[1:] == 0) & (positions[:-1] != 0)
    elif (segments := values.get("attention_mask")) is not None:  # Some packers number the examples in it.
        starts[1:] |= segments[1:] != segments[:-1]
    return starts


def _unlabelled_tail(ids: Sequences, counted: np.ndarray) -> np.ndarray:
    """Tokens after a row's last label. Padding or not, nothing that counts depends on them."""
    labelled = np.cumsum(counted)
    return (labelled == np.repeat(np.append(0, labelled)[ids.offsets[1:]], ids.lengths)) & ~counted


def _require_no_holes(ids: Sequences, real: np.ndarray, row: np.ndarray) -> None:
    begins = real & ~(np.roll(real, 1) & ids.targets)
    holed = np.bincount(row[begins], minlength=1) > 1
    require(not holed.any(), f"the attention_mask of example {holed.argmax()} has a hole: padding must be at the ends")
