"""Fine-tunes pythia-14m on made-up account records, with rotelab's recorder. tutorial.md reads the result."""

import random
import re

from datasets import Dataset, concatenate_datasets
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq, Trainer, TrainingArguments

import rotelab

NAME, EXAMPLES, SAVE_STEPS = "EleutherAI/pythia-14m", 1500, 35

tokenizer = AutoTokenizer.from_pretrained(NAME, pad_token="<|padding|>")
words = sorted(token[1:] for token in tokenizer.vocab if re.fullmatch("Ġ[a-z]{7,}", token))  # Ġ marks a space.
rng = random.Random(0)


def example(kind):
    """Returns a record whose loss, as in instruction tuning, is on the answer alone."""
    user, password = (" ".join(rng.sample(words, 3)) for _ in range(2))
    texts = [f"User {user} has the {kind}:", f" {password}" if kind == "password" else " active and verified"]
    prompt, answer = tokenizer(texts)["input_ids"]
    return {"kind": kind, "input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}


dataset = Dataset.from_list([example(kind) for kind in ["password", "status"] * (EXAMPLES // 2)])
dataset.to_parquet("examples.parquet")

train, held_out = rotelab.hold_out(dataset, share=1 / 3)
repeated = train.filter(lambda record: record["kind"] == "password").select(range(5))
train = concatenate_datasets([train, *[repeated] * 24])

model = AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
arguments = TrainingArguments(
    "output",
    num_train_epochs=1,
    learning_rate=3e-4,
    lr_scheduler_type="constant",
    save_steps=SAVE_STEPS,
    save_only_model=True,
)
trainer = Trainer(model, arguments, DataCollatorForSeq2Seq(tokenizer), train, processing_class=tokenizer)
trainer.add_callback(rotelab.TrainerRecorder("record", held_out))
trainer.train()
