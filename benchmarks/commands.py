"""Every command and Python function, on a usual input and on ten times as much: time, memory and growth."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from common import best_of, peak_mb, run_command, zipf_tokens
from simulate import null_panel

import rotelab

# Architecture, vocabulary and row length: none is a shape that the other benchmarks use.
SHAPES = {"GPT-2": ("gpt2", 512, 16), "Llama": ("llama", 150_000, 128)}
SMALL = "EleutherAI/pythia-14m"


def model_of(shape):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    kind, vocabulary, _ = SHAPES[shape]
    torch.manual_seed(0)
    size = {"hidden_size": 256, "num_hidden_layers": 4, "num_attention_heads": 4, "intermediate_size": 704}
    config = AutoConfig.for_model(kind, vocab_size=vocabulary, bos_token_id=0, eos_token_id=0, **size)
    return AutoModelForCausalLM.from_config(config).eval()


def uneven_panel(scale):
    """The paper's size on average, with cohorts of 20 to 180 rows, and four outcomes."""
    rng = np.random.default_rng(0)
    panel = null_panel(rng, 95, 180 * scale, 2000 * scale)
    cohort, place = np.divmod(panel["sequence"].to_numpy(), 180 * scale)
    panel = panel[(cohort >= 95) | (place < scale * rng.integers(20, 181, 200)[cohort])]
    return panel.assign(accuracy=panel["loglik"] / 9, rank=panel["loglik"] ** 2, entropy=-panel["loglik"])


