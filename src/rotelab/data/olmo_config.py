"""Reads what decides an OLMo run's order from its own config, its list of files and the `corpus` keys."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import yaml

from rotelab.data.olmo import OlmoSettings
from rotelab.data.spans import is_url
from rotelab.errors import InputError, one_line, require, require_choice
from rotelab.settings.corpus import OlmoCorpusConfig
from rotelab.storage.folders import flatten

DTYPES = ("uint8", "uint16", "uint32", "uint64")
FILTER = {"repetition_min_period": 1, "repetition_max_period": 13, "repetition_max_count": 32}
UNSUPPORTED = ("label_mask_paths", "source_mixture_config", "source_permutation_seed", "expand_glob", "custom_dataset")
_UNRESOLVED = "only the trainer can fill in {}: give the config.yaml that it saved with a checkpoint"
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")


def read_settings(corpus: OlmoCorpusConfig) -> OlmoSettings:
    """Joins the keys with the run's config. A key may not contradict it, but `paths` may name copies of its files."""
    stated = _read_config(Path(corpus.config).expanduser()) if corpus.config else {}
    values: dict[str, Any] = {"dtype": "uint32", "group": 1, "instance_filter": None} | stated
    for key in ("flavor", "seed", "length", "batch_size", "dtype", "group"):
        if (given := getattr(corpus, key)) is not None:
            require(stated.get(key, given) == given, f"{corpus.config} has a {key} of {stated.get(key)}, not {given}")
            values[key] = given
        require(key in values, f"corpus=olmo needs corpus.{key}=, or the run's own file as corpus.config=")
    if corpus.instance_filter is not None:
        values["instance_filter"] = (values["instance_filter"] or FILTER) if corpus.instance_filter else None
    require_choice("corpus.dtype", values["dtype"], DTYPES)
    require(values["group"] == 1 or values["flavor"] == "olmo-core", "corpus.group needs corpus.flavor=olmo-core")
    listed, mix, home = values.pop("paths", None), values.pop("mix", None), values.pop("mix_base_dir", None)
    require(corpus.paths or listed, f"{corpus.config} lists no files: give its mix, {mix}.txt, as corpus.paths=")
    entries = [("", str(path)) for path in corpus.paths] if isinstance(corpus.paths, list | tuple) else listed
    if isinstance(corpus.paths, str | Path):
        path = Path(corpus.paths).expanduser()
        entries, home = _read_list(path, mix or path.stem), home or str(path.parent)
    require(not listed or len(listed) == len(entries), f"{corpus.config} lists other files than corpus.paths does")
    files = [_placed(name, corpus.path, home) for _, name in entries]
    require(len({is_url(name) for name in files}) == 1, "the token files must be all local, or all on a server")
    # Without a label, a file's source is the first part of its path that not all the files share.
    parts = [name.split("/") for name in files]
    depth = next((at for at, level in enumerate(zip(*parts, strict=False)) if len(set(level)) > 1), -1)
    labels = [label or path[depth] for (label, _), path in zip(entries, parts, strict=True)]
    return OlmoSettings(files, labels, **values)


def _placed(name: str, root: str | None, home: str | None) -> str:
    """Where a listed file is. `root` stands in for its server, and a relative path is from `root` or else `home`."""
    require("${" not in name, _UNRESOLVED.format(name))
    name = urlsplit(name).path.lstrip("/") if root and "://" in name else os.path.expanduser(name)  # noqa: PTH111
    if (base := root or home) and "://" not in name and not Path(name).is_absolute():
        name = f"{os.path.expanduser(base).rstrip('/')}/{name}"  # noqa: PTH111
    require(
        is_url(name) or "://" not in name, f"{name} cannot be read: give a folder or URL that has it as corpus.path="
    )
    return name


