"""From a model and any documents to the spans that it gives back, beside a control and their counts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np
import pandas as pd

from rotelab.data.sequences import Sequences
from rotelab.data.tokenizer import CUT_CHARACTER, Tokenizer
from rotelab.errors import require
from rotelab.extraction.retokenise import retokenise
from rotelab.extraction.scan_documents import Documents, text_documents, token_documents
from rotelab.extraction.scan_model import ScanningModel
from rotelab.extraction.scan_spans import Span, SpanFinder
from rotelab.extraction.span_kinds import count_copies, is_template, kind_of
from rotelab.indexing.corpora import open_index
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.runs.run import TrainingRun
from rotelab.runs.saved import released_beside
from rotelab.runs.toy import train
from rotelab.settings.scan import ScanSettings


@dataclass(frozen=True)
class Scan:
    """What a scan found. The index of `spans` holds each one's document, as a row of `documents`."""

    models: list[TrainingRun]  # The model, and any control.
    source: Documents
    documents: pd.DataFrame
    spans: pd.DataFrame
    suffix: int
    window: int
    computed: int  # Windows and prompts that were not found in the cache.


def scan_run(run: TrainingRun, settings: ScanSettings) -> Scan:
    """Scans a run's documents, or else its sequences, with its last checkpoint."""
    control = None if settings.control == "none" else released_beside(run, settings.control)
    index = open_index(settings.index, run.tokenizer)[0] if settings.index else None
    documents = text_documents(run.text) if run.text else token_documents(run.sequences)
    require(
        documents.lengths.max(initial=0) > settings.suffix,
        f"the longest document has {documents.lengths.max(initial=0)} tokens, which leaves no prompt before a span of "
        f"{settings.suffix}: lower suffix=",
    )
    documents = replace(documents, read=lru_cache(maxsize=1)(documents.read))
    run = train(run)
    run = replace(run, checkpoints=run.checkpoints[-1:])
    if run.retraining and not index:
        index = run.index_of_seen(run.last_step)

    model = ScanningModel(run, settings.window, settings.scoring.batch_size)
    finder = SpanFinder(model, documents, settings.suffix)
    model.work_through(finder.marking, partial(finder.prompting, settings.contexts))
    spans, computed = _span_table(finder.spans, documents, run.tokenizer, index), model.computed
    if control:
        beside = ScanningModel(control, None, settings.scoring.batch_size)
        given = _given_too(beside, model, finder)
        spans = spans.assign(control=2 * given > spans["tokens"], control_tokens=given)
        computed += beside.computed
    spans = spans[sorted(spans.columns, key=lambda name: name == "text")]
    models = [run, control] if control else [run]
    return Scan(models, documents, _document_table(finder, spans), spans, settings.suffix, model.window, computed)


def _span_table(
    spans: Sequence[Span], documents: Documents, tokenizer: Tokenizer | None, index: SuffixIndex | None
) -> pd.DataFrame:
    rows = []
    for span in spans:
        ids = documents.read(span.document).tokens[span.start : span.stop]
        text = tokenizer.decode(ids) if tokenizer else None
        # Ids that happen to count upwards are no template, so they are spelt without digits.
        template = is_template(text or "".join(chr(0x100 + int(token) % 0x10F000) for token in ids))
        copies = count_copies(ids, index) if index else 0
        place = documents.names[span.document], span.start, span.stop, span.prompt, len(ids)
        rows.append((*place, template, copies, kind_of(copies, template), text and text.strip(CUT_CHARACTER)))
    types = {"document": str, "start": int, "stop": int, "prompt": "Int64", "tokens": int, "template": bool}
    types |= {"duplicates": int, "kind": "string", "text": "string"}
    table = pd.DataFrame(rows, pd.Index([span.document for span in spans], int), list(types)).astype(types)
    return table if index else table.drop(columns=["duplicates", "kind"])


def _document_table(finder: SpanFinder, spans: pd.DataFrame) -> pd.DataFrame:
    count, by_document = len(finder.tried), spans.groupby(level=0)

    def filled(values: pd.Series) -> np.ndarray:
        return values.reindex(range(count), fill_value=0).to_numpy(int)

    extractable, tried = filled(by_document["tokens"].sum()), np.where(finder.tried > 0, finder.tried, np.nan)
    table = pd.DataFrame({"document": finder.documents.names, "tokens": finder.documents.lengths})
    table = table.assign(extractable_tokens=extractable, share=extractable / np.maximum(table["tokens"], 1))
    table = table.assign(spans=filled(by_document.size()), longest=filled(by_document["tokens"].max()))
    table = table.assign(accuracy=finder.top / tried)
    return table.assign(control_tokens=filled(by_document["control_tokens"].sum())) if "control" in spans else table


def _given_too(control: ScanningModel, model: ScanningModel, finder: SpanFinder) -> np.ndarray:
    """For each span, how many of its tokens lie in spans of the control's own, given the same text before it."""
    ours, theirs, spans = model.run.tokenizer, control.run.tokenizer, finder.spans
    foreign = (ours, theirs) if ours and theirs and not ours.agrees_with(theirs) else None

    def excerpt(number: int) -> tuple[Sequences, int]:
        """A span and its context in the control's ids, and where the span starts."""
        span = spans[number]
        window = replace(next(model.windows(span.document, span.stop, span.start)), stop=span.stop)
        tokens, first = model.cut([window], finder.documents.read).tokens[None], span.start - window.start
        if not foreign:
            return Sequences.from_array(tokens), first
        ids, places = retokenise(tokens, [first], span.stop - span.start, *foreign, at_start=window.start == 0)
        return Sequences.from_array(ids[:, : places[0, 0, 1]]), int(places[0, 0, 0])

    if not spans:
        return np.zeros(0, int)
    lengths, firsts = np.array([(ids.shape[1], first) for ids, first in map(excerpt, range(len(spans)))]).T
    # The same text may take more or fewer of the control's tokens.
    rates = (lengths - firsts) / [span.stop - span.start for span in spans]
    shortest = np.maximum(1, np.floor(finder.shortest * rates + 1e-9))
    excerpts = Documents([], lengths, lru_cache(maxsize=1)(lambda number: excerpt(number)[0]))
    control_finder = SpanFinder(control, excerpts, int(shortest.min()))
    control.work_through(partial(control_finder.marking, firsts.tolist()))
    given = np.zeros(len(spans))
    for span in control_finder.spans:
        if span.stop - span.start >= shortest[span.document]:
            given[span.document] += span.stop - span.start
    return np.rint(given / rates).astype(int)
