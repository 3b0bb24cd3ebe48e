"""Which settings tell finished runs apart."""

from collections.abc import Sequence

import pandas as pd

from rotelab.storage.finished import FinishedRun

# Settings that do not bear on a result, or that only say where its inputs were.
IMMATERIAL = ("out", "cache", "tracker", "then_compare", "trainer.accelerator", "scoring.batch_size", "corpus.path")
SEEDS = ("seed", "seeds", "estimator.seed")


def settings_of(run: FinishedRun) -> dict[str, str]:
    """Returns all that makes a run another experiment, and not another draw of the same one."""
    left_out = tuple(f"{key}." for key in (*IMMATERIAL, *SEEDS))
    (flat,) = pd.json_normalize(dict(run.config)).to_dict("records")
    settings = {key: str(value) for key, value in flat.items() if not f"{key}.".startswith(left_out)}
    corpus = run.summary["provenance"].get("corpus", {})
    return settings | {"corpus.content": str(corpus.get("source") or corpus.get("path"))}


def seeds_of(run: FinishedRun) -> tuple[int, ...]:
    """Returns the seeds that bear on a run's numbers."""
    return tuple(run.config["seeds"][name] for name in ("weights", "order", "sample"))


def varying(runs: Sequence[FinishedRun]) -> list[str]:
    """The settings that differ. A model's name stands for its shape."""
    table = pd.DataFrame([settings_of(run) for run in runs]).fillna("")
    keys = [key for key in table if table[key].nunique() > 1]
    if "model.name" in keys and len(table.drop_duplicates("model.name")) == len(
        table.filter(like="model.").drop_duplicates()
    ):
        keys = [key for key in keys if key == "model.name" or not key.startswith("model.")]
    return keys


def label(run: FinishedRun, keys: Sequence[str]) -> str:
    settings = settings_of(run)
    return ", ".join(settings.get(key, "") if key == "model.name" else f"{key}={settings.get(key)}" for key in keys)
