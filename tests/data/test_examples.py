import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rotelab import InputError
from rotelab.data.examples import as_sequences, read_examples, to_table
from rotelab.data.padding import Padding, SpecialIds, special_ids
from rotelab.data.sequences import Sequences

# Each is a masked prompt, perhaps empty, and an answer.
TOKENS = st.integers(0, 9)
EXAMPLES = st.lists(st.tuples(st.lists(TOKENS, max_size=4), st.lists(TOKENS, min_size=1, max_size=4)), min_size=1)


def listed(sequences):
    targets = Sequences(sequences.targets, sequences.offsets)
    return [(ids.tolist(), np.flatnonzero(mask).tolist()) for ids, mask in zip(sequences, targets, strict=True)]


def padded(rows, value, left):
    width = max(map(len, rows)) + 1
    return np.array([[value] * (width - len(r)) + r if left else r + [value] * (width - len(r)) for r in rows])


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(EXAMPLES)
def test_every_form_of_the_same_examples_gives_the_same_sequences(examples):
    ids, labels = [p + a for p, a in examples], [[-100] * len(p) + a for p, a in examples]
    ones, joined = [[1] * len(row) for row in ids], [[token for row in rows for token in row] for rows in (ids, labels)]
    ragged, packed = {"input_ids": ids, "labels": labels}, {"input_ids": joined[:1], "labels": joined[1:]}
    forms = [
        ragged,
        pd.DataFrame(ragged),
        pd.DataFrame(ragged).to_dict("records"),
        datasets.Dataset.from_dict({name: rows[::-1] for name, rows in ragged.items()}).select(range(len(ids))[::-1]),
        {"input_ids": ids, "completion_mask": [[0] * len(p) + [1] * len(a) for p, a in examples]},
        {"input_ids": padded(ids, 3, False), "labels": padded(labels, -100, False)},
        packed | {"seq_lengths": [[len(row) for row in ids]]},
        packed | {"attention_mask": [[at + 1 for at, row in enumerate(ids) for _ in row]]},
        to_table(as_sequences(ids, labels)),
    ]
    if min(map(len, ids)) > 1:
        forms.append(packed | {"position_ids": [[at for row in ids for at in range(len(row))]]})
    for left in (False, True):
        columns = {"input_ids": (ids, 3), "labels": (labels, -100), "attention_mask": (ones, 0)}
        forms.append({name: torch.as_tensor(padded(*column, left)) for name, column in columns.items()})
    expected = [(p + a, list(range(max(len(p), 1), len(p + a)))) for p, a in examples]
    for form in forms:
        assert listed(as_sequences(form)) == expected
        assert as_sequences(form).digest == as_sequences(ragged).digest


def test_empty_and_packed_rows_keep_their_numbers():
    examples = read_examples({"input_ids": [[], [5, 6, 7, 8], [], [9, 9]], "seq_lengths": [[], [2, 2], [], [2]]})
    assert examples.row.tolist() == [0, 1, 1, 2, 3] and examples.sequences.lengths.tolist() == [0, 2, 2, 0, 2]


def test_a_key_covers_the_mask():
    ids = [[5, 6, 7]] * 3
    keys = as_sequences(ids, [[5, 6, 7], [-100, 6, 7], [-100, -100, 7]]).keys
    assert keys[0] == keys[1] == Sequences.from_array(np.array(ids, np.uint16)).keys[0] != keys[2]


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ({"input_ids": [[1, 2, 3]], "labels": [[2, 3, -100]]}, "do not shift"),
        ({"input_ids": [[1, 2, 3]], "labels": [[1, 2]]}, "lengths differ"),
        ({"input_ids": [[1, 2, 3]], "attention_mask": [[1, 0, 1]]}, "has a hole"),
        ({"input_ids": [[1, 2, 3]], "seq_lengths": [[2]]}, "do not add up"),
        ([{"input_ids": [1], "labels": [1]}, {"input_ids": [1]}], "example 1 has no labels"),
        ({"text": ["a"]}, "no input_ids, only text"),
        (["some text"], "list of integer ids"),
        ([[1.5, 2]], "integer ids"),
        ([1, 2], r"\[sequences, length\]"),
        ([[1, -100]], "id -100 is outside"),
    ],
)
def test_bad_examples_are_refused(examples, message):
    with pytest.raises(InputError, match=message):
        as_sequences(examples)


def test_a_padding_id_pads_either_end_and_an_end_token_is_asked_about():
    rows = np.array([[0, 0, 0, 5, 6], [7, 8, 0, 0, 0], [5, 6, 7, 8, 9], [0] * 5])
    assert list(map(list, as_sequences(rows, special=SpecialIds(0, (2,))))) == [[5, 6], [7, 8], [5, 6, 7, 8, 9], []]
    for config in ({"pad_token_id": 0, "eos_token_id": 0}, {"pad_token_id": None, "eos_token_id": [4, 0]}):
        with pytest.raises(InputError, match="run of the id 0"):
            as_sequences(rows, special=special_ids(config))
    assert list(map(list, Padding(0, keep_end=True).strip(Sequences.from_array(rows[:2])))) == [[5, 6], [7, 8, 0]]


@pytest.mark.parametrize("vocabulary", [3, 12, 97])
def test_special_ids_that_are_ordinary_tokens_stay(vocabulary):
    rows = np.random.default_rng(0).integers(0, vocabulary, (500, 16))
    np.testing.assert_array_equal(as_sequences(rows, special=SpecialIds(1, (0,))).array, rows)
