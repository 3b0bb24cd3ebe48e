"""From the `model` settings to the checkpoints that they name."""

from pathlib import Path

from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.runs.checkpoints import Checkpoint, CheckpointSource, LocalCheckpoint, is_folder, parse_steps
from rotelab.runs.pythia_suite import known_bad
from rotelab.runs.tokenizers import has_tokenizer, pretrained_tokenizer
from rotelab.settings.model import ModelConfig, PretrainedConfig, PythiaConfig
from rotelab.storage.cache import Cache


def model_path(model: ModelConfig) -> str:
    assert isinstance(model, PythiaConfig | PretrainedConfig)
    return model.path


def chosen_checkpoints(model: ModelConfig, cache: Cache) -> list[Checkpoint]:
    assert isinstance(model, PythiaConfig | PretrainedConfig)
    bad = set() if is_folder(model.path) else known_bad(model.path)
    skipped = [] if model.skip is None else model.skip if isinstance(model.skip, list) else [model.skip]
    skip = set(parse_steps("model.skip", [step for step in skipped if step != "known_bad"]))
    if "known_bad" in skipped:
        skip |= bad

    run = CheckpointSource(model.path, cache)
    names = run.steps()
    require(names, f"{model.path} has no checkpoints named step{{N}} or checkpoint-{{N}}")
    steps = list(names) if model.steps in (None, "all") else parse_steps("model.steps", model.steps)
    steps = [step for step in steps if step not in skip]
    require(steps, "model.skip leaves no checkpoint")
    refused = [step for step in steps if step in bad]
    require(
        not refused,
        f"{_some(refused)} of {model.path} are known to hold wrong weights. To go on without, add model.skip=known_bad",
    )
    absent = [step for step in steps if step not in names]
    require(not absent, f"{model.path} has no {_some(absent)}. It has {_some(list(names))}")
    return run.checkpoints({step: names[step] for step in steps})


def final_checkpoint(path: str, cache: Cache) -> Checkpoint:
    """A repository's released model, a folder's own weights, or else the last of its steps."""
    run = CheckpointSource(path, cache)
    if run.folder and not (run.folder / "config.json").exists() and (steps := run.steps()):
        return run.checkpoints({max(steps): steps[max(steps)]})[0]
    return run.released()


def model_tokenizer(path: str, checkpoint: Checkpoint, cache: Cache) -> Tokenizer | None:
    """None if the model comes without one."""
    if isinstance(checkpoint, LocalCheckpoint):
        folders = [folder for folder in (Path(checkpoint.origin), Path(path).expanduser()) if has_tokenizer(folder)]
        return pretrained_tokenizer(str(folders[0]), cache) if folders else None
    return pretrained_tokenizer(path, cache)


def _some(steps: list[int]) -> str:
    names = [f"step{step}" for step in steps]
    return ", ".join(names) if len(names) <= 6 else f"{', '.join(names[:4])} ... {names[-1]} ({len(names)} in all)"
