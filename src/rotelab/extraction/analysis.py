"""From a table of what is extractable to every number that a report states: rates, laws and the joint model."""

from dataclasses import dataclass

import pandas as pd

from rotelab.settings.extraction import VARIANTS
from rotelab.stats.laws import FIT_COLUMNS, fit_law, rates_by, with_levels
from rotelab.stats.logistic import fit_joint
from rotelab.stats.scaling import Fit

LAWS = {"size": "parameters", "duplicates": "bucket", "context": "context"}  # The column that holds each one's level.
ALL_SIZES = "all sizes"
CONTROL = "control"  # The family that never saw the corpus.


@dataclass(frozen=True)
class Curve:
    """The extractable share at each level, as `rates_by` gives it."""

    rates: pd.DataFrame
    control: bool = False


@dataclass(frozen=True)
class Law:
    """The extractable share against one level. The first curve is the one that is fitted."""

    curves: dict[str, Curve]
    fit: Fit | str  # Or why there is none.


@dataclass(frozen=True)
class ExtractionAnalysis:
    """What an extraction found. The first model is the main one, and all but `rates` is at each model's last step."""

    table: pd.DataFrame
    normalised: bool  # By duplicates, so that its rates are not the corpus's.
    trained_on: bool  # Something shows that the model was trained on this corpus.
    contexts: tuple[int, int]  # The shortest and the longest, in tokens.
    suffixes: tuple[int, int]
    own_lengths: bool  # Each sequence brings its own prompt and suffix, so context is not a level that was chosen.
    hit_passages: int  # Distinct ones, of which the main model gives something back.
    largest_passage: float  # Its share of the main model's tries.
    rates: pd.DataFrame  # model, step, by, level, sequences, passages, rate, lower, upper, degenerate, dips
    overall: pd.DataFrame  # By model: control, hits, sequences, rate, lower, upper.
    held_out: pd.DataFrame  # The same for held-out sequences. Empty if there are none.
    variants: dict[str, tuple[pd.Series, pd.Series]]  # The rate under each relaxed criterion, and what it adds.
    variant_curves: tuple[str, dict[str, Curve]] | None  # The law on their axis, and a curve for each criterion.
    laws: dict[str, Law]  # Those whose level varies.
    family_fits: dict[str, Fit | str]  # The size law of each other family that has several sizes.
    beam_is_greedy: pd.Series | None  # The share of beam search's outputs that equal greedy decoding's.
    along: dict[str, Curve]  # By checkpoint. Empty if there is only one.
    joint: pd.DataFrame | str  # Or why there is none.

    @property
    def fits(self) -> pd.DataFrame:
        """A row for each law that has a fit."""
        fits = {name: law.fit for name, law in self.laws.items()}
        fits |= {f"size ({family})": fit for family, fit in self.family_fits.items()}
        rows = [{"law": name, **vars(fit)} for name, fit in fits.items() if isinstance(fit, Fit)]
        return pd.DataFrame(rows, columns=FIT_COLUMNS)


def analyse_extraction(table: pd.DataFrame, trained_on: bool = True) -> ExtractionAnalysis:
    """Computes the rates and Carlini et al.'s laws.

    `table` has a row for each model, step, sequence and context. Where its `trained` column is False the sequence is
    held out: those get a rate of their own, and enter nothing else. `trained_on` is False where nothing shows that the
    model was trained on this corpus.
    """
    trained, held_out = split_held_out(table)
    final = at_last_step(trained)
    main, sizes, own_lengths = main_model(final), model_sizes(final), has_own_lengths(final)
    tried = {name: column for name, column in LAWS.items() if name != "context" or not own_lengths}

    laws = {}
    for name, column in tried.items():
        known = with_levels(sizes if name == "size" else main, column)
        if known[column].nunique() > 1:
            laws[name] = Law(_curves(with_levels(final, column), column), fit_law(known, column))
    joint = fit_joint(sizes, list(tried.values()))
    if not isinstance(joint, str):
        joint = joint.replace({"term": {column: name for name, column in LAWS.items()}})
    variants = {name: column for name in VARIANTS if (column := f"extractable_{name}") in main}
    return ExtractionAnalysis(
        table=table,
        normalised=not table["uniform"].all(),
        trained_on=trained_on and bool(trained.get("trained", pd.Series([True])).all()),
        contexts=(int(final["context"].min()), int(final["context"].max())),
        suffixes=(int(final["suffix"].min()), int(final["suffix"].max())),
        own_lengths=own_lengths,
        hit_passages=main.loc[main["extractable"], "passage"].nunique(),
        largest_passage=float(main["passage"].value_counts(normalize=True).max()),
        rates=_rates(trained, held_out, [name for name in tried if name != "size"]),
        overall=_overall(final),
        held_out=_overall(at_last_step(held_out)),
        variants={name: _variant(main, column) for name, column in variants.items()},
        variant_curves=_variant_curves(main, variants, laws),
        laws=laws,
        family_fits={
            str(family): fit_law(tries, LAWS["size"])
            for family, tries in final.groupby(_families(final), sort=False)
            if tries[LAWS["size"]].nunique() > 1
        },
        beam_is_greedy=rates_by(main, outcome="beam_is_greedy").iloc[0] if "beam_is_greedy" in main else None,
        along=_curves(trained, "step") if trained.groupby("model")["step"].nunique().max() > 1 else {},
        joint=joint,
    )


