"""Figures as files, and the work that a command leaves to a second process."""

import io
import os
import re
import signal

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from support import GOLDEN

from rotelab.report import drawing, painter, relay, style
from rotelab.report.profile_figures import by_lag
from rotelab.report.result import Exhibit

ROWS = pd.DataFrame({"level": [0, 1], "effect": [-1, 1], "lower": -2, "upper": 2})


def exhibit(name, label="Effect"):
    return Exhibit(name, name, "", style.Drawing(by_lag, ROWS * len(name), label, size=(3.5, 1.5)))


@pytest.fixture
def real_drawing(monkeypatch):
    monkeypatch.setattr(drawing, "images_of", drawing.images_of.real)
    monkeypatch.setattr(painter, "can_fork", lambda: True)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_picture_is_matplotlibs_own_and_the_pdf_embeds_truetype(real_drawing):
    (images,) = drawing.draw_figures([exhibit("a", "naïve λ Ж")], ["png", "pdf"]).values()
    with style.applied({}):
        exhibit("a", "naïve λ Ж").figure.figure().savefig(plain := io.BytesIO(), dpi=drawing.DPI)
    ours, theirs = (imread(io.BytesIO(png)) for png in (images["png"], plain.getvalue()))
    assert np.abs(ours - theirs).mean() < 0.002
    assert b"/FontFile2" in images["pdf"] and not re.search(rb"/Subtype\s*/Type3", images["pdf"])


@pytest.mark.parametrize("child_dies", [False, True])
def test_a_fork_changes_no_picture(real_drawing, monkeypatch, child_dies):
    exhibits = [exhibit(name) for name in ("a", "bb", "ccc")]
    expected = drawing.draw_figures(exhibits, drawing.ENDINGS)
    parent, images_of, here = os.getpid(), drawing.images_of, []

    def draw(figure, endings):
        if child_dies and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        here.append(figure)
        return images_of(figure, endings)

    monkeypatch.setattr(drawing, "images_of", draw)
    with painter.forked_painter() as forked:
        assert list(drawing.draw_figures(exhibits, drawing.ENDINGS, forked).items()) == list(expected.items())
    assert len(here) == (3 if child_dies else 0)


def test_a_job_outlives_the_process_that_has_its_offline_run(lab, monkeypatch):
    monkeypatch.setattr(relay, "can_fork", lambda: True)
    monkeypatch.setattr(relay, "wandb_run", lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
    run = lab.run("estimate", f"panel={GOLDEN / 'two.csv'}", "tracker=offline")
    assert "rotelab sync" in run.stderr and len(run.table("profile"))
