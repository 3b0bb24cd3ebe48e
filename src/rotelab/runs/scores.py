"""Scores sequences at a run's checkpoints, through the cache."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.outcomes import BUILT_IN, OUTCOMES, AnyOutcome, OutcomeLike, resolve_outcomes
from rotelab.progress import Advance
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.measure import Chosen, Measurement, scores, take_measurements
from rotelab.runs.precision import Choice, choose_precision, earlier_choice
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.settings.scoring import ScoringConfig


@dataclass(frozen=True)
class CheckpointScores:
    """The scores of some checkpoints, and what they took."""

    tables: list[pd.DataFrame]  # For each checkpoint: chosen sequences by outcomes.
    precision: Choice
    computed: int  # Sequences that were not found in the cache.
    seconds: float  # That their forward passes took.


def score_checkpoints(
    loader: CheckpointLoader,
    checkpoints: Sequence[Checkpoint],
    sequences: Sequences,
    corpus: str,
    scoring: ScoringConfig,
    chosen: Chosen | None = None,
    outcomes: Iterable[OutcomeLike] | None = None,
) -> CheckpointScores:
    """Scores the sequences, or those `chosen` for each checkpoint. A sequence with no target gets NaN.

    `corpus` is the digest of their source. `outcomes` are built-in names, `Outcome`s or functions, and by default
    `scoring.outcomes`. All that the cache lacks share one pass.
    """
    resolved = resolve_outcomes(scoring.outcomes if outcomes is None else outcomes)
    groups = _cache_groups(resolved)

    def work_in(choice: Choice) -> _SharedPass:
        return _SharedPass(loader, sequences, chosen, groups, scoring, choice)

    # Only a job with forward passes to make has to probe its own device.
    earlier = earlier_choice(loader, corpus, scoring)
    work = work_in(earlier) if earlier else None
    if work is None or (scoring.precision != "float32" and any(map(work.tokens_left, checkpoints))):
        work = work_in(choose_precision(loader, sequences, corpus, scoring))
    take_measurements(loader, [work], checkpoints, "Scoring")
    tables = [work.table(checkpoint)[list(resolved)] for checkpoint in checkpoints]
    return CheckpointScores(tables, work.choice, work.first.computed, work.first.seconds)


@dataclass(frozen=True)
class _Group:
    """Outcomes that are cached together."""

    key: list[str]
    outcomes: list[AnyOutcome]


def _cache_groups(outcomes: dict[str, AnyOutcome]) -> list[_Group]:
    groups = [_Group(outcome.key, [outcome]) for name, outcome in outcomes.items() if name not in OUTCOMES]
    if outcomes.keys() & OUTCOMES:
        groups.append(_Group([], [BUILT_IN[name] for name in OUTCOMES]))
    return groups


class _SharedPass:
    """Fills the caches of several groups of outcomes from one forward pass of each sequence."""

    def __init__(
        self,
        loader: CheckpointLoader,
        sequences: Sequences,
        chosen: Chosen | None,
        groups: list[_Group],
        scoring: ScoringConfig,
        choice: Choice,
    ) -> None:
        self.scoring, self.choice = scoring, choice
        self.parts = [
            (
                group,
                Measurement(loader, scores(scoring, choice.precision, group.outcomes, group.key), sequences, chosen),
            )
            for group in groups
        ]
        self.first = self.parts[0][1]  # It makes the passes, and counts them.

    def tokens_left(self, checkpoint: Checkpoint) -> int:
        return self.first.size(np.unique(np.concatenate([part.missing(checkpoint) for _, part in self.parts])))

    def fill(self, checkpoint: Checkpoint, fingerprint: Fingerprint, model: Any, advance: Advance) -> None:
        lacking = [(group, part, ids) for group, part in self.parts if len(ids := part.missing(checkpoint))]
        if not lacking:
            return
        sequences = self.first.sequences
        outcomes = [outcome for group, _, _ in lacking for outcome in group.outcomes]
        edges = np.cumsum([len(group.outcomes) for group, _, _ in lacking])[:-1]
        missing = np.zeros((len(lacking), len(sequences)), bool)
        for flags, (_, _, ids) in zip(missing, lacking, strict=True):
            flags[ids] = True
        with ExitStack() as stack:
            recorders = [stack.enter_context(part.cache(fingerprint).recording()) for _, part, _ in lacking]
            measure = scores(self.scoring, self.choice.precision, outcomes)
            for ids, values in self.first.run(measure, model, np.flatnonzero(missing.any(axis=0)), advance):
                for record, new, block in zip(recorders, missing[:, ids], np.hsplit(values, edges), strict=True):
                    record(sequences.keys[ids[new]], block[new])

    def table(self, checkpoint: Checkpoint) -> pd.DataFrame:
        blocks = [part.values(checkpoint).reshape(-1, len(group.outcomes)) for group, part in self.parts]
        names = [outcome.name for group, _ in self.parts for outcome in group.outcomes]
        return pd.DataFrame(np.hstack(blocks), columns=names)
