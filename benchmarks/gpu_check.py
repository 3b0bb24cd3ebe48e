"""Holds a GPU's scores, verdicts, precision gate and training to the CPU's, and times scoring. It needs no network.

The models have Pythia's shapes and random weights. With no GPU, the CPU is compared with itself, on smaller ones.
"""

import copy
import os
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # Read when cuBLAS starts, and training needs it.

import numpy as np
import torch
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

import rotelab
from rotelab.data.sequences import Sequences
from rotelab.runs.checkpoint_source import CheckpointSource
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.precision import TOLERANCE_NATS
from rotelab.runs.scores import score_checkpoints
from rotelab.scoring import widening
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.devices import spread
from rotelab.scoring.linear import native_precisions
from rotelab.scoring.loading import load_model, quieten_transformers, take_fingerprint
from rotelab.scoring.precision import precision_context
from rotelab.scoring.predictions import Predictions
from rotelab.scoring.scores import score_batches
from rotelab.settings.scoring import ScoringConfig
from rotelab.storage.cache import Cache

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")
SECOND = torch.device("cuda:1" if torch.cuda.device_count() > 1 else "cpu")
# Layers, width and heads.
SHAPES = {"tiny": (2, 64, 4), "70m": (6, 512, 8), "160m": (12, 768, 12), "410m": (24, 1024, 16)}
SMALL, MEDIUM, LARGE = ("70m", "160m", "410m") if HAS_GPU else ("tiny",) * 3
VOCABULARY, LENGTH = (50_304, 2049) if HAS_GPU else (2000, 129)
SUFFIX, NATS = 16, 1e-4


class Skipped(Exception):
    """A check needs a package that is not installed."""


def needs(package):
    if not find_spec(package):
        raise Skipped(f"it needs {package}")


def pythia(size, seed=0):
    layers, width, heads = SHAPES[size]
    shape = {"num_hidden_layers": layers, "hidden_size": width, "num_attention_heads": heads}
    torch.manual_seed(seed)
    model = GPTNeoXForCausalLM(GPTNeoXConfig(vocab_size=VOCABULARY, intermediate_size=4 * width, **shape)).eval()
    with torch.no_grad():  # Logits with a spread of about 3, as a trained model's have.
        model.get_output_embeddings().weight.normal_(std=3 / width**0.5)
    return model


def random_ids(count, length):
    return np.random.default_rng(length).integers(2, VOCABULARY, (count, length))


def on_device(model):
    return copy.deepcopy(model).to(DEVICE)


@torch.no_grad()
def continued(model, prompts):
    """The prompts with the model's own greedy continuations."""
    ids = torch.as_tensor(prompts)
    for _ in range(SUFFIX):
        ids = torch.cat([ids, model(ids, logits_to_keep=1).logits[:, -1].argmax(dim=1, keepdim=True)], dim=1)
    return ids.numpy()


def agreement(ours, reference):
    """Requires that two tables of scores agree. Rounding may swap near ties, so ranks have some room."""
    gaps = (ours - reference).abs().max(skipna=False)
    assert gaps["loglik"] < NATS and gaps["entropy"] < NATS, gaps.to_dict()
    assert gaps["accuracy"] < 0.002 and gaps["rank"] < 0.5, gaps.to_dict()
    return f"within {max(gaps['loglik'], gaps['entropy']):.1e} nats per token"


def loader_of(folder, models, accelerator):
    for step, model in enumerate(models):
        model.save_pretrained(folder / f"step{10 * step}")
    source = CheckpointSource(str(folder), Cache(folder / "cache"))
    return CheckpointLoader(source.checkpoints(source.steps()), source.cache, accelerator)


def scored(loader, ids, precision="float32"):
    sequences = Sequences.from_array(ids)
    return score_checkpoints(loader, loader.checkpoints, sequences, sequences.digest, ScoringConfig(precision))


@contextmanager
def no_waiting():
    """Makes it an error for the host to wait for the GPU."""
    set_mode = torch.cuda.set_sync_debug_mode if HAS_GPU else lambda _: None
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


def check_scores(_):
    model = pythia(MEDIUM)
    ids = [*random_ids(2, LENGTH), *random_ids(3, 100), *continued(model, random_ids(3, 24))]
    labels = [np.where(np.arange(len(tokens)) < 9 * (number % 2), -100, tokens) for number, tokens in enumerate(ids)]
    reference = rotelab.score(model, ids, labels)
    assert reference["accuracy"].max() > 0.3, "the check has no correct tokens to compare"
    return agreement(rotelab.score(on_device(model), ids, labels), reference)


