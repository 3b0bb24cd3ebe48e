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
from rotelab.report.comparison_patterns import describe_patterns
from rotelab.report.key_figures import KeyFigure, in_points, with_interval
from rotelab.report.result import ASSUMPTIONS, Result, minor_notes, table_exhibit
from rotelab.report.wording import MOST_NAMED, format_interval, format_names

FIT_COLUMNS = ["law", "quantity", "slope", "lower", "upper", "r2", "levels", "seeds", "setting"]
LEVEL_WORDS = {"size": "parameters", "learning_rate": "learning rate", "duplicates": "duplicates", "context": "context"}


def describe_comparison(comparison: Comparison) -> Result:
    """Returns the findings, figures and tables of a comparison. Assumptions lead, and then differences."""
    profiles, extractions = comparison.profiles, comparison.extractions
    parts = [part for part in (profiles, extractions) if part]
    result = _assumptions(comparison.assumptions)
    tables = [part.differences for part in parts]
    result += _differences(pd.concat([table for table in tables if len(table)] or tables, ignore_index=True))
    if profiles:
        result += _difference_maps(profiles)

    differing = format_names(comparison.varying)
    if comparison.seeds > 1:
        differing = f"{differing}, the seeds" if differing else "the seeds"
    compared = f"{len(comparison.runs)} runs are compared. They differ in {differing}."
    if comparison.seeds == 1:
        compared += " With one seed, intervals hold sampling error alone, and not how training varies."
    result += Result(
        findings=[compared],
        verdict=[compared],
        notes=[*comparison.notes, *_warnings(comparison.warnings)],
        provenance={"runs": comparison.runs},
        inputs=[("panel", path) for path in comparison.panels],
    )
    laws = _laws([law for part in parts for law in part.laws])
    # Of three settings or more, a law says more than the first one's difference.
    result = replace(result + laws, key_figures=laws.key_figures or result.key_figures)
    if profiles:
        result += Result(notes=profiles.notes, exhibits=figures.profile_exhibits(profiles))
        result += describe_patterns(profiles)
    if extractions:
        result.exhibits += figures.extraction_exhibits(extractions)
    return result


def _warnings(by_run: dict[str, list[str]]) -> list[str]:
    """Each warning of the runs once, with the runs that it comes from."""
    warnings = dict.fromkeys(warning for warned in by_run.values() for warning in warned)
    sources = {warning: [name for name in by_run if warning in by_run[name]] for warning in warnings}
    return [f"In {format_names(names)}: {warning}" for warning, names in sources.items()]


def _assumptions(by_run: dict[str, str]) -> Result:
    if not by_run:
        return Result()
    failed, untested = ([name for name in by_run if by_run[name] == state] for state in ("failed", "untested"))
    total = f"{len(by_run)} profiles" if len(by_run) > 1 else "1 profile"
    if failed:
        finding = (
            f"Assumptions failed in {len(failed)} of {total} ({format_names(failed)}). Their effects, and all that is "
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
        result.exhibits.append(table_exhibit("differences", "Differences", caption, table, *result.findings))
    return result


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
