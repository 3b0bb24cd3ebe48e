"""The shipped configs in conf/, read without Hydra, so that Python calls have the commands' defaults."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import yaml

from rotelab.errors import InputError, require
from rotelab.settings import corpus, estimator, model, sampler, scoring, trainer
from rotelab.settings.decoding import DecodingConfig
from rotelab.settings.examples import ExamplesConfig

GROUP_SCHEMAS = (
    model.ToyConfig,
    model.FinetuneConfig,
    model.CustomModelConfig,
    model.PythiaConfig,
    model.PretrainedConfig,
    corpus.TextCorpusConfig,
    corpus.HubCorpusConfig,
    corpus.TokenCorpusConfig,
    corpus.PileCorpusConfig,
    corpus.MegatronCorpusConfig,
    corpus.OlmoCorpusConfig,
    sampler.CohortsConfig,
    sampler.WindowsConfig,
    sampler.CustomSamplerConfig,
    estimator.CustomEstimatorConfig,
)
# Of groups whose options name no schema of their own.
PLAIN_SCHEMAS = {
    "trainer": trainer.TrainerConfig,
    "estimator": estimator.EstimatorConfig,
    "scoring": scoring.ScoringConfig,
    "decoding": DecodingConfig,
    "examples": ExamplesConfig,
}


def schema_name(schema: type) -> str:
    """What the files in conf/ call a class of settings."""
    return f"{schema.__name__.removesuffix('Config')}Schema"


def group_settings(command: str, group: str, given: Any = None, *, for_model: str = "", **fallback: Any) -> Any:
    """Returns one group of a command's settings, as its command line would make them.

    `given` is None for the default, an option's name, a dict of keys (with `name` for the option), or the settings
    themselves. `for_model` names the model, which may have defaults of its own. `fallback` holds
    values for keys that are not given.
    """
    if is_dataclass(given):
        return given
    require(given is None or isinstance(given, str | Mapping), f"{group} must be a name or a dict, not {given!r:.40}")
    keys = {"name": given} if isinstance(given, str) else dict(given or {})
    entries = _read(f"{command}.yaml")["defaults"]
    default = next((entry[group] for entry in entries if isinstance(entry, dict) and group in entry), None)
    option = keys.pop("name", default)
    schema, values = _option(group, option) if option else (PLAIN_SCHEMAS[group], {})
    known = [field.name for field in fields(schema)]
    unknown = [key for key in keys if key not in known]
    require(not unknown, f"unknown key {group}.{''.join(unknown[:1])}. Its group has {', '.join(known)}")
    for page in command_pages(command, {"model": for_model, group: option}):
        values |= {key: value for key, value in page.get(group, {}).items() if key in known}
    return schema(**values | fallback | keys)


def command_pages(command: str, choices: Mapping[str, Any]) -> list[dict[str, Any]]:
    """A command's config, and then those that it lays over itself for these choices of groups."""
    pages = [_read(f"{command}.yaml")]
    for key, option in (pair for entry in pages[0]["defaults"] if isinstance(entry, dict) for pair in entry.items()):
        name = f"{key.removeprefix('optional ')}/{Template(str(option)).safe_substitute(choices)}.yaml"
        if key.startswith("optional ") and (files("rotelab.conf") / name).is_file():
            pages.append(_read(name))
    return pages


def toy_size(name: str) -> model.ToyConfig:
    """The shape of a shipped toy, such as toy-m."""
    require(name.startswith("toy"), f"beside a toy, others= takes toy sizes or deduplicated, not {name!r}")
    return group_settings("train", "model", name)


def _option(group: str, name: str) -> tuple[type, dict[str, Any]]:
    """An option's schema and its values, without those that refer to other settings."""
    folder = files("rotelab.conf") / group
    options = sorted(Path(path.name).stem for path in folder.iterdir()) if folder.is_dir() else []
    if name not in options:
        raise InputError(f"{group}={name} does not exist. Choose from {', '.join(options) or 'its keys, in a dict'}")
    page = _read(f"{group}/{name}.yaml")
    values = {key: value for key, value in page.items() if key != "defaults" and "${" not in str(value)}
    if "defaults" not in page:
        return PLAIN_SCHEMAS[group], values
    schemas = {f"/{schema_name(schema)}@_here_": schema for schema in GROUP_SCHEMAS}
    parent = page["defaults"][0]
    schema, inherited = (schemas[parent], {}) if parent in schemas else _option(group, parent)
    return schema, inherited | values


@cache
def _read(name: str) -> dict[str, Any]:
    return yaml.safe_load((files("rotelab.conf") / name).read_text(encoding="utf-8"))
