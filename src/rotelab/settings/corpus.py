"""The `corpus` group: where sequences of tokens, and perhaps their training order, come from."""

from dataclasses import dataclass, field
from typing import Any

from rotelab.errors import require, require_at_least, require_choice
from rotelab.settings.trainer import MAX_EXPOSURES
from rotelab.settings.unused import refuse_unused

BYTE_ALPHABET = 257  # Every byte, and the end-of-document token.
MAX_VOCABULARY = 1 << 20


@dataclass
class CorpusConfig:
    """What every option of the group has."""

    name: str = "???"
    path: str | None = None
    tokenizer: str | None = None
    """A Hub id or a folder. None: the model's own, or for a toy on text a byte-level BPE trained on the corpus."""
    planted: int = 0
    """Passages, each three quarters of a sequence, to write into a toy's: this many for each of `copies`."""
    copies: list[int] = field(default_factory=lambda: [1, 2, 4, 8, 16, 32, 64, 128, 256])

    def __post_init__(self) -> None:
        require_at_least("corpus.planted", self.planted, 0)
        require_at_least("each of corpus.copies", min(self.copies, default=0), 1)
        require(self.planted * sum(self.copies) <= MAX_EXPOSURES, f"corpus.planted is past {MAX_EXPOSURES:,} sequences")

    @property
    def planted_copies(self) -> list[int]:
        """The copies of each passage to plant."""
        return self.copies * self.planted


@dataclass
class TextCorpusConfig(CorpusConfig):
    """stdlib; files (`path` is a file, folder or glob); or hf (`path` is a data set on the Hub)."""

    column: str = "text"
    """The column that holds the text, in anything but a .txt file."""
    max_documents: int | None = None
    """Read only the first so many."""
    vocabulary: int = 1024
    """Size of the trained BPE."""
    length: int = 64
    """Tokens in a sequence."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path or self.name == "stdlib", f"corpus={self.name} needs corpus.path=")
        require(not (self.path and self.name == "stdlib"), "corpus.path needs corpus=files, hf or tokens")
        require_at_least("corpus.max_documents", self.max_documents, 1)
        require_at_least("corpus.vocabulary", self.vocabulary, BYTE_ALPHABET)
        require(self.vocabulary <= MAX_VOCABULARY, f"corpus.vocabulary is past the limit of {MAX_VOCABULARY:,}")
        require_at_least("corpus.length", self.length, 2)
        if self.tokenizer:
            refuse_unused("corpus", self, ["vocabulary"], "corpus.tokenizer has its own")


@dataclass
class HubCorpusConfig(TextCorpusConfig):
    """Text from a data set on the Hub, or from a local copy of one."""

    subset: str | None = None
    split: str = "train"
    revision: str | None = None


@dataclass
class OrderedCorpusConfig(CorpusConfig):
    """Sequences that are already tokens."""

    batch_size: int | None = None
    """Sequences in one optimizer step, where the file is in training order."""
    validation: str | None = None
    """Text from outside the training data: files, or a data set on the Hub. It gives a second estimate."""
    validation_split: str | None = None
    """None: the data set's only split, or else the one named validation."""
    column: str = "text"
    """The column that holds the validation text."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("corpus.batch_size", self.batch_size, 1)


@dataclass
class TokenCorpusConfig(OrderedCorpusConfig):
    """`path` is a .npy, bare ids, a Megatron pair, or Parquet, JSONL or a saved data set with `input_ids`."""

    order: str | None = None
    """A table with the columns step and sequence, or sequential if the file is in training order."""
    held_out: str | None = None
    """Never-trained sequences, or a .npy of their numbers, in place of those that training left over."""
    dtype: str | None = None
    """The type of bare ids, such as uint16."""
    length: int | None = None
    """Cuts a stream of ids, or Megatron's documents, into sequences of this many tokens."""
    padding: Any = "auto"
    """For sequences without a mask: the id that pads them, none, or auto to go by the model's config."""
    keep_end: bool = False
    """With an id in `padding`: the first of a closing run is the sequence's real end token."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("corpus.length", self.length, 2)


@dataclass
class PileCorpusConfig(OrderedCorpusConfig):
    """Pythia's pre-shuffled Pile. `path` is a folder with its shards. None: read sequences from the Hub."""

    batch_size: int | None = 1024
    deduped: bool | None = None
    """None: whichever the model was trained on."""
    paper_sample: bool = False
    """Take Lesci et al.'s published sequences, validation ones included, and draw no sample."""
    never_trained: bool | None = None
    """Take controls from the end of the standard Pile's order, which training never reached. None: with model.seed."""


@dataclass
class PretrainingCorpusConfig(OrderedCorpusConfig):
    """A corpus whose order is rebuilt by its trainer's rule. A sequence's number is its position in that order."""

    seed: int | None = None
    """The trainer's seed for its data."""
    length: int | None = None
    """The trainer's own sequence length."""
    flavor: str | None = None
    """Which trainer it was."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("corpus.length", self.length, 2)
        require(0 <= (self.seed or 0) < 1 << 32, f"corpus.seed must be from 0 to 2^32 - 1, not {self.seed}")


@dataclass
class MegatronCorpusConfig(PretrainingCorpusConfig):
    """A Megatron-LM or GPT-NeoX run. `path` is the prefix of its .bin and .idx: local, a URL, or hf://datasets/..."""

    samples: int | None = None
    """The sequences that training asked for: its optimizer steps times `batch_size`."""
    split: Any = None
    """The trainer's shares of documents for training, validation and test, as in [969,30,1]. None: all train."""
    maps: str | None = None
    """A folder of the index maps that training saved, or the start of their names."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.path or self.maps, "corpus=megatron needs corpus.path=, the prefix of the .bin and .idx files")
        require(self.batch_size, "corpus=megatron needs corpus.batch_size=, the sequences in one optimizer step")
        require_at_least("corpus.samples", self.samples, self.batch_size or 0)
        require_choice("corpus.flavor", self.flavor or "megatron", ("megatron", "neox"))


@dataclass
class OlmoCorpusConfig(PretrainingCorpusConfig):
    """An OLMo run. `path` is a folder or URL that holds the listed files, in place of their own server."""

    config: str | None = None
    """The run's own YAML or config.json. It gives the keys that are not set."""
    paths: Any = None
    """The token files in the trainer's order: a list, or a file with a path or `label,path` on each line."""
    dtype: str | None = None
    """The type of their ids. None: the config's, or else uint32."""
    group: int | None = None
    """OLMo-core's max_target_sequence_length over `length`: the neighbouring sequences that it shuffles as one."""
    instance_filter: bool | None = None
    """Whether training silenced sequences in which 1 to 13 tokens repeat 32 times running."""
    epoch_steps: int | None = None
    """The optimizer steps in an epoch, from the run's log. The files' sizes must give the same."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.config or self.paths, "corpus=olmo needs corpus.config=, the run's own file, or corpus.paths=")
        require_choice("corpus.flavor", self.flavor or "olmo", ("olmo", "olmo-core"))
        require_at_least("corpus.group", self.group, 1)
