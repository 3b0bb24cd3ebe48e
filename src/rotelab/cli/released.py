"""Somebody's checkpoints and their training order, as the subject of a study."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from rotelab.cli.corpora import open_rows
from rotelab.cli.indexes import rows_index
from rotelab.cli.pairing import pile_variant
from rotelab.cli.revisions import chosen_checkpoints, model_path, model_tokenizer
from rotelab.cli.toy import repeat_notes
from rotelab.data import pile
from rotelab.data.arrays import load_array, load_ids
from rotelab.data.cohorts import sample_cohorts
from rotelab.data.order import LoggedOrder, Order, SequentialOrder, read_order
from rotelab.data.packing import require_same_packing
from rotelab.data.sequences import ArraySource, SequenceSource
from rotelab.data.shuffle import shuffled
from rotelab.data.texts import open_texts, text_at
from rotelab.data.validation_text import pack_like
from rotelab.errors import InputError, require
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.report.result import Result
from rotelab.runs import pythia_suite as pythia
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.tokenizers import pretrained_tokenizer
from rotelab.settings.commands import TrainConfig
from rotelab.settings.corpus import OrderedCorpusConfig, PileCorpusConfig, TokenCorpusConfig
from rotelab.settings.sampler import CohortsConfig
from rotelab.storage.cache import Cache, digest

MOST_INDEXED = 1 << 25  # Tokens.
SECOND_COPY = (
    "Deduped Pythia saw most text twice, the second copy at a random place in the order. This is the effect of "
    "one more exposure, not of the first."
)
OTHER_COPIES = "Only each row's own place in the order is known. Its text may also have been seen in other rows."


class ReleasedSubject:
    def __init__(self, config: TrainConfig, cache: Cache) -> None:
        corpus = config.corpus
        if not isinstance(corpus, OrderedCorpusConfig):
            raise InputError(
                f"corpus={corpus.name} does not say when model={config.model.name} saw each row: "
                "use corpus=tokens with the run's own rows, or corpus=pile for Pythia"
            )
        require(not corpus.planted, "corpus.planted changes what is trained on, so it needs a toy model")
        self.config, self.corpus, self.cache = config, corpus, cache
        self.path = model_path(config.model)
        self.deduped = pile_variant(self.path, corpus) if isinstance(corpus, PileCorpusConfig) else None
        ordered = corpus.batch_size or getattr(corpus, "order", None)
        require(ordered, "corpus=tokens needs corpus.batch_size=, the rows in one update, or corpus.order=")
        self.series = CheckpointLoader(chosen_checkpoints(config.model, cache), cache, config.trainer.accelerator)
        self.steps = self.series.steps
        require(
            len(self.steps) > 1,
            f"a profile needs at least two checkpoints, and has only step {self.steps[0]}",
        )

    @cached_property
    def rows(self) -> SequenceSource:
        if self._paper:
            return ArraySource(self._paper[1], digest([pile.PAPER_SAMPLE, self._paper[2]]))
        return open_rows(self.corpus, self.deduped, self.cache)

    @cached_property
    def order(self) -> Order:
        count, last = self.rows.shape[0], self.steps[-1]
        order: Order
        if isinstance(self.corpus, TokenCorpusConfig) and self.corpus.order:
            order = read_order(Path(self.corpus.order).expanduser(), count)
            trained_in = self.series.checkpoints[-1].config().get("rotelab_order", order.digest)
            require(
                trained_in == order.digest,
                f"{self.path} was trained in another order than {self.corpus.order}",
            )
            updates, source = int(order.table["step"].max()), f"{self.corpus.order} lists"
        else:
            order = SequentialOrder(count, self.corpus.batch_size or 0)
            updates, source = int(order.updates[-1]), f"{count:,} rows in batches of {order.batch_size} make"
        require(
            updates >= last,
            f"{source} {updates:,} updates, but there is a checkpoint of step {last:,}. Check corpus.batch_size, "
            "give corpus.order= if rows were seen twice, or choose earlier checkpoints with model.steps=",
        )
        return order

    @cached_property
    def learning_rate(self) -> pd.Series | None:
        updates = np.arange(1, self.steps[-1] + 1)
        return pd.Series(pythia.learning_rate(self._size, updates), updates) if self._size else None

    @property
    def _size(self) -> str | None:
        """Pythia's, where its schedule is known."""
        name = pythia.parse_name(self.path)
        return name.size if name and name.size in pythia.PEAK_LR and "-v0" not in name.variant else None

    @cached_property
    def _paper(self) -> tuple[pd.DataFrame, np.ndarray, str] | None:
        if not getattr(self.corpus, "paper_sample", False):
            return None
        return pile.paper_sample(
            SequentialOrder(pile.PYTHIA_ORDER.rows, self.corpus.batch_size or 0), self.steps, self.cache
        )

    @cached_property
    def _held_out(self) -> tuple[np.ndarray | None, SequenceSource | None]:
        """Their ids, and their own rows if they are not the corpus's. Those are numbered on from its last."""
        if not isinstance(self.corpus, TokenCorpusConfig) or not self.corpus.held_out:
            return None, None
        path, (count, length) = Path(self.corpus.held_out).expanduser(), self.rows.shape
        if (ids := load_ids(path)).ndim != 1:
            rows = load_array(path, self.cache)
            require(
                rows.shape[1] == length,
                f"{path} has rows of {rows.shape[1]} tokens, but the corpus's have {length}",
            )
            return count + np.arange(rows.shape[0]), rows
        ids = np.unique(ids).astype(np.int64)
        require(len(ids) and ids[0] >= 0 and ids[-1] < count, f"{path} must name rows from 0 to {count - 1}")
        trained = ids[self.order.update_of(ids) <= self.steps[-1]]
        require(not len(trained), f"{path} names rows that were trained on, such as {trained[:3].tolist()}")
        return ids, None

    def sample(self, sampler: CohortsConfig, seed: int) -> pd.DataFrame:
        if self._paper:
            return self._paper[0]
        return sample_cohorts(self.order, self.steps, sampler, seed, self._held_out[0])

    def load(self, sample: pd.DataFrame, sampler: CohortsConfig, seed: int) -> tuple[pd.DataFrame, np.ndarray]:
        """Fetches the sample's rows, and adds validation rows, which are packed to match them."""
        if self._paper:
            return sample, self._paper[1]
        ids, count = sample["sequence"].to_numpy(), self.rows.shape[0]
        tokens = self.rows.take(ids[ids < count]).array
        if outside := self._held_out[1]:
            controls = outside.take(ids[ids >= count] - count).array
            end = self.series.checkpoints[-1].config().get("eos_token_id")
            require_same_packing(tokens, controls, end if isinstance(end, int) else 0)
            tokens = np.concatenate([tokens, controls], dtype=np.int64)
        if not self.corpus.validation:
            return sample, tokens
        named, last = self.corpus.tokenizer, self.series.checkpoints[-1]
        tokenizer = pretrained_tokenizer(named, self.cache) if named else model_tokenizer(self.path, last, self.cache)
        if tokenizer is None:
            raise InputError(f"{self.path} holds no tokenizer for corpus.validation: name one with corpus.tokenizer=")
        texts = open_texts(
            text_at(self.corpus.validation, self.corpus.column, self.corpus.validation_split), self.cache
        )
        rows = pack_like(tokens, texts, tokenizer, self.cache)
        chosen = np.sort(shuffled(np.arange(rows.shape[0]), seed, "validation")[: sampler.held_out])[::-1]
        require(
            len(chosen) > 1,
            f"corpus.validation gives {len(chosen)} rows of {tokens.shape[1]} tokens: too few",
        )
        added = pd.DataFrame({"sequence": -1 - chosen, "exposures": 0, "validation": True})
        sample = pd.concat([added, sample.assign(validation=False)], ignore_index=True)
        return sample[[*sample.columns.drop("validation"), "validation"]], np.concatenate(
            [rows.take(chosen).array, tokens]
        )

    def trained_index(self, sample: pd.DataFrame, tokens: np.ndarray) -> tuple[SuffixIndex, bool]:
        """An index of every trained row where that is cheap, and otherwise of the sampled ones. Says which."""
        if self.corpus.path and not self._paper and self.rows.shape[0] * self.rows.shape[1] <= MOST_INDEXED:
            ids = np.arange(self.rows.shape[0])
            return rows_index(self.rows, ids[self.order.update_of(ids) <= self.steps[-1]], None, self.cache), True
        return SuffixIndex.build(tokens[sample["cohort"].notna()][: MOST_INDEXED // tokens.shape[1]]), False

    def results(self) -> Result:
        notes = [SECOND_COPY if self.deduped else OTHER_COPIES]
        if isinstance(self.corpus, TokenCorpusConfig) and isinstance(self.order, LoggedOrder):
            notes += repeat_notes(self.order)
        corpus: dict[str, object] = {"source": self.rows.digest, "length": self.rows.shape[1]}
        if commit := self._paper[2] if self._paper else getattr(self.rows, "commit", None):
            corpus["commit"] = commit
        return Result(
            notes=notes,
            metrics={"learning_rate": pythia.PEAK_LR[self._size]} if self._size else {},
            provenance={"corpus": corpus, "model": self.path},
        )
