"""Compares the main models of several extractions, on their trained sequences at their last checkpoints."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from rotelab.comparison.differences import differences_from
from rotelab.comparison.laws import Point, ScalingLaw, fit_laws
from rotelab.comparison.settings import Run, varying
from rotelab.extraction.analysis import LAWS, at_last_step, has_own_lengths, main_model, model_sizes, split_held_out
from rotelab.stats.combining import Measured, mean_over_seeds
from rotelab.stats.laws import measure_shares, with_levels
from rotelab.storage.cache import digest

QUANTITY = "extractable"
WITHIN_RUNS = ("duplicates", "context")


@dataclass(frozen=True)
class ExtractionComparison:
    """Extractable shares side by side."""

    differences: pd.DataFrame
    laws: list[ScalingLaw]
    curves: dict[str, dict[str, pd.DataFrame]]  # By law and setting: value, lower, upper at each level.


class _Extraction:
    """One run's tries, and the shares that they give."""

    def __init__(self, run: Run) -> None:
        self.run = run
        trained = at_last_step(split_held_out(run.source.table("extraction"))[0])
        self.main, self.sizes = main_model(trained), model_sizes(trained)
        # Passages are numbered within a sample, and positions within the text that it was drawn from.
        provenance = run.source.summary["provenance"]
        corpus = provenance.get("corpus", {})
        text = corpus.get("sample") or [corpus.get("digest"), provenance.get("training", {}).get("order")]
        passages = self.main[["sequence", "passage"]].drop_duplicates().astype(str).to_numpy().tolist()
        self.sample = digest([text, sorted(passages)]) if corpus.keys() & {"sample", "digest"} else run.name

    def shares(self, tries: pd.DataFrame, level: str | None = None) -> Measured:
        known = with_levels(tries, level) if level else tries
        return replace(measure_shares(known, level), sample=self.sample, seed=self.run.seeds)

    def by_level(self, law: str) -> Measured | None:
        """Returns the share at each level of a law, if it has any."""
        tries = self.sizes if law == "size" else self.main
        if with_levels(tries, LAWS[law]).empty or (law == "context" and has_own_lengths(tries)):
            return None
        return self.shares(tries, LAWS[law])


def compare_extractions(settings: Mapping[str, list[Run]], baseline: str) -> ExtractionComparison:
    """Compares runs of `extract`. `settings` holds each setting's runs."""
    runs = {run: _Extraction(run) for members in settings.values() for run in members}
    overall = {run: extraction.shares(extraction.main) for run, extraction in runs.items()}
    differences = differences_from(
        baseline, {label: [overall[run] for run in members] for label, members in settings.items()}
    )

    laws, curves = [], {}
    for law in LAWS:
        shares = {run: measured for run, extraction in runs.items() if (measured := extraction.by_level(law))}
        points = [
            Point(run, float(level), measured.only(level, QUANTITY))
            for run, measured in shares.items()
            for level in measured.table.index
        ]
        laws += fit_laws(law, points)
        if law in WITHIN_RUNS and len({point.level for point in points}) > 1:
            curves[law] = {
                label: mean_over_seeds([shares[run] for run in members]).clip(0, 1)
                for label, members in settings.items()
                if all(run in shares for run in members)
            }
    if "trainer.lr" in varying(list(runs)):
        rates = {run: rate for run in runs if (rate := run.source.summary["metrics"].get("learning_rate"))}
        laws += fit_laws("learning_rate", [Point(run, rate, overall[run]) for run, rate in rates.items()])
    ends = differences[["lower", "upper"]].clip(-1, 1)
    return ExtractionComparison(differences.assign(**ends), laws, curves)
