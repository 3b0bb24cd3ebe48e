"""The effect of each exposure, where sequences were trained on several times.

A profile's cohort is that of the first exposure, so its later cells add up all the exposures so far. The k-th
exposure's own effect is the instantaneous effect in a panel whose cohorts are those of the k-th exposure. Its
controls have had the same k - 1 exposures and still wait for the next, so they forget as the cohort does.
"""

import numpy as np
import pandas as pd

from rotelab.data.order import Order, cohort_of
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.estimate import estimate_with

COLUMNS = ["outcome", "exposure", "effect", "se", "lower", "upper", "sequences", "controls"]
FEWEST_SEQUENCES = 20
MOST_EXPOSURES = 20


def exposure_effects(panel: pd.DataFrame, order: Order, estimator: EstimatorConfig) -> pd.DataFrame:
    """Returns a row for each outcome and exposure that checkpoints set apart. It needs a full panel.

    `controls` is "waiting" for sequences that await the same exposure. Where checkpoints leave none, as with one at
    each epoch's end, it is "held out", and the effect is then net of what earlier exposures lose in that time.
    """
    panel = panel[~panel["validation"]].drop(columns="validation") if "validation" in panel else panel
    steps, ids = np.unique(panel["step"]), panel["sequence"].unique()
    uses = order.exposures(ids)
    uses = uses.assign(exposure=uses.groupby("sequence").cumcount() + 1).query(f"exposure <= {MOST_EXPOSURES + 1}")
    times = uses[uses["step"] <= steps[-1]].pivot(index="sequence", columns="exposure", values="step").reindex(ids)
    if len(panel) < len(ids) * len(steps) or 2 not in times or times[2].count() < FEWEST_SEQUENCES:
        return pd.DataFrame(columns=COLUMNS)
    times = times.reindex(columns=range(times.columns.max() + 2)).astype(float).fillna(np.inf)
    times[0] = 0.0
    options = estimator.with_method("did", control="not_yet_treated", base_period="varying")
    effects = [_effect_of(number, panel, times, steps, options) for number in times.columns[1:-1]]
    tables = [table for table in effects if table is not None]
    return pd.concat(tables, ignore_index=True)[COLUMNS] if tables else pd.DataFrame(columns=COLUMNS)


def _effect_of(
    number: int, panel: pd.DataFrame, times: pd.DataFrame, steps: np.ndarray, options: EstimatorConfig
) -> pd.DataFrame | None:
    """Estimates one exposure's effect, from the checkpoint at which the most sequences await it."""
    before, this, after = (times[number + shift] for shift in (-1, 0, 1))
    start = max(steps[:-1], key=lambda step: ((before <= step) & (this > step) & np.isfinite(this)).sum())
    cohort = pd.Series(cohort_of(this.to_numpy(), steps), times.index)
    # A further exposure before the next checkpoint would be counted with this one.
    cohort = cohort[(before <= start) & (this > start) & ~(after <= cohort)]
    cohort = cohort[cohort.groupby(cohort, dropna=False).transform("size") > 1]
    # With none that wait to the end, the last cohort is only a control.
    exposed = cohort.count() if cohort.isna().any() else (cohort < cohort.max()).sum()
    controls = "waiting"
    if exposed < FEWEST_SEQUENCES or (~(cohort <= cohort.min())).sum() < FEWEST_SEQUENCES:
        held_out = pd.Series(np.nan, times.index[np.isinf(times[1])])
        cohort, controls = pd.concat([cohort.dropna(), held_out]), "held out"
        exposed = cohort.count()
        if exposed < FEWEST_SEQUENCES or len(held_out) < 2:
            return None
    rows = panel[panel["sequence"].isin(cohort.index) & (panel["step"] >= start)]
    batch = this.where(np.isfinite(this))
    rows = rows.assign(cohort=rows["sequence"].map(cohort), batch=rows["sequence"].map(batch))
    aggregates = estimate_with(rows, options).aggregates
    overall = aggregates[(aggregates["aggregation"] == "instantaneous") & aggregates["level"].isna()]
    return overall.assign(exposure=number, sequences=exposed, controls=controls)
