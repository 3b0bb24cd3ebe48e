"""Each setting minus a baseline: paired where runs share sequences, and over seeds where there are several."""

from collections.abc import Mapping, Sequence

import pandas as pd

from rotelab.stats.combining import UNKNOWN, Measured, are_paired, gather

COLUMNS = [
    *("run", "baseline", "quantity", "difference", "lower", "upper", "paired", "seeds"),
    *("run_value", "baseline_value", "ratio", "ratio_lower", "ratio_upper"),
]


def differences_from(baseline: str, settings: Mapping[str, Sequence[Measured]]) -> pd.DataFrame:
    """Returns a row for each other setting and each quantity that it has in common with the baseline."""
    rows = []
    for label, runs in settings.items():
        if label == baseline:
            continue
        paired = are_paired(runs, settings[baseline])
        for quantity, estimates in gather([runs, settings[baseline]]).items():
            difference = estimates.weighted_sum([1, -1])
            # A share of the baseline means little where the effect changes its sign.
            ratio = estimates.ratio() if estimates.means[0] >= 0 else UNKNOWN
            rows.append([label, baseline, quantity, *difference, paired, estimates.seeds, *estimates.means, *ratio])
    return pd.DataFrame(rows, columns=COLUMNS)
