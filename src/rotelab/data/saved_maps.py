"""Finds the index maps that a Megatron-LM or GPT-NeoX run saved, and checks them against its documents."""

import glob
import re
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rotelab.data.arrays import load_ids
from rotelab.data.index_maps import BLOCK, NAMES, IndexMaps, Stream, sequence_starts
from rotelab.data.megatron_documents import Documents
from rotelab.errors import InputError, require
from rotelab.storage.cache import Cache, digest, file_stamp, read_json

OLDER_NAMES = ("doc_idx", "sample_idx", "shuffle_idx")
BLEND_NAMES = ("dataset_index", "dataset_sample_index")
SETTINGS_IN_NAME = re.compile(r"_indexmap_(?P<num_samples>\d+)ns_(?P<sequence_length>\d+)sl_(?P<random_seed>\d+)s_")
NOT_TRAINING = re.compile(r"Dataset-(valid|test)-$|_(valid|test)(_\d+)?_indexmap_")


@dataclass(frozen=True)
class SavedMaps:
    """The files whose names begin with `stem`: one corpus's maps, or a blend's."""

    stem: str
    names: tuple[str, ...]

    @property
    def paths(self) -> list[Path]:
        """Their files."""
        return [Path(f"{self.stem}{name}.npy") for name in self.names]

    @property
    def label(self) -> str:
        """Their name in messages."""
        return f"{Path(self.stem).name}*"

    @property
    def is_blend(self) -> bool:
        """Whether they interleave several corpora."""
        return self.names == BLEND_NAMES

    @property
    def description(self) -> dict[str, Any]:
        """What the trainer recorded of them, under Megatron-LM's keys. It may be empty."""
        if (path := Path(f"{self.stem}description.txt")).is_file():
            return read_json(path)
        match = SETTINGS_IN_NAME.search(self.label)
        return {key: int(value) for key, value in match.groupdict().items()} if match else {}

    def arrays(self) -> list[np.ndarray]:
        """Memory-maps the files."""
        return [load_ids(path) for path in self.paths]


def maps_among(files: Iterable[Path]) -> list[SavedMaps]:
    """Returns the training maps that these files belong to."""
    sets = [
        SavedMaps(str(path).removesuffix(f"{names[0]}.npy"), names)
        for path in sorted(files)
        for names in (NAMES, OLDER_NAMES, BLEND_NAMES)
        if path.name.endswith(f"{names[0]}.npy")
    ]
    return [maps for maps in sets if not NOT_TRAINING.search(Path(maps.stem).name)]


def maps_at(path: Path) -> list[SavedMaps]:
    """Returns the training maps in a folder, or those whose names begin with `path`."""
    if path.is_dir():
        return maps_among(path.iterdir())
    start = re.sub(rf"({'|'.join(NAMES + OLDER_NAMES + BLEND_NAMES)})\.npy$|\*$", "", path.name)
    return maps_among(path.parent.glob(f"{glob.escape(start)}*"))


def check_maps(saved: SavedMaps, documents: Documents, seed: int | None, cache: Cache) -> tuple[Stream, str]:
    """Refuses maps that are damaged, or are of other documents or another seed. Returns their stream and a digest."""
    packing = re.search(r"\d+s_(\w+)pi_", saved.label)
    require(not packing or packing[1] == "packed", f"{saved.label} was not made with pack_impl=packed, as is needed")
    maps = IndexMaps(*saved.arrays())
    content = digest([documents.digest, [file_stamp(path) for path in saved.paths]])

    def check() -> list[Any]:
        stream = _stream_of(maps, documents, saved.label)
        require(
            seed is None or _is_from_seed(maps, stream, seed), f"the maps {saved.label} were not made with seed {seed}"
        )
        return [stream.documents.start, stream.documents.stop, *astuple(stream)[1:]]

    first, stop, *rest = cache.remember("orders", ["checked", content, seed], check)
    return Stream(range(first, stop), *rest), content


def _stream_of(maps: IndexMaps, documents: Documents, label: str) -> Stream:
    """Reads the stream off the maps, and requires that every entry of them fits it."""
    wrong = f"the maps {label} are damaged, or are not those of this corpus"
    is_shaped = maps.documents.ndim == maps.shuffle.ndim == 1 and maps.starts.shape == (len(maps.shuffle) + 1, 2)
    require(is_shaped and len(maps.documents) and len(maps.shuffle), f"{wrong}: their shapes do not agree")
    chosen = range(int(maps.documents.min()), int(maps.documents.max()) + 1)
    require(chosen.start >= 0 and chosen.stop <= documents.count, f"{wrong}: it has {documents.count:,} documents")
    epochs = len(maps.documents) // len(chosen)
    require(_lists_equally(maps.documents, chosen, epochs), f"{wrong}: they list some documents more often than others")
    require(_lists_equally(maps.shuffle, range(len(maps.shuffle)), 1), f"{wrong}: their shuffle is not a permutation")

    place, offset = maps.starts[1].tolist()
    length = int(documents.lengths[maps.documents[:place]].sum(dtype=np.int64)) + offset
    stream = Stream(chosen, documents.tokens_in(chosen), epochs, length)
    misfit = f"{wrong}: their sequences do not fit its documents' lengths"
    require(length > 0 and stream.count == len(maps.shuffle), misfit)
    done = 0
    for block in sequence_starts(documents.lengths, maps.documents, length):
        # The trainers start at the first document, even if it is empty.
        block[: done == 0] = 0
        require(np.array_equal(block, maps.starts[done : done + len(block)]), misfit)
        done += len(block)
    apart = replace(stream, last_apart=True)
    is_apart = epochs > 1 and maps.shuffle[apart.first_block :].min(initial=stream.count) >= apart.first_block
    return apart if is_apart else stream


def _lists_equally(values: np.ndarray, expected: range, times: int) -> bool:
    """Whether the values are those of `expected`, each so many `times`."""
    if len(values) != times * len(expected) or values.min() < expected.start or values.max() >= expected.stop:
        return False
    counts = np.zeros(expected.stop, np.min_scalar_type(times))
    for start in range(0, len(values), BLOCK):
        np.add.at(counts, values[start : start + BLOCK], counts.dtype.type(1))
    return bool((counts[expected.start :] == times).all())


def _is_from_seed(maps: IndexMaps, stream: Stream, seed: int) -> bool:
    generator = np.random.RandomState(seed)
    return np.array_equal(stream.shuffled_documents(generator), maps.documents) and np.array_equal(
        stream.shuffled_sequences(generator), maps.shuffle
    )


def members_of(blend: SavedMaps) -> list[SavedMaps]:
    """Returns the maps of each corpus in a blend, which must lie beside the blend's own."""
    if "datasets" not in blend.description:
        raise InputError(f"the blend {blend.label} needs its description.txt, which says what was blended")
    beside, members = [(maps, maps.description) for maps in maps_at(Path(blend.stem).parent)], []
    for wanted in blend.description["datasets"]:
        matching = [maps for maps, description in beside if description == wanted]
        require(matching, f"the maps of {wanted.get('dataset_path')} are not beside those of the blend {blend.label}")
        members.append(matching[0])
    return members
