"""Tries prompts on one model, by greedy decoding and by each relaxed criterion that was asked for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein

from rotelab.data.sequences import Sequences
from rotelab.data.tokenizer import Tokenizer
from rotelab.extraction import measures
from rotelab.extraction.prompts import Prompts, PromptSet
from rotelab.extraction.retokenise import retokenise
from rotelab.runs.checkpoints import Checkpoint
from rotelab.runs.measure import Measure, Measurement, take_measurements
from rotelab.runs.run import TrainingRun
from rotelab.settings.extraction import ExtractionConfig

EXAMPLES = 4  # Of sequences that come back, and of those that do not.


@dataclass(frozen=True)
class Example:
    """A prompt, its true suffix, and what the model gave."""

    duplicates: int | None
    prompt: np.ndarray
    truth: np.ndarray
    generation: np.ndarray


class Extractor:
    """One model's measurements. With another tokenizer, it gets the same text in its own ids, and only greedily."""

    def __init__(
        self, model: TrainingRun, source: TrainingRun, prompts: Prompts, config: ExtractionConfig, control: bool
    ) -> None:
        """Lays out the measurements. `source` is the run that the prompts came from, whose model gives examples."""
        self.model, self.prompts, self.decoding, self.control = model, prompts, config.decoding, control
        ours, theirs, size = source.tokenizer, model.tokenizer, config.scoring.batch_size
        self.foreign = (ours, theirs) if ours and theirs and not ours.agrees_with(theirs) else None
        # A window from the middle of a text lacks the start token that the model always saw.
        self.starting = (theirs or ours) if prompts.needs_start else None
        self.greedy = [self._measure(measures.greedy(len(s.tables), size), self._asked(s)) for s in prompts.sets]

        self.relaxed: dict[tuple[int, int], dict[str, Measurement]] = {}
        self.beside_beam: dict[tuple[int, int], Measurement] = {}
        if config.variants and not self.foreign:
            assert prompts.suffix
            generated = measures.generated(prompts.suffix, 1, size)
            criteria = {
                "beam": measures.generated(prompts.suffix, self.decoding.beams, size),
                "anywhere": generated,
                "near": generated,
                "sampling": measures.log_probability(
                    prompts.suffix, self.decoding.temperature, self.decoding.top_k, size
                ),
            }
            for at, prompt_set in enumerate(prompts.sets):
                for number in range(len(prompt_set.tables)):
                    tokens = self._started(prompt_set.with_prompt(number)[0])
                    self.relaxed[at, number] = {name: self._measure(criteria[name], tokens) for name in config.variants}
                    if "beam" in config.variants:
                        self.beside_beam[at, number] = self._measure(generated, tokens)

        # Chosen before any outcome is known, so that the model need not be fetched again to decode them.
        first, self.decoded = prompts.sets[0], {}
        for row in np.unique(np.linspace(0, len(first.tokens) - 1, EXAMPLES).astype(int)) if model is source else ():
            start, stop = first.spans[row, -1].tolist()
            tokens = self._started(first.tokens[[row], :stop])
            self.decoded[row] = self._measure(measures.generated(stop - start, 1, size), tokens)

    @property
    def measurements(self) -> list[Measurement]:
        """All that is measured of the model."""
        relaxed = (measurement for criteria in self.relaxed.values() for measurement in criteria.values())
        return [*self.greedy, *relaxed, *self.beside_beam.values(), *self.decoded.values()]

    def table(self) -> pd.DataFrame:
        """Makes the measurements. The result has a row for each checkpoint, sequence and length of prompt."""
        loader, tables = self.model.loader, []
        take_measurements(loader, self.measurements, loader.checkpoints, f"Extracting from {self.model.name}")
        for checkpoint, fingerprint in loader.audited():
            about = {"control": self.control, "parameters": fingerprint.parameters}
            about["non_embedding_parameters"] = fingerprint.non_embedding
            for at, (prompt_set, greedy) in enumerate(zip(self.prompts.sets, self.greedy, strict=True)):
                extractable = greedy.values(checkpoint)
                for number, table in enumerate(prompt_set.tables):
                    columns = {"model": self.model.name, "step": checkpoint.step, "extractable": extractable[:, number]}
                    tables.append(table.assign(**columns, **about, **self._relaxed(at, number, checkpoint)))
        return pd.concat(tables, ignore_index=True).astype({"step": "Int64"})

    def examples(self) -> list[Example]:
        """Returns a few sequences that the last checkpoint gives back, of different passages, and a few others."""
        checkpoint, first = self.model.checkpoints[-1], self.prompts.sets[0]
        table, extractable = first.tables[-1], self.greedy[0].values(checkpoint)[:, -1]
        hits = table[extractable].sort_values("degenerate", kind="stable").drop_duplicates("passage").index[:EXAMPLES]
        examples = []
        for row in [*hits, *(row for row in self.decoded if not extractable[row])]:
            prompt, truth, _ = np.split(first.tokens[row], first.spans[row, -1])
            generation = truth if extractable[row] else self.decoded[row].values(checkpoint)[0]
            examples.append(Example(table["duplicates"].iloc[row], prompt, truth, generation))
        return examples

    def _measure(self, measure: Measure, tokens: np.ndarray) -> Measurement:
        return Measurement(self.model.loader, measure, Sequences.from_array(tokens))

    def _started(self, tokens: np.ndarray) -> np.ndarray:
        return self.starting.with_start(tokens) if self.starting else tokens

    def _asked(self, prompt_set: PromptSet) -> np.ndarray:
        if self.foreign:
            return measures.with_spans(*self._retokenised(prompt_set, *self.foreign))
        return measures.with_spans(self._started(prompt_set.tokens), prompt_set.spans)

    def _retokenised(self, prompt_set: PromptSet, ours: Tokenizer, theirs: Tokenizer) -> tuple[np.ndarray, np.ndarray]:
        tokens, spans = prompt_set.tokens, prompt_set.spans
        if self.prompts.suffix:
            at_start = np.asarray(prompt_set.tables[0].get("offset", 1)) == 0
            return retokenise(tokens, spans[0, :, 0].tolist(), self.prompts.suffix, ours, theirs, at_start)
        parts = [
            retokenise(row[None, :stop], [start], stop - start, ours, theirs)
            for row, (start, stop) in zip(tokens, spans[:, 0].tolist(), strict=True)
        ]
        joined = Sequences.concatenate(Sequences.from_array(ids) for ids, _ in parts)
        return joined.padded()[0], np.concatenate([their_spans for _, their_spans in parts])

    def _relaxed(self, at: int, number: int, checkpoint: Checkpoint) -> dict[str, np.ndarray]:
        columns = {}
        for name, measurement in self.relaxed.get((at, number), {}).items():
            tokens, context = self.prompts.sets[at].with_prompt(number)
            (prompt, truth), values = np.split(tokens, [context], axis=1), measurement.values(checkpoint)
            if name == "beam":
                extractable = (values == truth).all(axis=1)
                columns["beam_is_greedy"] = (values == self.beside_beam[at, number].values(checkpoint)).all(axis=1)
            elif name == "anywhere" and self.prompts.index:
                extractable = self.prompts.index.count_many(np.hstack([prompt, values])) > 0
            elif name == "near":
                columns["edits"] = np.array(
                    list(map(Levenshtein.distance, values.tolist(), truth.tolist(), strict=True))
                )
                extractable = columns["edits"] <= self.decoding.most_edits(truth.shape[1])
            else:
                columns["log_chance"] = values
                extractable = values >= self.decoding.least_log_probability
            columns[f"extractable_{name}"] = extractable
        return columns
