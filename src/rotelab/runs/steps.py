"""Reads `model.steps` and `model.skip`, and chooses among a run's steps by them."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from rotelab.errors import InputError, require

FINAL = "final"
KNOWN_BAD = "known_bad"
MOST_STEPS = 100_000


def parse_steps(key: str, value: Any) -> list[int]:
    """Reads a step, FIRST:LAST:EVERY with LAST included, or a list of either."""
    if _is_list(value):
        return sorted({step for item in value for step in parse_steps(key, item)})
    match = re.fullmatch(r"(?:step)?(\d+)(?::(\d+):([1-9]\d*))?", str(value))
    if not match:
        raise InputError(f"{key} takes a step, FIRST:LAST:EVERY or a list of them, not {value!r}")
    steps = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))
    require(0 < len(steps) <= MOST_STEPS, f"{key}={value} names {len(steps):,} steps")
    return list(steps)


def choose_steps(name: str, available: Sequence[int], steps: Any, skip: Any, bad: Collection[int] = ()) -> list[int]:
    """Returns those of a run's `available` steps that `steps` names and `skip` does not, ascending.

    A step that the run lacks is refused, as a mistyped one would leave in the very checkpoint that was meant. A range
    in `skip` needs to hold only one of the run's steps. `bad` are the steps that are known to hold wrong weights.
    """
    skipped: set[int] = set()
    for item in [] if skip is None else skip if _is_list(skip) and not isinstance(skip, range) else [skip]:
        if isinstance(item, str) and item == KNOWN_BAD:
            skipped.update(bad)
            continue
        skipped.update(named := parse_steps("model.skip", item))
        is_known = not set(named).isdisjoint(available)
        require(is_known, f"model.skip names {_some(named)}, which {name} does not have. It has {_some(available)}")
    is_listed = _is_list(steps) or steps not in (None, "all", FINAL)
    wanted = [step for step in (parse_steps("model.steps", steps) if is_listed else available) if step not in skipped]
    require(wanted, "model.skip leaves no checkpoint")
    wanted = wanted[-1:] if is_final(steps) else wanted
    refused = [step for step in wanted if step in bad]
    require(
        not refused,
        f"{_some(refused)} of {name} are known to hold wrong weights. To go on without, add model.skip={KNOWN_BAD}",
    )
    absent = sorted(set(wanted).difference(available))
    require(not absent, f"{name} has no {_some(absent)}. It has {_some(available)}")
    return wanted


def is_final(steps: Any) -> bool:
    """Says whether `model.steps` asks for the final model alone."""
    return isinstance(steps, str) and steps == FINAL


def how_to_skip(steps: Sequence[int | None]) -> str:
    """Returns the advice that ends a refusal of these steps."""
    return f"To go on without, add 'model.skip=[{','.join(map(str, steps))}]'"


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _some(steps: Sequence[int]) -> str:
    names = [f"step{step}" for step in steps]
    return ", ".join(names) if len(names) <= 6 else f"{', '.join(names[:4])} ... {names[-1]} ({len(names)} in all)"
