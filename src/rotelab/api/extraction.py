"""Extraction: how much of its training data a model gives back."""

from pathlib import Path
from typing import Any

from rotelab.api.calls import prepared_run, settings_record
from rotelab.errors import InputError, require
from rotelab.extraction.extract import extract_run
from rotelab.report.extracted import describe_extracted
from rotelab.report.result import Result
from rotelab.runs.run import TrainingRun
from rotelab.settings.extraction import ExtractionConfig
from rotelab.settings.presets import group_settings
from rotelab.settings.sampler import WindowsConfig
from rotelab.training.spec import Observer


def extract(
    run: TrainingRun | None = None,
    cache: str | Path | None = None,
    *,
    sampler: Any = None,
    decoding: Any = None,
    scoring: Any = None,
    seed: int | None = None,
    on_step: Observer | None = None,
    **settings: Any,
) -> Result:
    """Finds which suffixes of its training data a model gives back, and fits the laws, as `rotelab extract` does.

    Args:
        run: From `rotelab.open_run` or `rotelab.make_run`. A toy is trained first. None: the command's default toy.
        cache: The cache's folder. None: the run's.
        sampler: "auto", "uniform", "duplicates" or "answers", or a dict of that group's keys.
        decoding: A dict of the settings of the relaxed criteria.
        scoring: A dict with `batch_size`.
        seed: Seeds the sample. None: the run's.
        on_step: Hears of each optimizer step of a toy's training: its number, loss and learning rate.
        **settings: The command's `suffix`, `contexts`, `fixed`, `checkpoints`, `others`, `control`, `families`,
            `index` and `variants`.

    Returns:
        A result with `.extraction` (a row for each prompt), `.rates`, `.fits` and `.findings`.

    Example:
        >>> rotelab.extract(rotelab.open_run("record"), suffix=20).rates
    """
    unknown = settings.keys() - vars(ExtractionConfig()).keys()
    require(not unknown, f"extract has no setting {', '.join(sorted(unknown))}")
    groups = {"sampler": sampler, "decoding": decoding, "scoring": scoring}
    config = ExtractionConfig(
        **{name: group_settings("extract", name, given) for name, given in groups.items()}, **settings
    )
    if not isinstance(config.sampler, WindowsConfig):
        raise InputError(f"extraction needs sampler=auto, uniform, duplicates or answers, not {config.sampler.name}")
    run = prepared_run("extract", run, cache, seed).on_devices(config.scoring)
    require(not run.validation, "corpus.validation would be ignored: give tokenised sequences as corpus.held_out")
    require(not run.has_only_sample, "corpus.paper_sample would be ignored: it is a profile's sample")
    extraction = extract_run(run, config, config.sampler, on_step)
    return describe_extracted(extraction) + settings_record("extract", run, **vars(config))
