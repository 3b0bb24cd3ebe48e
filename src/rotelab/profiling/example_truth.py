"""Holds the effects and p-values of single sequences against a run's twin."""

import numpy as np
import pandas as pd

from rotelab.profiling.examples import Examples, Scores, rank_examples, with_lengths
from rotelab.profiling.membership import sample_membership
from rotelab.profiling.twins import Twins
from rotelab.runs.run import Sample
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.basics import ALPHA
from rotelab.stats.estimate import estimate_with


def examples_against_truth(twins: Twins, estimator: EstimatorConfig, outcome: str) -> dict[str, float]:
    """Returns how well one run's examples follow the truth, at each sequence's first checkpoint.

    A sequence's truth is its score in the run minus that in the twin, beyond the controls' mean difference. The
    replacements, which this run never saw, are tested in the same slots, so their p-values should be uniform.
    """
    pair = twins.pair
    estimator = estimator.with_method("did", outcome=outcome, control="never_treated", draws=0)

    def tested(column: str) -> tuple[Examples, Scores, Sample]:
        table = pair.slots[["cohort", "batch"]].assign(sequence=pair.slots[column])
        table = pd.concat([table, pd.DataFrame({"sequence": pair.controls})], ignore_index=True)
        sample = Sample(table, twins.run.sequences.take(table["sequence"].to_numpy()))
        panel = with_lengths(twins.scored.panel.drop(columns=["cohort", "batch"]).merge(table, on="sequence"), sample)
        scores = Scores.of(panel, estimate_with(panel, estimator))
        return rank_examples(scores), scores, sample

    (examples, scores, sample), (replacements, _, _) = tested("sequence"), tested("reserve")
    table, gain = examples.table, pair.run - pair.twin
    truth = (gain - gain.loc[pair.controls].mean()).loc[table["sequence"]].to_numpy()
    first = truth[np.arange(len(table)), gain.columns.searchsorted(table["cohort"])]
    measured = {
        "rank_correlation": table["effect"].rank().corr(pd.Series(first).rank()),
        "final_rank_correlation": table["final_effect"].rank().corr(pd.Series(truth[:, -1]).rank()),
        "false_alarms": (replacements.table["p_value"] <= ALPHA).mean(),
        "auc": examples.auc,
    }
    if membership := sample_membership(twins.run, sample, scores):
        fresh = membership.by_lag[membership.by_lag["lag"] == 0]
        measured |= fresh.set_index("score")["auc"].add_prefix("auc_").to_dict()
    return measured
