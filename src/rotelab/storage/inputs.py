"""The local files and plug-in code that a job's settings name, and whether they have changed since it ran."""

import ast
import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rotelab.storage.cache import Cache, digest, file_stamp
from rotelab.storage.folders import CONFIG, flatten, is_named_by_user, read_config, read_summary

# Settings whose value is one path, or else a Hub id.
PATH_KEYS = {"panel", "index", "pilot", "control", "run", "baseline", "model.path", "model.base", "examples.labels"} | {
    f"corpus.{key}" for key in ("path", "order", "held_out", "validation", "tokenizer", "maps", "config")
}
INPUT_KEYS = PATH_KEYS | {"runs", "others", "corpus.paths"}
BY_PRODUCTS = ("wandb", "__pycache__")
LARGEST_HASHED = 1 << 30  # Reading every checkpoint of a large model again would take hours.


def input_digests(config: Mapping[str, Any]) -> dict[str, str]:
    """A digest of what each setting names on this disk. Nothing is imported."""
    cache = Cache.at(config.get("cache"))

    def identify(path: Path) -> list[Any]:
        is_large = path.stat().st_size > LARGEST_HASHED
        return [path.name, file_stamp(path) if is_large else cache.content_digest(path)]

    inputs = _inputs(config).items()
    return {key: digest([identify(path) for path in paths if path.is_file()]) for key, paths in inputs if paths}


def changed_inputs(folder: Path) -> list[str]:
    """The settings of a finished job whose files are no longer what it read.

    A job that recorded no digests, as in rotelab 0.1, is judged by whether anything was touched after it began.
    """
    config, provenance = read_config(folder), read_summary(folder)["provenance"]
    if "inputs" in provenance:
        before, now = provenance["inputs"], input_digests(config)
        return [key for key in before | now if before.get(key) != now.get(key)]
    began, cache = (folder / CONFIG).stat().st_mtime_ns, Cache.at(config.get("cache"))

    def is_changed(key: str, paths: list[Path]) -> bool:
        if isinstance(known := provenance.get(key), dict) and "digest" in known:
            return [cache.content_digest(path) for path in paths if path.is_file()] != [known["digest"]]
        return any(path.stat().st_ctime_ns > began for path in paths)

    return [key for key, paths in _inputs(config).items() if is_changed(key, paths)]


def _inputs(config: Mapping[str, Any]) -> dict[str, list[Path]]:
    """The files and folders under each setting that may name any. The sweep's own folder and the cache are left out."""
    skipped = {Path(config["out"]).resolve().parent, Cache.at(config.get("cache")).root}
    inputs = {}
    for key, value in flatten(config):
        names = [name for name in (value if isinstance(value, list) else [value]) if name and isinstance(name, str)]
        if names and key.endswith("._target_"):
            inputs[key] = _source_files(names[0])
        elif names and (key in INPUT_KEYS or is_named_by_user(key)):
            roots = [root for name in names for root in _named(name)]
            inputs[key] = [path for root in roots for path in _walk(root, skipped)]
    return inputs


def _named(name: str) -> list[Path]:
    """What a path, a glob or the prefix of Megatron's files names."""
    name = os.path.expanduser(name)  # noqa: PTH111 (Path raises on odd names)
    if os.path.exists(name):  # noqa: PTH110
        return [Path(name)]
    patterns = [name, *(f"{glob.escape(name)}*.{ending}" for ending in ("bin", "idx"))]
    return sorted(Path(match) for pattern in patterns for match in glob.glob(pattern, recursive=True))  # noqa: PTH207


def _walk(path: Path, skipped: Collection[Path]) -> Iterator[Path]:
    if path.exists():
        yield path
    if path.is_dir():
        skipped = {*skipped, path.resolve()}  # A link may lead back here.
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith(".") and entry.name not in BY_PRODUCTS and entry.resolve() not in skipped:
                yield from _walk(entry, skipped)


def _source_files(target: str) -> list[Path]:
    """The files of a plug-in's module or package, and of the modules beside it that those import."""
    top = re.split("[.:]", target)[0]
    spec = (find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])) if top.isidentifier() else None
    if spec is None or not (spec.submodule_search_locations or spec.has_location):
        return []
    roots = [Path(place) for place in spec.submodule_search_locations or [str(spec.origin)]]
    home, files = roots[0].parent, []
    follows_imports = home.name not in ("site-packages", "dist-packages")
    for root in roots:  # The list grows as imports are found.
        for file in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            files.append(file)
            names = _imported(file) if follows_imports else []
            beside = [path for name in names for path in (home / f"{name}.py", home / name) if path.exists()]
            roots += [path for path in beside if path not in roots]
    return files


def _imported(file: Path) -> list[str]:
    names = set()
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
    return sorted({name.split(".")[0] for name in names})
