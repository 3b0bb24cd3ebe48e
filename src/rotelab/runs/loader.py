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
from rotelab.runs.checkpoints import Checkpoint, how_to_skip, require_unchanged
from rotelab.scoring.fingerprint import FINGERPRINT_VERSION, Fingerprint
from rotelab.scoring.weight_files import CAUSAL
from rotelab.storage.cache import Cache

Wanted = Callable[[Checkpoint, Fingerprint], bool]
Work = Callable[[Checkpoint, Fingerprint, Any], None]
Loaded = tuple[Any, Fingerprint]  # A model on its device.


@dataclass(frozen=True)
class _Claim:
    """A fetched checkpoint that no other job is working on."""

    checkpoint: Checkpoint
    lock: BaseFileLock
    scratch: Path
    folder: Path

    def release(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.lock.release()


class CheckpointLoader:
    """Loads checkpoints onto a device, and audits them.

    Fingerprints are remembered, so a checkpoint whose results are cached is neither fetched nor loaded. The base of
    a series of adapters is loaded once, and kept for as long as the loader is.
    """

    def __init__(self, checkpoints: Sequence[Checkpoint], cache: Cache, accelerator: str) -> None:
        self.checkpoints, self.cache, self.accelerator = list(checkpoints), cache, accelerator
        self._fingerprints: dict[str, Fingerprint] = {}
        self._bases: dict[str, Loaded] = {}

    @property
    def steps(self) -> list[int]:
        """The checkpoints' optimizer steps."""
        return [checkpoint.step for checkpoint in self.checkpoints if checkpoint.step is not None]

    def fingerprint(self, checkpoint: Checkpoint) -> Fingerprint | None:
        """Returns a checkpoint's fingerprint, or None if no job has loaded it yet."""
        identity = checkpoint.identity
        if identity not in self._fingerprints and (stored := self.cache.recall("weights", _weights_key(checkpoint))):
            self._fingerprints[identity] = Fingerprint(**stored)
        return self._fingerprints.get(identity)

    def audited(self) -> Audited:
        """Audits and returns every checkpoint that any job has loaded so far, with its fingerprint."""
        pairs = [(checkpoint, self.fingerprint(checkpoint)) for checkpoint in self.checkpoints]
        known = [(checkpoint, fingerprint) for checkpoint, fingerprint in pairs if fingerprint]
        audit_weights(known)
        return known

    def load(self, checkpoint: Checkpoint, kind: str = CAUSAL) -> Any:
        """Returns one checkpoint's model on the device, in float32, as the transformers class `kind`."""
        claim = self._claim([checkpoint], lambda _: True)
        assert claim
        try:
            return self._load(claim, kind)[0]
        finally:
            claim.release()

    def visit(self, checkpoints: Sequence[Checkpoint], wanted: Wanted, work: Work) -> None:
        """Calls `work` with the model of each checkpoint that is still `wanted` once no other job has it."""

        def needed(checkpoint: Checkpoint) -> bool:
            fingerprint = self.fingerprint(checkpoint)
            return fingerprint is None or wanted(checkpoint, fingerprint)

        for checkpoint in self.checkpoints:
            require_unchanged(checkpoint)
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
        model, fingerprint = self._load(claim, CAUSAL)
        self.audited()
        try:
            work(claim.checkpoint, fingerprint, model)
        except InputError as error:
            raise self._named(claim.checkpoint, error, can_skip=isinstance(error, NonFinite)) from error

    def _load(self, claim: _Claim, kind: str) -> Loaded:
        from rotelab.scoring.adapters import load_adapter

        checkpoint = claim.checkpoint
        if checkpoint.base is None:
            return self._load_whole(checkpoint, lambda: claim.folder, kind)
        base = checkpoint.base
        loaded_base = self._load_whole(base, lambda: base.fetch(claim.scratch), kind)
        try:
            return self._remember(checkpoint, *load_adapter(claim.folder, *loaded_base))
        except InputError as error:
            raise self._named(checkpoint, error, can_skip=True) from error

    def _load_whole(self, checkpoint: Checkpoint, fetch: Callable[[], Path], kind: str) -> Loaded:
        from rotelab.scoring.loading import device_for, load_model, take_fingerprint

        if checkpoint.identity in self._bases:
            return self._bases[checkpoint.identity]
        is_base = any(other.base and other.base.identity == checkpoint.identity for other in self.checkpoints)
        device, folder = device_for(self.accelerator), fetch()
        try:
            model = load_model(folder, kind)
            fingerprint = self.fingerprint(checkpoint) or take_fingerprint(model)
        except InputError as error:
            raise self._named(checkpoint, error, can_skip=not is_base) from error
        loaded = self._remember(checkpoint, model.to(device), fingerprint)
        if is_base:
            self._bases[checkpoint.identity] = loaded
        return loaded

    def _remember(self, checkpoint: Checkpoint, model: Any, fingerprint: Fingerprint) -> Loaded:
        require_unchanged(checkpoint)
        self.cache.store("weights", _weights_key(checkpoint), asdict(fingerprint))
        return model, fingerprint

    def _named(self, checkpoint: Checkpoint, error: InputError, can_skip: bool) -> InputError:
        if can_skip and len(self.checkpoints) > 1:
            return InputError(f"{checkpoint.name}: {error}. {how_to_skip([checkpoint.step])}")
        return InputError(f"{checkpoint.name}: {error}")


def _weights_key(checkpoint: Checkpoint) -> list[Any]:
    return [FINGERPRINT_VERSION, checkpoint.identity]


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
