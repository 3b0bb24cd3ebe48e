"""Chooses among a model's saved checkpoints, and finds the tokenizer that goes with them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import InputError, require
from rotelab.runs.checkpoints import Checkpoint, CheckpointSource, is_folder, parse_steps
from rotelab.runs.pythia_suite import known_bad
from rotelab.runs.tokenizers import has_tokenizer, pretrained_tokenizer
from rotelab.storage.cache import Cache

FINAL = "final"


def choose_checkpoints(
    path: str, cache: Cache, steps: Any = None, skip: Any = None, base: str | None = None, stage: str | None = None
) -> tuple[list[Checkpoint], list[str]]:
    """Returns the checkpoints of a folder or a Hub repository that the arguments name, and notes on those passed over.

    Any `base` is step 0. `steps="final"` gives the released model or the folder's own weights, and otherwise, or
    with a `stage`, the last step.
    """
    steps, skip = (list(given) if isinstance(given, np.ndarray | range) else given for given in (steps, skip))
    source = CheckpointSource(path, cache, base, stage)
    if steps == FINAL and not stage and (not source.folder or _holds_a_model(source.folder)):
        return [source.released()], []
    names = source.steps()
    if not names and steps is None and source.folder and _holds_a_model(source.folder):
        return [source.released()], source.passed_over(names)
    notes = source.passed_over(names)
    require(names, " ".join([f"{path} has no checkpoints named step{{N}} or checkpoint-{{N}}.", *notes]).rstrip("."))
    is_adapted = source.folder and any(source.folder.glob("*/adapter_config.json"))  # They need their base anyway.
    require(is_adapted or not (base and 0 in names), f"{path} has a step 0 of its own, so leave model.base out")
    start = None if 0 in names else source.base_checkpoint()
    available = [0, *names] if start else list(names)

    bad = set() if source.folder else known_bad(path)
    listed = [] if skip is None else list(skip) if isinstance(skip, list | tuple) else [skip]
    skipped = set(parse_steps("model.skip", [step for step in listed if step != "known_bad"]))
    skipped |= bad if "known_bad" in listed else set()
    wanted = available if steps in (None, "all", FINAL) else parse_steps("model.steps", steps)
    wanted = [step for step in wanted if step not in skipped][-1 if steps == FINAL else 0 :]
    require(wanted, "model.skip leaves no checkpoint")
    refused = [step for step in wanted if step in bad]
    require(
        not refused,
        f"{_some(refused)} of {path} are known to hold wrong weights. To go on without, add model.skip=known_bad",
    )
    absent = [step for step in wanted if step not in available]
    require(not absent, f"{path} has no {_some(absent)}. It has {_some(available)}")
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
    found = {int(step): CheckpointSource(str(every[step]), cache, base).released() for step in sorted(every)}
    return [replace(checkpoint, step=step, name=f"step{step}") for step, checkpoint in found.items()]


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


def _some(steps: list[int]) -> str:
    names = [f"step{step}" for step in steps]
    return ", ".join(names) if len(names) <= 6 else f"{', '.join(names[:4])} ... {names[-1]} ({len(names)} in all)"
