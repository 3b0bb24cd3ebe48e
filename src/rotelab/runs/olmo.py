"""A model that OLMo's trainer or OLMo-core trained, as a `TrainingRun`. A sequence's number is its place in the order.

The listed files are cut into sequences, which are numbered through them and shuffled anew for each epoch.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import yaml

from rotelab.data.order import SequentialOrder
from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.data.spans import Span, SpanSource, is_url
from rotelab.errors import InputError, require, require_choice
from rotelab.progress import progress
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import OTHER_COPIES
from rotelab.settings.corpus import OlmoCorpusConfig
from rotelab.storage.cache import Cache, digest, file_stamp
from rotelab.storage.limits import require_disk, require_memory

FIRST_EPOCH = {"olmo": 0, "olmo-core": 1}  # It is added to the seed.
DTYPES = ("uint8", "uint16", "uint32", "uint64")
FILTER = {"repetition_min_period": 1, "repetition_max_period": 13, "repetition_max_count": 32}
UNSUPPORTED = ("label_mask_paths", "source_mixture_config", "source_permutation_seed", "expand_glob", "custom_dataset")
SEVERAL_EPOCHS = (
    "A second epoch begins after step {:,}, so a sequence's other exposures lie elsewhere in the order, and none is a "
    "never-trained control. Later cohorts show one more exposure. For first exposures alone, end model.steps= there."
)
UNCONFIRMED = (
    "The files' sizes give an epoch of {:,} optimizer steps, and one wrong size would change the whole order. "
    "If the run's log has that number, give it as corpus.epoch_steps= to have it checked."
)
# From the makers' configs: the values of PUBLISHED_KEYS, and how many files are listed.
PUBLISHED_KEYS = ("length", "flavor", "seed", "batch_size", "group", "instance_filter")
PUBLISHED: dict[tuple[str, str], tuple[Any, ...]] = {
    ("olmo-2-0325-32b", "stage1"): (4096, "olmo-core", 34521, 2048, 2, None, 1122),
    ("olmo-3-1025-7b", "stage1"): (8192, "olmo-core", 34521, 512, 1, None, 1016),
    ("olmo-3-1025-7b", "stage2"): (8192, "olmo-core", 1337, 256, 1, None, None),
    ("olmo-3-1125-32b", "stage1"): (8192, "olmo-core", 34521, 1024, 1, True, 950),
}
for _model, _batch_size, _files, _seeds in (
    ("olmo-2-0425-1b", 512, 576, (42069, 666, 42)),
    ("olmo-2-1124-7b", 1024, 576, (42, 42069, 666)),
    ("olmo-2-1124-13b", 2048, 1253, (1110, 2662, 6209)),
):
    PUBLISHED[_model, "stage1"] = (4096, "olmo", 6198, _batch_size, 1, True, 1122)
    for _number, _seed in enumerate(_seeds, 1):
        PUBLISHED[_model, f"stage2-ingredient{_number}"] = (4096, "olmo", _seed, _batch_size, 1, True, _files)
# By the files listed, the length and the group: a batch size, and the optimizer steps that an epoch had with it.
PUBLISHED_EPOCHS = {(1122, 4096, 1): (1024, 928_646), (1016, 8192, 1): (512, 1_413_814)}


@dataclass(frozen=True)
class _Settings:
    """All that decides the order, from the keys and the run's config."""

    files: list[str]
    labels: list[str]  # Each file's source.
    flavor: str
    seed: int
    length: int
    batch_size: int
    dtype: str
    group: int
    instance_filter: dict[str, int] | None