def split_held_out(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the sequences that the headline rests on, and the held-out ones that stand beside them."""
    if "trained" not in table or not table["trained"].any():
        return table, table.iloc[:0]
    return table[table["trained"]], table[~table["trained"]]


def at_last_step(table: pd.DataFrame) -> pd.DataFrame:
    """Returns each model's rows at its last checkpoint."""
    step = table["step"].fillna(0)
    return table[step == step.groupby(table["model"]).transform("max")]


def main_model(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of the model that was asked about, which comes first."""
    return table[table["model"] == table["model"].iloc[0]]


def model_sizes(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of the models that share the main one's training data."""
    return table[~table["control"] & (table["model"] != "deduplicated") & _families(table).isna()]


def _families(table: pd.DataFrame) -> pd.Series:
    """Returns each row's family, which is empty for the main model's."""
    return table.get("family", pd.Series(None, table.index, object))


def has_own_lengths(table: pd.DataFrame) -> bool:
    """Tells prompt-and-answer examples from windows that were cut to chosen lengths.

    Windows all have one suffix length. Those of a uniform sample are also tried with several prompts, or come in
    equal numbers for each.
    """
    if table["suffix"].nunique() > 1:
        return True
    counts = table.drop_duplicates(["sequence", "context"])["context"].value_counts()
    tried_again = counts.sum() > table["sequence"].nunique()
    in_equal_numbers = counts.nunique() == 1 and counts.iloc[0] > 1
    return bool(table["uniform"].all() and len(counts) > 1 and not tried_again and not in_equal_numbers)


def _overall(final: pd.DataFrame) -> pd.DataFrame:
    rows = {
        model: {"control": tries["control"].iloc[0], "hits": tries["extractable"].sum(), **rates_by(tries).iloc[0]}
        for model, tries in final.groupby("model", sort=False)
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def _variant(main: pd.DataFrame, column: str) -> tuple[pd.Series, pd.Series]:
    gained = main.assign(gained=main[column] & ~main["extractable"])
    return rates_by(main, outcome=column).iloc[0], rates_by(gained, outcome="gained").iloc[0]


def _variant_curves(
    main: pd.DataFrame, variants: dict[str, str], laws: dict[str, Law]
) -> tuple[str, dict[str, Curve]] | None:
    law = next((name for name in ("duplicates", "context") if name in laws), None)
    if not variants or law is None:
        return None
    known, outcomes = with_levels(main, LAWS[law]), {"greedy": "extractable", **variants}
    return law, {name: Curve(rates_by(known, LAWS[law], outcome)) for name, outcome in outcomes.items()}


def _rates(trained: pd.DataFrame, held_out: pd.DataFrame, laws: list[str]) -> pd.DataFrame:
    parts = []
    columns: list[dict[str, str | None]] = [{"overall": None, **{law: LAWS[law] for law in laws}}, {"held_out": None}]
    for table, levels in zip([trained, held_out], columns, strict=True):
        for (model, step), tries in table.groupby(["model", "step"], dropna=False, sort=False):
            for by, column in levels.items():
                if column is None or tries[column].notna().any():
                    parts.append(rates_by(tries, column).assign(model=model, step=step, by=by))
    rates = pd.concat(parts, ignore_index=True).astype({"step": "Int64", "level": float})
    return rates[["model", "step", "by", *rates.columns.drop(["model", "step", "by"])]]


def _curves(table: pd.DataFrame, column: str) -> dict[str, Curve]:
    """Returns a curve for each model. Against size, each family of models makes one curve."""
    table = table[table[column].notna()]
    names = table["model"]
    if column == LAWS["size"]:
        names = names.mask(names.isin(model_sizes(table)["model"]), ALL_SIZES)
        names = names.mask(_families(table).notna(), _families(table))
    return {
        str(name): Curve(rates_by(tries, column), bool(tries["control"].iloc[0]))
        for name, tries in table.groupby(names, sort=False)
    }
