"""Says in one line what went wrong, when the cause lies with the input and not with rotelab."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, NoReturn

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from rotelab.cli.catalog import COMMANDS
from rotelab.errors import InputError

# By their words, since safetensors, tokenizers and NumPy raise them without an error number.
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|File too large|\d+ requested and \d+ written")


def exit_with(error: Exception) -> NoReturn:
    message = explain(error)
    if message is None:
        raise error
    raise SystemExit(f"rotelab: error: {message}")


def explain(error: BaseException) -> str | None:
    """None for a fault of ours, which deserves its traceback."""
    causes = list(_causes(error))
    if full := next(filter(None, (_DISK_FULL.search(str(cause)) for cause in causes)), None):
        return (
            f"a file could not be written, as the disk is full ({full[0]}). Make room, perhaps with `rotelab cache`, "
            "and the same command goes on from where this one stopped"
        )
    if ours := [cause for cause in causes if isinstance(cause, InputError)]:
        return _one_line(ours[0])
    if isinstance(error, OSError) and not isinstance(error, HydraException):
        return _one_line(f"{error.strerror}: {error.filename}" if error.filename else error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if not isinstance(error, HydraException | OmegaConfBaseException):
        return None
    text = str(error).strip()
    if isinstance(error, OverrideParseException):
        return f"cannot read {error.override!r}: put quotes around the value, as in \"key='a value'\""
    if isinstance(error, MissingConfigException):
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        options = re.findall(r"^\t([\w.-]+)$", text, re.MULTILINE)
        return f"{group}={option} does not exist. Choose from {', '.join(options)}"
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}: add -m to sweep over it, or write a list as [a,b]"
    inner = next((cause for cause in causes if isinstance(cause, OmegaConfBaseException)), None)
    if match := re.match(r"Could not override '([^']+)'", text):
        return _unknown(match[1], getattr(inner, "object_type", None))
    if inner is None:
        return _one_line(text)
    reason = str(inner).splitlines()[0]
    return (
        _unknown(str(inner.full_key), inner.object_type) if reason.startswith("Key ") else f"{inner.full_key}: {reason}"
    )


def _unknown(key: str, owner: Any) -> str:
    known = [field.name for field in fields(owner)] if is_dataclass(owner) else []
    close = difflib.get_close_matches(key.rpartition(".")[2], known, 1)
    if close:
        return f"unknown key {key!r}. Did you mean {key.rpartition('.')[0] + '.' * ('.' in key) + close[0]!r}?"
    commands = [name for name, entry in COMMANDS.items() if entry.settings is owner]
    return f"unknown key {key!r}. " + (f"Its group has {', '.join(known)}" if known and not commands else "See --help")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _one_line(message: object) -> str:
    return " ".join(str(message).splitlines())
