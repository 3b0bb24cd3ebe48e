from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats
from simulate_runs import LOG_STEPS, Panels, finished, tries

import rotelab
from rotelab.comparison.runs import compare_runs
from rotelab.report.comparison import describe_comparison
from rotelab.report.result import Result
from rotelab.storage.finished import FinishedRun, by_name

PANELS = Panels(steps=(0, 10, 20, 30, 40), sequences=20, held_out=60, batches=10)
STORED = Path(__file__).parents[1] / "stored" / "format-1"


def panel(scale=1.0, sample=0, run=0, panels=PANELS):
    errors = panels.errors(np.random.default_rng(sample)) + 0.1 * panels.errors(np.random.default_rng([sample, run, 1]))
    return panels.panel(panels.effects(lambda cohort, lag: scale * 0.3 * 2 ** (-lag / 20)), errors)


def test_a_mitigation_is_stated_first_as_the_estimate_of_the_panels_difference(lab):
    panels = {"plain": panel(), "mitigated": panel(0.73, run=1)}
    for number, (name, table) in enumerate(panels.items()):
        Result(tables={"panel": table}, config={"command": "estimate", "panel": name}).save(
            lab.folder / "runs" / str(number)
        )
    compared = lab.run("compare", f"runs={lab.folder / 'runs'}")
    first, second = compared.summary["findings"][:2]
    assert first.startswith("Assumptions are untested in 2 of 2") and compared.summary["assumptions"] == "untested"
    assert second.startswith("panel=mitigated minus panel=plain, paired")

    change = panels["plain"].assign(loglik=panels["mitigated"]["loglik"] - panels["plain"]["loglik"])
    expected = rotelab.estimate(change)
    means = expected.aggregates[expected.aggregates["level"].isna()].set_index("aggregation")
    means, table = means.loc[["instantaneous", "simple", "residual"]], compared.table("differences")
    assert list(table)[:6] == ["run", "baseline", "quantity", "difference", "lower", "upper"]
    np.testing.assert_allclose(table["difference"], means["effect"])
    np.testing.assert_allclose((table["upper"] - table["difference"]) / means["se"].to_numpy(), 2, rtol=0.03)
    assert table["ratio_lower"][0] < 0.73 < table["ratio_upper"][0] < 0.8 and f"{table['ratio'][0] - 1:+.0%}" in second
    cells = compared.table("difference_cells").merge(expected.cells, on=["cohort", "step"])
    np.testing.assert_allclose(cells["difference"], cells["effect"])
    assert ((cells["upper_x"] - cells["difference"]) / cells["se"]).between(3, 4).all()
    assert "baseline=nothing is none of" in lab.refusal("compare", f"runs={lab.folder / 'runs'}", "baseline=nothing")


def test_over_seeds_a_difference_is_a_paired_t_test_or_welchs():
    scales = {"a": [1, 1.5, 0.6], "b": [2, 2.9, 1.1]}
    tables = {name: [panel(10 * scale, seed) for seed, scale in enumerate(scales[name])] for name in scales}
    means = {
        name: [
            rotelab.estimate(table, draws=0).aggregates.query("aggregation == 'simple'")["effect"].item() for table in t
        ]
        for name, t in tables.items()
    }
    for offset, test in [
        (0, stats.ttest_rel(means["b"], means["a"])),
        (3, stats.ttest_ind(means["b"], means["a"], equal_var=False)),
    ]:
        runs = [
            finished(f"{name}{seed}", table, seed + offset * (name == "b"), loss=name)
            for name in tables
            for seed, table in enumerate(tables[name])
        ]
        row = compare_runs(runs).profiles.differences.set_index("quantity").loc["persistent"]
        assert (row["lower"], row["upper"]) == pytest.approx(test.confidence_interval(), rel=1e-3) and row["seeds"] == 3


def test_the_baseline_is_the_first_unless_one_is_named():
    assert by_name([Path("sweep/10"), Path("sweep/2")]) == [Path("sweep/2"), Path("sweep/10")]
    runs = [
        finished(f"sweep/{name}", panel(effect), trainer={"loss": loss})
        for name, effect, loss in [(20, 2, "standard"), (10, 10, "goldfish")]
    ]
    for baseline, loss in [
        (None, "standard"),
        ("goldfish", "goldfish"),
        ("10", "goldfish"),
        ("trainer.loss=goldfish", "goldfish"),
    ]:
        table = compare_runs(runs, baseline=baseline).profiles.differences
        assert set(table["baseline"]) == {f"trainer.loss={loss}"}
        assert ((table["difference"] > 0) == (loss == "standard")).all()


def test_panels_at_one_path_are_repeats_or_paired_only_if_their_scores_say_so():
    tables = {"a": panel(), "again": panel(), "b": panel(0.5, run=1), "c": panel(sample=1)}
    compared = compare_runs([finished(name, table, panel="panel.csv") for name, table in tables.items()])
    assert compared.notes == ["again repeats a, and is left out."]
    assert compared.profiles.differences.groupby("run")["paired"].all().to_dict() == {"b": True, "c": False}