def call(name, scale):
    """Seconds for the call alone, and the peak of a process that makes its input too."""
    function, _, shape = name.partition(", ")
    if shape:
        model, (_, vocabulary, length) = model_of(shape), SHAPES[shape]
        rows = np.random.default_rng(0).integers(0, vocabulary, (scale * 4096 // length, length))
        options = {"suffix": length // 4} if function == "extractable" else {}
        work = getattr(rotelab, function)
        return best_of(lambda: work(model, rows, **options), 2)[0], peak_mb()
    if function in ("estimate", "plot"):
        panel = uneven_panel(scale)
        seconds, result = best_of(lambda: rotelab.estimate(panel), 2)
        if function == "plot":
            seconds = best_of(lambda: rotelab.plot(result).savefig(tempfile.TemporaryFile()), 2)[0]  # noqa: SIM115
        return seconds, peak_mb()
    documents = zipf_tokens(2 * scale * 10**6).reshape(-1, 100)
    seconds, index = best_of(lambda: rotelab.SuffixIndex.build(documents), 1)
    if function == "count_many":
        seconds = best_of(lambda: index.count_many(documents[: 10_000 * scale, 20:40]))[0]
    if function == "count":
        seconds = best_of(lambda: index.count(documents[7, :20]))[0]
    return seconds, peak_mb()


def write_inputs(folder, scale):
    panel = uneven_panel(scale)
    panel.to_parquet(folder / "panel.parquet")
    if scale == 1:
        panel.round(5).to_csv(folder / "panel.csv", index=False, sep=";", decimal=",")
    np.save(folder / "rows.npy", zipf_tokens(2 * scale * 10**6).reshape(-1, 100))
    (folder / "text.txt").write_text("\n".join(topics.values())[: 20_000 * scale], encoding="utf-8")
    model = model_of("Llama")
    for step in (0, 10, 20):
        for parameter in model.parameters():
            parameter.data += 1e-3
        model.save_pretrained(folder / "run" / f"step{step}")


def lines(folder, scale):
    """In an order in which each finds what it reads. Toys are small, so that ten times is still quick."""
    toy = ["model=toy-xs", "corpus.length=24", "corpus.vocabulary=400", "corpus.max_documents=200"]
    toy += [f"trainer.steps={120 * scale}", f"trainer.checkpoint_every={20 * scale}"]
    sample = [f"sampler.rows={30 * scale}", f"sampler.held_out={200 * scale}"]
    tokens = ["corpus=tokens", f"corpus.path={folder}/rows.npy"]
    released = ["model=hf", f"model.path={folder}/run", *tokens]
    scored = [*released, "corpus.batch_size=20", f"sampler.rows={8 * scale}", f"sampler.held_out={8 * scale}"]
    tuned = ["model=finetune", f"model.path={SMALL}", "corpus.max_documents=200", "corpus.length=24"]
    tuned += [f"trainer.checkpoint_every={5 * scale}"]
    few = [f"sampler.rows={10 * scale}", f"sampler.held_out={40 * scale}"]
    return {
        "train": ["train", *toy],
        "profile": ["profile", *toy, *sample, "seed=1"],
        "profile, cached": ["profile", *toy, *sample, "seed=1", "estimator=diff"],
        "compare": ["compare", f"runs={folder}/profile*"],
        "validate": ["validate", *toy, *sample, "repeats=2", "replica=false"],
        "influence": ["influence", *toy, *sample, "curvature_rows=32", "iterations=10"],
        "study": ["study", "experiment=counterfactual", *toy, "pairs=2"],
        "score": ["score", *scored],
        "plan": ["plan", *scored],
        "extract": ["extract", *released, f"sampler.rows={100 * scale}"],
        "scan": ["scan", f"model.path={SMALL}", f"corpus.path={folder}/text.txt"],
        "audit": ["audit", *released],
        "profile, fine-tune": ["profile", *tuned, f"trainer.steps={20 * scale}", *few],
        "estimate": ["estimate", f"panel={folder}/panel.parquet"],
        **({"estimate, CSV": ["estimate", f"panel={folder}/panel.csv"]} if scale == 1 else {}),
        "index": ["index", *tokens],
        "count": ["count", f"index={folder}/index", "ids=[1,2,3]"],
        "cache": ["cache"],
    }


def pipeline(name, folder):
    """Seconds for one of Python's pipelines from an empty cache, imports included, and the process's peak."""
    cache, run = folder / f"cache of {name}", folder / "train"
    work = {
        "profile": lambda: rotelab.profile(rotelab.open_run(run, cache=cache)),
        "extract": lambda: rotelab.extract(rotelab.open_run(run, cache=cache)),
        "scan": lambda: rotelab.scan(SMALL, folder / "text.txt", cache),
        "compare": lambda: rotelab.compare([folder / "profile", folder / "profile, cached"]),
        "load": lambda: rotelab.load(folder / "profile").cells,
    }
    return best_of(work[name], 1)[0], peak_mb()


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(name, results):
    cells = [f"{seconds:.3g} s | {peak:,.0f} MB" for seconds, peak in results]
    growth = [f"{results[1][0] / results[0][0]:.1f}x"] if len(results) > 1 else []
    print("|", " | ".join([f"`{name}`", *cells, *growth]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="names of rows")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch:
        folders = {scale: Path(scratch, str(scale)) for scale in (1, 10)}
        for scale, folder in folders.items():
            folder.mkdir()
            apart(write_inputs, folder, scale)
        for name in lines(folders[1], 1):
            asked = [(folder, line) for scale, folder in folders.items() if (line := lines(folder, scale).get(name))]
            if name in only or not only:
                show(name, [run_command(*line, f"out={at / name}", f"cache={at}/cache") for at, line in asked])
        for name in ("profile", "extract", "scan", "compare", "load"):
            if f"rotelab.{name}" in only or not only:  # They read what `train` and both profiles left.
                show(f"rotelab.{name}", [apart(pipeline, name, folder) for folder in folders.values()])
    shaped = [f"{function}, {shape}" for function in ("score", "extractable") for shape in SHAPES]
    for name in ["estimate", "plot", *shaped, "build", "count", "count_many"]:
        if f"rotelab.{name}" in only or not only:
            show(f"rotelab.{name}", [apart(call, name, scale) for scale in (1, 10)])
