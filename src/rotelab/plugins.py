"""Users' own functions, as estimators, samplers and outcomes."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from rotelab.errors import InputError, require


def import_target(key: str, target: str | None, arguments: Mapping[str, Any]) -> Callable[..., Any]:
    """Imports the function that the setting `key` names, such as `package.module.function`, and binds `arguments`."""
    require(target, f"{key}=custom needs {key}._target_=, a function such as my_package.my_function")
    try:
        function = pkgutil.resolve_name(str(target))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key}._target_={target} cannot be imported: {error}") from error
    require(callable(function), f"{key}._target_={target} is not a function")
    try:
        inspect.signature(function).bind_partial(**arguments)
    except TypeError as error:
        raise InputError(f"{key}._target_={target} {error}") from error
    return functools.partial(function, **arguments) if arguments else function


def name_of(function: Callable[..., Any]) -> str:
    """A plug-in's name in tables and figures."""
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__).strip("<>")
