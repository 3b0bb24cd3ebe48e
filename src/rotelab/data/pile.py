"""Pythia's training order, and the rows and statistics that Lesci et al. published for it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rotelab.data.cohorts import label_cohorts
from rotelab.data.order import SequentialOrder
from rotelab.errors import require
from rotelab.storage.hub import hub_errors

PYTHIA_ORDER = SequentialOrder(rows=146_432_000, batch_size=1024)
PAPER_SAMPLE = "pietrolesci/pile-deduped-subset"
PUBLISHED_OUTCOMES = {"sup_seq": "loglik", "acc_seq": "accuracy", "avg_rank": "rank", "entr_seq": "entropy"}


def pile_repo(deduped: bool) -> str:
    return f"EleutherAI/pile-{'deduped' if deduped else 'standard'}-pythia-preshuffled"


def label_published(sequence: np.ndarray, order: SequentialOrder, steps: Sequence[int]) -> pd.DataFrame:
    """A negative `seq_idx` is a validation row, and any other is the row's number in the training order."""
    validation = sequence < 0
    batch = np.where(validation, np.nan, order.update_of(sequence))
    return label_cohorts(pd.DataFrame({"sequence": sequence, "batch": batch, "validation": validation}), steps)


def paper_sample(order: SequentialOrder, steps: Sequence[int]) -> tuple[pd.DataFrame, np.ndarray, str]:
    """The sample, its tokens and the data set's commit."""
    from huggingface_hub import HfApi, hf_hub_download

    with hub_errors(f"the data set {PAPER_SAMPLE}"):
        info = HfApi().dataset_info(PAPER_SAMPLE)
        names = [file.rfilename for file in info.siblings or [] if file.rfilename.endswith(".parquet")]
        require(names, f"{PAPER_SAMPLE} holds no Parquet file")
        paths = [hf_hub_download(PAPER_SAMPLE, name, repo_type="dataset", revision=info.sha) for name in names]
    rows = pd.concat([pd.read_parquet(Path(path), columns=["seq_idx", "input_ids"]) for path in paths])
    rows = rows.sort_values("seq_idx")
    require(rows["seq_idx"].is_unique, f"{PAPER_SAMPLE} repeats a seq_idx")
    sample = label_published(rows["seq_idx"].to_numpy(np.int64), order, steps)
    keep = (sample["cohort"] != steps[0]).fillna(True).to_numpy(bool)
    return sample[keep].reset_index(drop=True), np.stack(rows["input_ids"].to_list())[keep], str(info.sha)


def from_published_statistics(table: pd.DataFrame) -> pd.DataFrame:
    """The authors' per-sequence table as a panel. Their `sup_seq` is a surprisal, so its sign is turned."""
    for name in ("seq_idx", "step"):
        whole = name in table and table[name].dtype.kind in "iu" and table[name].notna().all()
        require(whole, f"Lesci et al.'s statistics need a column {name!r} of whole numbers")
    table = table.rename(columns={"seq_idx": "sequence", **PUBLISHED_OUTCOMES})
    require(
        not table.duplicated(["sequence", "step"]).any(),
        "a seq_idx is repeated at a step: the published statistics have one file for each model size, "
        "and these must not be mixed",
    )
    if "loglik" in table:
        table["loglik"] = -pd.to_numeric(table["loglik"], errors="coerce")
    labels = label_published(table["sequence"].unique().astype(np.int64), PYTHIA_ORDER, sorted(table["step"].unique()))
    return table.merge(labels, on="sequence")
