"""`rotelab train`"""

import shutil

from rotelab.cli.job import Job
from rotelab.cli.panels import series_results
from rotelab.cli.toy import ToySubject
from rotelab.data.arrays import save_array
from rotelab.report.result import Result
from rotelab.runs.measure import take_measurements
from rotelab.settings.commands import TrainConfig
from rotelab.settings.corpus import TextCorpusConfig
from rotelab.storage.cache import atomic


def run(config: TrainConfig, job: Job) -> Result:
    subject = ToySubject(config, job.cache, job.tracking.log_update)
    with atomic(job.folder / "checkpoints") as draft:
        shutil.copytree(subject.run.folder / "checkpoints", draft)
    if isinstance(config.corpus, TextCorpusConfig):
        with atomic(job.folder / "rows.npy") as draft:
            save_array(subject.rows, draft)
    saved = f"{len(subject.steps)} checkpoints are in {job.folder / 'checkpoints'}."
    take_measurements(subject.series, [], subject.series.checkpoints, "Checking the checkpoints")
    return subject.results() + Result(findings=[saved]) + series_results(subject.series)
