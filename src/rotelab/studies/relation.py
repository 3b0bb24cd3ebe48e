"""Causal memorisation and extractability of the same passages, in a run and in a twin that never saw them."""

import numpy as np

from rotelab import Result, SuffixIndex, TrainingRun, train
from rotelab.studies.showing import in_words, key_mean
from rotelab.toolkit import (
    Exhibit,
    ScoringConfig,
    Sequences,
    final_extractable,
    final_loglik,
    number_passages,
    require,
    sample_duplicates,
    sample_given,
    skewed_mean_interval,
    style,
    without_slots,
)

NATURAL_PASSAGES = 32  # For each bucket of duplicates.
DRIFT_SEQUENCES = 1000


def study(run: TrainingRun, suffix: int | None, count: int | None, scoring: ScoringConfig) -> Result:
    """Tries the planted passages, and `count` of the corpus's own for each bucket of duplicates, in both models."""
    split = run.known_retraining().split
    index, planted, width = run.index_of_seen(None), split.planted, run.sequences.shape[1]
    length, trained = planted.shape[1], run.sequences.take(split.batches.ravel()).array
    suffix = suffix or max(1, length // 6)
    require(suffix < length, f"suffix={suffix} leaves no prompt in passages of {length} tokens")

    def slots_with(passages: np.ndarray) -> np.ndarray:
        return np.unique(np.concatenate([[], *map(index.positions, passages)]).astype(int) // (width + 1))

    # The corpus's own repeats come from sequences with no planted passage, so that none is a piece of one.
    unplanted = SuffixIndex.build(np.delete(trained, slots_with(planted), axis=0))
    (natural,) = sample_duplicates(unplanted, [length], count or NATURAL_PASSAGES, run.seeds.sample)
    sample = sample_given(index, np.concatenate([planted, natural.tokens]))
    slots = slots_with(sample.tokens)
    both = train(run), train(without_slots(run, slots))

    tokens, unseen = sample.tokens, run.sequences.take(split.unused[len(slots) :][:DRIFT_SEQUENCES]).array[:, :length]
    require(len(unseen), "the corpus is too small: no sequences are left over to measure the twin's drift on")
    run_loglik, twin_loglik = (
        final_loglik(model, Sequences.from_array(np.vstack([tokens, unseen])), scoring) for model in both
    )
    gain = run_loglik - twin_loglik
    in_run, in_twin = (final_extractable(model, tokens, suffix, scoring.batch_size) for model in both)
    table = sample.table.assign(
        passage=number_passages([sample])[0],
        effect=gain[: len(tokens)] - gain[len(tokens) :].mean(),
        extractable=in_run,
        extractable_unseen=in_twin,
    )
    table["kind"] = np.where(in_run, np.where(in_twin, "merely predictable", "memorised"), "not extractable")

    findings = [
        f"Of {len(table):,} sequences, {in_run.sum()} are extractable with {length - suffix} + {suffix} tokens, and "
        f"{(in_run & in_twin).sum()} of those are merely predictable: a twin that never saw them gives them too."
    ]
    key_figures = []
    with style.figure() as figure:
        axes = figure.add_subplot(xscale="log", xlabel="Occurrences", ylabel="Causal effect (nats per token)")
        for kind, rows in sorted(table.groupby("kind"), key=lambda group: -len(group[1])):
            axes.scatter(rows["duplicates"], rows["effect"], 9, alpha=0.6, linewidths=0, label=kind)
            effect = skewed_mean_interval(rows.groupby("passage")["effect"].mean())
            findings.append(
                f"Training on the {len(rows)} that are {kind} gained them {in_words(effect)} nats per token."
            )
            key_figures.append(
                key_mean("Effect of training", effect, "nats per token", f"on the {len(rows)} that are {kind}")
            )
        style.plain_ticks(axes.xaxis)
        axes.legend()
    caption = "Each sequence's log-likelihood in the run minus the twin, minus the same for sequences that neither saw."
    return Result(
        findings=findings,
        verdict=findings[:1],
        key_figures=key_figures,
        exhibits=[Exhibit("relation", "Cause and extraction", caption, figure)],
        tables={"relation": table},
        metrics={"extractable": in_run.sum(), "merely_predictable": (in_run & in_twin).sum()},
    )
