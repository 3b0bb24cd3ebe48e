"""Which way an outcome moves when a sequence is memorised."""

import re
from collections.abc import Mapping

SIGNS = {"higher": 1, "lower": -1}
USUAL_NAMES = {
    "higher": "loglik loglikelihood likelihood ll lp logp logprob logprobs logprobability prob probability "
    "accuracy acc exactmatch em mink minkpp",
    "lower": "loss logloss lmloss celoss nll nllloss ce xent crossentropy entropy surprisal surprise "
    "perplexity ppl logperplexity logppl rank logrank bpb bpc bitsbyte",
}
DIRECTIONS = {name: direction for direction, names in USUAL_NAMES.items() for name in names.split()}
QUALIFIERS = re.compile("mean|avg|average|sum|total|per|token|seq|sequence|train|eval|val|nats")
NEGATIONS = {"neg", "negative", "minus"}


def direction_of(outcome: str, stated: str | Mapping[str, str] | None = None) -> str | None:
    """Returns "higher" or "lower", whichever means more memorised, or None if neither `stated` nor the name tells."""
    if direction := stated.get(outcome) if isinstance(stated, Mapping) else stated:
        return direction
    words = [word for word in re.findall(r"[^\W_]+", outcome.lower()) if not QUALIFIERS.fullmatch(word)]
    if words and words[0] in NEGATIONS:
        return {"higher": "lower", "lower": "higher"}.get(DIRECTIONS.get("".join(words[1:]), ""))
    return DIRECTIONS.get("".join(words))


def sign_of(direction: str | None) -> int:
    """Returns the factor that makes up mean more memorised. An outcome of unknown direction is left as it is."""
    return SIGNS.get(direction or "", 1)
