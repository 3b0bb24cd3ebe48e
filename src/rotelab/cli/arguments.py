"""Rewrites a command line as people type it into one that Hydra's grammar accepts."""

import os
import re

from rotelab.errors import require

FLAGS_WITH_VALUE = {
    "--cfg",
    "-c",
    "--package",
    "-p",
    "--config-dir",
    "-cd",
    "--config-name",
    "-cn",
    "--info",
    "-i",
}
# Their values are taken as they stand. Those of PATHS are split at commas in a sweep.
LITERALS = {"out", "cache", "runs", "group", "text", "tracker.name", "tracker.group"}
PATHS = {"panel", "index", "pilot", "model.path", "control"} | {
    f"corpus.{key}" for key in ("path", "order", "held_out", "validation", "tokenizer", "column")
}


def for_hydra(arguments: list[str]) -> list[str]:
    """Flags go first, since Hydra takes overrides only in one unbroken run."""
    flags: list[str] = []
    overrides: list[str] = []
    for at, argument in enumerate(arguments):
        follows_flag = at and arguments[at - 1] in FLAGS_WITH_VALUE and "=" not in argument
        (flags if argument.startswith("-") or follows_flag else overrides).append(argument)
    sweep = bool({"-m", "--multirun"} & set(flags))
    shown = {"--cfg", "-c", "--info", "-i"} & set(flags)
    require(not (sweep and shown), f"{''.join(shown)} shows one job: leave out -m, and give each key one value")
    completing = bool({"-sc", "--shell-completion"} & set(flags))
    return flags + (overrides if completing else [_override(text, sweep) for text in overrides])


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
    return f"{key}={value}"


def _exists(value: str) -> bool:
    return os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (Path raises on odd names)


def _quoted(value: str, *, interpolate: bool) -> str:
    if not interpolate:
        value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    value = re.sub(r"(\\*)'", r"\1\1\\'", value)
    return "'" + re.sub(r"(\\+)\Z", r"\1\1", value) + "'"
