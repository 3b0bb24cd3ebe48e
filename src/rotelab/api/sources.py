"""Makes a `TrainingRun` from arguments or settings. Nothing downstream asks which kind of settings it came from."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from rotelab.api.corpora import (
    ORDER_KEYS,
    TOY_KEYS,
    declared_tokenizer,
    open_texts,
    text_at,
    token_format,
    tokenized_text,
)
from rotelab.data.padding import special_ids
from rotelab.data.sources import TokenFormat, open_sequences
from rotelab.errors import InputError, require
from rotelab.extraction.carlini import released_files
from rotelab.indexing.corpora import indexable_text
from rotelab.runs.finetune import find_pretrained, finetuning_tokenizer
from rotelab.runs.megatron import with_megatron
from rotelab.runs.olmo import with_olmo
from rotelab.runs.pythia import with_pile, with_pythia_schedule
from rotelab.runs.recorded import is_recorded, recorded_run
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import saved_model, with_sequences
from rotelab.runs.toy import ToyCorpus, toy_run
from rotelab.settings.corpus import (
    CorpusConfig,
    MegatronCorpusConfig,
    OlmoCorpusConfig,
    OrderedCorpusConfig,
    PileCorpusConfig,
    TextCorpusConfig,
    TokenCorpusConfig,
)
from rotelab.settings.model import (
    CustomModelConfig,
    FinetuneConfig,
    ModelConfig,
    PretrainedConfig,
    PythiaConfig,
    TrainableConfig,
)
from rotelab.settings.presets import group_settings
from rotelab.settings.seeds import SeedsConfig
from rotelab.settings.trainer import TrainerConfig
from rotelab.settings.unused import refuse_unused
from rotelab.storage.cache import Cache
from rotelab.training.spec import Pretrained

# Each adds its own sequences and order to a model's checkpoints.
FAMILIES: dict[type, Callable[[TrainingRun, Any], TrainingRun]] = {
    PileCorpusConfig: with_pile,
    MegatronCorpusConfig: with_megatron,
    OlmoCorpusConfig: with_olmo,
}


def open_run(
    checkpoints: str | Path | Mapping[int, Any],
    sequences: Any = None,
    order: Any = None,
    batch_size: int | None = None,
    held_out: Any = None,
    base: str | Path | None = None,
    *,
    steps: Any = None,
    skip: Any = None,
    stage: str | None = None,
    tokenizer: str | Path | None = None,
    dtype: str | None = None,
    length: int | None = None,
    padding: int | str = "auto",
    keep_end: bool = False,
    cache: str | Path | None = None,
) -> TrainingRun:
    """Opens a finished training run. No weights are loaded yet.

    Args:
        checkpoints: What a recorder or `rotelab train` wrote, which needs nothing else. Or a Trainer's folder, a
            folder of `step{N}` subfolders, a Hub id with such branches, or a dict from step to folder.
        sequences: The tokenised training set: an array, lists of ids, a DataFrame or `datasets.Dataset` with
            `input_ids` and perhaps `labels` and `attention_mask`, or a file of any of those.
        order: A table of `step` (from 1) and `sequence`, a list of each step's sequence numbers, or "sequential".
            Leave it out to replay a Trainer's order.
        batch_size: The sequences in one optimizer step, if `sequences` is in training order.
        held_out: Sequences that were never trained on, or their numbers.
        base: The model that training began from, as step 0: a folder or a Hub id.
        steps: The checkpoints to use: a step, a list, "FIRST:LAST:EVERY" or "final". None: all.
        skip: The checkpoints to leave out.
        stage: Which checkpoints, where their names begin with a stage such as "stage2".
        tokenizer: A folder or Hub id, for checkpoints that have none.
        dtype: The type of bare ids in a file with no header.
        length: Cuts a stream of ids into sequences of this length.
        padding: The id that pads sequences without a mask, "none", or "auto" to go by the model's config.
        keep_end: The first token of the padding at a sequence's end is its real end token.
        cache: The cache's folder. None: the user's.

    Returns:
        The run, for `rotelab.profile` and `rotelab.extract`.

    Example:
        >>> run = rotelab.open_run("output", sequences=train, held_out=held_out, base="EleutherAI/pythia-14m")
    """
    require(
        isinstance(checkpoints, str | Path | Mapping),
        f"checkpoints is a folder, a Hub id or a dict from step to folder, not a {type(checkpoints).__name__}",
    )
    opened_cache, form = Cache.at(cache), TokenFormat(dtype, length, padding, keep_end)
    chosen = {"steps": steps, "skip": skip, "base": base and str(base), "tokenizer": tokenizer and str(tokenizer)}
    chosen |= {"stage": stage} if stage else {}
    if not isinstance(checkpoints, Mapping) and is_recorded(folder := Path(checkpoints).expanduser()):
        require(order is None and batch_size is None, f"{folder} holds its own order, so give no order or batch size")
        run = recorded_run(folder, opened_cache, sequences, held_out, form, **chosen)
    else:
        require(sequences is not None, "a run needs the sequences that it was trained on: corpus.path=, or sequences=")
        run = saved_model(checkpoints, opened_cache, **chosen)
        if isinstance(sequences, str | Path) and (files := released_files(Path(sequences).expanduser())):
            run = replace(
                run, published_prompts=files, provenance=run.provenance | {"corpus": {"path": str(sequences)}}
            )
        else:
            run = with_pythia_schedule(with_sequences(run, sequences, order, batch_size, held_out, form))
    return replace(run, settings={"model": {"name": "hf", "path": run.name}, "corpus": {"name": "tokens"}})


def make_run(
    model: Any = None, corpus: Any = None, trainer: Any = None, seed: int = 0, cache: str | Path | None = None
) -> TrainingRun:
    """Makes the run that these settings name on the command line: a toy to train, Pythia, or any other model.

    Args:
        model: An option of that group, such as "toy-m", or a dict of its keys with the option as `name`. Or a
            function from the vocabulary's size and the sequences' length to a transformers model.
        corpus: Likewise. None: the standard library for a toy, and the Pile for Pythia.
        trainer: Likewise, for a model that rotelab trains. `loss`, `optimizer` and `callbacks` take your own.
        seed: Seeds the weights, the order and whatever is drawn from the run.
        cache: The cache's folder. None: the user's.

    Returns:
        The run. A toy is not trained until a pipeline needs it, or `rotelab.train` is called.

    Example:
        >>> rotelab.make_run("toy-xs", {"name": "files", "path": "my-texts"}, {"steps": 200})
        >>> rotelab.make_run({"name": "finetune", "path": "EleutherAI/pythia-14m"}, trainer={"loss": "goldfish"})
        >>> rotelab.make_run({"name": "pythia", "size": "160m", "steps": "0:10000:1000"})
    """
    return default_run("profile", model, corpus, trainer, seed, cache)


def default_run(
    command: str, model: Any = None, corpus: Any = None, trainer: Any = None, seed: int = 0, cache: Any = None
) -> TrainingRun:
    """Makes a run with the defaults that conf/ gives this command."""
    model = CustomModelConfig("custom", model) if callable(model) else group_settings(command, "model", model)
    if isinstance(model, PythiaConfig) and not isinstance(corpus, str | CorpusConfig):
        corpus = {"name": "pile", **(corpus or {})}
    corpus = group_settings(command, "corpus", corpus, for_model=model.name)
    trainer = group_settings(command, "trainer", trainer, for_model=model.name)
    seeds = SeedsConfig().plus(seed)
    return run_from_settings(model, corpus, trainer, seeds, Cache.at(cache), group_settings(command, "trainer"))


def run_from_settings(
    model: ModelConfig,
    corpus: CorpusConfig,
    trainer: TrainerConfig,
    seeds: SeedsConfig,
    cache: Cache,
    default_trainer: TrainerConfig,
    *,
    recorded: str | None = None,
    steps: Any = None,
    ordered: bool = False,
) -> TrainingRun:
    """Makes the run that the groups describe, and refuses keys that it would ignore.

    `recorded` is the key `run`, and `steps` stands in for `model.steps`. With `ordered`, a corpus that can have no
    order is refused before it is read.
    """
    if recorded:
        require(
            is_recorded(Path(recorded).expanduser()), f"run={recorded} is not a folder that train or a recorder wrote"
        )
        require(
            isinstance(model, PretrainedConfig) and isinstance(corpus, TokenCorpusConfig) and not model.path,
            "run= stands for the model and the corpus, so leave both out",
        )
    if isinstance(model, TrainableConfig):
        base = find_pretrained(model, cache) if isinstance(model, FinetuneConfig) else None
        run = toy_run(model, _toy_corpus(corpus, model, base, cache), trainer, seeds, cache, base)
    else:
        assert isinstance(model, PretrainedConfig | PythiaConfig)
        why = f"model={model.name} is already trained"
        refuse_unused("trainer", trainer, vars(trainer).keys() - {"accelerator"}, why, default_trainer)
        refuse_unused("corpus", corpus, TOY_KEYS, f"{why}. Name its own training data with corpus=", CorpusConfig())
        require(recorded or model.path, "model=hf needs model.path=, a Hub id or a folder")
        chosen = {
            "steps": model.steps if steps is None else steps,
            "skip": model.skip,
            "base": getattr(model, "base", None),
            "stage": getattr(model, "stage", None),
        }
        if getattr(model, "seed", None) and isinstance(corpus, PileCorpusConfig) and corpus.never_trained is None:
            corpus = replace(corpus, never_trained=True)  # So that the original has the controls of the other seeds.
        run = _trained_run(recorded or model.path, chosen, corpus, cache, ordered)
    settings = {"model": dict(vars(model)), "corpus": asdict(corpus), "trainer": dict(vars(trainer))}
    return replace(run, accelerator=trainer.accelerator, seeds=seeds, settings=settings)


def _toy_corpus(corpus: CorpusConfig, model: ModelConfig, base: Pretrained | None, cache: Cache) -> ToyCorpus:
    tokenizer = finetuning_tokenizer(base, corpus.tokenizer, cache) if base else declared_tokenizer(corpus, cache)
    if isinstance(corpus, TextCorpusConfig):
        if base:
            refuse_unused("corpus", corpus, ["vocabulary"], "a pretrained model has its own tokenizer")
            require(tokenizer, f"{base.path} holds no tokenizer: name one with corpus.tokenizer=")
        text = tokenized_text(corpus, cache, tokenizer)
        return ToyCorpus(text.sequences(corpus.length), text.tokenizer, text.ends, corpus.planted_copies)
    if type(corpus) in FAMILIES:
        raise InputError(f"corpus={corpus.name} is another run's order, which model={model.name} was not trained in")
    refuse_unused(
        "corpus", corpus, ORDER_KEYS, f"model={model.name} draws its own order and controls. It needs model=hf"
    )
    sequences = open_sequences(
        corpus.path, cache, token_format(corpus), special_ids(base.config) if base else None
    ).source
    return ToyCorpus(sequences, tokenizer, planted=corpus.planted_copies)


def _trained_run(path: str, chosen: dict[str, Any], corpus: CorpusConfig, cache: Cache, ordered: bool) -> TrainingRun:
    if isinstance(corpus, TextCorpusConfig):
        why_not = (
            f"corpus={corpus.name} does not say when {path} saw each sequence: use corpus=tokens with the run's own "
            "sequences, or corpus=pile for Pythia"
        )
        require(not ordered, why_not)
        refuse_unused("corpus", corpus, ["length", "vocabulary"], "the model's own tokenizer reads whole documents")
        run = saved_model(path, cache, tokenizer=corpus.tokenizer, **chosen)
        require(run.tokenizer, f"{path} holds no tokenizer: name one with corpus.tokenizer=")
        documents = indexable_text(text := tokenized_text(corpus, cache, run.tokenizer))
        about = {"corpus": {"source": documents.digest, "path": corpus.path}}
        return replace(run, documents=documents, text=text, why_no_order=why_not, provenance=run.provenance | about)
    assert isinstance(corpus, OrderedCorpusConfig)
    if family := FAMILIES.get(type(corpus)):
        run = with_pythia_schedule(family(saved_model(path, cache, tokenizer=corpus.tokenizer, **chosen), corpus))
    else:
        assert isinstance(corpus, TokenCorpusConfig)
        given = {key: getattr(corpus, key) for key in ("order", "batch_size", "held_out", "tokenizer")}
        run = open_run(path, corpus.path, cache=cache.root, **given | vars(token_format(corpus)) | chosen)
    if corpus.validation:
        validation = text_at(corpus.validation, corpus.column, corpus.validation_split)
        return replace(run, validation=partial(open_texts, validation))
    refuse_unused("corpus", corpus, ["column", "validation_split"], "there is no corpus.validation")
    return run
