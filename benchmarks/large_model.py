"""Scores a half-precision checkpoint of Pythia 1B's shape in float32: its peak memory, and a float32 copy's scores.

Each step is a process of its own. The weights are random. It needs 7 GB of memory and 2 GB of disk.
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

from rotelab.allocator import reuse_freed_memory
from rotelab.data.sequences import Sequences
from rotelab.runs.saved import saved_model
from rotelab.runs.scores import score_checkpoints
from rotelab.scoring import widening
from rotelab.settings.scoring import ScoringConfig
from rotelab.storage.cache import Cache

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--length", type=int, default=257)
parser.add_argument("--step", nargs=2, help=argparse.SUPPRESS)
args = parser.parse_args()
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


def score(folder, mode):
    if mode == "widened":
        widening.LARGE_PARAMETERS, widening.ROOMY_BYTES = np.inf, 0
    reuse_freed_memory()
    run, libraries, start = saved_model(folder, Cache(folder / mode)), peak_mb(), time.process_time()
    sequences = Sequences.from_array(np.random.default_rng(0).integers(0, 50_000, (2, args.length)))
    scored = score_checkpoints(run.loader, run.checkpoints, sequences, "", ScoringConfig())
    np.save(folder / f"{mode}.npy", scored.tables[0][["loglik", "entropy"]])
    stored, peak = run.checkpoints[0].weight_bytes() / 2**20, peak_mb()
    print(
        f"{mode:8} {time.process_time() - start:5.1f} CPU s, peak {peak:,.0f} MB: {peak / stored:.2f}x the stored "
        f"{stored:,.0f} MB, or {(peak - libraries) / stored:.2f}x without the libraries. "
        f"Fingerprint {run.loader.audited()[0][1].digest}"
    )


if args.step:
    step, folder = args.step[0], Path(args.step[1])
    save(folder) if step == "save" else score(folder, step)
else:
    with tempfile.TemporaryDirectory() as name:
        for step in ("save", "stored", "widened"):
            subprocess.run([sys.executable, __file__, f"--length={args.length}", "--step", step, name], check=True)
        difference = np.load(Path(name, "stored.npy")) - np.load(Path(name, "widened.npy"))
        print(f"The scores differ by up to {np.abs(difference).max():.1e} nats per token.")
