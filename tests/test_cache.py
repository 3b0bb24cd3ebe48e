import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rotelab import InputError
from rotelab.data.sequences import Sequences
from rotelab.storage.score_cache import ScoreCache


def test_two_jobs_fill_a_folder_once(cache):
    fills = []

    def fill(folder):
        fills.append(folder)
        time.sleep(0.1)
        (folder / "a").write_text("whole")

    with ThreadPoolExecutor(2) as pool:
        folders = list(pool.map(lambda _: cache.folder("runs", "key", fill), range(2)))
    assert folders == fills * 2
    (folders[0] / "a").write_text("wh0le")
    with pytest.raises(InputError, match="is damaged"):
        cache.folder("runs", "key", fill)


def test_a_damaged_value_is_computed_again(cache):
    assert cache.remember("runs", "key", lambda: 12) == cache.remember("runs", "key", lambda: 0) == 12
    path = cache.path("runs", "key").with_suffix(".json")
    path.write_text(path.read_text().replace("12", "13", 1))
    assert cache.remember("runs", "key", lambda: 14) == 14


def test_a_ledger_keeps_what_was_done_before_a_failure_and_drops_a_damaged_shard(tmp_path):
    ledger, rows = ScoreCache(tmp_path), np.arange(40).reshape(20, 2)
    keys = Sequences.from_array(rows).keys
    with pytest.raises(ZeroDivisionError), ledger.recording() as record:
        record(keys[:5], rows[:5])
        raise ZeroDivisionError
    (first,) = tmp_path.iterdir()
    with ledger.recording() as record:
        record(keys[10:], rows[10:])
    known, values = ledger.lookup(Sequences.from_array(rows.astype(np.uint16)).keys[::-1])
    np.testing.assert_array_equal(values, rows[::-1][known])
    assert ledger.missing(np.tile(keys, 2)).tolist() == [5, 6, 7, 8, 9]
    first.write_bytes(first.read_bytes()[:-1] + b"!")
    assert ledger.missing(keys).tolist() == list(range(10))
