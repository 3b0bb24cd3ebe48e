"""Describes how alike compared profiles are in shape, how fast they fade, and whether size predicts them."""

import pandas as pd

from rotelab.comparison.profiles import ProfileComparison
from rotelab.report import comparison_figures as figures
from rotelab.report.result import Result, minor_notes, table_exhibit
from rotelab.report.wording import MOST_NAMED, format_interval, format_names, format_number, format_range
from rotelab.stats.combining import Interval
from rotelab.stats.forgetting import Plateau
from rotelab.stats.maps import Prediction


def describe_patterns(profiles: ProfileComparison) -> Result:
    """Returns the profiles' correlations, what each keeps, their plateaus, and the prediction of the largest."""
    kept = _retention(profiles.retention) + _plateaus(profiles.plateaus)
    return _correlations(profiles.correlations) + kept + _prediction(profiles)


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
        result.exhibits.append(table_exhibit("correlations", "Correlations", caption, pairs, finding))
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
    finding = f"Of the instantaneous effect, there is left {format_names(shares)}."
    return Result(
        findings=[finding],
        exhibits=[table_exhibit("retention", "What is kept", caption, table, finding)],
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
    exhibit = table_exhibit("forgetting", "Forgetting", caption, table, finding)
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
