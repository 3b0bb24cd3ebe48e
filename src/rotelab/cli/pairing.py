"""A model read against another's order gives wrong cohorts, and a profile that looks like a clean null."""

from pathlib import Path

from rotelab.errors import InputError, require
from rotelab.runs.pythia_suite import parse_name
from rotelab.settings.corpus import PileCorpusConfig

KINDS = {True: "deduped", False: "standard"}


def pile_variant(model: str, corpus: PileCorpusConfig) -> bool:
    """Whether the model's order is the deduped Pile's. Refuses whatever says otherwise."""
    name = parse_name(model)
    if name is None:
        if corpus.deduped is None:
            raise InputError(
                f"corpus=pile is Pythia's order, and {model} is not a Pythia model. If it was trained in exactly "
                "that order, say which with corpus.deduped=true or corpus.deduped=false"
            )
        deduped = corpus.deduped
    else:
        require(
            not name.variant or name.variant.startswith("-weight-seed"),
            f"{model} was trained in its own order, not in that of corpus=pile: give its rows with corpus=tokens",
        )
        deduped = name.deduped
    wrong = f"{model} was trained on the {KINDS[deduped]} Pile, but"
    require(corpus.deduped in (None, deduped), f"{wrong} corpus.deduped asks for the {KINDS[not deduped]} one")
    require(deduped or not corpus.paper_sample, f"{wrong} the paper's sample is of the deduped one")
    folder = "/".join(Path(corpus.path or "").parts[-2:]).lower()
    require(
        f"pile-{KINDS[not deduped]}" not in folder,
        f"{wrong} {corpus.path} holds the {KINDS[not deduped]} one",
    )
    return deduped
