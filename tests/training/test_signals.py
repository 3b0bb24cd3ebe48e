"""A scheduler's signals mean during training what they mean outside it."""

import signal
import sys

import pytest

from rotelab.cli.main import _dispatch


def test_submitits_requeue_status_survives_training(toy, lab, monkeypatch):
    def preempt(_, step, *__):
        """As SLURM does: first SIGTERM, which submitit lets pass, and then the signal on which it requeues."""
        if step in (2, 4):
            signal.raise_signal(signal.SIGTERM if step == 2 else signal.SIGUSR2)

    monkeypatch.setattr("rotelab.report.tracking.Tracking.log_update", preempt)
    before = signal.signal(signal.SIGTERM, lambda *_: None), signal.signal(signal.SIGUSR2, lambda *_: sys.exit(144))
    try:
        monkeypatch.setattr(sys, "argv", ["rotelab", *lab.line("train", *toy.settings)[1]])
        with pytest.raises(SystemExit) as stop:
            _dispatch(sys.argv[1:])  # A launcher's process does not run main, which sets a handler of its own.
    finally:
        signal.signal(signal.SIGTERM, before[0])
        signal.signal(signal.SIGUSR2, before[1])
    assert stop.value.code == 144
