"""`rotelab validate`"""

from dataclasses import replace

from rotelab.cli.job import Job
from rotelab.cli.toy import ToySubject
from rotelab.cli.twins import twin_outcome, twin_pair
from rotelab.errors import require
from rotelab.profiling.validation import score_against_truth
from rotelab.progress import progress
from rotelab.report.result import Result
from rotelab.report.validation import describe_validation
from rotelab.settings.commands import SeedsConfig, ValidateConfig
from rotelab.storage.cache import file_digest
from rotelab.training.spec import train

SEED_STRIDE = 1000


def run(config: ValidateConfig, job: Job) -> Result:
    outcome = twin_outcome(config)
    repeats = range(config.repeats) if config.repeat is None else [config.repeat]
    pairs, source = {}, Result()
    with progress("Runs and twins", len(repeats)) as advance:
        for repeat in repeats:
            seeds = SeedsConfig(**{name: seed + SEED_STRIDE * repeat for name, seed in vars(config.seeds).items()})
            own = replace(config, seeds=seeds)
            subject = ToySubject(own, job.cache, lambda *_: None)
            pair, scored = twin_pair(subject, own)
            if repeat == repeats[0]:
                source = Result(metrics=scored.metrics, provenance=subject.results().provenance | scored.provenance)
            if repeat == 0 and config.replica:
                source.findings.append(_check_replica(subject))
            pairs[repeat] = pair
            advance(1)
    return describe_validation(score_against_truth(pairs, config.estimator, outcome)) + source


def _check_replica(subject: ToySubject) -> str:
    runs = [subject.run, train(replace(subject.spec, replica=1), subject.cache)]
    first, second = ([file_digest(path) for path in sorted(run.folder.rglob("*.safetensors"))] for run in runs)
    require(
        first == second,
        f"a twin with no swaps differs from its run (trained with {runs[0].environment} and {runs[1].environment}), "
        "so twins would not show the swaps' effect alone. Train both on one kind of machine, with a new cache=",
    )
    return "A twin with no swaps equals its run bit for bit, at every checkpoint."
