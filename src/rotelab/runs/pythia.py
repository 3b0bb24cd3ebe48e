"""A model that was trained on the Pile in Pythia's order, as a `TrainingRun`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from rotelab.data import pile
from rotelab.data.arrays import open_token_file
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
from rotelab.storage.cache import digest

KINDS = {True: "deduped", False: "standard"}
SECOND_COPY = (
    "Deduped Pythia saw most text twice, the second copy at a random place in the order. This is the effect of "
    "one more exposure, not of the first."
)


def with_pile(run: TrainingRun, corpus: PileCorpusConfig) -> TrainingRun:
    """Adds the Pile and its order to a model. A model that may have had another order is refused."""
    deduped, sample = pile_variant(run.name, corpus), None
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
        if corpus.path:
            sequences, about = open_token_file(Path(corpus.path), run.cache), {}
            require(
                not getattr(sequences, "is_documents", False),
                f"{corpus.path} holds documents of unequal lengths, not sequences in training order. "
                f"Those are in {pile.pile_repo(deduped)}",
            )
        else:
            from rotelab.data.remote import RemoteSource

            sequences = RemoteSource(pile.pile_repo(deduped), run.cache)
            about = {"commit": sequences.commit}
        order, about["source"] = SequentialOrder(sequences.shape[0], corpus.batch_size or 0), sequences.digest
        require_order_of(run.checkpoints, order, named=False)
    return replace(
        run,
        sequences=sequences,
        order=order,
        sample=sample,
        default_control="not_yet_treated",  # Its validation text was not held out at random.
        check_peer=partial(pile_variant, corpus=replace(corpus, deduped=deduped)),
        notes=[SECOND_COPY if deduped else OTHER_COPIES],
        provenance=run.provenance | {"corpus": about | {"length": sequences.shape[1]}},
    )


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


def pile_variant(model: str, corpus: PileCorpusConfig) -> bool:
    """Whether the model's order is the deduped Pile's. A wrong order would give a clean null, so doubt is refused."""
    name = pythia_suite.parse_name(model)
    if name is None:
        if corpus.deduped is None:
            raise InputError(
                f"corpus=pile is Pythia's order, and {model} is not a Pythia model. If it was trained in exactly "
                "that order, say which with corpus.deduped=true or corpus.deduped=false"
            )
        deduped = corpus.deduped
    else:
        require(
            not name.variant or name.variant.startswith("-weight-seed"),
            f"{model} was trained in its own order, not in that of corpus=pile: give its sequences with corpus=tokens",
        )
        deduped = name.deduped
    wrong = f"{model} was trained on the {KINDS[deduped]} Pile, but"
    require(corpus.deduped in (None, deduped), f"{wrong} corpus.deduped asks for the {KINDS[not deduped]} one")
    require(deduped or not corpus.paper_sample, f"{wrong} the paper's sample is of the deduped one")
    folder = "/".join(Path(corpus.path or "").parts[-2:]).lower()
    require(f"pile-{KINDS[not deduped]}" not in folder, f"{wrong} {corpus.path} holds the {KINDS[not deduped]} one")
    return deduped
