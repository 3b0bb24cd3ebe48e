"""Leaves an offline W&B run to a second process, which starts W&B while the job does its work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rotelab.report.forking import Forked, can_fork
from rotelab.report.tracking import Tracking
from rotelab.report.wandb_runs import say_failure, wandb_run
from rotelab.settings.tracker import TrackerConfig


class Relay(Tracking):
    """Passes what is logged on to the process that has the run."""

    def __init__(self, child: Forked) -> None:
        super().__init__()
        self.child = child

    def log_update(self, step: int, loss: float, lr: float) -> None:
        self.child.send((Tracking.log_update, step, loss, lr))

    def log_folder(self, folder: Path, inputs: Sequence[tuple[str, Path]] = ()) -> None:
        self.child.send((Tracking.log_folder, folder, inputs))


@contextmanager
def job_tracking(tracker: TrackerConfig, config: Mapping[str, Any], folder: Path, *, alone: bool) -> Iterator[Tracking]:
    """Opens a job's run, as `wandb_run` does. If W&B fails, the job goes on and says so."""
    # An online run stays in this process, where W&B can ask for a login.
    opener = _relayed if tracker.mode == "offline" and can_fork() else wandb_run
    with opener(tracker, config, folder, alone=alone) as tracked:
        yield tracked
    if tracked.failure:
        say_failure("W&B failed during this job", folder, tracked.failure)


@contextmanager
def _relayed(tracker: TrackerConfig, config: Mapping[str, Any], folder: Path, *, alone: bool) -> Iterator[Tracking]:
    def log(messages: Iterator[Any]) -> str:
        starting = Tracking()
        with starting.surviving():
            with wandb_run(tracker, config, folder, alone=alone) as tracked:
                for method, *arguments in messages:
                    method(tracked, *arguments)
            return tracked.failure or ""
        return str(starting.failure)

    relay = Relay(Forked(log))
    try:
        yield relay
    except BaseException:
        relay.child.send((_fail,))
        raise
    finally:
        failure = relay.child.result()
        relay.failure = "its process ended early" if failure is None else failure


def _fail(_: Tracking) -> None:
    """Ends the child's run as a failed one."""
    raise RuntimeError("the job failed")
