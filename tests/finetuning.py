"""Real fine-tunes of a tiny model, each with its own log of the batches. As a script, it is one of two ranks."""

import json
import os
import sys
from collections import defaultdict
from pathlib import Path

import datasets
import lightning
import numpy as np
import torch
import transformers
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from support import tiny_model

import rotelab


def examples(count, seed=0):
    """Prompts of 2 to 5 tokens, which are masked, and answers of 3 to 9."""
    rng = np.random.default_rng(seed)
    pairs = [(rng.integers(2, 97, rng.integers(2, 6)), rng.integers(2, 97, rng.integers(3, 10))) for _ in range(count)]
    return datasets.Dataset.from_list(
        [{"input_ids": [*p, *a], "labels": [-100] * len(p) + [*a], "source": "notes"} for p, a in pairs]
    )


def collate(batch):
    width = max(len(example["input_ids"]) for example in batch)
    rows = [(e["input_ids"], e["labels"], [1] * len(e["labels"]), width - len(e["labels"])) for e in batch]
    fills = {"input_ids": 1, "labels": -100, "attention_mask": 0}
    return {
        name: torch.tensor([row[at] + [fill] * row[3] for row in rows]) for at, (name, fill) in enumerate(fills.items())
    }


def base_model():
    return tiny_model("llama", num_hidden_layers=1, initializer_range=0.05, attention_dropout=0.1).train()


def in_batch(batch):
    """Each example of a batch, padded or packed, as its tokens and the number that had a label."""
    found = []
    for row, (ids, labels) in enumerate(zip(batch["input_ids"].tolist(), batch["labels"].tolist(), strict=True)):
        positions = batch["position_ids"][row].tolist() if "position_ids" in batch else range(len(ids))
        starts = [at for at, position in enumerate(positions) if position == 0]
        for start, stop in zip(starts, [*starts[1:], len(ids)], strict=True):
            if targets := [at for at in range(start + 1, stop) if labels[at] != -100]:
                found.append([ids[start : targets[-1] + 1], len(targets)])
    return found


def logged(trainer_class):
    """The class, with a log of what `training_step` is given, by optimizer step."""

    class Logged(trainer_class):
        def training_step(self, model, inputs, *more):
            vars(self).setdefault("batches", defaultdict(list))[self.state.global_step + 1] += in_batch(inputs)
            return super().training_step(model, inputs, *more)

    return Logged


def arguments(folder, kind=transformers.TrainingArguments, **changes):
    settings = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
    settings |= {"learning_rate": 0.01, "save_steps": 4, "logging_steps": 2, "disable_tqdm": True, "use_cpu": True}
    return kind(str(folder), report_to=[], **settings | changes)


def fine_tune(folder, train, model=None, callbacks=(), resume=None, eval_dataset=None, **changes):
    trainer = logged(transformers.Trainer)(
        model or base_model(),
        arguments(folder, **changes),
        data_collator=collate,
        train_dataset=train,
        eval_dataset=eval_dataset,
        callbacks=list(callbacks),
    )
    trainer.train(resume_from_checkpoint=resume and str(resume))
    return trainer


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.batches = base_model(), defaultdict(list)

    def training_step(self, batch, index):
        self.batches[self.global_step + 1] += in_batch(batch)
        return self.model(**batch).loss

    def validation_step(self, batch, index):
        self.model(**batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 0.01)


def fit(folder, train, callbacks=(), resume=None, **changes):
    settings = {"accelerator": "cpu", "max_epochs": 2, "accumulate_grad_batches": 2, "logger": False}
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(default_root_dir=folder, callbacks=list(callbacks), **settings | quiet | changes)
    module, loader = Module(), torch.utils.data.DataLoader(train, 3, shuffle=True, collate_fn=collate)
    trainer.fit(module, loader, torch.utils.data.DataLoader(train, 30, collate_fn=collate), ckpt_path=resume)
    return module


def consumed(run):
    """What a run's order says each step used, in the form of the logs."""
    table = run.known_order().table
    sequences = run.sequences.take(table["sequence"].to_numpy())
    steps = defaultdict(list)
    for step, ids, targets in zip(table["step"], sequences, sequences.target_counts, strict=True):
        if targets:
            steps[step].append([ids.tolist(), targets])
    return {step: sorted(batch) for step, batch in steps.items()}


def merged(*logs):
    steps = {int(step) for log in logs for step in log}
    return {step: sorted(e for log in logs for e in log.get(step, log.get(str(step), []))) for step in steps}


def masked_loglik(model, ids, targets):
    """The mean log-probability of the last `targets` tokens, from whole logits."""
    ids = torch.as_tensor(np.array(ids, np.int64))
    with torch.no_grad():
        log_probs = model.eval()(ids[None]).logits[0, :-1].double().log_softmax(-1)
    return log_probs.gather(1, ids[1:, None])[-targets:].mean().item()


if __name__ == "__main__":
    folder, (train, held_out) = Path(sys.argv[1]), rotelab.hold_out(examples(73), 0.2)
    first = fine_tune(folder / "trainer", train, callbacks=[rotelab.TrainerRecorder(folder / "record", held_out, 2)])
    recorder = rotelab.TrainerRecorder(folder / "record", held_out, 2)
    again = fine_tune(folder / "trainer", train, callbacks=[recorder], resume=folder / "trainer" / "checkpoint-4")
    ddp = {"strategy": "ddp", "devices": 2, "plugins": [TorchElasticEnvironment()]}
    module = fit(folder, train, [rotelab.LightningRecorder(folder / "lightning", held_out)], **ddp)
    logs = {"trainer": {**first.batches, **again.batches}, "lightning": module.batches}
    (folder / f"rank{os.environ['RANK']}.json").write_text(json.dumps(logs))
