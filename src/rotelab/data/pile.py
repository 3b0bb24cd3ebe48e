"""Pythia's training order, and the sample and statistics that Lesci et al. published for it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rotelab.data.cohorts import label_cohorts
from rotelab.data.order import SequentialOrder
from rotelab.errors import require
from rotelab.storage import hub
from rotelab.storage.cache import Cache

PYTHIA_ORDER = SequentialOrder(count=146_432_000, batch_size=1024)
DOCUMENTS = "hf://datasets/EleutherAI/pythia_pile_idxmaps/pile_20B_tokenizer_text_document"
PAPER_SAMPLE = "pietrolesci/pile-deduped-subset"
PUBLISHED_OUTCOMES = {"sup_seq": "loglik", "acc_seq": "accuracy", "avg_rank": "rank", "entr_seq": "entropy"}


def pile_repo(deduped: bool) -> str:
    """Names the data set that holds the sequences in training order."""
    return f"EleutherAI/pile-{'deduped' if deduped else 'standard'}-pythia-preshuffled"


def label_published(sequence: np.ndarray, order: SequentialOrder, steps: Sequence[int]) -> pd.DataFrame:
    """Gives each `seq_idx` its cohort. A negative one is validation text, and any other a place in the order."""
    validation = sequence < 0
    batch = np.where(validation, np.nan, order.first_step(sequence))
    return label_cohorts(pd.DataFrame({"sequence": sequence, "batch": batch, "validation": validation}), steps)


def paper_sample(order: SequentialOrder, steps: Sequence[int], cache: Cache) -> tuple[pd.DataFrame, np.ndarray, str]:
    """Returns Lesci et al.'s sample, its tokens and the data set's commit."""
    listing = hub.dataset_listing(PAPER_SAMPLE, None, cache)
    names = [name for name in listing["files"] if name.endswith(".parquet")]
    require(names, f"{PAPER_SAMPLE} holds no Parquet file")
    paths = [hub.download(PAPER_SAMPLE, name, listing["commit"], None, "dataset") for name in names]
    table = pd.concat([pd.read_parquet(path, columns=["seq_idx", "input_ids"]) for path in paths])
    table = table.sort_values("seq_idx")
    require(table["seq_idx"].is_unique, f"{PAPER_SAMPLE} repeats a seq_idx")
    sample = label_published(table["seq_idx"].to_numpy(np.int64), order, steps)
    keep = (sample["cohort"] != steps[0]).fillna(True).to_numpy(bool)
    return sample[keep].reset_index(drop=True), np.stack(table["input_ids"].to_list())[keep], listing["commit"]


def from_published_statistics(table: pd.DataFrame) -> pd.DataFrame:
    """Turns the authors' per-sequence table into a panel. Their `sup_seq` is a surprisal, so its sign is turned."""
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
