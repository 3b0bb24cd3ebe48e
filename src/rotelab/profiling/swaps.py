"""A twin's order: its run's, but with reserve rows in place of the sampled ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rotelab.data.split import DataSplit
from rotelab.errors import require

MOST_SWAPPED = 0.25  # Beyond this share, a twin differs from its run by more than single rows.


@dataclass(frozen=True)
class Swaps:
    slots: pd.DataFrame  # sequence, cohort, batch, and the reserve that takes each one's place
    controls: pd.DataFrame  # In neither run.
    batches: np.ndarray  # The twin's.


def swap_rows(design: DataSplit, sample: pd.DataFrame) -> Swaps:
    controls, slots = sample[sample["cohort"].isna()], sample[sample["cohort"].notna()]
    # Of two copies only one is swapped, so that the truth is the effect of one exposure.
    slots = slots.sample(frac=1, random_state=0)
    slots = slots[~pd.Index(design.content(slots["sequence"].to_numpy())).duplicated()]
    trained = len(np.unique(design.batches))
    require(
        len(slots) <= MOST_SWAPPED * trained,
        f"a twin would swap {len(slots):,} of {trained:,} trained rows, and over a quarter would change the model "
        "itself: lower sampler.rows",
    )
    reserves = design.spare[~np.isin(design.spare, controls["sequence"])][: len(slots)]
    require(
        len(reserves) == len(slots),
        f"the corpus is too small: a twin needs {len(slots):,} reserve rows, and {len(reserves):,} are left",
    )
    # Where the order sorts rows, a reserve takes the place that it would have been sorted into.
    slots = slots.iloc[np.argsort(design.rank(slots["sequence"].to_numpy()), kind="stable")]
    slots = slots.assign(reserve=reserves[np.argsort(design.rank(reserves), kind="stable")]).sort_values("sequence")
    replacement = np.arange(design.rows.shape[0])
    replacement[slots["sequence"]] = slots["reserve"]
    return Swaps(slots.reset_index(drop=True), controls, replacement[design.batches])
