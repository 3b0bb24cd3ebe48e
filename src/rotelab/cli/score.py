"""`rotelab score`"""

from rotelab.cli.job import Job
from rotelab.cli.panels import draw_sample, open_subject, score_panel
from rotelab.errors import require
from rotelab.report.result import Result
from rotelab.report.training import describe_scores
from rotelab.settings.commands import ScoreConfig


def run(config: ScoreConfig, job: Job) -> Result:
    subject = open_subject(config, job)
    steps = subject.steps[config.shard :: config.shards] if config.step is None else [config.step]
    require(steps, f"shard {config.shard} is empty: there are only {len(subject.steps)} checkpoints")
    require(steps[0] in subject.steps, f"step={config.step} is not one of the run's checkpoints")
    sample, tokens = draw_sample(subject, config)
    panel, scored = score_panel(subject.series, sample, tokens, subject.rows.digest, config, steps)
    finding = (
        f"The panel has {len(panel):,} scores at {len(steps)} of {len(subject.steps)} checkpoints. "
        f"This job computed {scored.metrics['work/rows_scored']:,}, and found the rest in the cache."
    )
    return Result(findings=[finding]) + describe_scores(panel) + subject.results() + scored
