"""Imports, names and hashes users' own functions, which serve as estimators, samplers and outcomes."""

import copy
import copyreg
import dis
import functools
import inspect
import os
import pkgutil
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, LazyImportType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

from rotelab.errors import InputError, require
from rotelab.storage.cache import digest, file_digest

# What a piece of code does, without where it stands.
CODE_PARTS = ("code", "consts", "names", "varnames", "freevars", "argcount", "kwonlyargcount", "exceptiontable")
HEAP_TYPE = 1 << 9  # The flag of a class that is not written in C.
# What Python itself puts in a module or class.
BOOKKEEPING = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__warningregistry__"),
    *("__annotate__", "__annotate_func__", "__annotations__", "__annotations_cache__", "__conditional_annotations__"),
    *("__dataclass_fields__", "__doc__", "__firstlineno__", "__slotnames__", "_abc_impl"),
}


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
    """Returns a plug-in's name in tables and figures."""
    function = _unbound(function)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def code_digest(function: Callable[..., Any]) -> str:
    """Hashes a plug-in's code and all that it can reach, so that editing any of it gives another cache key.

    That is its arguments, defaults, closure and attributes, and the helpers, classes and constants that it names, in
    its own module or in others of the user's. The compiled code is read, so it needs no source file, and comments
    make no difference. Calls into installed libraries are not followed, and files that it opens do not count.
    """
    package = (getattr(_unbound(function), "__module__", None) or "__main__").partition(".")[0]
    home = _place_of(package)
    # An installed plug-in is not followed into its package, all of whose source counts instead.
    sources = [home, *sorted(home.rglob("*.py"))] if home and _is_installed(home) else []
    try:
        return digest([_Describer().describe(function), [file_digest(path) for path in sources if path.is_file()]])
    except RecursionError:
        raise InputError(f"{name_of(function)} refers to an object that is too deeply nested to be hashed") from None


def _unbound(function: Callable[..., Any]) -> Callable[..., Any]:
    return _unbound(function.func) if isinstance(function, functools.partial) else function


class _Describer:
    """Turns objects into nested lists of text that are the same in every process."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> Any:
        if type(value) is LazyImportType:
            with suppress(ImportError):  # The function's own use of it will fail too.
                value = value.resolve()
        if type(value) in (type(None), bool, int, float, complex, str, bytes, type(...)):
            return repr(value)
        if type(value) in (tuple, CodeType):  # Whether equal ones are one object is up to the compiler.
            return self._contents(value)
        if id(value) in self.seen:
            return ["seen", self.seen[id(value)][0]]
        self.seen[id(value)] = len(self.seen), value
        return self._contents(value)

    def _contents(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return [type(value).__name__, *map(self.describe, value)]
        if type(value) in (dict, MappingProxyType):
            return ["dict", *(self.describe(item) for item in value.items())]
        if type(value) in (set, frozenset):
            return ["set", *sorted(digest(copy.copy(self)._apart(item)) for item in value)]
        if isinstance(value, CodeType):
            return self.describe(tuple(getattr(value, f"co_{part}") for part in CODE_PARTS))
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, ModuleType):
            return [value.__name__, self._namespace(_members(value)) if _is_users(value.__name__) else None]
        if isinstance(value, type):
            # A class that `exec` defines claims to be built in.
            if not (_is_users(value.__module__) or (value.__module__ == "builtins" and value.__flags__ & HEAP_TYPE)):
                return [value.__module__, value.__qualname__]
            return [value.__qualname__, self.describe(value.__bases__), self._namespace(vars(value))]
        return [self.describe(type(value)), self.describe(_state(value))]

    def _apart(self, item: Any) -> Any:
        """Describes a set's item without regard to those before it, whose order differs between processes."""
        self.seen = self.seen.copy()
        return self.describe(item)

    def _function(self, function: FunctionType) -> Any:
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # An empty one.
                cells.append(cell.cell_contents)
        scope = function.__globals__
        bound = function.__code__, function.__defaults__, function.__kwdefaults__, tuple(cells)
        if not _is_users(scope.get("__name__")):  # It may be a decorator's wrapper, around the user's code.
            return [function.__module__, function.__qualname__, self.describe(bound)]
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        used = scope if names & {"globals", "eval"} else {name: scope[name] for name in names if name in scope}
        words = {step.argval for step in steps if isinstance(step.argval, str)}
        if words & {"environ", "getenv"}:
            used = used | {f"${word}": os.environ[word] for word in words if word in os.environ}
        return [self.describe((bound, vars(function), *self._imports(steps, scope))), self._namespace(used)]

    def _imports(self, steps: list[dis.Instruction], scope: dict[str, Any]) -> Iterator[ModuleType]:
        """The user's modules that a function imports as it runs."""
        steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                level, members = steps[at - 2].argval, steps[at - 1].argval
                if level or _is_users(step.argval):
                    with suppress(ImportError):  # The function's own import will fail too.
                        yield __import__(step.argval, scope, None, members, level)

    def _namespace(self, names: Mapping[str, Any]) -> Any:
        return self.describe(tuple((name, names[name]) for name in sorted(names) if name not in BOOKKEEPING))


def _is_users(module: str | None) -> bool:
    """Whether a module is the user's own: not Python's, ours or installed."""
    package = (module or "__main__").partition(".")[0]
    place = _place_of(package)
    if place is None:
        return True
    is_pythons = str(place) in ("built-in", "frozen") or place.is_relative_to(sysconfig.get_path("stdlib"))
    return not (package == "rotelab" or is_pythons or _is_installed(place))


def _place_of(package: str) -> Path | None:
    """A top-level package's folder or file. Finding it imports nothing."""
    if package == "__main__":  # Its spec may be a launcher's, such as a notebook kernel's.
        return None
    spec = getattr(sys.modules[package], "__spec__", None) if package in sys.modules else find_spec(package)
    return Path(next(iter(spec.submodule_search_locations or []), spec.origin or "")) if spec else None


def _is_installed(place: Path) -> bool:
    return bool({"site-packages", "dist-packages"} & set(place.parts))


def _members(module: ModuleType) -> dict[str, Any]:
    """A module's names, with the submodules that a `lazy import` has promised."""
    for name in list(sys.lazy_modules):
        package, _, member = name.rpartition(".")
        if package == module.__name__:
            with suppress(ImportError):
                getattr(module, member, None)
    return vars(module)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _state(value: Any) -> Any:
    """What an object holds, as pickle would take it apart."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):  # Pickled, it would include an address.
        flat = value.detach().to_dense().cpu().contiguous().reshape(-1)
        return str(value.dtype), tuple(value.shape), xxhash.xxh3_128_hexdigest(flat.view(torch.uint8).numpy().data)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, xxhash.xxh3_128_hexdigest(value.tobytes())
    if isinstance(value, property):
        return value.fget
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    try:
        reducer = copyreg.dispatch_table.get(type(value))
        parts = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # Such as a lock or an open file.
        return getattr(value, "__dict__", None)
    if isinstance(parts, str):  # Pickled by name, as a function in `functools.cache` is.
        return parts, getattr(value, "__wrapped__", None)
    return tuple(list(part) if isinstance(part, Iterator) else part for part in parts)