def with_olmo(run: TrainingRun, corpus: OlmoCorpusConfig) -> TrainingRun:
    """Adds an OLMo corpus and its order, as far as the epoch of the last checkpoint."""
    settings = _settle(corpus)
    _require_published(run, settings)
    sequences = _Shuffled(settings, run.cache, run.last_step)
    steps, batch_size = sequences.epoch_steps, settings.batch_size
    key = len(settings.files), settings.length, settings.group
    known = (batch_size, corpus.epoch_steps) if corpus.epoch_steps else PUBLISHED_EPOCHS.get(key)
    if known and sequences.count // known[0] != known[1]:
        raise InputError(
            f"the files give an epoch of {sequences.count // known[0]:,} optimizer steps of {known[0]:,} sequences, "
            f"but the run's had {known[1]:,}: a file is missing or has another size, which changes the whole order"
        )
    order = SequentialOrder((steps if run.last_step is None else run.last_step) * batch_size, batch_size)
    is_repeated = order.last_step > steps
    notes = [
        SEVERAL_EPOCHS.format(steps) if is_repeated else OTHER_COPIES,
        *([] if known else [UNCONFIRMED.format(steps)]),
    ]
    if twice := len(settings.files) - len(set(settings.files)):
        notes.append(
            f"{twice:,} of the listed files are repeats, so their sequences have other places in the order too."
        )
    about = {"source": sequences.content, "digest": sequences.digest, "length": settings.length}
    how = {"from": f"a rebuild with seed {settings.seed}", "flavor": settings.flavor, "epoch_steps": steps}
    return replace(
        run,
        sequences=sequences,
        order=order,
        held_out=range(order.count, steps * batch_size) or None,
        sequence_columns=sequences.columns,
        notes=[*run.notes, *notes],
        provenance=run.provenance | {"corpus": about, "order": how},
    )


