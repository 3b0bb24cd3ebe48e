"""Goes through a run's checkpoints: one in use, the next on its way, and each audited as it arrives."""

import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, Timeout

from rotelab.errors import InputError, NonFinite
from rotelab.runs.audit import Audited, audit_weights
from rotelab.runs.checkpoints import Checkpoint, how_to_skip
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.storage.cache import Cache

Wanted = Callable[[Checkpoint, Fingerprint], bool]
Work = Callable[[Checkpoint, Fingerprint, Any], None]


@dataclass(frozen=True)
class _Claim:
    checkpoint: Checkpoint
    lock: BaseFileLock
    scratch: Path
    folder: Path

    def release(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.lock.release()


class CheckpointLoader:
    """Fingerprints are remembered, so a checkpoint whose results are cached is neither fetched nor loaded."""

    def __init__(self, checkpoints: Sequence[Checkpoint], cache: Cache, accelerator: str) -> None:
        self.checkpoints, self.cache, self.accelerator = list(checkpoints), cache, accelerator
        self._known: dict[str, Fingerprint] = {}

    @property
    def steps(self) -> list[int]:
        return [checkpoint.step for checkpoint in self.checkpoints if checkpoint.step is not None]

    def fingerprint(self, checkpoint: Checkpoint) -> Fingerprint | None:
        if checkpoint.identity not in self._known and (stored := self.cache.recall("weights", checkpoint.identity)):
            self._known[checkpoint.identity] = Fingerprint(**stored)
        return self._known.get(checkpoint.identity)

    def audited(self) -> Audited:
        """Every checkpoint that any job has loaded so far."""
        known = [(checkpoint, found) for checkpoint in self.checkpoints if (found := self.fingerprint(checkpoint))]
        audit_weights(known)
        return known

    def visit(self, checkpoints: Sequence[Checkpoint], wanted: Wanted, work: Work) -> None:
        """Calls `work` with the model of each checkpoint that is still `wanted` once no other job has it."""

        def needed(checkpoint: Checkpoint) -> bool:
            fingerprint = self.fingerprint(checkpoint)
            return fingerprint is None or wanted(checkpoint, fingerprint)

        self.audited()
        queue = [checkpoint for checkpoint in checkpoints if needed(checkpoint)]
        coming = _in_background(lambda: self._claim(queue, needed))
        try:
            while claim := coming.result():
                coming = _in_background(lambda: self._claim(queue, needed))
                try:
                    self._use(claim, work)
                finally:
                    claim.release()
        except BaseException:
            queue.clear()
            coming.add_done_callback(_release)
            raise
        self.audited()

    def _claim(self, queue: list[Checkpoint], needed: Callable[[Checkpoint], bool]) -> _Claim | None:
        """Prefers a checkpoint that is free, so that two jobs share the work and neither waits."""
        while pending := list(queue):
            for checkpoint in pending:
                lock = self.cache.lock("downloads", checkpoint.identity)
                with suppress(Timeout):
                    lock.acquire(timeout=0.05)
                    break
            else:
                continue
            try:
                queue[:] = [other for other in queue if other is not checkpoint]
                if needed(checkpoint):
                    scratch = self.cache.path("downloads", checkpoint.identity)
                    return _Claim(checkpoint, lock, scratch, checkpoint.fetch(scratch))
            except BaseException:
                lock.release()
                raise
            lock.release()
        return None

    def _use(self, claim: _Claim, work: Work) -> None:
        from rotelab.scoring.loading import device_for, load_model, take_fingerprint

        checkpoint, device = claim.checkpoint, device_for(self.accelerator)
        advice = "" if len(self.checkpoints) == 1 else f". {how_to_skip([checkpoint.step])}"
        try:
            model = load_model(claim.folder)
            fingerprint = self.fingerprint(checkpoint) or take_fingerprint(model)
        except InputError as error:
            raise InputError(f"{checkpoint.name}: {error}{advice}") from error
        self.cache.store("weights", checkpoint.identity, asdict(fingerprint))
        self.audited()
        try:
            work(checkpoint, fingerprint, model.to(device))
        except InputError as error:
            raise InputError(f"{checkpoint.name}: {error}{advice * isinstance(error, NonFinite)}") from error


def _in_background(task: Callable[[], _Claim | None]) -> Future[_Claim | None]:
    """A daemon thread, since an executor's would hold up a job that is told to stop until its download ends."""
    future: Future[_Claim | None] = Future()

    def run() -> None:
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _release(future: Future[_Claim | None]) -> None:
    if not future.exception() and (claim := future.result()):
        claim.release()
