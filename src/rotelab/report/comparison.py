"""Describes a comparison of runs in sentences, tables and figures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rotelab.comparison.laws import ScalingLaw
from rotelab.comparison.profiles import ProfileComparison
from rotelab.comparison.runs import Comparison
from rotelab.report import comparison_figures as figures
from rotelab.report.key_figures import KeyFigure, in_points, with_interval
from rotelab.report.result import ASSUMPTIONS, Exhibit, Result, minor_notes
from rotelab.report.wording import format_interval, format_number, format_range
from rotelab.stats.combining import Interval
from rotelab.stats.forgetting import Plateau
from rotelab.stats.maps import Prediction

FIT_COLUMNS = ["law", "quantity", "slope", "lower", "upper", "r2", "levels", "seeds", "setting"]
LEVEL_WORDS = {"size": "parameters", "learning_rate": "learning rate", "duplicates": "duplicates", "context": "context"}
MOST_NAMED = 6  # Of runs or settings, in sentences.
MOST_ROWS = 200  # Of a table on the page.


def describe_comparison(comparison: Comparison) -> Result:
    """Returns the findings, figures and tables of a comparison. Assumptions lead, and then differences."""
    profiles, extractions = comparison.profiles, comparison.extractions
    parts = [part for part in (profiles, extractions) if part]
    result = _assumptions(comparison.assumptions)
    tables = [part.differences for part in parts]
    result += _differences(pd.concat([table for table in tables if len(table)] or tables, ignore_index=True))
    if profiles:
        result += _difference_maps(profiles)

    differing = _listed(comparison.varying)
    if comparison.seeds > 1:
        differing = f"{differing}, the seeds" if differing else "the seeds"
    compared = f"{len(comparison.runs)} runs are compared. They differ in {differing}."
    if comparison.seeds == 1:
        compared += " With one seed, intervals hold sampling error alone, and not how training varies."
    result += Result(
        findings=[compared],
        verdict=[compared],
        notes=comparison.notes,
        provenance={"runs": comparison.runs},
        inputs=[("panel", path) for path in comparison.panels],
    )
    laws = _laws([law for part in parts for law in part.laws])
    # Of three settings or more, a law says more than the first one's difference.
    result = replace(result + laws, key_figures=laws.key_figures or result.key_figures)
    if profiles:
        result += Result(notes=profiles.notes, exhibits=figures.profile_exhibits(profiles))
        result += _correlations(profiles.correlations) + _retention(profiles.retention) + _plateaus(profiles.plateaus)
        result += _prediction(profiles)
    if extractions:
        result.exhibits += figures.extraction_exhibits(extractions)
    return result


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(names[:MOST_NAMED])
    return f"{shown} and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else shown


def _assumptions(by_run: dict[str, str]) -> Result:
    if not by_run:
        return Result()
    failed, untested = ([name for name in by_run if by_run[name] == state] for state in ("failed", "untested"))
    total = f"{len(by_run)} profiles" if len(by_run) > 1 else "1 profile"
    if failed:
        finding = (
            f"Assumptions failed in {len(failed)} of {total} ({_listed(failed)}). Their effects, and all that is "
            "computed from them below, may not be memorisation: their own reports say why, and what to do."
        )
    elif untested:
        finding = f"Assumptions are untested in {len(untested)} of {total}, and failed in none."
    else:
        finding = f"Assumptions passed in {len(by_run)} of {total}."
    return Result([finding], verdict=[finding], assumptions=max(by_run.values(), key=ASSUMPTIONS.index))


def _differences(table: pd.DataFrame) -> Result:
    result = Result(tables={"differences": table})
    pairs = table.groupby(["run", "baseline"], sort=False)
    for (run, baseline), rows in list(pairs)[:MOST_NAMED]:
        sequences = "paired on shared sequences" if rows["paired"].iloc[0] else "unpaired"
        changes = "; ".join(_change(row) for _, row in rows.iterrows())
        result.key_figures += [_key_difference(row) for row in rows.itertuples()]
        result.findings.append(f"{run} minus {baseline}, {sequences}, {_over(rows['seeds'].iloc[0])}: {changes}.")
    if pairs.ngroups > MOST_NAMED:
        result.findings.append(f"The table of differences has {pairs.ngroups - MOST_NAMED} more settings.")
    for row in table.itertuples():
        key = f"difference/{row.quantity}" if table["run"].nunique() == 1 else f"difference/{row.quantity}/{row.run}"
        result.metrics |= {f"{key}/{name}": getattr(row, name) for name in ("difference", "lower", "upper")}
    if len(table):
        caption = "Each setting minus the baseline, and as a ratio to it. Each 95% interval is for its own row alone."
        result.exhibits.append(_table("differences", "Differences", caption, table, *result.findings))
    return result


def _table(name: str, title: str, caption: str, table: pd.DataFrame, *findings: str) -> Exhibit:
    return Exhibit(name, title, caption, table=table.head(MOST_ROWS), findings=findings)


def _key_difference(row: Any) -> KeyFigure:
    return _key_change(row.quantity, row.difference, row.lower, row.upper, f"{row.run} minus {row.baseline}")


def _key_change(quantity: str, change: float, lower: float, upper: float, meaning: str) -> KeyFigure:
    if quantity == "extractable":
        return in_points("Extractable share", change, lower, upper, meaning)
    return with_interval(f"{quantity.capitalize()} memorisation", change, lower, upper, "+.3g", meaning=meaning)


def _over(seeds: int) -> str:
    return f"over {seeds} seeds" if seeds > 1 else "with sampling error alone, as each setting has one seed"


def _change(row: pd.Series) -> str:
    difference, lower, upper = row[["difference", "lower", "upper"]]
    if row["quantity"] == "extractable":
        points = format_interval(100 * difference, 100 * lower, 100 * upper, "+.1f", unit="points")
        change = f"the extractable share {points}"
    else:
        change = f"{row['quantity']} memorisation {format_interval(difference, lower, upper, '+.3g')}"
    ratio, least, most = row[["ratio", "ratio_lower", "ratio_upper"]]
    if row["quantity"] in ("instantaneous", "extractable") and lower * upper > 0 and np.isfinite(most - least):
        change += f", or {format_interval(ratio - 1, least - 1, most - 1, '+.0%')}"
    return change


def _difference_maps(profiles: ProfileComparison) -> Result:
    maps = {run: cells for run, cells in profiles.difference_maps.items() if len(cells)}
    if not maps:
        return Result()
    baseline = profiles.differences["baseline"].iloc[0]
    table = pd.concat(maps, names=["run"]).reset_index("run").rename(columns={"effect": "difference"})
    table.insert(1, "baseline", baseline)
    findings = []
    if len(maps) == 1:
        findings.append(
            f"Under a simultaneous band, {next(iter(maps))} exceeds the baseline in {(table['lower'] > 0).sum():,} "
            f"of their {len(table):,} shared cells, and is below it in {(table['upper'] < 0).sum():,}."
        )
    return Result(
        findings=findings,
        tables={"difference_cells": table.reset_index(drop=True)},
        exhibits=[figures.difference_exhibit(maps, baseline, profiles, *findings)],
    )


def _laws(laws: Sequence[ScalingLaw]) -> Result:
    result, rows, unfitted = Result(), [], []
    findings: dict[str, list[str]] = {}
    for law in laws:
        fit, where = law.fit, f" with {law.setting}" if law.setting else ""
        if isinstance(fit, str):
            unfitted.append(f"There is no {law.law.replace('_', ' ')} law{where}: {fit}.")
            continue
        rows.append({"law": law.law, "quantity": law.quantity, "setting": law.setting, **vars(fit)})
        what = "the extractable share" if law.quantity == "extractable" else f"{law.quantity} memorisation"
        detail = f"over {fit.seeds} seeds" if fit.seeds > 1 else "of sampling alone, as there is one seed"
        if not np.isnan(fit.r2):
            detail += f"; R² {fit.r2:.2f} over {fit.levels} levels"
        slope = format_interval(fit.slope, fit.lower, fit.upper, "+.3g", detail=detail)
        result.findings.append(f"Ten times the {LEVEL_WORDS[law.law]} changes {what}{where} by {slope}.")
        findings.setdefault(law.law, []).append(result.findings[-1])
        meaning = f"per 10x the {LEVEL_WORDS[law.law]}{where}"
        result.key_figures.append(_key_change(law.quantity, fit.slope, fit.lower, fit.upper, meaning))
        key = "/".join(filter(None, ["fit", law.law, law.quantity, law.setting]))
        result.metrics |= {f"{key}/{name}": getattr(fit, name) for name in ("slope", "lower", "upper", "r2")}
    result.exhibits, result.tables["fits"] = (
        figures.law_exhibits(laws, findings),
        pd.DataFrame(rows, columns=FIT_COLUMNS),
    )
    return result + minor_notes(*dict.fromkeys(unfitted))


def _correlations(pairs: pd.DataFrame) -> Result:
    result, plain, true = Result(tables={"correlations": pairs}), pairs["pearson"].dropna(), pairs.dropna()
    if len(true) < len(pairs):
        result += minor_notes(
            f"{len(pairs) - len(true)} of {len(pairs)} pairs of profiles have no correlation free of sampling noise: "
            "they share too few cells, or one's cells differ no more than its noise."
        )
    if len(plain):
        finding = (
            f"The estimated profiles have a Pearson correlation of {format_range(plain.min(), plain.max(), '.2f')}."
        )
        if len(true) == len(pairs) == 1:
            correlation = Interval(*true[["correlation", "lower", "upper"]].iloc[0])
            finding += f" Free of sampling noise it is {format_interval(*correlation, '.2f')}."
        elif len(true):
            span = format_range(true["correlation"].min(), true["correlation"].max(), ".2f")
            finding += (
                f" Free of sampling noise it is {span} in {len(true)} of {len(pairs)} pairs, "
                f"whose lowest 95% interval starts at {true['lower'].min():.2f}."
            )
        result.findings.append(finding)
        caption = (
            "Over shared cells after training, all weighing the same. Pearson's is of the estimates as they are. The "
            "other is of the true profiles, with a 95% interval for sampling. Neither notices a change of scale."
        )
        result.exhibits.append(_table("correlations", "Correlations", caption, pairs, finding))
    return result


def _retention(table: pd.DataFrame) -> Result:
    if table.empty:
        return Result()
    shares = [
        f"{format_interval(row.kept, row.lower, row.upper, '.0%')} after {row.lag:,.15g} steps in {row.run}"
        for row in table.itertuples()
    ]
    caption = (
        "The effect at the lag, in steps, as a share of the instantaneous one, in cohorts followed for half the run."
    )
    finding = f"Of the instantaneous effect, there is left {_listed(shares)}."
    return Result(
        findings=[finding],
        exhibits=[_table("retention", "What is kept", caption, table, finding)],
        tables={"retention": table},
    )


def _plateaus(fits: dict[str, Plateau | str]) -> Result:
    plateaus = {run: fit for run, fit in fits.items() if isinstance(fit, Plateau)}
    if not plateaus:
        return Result()
    columns = [f"{name}{end}" for name in ("half_life", "plateau") for end in ("", "_lower", "_upper")]
    rows = [[run, *fit.half_life, *fit.plateau] for run, fit in plateaus.items()]
    table, (run, first) = pd.DataFrame(rows, columns=["run", *columns]), next(iter(plateaus.items()))
    caption = "Runs whose data prefer an exponential fall to a plateau to a power law. Half-lives are in steps."
    finding = (
        f"In {len(plateaus)} of {len(fits)} runs a plateau fits better than a fall to zero. In {run} the effect "
        f"levels off at {format_interval(*first.plateau)}, and the rest halves every "
        f"{format_interval(*first.half_life, ',.4g', unit='steps')}."
    )
    exhibit = _table("forgetting", "Forgetting", caption, table, finding)
    others = [f"There is no plateau for {run}: {why}." for run, why in fits.items() if run not in plateaus]
    return Result([finding], exhibits=[exhibit], tables={"forgetting": table}) + minor_notes(*others[:MOST_NAMED])


def _prediction(profiles: ProfileComparison) -> Result:
    prediction = profiles.prediction
    if not isinstance(prediction, Prediction):
        return minor_notes(f"The largest model's profile is not predicted: {prediction}.") if prediction else Result()
    rmse, true = prediction.rmse, prediction.true_rmse
    finding = (
        f"The map predicted from the smaller models misses the largest one's estimate by an RMSE of "
        f"{format_number(rmse['predicted'])}, and the next largest model's map as it is by "
        f"{format_number(rmse['naive'])}. With no sampling noise in any map, these would be "
        f"{format_interval(*true['predicted'])} and {format_interval(*true['naive'])}."
    )
    return Result(
        findings=[finding],
        exhibits=[figures.prediction_exhibit(prediction, profiles, finding)],
        tables={"prediction": prediction.cells},
        metrics={f"prediction/{name}_rmse": value for name, value in rmse.items()}
        | {f"prediction/{name}_true_rmse": interval.value for name, interval in true.items()},
    )
