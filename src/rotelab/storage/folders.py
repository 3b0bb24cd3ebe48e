"""A results' folder: its settings file, whether it is finished, and which job may write to it."""

import html
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from rotelab.errors import InputError, require
from rotelab.storage.cache import read_json
from rotelab.storage.claims import Claim, Writer, claim

FORMAT = 1
CONFIG, SUMMARY, SWEEP = "config.yaml", "summary.json", "multirun.yaml"
OPEN_KEYS = ("trainer.loss.", "trainer.optimizer.", "trainer.callbacks.", "families.", "mitigations.")
OUTPUTS = (CONFIG, SUMMARY, SWEEP, "report.html", "figures", "checkpoints", "index", "rows.npy", "*.parquet")
PLACES = ("out", "cache", "tracker")  # Settings that say where things go, and change no result.


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quotes text that OmegaConf would read as a number or a truth value, such as 1e3 and y."""
        quoted = text in ("y", "Y", "n", "N")
        with suppress(ValueError):
            float(text)
            quoted = True
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="'" if quoted else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def plain(value: Any) -> Any:
    """The value in JSON's types: NumPy's become numbers and lists, and paths and other objects become text."""
    return json.loads(json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item)))


def to_yaml(config: Mapping[str, Any]) -> str:
    """The text of config.yaml, as OmegaConf writes it."""
    return yaml.dump(plain(config), Dumper=_Dumper, allow_unicode=True, sort_keys=False)


def text_writer(text: str) -> Writer:
    """A function that writes this text to a path."""
    return lambda path: path.write_text(text, encoding="utf-8")


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each value of nested settings with its dotted key."""
    for key, value in nested.items():
        if isinstance(value, list) and value and all(isinstance(item, Mapping) for item in value):
            yield from flatten({str(at): item for at, item in enumerate(value)}, f"{prefix}{key}.")
        elif isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def is_named_by_user(key: str) -> bool:
    """Whether a dotted key lies where users choose the names, as among a plug-in's arguments."""
    return ".arguments." in key or key.startswith(OPEN_KEYS)


def is_finished(folder: Path) -> bool:
    """Whether the folder has its summary, which is written last."""
    return (folder / SUMMARY).is_file()


def read_summary(folder: Path) -> dict[str, Any]:
    """Reads a finished folder's summary.json, and refuses another program's or a later format."""
    require(is_finished(folder), f"{folder} holds no finished results: it has no {SUMMARY}")
    summary = read_json(folder / SUMMARY)
    is_ours = isinstance(summary, dict) and isinstance(summary.get("format"), int | float)
    require(is_ours, f"{folder} does not hold rotelab's results: its {SUMMARY} gives no format number")
    require(summary["format"] <= FORMAT, f"{folder} was written by a later rotelab: upgrade")
    return summary


def read_config(folder: Path) -> dict[str, Any]:
    """Reads a folder's settings as plain data. Nothing that they name is imported."""
    try:
        config = yaml.safe_load((folder / CONFIG).read_bytes())
    except (yaml.YAMLError, FileNotFoundError) as error:
        raise InputError(f"{folder / CONFIG} is damaged or missing") from error
    require(isinstance(config, dict), f"{folder / CONFIG} is damaged")
    return config


def read_unedited(path: Path) -> dict[str, Any]:
    """The settings in a YAML file that is laid out exactly as rotelab writes one. Of anything else, nothing."""
    if path.is_file() and not path.is_symlink():
        with suppress(yaml.YAMLError, UnicodeDecodeError, TypeError, ValueError):
            text = path.read_text(encoding="utf-8")
            if isinstance(settings := yaml.safe_load(text), dict) and to_yaml(settings) == text:
                return settings
    return {}


def changed_settings(stored: Mapping[str, Any], config: Mapping[str, Any]) -> list[str]:
    """The keys that bear on results and differ. One that only one version of rotelab has is no difference."""
    before, now = dict(flatten(stored)), dict(flatten(plain(config)))
    keys = [key for key in before | now if (key in before and key in now) or is_named_by_user(key)]
    return [key for key in keys if key.split(".")[0] not in PLACES and repr(before.get(key)) != repr(now.get(key))]


@contextmanager
def claim_results(folder: Path, config: Mapping[str, Any]) -> Iterator[Claim]:
    """Holds a folder for the job with these settings, and writes them there.

    It is refused if it is finished, or holds anything under an output's name that rotelab did not write.
    """

    def check(claimed: Claim) -> None:
        require(not is_finished(folder), f"{folder} already holds results: choose another out=")
        if not _began(claimed, config):
            claimed.require_free(OUTPUTS)
            # They may be this job's input, and would pass for its results.
            left = [name for name in claimed.record if name != CONFIG and os.path.lexists(folder / name)]
            require(
                not left or (claimed.wrote(CONFIG) and not changed_settings(read_config(folder), config)),
                f"{folder} holds {', '.join(left[:3])} of another command, which could be overwritten: change out=",
            )

    with claim(folder, check, finished_by=SUMMARY) as claimed:
        is_resumed = _began(claimed, config)
        if is_resumed and not claimed.record:
            _set_aside(folder, config)
        claimed.publish({CONFIG: text_writer(to_yaml(config))}, [CONFIG] if is_resumed else [])
        yield claimed


def _began(claimed: Claim, config: Mapping[str, Any]) -> bool:
    """Whether config.yaml holds this very job's settings, laid out as rotelab writes them.

    That identifies a job which kept no record, as rotelab 0.1 did not. Its other files are never replaced.
    """
    stored = read_unedited(claimed.folder / CONFIG)
    is_whole = {"command", "out", "seeds.order", "tracker.name"} <= dict(flatten(stored)).keys()
    if not is_whole or stored.keys() - config.keys() or (CONFIG in claimed.record and not claimed.wrote(CONFIG)):
        return False
    return stored["out"] == config["out"] and not changed_settings(stored, config)


def _set_aside(folder: Path, config: Mapping[str, Any]) -> None:
    """Keeps in a subfolder what would be lost of a job that has neither a summary nor a record.

    That is its settings, if one has since been dropped, and its results, if it got as far as its report. Those are
    known by being dated between the settings and the report that quotes them, which is too weak to delete by.
    """
    settings, report = folder / CONFIG, folder / "report.html"
    page = report.read_bytes().decode(errors="replace") if report.is_file() and not report.is_symlink() else ""
    is_reported = f"<pre>{settings.read_text(encoding='utf-8')}</pre>" in html.unescape(page)
    if not is_reported and dict(flatten(read_config(folder))).keys() <= dict(flatten(config)).keys():
        return
    earlier = folder / f"earlier-{uuid.uuid4().hex[:8]}"
    earlier.mkdir()
    shutil.copy2(settings, earlier)
    for path in (*folder.glob("*.parquet"), *folder.glob("figures"), report) if is_reported else ():
        times = [part.lstat().st_mtime for part in (path, *path.glob("*"))]
        if not path.is_symlink() and settings.stat().st_mtime <= min(times) <= max(times) <= report.stat().st_mtime:
            path.rename(earlier / path.name)
