"""Says in one line what went wrong, when the cause lies with the input and not with rotelab."""

import difflib
import errno
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any, NoReturn

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from rotelab.cli.catalog import COMMANDS
from rotelab.errors import InputError
from rotelab.terminal import printable

# By their words, since safetensors, tokenizers and NumPy raise them without an error number.
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|File too large|\d+ requested and \d+ written")


def exit_with(error: Exception) -> NoReturn:
    """Exits with one line for bad input, and raises any other error again."""
    message = explain(error)
    if message is None:
        raise error
    raise SystemExit(f"rotelab: error: {printable(message)}")


def explain(error: BaseException) -> str | None:
    """Returns what went wrong in one line. None for a fault of ours, which deserves its traceback."""
    causes = list(_causes(error))
    if full := next(filter(None, map(_disk_full, causes)), None):
        return (
            f"a file could not be written, as the disk is full ({full}). Make room, perhaps with `rotelab cache`, "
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
        return f"{group}={option} does not exist. Choose from {', '.join(error.options or ['none'])}"
    inner = next((cause for cause in causes if isinstance(cause, OmegaConfBaseException)), None)
    if isinstance(inner, ConfigAttributeError | ConfigKeyError):
        return _unknown(str(inner.full_key), inner.object_type)
    if inner is not None:
        return f"{inner.full_key}: {str(inner).splitlines()[0]}"
    # Hydra gives these two the same type and no attribute, and its advice does not fit rotelab.
    if text.startswith("Ambiguous value"):
        return f"{text.splitlines()[0]}: add -m to sweep over it, or write a list as [a,b]"
    match = re.match(r"Could not override '([^']+)'", text)
    return _unknown(match[1], None) if match else _one_line(text)


def _disk_full(error: BaseException) -> str | None:
    if isinstance(error, OSError) and error.errno:
        return error.strerror if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else None
    match = not isinstance(error, InputError) and _DISK_FULL.search(str(error))
    return match[0] if match else None


def _unknown(key: str, owner: Any) -> str:
    known = [field.name for field in fields(owner)] if is_dataclass(owner) else []
    close = difflib.get_close_matches(key.rpartition(".")[2], known, 1)
    if close:
        return f"unknown key {key!r}. Did you mean {'.'.join([*key.split('.')[:-1], close[0]])!r}?"
    commands = [name for name, entry in COMMANDS.items() if entry.settings is owner]
    return f"unknown key {key!r}. " + (f"Its group has {', '.join(known)}" if known and not commands else "See --help")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _one_line(message: object) -> str:
    return " ".join(str(message).split("\n"))
