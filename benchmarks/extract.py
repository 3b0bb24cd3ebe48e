"""rotelab.extractable beside greedy decoding by CTranslate2 and by transformers, in float32."""

import copy
import tempfile

import ctranslate2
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


def generate_fast(rows, peer, batch):
    prompts = [tokenizer.convert_ids_to_tokens(row[:-50]) for row in rows.tolist()]
    options = {"min_length": 50, "max_length": 50, "include_prompt_in_result": False, "end_token": []}
    return [result.sequences_ids[0] for result in peer.generate_batch(prompts, max_batch_size=batch, **options)]


@torch.no_grad()
def closest_call(row):
    """The least gap between the top two logits, in float64."""
    ids = torch.as_tensor(row)[None]
    logits = copy.deepcopy(model).double()(ids[:, :-1]).logits[0, -50:]
    return -logits.topk(2).values.diff().max().item()


with tempfile.TemporaryDirectory() as folder:
    ctranslate2.converters.TransformersConverter(NAME).convert(folder, quantization="float32", force=True)
    cores = torch.get_num_threads()
    peers = [ctranslate2.Generator(folder, inter_threads=inter, intra_threads=cores // inter) for inter in {1, cores}]

for length, count, batches in [(100, 256, (64, 256)), (500, 64, (16, 64))]:
    rows = prose_rows(tokenizer, count, length)
    # The peer gets the better of two batch sizes.
    theirs, decoded = min((best_of(lambda b=b, r=rows: generate(r, b), 1) for b in batches), key=lambda pair: pair[0])
    fast, tokens = min(best_of(lambda p=p, r=rows: generate_fast(r, p, len(r) // 2), 1) for p in peers)
    print(f"CTranslate2 decodes {(np.array(tokens) == decoded[:, -50:]).all(axis=1).sum()} of {count} as generate does")
    for label, tried in [("ordinary text", rows), ("all extractable", decoded)]:
        ours, verdicts = best_of(lambda r=tried: rotelab.extractable(model, r), 2)
        differs = verdicts != (decoded == tried).all(axis=1)
        print(
            f"{length - 50} + 50, {label}: {1000 * ours / count:.1f} ms per sequence, "
            f"{fast / ours:.1f}x CTranslate2, {theirs / ours:.1f}x generate; "
            f"{verdicts.sum()} of {count} extractable, {differs.sum()} verdicts differ"
        )
        for row in tried[differs]:
            print(f"  one of them has two logits within {closest_call(row):.1e} of each other")