def check_ties_and_waits(_):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randint(0, 4, (64, VOCABULARY), generator=generator).float()
    targets = torch.randint(0, 12, (64,), generator=generator)
    backbone = Backbone(on_device(pythia(SMALL)))
    moved, hidden = (logits.to(DEVICE), targets.to(DEVICE)), torch.ones(64, backbone.width, device=DEVICE)
    with precision_context("float32", DEVICE), no_waiting():
        ours = Predictions.from_logits(*moved)
        Predictions.from_logits(backbone.logits(hidden), moved[1], variance=True).z_scores()
    first_best = logits.numpy().argmax(axis=1) == targets.numpy()
    assert first_best.any() and np.array_equal(ours.correct.cpu(), first_best)
    assert np.array_equal(ours.rank.cpu(), (logits > logits.gather(1, targets[:, None])).sum(dim=1))
    return "a tie goes to the lowest id" + (", and a tile makes no host wait" if HAS_GPU else "")


def check_verdicts(_):
    model = pythia(SMALL)
    ids = continued(model, random_ids(2 * SUFFIX, 24))
    for place in range(SUFFIX):
        ids[place, -1 - place] = (ids[place, -1 - place] + 1) % VOCABULARY
    for copied in (model, on_device(model)):
        assert rotelab.extractable(copied, ids, SUFFIX).tolist() == [False] * SUFFIX + [True] * SUFFIX
    return f"{len(ids)} equal greedy decoding's"


def check_stored_precision(folder):
    loader, ids, seen = loader_of(folder, [pythia(LARGE).half()], DEVICE.type), random_ids(2, 257), {}
    wide = load_model(folder / "step0")

    def work(checkpoint, fingerprint, model):
        weight = model.get_input_embeddings().weight
        assert (weight.dtype, weight.device) == (torch.float16, DEVICE) and fingerprint == take_fingerprint(wide)
        seen["share"] = sum(parameter.nbytes for parameter in model.parameters()) / checkpoint.weight_bytes()
        seen["scores"] = rotelab.score(model, ids)

    with patch.object(widening, "LARGE_PARAMETERS", 0):
        loader.visit(loader.checkpoints, lambda *_: True, work)
    assert seen["share"] < 1.05
    return f"{agreement(seen['scores'], rotelab.score(wide, ids))}, holding {seen['share']:.2f}x the stored size"


def check_spread_model(_):
    needs("accelerate")
    model, ids = pythia(SMALL), random_ids(3, 100)
    divided = spread(copy.deepcopy(model), [DEVICE, SECOND], [1, 4])
    assert next(divided.gpt_neox.layers[-1].parameters()).device == SECOND
    return f"on {DEVICE} and {SECOND}, {agreement(rotelab.score(divided, ids), rotelab.score(model, ids))}"