def test_a_key_that_a_stored_run_lacks_is_a_difference_only_where_the_other_run_changes_it():
    old, new = (FinishedRun.open(STORED / name) for name in ("run0", "run1"))
    old = replace(
        old, config={**old.config, "trainer": {k: v for k, v in old.config["trainer"].items() if k != "clip"}}
    )
    assert compare_runs([old, new]).varying == []
    changed = replace(new, config={**new.config, "trainer": new.config["trainer"] | {"clip": 5.0}})
    assert compare_runs([old, changed]).varying == ["trainer.clip"]


def test_failed_assumptions_lead_and_name_their_run():
    runs = [finished(name, panel(sample=at), at) for at, name in enumerate("ab")]
    runs = [
        replace(run, summary=run.summary | {"assumptions": state})
        for run, state in zip(runs, ["passed", "failed"], strict=True)
    ]
    result = describe_comparison(compare_runs(runs))
    assert result.findings[0].startswith("Assumptions failed in 1 of 2 profiles (b)") and result.assumptions == "failed"


def test_a_runs_own_warnings_reach_the_comparison_once():
    notes = {"notes": ["The order is unconfirmed.", "A detail."], "minor_notes": ["A detail."]}
    runs = [finished(name, panel(sample=at), at) for at, name in enumerate("abc")]
    runs[1:] = [replace(run, summary=run.summary | notes) for run in runs[1:]]
    notes = describe_comparison(compare_runs(runs)).notes
    assert [note for note in notes if note.startswith("In ")] == ["In b, c: The order is unconfirmed."]


def test_the_printed_error_of_a_prediction_is_the_saved_maps():
    runs = [
        finished(str(n), panel(n, sample=n), metrics={"parameters": 10**n}, model={"name": f"m{n}"}) for n in (1, 2, 4)
    ]
    result = describe_comparison(compare_runs(runs))
    cells = result.tables["prediction"]
    rmse = np.sqrt(np.mean((cells["predicted"] - cells["observed"]) ** 2))
    assert (
        result.metrics["prediction/predicted_rmse"] == pytest.approx(rmse)
        and f"RMSE of {rmse:.3g}" in result.findings[-1]
    )
    assert result.metrics["prediction/predicted_true_rmse"] < rmse < result.metrics["prediction/naive_rmse"]
    assert result.tables["correlations"]["pearson"][1] == pytest.approx(
        rotelab.estimate(panel(1, 1)).cells.query("step >= cohort").reset_index()["effect"].corr(cells["observed"])
    )


@pytest.mark.parametrize(
    "tables",
    [
        [panel().assign(loglik=1.0), panel().assign(loglik=2.0)],
        [panel(), panel(panels=replace(PANELS, steps=LOG_STEPS[:5]))],
        [panel(run=run, panels=replace(PANELS, steps=(0, 5))) for run in (0, 1)],
        [panel(run=run).dropna() for run in (0, 1)],
    ],
    ids=["constant", "no shared cell", "one cell", "no held-out"],
)
def test_no_sentence_holds_a_number_that_is_not_one(tables):
    result = describe_comparison(compare_runs([finished(str(at), table, panel=at) for at, table in enumerate(tables)]))
    assert not {"nan", "inf"} & {word.strip("+-%.,;()") for word in " ".join(result.findings).split()}
    assert np.isfinite(result.tables["differences"][["difference", "lower", "upper"]]).all(axis=None)


def test_extractions_are_paired_only_on_one_sample_and_leave_held_out_sequences_out():
    passage = np.arange(500)
    hits = {"a": passage % 400 < 200, "b": passage % 400 < 180}

    def difference(samples):
        runs = [
            finished(
                name,
                tries(passage, hits[name], trained=passage < 400),
                corpus={"path": "p", "sample": sample},
                loss=name,
            )
            for name, sample in zip(hits, samples, strict=True)
        ]
        return compare_runs(runs).extractions.differences.iloc[0]

    paired, unpaired = difference("xx"), difference("xy")
    assert paired["difference"] == unpaired["difference"] == pytest.approx(-0.05)
    discordant = stats.binomtest(20, 400).proportion_ci(method="wilson")
    assert (paired["lower"], paired["upper"]) == pytest.approx((-discordant.high, -discordant.low), abs=0.007)
    assert paired["paired"] and not unpaired["paired"] and unpaired["upper"] > 0


def test_the_line_that_made_a_stored_run_gives_the_same_settings_today(lab):
    old, other = (FinishedRun.open(STORED / name) for name in ("run0", "run1"))
    line = [*old.summary["name"].split(), "trainer.held_out=20", "sampler.rows=12", "sampler.held_out=20"]
    today = lab.run(*line, "estimator.outcome=loglik", "seed=1", "--cfg", "job", "--resolve").stdout
    assert compare_runs([old, replace(other, config=yaml.safe_load(today))]).varying == []
