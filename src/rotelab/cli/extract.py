"""`rotelab extract`"""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from rotelab.cli.indexes import renderer
from rotelab.cli.job import Job
from rotelab.cli.pairing import pile_variant
from rotelab.cli.panels import series_results
from rotelab.cli.prompts import Prompts, released_prompts, toy_prompts
from rotelab.cli.revisions import chosen_checkpoints, final_checkpoint, model_path, model_tokenizer
from rotelab.cli.toy import ToySubject, series_of
from rotelab.cli.verdicts import Extractor, Target, lay_out_trials
from rotelab.data.sequences import Sequences
from rotelab.data.shuffle import shuffled
from rotelab.errors import require
from rotelab.extraction.analysis import analyse_extraction
from rotelab.indexing.passages import repeats_earlier
from rotelab.report.extraction import describe_extraction
from rotelab.report.result import Result
from rotelab.runs.checkpoints import Checkpoint, parse_steps
from rotelab.runs.loader import CheckpointLoader
from rotelab.settings.commands import ExtractConfig
from rotelab.settings.corpus import PileCorpusConfig
from rotelab.settings.model import ReleasedConfig, ToyConfig
from rotelab.storage.cache import digest
from rotelab.training.spec import TrainingSpec, train

FIRST_COLUMNS = ["model", "step", "sequence", "passage", "context", "suffix", "duplicates", "extractable"]


def run(config: ExtractConfig, job: Job) -> Result:
    # A control that cannot be had should stop the run before anything is trained.
    controls = [] if config.control in ("auto", "none") else [_pretrained(config.control, config, job, control=True)]
    prompts, targets, source = (_toys if isinstance(config.model, ToyConfig) else _released)(config, job)
    targets += controls
    require(len({target.name for target in targets}) == len(targets), "model, others and control must all differ")
    trials = lay_out_trials(prompts)
    attempts = [Extractor(target, prompts, trials, config, examples=target is targets[0]) for target in targets]
    table = pd.concat([attempt.table() for attempt in attempts], ignore_index=True)
    table = table.astype({f"extractable_{name}": "boolean" for name in config.variants})

    show = renderer(prompts.tokenizer)
    examples = [
        {
            "duplicates": trial.table["duplicates"].iloc[at],
            "prompt": show(trial.tokens[at, : trial.context]),
            "truth": show(trial.tokens[at, trial.context :]),
            "generation": show(generation),
        }
        for trial, at, generation in attempts[0].example_rows()
    ]
    own = Result(
        notes=[
            f"{attempt.target.name} has another tokenizer, and was given the same text in its own tokens."
            for attempt in attempts
            if attempt.foreign
        ],
        metrics={"work/rows_tried": sum(each.computed for attempt in attempts for each in attempt.measurements)},
        provenance={"models": {each.name: series_results(each.series).provenance["checkpoints"] for each in targets}},
    )
    if "near" in config.variants and config.decoding.distance * prompts.suffix < 1:
        own.notes.append(f"In {prompts.suffix} tokens, decoding.distance allows no edit, so near is the same as exact.")
    table = table[[*FIRST_COLUMNS, *table.columns.drop(FIRST_COLUMNS)]]
    found = describe_extraction(analyse_extraction(table), pd.DataFrame(examples))
    return found + source + own + replace(series_results(targets[0].series), provenance={})


def _toys(config: ExtractConfig, job: Job) -> tuple[Prompts, list[Target], Result]:
    subject = ToySubject(config, job.cache, job.tracking.log_update)
    prompts = toy_prompts(config, subject)
    steps = subject.steps[-1:] if config.checkpoints is None else subject.steps
    if config.checkpoints not in (None, "all"):
        steps = parse_steps("checkpoints", config.checkpoints)
        require(set(steps) <= set(subject.steps), f"checkpoints= must be among the run's steps, {subject.steps}")

    spec, name = subject.spec, config.model.name
    specs: dict[str, TrainingSpec] = {
        other: _deduplicated(subject) if other == "deduplicated" else replace(spec, model=_toy_size(other))
        for other in config.others
    }
    require(name not in specs, "model, others and control must all differ")
    spare, notes = shuffled(subject.order.unseen, config.seeds.order, "control"), []
    if config.control == "auto" and len(spare) >= spec.batches.size:
        specs["control"] = replace(spec, batches=spare[: spec.batches.size].reshape(spec.batches.shape))
    elif config.control == "auto":
        notes.append("The corpus leaves too few rows over to train a control model on.")

    runs = {name: subject.run} | {other: train(each, job.cache) for other, each in specs.items()}
    targets = []
    for label, trained in runs.items():
        series = series_of(trained, job.cache, config.trainer.accelerator)
        series.checkpoints = [checkpoint for checkpoint in series.checkpoints if checkpoint.step in steps]
        targets.append(Target(label, series, subject.tokenizer, control=label == "control"))
    if steps != subject.steps[-1:]:
        notes.append("Duplicates are counted over the whole run, so an earlier checkpoint has seen fewer.")
    return prompts, targets, subject.results() + Result(notes=notes)


def _deduplicated(subject: ToySubject) -> TrainingSpec:
    """The same run, with a fresh row in place of each that repeats part of an earlier one."""
    repeating = repeats_earlier(subject.index, subject.rows.take(subject.spec.batches.ravel()).array)
    return subject.replacing(np.flatnonzero(repeating))


def _toy_size(name: str) -> ToyConfig:
    path = files("rotelab.conf") / "model" / f"{Path(name).name}.yaml"
    require(
        name.startswith("toy") and path.is_file(),
        f"beside a toy, others= takes toy sizes or deduplicated, not {name!r}",
    )
    return ToyConfig(**{key: value for key, value in yaml.safe_load(path.read_text()).items() if key != "defaults"})


def _released(config: ExtractConfig, job: Job) -> tuple[Prompts, list[Target], Result]:
    model = config.model
    assert isinstance(model, ReleasedConfig)
    steps = model.steps if config.checkpoints is None else config.checkpoints
    checkpoints = None if steps is None else chosen_checkpoints(replace(model, steps=steps), job.cache)
    targets = [_pretrained(model_path(model), config, job, checkpoints=checkpoints)]
    for other in config.others:
        if isinstance(corpus := config.corpus, PileCorpusConfig):
            pile_variant(other, replace(corpus, deduped=pile_variant(model_path(model), corpus)))
        targets.append(_pretrained(other, config, job))
    last = targets[0].series.checkpoints[-1]
    context = next(filter(None, map(last.config().get, ("max_position_embeddings", "n_positions"))), None)
    prompts = released_prompts(config, job.cache, targets[0].tokenizer, context, last.step)
    sample = digest([Sequences.from_array(sample.tokens).keys.tobytes().hex() for sample in prompts.samples])
    return prompts, targets, Result(provenance={"corpus": {"path": config.corpus.path, "sample": sample}})


def _pretrained(
    path: str, config: ExtractConfig, job: Job, *, checkpoints: list[Checkpoint] | None = None, control: bool = False
) -> Target:
    series = CheckpointLoader(checkpoints or [final_checkpoint(path, job.cache)], job.cache, config.trainer.accelerator)
    return Target(path, series, model_tokenizer(path, series.checkpoints[-1], job.cache), control)
