"""A model that was trained on the Pile in the order of Pythia or of one of PolyPythias, as a `TrainingRun`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rotelab.data import pile
from rotelab.data.arrays import open_token_file
from rotelab.data.index_maps import Stream, seeded_source
from rotelab.data.megatron import has_index, open_pair
from rotelab.data.megatron_documents import is_remote, open_documents
from rotelab.data.order import SequentialOrder
from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.errors import InputError, require
from rotelab.runs import pythia_suite
from rotelab.runs.checkpoints import is_folder
from rotelab.runs.run import Sample, TrainingRun
from rotelab.runs.saved import OTHER_COPIES
from rotelab.runs.stated_order import require_order_of
from rotelab.runs.trainer_folder import find_trainer_folder
from rotelab.settings.corpus import PileCorpusConfig
from rotelab.storage.cache import Cache, digest
lazy from rotelab.data.remote import RemoteSource

CHECKED_POSITIONS = 8
DOUBTED_SIZES = ("14m", "31m")
DOUBTED = (
    "PolyPythias are said to be of the standard Pile, but this size's published config names the deduped one. If the "
    "profile's diagonal shows nothing, doubt the order first."
)
KINDS = {True: "deduped", False: "standard"}
SECOND_COPY = (
    "Deduped Pythia saw most text twice, the second copy at a random place in the order. This is the effect of "
    "one more exposure, not of the first."
)


def with_pile(run: TrainingRun, corpus: PileCorpusConfig) -> TrainingRun:
    """Adds the Pile and its order to a model. A model that may have had another order is refused."""
    (deduped, seed), sample = pile_variant(run.name, corpus), None
    require(
        not (is_folder(run.name) and find_trainer_folder(Path(run.name).expanduser(), [])),
        f"{run.name} is a Trainer's folder, so it was not trained in Pythia's order: give its data with corpus=tokens",
    )
    sequences: SequenceSource
    if corpus.paper_sample:
        order = SequentialOrder(pile.PYTHIA_ORDER.count, corpus.batch_size or 0)
        table, tokens, commit = pile.paper_sample(order, run.steps, run.cache)
        sequences = Sequences.from_array(tokens)
        sample, about = Sample(table, sequences), {"source": digest([pile.PAPER_SAMPLE, commit]), "commit": commit}
    else:
        is_rebuilt = corpus.never_trained or seed != pythia_suite.SEED
        documents = corpus.path if is_rebuilt and corpus.path and _holds_documents(corpus.path) else None
        sequences = _preshuffled(None if documents else corpus.path, deduped, run.cache)
        about = {"source": sequences.digest} | ({"commit": sequences.commit} if hasattr(sequences, "commit") else {})
        order = SequentialOrder(sequences.shape[0], corpus.batch_size or 0)
        require_order_of(run.checkpoints, order, named=False)
        if is_rebuilt:
            sequences = _rebuilt(documents or pile.DOCUMENTS, seed, sequences, run.cache)
            about["digest"] = sequences.digest  # The source is the same for every seed, and the sequences are not.
    tail = None if sample or corpus.never_trained is False else range(order.count, sequences.shape[0])
    name = pythia_suite.parse_name(run.name)
    is_doubted = name and seed != pythia_suite.SEED and name.size in DOUBTED_SIZES
    return replace(
        run,
        sequences=sequences,
        order=order,
        sample=sample,
        held_out=tail or None,
        default_control="auto" if tail else "not_yet_treated",  # Its validation text was not held out at random.
        check_peer=partial(_require_same_order, corpus=replace(corpus, deduped=deduped), seed=seed),
        notes=[*run.notes, SECOND_COPY if deduped else OTHER_COPIES, *([DOUBTED] if is_doubted else [])],
        provenance=run.provenance | {"corpus": about | {"length": sequences.shape[1]}},
    )


def _holds_documents(path: str) -> bool:
    """Whether a path names the Pile's documents, and not its pre-shuffled sequences, which have one length."""
    local = Path(path).expanduser()
    return is_remote(path) or (has_index(local) and bool(np.ptp(open_pair(local)[0])))


