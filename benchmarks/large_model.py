"""Scores a half-precision checkpoint of Pythia 1B's shape in float32: its peak memory, and transformers' own scores.

Each step is a process of its own. The weights are random. It needs 3 GB of memory and 2 GB of disk.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import peak_mb
from transformers import AutoModelForCausalLM, GPTNeoXConfig

from rotelab.data.sequences import Sequences
from rotelab.process import reuse_freed_memory
from rotelab.runs.saved import saved_model
from rotelab.runs.scores import score_checkpoints
from rotelab.settings.scoring import ScoringConfig
from rotelab.storage.cache import Cache

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--length", type=int, default=257)
parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
args = parser.parse_args()
IDS = np.random.default_rng(0).integers(0, 50_000, (2, args.length))
CONFIG = GPTNeoXConfig(
    vocab_size=50_304, num_hidden_layers=16, hidden_size=2048, intermediate_size=8192, num_attention_heads=8
)


def save(folder):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(CONFIG, dtype=torch.float16)
    torch.manual_seed(0)
    values = (0.02 * torch.randn(1 << 27)).half()  # Drawing a billion takes longer than the rest.
    for number, (name, weight) in enumerate(model.to_empty(device="cpu").named_parameters()):
        weight.data.copy_(values[9973 * number :][: weight.numel()].view_as(weight)).add_("norm.weight" in name)
    model.save_pretrained(folder / "step1")


def score(folder):
    reuse_freed_memory()
    run, libraries, start = saved_model(folder, Cache(folder / "cache")), peak_mb(), time.process_time()
    scored = score_checkpoints(run.loader, run.checkpoints, Sequences.from_array(IDS), "", ScoringConfig())
    np.save(folder / "scores.npy", scored.tables[0][["loglik", "entropy"]])
    stored, peak = run.checkpoints[0].weight_bytes() / 2**20, peak_mb()
    print(
        f"{time.process_time() - start:.1f} CPU s, peak {peak:,.0f} MB: {peak / stored:.2f}x the stored "
        f"{stored:,.0f} MB, or {(peak - libraries) / stored:.2f}x without the libraries."
    )


@torch.no_grad()
def compare(folder):
    """transformers computes in float32 here too, but with each module widened only while it runs, to save memory."""
    model, kept = AutoModelForCausalLM.from_pretrained(folder / "step1", dtype=torch.float16), {}

    def widen(module, _):
        for weight in module.parameters(recurse=False):
            kept[weight], weight.data = weight.data, weight.data.float()

    def restore(module, *_):
        for weight in module.parameters(recurse=False):
            weight.data = kept.pop(weight)

    for module in model.modules():
        module.register_forward_pre_hook(widen)
        module.register_forward_hook(restore)
    plain = []
    for ids in torch.as_tensor(IDS):
        log_probs = model(ids[None, :-1], use_cache=False).logits[0].double().log_softmax(-1)
        plain.append([log_probs.gather(1, ids[1:, None]).mean(), torch.special.entr(log_probs.exp()).sum(1).mean()])
    print(f"The scores differ by up to {np.abs(np.load(folder / 'scores.npy') - plain).max():.1e} nats per token.")


STEPS = {step.__name__: step for step in (save, score, compare)}
if args.step:
    STEPS[args.step[0]](Path(args.step[1]))
else:
    with tempfile.TemporaryDirectory() as name:
        for step in STEPS:
            subprocess.run([sys.executable, __file__, f"--length={args.length}", "--step", step, name], check=True)
