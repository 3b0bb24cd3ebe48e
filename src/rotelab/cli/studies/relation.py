"""Causal memorisation and extractability of the same passages, in a run and in a twin that never saw them."""

import numpy as np

from rotelab.cli.job import Job
from rotelab.cli.prompts import window_sampler
from rotelab.cli.studies.shared import at_the_end, final_loglik, in_words, mean_interval
from rotelab.cli.toy import ToySubject
from rotelab.errors import require
from rotelab.extraction import measures as verdicts
from rotelab.indexing import windows
from rotelab.indexing.passages import number_passages
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.report import style
from rotelab.report.result import Exhibit, Result
from rotelab.settings.commands import StudyConfig

DRIFT_ROWS = 1000


def run(config: StudyConfig, job: Job) -> Result:
    subject = ToySubject(config, job.cache, job.tracking.log_update)
    index, planted, width = subject.index, subject.design.planted, subject.rows.shape[1]
    length, trained = planted.shape[1], subject.rows.take(subject.spec.batches.ravel()).array
    suffix = config.suffix or max(1, length // 6)
    require(suffix < length, f"suffix={suffix} leaves no prompt in passages of {length} tokens")

    def slots_with(passages: np.ndarray) -> np.ndarray:
        return np.unique(np.concatenate([[], *map(index.positions, passages)]).astype(int) // (width + 1))

    # The corpus's own repeats come from rows with no planted passage, so that none is a piece of one.
    own = SuffixIndex.build(np.delete(trained, slots_with(planted), axis=0))
    (natural,) = windows.sample_duplicates(own, [length], window_sampler(config).size, config.seeds.sample)
    sample = windows.sample_given(index, np.concatenate([planted, natural.tokens]))
    slots = slots_with(sample.tokens)
    specs = subject.spec, subject.replacing(slots)

    tokens, unseen = sample.tokens, subject.rows.take(subject.design.spare[len(slots) :][:DRIFT_ROWS]).array[:, :length]
    require(len(unseen), "the corpus is too small: no rows are left over to measure the twin's drift on")
    run_loglik, twin_loglik = (final_loglik(each, config, job, np.vstack([tokens, unseen])) for each in specs)
    gain = run_loglik - twin_loglik
    asked = verdicts.with_spans(tokens, np.tile([length - suffix, length], (len(tokens), 1)))
    in_run, in_twin = (at_the_end(each, job, verdicts.greedy(1, None), asked)[:, 0] for each in specs)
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
    with style.figure() as figure:
        axes = figure.add_subplot(xscale="log", xlabel="Occurrences", ylabel="Causal effect (nats a token)")
        for kind, rows in sorted(table.groupby("kind"), key=lambda group: -len(group[1])):
            axes.scatter(rows["duplicates"], rows["effect"], 9, alpha=0.6, linewidths=0, label=kind)
            effect = mean_interval(rows.groupby("passage")["effect"].mean())
            findings.append(f"Training on the {len(rows)} that are {kind} gained them {in_words(effect)} nats a token.")
        style.plain_ticks(axes.xaxis)
        axes.legend()
    caption = "Each sequence's log-likelihood in the run, less in the twin, less the same for rows that neither saw."
    return Result(
        findings=findings,
        exhibits=[Exhibit("relation", "Cause and extraction", caption, figure)],
        tables={"relation": table},
        metrics={"extractable": in_run.sum(), "merely_predictable": (in_run & in_twin).sum()},
    )
