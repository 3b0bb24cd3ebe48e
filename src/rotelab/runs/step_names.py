"""Reads steps and stages from the names of branches and folders, and says which names were passed over."""

import re
from collections.abc import Collection, Iterable

from rotelab.errors import InputError, require

FIRST_STAGE = "stage1"
_STEP = re.compile(r"(?:(?P<stage>stage\d+(?:-[\w.-]+?)?)-)?(?:step|checkpoint)[-_]?(?P<step>\d+)(?:-tokens[\w.]+)?")
# Trainers' own names, and how each one's format becomes a transformers model.
_NATIVE = {
    r"global_step_?(\d+)": "GPT-NeoX's tools/ckpts/convert_neox_to_hf.py, or for plain DeepSpeed its zero_to_fp32.py",
    r"iter_(\d+)": "Megatron-LM's tools/checkpoint/convert.py, or Megatron Bridge",
    r"step(\d+)-unsharded": "OLMo's scripts/convert_olmo2_to_hf.py",
}


def stages_in(names: Iterable[str]) -> dict[str, list[str]]:
    """Groups the names that hold a step by their stage. One with no stage is of the first."""
    stages: dict[str, list[str]] = {}
    for name in sorted(names):
        if match := _STEP.fullmatch(name):
            stages.setdefault(match["stage"] or FIRST_STAGE, []).append(name)
    return stages


def steps_of_stage(path: str, names: Collection[str], stage: str | None) -> dict[int, str]:
    """Returns the name of each step of a stage, in order. With no `stage`, it is the first, or the only one."""
    stages = stages_in(names)
    chosen = stage or (next(iter(stages)) if len(stages) == 1 else FIRST_STAGE)
    if chosen not in stages and (stage or stages):
        raise InputError(f"{path} has no {chosen}. Choose model.stage= from: {', '.join(stages) or 'nothing'}")
    return _by_step(path, [(name, _STEP.fullmatch(name)) for name in stages.get(chosen, [])])


def end_of_stage_before(path: str, names: Collection[str], name: str) -> str | None:
    """Returns the last checkpoint of the stage that the checkpoint `name` followed, if there is just one such stage."""
    if not (match := re.match(r"stage(\d+)", name)) or (before := f"stage{int(match[1]) - 1}") not in stages_in(names):
        return None
    return list(steps_of_stage(path, names, before).values())[-1]


def native_steps(path: str, names: Collection[str]) -> dict[int, str]:
    """Returns the steps that bear a trainer's own names, such as global_step1000 or iter_0001000."""
    return _by_step(path, [(name, re.fullmatch(pattern, name)) for name in sorted(names) for pattern in _NATIVE])


def how_to_convert(name: str) -> str | None:
    """Returns advice for a checkpoint that is in its trainer's own format, if its name tells which that is."""
    tool = next((tool for pattern, tool in _NATIVE.items() if re.fullmatch(pattern, name)), None)
    return tool and f"Convert each to a transformers model with {tool}, into a folder named step{{N}}"


def passed_over(path: str, names: Iterable[str]) -> list[str]:
    """Returns notes on the branches or folders that look like checkpoints and are not part of the series."""
    names = [name for name in sorted(names) if re.search(r"\d", name) and not name.startswith(".")]
    stages, notes = stages_in(names), []
    if stages:
        counts = ", ".join(f"{stage} ({len(members)})" for stage, members in stages.items())
        notes.append(f"{path} also has checkpoints of {counts}, which were passed over. model.stage= chooses one.")
    if others := [name for name in names if not _STEP.fullmatch(name)]:
        shown = ", ".join(others[:10]) + (f" and {len(others) - 10} more" if len(others) > 10 else "")
        notes.append(
            f"In {path}, these were passed over, as they are not named step{{N}} or checkpoint-{{N}}: {shown}."
        )
    return notes


def _by_step(path: str, matches: Iterable[tuple[str, re.Match[str] | None]]) -> dict[int, str]:
    steps: dict[int, str] = {}
    for name, match in matches:
        if match:
            step = int(match.groups()[-1])
            require(step not in steps, f"{path} has two checkpoints of step {step}: {steps.get(step)}, {name}")
            steps[step] = name
    return dict(sorted(steps.items()))
