"""rotelab.extractable beside transformers' batched generate."""

import copy

import numpy as np
import torch
from common import best_of, prose_rows
from transformers import AutoModelForCausalLM, AutoTokenizer

import rotelab

NAME = "EleutherAI/pythia-70m-deduped"
model, tokenizer = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32), AutoTokenizer.from_pretrained(NAME)


def generate(rows, batch):
    options = {"max_new_tokens": 50, "do_sample": False, "eos_token_id": None}
    prompts = torch.as_tensor(rows[:, :-50]).split(batch)
    return np.vstack([model.generate(ids, attention_mask=torch.ones_like(ids), **options) for ids in prompts])


@torch.no_grad()
def closest_call(row):
    """The least gap between the top two logits, in float64."""
    ids = torch.as_tensor(row)[None]
    logits = copy.deepcopy(model).double()(ids[:, :-1]).logits[0, -50:]
    return -logits.topk(2).values.diff().max().item()


for length, count, batches in [(100, 256, (64, 256)), (500, 64, (16, 64))]:
    rows = prose_rows(tokenizer, count, length)
    # The peer gets the better of two batch sizes.
    theirs, decoded = min((best_of(lambda b=b, r=rows: generate(r, b), 1) for b in batches), key=lambda pair: pair[0])
    for label, tried in [("ordinary text", rows), ("all extractable", decoded)]:
        ours, verdicts = best_of(lambda r=tried: rotelab.extractable(model, r), 2)
        differs = verdicts != (decoded == tried).all(axis=1)
        print(
            f"{length - 50} + 50, {label}: {1000 * ours / count:.1f} ms per sequence, "
            f"generate {1000 * theirs / count:.1f}, "
            f"{theirs / ours:.1f}x; {verdicts.sum()} of {count} extractable, {differs.sum()} verdicts differ"
        )
        for row in tried[differs]:
            print(f"  one of them has two logits within {closest_call(row):.1e} of each other")
