"""The suffix index beside the packages tokengrams and infini-gram, or with --scale, alone on a large corpus."""

import argparse
import contextlib
import io
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from common import best_of, peak_mb, zipf_tokens

from rotelab import SuffixIndex
from rotelab.api.corpora import open_texts
from rotelab.data.sequences import ArraySource
from rotelab.data.tokenized import tokenize_corpus
from rotelab.indexing.blocks import sequence_blocks
from rotelab.indexing.windows import sample_duplicates
from rotelab.settings.corpus import TextCorpusConfig
from rotelab.storage.cache import Cache

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scale", type=int, help="millions of tokens")
args = parser.parse_args()
rng = np.random.default_rng(0)


def build_rotelab(tokens, folder):
    return SuffixIndex.build([tokens], folder).count_many


def build_tokengrams(tokens, folder):
    from tokengrams import InMemoryIndex

    tokens.tofile(folder / "tokens")
    index = InMemoryIndex.from_token_file(str(folder / "tokens"))
    index.save_index(str(folder / "table"))
    return lambda queries: [index.count(query) for query in queries]


def build_infini_gram(tokens, folder):
    """Writes the files that its tokenising step would, for one document, and runs its own sort."""
    from infini_gram.engine import InfiniGramEngine
    from infini_gram.indexing import build_sa

    np.concatenate([np.uint16([0xFFFF]), tokens]).tofile(folder / "tokenized.0")
    np.uint64([0]).tofile(folder / "offset.0")
    options = {"worker_id": 0, "workers": 1, "shards": 1, "token_width": 2, "mem": 4, "cpus": os.cpu_count()}
    with contextlib.chdir("."), contextlib.redirect_stdout(None), contextlib.redirect_stderr(io.StringIO()):
        build_sa(argparse.Namespace(save_dir=str(folder), temp_dir=str(folder), **options))
    # Prefetching is for slow disks, and would only cost it time here.
    engine = InfiniGramEngine(
        str(folder), eos_token_id=0, load_to_ram=True, ds_prefetch_depth=0, sa_prefetch_depth=0, od_prefetch_depth=0
    )
    return lambda queries: [engine.count(query)["count"] for query in queries]


BUILDERS = {"rotelab": build_rotelab, "tokengrams": build_tokengrams, "infini-gram": build_infini_gram}


def compare(label, tokens, scratch):
    """Prints each package's time to build an index on disk, its size, and its time for 100,000 counts."""
    queries = [tokens[rng.integers(0, len(tokens) - size, 100_000)[:, None] + np.arange(size)] for size in (8, 50)]
    print(f"{label}, {len(tokens):,} tokens")
    ours = {}
    for name, build in BUILDERS.items():
        if not find_spec(name.replace("-", "_")):
            print(f"  {name} is not installed")
            continue
        folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2)]
        measured = folders[0]
        seconds, count = best_of(lambda b=build, left=folders: b(tokens, left.pop()), len(folders))
        size = sum(path.stat().st_size for path in measured.rglob("*") if path.is_file()) / len(tokens)
        print(f"  {name}: {size:.1f} bytes per token")
        print(f"    build {seconds:.2f} s, {seconds / ours.setdefault('build', seconds):.1f}x rotelab's")
        for batch in queries:
            given = batch if name == "rotelab" else batch.tolist()
            seconds, counts = best_of(lambda c=count, q=given: c(q))
            our_seconds, our_counts = ours.setdefault(batch.shape, (seconds, counts))
            np.testing.assert_array_equal(counts, our_counts)
            print(f"    counts of {batch.shape[1]} tokens {seconds:.3f} s, {seconds / our_seconds:.1f}x, all equal")


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    if args.scale:
        blocks = sequence_blocks(ArraySource(zipf_tokens(args.scale * 10**6).reshape(-1, 2000), ""))
        built, index = best_of(lambda: SuffixIndex.from_blocks(blocks, folder), 1)
        sampled, (sample,) = best_of(lambda: sample_duplicates(index, [100], 1000, 0), 1)
        print(
            f"{args.scale} million tokens: index {built:.1f} s, sample {len(sample.tokens):,} sequences "
            f"{sampled:.1f} s, peak {peak_mb():,.0f} MB"
        )
    else:
        compare(
            "stdlib",
            np.array(
                tokenize_corpus(open_texts(TextCorpusConfig("stdlib"), Cache(folder)), 8192, Cache(folder)).tokens
            ),
            folder,
        )
        compare("Zipf", zipf_tokens(20 * 10**6), folder)
