"""`rotelab train`"""

from functools import partial

from rotelab.cli.job import Job
from rotelab.cli.panels import series_results
from rotelab.cli.toy import ToySubject
from rotelab.data.arrays import save_array
from rotelab.report.result import Result, copy
from rotelab.runs.measure import take_measurements
from rotelab.settings.commands import TrainConfig
from rotelab.settings.corpus import TextCorpusConfig


def run(config: TrainConfig, job: Job) -> Result:
    subject = ToySubject(config, job.cache, job.tracking.log_update)
    written = Result(files={"checkpoints": partial(copy, subject.run.folder / "checkpoints")})
    if isinstance(config.corpus, TextCorpusConfig):
        written.files["rows.npy"] = partial(save_array, subject.rows)
    saved = f"{len(subject.steps)} checkpoints are in {job.folder / 'checkpoints'}."
    take_measurements(subject.series, [], subject.series.checkpoints, "Checking the checkpoints")
    return subject.results() + Result(findings=[saved]) + series_results(subject.series) + written
