"""Breaks the effect down by a column of the user's own, such as a sequence's source or language."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rotelab.data.examples import read_examples
from rotelab.data.sequences import SequenceSource, blocks_of
from rotelab.data.sources import JoinedSource
from rotelab.errors import require
from rotelab.profiling.examples import Scores
from rotelab.runs.run import TrainingRun
from rotelab.stats.changes import contrasts
from rotelab.stats.columns import per_sequence
from rotelab.stats.groups import group_effects
from rotelab.storage.tables import read_table

MOST_GROUPS = 30
MOST_NUMBERS = 12  # A numeric column with more distinct values is cut into quartiles.


@dataclass(frozen=True)
class Breakdown:
    """Each group's instantaneous and residual effect, and for each of the two a test that the groups differ."""

    by: str
    table: pd.DataFrame
    p_values: dict[str, float]
    unlabelled: int  # Trained sequences that are in no group.


def read_labels(labels: Any, by: str, run: TrainingRun | None = None) -> pd.Series:
    """Returns the column `by` of a table or a file, by sequence.

    The table has a column `sequence`, or a row for each of the `run`'s sequences in turn. A record does not number
    its sequences as the data set did, so there a row is known by its `input_ids`.
    """
    if isinstance(labels, str | Path):
        table, by = read_table(Path(labels).expanduser(), ["sequence", by], labels=["sequence"]), by.lower()
    else:
        table = labels.to_pandas() if hasattr(labels, "to_pandas") else pd.DataFrame(labels)
    require(by in table, f"examples.labels has no column {by!r}; it has {', '.join(map(str, table.columns))}")
    if run and run.is_renumbered and ("input_ids" in table or "sequence" not in table):
        return _by_tokens(table, by, run.sequences)
    if "sequence" not in table:
        counts = _row_counts(run) if run else ()
        rows = f", or {counts[0]:,} rows, one for each sequence. It has {len(table):,}" if counts else ""
        require(len(table) in counts, f"examples.labels needs a column named sequence{rows}")
        return table[by].reset_index(drop=True)
    table = table[["sequence", by]].dropna().drop_duplicates()
    repeated = table["sequence"][table["sequence"].duplicated()]
    require(repeated.empty, f"examples.labels gives sequence {repeated.head(1).tolist()} two values of {by}")
    return table.set_index("sequence")[by]


def _row_counts(run: TrainingRun) -> tuple[int, ...]:
    """Returns the rows that a table may have. Held-out sequences from a file of their own come last, and need none."""
    sources = [run.sequences, run.sequences.first] if isinstance(run.sequences, JoinedSource) else [run.sequences]
    return tuple(source.shape[0] for source in sources)


def _by_tokens(table: pd.DataFrame, by: str, sequences: SequenceSource) -> pd.Series:
    """Gives each sequence the label of the examples that have its tokens. Where those disagree, it gets none."""
    require(
        "input_ids" in table,
        "a record numbers its sequences in order of first use, and not as the data set does: give examples.labels "
        "the examples' input_ids too, or a column sequence with the record's own numbers",
    )
    examples = read_examples(table)
    given, labels = examples.sequences, table[by].iloc[examples.row]
    recorded = np.concatenate([replace(block, mask=None).keys for block in blocks_of(sequences)])
    matches = []
    for hidden in (0, 1):  # A collator may hide the end token, which the record then lacks.
        cut = replace(given, mask=None).cut(np.arange(len(given)), 0, np.maximum(given.lengths - hidden, 0))
        pairs = labels.set_axis(cut.keys.tolist()).dropna().rename_axis("key").reset_index(name="label")
        agreed = pairs.drop_duplicates().drop_duplicates("key", keep=False).set_index("key")["label"]
        matches.append(agreed.reindex(recorded.tolist()).reset_index(drop=True))
    return matches[0].fillna(matches[1]).rename(by)


def panel_labels(panel: pd.DataFrame, by: str) -> pd.Series:
    """Returns a long panel's column `by`, by sequence. One that changes between steps is refused."""
    by = by if by in panel else by.lower()
    require(by in panel, f"the panel has no column {by!r}: give a table that has it as examples.labels=")
    per_sequence(panel, by, pd.factorize(panel[by])[0], pd.factorize(panel["sequence"])[0])
    return panel.drop_duplicates("sequence").set_index("sequence")[by]


def number_groups(labels: pd.Series, sequences: np.ndarray, is_trained: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Returns each sequence's group, or -1, and the groups' names: numbers ascending, and others by falling size."""
    if sequences.dtype.kind in "iu":
        numbers = pd.to_numeric(labels.index, errors="coerce")
        odd = labels.index[~(numbers % 1 == 0)]
        require(odd.empty, f"examples.labels has the sequence {odd[:1].tolist()}, which is not a whole number")
        labels = labels.set_axis(numbers)
    else:
        labels, sequences = labels.set_axis(labels.index.astype(str)), sequences.astype(str)
    require(labels.index.is_unique, "examples.labels spells one sequence in two ways")
    values = labels.reindex(sequences)
    is_number, trained = pd.api.types.is_any_real_numeric_dtype(values), values[is_trained].dropna()
    require(len(trained), f"no trained sequence has a value of {labels.name}: are the labels' sequence numbers right?")
    if is_number and trained.nunique() > MOST_NUMBERS:
        edges = np.unique(np.quantile(trained.to_numpy(float), [0.25, 0.5, 0.75], method="lower"))
        edges = edges[edges < trained.max()]
        is_within = values.between(trained.min(), trained.max()).fillna(False)  # A control may lie beyond them all.
        group = np.where(is_within, np.searchsorted(edges, values.to_numpy(float, na_value=np.nan)), -1)
        ranges = trained.groupby(group[is_trained & (group >= 0)]).agg(["min", "max"]).to_numpy(float)
        return group, [f"{low:g} to {high:g}" if low < high else f"{low:g}" for low, high in ranges]
    if is_number:
        kinds = np.unique(trained.to_numpy(float))
        return pd.Index(kinds).get_indexer(pd.Index(values.astype(float))), [f"{kind:.15g}" for kind in kinds]
    names = trained.astype(str).value_counts().sort_index().sort_values(ascending=False, kind="stable").index
    require(
        len(names) <= MOST_GROUPS,
        f"{labels.name} has {len(names):,} values, and at most {MOST_GROUPS} can be compared: merge the rare ones",
    )
    return np.where(values.notna(), names.get_indexer(values.astype(str).array), -1), names.tolist()


def break_down(scores: Scores, labels: pd.Series) -> Breakdown:
    """Estimates the main outcome's effect in each group that `labels` names."""
    panel = scores.panel
    is_trained = np.isfinite(panel.cohorts[panel.group])
    group, names = number_groups(labels, panel.sequences, is_trained)
    tables, p_values = [], {}
    for quantity, final in (("instantaneous", False), ("residual", True)):
        measured = group_effects(panel, list(contrasts(panel, scores.control, final=final)), group, len(names))
        tables.append(pd.DataFrame({"group": names, "quantity": quantity}).join(measured.table))
        p_values[quantity] = measured.p_value
    table = pd.concat(tables, ignore_index=True)
    return Breakdown(str(labels.name), table, p_values, int((is_trained & (group < 0)).sum()))
