"""Keeps the record of a training run, whichever framework drives it: its order, checkpoints and scores."""

import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pyarrow import parquet

from rotelab.data.examples import as_sequences, to_table
from rotelab.data.padding import special_ids
from rotelab.data.sequences import Sequences
from rotelab.data.shuffle import shuffled
from rotelab.errors import require, require_at_least
from rotelab.scoring.loading import quieten_transformers
from rotelab.storage.cache import atomic, write_json
from rotelab.training import layout, ranks
from rotelab.training.live import LiveScores
from rotelab.training.order_log import Record, append_record, cut_log, read_log

COLLATED = 64  # Examples that go through the collator at once.

Collate = Callable[[list[Any]], Any]  # From examples to a batch, as the model gets it.


class Recording:
    """One run's folder. Every rank makes the same calls, and only rank 0 writes anything but its own log."""

    def __init__(
        self,
        folder: str | Path,
        held_out: Any = None,
        every: int | None = None,
        save_every: int | None = None,
        sample: Any = 2000,
        outcomes: Sequence[Any] | None = None,
    ) -> None:
        require_at_least("every", every, 1)
        require_at_least("save_every", save_every, 1)
        self.folder = Path(folder).expanduser().absolute()
        self.held_out, self.sample, self.outcomes = held_out, sample, outcomes
        self.every, self.save_every = every, save_every
        self.live: LiveScores | None = None
        self._pending: list[Any] = []

    @property
    def follows_trainer(self) -> bool:
        """Whether it keeps a checkpoint whenever the trainer saves one."""
        return not (self.every or self.save_every)

    def begin(self, model: Any, step: int, dataset: Any, collate: Collate, tokenizer: Any = None) -> None:
        """Starts the record, or goes back to `step` in it. `dataset` and `collate` are those of training."""
        self.model, self.tokenizer, self.step, self._pending = model, tokenizer, step, []
        self._special = special_ids(model.config.to_dict())
        ranks.on_first(lambda: self._resume(step) if step else self._claim())
        require(
            (self.folder / layout.MARK).exists(),
            f"rank {ranks.rank()} does not see {self.folder}: all ranks must share the recorder's disk",
        )
        with _random_state_kept():
            if not step:
                ranks.on_first(lambda: self._write_start(dataset, collate))
            if self.every:
                self.live = LiveScores(self.folder, model, self.outcomes, step)
                if not step:
                    self.live.score(step)

    def add(self, batch: Any) -> None:
        """Notes a micro-batch: a mapping with `input_ids`, a tensor of ids, or a NumPy vector of sequence numbers."""
        self._pending.append(batch)

    def end_step(self, step: int, lr: float, loss: float = np.nan, *, skipped: bool = False) -> None:
        """Files the noted micro-batches under this optimizer step. One that was `skipped` consumed nothing."""
        require(self._pending, f"the recorder saw no batch in step {step}: the model's own forward must be called")
        require(
            step == self.step + 1, f"the recorder follows one optimizer, but step {self.step} was followed by {step}"
        )
        batches, self._pending, self.step = self._pending, [], step
        if isinstance(batches[0], np.ndarray) and batches[0].ndim == 1:
            consumed: Any = np.concatenate(batches)
        else:
            consumed = Sequences.concatenate(map(self._sequences_in, batches))
            consumed = consumed.take(np.flatnonzero(consumed.target_counts * (not skipped)))
        append_record(self.folder / layout.LOG, ranks.rank(), Record(step, ranks.count(), lr, loss, consumed))
        if self.live:
            self.live.note(consumed)
        if self.every and step % self.every == 0:
            self._score()
        if self.save_every and step % self.save_every == 0:
            self.save()

    def save(self) -> None:
        """Keeps the model's weights as the checkpoint of the current step."""
        path = self.folder / layout.CHECKPOINTS / f"step{self.step}"
        if not ranks.rank() and not path.exists():
            with atomic(path) as draft, quieten_transformers():
                self.model.save_pretrained(draft)
                if self.tokenizer is not None:
                    self.tokenizer.save_pretrained(draft)

    def save_last(self) -> None:
        """Keeps, and perhaps scores, the weights that training ended with."""
        self._score()
        self.save()

    def finish(self) -> None:
        """Writes the log out as tables."""
        ranks.wait()
        ranks.on_first(lambda: _write_tables(self.folder))

    def _score(self) -> None:
        if self.live:
            with _random_state_kept():
                self.live.score(self.step)

    def _sequences_in(self, batch: Any) -> Sequences:
        return as_sequences(batch, special=self._special)

    def _claim(self) -> None:
        """Takes a folder only if nothing in it would be lost."""
        if (self.folder / layout.MARK).exists():
            require(
                not len(read_log(self.folder / layout.LOG).history),
                f"{self.folder} already holds a recording: resume from a checkpoint, or choose another folder",
            )
            for name in layout.RECORDED:
                _remove(self.folder / name)
        taken = [name for name in layout.RECORDED if (self.folder / name).exists()]
        require(not taken, f"{self.folder} holds {', '.join(taken)}, which could be overwritten: choose another folder")
        write_json(self.folder / layout.MARK, {"format": layout.FORMAT})
        (self.folder / layout.LOG).mkdir()

    def _resume(self, step: int) -> None:
        """Drops what was recorded after `step`, which training is about to do again."""
        logged = len(read_log(self.folder / layout.LOG).history) if (self.folder / layout.MARK).exists() else 0
        require(
            logged >= step,
            f"training resumes at step {step:,}, but {self.folder} has recorded {logged:,} steps. The recorder must be "
            "there from the first step, with the same folder",
        )
        cut_log(self.folder / layout.LOG, step)
        for path in (*self.folder.glob(f"{layout.CHECKPOINTS}/step*"), *self.folder.glob(f"{layout.SCORES}/step*")):
            if int(path.stem.removeprefix("step")) > step:
                _remove(path)
        for name in (layout.ORDER, layout.HISTORY, layout.SEQUENCES):
            _remove(self.folder / name)

    def _write_start(self, dataset: Any, collate: Collate) -> None:
        scored = []
        if self.every:
            given = not isinstance(self.sample, int)
            require(
                given or _is_indexed(dataset),
                "with every=, the sample is drawn from the training set, which here cannot be indexed. Give sample= "
                "some of its examples, chosen at random",
            )
            examples = self.sample if given else [dataset[at] for at in _drawn(len(dataset), self.sample).tolist()]
            scored.append(self._collated(examples, dataset, collate))
        if self.held_out is not None:
            held_out = self._collated(self.held_out, dataset, collate)
            _write_sequences(held_out, self.folder / layout.HELD_OUT)
            most = self.sample if isinstance(self.sample, int) else len(held_out)
            scored.append(held_out.take(_drawn(len(held_out), most)))
        if self.every:
            _write_sequences(Sequences.concatenate(scored), self.folder / layout.SAMPLE)
        self.save()

    def _collated(self, examples: Any, dataset: Any, collate: Collate) -> Sequences:
        """Prepares examples exactly as training does, so that they differ from trained ones in nothing else."""
        listed = [examples[at] for at in range(len(examples))] if _is_indexed(examples) else list(examples)
        require(listed, "the held-out set or the sample is empty")
        if columns := getattr(dataset, "column_names", None):
            # TRL can leave the held-out examples unpacked.
            columns = [name for name in columns if name != "seq_lengths" or name in listed[0]]
            absent = [name for name in columns if name not in listed[0]] if hasattr(listed[0], "keys") else columns
            require(
                not absent,
                f"the held-out examples lack {', '.join(absent)}, which the training set has. Prepare both alike. "
                "With TRL, give them as eval_dataset, and then give the recorder trainer.eval_dataset",
            )
            listed = [{name: example[name] for name in columns} for example in listed]
        batches = (collate(listed[start : start + COLLATED]) for start in range(0, len(listed), COLLATED))
        sequences = Sequences.concatenate(map(self._sequences_in, batches))
        return sequences.take(np.flatnonzero(sequences.target_counts))


def _write_tables(folder: Path) -> None:
    log = read_log(folder / layout.LOG)
    for name, table in ((layout.ORDER, log.order), (layout.HISTORY, log.history)):
        with atomic(folder / name) as draft:
            table.to_parquet(draft)
    if log.sequences is not None:
        _write_sequences(log.sequences, folder / layout.SEQUENCES)


def _is_indexed(examples: Any) -> bool:
    return hasattr(examples, "__len__") and not isinstance(examples, torch.utils.data.IterableDataset)


def _drawn(count: int, size: int) -> np.ndarray:
    return np.sort(shuffled(np.arange(count), 0, "recorded sample")[:size])


def _write_sequences(sequences: Sequences, path: Path) -> None:
    with atomic(path) as draft:
        parquet.write_table(to_table(sequences), draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """A collator, a data set or a plug-in may draw random numbers, which training must not notice."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