class _Shuffled:
    """The files' sequences by their position in the order. One that the filter silenced has no targets."""

    def __init__(self, settings: _Settings, cache: Cache, last_step: int | None) -> None:
        self.settings, self.cache, dtype = settings, cache, np.dtype(settings.dtype).newbyteorder("<")
        self.sequence_bytes, files = settings.length * dtype.itemsize, settings.files
        if is_url(files[0]):
            from rotelab.data.remote import FetchedSource, WebFiles

            sizes, content = (server := WebFiles(files[0])).look_up(files, cache)
        else:
            for name in files:
                require(Path(name).is_file(), f"there is no token file {name}. corpus.path= says where the files are")
            sizes = {name: Path(name).stat().st_size for name in files}
            content = digest([file_stamp(Path(name)) for name in sizes])
        for name, size in sizes.items():
            require(
                size % dtype.itemsize == 0, f"{name} has {size:,} bytes, which is not whole ids of {settings.dtype}"
            )
        counts = [sizes[name] // (self.sequence_bytes * settings.group) * settings.group for name in files]
        self.firsts, self.count = np.cumsum([0, *counts]), sum(counts)
        self.epoch_steps = self.count // settings.batch_size
        require(self.epoch_steps, f"the files hold {self.count:,} sequences, which is less than one batch")
        epochs = max(1, -(-(last_step or 0) // self.epoch_steps))
        self.shape = epochs * self.epoch_steps * settings.batch_size, settings.length
        self.content, self.digest = content, digest([content, vars(settings)])
        source = SpanSource(self.shape, dtype, self.digest, self._locate)
        self.source: SequenceSource = source
        if is_url(files[0]):
            self.source = fetched = FetchedSource(source, server, cache)
            self.download_bytes = fetched.download_bytes

    def take(self, ids: np.ndarray) -> Sequences:
        sequences, limits = self.source.take(ids), self.settings.instance_filter
        if len(ids) > 1 and sequences.array[:, 1::2].max() <= 1 < sequences.tokens.max():
            raise InputError(f"every second id is 0 or 1, so the files' type is wider than {self.settings.dtype}")
        if not limits or not (silenced := is_repetitive(sequences.array, **limits)).any():
            return sequences
        return replace(sequences, mask=np.repeat(~silenced, self.shape[1]))

    def columns(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {"source": np.array(self.settings.labels)[self._places(ids)[0]]}

    def _locate(self, ids: np.ndarray) -> Iterator[list[Span]]:
        for file, inside in np.transpose(self._places(ids)).tolist():
            yield [(self.settings.files[file], inside * self.sequence_bytes, (inside + 1) * self.sequence_bytes)]

    def _places(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The file of the sequence at each position, and its number within that file."""
        settings, numbers = self.settings, np.empty(len(ids), np.int64)
        epochs, positions = np.divmod(ids, self.epoch_steps * settings.batch_size)
        for epoch in np.unique(epochs).tolist():
            seed = settings.seed + FIRST_EPOCH[settings.flavor] + epoch
            groups, inside = np.divmod(positions[epochs == epoch], settings.group)
            shuffle = cached_permutation(self.count // settings.group, seed, self.cache)
            numbers[epochs == epoch] = shuffle[groups].astype(np.int64) * settings.group + inside
        files = np.searchsorted(self.firsts, numbers, "right") - 1
        return files, numbers - self.firsts[files]


def cached_permutation(count: int, seed: int, cache: Cache) -> np.ndarray:
    """Returns the trainers' shuffle of so many sequences, memory-mapped from the cache."""

    def build(folder: Path) -> None:
        require(
            _permutation(10, 6198).tolist() == [2, 4, 7, 3, 8, 9, 0, 6, 1, 5],
            f"NumPy {np.__version__} shuffles in another way than OLMo's trainers did: install NumPy 2.4",
        )
        what = f"an order of {count:,} sequences"
        require(count < 1 << 32, f"{what} is more than OLMo's trainers can make: check corpus.length")
        require_memory(4 * count, what, "build it once on a larger machine, with the same cache=")
        require_disk(folder, 4 * count, what)
        with progress("Rebuilding the order", None):
            np.save(folder / "shuffle.npy", _permutation(count, seed))

    return np.load(cache.folder("orders", ["permutation", count, seed], build) / "shuffle.npy", mmap_mode="r")


def _permutation(count: int, seed: int) -> np.ndarray:
    numbers = np.arange(count, dtype=np.uint32)
    np.random.Generator(np.random.PCG64(seed)).shuffle(numbers)
    return numbers


def is_repetitive(
    tokens: np.ndarray, repetition_min_period: int, repetition_max_period: int, repetition_max_count: int
) -> np.ndarray:
    """Says of each sequence whether the instance filter silences it, for a short pattern that repeats many times."""
    silenced = np.zeros(len(tokens), bool)
    for period in range(repetition_min_period, repetition_max_period + 1):
        stretch = b"\1" * (period * (max(repetition_max_count, 3) - 1))
        silenced |= np.array([stretch in (ids[period:] == ids[:-period]).tobytes() for ids in tokens], bool)
    return silenced


def _require_published(run: TrainingRun, settings: _Settings) -> None:
    """Refuses another run's settings for one of Ai2's, such as those of another ingredient."""
    stage = run.checkpoints[-1].name.rpartition("-step")[0]
    *values, files = PUBLISHED.get((run.name.lower().removeprefix("allenai/"), stage), (None,))
    # A model with a shorter context than the run's sequences only bears its name.
    if not values or run.checkpoints[-1].config().get("max_position_embeddings", 0) < values[0]:
        return
    given = vars(settings) | {"instance_filter": bool(settings.instance_filter)}
    wrong = [
        f"corpus.{key}={value}"
        for key, value in zip(PUBLISHED_KEYS, values, strict=True)
        if value not in (None, given[key])
    ]
    wrong += [f"{files} listed files"] if files not in (None, len(settings.files)) else []
    require(
        not wrong, f"{stage} of {run.name} was trained with {', '.join(wrong)}: check corpus.config and model.stage"
    )


def _settle(corpus: OlmoCorpusConfig) -> _Settings:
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
    return _Settings(files, labels, **values)


def _placed(name: str, root: str | None, home: str | None) -> str:
    """Where a listed file is. `root` stands in for its server, and a relative path is from `root` or else `home`."""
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
        data, stated = _core_settings(config) if "data_loader" in config else _older_settings(config)
        stated |= {key: int(stated[key]) for key in ("seed", "length", "batch_size")}
    except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"{path} cannot be read as the config of an OLMo run: {reason}") from error
    for key in UNSUPPORTED:
        require(data.get(key) is None or data[key] is False, f"{path} sets {key}, whose order rotelab cannot rebuild")
    require(min(stated["length"], stated["batch_size"], stated["group"]) > 0, f"{path} has a size that is not positive")
    if (limits := stated["instance_filter"]) is not None:
        stated["instance_filter"] = {key: limits.get(key, usual) for key, usual in FILTER.items()}
    return stated


def _older_settings(config: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    data = config["data"]
    require(not (config.get("epoch") or config.get("fast_forward_batches")), "it starts partway through the order")
    groups = {"": data["paths"]} if data.get("paths") else data["datasets"]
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
