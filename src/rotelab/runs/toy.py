"""A run that rotelab trains: its corpus and order at once, and its checkpoints once `train` is called."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rotelab.data.order import LoggedOrder
from rotelab.data.sequences import SequenceSource, blocks_of
from rotelab.data.shuffle import priority
from rotelab.data.split import split_data
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.indexing.passages import repeats_earlier
from rotelab.runs.checkpoint_source import CheckpointSource
from rotelab.runs.finetune import require_fit
from rotelab.runs.run import Retraining, TrainingRun
from rotelab.settings.corpus import MAX_VOCABULARY
from rotelab.settings.model import TrainableConfig
from rotelab.settings.seeds import SeedsConfig
from rotelab.settings.trainer import TrainerConfig
from rotelab.storage.cache import Cache
from rotelab.training.spec import Observer, Pretrained, TrainingSpec, train_spec


@dataclass(frozen=True)
class ToyCorpus:
    """The sequences that a run draws its training set from."""

    sequences: SequenceSource
    tokenizer: Tokenizer | None
    document_ends: np.ndarray | None = None  # Known where the sequences were cut from text, by this tokenizer.
    planted: Sequence[int] = ()  # The copies of each passage to plant.


def toy_run(
    model: TrainableConfig,
    corpus: ToyCorpus,
    trainer: TrainerConfig,
    seeds: SeedsConfig,
    cache: Cache,
    base: Pretrained | None = None,
) -> TrainingRun:
    """Draws the order and the held-out sequences of a toy, or of a fine-tune from `base`. Nothing is trained."""
    tokenizer, from_text = corpus.tokenizer, corpus.document_ends is not None
    vocabulary, is_plain = (tokenizer.size, True) if tokenizer and from_text else _inspect(corpus)
    split = split_data(corpus.sequences, trainer, seeds.order, corpus.planted, corpus.document_ends, is_plain=is_plain)
    sequences = split.sequences
    spec = TrainingSpec(
        model, trainer, sequences, split.batches, vocabulary, tokenizer, seeds.weights, from_text, base=base
    )
    if base:
        require_fit(base, sequences)
    require(
        trainer.loss != "goldfish" or trainer.goldfish_window <= sequences.shape[1],
        f"goldfish would drop nothing from sequences of {sequences.shape[1]} tokens: lower trainer.goldfish_window",
    )
    about: dict[str, Any] = {"source": corpus.sequences.digest, "digest": sequences.digest}
    about |= {"rows": sequences.shape[0], "length": sequences.shape[1]}
    return TrainingRun(
        name=model.label,
        sequences=sequences,
        order=LoggedOrder.from_batches(split.batches, sequences.shape[0]),
        checkpoints=(),
        cache=cache,
        accelerator=trainer.accelerator,
        seeds=seeds,
        find_tokenizer=lambda: tokenizer,
        held_out=split.held_out,
        separator=tokenizer.end_id if tokenizer else None,
        retraining=Retraining(spec, split, lambda other: toy_run(model, corpus, trainer, other, cache, base)),
        metrics={"learning_rate": trainer.lr},
        provenance={"corpus": about | ({"tokenizer": tokenizer.digest} if tokenizer else {})}
        | ({"base": {"path": base.path, "identity": base.identity}} if base else {}),
    )


def train(run: TrainingRun, on_step: Observer | None = None) -> TrainingRun:
    """Trains a run, or finds it in the cache, and returns it with its checkpoints. Any other run is returned as it is.

    Args:
        run: From `rotelab.make_run`.
        on_step: Called with each optimizer step, its loss and its learning rate, whether made now or before.

    Example:
        >>> run = rotelab.train(rotelab.make_run(model="toy-xs"))
        >>> run.history.tail()
    """
    if run.checkpoints or run.retraining is None:
        return run
    spec = run.retraining.spec
    trained = train_spec(spec, run.cache, on_step)
    if not np.array_equal(trained.order.seen_by(None), spec.batches.ravel()):
        raise RuntimeError(f"the optimizer did not consume the planned order: see {trained.folder}")
    saved = CheckpointSource(str(trained.folder / "checkpoints"), run.cache, spec.base.path if spec.base else None)
    return replace(
        run,
        checkpoints=saved.checkpoints(saved.steps()),
        history=trained.history,
        learning_rate=trained.history.set_index("step")["lr"],
        metrics=run.metrics | {"work/updates": trained.steps_made},
        provenance=run.provenance | {"training": {"order": trained.order.digest, **trained.environment}},
    )


def variant(run: TrainingRun, name: str | None = None, **changes: Any) -> TrainingRun:
    """Returns an untrained run like this one, with some fields of its `TrainingSpec` changed, such as `model`."""
    retraining = run.known_retraining()
    like = None if "model" in changes else run.provenance.get("training")
    spec = replace(retraining.spec, like=like, **changes)
    return replace(
        run,
        name=name or run.name,
        sequences=spec.sequences,
        order=LoggedOrder.from_batches(spec.batches, spec.sequences.shape[0]),
        checkpoints=(),
        history=None,
        retraining=replace(
            retraining, spec=spec, with_seeds=lambda seeds: variant(retraining.with_seeds(seeds), name, **changes)
        ),
    )


def without_slots(run: TrainingRun, slots: np.ndarray, name: str | None = None) -> TrainingRun:
    """Returns an untrained run like this one, with unused sequences in these slots, numbered through all batches."""
    retraining = run.known_retraining()
    unused, batches = retraining.split.unused, retraining.spec.batches.copy()
    unused = unused[~np.isin(unused, batches)]  # An earlier change may have taken some.
    require(len(unused) >= len(slots), f"the corpus is too small to replace {len(slots):,} trained sequences")
    batches.flat[slots] = unused[: len(slots)]
    return variant(run, name, batches=batches)


def deduplicated(run: TrainingRun, recall: float = 1.0) -> TrainingRun:
    """Returns an untrained run like this one, with an unused sequence for each that repeats part of an earlier one.

    A repeat is found with probability `recall`.
    """
    trained = run.sequences.take(np.asarray(run.seen_by(None))).array
    repeats = np.flatnonzero(repeats_earlier(run.index_of_seen(None), trained))
    is_found = priority(repeats, run.seeds.order, "deduplication") / 2**64 <= recall
    return without_slots(run, repeats[is_found], "deduplicated")


def _inspect(corpus: ToyCorpus) -> tuple[int, bool]:
    """Returns a vocabulary's size for the corpus and its tokenizer, and whether it has one length and no masks."""
    low, high, is_plain = 0, 0, True
    for block in blocks_of(corpus.sequences):
        is_plain &= block.is_plain and block.shape[1] == corpus.sequences.shape[1]
        low, high = min(low, int(block.tokens.min(initial=0))), max(high, int(block.tokens.max(initial=0)))
    require(
        is_plain or not getattr(corpus.sequences, "is_documents", False),
        "the corpus holds whole documents: cut them into sequences of one length with corpus.length=",
    )
    require(low >= 0 and high < MAX_VOCABULARY, f"token ids must be from 0 to {MAX_VOCABULARY:,}, not {low} to {high}")
    return max(high + 1, corpus.tokenizer.size if corpus.tokenizer else 0), is_plain
