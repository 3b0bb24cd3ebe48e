"""Chooses among a model's saved checkpoints, and finds the tokenizer that goes with them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError, require
from rotelab.runs.checkpoint_source import CheckpointSource
from rotelab.runs.checkpoints import Checkpoint, is_folder
from rotelab.runs.pythia_suite import known_bad
from rotelab.runs.steps import choose_steps, is_final
from rotelab.runs.tokenizers import has_tokenizer, pretrained_tokenizer
from rotelab.storage.cache import Cache


def choose_checkpoints(
    path: str, cache: Cache, steps: Any = None, skip: Any = None, base: str | None = None, stage: str | None = None
) -> tuple[list[Checkpoint], list[str]]:
    """Returns the checkpoints of a folder or a Hub repository that the arguments name, and notes on those passed over.

    Any `base` is step 0. `steps="final"` gives the released model or the folder's own weights, and otherwise, or
    with a `stage`, the last step.
    """
    source = CheckpointSource(path, cache, base, stage)
    if is_final(steps) and not stage and (not source.folder or _holds_a_model(source.folder)):
        return [source.released()], []
    names = source.steps()
    if not names and steps is None and source.folder and _holds_a_model(source.folder):
        require(skip is None, f"{path} holds one model and no steps, so leave model.skip out")
        return [source.released()], source.passed_over(names)
    notes = source.passed_over(names)
    require(names, " ".join([f"{path} has no checkpoints named step{{N}} or checkpoint-{{N}}.", *notes]).rstrip("."))
    is_adapted = source.folder and any(source.folder.glob("*/adapter_config.json"))  # They need their base anyway.
    require(is_adapted or not (base and 0 in names), f"{path} has a step 0 of its own, so leave model.base out")
    start = None if 0 in names else source.base_checkpoint()
    bad = set() if source.folder else known_bad(path)
    wanted = choose_steps(path, [0, *names] if start else list(names), steps, skip, bad)
    saved = source.checkpoints({step: names[step] for step in wanted if step in names})
    return [start, *saved] if start and 0 in wanted else saved, notes


def named_checkpoints(paths: Mapping[int, Any], cache: Cache, base: str | None = None) -> list[Checkpoint]:
    """Checkpoints from a folder or a Hub id for each step, whatever those are called."""
    require(
        paths and all(isinstance(step, Integral) and isinstance(path, str | Path) for step, path in paths.items()),
        "checkpoints must map steps to folders or Hub ids. Save a model that you hold with save_pretrained",
    )
    require(min(paths) >= 0, f"checkpoints has the step {min(paths)}, but steps count from 0")
    require(not (base and 0 in paths), "checkpoints has a step 0 of its own, so leave base out")
    every = {0: base, **paths} if base else paths
    by_step = {int(step): CheckpointSource(str(every[step]), cache, base).released() for step in sorted(every)}
    return [replace(checkpoint, step=step, name=f"step{step}") for step, checkpoint in by_step.items()]


def model_tokenizer(
    path: str | None, checkpoints: Sequence[Checkpoint], declared: str | None, cache: Cache
) -> Tokenizer | None:
    """The tokenizer that is saved with the last checkpoint, the run or its base, or else the `declared` one.

    A declared tokenizer whose ids are not the model's is refused.
    """
    named = pretrained_tokenizer(declared, cache) if declared else None
    last = checkpoints[-1]
    places = [getattr(checkpoint, "repo", checkpoint.origin) for checkpoint in (last, last.base or checkpoints[0])]
    for place in filter(None, (places[0], path, places[1])):
        if is_folder(place) and not has_tokenizer(Path(place).expanduser()):
            continue
        try:
            saved = pretrained_tokenizer(place, cache)
        except InputError:
            if named:  # It stands in for one that is missing, or needs code of its own.
                return named
            raise
        require(
            not named or named.agrees_with(saved),
            "corpus.tokenizer is not the model's own, so the model would read its ids as other text",
        )
        return saved
    return named


def _holds_a_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("config.json", "adapter_config.json"))
