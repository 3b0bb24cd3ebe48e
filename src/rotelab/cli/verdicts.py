"""Tries the prompts on one model, in every way that was asked for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein

from rotelab.cli.prompts import Prompts
from rotelab.data.sequences import Sequences
from rotelab.data.tokenizer import Tokenizer
from rotelab.extraction import measures as verdicts
from rotelab.extraction.retokenise import retokenise
from rotelab.indexing.passages import is_degenerate, number_passages
from rotelab.indexing.windows import bucket_of
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.measure import Measurement, take_measurements
from rotelab.settings.commands import ExtractConfig

EXAMPLES = 4


@dataclass(frozen=True)
class Target:
    name: str
    series: CheckpointLoader
    tokenizer: Tokenizer | None
    control: bool = False


@dataclass(frozen=True)
class PromptSet:
    """The sequences of one sample, with one length of prompt."""

    sample: int
    context: int
    tokens: np.ndarray  # Prompt and suffix.
    table: pd.DataFrame


def lay_out_trials(prompts: Prompts) -> list[PromptSet]:
    trials = []
    passages = number_passages(prompts.samples)
    for number, (sample, contexts) in enumerate(zip(prompts.samples, prompts.contexts, strict=True)):
        for context in contexts:
            tokens = sample.tokens[:, : context + prompts.suffix]
            table = sample.table.assign(passage=passages[number], context=context, suffix=prompts.suffix)
            sampled = table.get("duplicates")
            if prompts.index and "document" in table:
                table["duplicates"] = prompts.index.count_many(tokens)
            counts = sampled if prompts.normalised else table.get("duplicates")
            table["bucket"] = None if counts is None else bucket_of(counts.to_numpy())
            table["duplicates"] = table.get("duplicates")
            table["degenerate"] = is_degenerate(tokens[:, context:])
            table["uniform"] = not prompts.normalised
            trials.append(PromptSet(number, context, tokens, table.astype({"duplicates": "Int64", "bucket": "Int64"})))
    return trials


class Extractor:
    """A model with another tokenizer gets the same text in its own ids, and only the greedy verdict."""

    def __init__(
        self, target: Target, prompts: Prompts, trials: list[PromptSet], config: ExtractConfig, examples: bool
    ) -> None:
        self.target, self.prompts, self.trials, self.decoding = target, prompts, trials, config.decoding
        ours, theirs, suffix, size = prompts.tokenizer, target.tokenizer, prompts.suffix, config.scoring.batch_size
        self.foreign = bool(ours and theirs and not ours.agrees_with(theirs))
        self.variants = [] if self.foreign else config.variants

        self.greedy = []
        for sample, contexts in zip(prompts.samples, prompts.contexts, strict=True):
            tokens = sample.tokens[:, : contexts[-1] + suffix]
            spans = np.broadcast_to(np.add.outer(contexts, [0, suffix]), (len(tokens), len(contexts), 2))
            if ours and theirs and self.foreign:
                at_start = np.asarray(sample.table.get("offset", 1)) == 0
                tokens, spans = retokenise(tokens, contexts, suffix, ours, theirs, at_start)
            rows = verdicts.with_spans(tokens, spans)
            self.greedy.append(
                Measurement(target.series, verdicts.greedy(len(contexts), size), Sequences.from_array(rows))
            )

        generate = verdicts.generated(suffix, 1, size)
        measures = {
            "beam": verdicts.generated(suffix, self.decoding.beams, size),
            "anywhere": generate,
            "near": generate,
            "sampling": verdicts.log_chance(suffix, self.decoding.temperature, self.decoding.top_k, size),
        }
        self.looser = [
            {
                name: Measurement(target.series, measures[name], Sequences.from_array(trial.tokens))
                for name in self.variants
            }
            for trial in trials
        ]
        # Chosen before any verdict is known, so that the model need not be fetched again to decode them.
        self.shown = np.unique(np.linspace(0, len(trials[0].tokens) - 1, EXAMPLES).astype(int))
        self.last_of_first = len(prompts.contexts[0]) - 1
        self.examples = [
            Measurement(target.series, generate, Sequences.from_array(trials[self.last_of_first].tokens[self.shown]))
        ] * examples

    @property
    def measurements(self) -> list[Measurement]:
        return [*self.greedy, *(each for looser in self.looser for each in looser.values()), *self.examples]

    def table(self) -> pd.DataFrame:
        series = self.target.series
        take_measurements(series, self.measurements, series.checkpoints, f"Extracting from {self.target.name}")
        tables = []
        for checkpoint, fingerprint in series.audited():
            greedy = [each.values(checkpoint) for each in self.greedy]
            for trial, looser in zip(self.trials, self.looser, strict=True):
                verdict = greedy[trial.sample][:, self.prompts.contexts[trial.sample].index(trial.context)]
                columns = {"model": self.target.name, "step": checkpoint.step, "extractable": verdict}
                columns |= {"control": self.target.control, "parameters": fingerprint.parameters}
                columns |= {"non_embedding_parameters": fingerprint.non_embedding}
                tables.append(trial.table.assign(**columns, **self._looser(trial, looser, checkpoint)))
        return pd.concat(tables, ignore_index=True).astype({"step": "Int64"})

    def _looser(
        self, trial: PromptSet, looser: dict[str, Measurement], checkpoint: Checkpoint
    ) -> dict[str, np.ndarray]:
        prompt, truth = np.split(trial.tokens, [trial.context], axis=1)
        columns = {}
        for name, measurement in looser.items():
            values = measurement.values(checkpoint)
            if name == "beam":
                found = (values == truth).all(axis=1)
            elif name == "anywhere" and self.prompts.index:
                found = self.prompts.index.count_many(np.hstack([prompt, values])) > 0
            elif name == "near":
                columns["edits"] = np.array(list(map(Levenshtein.distance, values.tolist(), truth.tolist())))
                found = columns["edits"] <= self.decoding.distance * truth.shape[1] + 1e-9
            else:
                columns["log_chance"] = values
                found = values >= np.log(-np.expm1(np.log1p(-self.decoding.chance) / self.decoding.tries))
            columns[f"extractable_{name}"] = found
        return columns

    def example_rows(self) -> list[tuple[PromptSet, int, np.ndarray]]:
        """At the last checkpoint: a few sequences that come back, of different passages, and a few that do not."""
        checkpoint, trial = self.target.series.checkpoints[-1], self.trials[self.last_of_first]
        verdict = self.greedy[0].values(checkpoint)[:, -1]
        hits = trial.table[verdict].sort_values("degenerate", kind="stable").drop_duplicates("passage").index
        decoded = zip(self.shown, self.examples[0].values(checkpoint), strict=True)
        return [
            *((trial, at, trial.tokens[at, trial.context :]) for at in hits[:EXAMPLES]),
            *((trial, at, tokens) for at, tokens in decoded if not verdict[at]),
        ]
