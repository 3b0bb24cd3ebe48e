"""`rotelab estimate`"""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from rotelab.cli.job import Job
from rotelab.data.pile import from_published_statistics
from rotelab.errors import InputError
from rotelab.report.diagnostics import diagnostic_results
from rotelab.report.profile import profile_results, second_estimate_results
from rotelab.report.result import Result
from rotelab.settings.commands import EstimateConfig
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.estimate import estimate
from rotelab.stats.pools import control_pools
from rotelab.storage.tables import read_table


def run(config: EstimateConfig, job: Job) -> Result:
    path = Path(str(config.panel)).expanduser()
    renames = {ours: theirs for ours, theirs in vars(config.columns).items() if theirs}
    estimator = _in_lower_case(config.estimator)
    panel = read_table(path, ["sequence", "seq_idx"], renames, labels=["sequence", "batch", str(estimator.cluster)])
    published = "seq_idx" in panel and "sequence" not in panel
    if config.last_step is not None and "step" in panel:
        panel = panel[~(pd.to_numeric(panel["step"], errors="coerce") > config.last_step)]
    if published:
        panel = from_published_statistics(panel)
    note = "Read as Lesci et al.'s statistics: cohorts follow Pythia's order, and loglik is minus sup_seq."
    source = {"panel": {"path": str(path), "digest": job.cache.content_digest(path)}}
    # The panel is kept as it was understood, for `compare` and for the record.
    kept = Result(tables={"panel": panel})
    return (
        estimate_results(panel, estimator, None)
        + kept
        + Result(notes=[note] * published, provenance=source, inputs=[("panel", path)])
    )


def estimate_results(panel: pd.DataFrame, estimator: EstimatorConfig, learning_rate: pd.Series | None) -> Result:
    main = estimate(panel, **vars(estimator))
    results = profile_results(main, learning_rate)
    estimates = [main]
    for other in control_pools(panel, main.settings.control)[1:]:
        try:
            estimates.append(estimate(panel, **{**vars(estimator), "control": other.control}))
            results += second_estimate_results(*estimates)
        except InputError as error:
            results.notes.append(f"There is no second estimate with control={other.control}: {error}.")
    return results + diagnostic_results(*estimates)


def _in_lower_case(estimator: EstimatorConfig) -> EstimatorConfig:
    """As a file's column names are read."""
    outcome = estimator.outcome
    if outcome is not None:
        outcome = [str(name).lower() for name in (outcome if isinstance(outcome, list) else [outcome])]
    return replace(estimator, outcome=outcome, cluster=estimator.cluster and estimator.cluster.lower())
