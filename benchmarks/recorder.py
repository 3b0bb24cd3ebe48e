"""What TrainerRecorder adds to a Trainer's steps, on ragged examples with masked prompts.

Two whole trainings differ by more than the recorder costs, so its own calls are timed within one training.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import transformers
from common import prose_rows
from datasets import Dataset

import rotelab

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="EleutherAI/pythia-14m")
parser.add_argument("--steps", type=int, default=30)
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--median-length", type=int, default=40)
args = parser.parse_args()


def timed(method):
    def call(self, *given, **named):
        start = time.perf_counter()
        method(self, *given, **named)
        self.seconds += time.perf_counter() - start

    return call


class TimedRecorder(rotelab.TrainerRecorder):
    seconds = 0.0
    _watch = timed(rotelab.TrainerRecorder._watch)
    on_pre_optimizer_step = timed(rotelab.TrainerRecorder.on_pre_optimizer_step)
    on_step_end = timed(rotelab.TrainerRecorder.on_step_end)


class Stopwatch(transformers.TrainerCallback):
    """Stops before the last step, whose weights the recorder would save."""

    def on_epoch_begin(self, *_, **__):
        self.start = time.perf_counter()

    def on_step_end(self, _, state, control, **__):
        self.seconds = time.perf_counter() - self.start
        control.should_training_stop = state.global_step == args.steps


tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
count = (args.steps + 1) * args.batch_size
lengths = np.random.default_rng(0).lognormal(np.log(args.median_length), 0.5, count).clip(6, 512).astype(int)
ids = [tokens[:length].tolist() for tokens, length in zip(prose_rows(tokenizer, count, 512), lengths, strict=True)]
labels = [[-100] * (len(tokens) // 2) + tokens[len(tokens) // 2 :] for tokens in ids]

with tempfile.TemporaryDirectory() as folder:
    recorder, stopwatch = TimedRecorder(Path(folder) / "record"), Stopwatch()
    transformers.Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype="float32"),
        transformers.TrainingArguments(
            folder, per_device_train_batch_size=args.batch_size, save_strategy="no", disable_tqdm=True, report_to=[]
        ),
        transformers.DataCollatorForSeq2Seq(tokenizer),
        Dataset.from_dict({"input_ids": ids, "labels": labels}),
        callbacks=[recorder, stopwatch],
    ).train()

training = stopwatch.seconds - recorder.seconds
print(
    f"A step takes {1000 * training / args.steps:.0f} ms, and logging it {1000 * recorder.seconds / args.steps:.2f} ms."
)
print(f"The recorder slows training by {recorder.seconds / training:.2%}.")
