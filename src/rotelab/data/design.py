"""Which sampled sequences are scored at which checkpoints."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

SPARSE_LEADS = 3


def scoring_design(sample: pd.DataFrame, steps: Sequence[int], design: str, leads: int | None = None) -> np.ndarray:
    """Returns, as sequences by steps, whether each is scored.

    Controls are scored at every step. Without never-trained sequences, they are the last cohort. Any other cohort is
    scored from `leads` checkpoints before its base: in the `full` design at every one, and in the `sparse` design up
    to its base, at lags 0, 1, 2, 4 ... and at the profile's last step.
    """
    count = len(steps)
    trained_at = np.searchsorted(steps, sample["cohort"].to_numpy(float, na_value=np.inf))
    is_validation = sample["validation"].to_numpy(bool) if "validation" in sample else np.zeros(len(sample), bool)
    last = trained_at[~is_validation].max()
    at = np.arange(count)
    lag = at - np.arange(count + 1)[:, None]
    if design == "sparse":
        ends = [last - 1, count - 1] if is_validation.any() else [last - 1]
        kept = (lag < 0) | (lag & (lag - 1) == 0) & (at <= max(ends)) | np.isin(at, ends) & (lag >= 0)
        kept &= lag >= -1 - (SPARSE_LEADS if leads is None else leads)
    else:
        kept = lag >= -1 - (count if leads is None else leads)
    kept[last:] = True
    return kept[trained_at]
