"""Fine-tuning pythia-14m beside transformers' Trainer: the same batches, optimizer, schedule and checkpoints.

Each side's time includes loading the model and saving it at the first and last step.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import prose_rows
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, Trainer, TrainingArguments

import rotelab
from rotelab.training.loop import fit

MODEL = "EleutherAI/pythia-14m"
STEPS = int(sys.argv[1]) if len(sys.argv) > 1 else 30


def ours(spec, folder):
    losses = []
    folder.mkdir()
    fit(spec, folder, lambda step, loss, lr: losses.append(loss))
    return losses


def theirs(spec, folder):
    settings, model = spec.trainer, AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    arguments = TrainingArguments(
        str(folder),
        use_cpu=True,
        max_steps=STEPS,
        per_device_train_batch_size=settings.batch_size,
        train_sampling_strategy="sequential",
        optim="adamw_torch_fused",
        learning_rate=settings.lr,
        lr_scheduler_type="constant",
        adam_beta2=0.95,
        weight_decay=settings.weight_decay,
        save_steps=STEPS,
        save_only_model=True,
        logging_steps=1,
        disable_tqdm=True,
        report_to=[],
    )
    examples = [{"input_ids": ids, "labels": ids} for ids in spec.sequences.take(spec.batches.ravel()).array.tolist()]
    trainer = Trainer(model, arguments, train_dataset=examples)
    trainer.remove_callback(PrinterCallback)
    model.save_pretrained(folder / "step0")
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


with tempfile.TemporaryDirectory() as name:
    scratch = Path(name)
    np.save(scratch / "sequences.npy", prose_rows(AutoTokenizer.from_pretrained(MODEL), 16 * STEPS, 64))
    run = rotelab.make_run(
        {"name": "finetune", "path": MODEL},
        {"name": "tokens", "path": str(scratch / "sequences.npy")},
        {"accelerator": "cpu", "steps": STEPS, "checkpoint_every": STEPS, "held_out": 0}
        | {"schedule": "constant", "warmup": 0.0},
        cache=scratch / "cache",
    )
    run.retraining.spec.base.load()  # Neither side should pay for the download, or for importing the architecture.
    times = {}
    for side, work in {"rotelab": ours, "Trainer": theirs}.items():
        wall, cpu = time.perf_counter(), time.process_time()
        losses = work(run.retraining.spec, scratch / side)
        times[side] = np.array([time.perf_counter() - wall, time.process_time() - cpu])
        print(f"{side}: {times[side][0]:.1f} s, {times[side][1]:.1f} CPU s, loss {losses[0]:.4f} to {losses[-1]:.4f}")
wall, cpu = times["Trainer"] / times["rotelab"]
print(
    f"{STEPS} steps of 16 x 64 tokens on {torch.get_num_threads()} threads: {wall:.2f}x as fast, {cpu:.2f}x in CPU time"
)
