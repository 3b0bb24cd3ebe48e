from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from rotelab import InputError, SuffixIndex
from rotelab.indexing import bisection, ngrams, windows
from rotelab.indexing import suffix_index as index
from rotelab.indexing.passages import is_degenerate, most_repeated, number_passages


def occurrences(documents, query):
    query = list(query)
    return [
        [number, at]
        for number, document in enumerate(documents)
        for at in range(len(document))
        if list(document[at : at + len(query)]) == query
    ]


def random_documents(rng, alphabet):
    return [rng.choice(alphabet, rng.integers(0, 60)) for _ in range(rng.integers(2, 9))]


@pytest.mark.parametrize("seed", range(12))
def test_counts_and_places_equal_brute_force(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "REACH", 6)
    monkeypatch.setattr(bisection, "FEW_QUERIES", 1)
    monkeypatch.setattr(bisection, "BLOCK_QUERIES", 5)
    rng = np.random.default_rng(seed)
    alphabet = [[0, 1], [1, 256, 257], [0, 65_534, 65_535], [4464, 70_000, 2**31 + 5]][seed % 4]
    documents = random_documents(rng, alphabet)
    built = SuffixIndex.build(documents, tmp_path if seed % 2 else None, shard_tokens=int(rng.integers(3, 90)))
    queries = [rng.choice(alphabet, rng.integers(1, 6)) for _ in range(40)]
    queries += [document[-length:] for document in documents if len(document) for length in (1, 3, 7, 60)]
    expected = [occurrences(documents, query) for query in queries]
    assert built.count_many(queries).tolist() == [len(places) for places in expected]
    assert [built.locate(query).tolist() for query in queries] == expected


@pytest.mark.parametrize(
    ("documents", "counts"),
    [
        ([[1, 1, 1, 2, 2, 2]], {(2,): 3, (2, 2): 2, (1, 1, 1, 2, 2, 2): 1, (1, 1, 1, 2, 2, 2, 2): 0}),
        ([[1, 2, 3], [4, 5, 6]] * 2, {(3, 4): 0, (3, -1, 4): 0, (-1,): 0, (4, 5, 6): 2}),
        ([[256, 2, 255, 1]], {(513,): 0, (512,): 0}),
        ([[7, 7, 7, 7]], {(7, 7): 3}),
        ([[4464, 300]], {(70_000,): 0, (65_535,): 0, (4464,): 1}),
        ([], {(1,): 0}),
    ],
)
def test_known_traps(documents, counts):
    built = SuffixIndex.build(documents)
    assert {query: built.count(query) for query in counts} == counts


def test_an_index_takes_six_bytes_per_token(tmp_path):
    SuffixIndex.build([np.arange(60_000)], tmp_path)
    assert sum(path.stat().st_size for path in tmp_path.iterdir() if path.is_file()) < 6.05 * 60_000


@pytest.mark.parametrize("length", [1, 3, 5, 12])
def test_an_index_of_the_first_format_gives_every_count_and_place(length):
    stored = Path(__file__).parents[1] / "stored/format-1"
    documents, opened = np.load(stored / "rows.npy"), SuffixIndex.load(stored / "index")
    assert opened.shards[0].itemsize == 8 and opened.tokens == documents.size
    ngrams = np.lib.stride_tricks.sliding_window_view(documents, length, axis=1)
    distinct, counts = np.unique(ngrams.reshape(-1, length), axis=0, return_counts=True)
    assert np.array_equal(opened.count_many(distinct), counts)
    for query in distinct[:: len(distinct) // 5]:
        assert np.array_equal(opened.locate(query), np.argwhere((ngrams == query).all(axis=2)))


def test_a_cut_index_is_refused(tmp_path):
    SuffixIndex.build([np.arange(100)], tmp_path)
    (tmp_path / "text.bin").write_bytes((tmp_path / "text.bin").read_bytes()[:-2])
    with pytest.raises(InputError, match="is damaged"):
        SuffixIndex.load(tmp_path)


def test_buckets_are_quarter_octaves():
    counts = np.arange(1, 5000)
    exact = np.array([(int(count) ** 4).bit_length() for count in counts])
    assert windows.bucket_of(counts).tolist() == [counts[exact == number][0] for number in exact]


@pytest.mark.parametrize("seed", range(5))
def test_the_duplicates_sampler_fills_each_bucket_with_distinct_exact_sequences(seed, monkeypatch):
    monkeypatch.setattr(ngrams, "CHUNK", 37)
    monkeypatch.setattr(ngrams, "PART", 50)
    documents = random_documents(np.random.default_rng(seed), [0, 1, 70_000]) * (1 + seed % 2)
    built = SuffixIndex.build(documents, shard_tokens=40)
    for sample in windows.sample_duplicates(built, [2, 4], 5, seed):
        true = Counter(tuple(d[at : at + sample.length]) for d in documents for at in range(len(d) - sample.length + 1))
        drawn = list(map(tuple, sample.tokens))
        assert len(set(drawn)) == len(drawn)
        assert sample.table["duplicates"].tolist() == [true[each] for each in drawn]
        available = Counter(windows.bucket_of(np.array(list(true.values()))))
        assert Counter(windows.bucket_of(sample.table["duplicates"])) == {b: min(5, n) for b, n in available.items()}


def test_samplers_favour_no_sequence():
    # Counts of 8 and 9 share a bucket, and documents of 2 and 9 tokens have 1 and 8 windows.
    built = SuffixIndex.build([[1, 2]] * 8 + [[3, 4]] * 9 + [[0, 5]] * 8)
    firsts = Counter(windows.sample_duplicates(built, [2], 1, seed)[0].tokens[0, 0] for seed in range(300))
    assert all(abs(count - 100) < 30 for count in firsts.values())
    built = SuffixIndex.build([[20, 21], [9], np.arange(9)])
    firsts = Counter(windows.sample_positions(built, 2, 1, seed, from_start=False).tokens[0, 0] for seed in range(900))
    assert set(firsts) == {20, *range(8)} and all(abs(count - 100) < 35 for count in firsts.values())


def test_overlapping_windows_share_a_passage_and_repeats_are_grown_whole():
    rng = np.random.default_rng(0)
    twice, thrice = rng.integers(0, 999, 70), rng.integers(0, 999, 60)
    documents = [np.r_[1000 + n, passage, 2000 + n] for n, passage in enumerate([twice] * 2 + [thrice] * 3)]
    built = SuffixIndex.build(documents)
    (sample,) = windows.sample_duplicates(built, [20], 1000, 0)
    table = sample.table.assign(passage=number_passages([sample])[0]).query("duplicates > 1")
    assert table.groupby("duplicates")["passage"].nunique().tolist() == [1, 1] and table["passage"].nunique() == 2
    repeats = most_repeated(built, 20, 5)
    assert repeats[["count", "ids"]].values.tolist() == [[3, thrice.tolist()], [2, twice.tolist()]]


def test_runs_and_cycles_are_degenerate():
    assert is_degenerate(np.array([[7] * 20, [1, 2, 3, 4] * 5, range(20)])).tolist() == [True, True, False]
