"""A toy's training, with its order log and checkpoints, beside a bare PyTorch loop and on a busy machine."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from common import best_of

from rotelab.data.sequences import ArraySource
from rotelab.settings.model import ToyConfig
from rotelab.settings.trainer import TrainerConfig
from rotelab.training.loop import fit
from rotelab.training.models import initial_model
from rotelab.training.spec import TrainingSpec

trainer = TrainerConfig(steps=300)
rows = np.random.default_rng(0).integers(0, 1024, (trainer.epoch_size, 64))
batches = np.arange(len(rows)).reshape(trainer.steps, -1)
spec = TrainingSpec(ToyConfig(), trainer, ArraySource(rows, ""), batches, 1024, None, 0)


def bare(toy, threads):
    torch.set_num_threads(threads)
    model = initial_model(replace(spec, model=toy))
    optimizer = torch.optim.AdamW(model.parameters(), trainer.lr, fused=True)
    for ids in torch.from_numpy(rows[batches]):
        logits = model(ids[:, :-1], use_cache=False).logits
        torch.nn.functional.cross_entropy(logits.flatten(end_dim=1), ids[:, 1:].flatten()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def ours(toy):
    with tempfile.TemporaryDirectory() as folder:
        fit(replace(spec, model=toy), Path(folder), lambda *_: None)


@contextmanager
def another_program_on_each_core():
    loop = ["sh", "-c", "while :; do :; done"]
    programs = [subprocess.Popen(["taskset", "-c", str(core), *loop]) for core in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for program in programs:
            program.kill()


every = torch.get_num_threads()
for name, toy in {"toy-s": ToyConfig(), "toy-m": ToyConfig(width=160, layers=3, heads=5)}.items():
    plain = min(best_of(lambda toy=toy, threads=threads: bare(toy, threads), 1)[0] for threads in (1, every))
    seconds = best_of(lambda toy=toy: ours(toy), 1)[0]
    with another_program_on_each_core():
        busy = best_of(lambda toy=toy: ours(toy), 1)[0]
    print(f"{name}: {seconds:.1f} s, {plain / seconds:.2f}x a bare loop; {busy / seconds:.2f} times as long when busy")