def _read_list(path: Path, mix: str) -> list[tuple[str, str]]:
    """Reads the labels and paths in a list of files. Olmo 3's mixes keep the same tokenizer under another name."""
    require(
        path.is_file() and path.suffix != ".npy", f"corpus.paths={path} is neither [a,list] nor a file that lists paths"
    )
    tokenizer = f"allenai/dolma{3 if re.search('official|midtraining|longmino', mix) else 2}-tokenizer"
    lines = [line.strip() for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    entries = [line.replace("{TOKENIZER}", tokenizer).rpartition(",") for line in lines if line and line[0] != "#"]
    require(entries, f"{path} lists no files")
    return [(label.strip(), name.strip()) for label, _, name in entries]


def _read_config(path: Path) -> dict[str, Any]:
    """Reads what decides the order from the older trainer's YAML, or from OLMo-core's config.json."""
    try:
        config = yaml.safe_load(path.read_bytes().expandtabs())
        require(isinstance(config, dict), "it holds no keys")
        config = _resolved(config, dict(flatten(config)))
        data, stated = _core_settings(config) if "data_loader" in config else _older_settings(config)
        for key, value in stated.items():
            require(key == "paths" or "${" not in str(value), _UNRESOLVED.format(value))
        stated |= {key: int(stated[key]) for key in ("seed", "length", "batch_size")}
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
        raise InputError(f"{path} cannot be read as the config of an OLMo run: {reason}") from error
    for key in UNSUPPORTED:
        require(data.get(key) is None or data[key] is False, f"{path} sets {key}, whose order rotelab cannot rebuild")
    require(min(stated["length"], stated["batch_size"], stated["group"]) > 0, f"{path} has a size that is not positive")
    if (limits := stated["instance_filter"]) is not None:
        stated["instance_filter"] = {key: limits.get(key, usual) for key, usual in FILTER.items()}
    return stated


def _resolved(value: Any, keys: dict[str, Any]) -> Any:
    """Fills in references to other keys, such as ${seed}. Others, such as ${oc.env:HOME}, are left as they are."""
    if isinstance(value, dict):
        return {key: _resolved(item, keys) for key, item in value.items()}
    if isinstance(value, list):
        return [_resolved(item, keys) for item in value]
    if not isinstance(value, str):
        return value

    def look_up(match: re.Match[str]) -> Any:
        others = {key: item for key, item in keys.items() if key != match[1]}  # So that a cycle ends.
        return _resolved(keys[match[1]], others) if match[1] in keys else match[0]

    whole = _REFERENCE.fullmatch(value)
    return look_up(whole) if whole else _REFERENCE.sub(lambda match: str(look_up(match)), value)


def _older_settings(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    data = config["data"]
    require(not (config.get("epoch") or config.get("fast_forward_batches")), "it starts partway through the order")
    groups = {"": data["paths"]} if data.get("paths") else data["datasets"]
    for names in groups.values():
        require(not isinstance(names, str), _UNRESOLVED.format(names))
    return data, {
        "flavor": "olmo",
        "seed": config["seed"] if data.get("seed") is None else data["seed"],
        "length": config["model"]["max_sequence_length"],
        "batch_size": config["global_train_batch_size"],
        "dtype": data.get("memmap_dtype", "uint16"),
        "group": 1,
        "instance_filter": data.get("instance_filter"),
        "paths": [(label, name) for label in sorted(groups) for name in groups[label]],
    }


def _core_settings(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    data, length = config["dataset"], config["dataset"]["sequence_length"]
    kind = data.get("name") or data.get("_CLASS_", "fsl").rpartition(".")[2]
    require(
        kind in ("fsl", "NumpyFSLDatasetConfig", "NumpyDatasetConfig"), f"its data set is a {kind}, not a plain one"
    )
    narrowest = None if data.get("dtype") else np.min_scalar_type(data["tokenizer"]["vocab_size"] - 1).name
    return data, {
        "flavor": "olmo-core",
        "seed": config["data_loader"]["seed"],
        "length": length,
        "batch_size": config["data_loader"]["global_batch_size"] // length,  # It counts tokens.
        "dtype": data.get("dtype") or narrowest,
        "group": (data.get("max_target_sequence_length") or length) // length,
        "instance_filter": data.get("instance_filter_config"),
        "paths": [("", name) for name in data.get("paths") or []],
        "mix": data.get("mix"),
        "mix_base_dir": data.get("mix_base_dir"),
    }
