"""A model that Megatron-LM or GPT-NeoX trained, as a `TrainingRun`. A sequence's number is its place in the order."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rotelab.data.index_maps import IndexMaps, Stream, ordered_source, seeded_source
from rotelab.data.megatron import index_maps_beside, prefix_of
from rotelab.data.megatron_documents import Documents, is_remote, open_documents
from rotelab.data.order import SequentialOrder
from rotelab.data.saved_maps import SavedMaps, check_maps, maps_among, maps_at, members_of
from rotelab.data.sequences import Sequences, SequenceSource
from rotelab.errors import InputError, require
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import OTHER_COPIES
from rotelab.settings.corpus import MegatronCorpusConfig
from rotelab.storage.cache import Cache, digest, file_stamp

MARGIN = 1.005  # Both trainers ask a member of a blend for this much more than its share, even an only member.
SEVERAL_EPOCHS = (
    "The order holds {} epochs, each cut into other sequences, so a text's other exposures lie elsewhere in the order. "
    "That goes for the controls' text too. This is the effect of one more exposure, not of the first."
)
LAST_APART = (
    "The last epoch was shuffled apart, and the controls come from it. Their text had one more exposure in the epochs "
    "before it than the other copies of an earlier cohort's text had, so those cohorts' effects are understated. For "
    "controls like them, end model.steps= before step {:,}."
)


@dataclass(frozen=True)
class _Ordered:
    """Sequences by their position, and what is known of how they were ordered."""

    sequences: SequenceSource
    corpora: list[Documents]  # Several, for a blend.
    streams: list[Stream]  # One for each.
    origin: str
    samples: int | None  # That training asked for.


def with_megatron(run: TrainingRun, corpus: MegatronCorpusConfig) -> TrainingRun:
    """Adds a Megatron corpus and its order, from the run's saved maps or else from its seed and settings."""
    is_saved = corpus.maps or corpus.seed is None
    ordered = _from_maps(corpus, run.cache) if is_saved else _from_seed(corpus, run.cache)
    batch_size, count = corpus.batch_size or 0, ordered.sequences.shape[0]
    seen = (run.last_step or 0) * batch_size
    samples = corpus.samples or ordered.samples or seen
    require(samples, f"{run.name} has no step, so give corpus.samples=, its optimizer steps times corpus.batch_size")
    require(
        seen <= min(samples, count),
        f"step {run.last_step or 0:,} had seen {seen:,} sequences, but training asked for {min(samples, count):,}. "
        "Check corpus.batch_size and corpus.samples. One corpus of a blend does not give the blend's order",
    )
    require(samples <= count, f"corpus.samples={samples} is more than the {count:,} sequences in the maps")
    order = SequentialOrder(samples // batch_size * batch_size, batch_size)
    epochs, stream = max(stream.epochs for stream in ordered.streams), ordered.streams[0]
    held_out, notes = range(order.count, count), [SEVERAL_EPOCHS.format(epochs) if epochs > 1 else OTHER_COPIES]
    if stream.last_apart and len(ordered.streams) == 1:
        if 0 < seen <= stream.first_block - batch_size:
            order, held_out = SequentialOrder(seen, batch_size), range(seen, stream.first_block)
        else:
            notes.append(LAST_APART.format(stream.first_block // batch_size))
    source = digest([documents.digest for documents in ordered.corpora])
    about = {"source": source, "digest": ordered.sequences.digest, "length": ordered.sequences.shape[1]}
    return replace(
        run,
        sequences=ordered.sequences,
        order=order,
        held_out=held_out or None,
        sequence_columns=getattr(ordered.sequences, "columns", run.sequence_columns),
        notes=[*run.notes, *notes],
        provenance=run.provenance | {"corpus": about, "order": {"from": ordered.origin, "epochs": epochs}},
    )


def _from_seed(corpus: MegatronCorpusConfig, cache: Cache) -> _Ordered:
    path, seed, length, samples = corpus.path or "", corpus.seed or 0, corpus.length or 0, corpus.samples or 0
    require(length and samples, "to rebuild an order from corpus.seed, give corpus.length= and corpus.samples= too")
    documents, streams = open_documents(path, cache), set()
    for flavor in [corpus.flavor] if corpus.flavor else ["megatron", "neox"]:
        chosen = training_documents(documents.count, corpus.split, flavor)
        streams.add(Stream.for_samples(chosen, documents.tokens_in(chosen), length, samples, flavor))
    require(
        len(streams) == 1,
        "Megatron-LM and GPT-NeoX give these settings different orders: add corpus.flavor=megatron or neox",
    )
    stream = streams.pop()
    stated = [
        saved
        for saved in _beside(path)
        if {"random_seed", "sequence_length", "num_samples"} <= saved.description.keys()
    ]
    if stated and not any(_fits(saved, corpus) for saved in stated):
        raise InputError(
            f"the maps beside the corpus, such as {stated[0].label}, are of another seed, length or number of samples. "
            "If they are this run's, leave corpus.seed out. If not, link the .bin and .idx into a folder of their own"
        )
    for saved in stated:
        if _fits(saved, corpus):
            _require_no_blend(saved)
            require(
                check_maps(saved, documents, seed, cache)[0] == stream,
                f"the maps {saved.label} beside the corpus have this seed and size, but another order: check "
                f"corpus.split and corpus.flavor, or take them with corpus.maps={saved.stem}",
            )
    source = seeded_source(documents, stream, seed, cache)
    return _Ordered(source, [documents], [stream], f"a rebuild with seed {seed}", samples)


def training_documents(count: int, split: Any, flavor: str) -> range:
    """Returns the documents that a trainer's `split` leaves for training."""
    if split is None:
        return range(count)
    parts = split if isinstance(split, list | tuple) else re.split(r"[,/]", str(split))
    is_numeric = all(re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*", str(part)) for part in parts)
    require(
        is_numeric and 1 <= len(parts) <= 3 and float(parts[0]),
        f"corpus.split is the shares for training, validation and test, as in [969,30,1], not {split!r}",
    )
    shares = [float(part) for part in parts]
    sizes = [round(share / sum(shares) * count) for share in shares]
    return range(sizes[0] - (sum(sizes) - count if flavor == "neox" else 0))


def _from_maps(corpus: MegatronCorpusConfig, cache: Cache) -> _Ordered:
    candidates = maps_at(Path(corpus.maps).expanduser()) if corpus.maps else _beside(corpus.path or "")
    require(
        candidates,
        f"corpus.maps={corpus.maps} holds no index maps of training"
        if corpus.maps
        else "corpus=megatron needs corpus.maps=, or else corpus.seed=, corpus.length= and corpus.samples=",
    )
    candidates = [maps for maps in candidates if maps.is_blend] or candidates
    fitting = [maps for maps in candidates if _fits(maps, corpus)]
    require(fitting, f"the maps {candidates[0].label} are of another seed, length or number of samples than is given")
    if len(fitting) > 1 and corpus.path:
        fitting = [maps for maps in fitting if _names_corpus(maps, corpus.path)] or fitting
    require(
        len(fitting) == 1,
        f"there are {len(fitting)} sets of maps: choose the run's own, as in corpus.maps={fitting[0].stem}",
    )
    saved = fitting[0]
    if saved.is_blend:
        return _blend(saved, corpus, cache)
    _require_no_blend(saved)
    require(corpus.path, "corpus=megatron needs corpus.path=, the prefix of the .bin and .idx files")
    documents = open_documents(corpus.path or "", cache)
    source, stream = _saved_source(saved, documents, corpus, cache)
    return _Ordered(source, [documents], [stream], f"the maps {saved.label}", saved.description.get("num_samples"))


def _saved_source(
    saved: SavedMaps, documents: Documents, corpus: MegatronCorpusConfig, cache: Cache
) -> tuple[SequenceSource, Stream]:
    """Opens one corpus in the order of its maps, which every setting that was given must agree with."""
    seed = saved.description.get("random_seed") if corpus.seed is None else corpus.seed
    stream, content = check_maps(saved, documents, seed, cache)
    require(
        corpus.length in (None, stream.length),
        f"the maps {saved.label} are for a length of {stream.length}, not corpus.length={corpus.length}",
    )
    if corpus.split is not None:
        flavors = [corpus.flavor] if corpus.flavor else ["megatron", "neox"]
        require(
            stream.documents in [training_documents(documents.count, corpus.split, flavor) for flavor in flavors],
            f"the maps {saved.label} list {len(stream.documents):,} documents, which corpus.split does not give",
        )
    return ordered_source(documents, stream, lambda: IndexMaps(*saved.arrays()), content), stream


@dataclass(frozen=True, eq=False)
class _Blend:
    """Several corpora, each in its own order, taken in turns."""

    members: Sequence[SequenceSource]
    names: list[str]
    member: np.ndarray  # For each position.
    place: np.ndarray  # In that member's own order.
    digest: str

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.member), self.members[0].shape[1]

    def take(self, ids: np.ndarray) -> Sequences:
        tokens, member, place = np.empty((len(ids), self.shape[1]), np.int64), self.member[ids], self.place[ids]
        for number in np.unique(member):
            tokens[member == number] = self.members[number].take(place[member == number]).array
        return Sequences.from_array(tokens)

    def columns(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {"source": np.array(self.names)[self.member[ids]]}


def _blend(saved: SavedMaps, corpus: MegatronCorpusConfig, cache: Cache) -> _Ordered:
    """Opens each corpus where the maps say that it was, or under its own name in the folder `corpus.path`."""
    members = members_of(saved)
    paths = [Path(maps.description["dataset_path"]) for maps in members]
    names = [path.name if [other.name for other in paths].count(path.name) == 1 else str(path) for path in paths]
    if corpus.path:
        require(
            Path(corpus.path).expanduser().is_dir() and all("/" not in name for name in names),
            f"{saved.label} blends {', '.join(names)}: leave corpus.path out, or name a folder that holds them all",
        )
        paths = [Path(corpus.path, name) for name in names]
    corpora = [open_documents(str(path), cache) for path in paths]
    opened = [_saved_source(maps, documents, corpus, cache) for maps, documents in zip(members, corpora, strict=True)]
    sources, (member, place) = [source for source, _ in opened], saved.arrays()
    content = digest([[source.digest for source in sources], [file_stamp(path) for path in saved.paths]])

    def takes_turns() -> bool:
        turns = [(place[member == number], source.shape[0]) for number, source in enumerate(sources)]
        is_in_turn = all(len(at) <= count and np.array_equal(at, np.arange(len(at))) for at, count in turns)
        return is_in_turn and sum(len(places) for places, _ in turns) == len(place)

    is_whole = member.shape == place.shape and cache.remember("orders", ["blend", content], takes_turns)
    require(is_whole, f"the maps of the blend {saved.label} are damaged")
    blend = _Blend(sources, names, member, place, content)
    return _Ordered(blend, corpora, [stream for _, stream in opened], f"the maps {saved.label}", None)


def _beside(path: str) -> list[SavedMaps]:
    return [] if is_remote(path) else maps_among(index_maps_beside(Path(path)))


def _fits(saved: SavedMaps, corpus: MegatronCorpusConfig) -> bool:
    """Whether what the maps say of themselves agrees with the settings that were given."""
    description = saved.description
    stated = description["datasets"][0] | {"num_samples": None} if "datasets" in description else description
    allowed = {
        "random_seed": [corpus.seed],
        "sequence_length": [corpus.length],
        "num_samples": [corpus.samples, math.ceil((corpus.samples or 0) * MARGIN)],
    }
    return all(values[0] is None or stated.get(key) in (None, *values) for key, values in allowed.items())


def _names_corpus(saved: SavedMaps, path: str) -> bool:
    name = prefix_of(Path(path).name)
    return saved.label.startswith(f"{name}_train") or Path(saved.description.get("dataset_path", "")).name == name


def _require_no_blend(saved: SavedMaps) -> None:
    """Refuses the maps of one corpus where those beside them show that it was blended with others."""
    for other in maps_at(Path(saved.stem).parent):
        if other.is_blend and saved.description in other.description.get("datasets", []):
            raise InputError(f"{saved.label} is one corpus of a blend: take the whole with corpus.maps={other.stem}")
        is_same_run = other.description.get("random_seed") == saved.description.get("random_seed")
        require(
            not (
                is_same_run
                and re.search(r"_train_[1-9]\d*_indexmap", other.label)
                and "_train_indexmap" not in saved.label
            ),
            f"{other.label} shows that GPT-NeoX blended several corpora, and it does not save a blend's order",
        )
