"""The suffix index beside the package tokengrams, or with --scale, alone on a large corpus."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import best_of, peak_mb, zipf_tokens

from rotelab import SuffixIndex
from rotelab.data.sequences import ArraySource
from rotelab.data.texts import open_texts
from rotelab.data.tokenized import tokenize_corpus
from rotelab.indexing.blocks import row_blocks
from rotelab.indexing.windows import sample_duplicates
from rotelab.settings.corpus import TextCorpusConfig
from rotelab.storage.cache import Cache

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scale", type=int, help="millions of tokens")
args = parser.parse_args()
rng = np.random.default_rng(0)


def compare(label, tokens, folder):
    from tokengrams import InMemoryIndex

    tokens.tofile(folder / "tokens")
    ours, index = best_of(lambda: SuffixIndex.build([tokens]), 2)
    theirs, peer = best_of(lambda: InMemoryIndex.from_token_file(str(folder / "tokens")), 2)
    print(f"{label}, {len(tokens):,} tokens: build {ours:.2f} s, tokengrams {theirs:.2f} s, {theirs / ours:.1f}x")
    for length in (8, 50):
        queries = tokens[rng.integers(0, len(tokens) - length, 100_000)[:, None] + np.arange(length)]
        listed = queries.tolist()
        ours, counts = best_of(lambda q=queries: index.count_many(q))
        theirs, expected = best_of(lambda rows=listed: [peer.count(row) for row in rows])
        print(
            f"  100,000 counts of {length} tokens: {ours:.3f} s, tokengrams {theirs:.3f} s, {theirs / ours:.1f}x; "
            f"{(counts != expected).sum()} differ"
        )


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    if args.scale:
        blocks = row_blocks(ArraySource(zipf_tokens(args.scale * 10**6).reshape(-1, 2000), ""))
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
