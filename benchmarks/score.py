"""rotelab.score beside whole-logits scoring and beside the model's bare forward pass."""

import argparse

import torch
from common import best_of, prose_rows
from transformers import AutoModelForCausalLM, AutoTokenizer

import rotelab
from rotelab.data.sequences import Sequences
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.linear import native_precisions
from rotelab.scoring.scores import score_batches

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="EleutherAI/pythia-70m-deduped")
parser.add_argument("--rows", type=int, default=6)
parser.add_argument("--length", type=int, default=2049)
parser.add_argument("--device", default="cpu")
parser.add_argument("--peer-dtype", default="float32")
parser.add_argument("--peer-batch", type=int, default=1)
args = parser.parse_args()

model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(args.device)
peer = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.peer_dtype).to(args.device)
rows = prose_rows(AutoTokenizer.from_pretrained(args.model), args.rows, args.length)
batches = torch.as_tensor(rows, device=args.device).split(args.peer_batch)


@torch.inference_mode()
def whole_logits():
    scores = []
    for ids in batches:
        logp = peer(ids[:, :-1], use_cache=False).logits.log_softmax(-1)
        own = logp.gather(-1, ids[:, 1:, None])
        rank = (logp > own).sum(-1)
        parts = own[..., 0], rank == 0, rank, -(logp.exp() * logp).sum(-1)
        scores.append(torch.stack([part.float().mean(1) for part in parts], 1))
    return torch.cat(scores).cpu().numpy()


@torch.inference_mode()
def forward_only():
    return [peer(ids[:, :-1], use_cache=False).logits[0, 0, 0].item() for ids in batches]


ours, scores = best_of(lambda: rotelab.score(model, rows))
theirs, plain = best_of(whole_logits)
bare, _ = best_of(forward_only)
print(f"rotelab.score   {ours:6.2f} s, {rows.size / ours:,.0f} tokens per second")
print(f"whole logits    {theirs:6.2f} s, {theirs / ours:.2f}x")
print(f"forward alone   {bare:6.2f} s, {bare / ours:.2f}x")
print("largest differences", abs(scores - plain).max().to_dict())
for precision in native_precisions(torch.device(args.device)):
    fast, results = best_of(
        lambda p=precision: list(score_batches(Backbone(model, p), Sequences.from_array(rows), None))
    )
    error = sum(values[:, 0].sum() for _, values in results) / len(rows) - scores["loglik"].mean()
    print(f"{precision:15} {fast:6.2f} s, {theirs / fast:.2f}x whole logits, mean error {error:+.5f} nats")
