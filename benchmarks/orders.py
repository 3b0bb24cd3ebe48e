"""Rebuilds a Megatron order of the Pile's size, and then reads a sample of it from the cache, as a later job would."""

import argparse
import struct
import tempfile
import time
from pathlib import Path

import numpy as np
from common import peak_mb

from rotelab.data.cohorts import sample_cohorts
from rotelab.data.index_maps import Stream, rebuilt_maps, seeded_source
from rotelab.data.megatron_documents import open_documents
from rotelab.data.order import SequentialOrder
from rotelab.settings.sampler import CohortsConfig
from rotelab.storage.cache import Cache

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--documents", type=int, default=210_604_984)
args = parser.parse_args()


def timed(label, work):
    cpu, wall = time.process_time(), time.perf_counter()
    result = work()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    print(f"{label:34} {cpu:6.1f} CPU s, {wall:6.1f} s, peak so far {peak_mb():,.0f} MB", flush=True)
    return result


def write_corpus(prefix):
    """Documents of the Pile's mean length. Their tokens are a sparse file, which takes no disk."""
    rng, tokens = np.random.default_rng(0), 0
    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX\0\0", 1, 8, args.documents, 1))
        for start in range(0, args.documents, 1 << 22):
            lengths = rng.geometric(1 / 1577, min(1 << 22, args.documents - start)).astype("<i4")
            lengths.tofile(index)
            tokens += int(lengths.sum(dtype=np.int64))
    with prefix.with_suffix(".bin").open("wb") as file:
        file.truncate(2 * tokens)
    return tokens


with tempfile.TemporaryDirectory() as folder:
    prefix, cache = Path(folder, "corpus"), Cache.at(Path(folder, "cache"))
    stream = Stream(range(args.documents), write_corpus(prefix), epochs=1, length=2048)
    print(f"{args.documents:,} documents, {stream.count:,} positions")
    for label in ("build the order", "open it from the cache"):
        timed(label, lambda: rebuilt_maps(open_documents(str(prefix), cache), stream, 1, cache))
    print(f"the cache holds {sum(path.stat().st_size for path in cache.root.rglob('*.npy')) / 1e9:.1f} GB")
    order = SequentialOrder(int(0.903 * stream.count) // 1024 * 1024, 1024)
    steps, tail = range(0, order.last_step + 1, order.last_step // 143), range(order.count, stream.count)
    sample = timed(
        "draw 100 a cohort, 2,000 controls", lambda: sample_cohorts(order, steps, CohortsConfig(rows=100), 0, tail)
    )
    source = seeded_source(open_documents(str(prefix), cache), stream, 1, cache)
    timed(f"read {len(sample):,} sequences", lambda: source.take(sample["sequence"].to_numpy()))
