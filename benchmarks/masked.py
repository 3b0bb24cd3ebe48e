"""rotelab.score on ragged examples with masked prompts, beside a padded, batched whole-logits loop."""

import argparse
import time

import numpy as np
import torch
from common import prose_rows
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

import rotelab

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="EleutherAI/pythia-14m")
parser.add_argument("--examples", type=int, default=256)
parser.add_argument("--peer-batches", type=int, nargs="+", default=[1, 2, 4, 16])
parser.add_argument("--repeats", type=int, default=2)
parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, with OMP_NUM_THREADS=1")
args = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
rng = np.random.default_rng(0)
prompts, answers = (rng.lognormal(np.log(median), 0.6, args.examples).clip(4, 256).astype(int) for median in (60, 40))
text = prose_rows(AutoTokenizer.from_pretrained(args.model), args.examples, 512)
ids = [tokens[: prompt + answer] for tokens, prompt, answer in zip(text, prompts, answers, strict=True)]
labels = [np.where(np.arange(len(tokens)) < prompt, -100, tokens) for tokens, prompt in zip(ids, prompts, strict=True)]


@torch.inference_mode()
def whole_logits(batch_size):
    """The log-likelihood alone, where rotelab also gives accuracy, rank and entropy."""
    means = []
    for start in range(0, len(ids), batch_size):
        inputs, targets = (
            pad_sequence(list(map(torch.as_tensor, lists[start : start + batch_size])), True, -100)
            for lists in (ids, labels)
        )
        logits = model(inputs[:, :-1].clamp(min=0), attention_mask=inputs[:, :-1] >= 0, use_cache=False).logits
        losses = functional.cross_entropy(logits.flatten(end_dim=1), targets[:, 1:].flatten(), reduction="none")
        means.append(-losses.view(len(inputs), -1).sum(dim=1) / (targets[:, 1:] >= 0).sum(dim=1))
    return torch.cat(means).numpy()


def timed(work):
    clock, times = time.process_time if args.cpu_time else time.perf_counter, []
    for _ in range(args.repeats):
        start = clock()
        result = work()
        times.append(clock() - start)
    return min(times), result


ours, scores = timed(lambda: rotelab.score(model, ids, labels))
print(f"{args.examples} examples, {prompts.mean():.0f} masked and {answers.mean():.0f} scored tokens on average")
print(f"rotelab.score            {ours:6.2f} s")
peers = {size: timed(lambda size=size: whole_logits(size)) for size in args.peer_batches}
for size, (seconds, _) in peers.items():
    print(f"whole logits, batch {size:<4} {seconds:6.2f} s")
theirs, plain = min(peers.values(), key=lambda peer: peer[0])
difference = abs(scores["loglik"] - plain).max()
print(f"{theirs / ours:.2f}x the best of them; largest difference {difference:.1e} nats per token")
