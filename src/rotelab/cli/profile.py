"""`rotelab profile`"""

import numpy as np
import pandas as pd

from rotelab.cli.job import Job
from rotelab.cli.panels import Subject, draw_sample, estimator_for, open_subject, score_panel
from rotelab.indexing.passages import SHARED_RUN, overlap
from rotelab.profiling.analysis import analyse_panel
from rotelab.report.profile import describe_panel
from rotelab.report.result import Result
from rotelab.report.training import describe_scores
from rotelab.settings.commands import ProfileConfig


def run(config: ProfileConfig, job: Job) -> Result:
    subject = open_subject(config, job)
    sample, tokens = draw_sample(subject, config)
    panel, scored = score_panel(subject.series, sample, tokens, subject.rows.digest, config, subject.steps)
    estimated = describe_panel(analyse_panel(panel, estimator_for(config), subject.learning_rate))
    return estimated + _overlap(subject, sample, tokens) + describe_scores(panel) + subject.results() + scored


def _overlap(subject: Subject, sample: pd.DataFrame, tokens: np.ndarray) -> Result:
    """Controls whose text was trained on gain from it too, which hides some of the effect."""
    controls = tokens[sample["cohort"].isna()]
    if not len(controls):
        return Result(findings=["There are no held-out rows whose overlap with trained text could be measured."])
    index, complete = subject.trained_index(sample, tokens)
    run = min(SHARED_RUN, tokens.shape[1])
    runs, rows = overlap(index, controls, run)
    finding = (
        f"Of the held-out rows' runs of {run} tokens, {runs:.1%} also occur in "
        f"{'trained text' if complete else 'the sampled trained rows, a small part of the trained text'}, "
        f"and {rows:.1%} of held-out rows have such a run."
    )
    return Result(findings=[finding], metrics={"overlap/runs": runs, "overlap/rows": rows})
