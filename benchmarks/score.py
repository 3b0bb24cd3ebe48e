"""rotelab.score beside CTranslate2's score_batch at its best settings, in float32, on three shapes of work."""

import argparse
import json
import tempfile
from itertools import product
from pathlib import Path

import ctranslate2
import numpy as np
import torch
from common import best_of, prose_rows
from scipy.stats import gmean
from transformers import AutoModelForCausalLM, AutoTokenizer

import rotelab
from rotelab.data.sequences import Sequences
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.linear import native_precisions
from rotelab.scoring.scores import score_batches

# Model, sequences, and their least and greatest length.
USUAL = [
    ("EleutherAI/pythia-70m-deduped", 8, 2049, 2049),
    ("EleutherAI/pythia-14m", 512, 65, 97),
    ("HuggingFaceTB/SmolLM2-135M", 32, 257, 321),
]
OTHERS = [("gpt2", 48, 20, 400), ("EleutherAI/pythia-160m", 12, 700, 900), ("EleutherAI/pythia-70m", 800, 6, 20)]


def peer_at_its_best(folder, ids):
    """Tries the cores on one batch and on a batch each, with batches of three sizes. Returns the fastest call."""
    vocabulary, cores = json.loads(Path(folder, "vocabulary.json").read_text()), torch.get_num_threads()
    tokens = [[vocabulary[token] for token in sequence] for sequence in ids]
    sizes = {max(1, budget // max(map(len, ids))) for budget in (512, 2048, 4096)}

    def call(inter, size):
        peer = ctranslate2.Generator(folder, compute_type="float32", inter_threads=inter, intra_threads=cores // inter)
        return lambda: peer.score_batch(tokens, max_batch_size=size, max_input_length=0)

    return call(*min(product({1, cores}, sizes), key=lambda settings: best_of(call(*settings), 1)[0]))


def compare(name, count, least, most):
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    lengths = np.random.default_rng(0).integers(least, most + 1, count)
    rows = prose_rows(AutoTokenizer.from_pretrained(name), count, most)
    ids = [row[:length] for row, length in zip(rows, lengths, strict=True)]
    sequences = Sequences.from_lengths(np.concatenate(ids), lengths)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(name).convert(folder, quantization="float32", force=True)
        calls = {"ours": lambda: rotelab.score(model, ids), "peer": peer_at_its_best(folder, ids)}
    for precision in native_precisions(model.device):
        calls[precision] = lambda p=precision: list(score_batches(Backbone(model, p), sequences, None))
    rounds = [{side: best_of(call, 1) for side, call in calls.items()} for _ in range(3)]  # In turn, against drift.
    seconds = {side: min(timed[side][0] for timed in rounds) for side in calls}
    ours, ratio = seconds.pop("ours"), seconds.pop("peer") / min(timed["ours"][0] for timed in rounds)
    theirs = [np.mean(result.log_probs) for result in rounds[0]["peer"][1]]
    print(
        f"{name}, {count} of {least} to {most} tokens: {ours:.2f} s, {lengths.sum() / ours:,.0f} tokens per second, "
        f"{ratio:.2f}x CTranslate2, within {abs(rounds[0]['ours'][1]['loglik'] - theirs).max():.0e} nats per token",
        *(f"{precision} is {ours / fast:.2f}x float32" for precision, fast in seconds.items()),
        sep="; ",
        flush=True,
    )
    return ratio


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--others", action="store_true", help="three other models and shapes")
print(f"geometric mean {gmean([compare(*case) for case in (OTHERS if parser.parse_args().others else USUAL)]):.2f}x")