def _preshuffled(path: str | None, deduped: bool, cache: Cache) -> SequenceSource:
    """The original run's sequences, as EleutherAI published them in training order."""
    if not path:
        return RemoteSource(pile.pile_repo(deduped), cache)
    sequences = open_token_file(Path(path), cache)
    require(
        not getattr(sequences, "is_documents", False),
        f"{path} holds documents of unequal lengths, not sequences in training order. "
        f"Those are in {pile.pile_repo(deduped)}",
    )
    return sequences


def _rebuilt(path: str, seed: int, preshuffled: SequenceSource, cache: Cache) -> SequenceSource:
    """A seed's order, to the end of its epoch. None of it is read until the same rule has given the published one."""
    documents, (trained, width) = open_documents(path, cache), preshuffled.shape
    stream = Stream.for_samples(range(documents.count), documents.stream.shape[0], width - 1, trained, "neox")
    wrong = f"the documents in {path} do not give the order of {pile.pile_repo(False)}"
    require(stream.epochs == 1, f"{wrong}: they are too few")

    def is_reproduced() -> bool:
        positions = np.unique(np.linspace(0, trained - 1, CHECKED_POSITIONS).astype(np.int64))
        original = seeded_source(documents, stream, pythia_suite.SEED, cache)
        return np.array_equal(original.take(positions).array, preshuffled.take(positions).array)

    def check() -> None:
        key = ["reproduced", documents.digest, preshuffled.digest]
        require(cache.remember("orders", key, is_reproduced), f"{wrong}, so no rebuilt order can be trusted")

    return seeded_source(documents, stream, seed, cache, check)


def _require_same_order(model: str, corpus: PileCorpusConfig, seed: int) -> None:
    require(pile_variant(model, corpus)[1] == seed, f"{model} was trained in the order of another seed than {seed}")


def with_pythia_schedule(run: TrainingRun) -> TrainingRun:
    """Adds the learning rate, if the run is one of EleutherAI's on the Hub. A folder's name proves nothing."""
    name = None if is_folder(run.name) else pythia_suite.parse_name(run.name)
    if name is None or name.size not in pythia_suite.PEAK_LR or "-v0" in name.variant or not run.steps:
        return run
    steps = np.arange(1, run.steps[-1] + 1)
    return replace(
        run,
        learning_rate=pd.Series(pythia_suite.learning_rate(name.size, steps), steps),
        metrics=run.metrics | {"learning_rate": pythia_suite.PEAK_LR[name.size]},
    )


def pile_variant(model: str, corpus: PileCorpusConfig) -> tuple[bool, int]:
    """Returns whether the model's Pile is the deduped one, and the seed of its order. Doubt is refused."""
    name = pythia_suite.parse_name(model)
    if name is None:
        if corpus.deduped is None:
            raise InputError(
                f"corpus=pile is Pythia's order, and {model} is not a Pythia model. If it was trained in exactly "
                "that order, say which with corpus.deduped=true or corpus.deduped=false"
            )
        deduped, seed = corpus.deduped, pythia_suite.SEED
    elif name.order_seed is None:
        raise InputError(
            f"{model} was trained in its own order, which is not documented: give its sequences with corpus=tokens, "
            "or its seed with corpus=megatron"
        )
    else:
        deduped, seed = name.deduped, name.order_seed
    wrong = f"{model} was trained on the {KINDS[deduped]} Pile, but"
    require(corpus.deduped in (None, deduped), f"{wrong} corpus.deduped asks for the {KINDS[not deduped]} one")
    require(deduped or not corpus.paper_sample, f"{wrong} the paper's sample is of the deduped one")
    require(not (deduped and corpus.never_trained), f"{wrong} only the standard one has never-trained sequences")
    folder = "/".join(Path(corpus.path or "").parts[-2:]).lower()
    require(f"pile-{KINDS[not deduped]}" not in folder, f"{wrong} {corpus.path} holds the {KINDS[not deduped]} one")
    return deduped, seed
