"""From a run to what it gives back of its training data, beside other models and a control."""

from dataclasses import dataclass, replace
from typing import cast

import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.data.shuffle import shuffled
from rotelab.errors import require
from rotelab.extraction.analysis import CONTROL, ExtractionAnalysis, analyse_extraction
from rotelab.extraction.extractor import Example, Extractor
from rotelab.extraction.sampling import draw_prompts
from rotelab.runs.finetune import find_pretrained, finetuning_tokenizer, require_fit
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import released_beside
from rotelab.runs.steps import parse_steps
from rotelab.runs.toy import deduplicated, train, variant
from rotelab.settings.extraction import ExtractionConfig
from rotelab.settings.model import FinetuneConfig, ToyConfig
from rotelab.settings.presets import toy_size
from rotelab.settings.sampler import WindowsConfig
from rotelab.storage.cache import digest
from rotelab.training.spec import Observer

FIRST_COLUMNS = ["model", "step", "sequence", "passage", "context", "suffix", "duplicates", "extractable"]


@dataclass(frozen=True)
class Extraction:
    """What an extraction found, and on which models. The first is the run itself."""

    models: list[TrainingRun]
    analysis: ExtractionAnalysis
    examples: list[Example]
    foreign: list[str]  # Models with another tokenizer.
    computed: int  # Measurements that were not found in the cache.
    sample: str  # A digest of the prompts.
    lacks_control: bool  # A toy's corpus had too few unused sequences to train one.
    near_is_exact: bool


def extract_run(
    run: TrainingRun, config: ExtractionConfig, sampler: WindowsConfig, on_step: Observer | None = None
) -> Extraction:
    """Draws prompts from what the run had seen at the last of `config.checkpoints`, and tries them on each model."""
    # A model that cannot be had should stop the run before anything is trained.
    others = [_other(run, name) for name in config.others]
    control = _control(run, config.control)
    relatives = [(family, released_beside(run, path)) for family, paths in config.families.items() for path in paths]
    beside = [model for model in (*others, *(model for _, model in relatives), control) if model]
    require(
        len({model.name for model in (run, *beside)}) > len(beside),
        "model, others, families and control must all differ",
    )
    families = {model.name: family for family, model in relatives}
    controls = [name for name, family in families.items() if family == CONTROL] + ([control.name] if control else [])

    run = _at(train(run, on_step), config.checkpoints)
    prompts = draw_prompts(run, config, sampler)
    models = [run, *(_at(train(model), config.checkpoints) if model.retraining else model for model in beside)]
    extractors = [Extractor(model, run, prompts, config, model.name in controls) for model in models]
    table = pd.concat([extractor.table() for extractor in extractors], ignore_index=True)
    table = table.astype({f"extractable_{name}": "boolean" for name in config.variants})
    if "beam" in config.variants:
        table = table.astype({"beam_is_greedy": "boolean"})
    if families:
        table["family"] = table["model"].map(families)
    return Extraction(
        models=models,
        analysis=analyse_extraction(
            table[[*FIRST_COLUMNS, *table.columns.drop(FIRST_COLUMNS)]], trained_on=run.order is not None
        ),
        examples=extractors[0].examples(),
        foreign=[extractor.model.name for extractor in extractors if extractor.foreign],
        computed=sum(measurement.computed for extractor in extractors for measurement in extractor.measurements),
        sample=digest([Sequences.from_array(prompt_set.tokens).digest for prompt_set in prompts.sets]),
        lacks_control=config.control == "auto" and bool(run.retraining) and not control,
        near_is_exact="near" in config.variants and not config.decoding.most_edits(prompts.suffix or 0),
    )


def _at(run: TrainingRun, checkpoints: object) -> TrainingRun:
    if checkpoints == "all" or (checkpoints is None and len(run.checkpoints) == 1):
        return run
    return run.at(run.loader.steps[-1:] if checkpoints is None else parse_steps("checkpoints", checkpoints))


def _other(run: TrainingRun, name: str) -> TrainingRun:
    """Returns another model of the run's sequences: a toy of another size, another fine-tune, or somebody's."""
    if not run.retraining:
        run.check_peer(name)
        return released_beside(run, name)
    if name == "deduplicated":
        return deduplicated(run)
    model = run.retraining.spec.model
    if run.retraining.spec.base:
        model = replace(cast(FinetuneConfig, model), path=name)
        base = find_pretrained(model, run.cache)
        require_fit(base, run.sequences)
        tokenizer = finetuning_tokenizer(base, None, run.cache)
        require(
            not (tokenizer and run.tokenizer) or tokenizer.agrees_with(run.tokenizer),
            f"{name} has another tokenizer than the first model, so it cannot be fine-tuned on the same sequences",
        )
        return variant(run, model.label, model=model, base=base)
    architecture = getattr(model, "architecture", ToyConfig.architecture)
    return variant(run, name, model=replace(toy_size(name), architecture=architecture, dropout=model.dropout))


def _control(run: TrainingRun, name: str) -> TrainingRun | None:
    """Returns a model that never saw the run's sequences. For a toy, `auto` is its like, trained on unused ones."""
    if name not in ("auto", "none"):
        return released_beside(run, name)
    if name == "none" or not run.retraining:
        return None
    batches, unused = run.retraining.spec.batches, shuffled(run.known_order().unseen, run.seeds.order, "control")
    return (
        variant(run, "control", batches=unused[: batches.size].reshape(batches.shape))
        if len(unused) >= batches.size
        else None
    )
