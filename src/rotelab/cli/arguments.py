"""Rewrites a command line as people type it into one that Hydra's grammar accepts."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import fields
from itertools import pairwise, product
from pathlib import Path
from typing import Any

lazy from hydra import compose, initialize_config_module
lazy from hydra.core.global_hydra import GlobalHydra
lazy from hydra.core.override_parser.overrides_parser import OverridesParser

from rotelab.cli.catalog import COMMANDS
from rotelab.errors import require
from rotelab.storage.inputs import PATH_KEYS

FLAGS_WITH_VALUE = {"--cfg", "-c", "--package", "-p", "--config-dir", "-cd", "--config-name", "-cn", "--info", "-i"}
# Their values are taken as they stand. Those of PATHS are split at commas in a sweep.
LITERALS = {"out", "cache", "runs", "group", "text", "tracker.name", "tracker.group"}
OPEN_DICTS = {"families", "mitigations"}  # The user names their keys.
PATHS = PATH_KEYS | {"corpus.column"}


def for_hydra(arguments: list[str], command: str) -> list[str]:
    """Returns the line for Hydra. Flags go first, since Hydra takes overrides only in one unbroken run."""
    flags: list[str] = []
    overrides: list[str] = []
    for at, argument in enumerate(arguments):
        follows_flag = at and arguments[at - 1] in FLAGS_WITH_VALUE and "=" not in argument
        (flags if argument.startswith("-") or follows_flag else overrides).append(argument)
    sweep = bool({"-m", "--multirun"} & set(flags))
    shown = {"--cfg", "-c", "--info", "-i"} & set(flags)
    require(not (sweep and shown), f"{''.join(shown)} shows one job: leave out -m, and give each key one value")
    if {"-sc", "--shell-completion"} & set(flags):
        return flags + overrides
    overrides = [_override(text, sweep) for text in _with_groups(overrides, command)]
    overrides = _with_trainer_plug_ins(overrides)
    words = [word for flag in flags for word in flag.split("=", 1)]
    folders = [folder for flag, folder in pairwise(words) if flag in ("--config-dir", "-cd")]
    targets = {text.partition("._target_=")[0] for text in overrides if "._target_=" in text}
    if folders or targets or any("custom" in text for text in overrides):  # No shipped config is custom.
        jobs = _jobs(command, overrides, folders)
        overrides = [_as_argument(text, jobs, targets) for text in overrides]
    return flags + overrides


def _with_groups(overrides: list[str], command: str) -> list[str]:
    """Adds the groups that `run=` and `model.path=` imply. `outcome=custom` says nothing that `_target_` does not."""
    keys, known = (
        {text.partition("=")[0].lstrip("+") for text in overrides},
        [field.name for field in fields(COMMANDS[command].settings)],
    )
    if "outcome=custom" in overrides and "estimator" in known:
        require("outcome._target_" in keys, "outcome=custom needs outcome._target_=, the function that gives it")
        overrides = [text for text in overrides if text != "outcome=custom"]
    if "run" not in known or not ("run" in keys or ("model.path" in keys and not keys & {"model", "experiment"})):
        return overrides
    return [
        f"{group}={name}" for group, name in (("model", "hf"), ("corpus", "tokens")) if group not in keys
    ] + overrides


def _with_trainer_plug_ins(overrides: list[str]) -> list[str]:
    """Turns `trainer.loss=custom trainer.loss.KEY=VALUE` into a dict under that key, and likewise for the optimizer."""
    for key in ("trainer.loss", "trainer.optimizer"):
        if any(text.startswith(f"{key}.") for text in overrides):
            others = [text for text in overrides if text.startswith(f"{key}=") and text != f"{key}=custom"]
            require(not others, f"keys under {key} are for {key}=custom. In a sweep, give it as {{_target_:NAME}}")
            overrides = [f"++{t}" if t.startswith(f"{key}.") else t for t in overrides if t != f"{key}=custom"]
    return overrides


def _jobs(command: str, overrides: list[str], folders: list[str]) -> list[Any]:
    """A config for each choice of groups that the line makes, with no other setting applied."""
    with initialize_config_module("rotelab.conf", version_base="1.3"):
        paths = [Path(folder).absolute() for folder in folders]
        search = f"hydra.searchpath=[{','.join(_quoted(f'file://{path}', interpolate=False) for path in paths)}]"
        groups = GlobalHydra.instance().config_loader().list_groups("")
        groups += [group.name for path in paths for group in path.glob("*/")]
        choices = product(*choices_of(overrides, groups))
        return [compose(command, [*line, search], return_hydra_config=True) for line in choices]


def choices_of(overrides: list[str], groups: Collection[str]) -> list[list[str]]:
    """For each of these groups that a line sets, an override for each option that it takes."""
    parsed = OverridesParser.create().parse_overrides([text for text in overrides if text.partition("=")[0] in groups])
    return [
        [f"{choice.key_or_group}={option}" for option in choice.sweep_string_iterator()]
        if choice.is_discrete_sweep()
        else [str(choice.input_line)]
        for choice in parsed
    ]


def _as_argument(text: str, jobs: list[Any], targets: set[str]) -> str:
    """Makes a key an argument of its group's plug-in, if that group is custom in every job and lacks the key."""
    if not (match := re.match(r"(\w+)\.(\w+)(.*)", text, re.DOTALL)):
        return text
    group, key, rest = match.groups()
    for job in jobs:
        node = job.get(group)
        if not isinstance(node, Mapping) or "arguments" not in node or (key != "arguments" and key in node.keys()):  # noqa: SIM118
            return text
        if job.hydra.runtime.choices.get(group) != "custom" and not node.get("_target_") and group not in targets:
            return text
    return f"++{text}" if key == "arguments" else f"++{group}.arguments.{key}{rest}"


def _override(text: str, sweep: bool) -> str:
    key, equals, value = text.partition("=")
    if key.lstrip("+~").startswith("hydra"):
        return text
    require(equals and not key.startswith("~"), f"settings are written key=value, not {text!r}")
    key = key.lstrip("+")  # With a +, Hydra would add an unknown key and nothing would read it.
    value = "null" if value == "None" and key != "text" else value  # As a W&B sweep's agent writes it.
    is_path = key in PATHS or key.startswith("columns.")
    if key == "text" or ((is_path or key in LITERALS) and not re.fullmatch("null|'.*'|\".*\"", value)):
        if key in ("out", "cache"):
            value = os.path.expanduser(value)  # noqa: PTH111
        values = value.split(",") if sweep and is_path and not _exists(value) else [value]
        value = ",".join(_quoted(part, interpolate=key != "text" and not _exists(part)) for part in values)
    return f"++{key}={value}" if key.partition(".")[0] in OPEN_DICTS else f"{key}={value}"


def _exists(value: str) -> bool:
    return os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (Path raises on odd names)


def _quoted(value: str, *, interpolate: bool) -> str:
    if not interpolate:
        value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    value = re.sub(r"(\\*)'", r"\1\1\\'", value)
    return "'" + re.sub(r"(\\+)\Z", r"\1\1", value) + "'"
