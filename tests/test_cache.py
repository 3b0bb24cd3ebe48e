import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rotelab import InputError
from rotelab.data.sequences import Sequences
from rotelab.storage import limits, score_cache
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


def test_the_score_cache_keeps_what_was_done_before_a_failure_and_drops_a_damaged_shard(tmp_path):
    scores, ids = ScoreCache(tmp_path), np.arange(40).reshape(20, 2)
    keys = Sequences.from_array(ids).keys
    with pytest.raises(ZeroDivisionError), scores.recording() as record:
        record(keys[:5], ids[:5])
        raise ZeroDivisionError
    (first,) = tmp_path.iterdir()
    with scores.recording() as record:
        record(keys[10:], ids[10:])
    known, values = scores.lookup(Sequences.from_array(ids.astype(np.uint16)).keys[::-1])
    np.testing.assert_array_equal(values, ids[::-1][known])
    assert scores.missing(np.tile(keys, 2)).tolist() == [5, 6, 7, 8, 9]
    first.write_bytes(first.read_bytes()[:-1] + b"!")
    assert scores.missing(keys).tolist() == list(range(10))


def test_shards_are_merged_beside_other_jobs_and_no_value_is_ever_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(score_cache, "FLUSH_SECONDS", -1)
    monkeypatch.setattr(score_cache, "MOST_SMALL_SHARDS", 4)
    numbers = np.arange(240)
    keys = Sequences.from_array(numbers[:, None]).keys

    def job(share):
        scores = ScoreCache(tmp_path)
        with scores.recording() as record:
            for done, number in enumerate(share, 1):
                record(keys[[number]], numbers[[number]])
                np.testing.assert_array_equal(scores.lookup(keys[share[:done]])[1], share[:done])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, numbers.reshape(4, -1)))
    np.testing.assert_array_equal(ScoreCache(tmp_path).lookup(keys)[1], numbers)
    assert len(list(tmp_path.glob("*.npy"))) <= 4


def test_a_pile_of_shards_is_merged_and_hashed_once(tmp_path, monkeypatch):
    scores, keys = ScoreCache(tmp_path), Sequences.from_array(np.arange(40)[:, None]).keys
    for number in range(40):
        with scores.recording() as record:
            record(keys[[number]], np.array([number]))
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    (tmp_path / "mine.npy").write_bytes(b"kept")
    assert len(scores.missing(keys)) == 1 and len(list(tmp_path.glob("*.npy"))) == 2
    monkeypatch.delattr(score_cache, "xxhash")
    known, values = scores.lookup(keys)
    assert values.tolist() == np.flatnonzero(known).tolist() and (tmp_path / "mine.npy").exists()


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/memory.max": "5000\n", "job/step/memory.max": "max\n", "other/memory.max": "1"}),
        ("0::/", {"memory.max": "5000\n"}),
        ("5:cpu,cpuacct:/a\n4:memory:/job\n0::/a", {"memory/job/memory.limit_in_bytes": "5000\n"}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": "5000\n"}),
    ],
)
def test_a_cgroups_memory_is_the_limit(tmp_path, monkeypatch, groups, files):
    monkeypatch.setattr(limits, "OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "CGROUP_ROOT", tmp_path)
    limits.require_memory(5001, "this", "shrink it")
    for name, content in {"cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    limits.require_memory(5000, "this", "shrink it")
    with pytest.raises(InputError, match=r"there is 5\.0 kB"):
        limits.require_memory(5001, "this", "shrink it")
