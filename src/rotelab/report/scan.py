"""Describes a scan: how much came back, from which documents, and the text itself."""

import numpy as np
import pandas as pd

from rotelab.extraction.scan import Scan
from rotelab.report.key_figures import KeyFigure
from rotelab.report.passages import GAP, MOST_TOKENS, Passage, Piece, marked_pieces
from rotelab.report.result import Exhibit, Result
from rotelab.report.runs import describe_checkpoints
from rotelab.report.wording import format_count, format_range

NAMED = 3  # Documents in the findings.
SHOWN_SPANS = 3  # Of each document.
SHOWN_PROMPT, SHOWN_AFTER = 64, 12  # Tokens around a span.
LONGEST_NAME = 200


def describe_scan(scan: Scan, shown: int) -> Result:
    """Puts a scan into findings, tables and metrics, with the `shown` top documents on the page."""
    run, documents, spans = scan.models[0], scan.documents, scan.spans
    ranked = documents[documents["spans"] > 0].sort_values(["share", "extractable_tokens"], ascending=False)
    ranked = ranked.assign(document=ranked["document"].str[-LONGEST_NAME:])
    tokens, extractable = int(documents["tokens"].sum()), int(documents["extractable_tokens"].sum())
    metrics = {"documents": len(documents), "tokens": tokens, "extractable_tokens": extractable, "spans": len(spans)}
    metrics |= {"documents_with_spans": len(ranked), "work/rows_tried": scan.computed}
    model = run.name if run.last_step is None else f"At step {run.last_step:,}, {run.name}"
    headline = (
        f"{model} gives back {extractable:,} of {tokens:,} tokens ({extractable / tokens:.1%}) word for word, in "
        f"{format_count(len(spans), 'span')} of at least {scan.suffix} tokens, from {len(ranked):,} of "
        f"{format_count(len(documents), 'document')}."
    )
    verdict, notes = [_control(scan)] if len(spans) else [], []
    if longer := int((documents["tokens"] > scan.window).sum()):
        notes.append(
            f"{format_count(longer, 'document')} did not fit in one window of {scan.window:,} tokens. Past the first "
            f"window, each token was predicted from at least the {scan.window - scan.window // 2:,} before it."
        )
    checkpoints = {model.name: describe_checkpoints(model.loader.audited()) for model in scan.models}
    models = {name: described.provenance.get("checkpoints") for name, described in checkpoints.items()}
    return Result(
        findings=[headline, *(_findings(scan, ranked) if len(spans) else []), *verdict],
        verdict=verdict,
        key_figures=_key_figures(scan, ranked),
        notes=notes,
        minor_notes=list(notes),
        exhibits=_exhibits(scan, ranked.head(shown)) if len(spans) and shown else [],
        tables={"documents": documents, "spans": spans.reset_index(drop=True)},
        metrics=checkpoints[run.name].metrics | metrics | {"share": extractable / tokens},
        provenance=run.provenance | {"models": models, "window": scan.window},
        quoting=["spans"],
    )


def _control(scan: Scan) -> str:
    """Says how much of what came back can be put down to memorisation."""
    spans = scan.spans
    if "control" not in spans:
        return (
            "There is no control, so not every span need be memorised: a model can also copy its prompt or follow a "
            "template. Name a model that never saw these documents with control= to mark such spans."
        )
    return (
        f"The control, {scan.models[1].name}, also gives {spans['control_tokens'].sum():,} of the tokens that come "
        f"back, which marks {format_count(spans['control'].sum(), 'span')}. What a model gives without having seen it "
        "shows no memorisation."
    )


def _key_figures(scan: Scan, ranked: pd.DataFrame) -> list[KeyFigure]:
    """Returns counts, which have no intervals: every token of every document was tried."""
    tokens, extractable = scan.documents[["tokens", "extractable_tokens"]].sum()
    figures = [
        KeyFigure(
            "Given back word for word", f"{extractable / tokens:.1%}", spread=f"{extractable:,} of {tokens:,} tokens"
        ),
        KeyFigure("Documents with a span", f"{len(ranked):,}", f"of {len(scan.documents):,}"),
        KeyFigure("Spans", f"{len(scan.spans):,}", meaning=f"each of {scan.suffix} tokens or more"),
    ]
    if len(ranked) and len(scan.documents) > 1:
        top = ranked.iloc[0]
        figures.append(KeyFigure("Largest share of one document", f"{top['share']:.1%}", spread=top["document"]))
    return figures


def _findings(scan: Scan, ranked: pd.DataFrame) -> list[str]:
    spans, prompts = scan.spans, scan.spans["prompt"].dropna().to_numpy(int)
    named = ", ".join(f"{row.document} ({row.share:.1%})" for row in ranked.head(NAMED).itertuples())
    findings = [f"The largest shares come back from {named}. The longest span has {spans['tokens'].max():,} tokens."]
    if len(prompts):
        findings.append(
            f"Prompts of {format_range(prompts.min(), prompts.max(), ',.0f')} tokens bring out {len(prompts):,} of "
            f"these spans. The median prompt has {np.quantile(prompts, 0.5, method='lower'):,}."
        )
    if "kind" in spans:
        kinds = spans["kind"].fillna("not in the training data").value_counts()
        findings.append(f"Spans by kind: {', '.join(f'{count:,} {kind}' for kind, count in kinds.items())}.")
    return findings


def _exhibits(scan: Scan, top: pd.DataFrame) -> list[Exhibit]:
    table = top.assign(share=top["share"].map("{:.1%}".format), accuracy=top["accuracy"].map("{:.1%}".format))
    caption = "By the share of their tokens that lie in spans. Accuracy is the share that are the top prediction."
    marks = "A span is orange, and its prompt is underlined."
    if "control" in scan.spans:
        marks += " A span that the control mostly gives too is blue."
    passages = []
    for number, name in top["document"].items():
        spans = scan.spans[scan.spans.index == number]
        for span in spans.nlargest(SHOWN_SPANS, "tokens").sort_values("start").to_dict("records"):
            facts = [f"tokens {span['start']:,} to {span['stop']:,}"]
            facts.append("no prompt found" if pd.isna(span["prompt"]) else f"prompt of {span['prompt']:,}")
            if pd.notna(span.get("kind")):
                facts.append(span["kind"])
            elif span["template"]:
                facts.append("a template, which needs no memory")
            passages.append(Passage(f"{name}: {', '.join(facts)}", _pieces(scan, span, number)))
    return [
        Exhibit("documents", "Top documents", caption, table=table),
        Exhibit("spans", "What comes back", f"Up to {SHOWN_SPANS} spans of each. {marks}", passages=tuple(passages)),
    ]


def _pieces(scan: Scan, span: dict, document: int) -> tuple[Piece, ...]:
    ids, start, stop = scan.source.read(document).tokens, span["start"], span["stop"]
    prompt = 0 if pd.isna(span["prompt"]) else span["prompt"]
    first = max(0, start - min(SHOWN_PROMPT, prompt + SHOWN_AFTER))
    places = np.arange(first, min(stop + SHOWN_AFTER, len(ids), first + MOST_TOKENS))
    marks = np.select(
        [places >= stop, places >= start, places >= start - prompt],
        ["context", "control" if span.get("control") else "span", "prompt"],
        "context",
    )
    pieces = marked_pieces(ids[places], marks.tolist(), scan.models[0].tokenizer)
    return (*([GAP] if first else []), *pieces, *([GAP] if places[-1] + 1 < len(ids) else []))
