"""rotelab.scan beside trying every window of a document with transformers' batched generate."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from common import best_of
from transformers import AutoModelForCausalLM, AutoTokenizer

import rotelab

PROMPT = SUFFIX = 50

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="EleutherAI/pythia-70m-deduped")
parser.add_argument("--document", type=Path, default="/usr/share/common-licenses/GPL-2")
parser.add_argument("--windows", type=int, default=64, help="that generate is timed on, in one batch")
args = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
ids = AutoTokenizer.from_pretrained(args.model)(args.document.read_text(encoding="utf-8"), verbose=False).input_ids
windows = np.lib.stride_tricks.sliding_window_view(ids, PROMPT + SUFFIX)


def generate(prompts, count):
    prompts, options = torch.tensor(prompts), {"do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    return model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=count, **options).numpy()


def scan():
    """From an empty cache, so it includes tokenising, loading the model and finding each span's prompt."""
    with tempfile.TemporaryDirectory() as cache:
        return rotelab.scan(args.model, args.document, cache, suffix=SUFFIX).spans


chosen = windows[np.linspace(0, len(windows) - 1, args.windows).astype(int)]
sampled, _ = best_of(lambda: generate(chosen[:, :PROMPT], SUFFIX), 1)
theirs = sampled * len(windows) / len(chosen)  # Every window costs the same.
ours, spans = best_of(scan, 2)
print(f"scan      {ours:7.1f} s for {len(ids):,} tokens, with {len(spans)} spans")
print(f"generate  {theirs:7.1f} s for {len(windows):,} windows, going by {len(chosen)} of them: {theirs / ours:.0f}x")
prompted = spans.dropna(subset="prompt").nsmallest(3, "prompt")[["start", "stop", "prompt"]].to_numpy(int)
agree = sum(
    generate([ids[start - prompt : start]], stop - start)[0, prompt:].tolist() == ids[start:stop]
    for start, stop, prompt in prompted.tolist()
)
print(f"generate gives {agree} of the {len(prompted)} spans with the shortest prompts")
