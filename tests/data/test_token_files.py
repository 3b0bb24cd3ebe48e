import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rotelab import InputError
from rotelab.data.arrays import open_token_file
from rotelab.data.documents import DocumentSource
from rotelab.indexing import blocks

IDS = np.random.default_rng(0).integers(3, 5000, 644)


@pytest.mark.parametrize(("name", "dtype"), [("train.bin", "uint16"), ("part-0.npy", "uint32")])
def test_bare_ids_are_cut_or_are_one_document(tmp_path, cache, name, dtype):
    IDS.astype(dtype).tofile(path := tmp_path / name)
    cut, whole = open_token_file(path, cache, dtype, 64), open_token_file(path, cache, dtype)
    np.testing.assert_array_equal(cut.take(np.arange(cut.shape[0])).array, IDS[:640].reshape(10, 64))
    np.testing.assert_array_equal(whole.take(np.arange(1)).array, [IDS])
    assert whole.is_documents
    assert len({cut.digest, whole.digest, open_token_file(path, cache, dtype, 32).digest}) == 3
    with pytest.raises(InputError, match=r"corpus\.dtype=.*corpus\.length="):
        open_token_file(path, cache)


@pytest.mark.parametrize(
    ("stored", "stated", "length", "message"),
    [
        ("uint16", "uint32", 8, "would run from"),
        ("uint32", "uint16", 8, "every second one"),
        ("uint16", "float16", 8, "must be one of"),
        ("uint16", "uint16", 645, "does not fit"),
    ],
)
def test_a_wrong_type_or_length_is_refused(tmp_path, cache, stored, stated, length, message):
    IDS.astype(stored).tofile(tmp_path / "train.bin")
    with pytest.raises(InputError, match=message):
        open_token_file(tmp_path / "train.bin", cache, stated, length)


def test_one_long_document_is_indexed_a_block_at_a_time(tmp_path, cache):
    np.resize(IDS.astype("<u2"), 1 << 23).tofile(tmp_path / "train.bin")
    source = open_token_file(tmp_path / "train.bin", cache, "uint16")
    tracemalloc.start()
    try:
        assert sum(map(len, blocks.sequence_blocks(source)())) == (1 << 23) + 1
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.lists(st.integers(0, 5), max_size=12), min_size=1, max_size=8), st.data())
def test_ragged_documents_become_blocks(documents, data):
    stream = np.array([token for document in documents for token in document], int)
    source = DocumentSource(lambda start, stop: stream[start:stop], np.cumsum([0, *map(len, documents)]), "")
    ids = data.draw(st.lists(st.integers(0, len(documents) - 1), min_size=1))
    with mock.patch.object(blocks, "BLOCK_TOKENS", 5):
        joined = np.concatenate(list(blocks.sequence_blocks(source, np.array(ids), end_id=5)()))
    assert joined.tolist() == [-1 if token == 5 else token for at in ids for token in [*documents[at], 5]]
