"""A model of OLMo's trainer or of OLMo-core, as a `TrainingRun`. A sequence's number is its place in the order."""

from dataclasses import replace
from typing import Any

from rotelab.data.olmo import OlmoSequences, OlmoSettings
from rotelab.data.olmo_config import read_settings
from rotelab.data.order import SequentialOrder
from rotelab.errors import InputError, require
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import OTHER_COPIES
from rotelab.scoring.context import context_of
from rotelab.settings.corpus import OlmoCorpusConfig

SEVERAL_EPOCHS = (
    "A second epoch begins after step {:,}, so a sequence's other exposures lie elsewhere in the order, and none is a "
    "never-trained control. Later cohorts show one more exposure. For first exposures alone, end model.steps= there."
)
UNCONFIRMED = (
    "The files' sizes give an epoch of {:,} optimizer steps, and one wrong size would change the whole order. "
    "If the run's log has that number, give it as corpus.epoch_steps= to have it checked."
)
# From the makers' configs: the values of PUBLISHED_KEYS, and how many files are listed.
PUBLISHED_KEYS = ("length", "flavor", "seed", "batch_size", "group", "instance_filter")
PUBLISHED: dict[tuple[str, str], tuple[Any, ...]] = {
    ("olmo-2-0325-32b", "stage1"): (4096, "olmo-core", 34521, 2048, 2, None, 1122),
    ("olmo-3-1025-7b", "stage1"): (8192, "olmo-core", 34521, 512, 1, None, 1016),
    ("olmo-3-1025-7b", "stage2"): (8192, "olmo-core", 1337, 256, 1, None, None),
    ("olmo-3-1125-32b", "stage1"): (8192, "olmo-core", 34521, 1024, 1, True, 950),
}
for _model, _batch_size, _files, _seeds in (
    ("olmo-2-0425-1b", 512, 576, (42069, 666, 42)),
    ("olmo-2-1124-7b", 1024, 576, (42, 42069, 666)),
    ("olmo-2-1124-13b", 2048, 1253, (1110, 2662, 6209)),
):
    PUBLISHED[_model, "stage1"] = (4096, "olmo", 6198, _batch_size, 1, True, 1122)
    for _number, _seed in enumerate(_seeds, 1):
        PUBLISHED[_model, f"stage2-ingredient{_number}"] = (4096, "olmo", _seed, _batch_size, 1, True, _files)
# By the files listed, the length and the group: a batch size, and the optimizer steps that an epoch had with it.
PUBLISHED_EPOCHS = {(1122, 4096, 1): (1024, 928_646), (1016, 8192, 1): (512, 1_413_814)}


def with_olmo(run: TrainingRun, corpus: OlmoCorpusConfig) -> TrainingRun:
    """Adds an OLMo corpus and its order, as far as the epoch of the last checkpoint."""
    settings = read_settings(corpus)
    _require_published(run, settings)
    sequences = OlmoSequences(settings, run.cache, run.last_step)
    steps, batch_size = sequences.epoch_steps, settings.batch_size
    key = len(settings.files), settings.length, settings.group
    known = (batch_size, corpus.epoch_steps) if corpus.epoch_steps else PUBLISHED_EPOCHS.get(key)
    if known and sequences.count // known[0] != known[1]:
        raise InputError(
            f"the files give an epoch of {sequences.count // known[0]:,} optimizer steps of {known[0]:,} sequences, "
            f"but the run's had {known[1]:,}: a file is missing or has another size, which changes the whole order"
        )
    order = SequentialOrder((steps if run.last_step is None else run.last_step) * batch_size, batch_size)
    is_repeated = order.last_step > steps
    notes = [
        SEVERAL_EPOCHS.format(steps) if is_repeated else OTHER_COPIES,
        *([] if known else [UNCONFIRMED.format(steps)]),
    ]
    if twice := len(settings.files) - len(set(settings.files)):
        notes.append(
            f"{twice:,} of the listed files are repeats, so their sequences have other places in the order too."
        )
    about = {"source": sequences.content, "digest": sequences.digest, "length": settings.length}
    how = {"from": f"a rebuild with seed {settings.seed}", "flavor": settings.flavor, "epoch_steps": steps}
    return replace(
        run,
        sequences=sequences,
        order=order,
        held_out=range(order.count, steps * batch_size) or None,
        sequence_columns=sequences.columns,
        notes=[*run.notes, *notes],
        provenance=run.provenance | {"corpus": about, "order": how},
    )


def _require_published(run: TrainingRun, settings: OlmoSettings) -> None:
    """Refuses another run's settings for one of Ai2's, such as those of another ingredient."""
    stage = run.checkpoints[-1].name.rpartition("-step")[0]
    *values, files = PUBLISHED.get((run.name.lower().removeprefix("allenai/"), stage), (None,))
    # A model with a shorter context than the run's sequences only bears its name.
    if not values or (context_of(run.checkpoints[-1].config()) or 0) < values[0]:
        return
    given = vars(settings) | {"instance_filter": bool(settings.instance_filter)}
    wrong = [
        f"corpus.{key}={value}"
        for key, value in zip(PUBLISHED_KEYS, values, strict=True)
        if value not in (None, given[key])
    ]
    wrong += [f"{files} listed files"] if files not in (None, len(settings.files)) else []
    require(
        not wrong, f"{stage} of {run.name} was trained with {', '.join(wrong)}: check corpus.config and model.stage"
    )
