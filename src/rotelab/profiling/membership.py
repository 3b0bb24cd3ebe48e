"""Could anyone tell? How well the usual membership scores separate trained sequences from the controls."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError
from rotelab.profiling.examples import Scores
from rotelab.runs.run import Sample, TrainingRun
from rotelab.stats.auc import Matchup, NonMembers, separation
from rotelab.stats.changes import control_groups
from rotelab.stats.panel import Panel

OUTCOMES = ("loglik", "min_k", "min_k_pp")  # Those that the scores are made from.
EVERY_LAG_UP_TO = 12  # With more lags than this, only powers of two are measured.


@dataclass(frozen=True)
class Membership:
    """Each score's AUC and true-positive rate, with their intervals."""

    by_step: pd.DataFrame  # Members are all that the step had seen. At the first, they are all that it was to see.
    by_lag: pd.DataFrame  # By checkpoints since exposure. At lag -1, members have not been trained on yet.


def readable_tokenizer(run: TrainingRun) -> Tokenizer | None:
    """Returns the run's tokenizer, if it has one that can be read. A profile needs none, and goes on without."""
    with suppress(InputError):
        return run.tokenizer
    return None


def sample_membership(run: TrainingRun, sample: Sample, scores: Scores) -> Membership | None:
    """Measures membership in a run's panel, with zlib if there is a tokenizer."""
    outcomes = [name for name in OUTCOMES if name in scores.table]
    panel = scores.panel if scores.panel.outcomes.keys() >= set(outcomes) else scores.wide(outcomes)
    sizes = None
    if tokenizer := readable_tokenizer(run):
        key = ["zlib", sample.sequences.digest, tokenizer.digest]
        listed = run.cache.remember("digests", key, lambda: compressed_sizes(sample.sequences, tokenizer))
        sizes = pd.Series(listed, sample.table["sequence"]).loc[panel.sequences].to_numpy()
    return measure_membership(panel, scores.control, sizes)


def compressed_sizes(sequences: Sequences, tokenizer: Tokenizer) -> list[int]:
    """Returns the bytes that zlib makes of the text of each sequence, without its masked tokens."""
    counted = np.split(~sequences.masked, sequences.offsets[1:-1])
    texts = (tokenizer.decode(ids[kept].tolist()) for ids, kept in zip(sequences, counted, strict=True))
    return [len(zlib.compress(text.encode())) for text in texts]


def measure_membership(panel: Panel, control: str, sizes: np.ndarray | None = None) -> Membership | None:
    """Measures each score that the panel's outcomes allow, or returns None if they allow none.

    `sizes` holds `compressed_sizes` for the panel's sequences. The order only says who is a member.
    """
    group_of, first, rows = panel.group, panel.trained_at, np.arange(len(panel.sequences))
    lags = np.arange(-1, len(panel.steps) - first[0])
    lags = lags if len(lags) <= EVERY_LAG_UP_TO + 1 else lags[(lags < 0) | (lags & (lags - 1) == 0)]
    by_step, by_lag = [], []
    for name, values, is_known in _scores(panel, sizes):
        lagged: dict[int, list[Matchup]] = {lag: [] for lag in lags.tolist()}
        for step in np.flatnonzero(is_known.any(axis=0)).tolist():
            # The cohorts that come next are members here, at lag -1, so only later ones can stand against them.
            for are_next in (False, True):
                is_control = control_groups(panel, control, step) & is_known[:, step]
                is_control &= (first > step + are_next) | np.isinf(panel.cohorts)
                is_member = is_known[:, step] & np.isfinite(panel.cohorts)
                is_member &= first == step + 1 if are_next else first <= step
                if not (is_control.any() and is_member.any()):
                    continue
                others = NonMembers(chosen := rows[is_control[group_of]], values[chosen, step])
                for lag in set(lagged) & set((step - first[is_member]).tolist()):
                    members = rows[(is_member & (first == step - lag))[group_of]]
                    lagged[lag].append(Matchup(members, values[members, step], others))
                if not are_next:
                    members = rows[is_member[group_of]]
                    measured = separation([Matchup(members, values[members, step], others)], panel.cluster)
                    by_step.append({"score": name, "step": panel.steps[step], **measured, "exposed": True})
            if step == 0 and (before := _before_training(panel, values, is_known)):
                by_step.append({"score": name, "step": panel.steps[0], **before, "exposed": False})
        by_lag += [{"score": name, "lag": lag, **separation(met, panel.cluster)} for lag, met in lagged.items() if met]
    if not by_step:
        return None
    table = pd.DataFrame(by_step)
    return Membership(
        table.astype({"step": "int64"}) if (table["step"] % 1 == 0).all() else table, pd.DataFrame(by_lag)
    )


def _before_training(panel: Panel, values: np.ndarray, is_known: np.ndarray) -> dict[str, float] | None:
    """All later members against the last group, at the first step."""
    is_last, is_scored = panel.group == len(panel.sizes) - 1, is_known[panel.group, 0]
    members, others = np.flatnonzero(is_scored & ~is_last), np.flatnonzero(is_scored & is_last)
    if not (len(members) and len(others)):
        return None
    return separation([Matchup(members, values[members, 0], NonMembers(others, values[others, 0]))], panel.cluster)


def _scores(panel: Panel, sizes: np.ndarray | None) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields each score's name, its values as N x T with higher more like a member, and where it is known, as K x T."""
    if (loglik := panel.outcomes.get("loglik")) is not None:
        yield "loss", loglik, panel.scored
        if sizes is not None:
            yield "zlib", loglik / sizes[:, None], panel.scored
        yield "reference", loglik - loglik[:, :1], panel.scored & panel.scored[:, :1] & (panel.steps > panel.steps[0])
    for name in OUTCOMES[1:]:
        if name in panel.outcomes:
            yield name, panel.outcomes[name], panel.scored
