"""Figures as files, and the work that a command leaves to a second process."""

import io
import os
import re
import signal

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread
from support import GOLDEN

from rotelab.report import drawing, relay, style
from rotelab.report.result import Exhibit


def exhibit(name, label="Effect"):
    with style.figure(1.5, 1) as figure:
        figure.add_subplot(xlabel=label).plot([-1, len(name)])
    return Exhibit(name, name, "", figure)


@pytest.fixture
def real_drawing(monkeypatch):
    monkeypatch.setattr(drawing, "images_of", drawing.images_of.real)
    monkeypatch.setattr(drawing, "can_fork", lambda: True)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_picture_is_matplotlibs_own_and_the_pdf_embeds_truetype(real_drawing):
    (images,) = drawing.draw_figures([exhibit("a", "naïve λ Ж")], "png", "pdf").values()
    with matplotlib.rc_context(style.STYLE):
        exhibit("a", "naïve λ Ж").figure.savefig(plain := io.BytesIO(), dpi=drawing.DPI)
    ours, theirs = (imread(io.BytesIO(png)) for png in (images["png"], plain.getvalue()))
    assert np.abs(ours - theirs).mean() < 0.002
    assert b"/FontFile2" in images["pdf"] and not re.search(rb"/Subtype\s*/Type3", images["pdf"])


@pytest.mark.parametrize("child_dies", [False, True])
def test_a_fork_changes_no_picture(real_drawing, monkeypatch, child_dies):
    expected = drawing.draw_figures([exhibit(name) for name in ("a", "bb", "ccc")], "png")
    parent, images_of, here = os.getpid(), drawing.images_of, []

    def draw(figure, endings):
        if child_dies and os.getpid() != parent:
            os.kill(os.getpid(), signal.SIGKILL)
        here.append(figure)
        return images_of(figure, endings)

    monkeypatch.setattr(drawing, "images_of", draw)
    forked = drawing.draw_figures([exhibit(name) for name in expected], "png", may_fork=True)
    assert list(forked.items()) == list(expected.items()) and len(here) == (3 if child_dies else 1)


def test_a_job_outlives_the_process_that_has_its_offline_run(lab, monkeypatch):
    monkeypatch.setattr(relay, "can_fork", lambda: True)
    monkeypatch.setattr(relay, "wandb_run", lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
    run = lab.run("estimate", f"panel={GOLDEN / 'two.csv'}", "tracker=offline")
    assert "rotelab sync" in run.stderr and len(run.table("profile"))
