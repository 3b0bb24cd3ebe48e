"""Refuses a setting that would have no effect, since whoever set it expects one."""

from collections.abc import Iterable
from dataclasses import MISSING, fields
from typing import Any

from rotelab.errors import InputError


def refuse_unused(group: str, settings: Any, keys: Iterable[str], why: str, defaults: Any = None) -> None:
    """Raises if any of `keys` differs from its value in `defaults`, or else from its field's default."""
    for field in fields(settings):
        if field.name in keys:
            usual = field.default if field.default_factory is MISSING else field.default_factory()
            if getattr(settings, field.name) != (usual if defaults is None else getattr(defaults, field.name)):
                raise InputError(f"{f'{group}.' if group else ''}{field.name} would be ignored: {why}")
