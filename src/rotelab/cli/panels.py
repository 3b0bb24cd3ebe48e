"""From a subject to a panel: sample, score, and lay the scores out. Toy and released models take this one way."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rotelab.cli.job import Job
from rotelab.cli.released import ReleasedSubject
from rotelab.cli.toy import ToySubject
from rotelab.data.cohorts import first_scored_step
from rotelab.data.sequences import Sequences
from rotelab.errors import InputError
from rotelab.report.result import Result
from rotelab.runs.audit import audit_scores
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.scores import score_checkpoints
from rotelab.scoring.outcomes import OUTCOMES
from rotelab.settings.commands import ProfileConfig, TrainConfig
from rotelab.settings.corpus import PileCorpusConfig
from rotelab.settings.estimator import EstimatorConfig
from rotelab.settings.model import ToyConfig
from rotelab.settings.sampler import CohortsConfig
from rotelab.stats.estimate import require_estimable
from rotelab.storage.limits import require_memory
from rotelab.storage.tables import BYTES_A_SCORE

Subject = ToySubject | ReleasedSubject


def open_subject(config: TrainConfig, job: Job) -> Subject:
    if isinstance(config.model, ToyConfig):
        return ToySubject(config, job.cache, job.tracking.log_update)
    return ReleasedSubject(config, job.cache)


def cohort_sampler(config: ProfileConfig) -> CohortsConfig:
    if not isinstance(config.sampler, CohortsConfig):
        raise InputError(f"{config.command} needs sampler=cohorts, not sampler={config.sampler.name}")
    return config.sampler


def estimator_for(config: ProfileConfig) -> EstimatorConfig:
    """Pythia has no randomised held-out set, so its controls are the rows that it has not reached yet."""
    if isinstance(config.corpus, PileCorpusConfig) and config.estimator.control == "auto":
        return replace(config.estimator, control="not_yet_treated")
    return config.estimator


def draw_sample(subject: Subject, config: ProfileConfig) -> tuple[pd.DataFrame, np.ndarray]:
    """The sample and its tokens. Refuses one that the estimator could not use, before it is trained or scored."""
    sampler, steps = cohort_sampler(config), subject.steps
    sample = subject.sample(sampler, config.seeds.sample)
    cells = len(sample) * len(steps)
    require_memory(cells * BYTES_A_SCORE, f"a panel of {cells:,} scores", "take fewer rows or checkpoints")
    sample, tokens = subject.load(sample, sampler, config.seeds.sample)
    if config.command != "score":
        few = sample.groupby(list(sample.columns.intersection(["cohort", "validation"])), dropna=False).head(2)
        first = first_scored_step(few, steps, sampler.leads)
        empty = lay_out(few, steps, [np.flatnonzero(first <= step) for step in steps], None)
        try:
            require_estimable(empty, estimator_for(config))
        except InputError as error:
            hint = ". sampler.leads needs never-trained rows and estimator.control=never_treated"
            raise InputError(f"{error}{hint * ('panel lacks' in str(error))}") from None
    return sample, tokens


def lay_out(
    sample: pd.DataFrame, steps: Sequence[int], chosen: list[np.ndarray], values: list[np.ndarray] | None
) -> pd.DataFrame:
    """A row for each chosen sequence at each step."""
    panel = sample.take(np.concatenate(chosen)).reset_index(drop=True)
    panel.insert(1, "step", np.repeat(steps, [len(rows) for rows in chosen]))
    for at, name in enumerate(OUTCOMES):
        column = 0.0 if values is None else np.concatenate([block[:, at] for block in values if len(block)])
        panel.insert(4 + at, name, column)
    return panel


def score_panel(
    series: CheckpointLoader,
    sample: pd.DataFrame,
    tokens: np.ndarray,
    corpus: str,
    config: ProfileConfig,
    steps: Sequence[int],
) -> tuple[pd.DataFrame, Result]:
    """Scores `steps`, which may be only some of the series'."""
    first = first_scored_step(sample, series.steps, cohort_sampler(config).leads)

    def chosen(checkpoint: Checkpoint) -> np.ndarray:
        return np.flatnonzero(first <= checkpoint.step)

    checkpoints = [checkpoint for checkpoint in series.checkpoints if checkpoint.step in steps]
    scored = score_checkpoints(series, checkpoints, Sequences.from_array(tokens), corpus, config.scoring, chosen=chosen)
    values, choice = [table.to_numpy() for table in scored.tables], scored.precision
    panel = lay_out(sample, steps, [chosen(checkpoint) for checkpoint in checkpoints], values)

    means: dict[int | None, float] = {step: block[:, 0].mean() for step, block in zip(steps, values, strict=True)}
    notes = audit_scores(series.audited(), means)
    if choice.errors and choice.precision == "float32":
        notes.append("No faster precision agreed with float32 closely enough, so float32 was used.")
    own = Result(
        notes=notes,
        tables={"panel": panel},
        metrics={
            "sequences": len(sample),
            "checkpoints": len(steps),
            "work/rows_scored": scored.computed,
            "work/forward_seconds": scored.seconds,
        },
        provenance={"precision": {"used": choice.precision, "probed_errors": choice.errors}},
    )
    return panel, own + series_results(series)


def series_results(series: CheckpointLoader) -> Result:
    audited = series.audited()
    fingerprint = audited[-1][1]
    steps = pd.array([each.step for each, _ in audited], "Int64")
    return Result(
        tables={"checkpoints": pd.DataFrame({"step": steps, "weights": [found.digest for _, found in audited]})},
        metrics={"parameters": fingerprint.parameters, "non_embedding_parameters": fingerprint.non_embedding},
        provenance={
            "checkpoints": {each.name: f"weights {found.digest} from {each.origin}" for each, found in audited}
        },
    )
