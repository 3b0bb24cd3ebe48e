"""All membership scores from rotelab.score, beside a plain score and beside a one-text-at-a-time transformers loop."""

import argparse
import zlib

import numpy as np
import torch
from common import best_of, prose_rows
from transformers import AutoModelForCausalLM, AutoTokenizer

import rotelab
from rotelab.data.sequences import Sequences
from rotelab.data.tokenizer import Tokenizer
from rotelab.outcomes import OUTCOMES
from rotelab.profiling.membership import compressed_sizes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="EleutherAI/pythia-70m-deduped")
parser.add_argument("--texts", type=int, default=32)
parser.add_argument("--repeats", type=int, default=2)
args = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(args.model)
# MIMIR's texts have 100 to 200 words.
lengths = np.linspace(128, 256, args.texts).astype(int)
texts = [row[:length].tolist() for row, length in zip(prose_rows(tokenizer, args.texts, 256), lengths, strict=True)]
sequences, decoder = Sequences.from_lengths(np.concatenate(texts), lengths), Tokenizer.from_transformers(tokenizer)


@torch.no_grad()
def one_at_a_time():
    """One pass a text for all scores, with whole logits and a Python loop over tokens, as MIMIR has."""
    rows = []
    for ids in texts:
        logits = model(torch.tensor([ids])).logits[0, :-1]
        log_p = logits.log_softmax(-1)
        loglik = np.array([log_p[at, token].item() for at, token in enumerate(ids[1:])])
        mean = (log_p.exp() * log_p).sum(-1)
        variance = (log_p.exp() * log_p.square()).sum(-1) - mean.square()
        z, lowest = (loglik - mean.numpy()) / variance.sqrt().numpy(), len(loglik) // 5
        size = len(zlib.compress(tokenizer.decode(ids).encode()))
        rows.append([loglik.mean(), np.sort(loglik)[:lowest].mean(), np.sort(z)[:lowest].mean(), loglik.mean() / size])
    return np.array(rows)


def together():
    scores = rotelab.score(model, texts, outcomes=[*OUTCOMES, "min_k", "min_k_pp"])
    return scores[["loglik", "min_k", "min_k_pp"]].assign(zlib=scores["loglik"] / compressed_sizes(sequences, decoder))


rotelab.score(model, texts[:1])  # The first call imports the scorer.
plain, _ = best_of(lambda: rotelab.score(model, texts), args.repeats)
ours, scores = best_of(together, args.repeats)
theirs, expected = best_of(one_at_a_time, args.repeats)
print(f"{args.texts} texts, {lengths.sum():,} tokens. The reference score is a second checkpoint's loss, for both.")
print(f"plain rotelab.score    {plain:6.2f} s")
print(f"all membership scores  {ours:6.2f} s, {ours / plain - 1:+.0%}")
print(f"one text at a time     {theirs:6.2f} s, {theirs / ours:.2f}x")
print("largest differences", abs(scores - expected).max().to_dict())
