"""What leads the page and the terminal."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.colors import to_rgb
from support import GOLDEN

import rotelab
from rotelab.profiling.analysis import analyse_panel
from rotelab.report import hover_maps
from rotelab.report.key_figures import KeyFigure
from rotelab.report.outline import terminal_lines
from rotelab.report.page import page_html
from rotelab.report.profile import describe_panel
from rotelab.report.profile_figures import map_exhibit
from rotelab.report.result import Result, minor_notes
from rotelab.report.sensitivity import describe_sensitivity
from rotelab.settings.estimator import EstimatorConfig
from rotelab.stats.diagnostics import Diagnosis, Sensitivity

PANEL = pd.read_csv(GOLDEN / "uneven.csv")
CELL = r'background:(#\w+)[^>]*data-c="([^"]*)" data-s="([^"]*)" data-e="([^"]*)" data-b="(\S*) to ([^"]*)"'


def test_the_page_and_the_terminal_lead_with_the_verdict_and_the_three_means(lab):
    run = lab.run("estimate", f"panel={GOLDEN / 'uneven.csv'}")
    page, lines = html.unescape((run.out / "report.html").read_text()), run.stdout.splitlines()
    assert len(lines) <= 6 and lines[0] == run.summary["findings"][0] and lines[-1].endswith("report.html")
    marks = [lines[0], '<dl class="key-figures', 'id="profile"', 'id="checks"', "<details>"]
    assert sorted(marks, key=page.index) == marks and "<details open" not in page and "<script" not in page
    assert all(page.count(sentence) == 1 for sentence in [*run.summary["findings"], *run.summary["notes"]])
    for name, figure in zip(("instantaneous", "persistent", "residual"), run.summary["key_figures"], strict=True):
        effect, lower, upper = (f"{run.metrics[f'{name}/{key}']:.3g}" for key in ("effect", "lower", "upper"))
        assert (figure["value"], figure["spread"]) == (effect, f"95% interval {lower} to {upper}")
        assert figure["label"].lower().startswith(name) and f">{effect}</strong>" in page
    assert re.findall(r'data-verdict="(\w+)"', page) == run.table("diagnostics")["status"].tolist()


def test_each_cell_holds_its_values_and_has_the_figures_colour():
    panel = PANEL.rename(columns={"loglik": "loss"}).eval("loss = -loss")
    result = describe_panel(analyse_panel(panel, EstimatorConfig()))
    cells = re.findall(CELL, page_html(result, {}, {}))
    shown = np.array([[float(text.replace(",", "")) for text in cell[1:]] for cell in cells])
    expected = rotelab.estimate(PANEL).cells.sort_values(["cohort", "step"])
    np.testing.assert_allclose(shown, expected[["cohort", "step", "effect", "lower", "upper"]], rtol=0.006)
    picture = np.asarray(result.exhibits[0].figure.figure().axes[0].images[0].get_array()).reshape(-1, 4)
    np.testing.assert_allclose([to_rgb(cell[0]) for cell in cells], picture[picture[:, 3] > 0, :3], atol=0.02)


def test_a_maps_text_stays_text_and_a_huge_map_is_a_picture(tmp_path, monkeypatch):
    cells, text = rotelab.estimate(PANEL, draws=0).cells.iloc[1:], '"><b>$x$'
    exhibit = map_exhibit("maps", "Maps", "", {text: cells, "other": cells}, text, text)
    result = Result([text], exhibits=[exhibit], verdict=[text], key_figures=[KeyFigure(text, "1", *[text] * 4)])
    page = (result.save(tmp_path / "a") / "report.html").read_text()
    assert "><b>$" not in page and "<img" not in page
    assert (rotelab.load(tmp_path / "a").save(tmp_path / "b") / "report.html").read_text() == page
    monkeypatch.setattr(hover_maps, "MOST_CELLS", len(cells))
    assert "<img" in Result(exhibits=[map_exhibit("maps", "Maps", "", {"": cells}, "")])._repr_html_()


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(*[st.integers(0, 7)] * 4)
def test_the_terminal_has_five_lines_and_every_warning(verdicts, warnings, figures, findings):
    result = minor_notes("minor") + Result(
        findings=[f"finding{at}" for at in range(findings)],
        notes=[f"warning{at}" for at in range(warnings)],
        verdict=[f"verdict{at}" for at in range(verdicts)],
        key_figures=[KeyFigure(f"figure{at}", "1") for at in range(figures)],
    )
    lines = terminal_lines(result)
    text = " ".join(lines)
    assert len(lines) <= 5 and lines[: min(verdicts, 1)] == result.verdict[:1] and "minor" not in text
    assert re.findall(r"warning\d", text) == result.notes[1:]
    assert ("figure0" in text) == bool(figures) and ("finding0" in text) == bool(findings and not figures)


def test_a_flat_profile_with_no_held_out_sequences_warns_of_its_order():
    panel = PANEL.dropna().assign(loglik=lambda table: np.random.default_rng(0).normal(size=len(table)))
    lines = terminal_lines(describe_panel(analyse_panel(panel, EstimatorConfig())))
    assert lines[0].startswith("Assumptions passed") and lines[1].startswith("Note: The order is unconfirmed")


@pytest.mark.parametrize(
    ("seen", "ending"),
    [(0.05, "0.05, which is too little."), (0.2, "could explain the persistent mean."), (None, "instantaneous mean.")],
)
def test_sensitivity_names_the_means_that_drift_could_explain(seen, ending):
    means = {"instantaneous": (1, 0.1, 1), "persistent": (0.5, 0.1, 4), "residual": (0.1, 0.2, 8)}
    diagnosis = Diagnosis({}, {name: Sensitivity(*mean) for name, mean in means.items()}, seen)
    (finding,) = describe_sensitivity(diagnosis, "").findings
    assert "zero lies in the interval of the residual mean" in finding and finding.endswith(ending)
    assert "0.1 for the persistent mean, 0.9 for the instantaneous mean" in finding