def check_precision_gate(folder):
    models, ids = [pythia(SMALL, seed) for seed in (0, 1)], random_ids(16, LENGTH // 4)
    fast = scored(loader_of(folder / "sound", models, DEVICE.type), ids, "fast")
    gaps = [(table - rotelab.score(model, ids)).mean() for table, model in zip(fast.tables, models, strict=True)]
    error = np.abs([gap[["loglik", "entropy"]] for gap in gaps]).max()
    assert error <= TOLERANCE_NATS + NATS, f"{fast.precision} is off from the CPU's float32 by {error}"
    with torch.no_grad():  # Its activations then overflow float16, and are finite in float32.
        mlp = models[0].gpt_neox.layers[0].mlp
        mlp.dense_h_to_4h.weight.mul_(1e6)
        mlp.dense_4h_to_h.weight.mul_(1e-6)
    overflowing = loader_of(folder / "overflowing", models[:1], DEVICE.type)
    scored(overflowing, ids[:8, :64])
    try:
        scored(overflowing, ids[:8, :64], "float16")
    except rotelab.InputError as refusal:
        assert "float16" in str(refusal), refusal
        return f"chose {fast.precision.precision}, {error:.1e} from the CPU, and refused a model that overflows"
    raise AssertionError("float16 passed on a model that overflows it")


def check_workers(folder):
    needs("cloudpickle")
    model, ids, devices = pythia(SMALL), random_ids(6, 100), [DEVICE, SECOND if SECOND.type == "cuda" else DEVICE]
    result = scored(loader_of(folder, [model], ",".join(map(str, devices))), ids)
    assert result.computed == len(ids)
    return f"on {devices[0]} and {devices[1]}, {agreement(result.tables[0], rotelab.score(model, ids))}"


def check_training(folder):
    needs("lightning")
    np.save(folder / "ids.npy", random_ids(600, 33) ** 2 % 211)
    corpus, runs = {"name": "tokens", "path": str(folder / "ids.npy")}, []
    for number, accelerator in enumerate(["cpu", DEVICE.type, DEVICE.type]):
        trainer = {"steps": 20, "checkpoint_every": 10, "batch_size": 8, "held_out": 100, "accelerator": accelerator}
        runs.append(rotelab.train(rotelab.make_run("toy-xs", corpus, trainer, cache=folder / str(number))))
    gap = (runs[0].history["loss"] - runs[1].history["loss"]).abs().max(skipna=False)
    assert gap < 0.005, f"losses differ from the CPU's by {gap}"
    first, second = (run.loader.identify(run.checkpoints[-1]).values for run in runs[1:])
    assert first == second, "two runs of one seed differ, so a twin would too"
    return f"losses within {gap:.1e} of the CPU's, and two runs equal bit for bit"


def seconds(work):
    """The better of two runs, after one that warms up. Each ends by bringing its result to the host."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def reduce_logits(hidden, head, targets):
    log_probs = (hidden @ head.T).log_softmax(-1)
    true = log_probs.gather(-1, targets[..., None])
    rank = (log_probs > true).sum(-1)
    parts = true[..., 0], rank == 0, rank, -(log_probs.exp() * log_probs).sum(-1)
    return torch.stack([part.float().mean(1) for part in parts], 1)


def time_scoring(_):
    model, ids = on_device(pythia(SMALL)), random_ids(64 if HAS_GPU else 8, LENGTH)
    sequences, head = Sequences.from_array(ids), model.get_output_embeddings().weight

    @torch.no_grad()
    def whole_logits(reduce):
        batches = torch.as_tensor(ids, device=DEVICE).split(2)
        hidden = (model.gpt_neox(batch[:, :-1], use_cache=False).last_hidden_state for batch in batches)
        return torch.cat([reduce(h, head, batch[:, 1:]) for h, batch in zip(hidden, batches, strict=True)]).cpu()

    plain = seconds(lambda: whole_logits(reduce_logits))
    times = {"whole logits": plain}
    for precision in ["float32", *native_precisions(DEVICE)]:
        times[f"rotelab in {precision}"] = seconds(
            lambda name=precision: list(score_batches(Backbone(model, name), sequences, None))
        )
    backend = "inductor" if HAS_GPU else "eager"
    try:
        compiled = torch.compile(reduce_logits, backend=backend, dynamic=False)
        times[f"whole logits, torch.compile ({backend})"] = seconds(lambda: whole_logits(compiled))
    except Exception as error:  # It needs Triton and a C compiler. rotelab needs neither.
        print(f"torch.compile could not be timed: {type(error).__name__}")
    lines = [
        f"\n    {name:42}{ids.size / took:12,.0f} tokens per second, {plain / took:.2f}x"
        for name, took in times.items()
    ]
    return f"the {SMALL} shape on {len(ids)} sequences of {LENGTH:,} tokens{''.join(lines)}"


def main():
    if HAS_GPU:
        print(f"Comparing {torch.cuda.get_device_name(DEVICE)} with the CPU, in torch {torch.__version__}.")
    else:
        print("There is no GPU, so the CPU is compared with itself. This shows nothing about CUDA.")
    failures = 0
    for check in (
        *(check_scores, check_ties_and_waits, check_verdicts, check_stored_precision, check_spread_model),
        *(check_precision_gate, check_workers, check_training, time_scoring),
    ):
        name, start = check.__name__.removeprefix("check_").replace("_", " "), time.perf_counter()
        with tempfile.TemporaryDirectory() as folder, quieten_transformers():
            try:
                status, detail = "ok", check(Path(folder))
            except Skipped as reason:
                status, detail = "SKIPPED", reason
            except Exception:
                status, detail, failures = "FAILED", traceback.format_exc(), failures + 1
        print(f"{status:8}{name} ({time.perf_counter() - start:.0f} s): {detail}", flush=True)
        torch.cuda.empty_cache()
    return failures


if __name__ == "__main__":
    sys.exit(bool(main()))
