"""Goes through a run's checkpoints: one in use, the next on its way, and each audited as it arrives."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rotelab.errors import InputError, NonFinite
from rotelab.runs.audit import Audited, audit_weights
from rotelab.runs.checkpoints import Checkpoint, require_unchanged
from rotelab.runs.claims import Claims, claim_one
from rotelab.runs.steps import how_to_skip
from rotelab.scoring.fingerprint import FINGERPRINT_VERSION, Fingerprint
from rotelab.scoring.weight_files import CAUSAL
from rotelab.storage.cache import Cache
lazy from rotelab.scoring.adapters import load_adapter
lazy from rotelab.scoring.devices import device_groups, place
lazy from rotelab.scoring.loading import load_model, take_fingerprint

Wanted = Callable[[Checkpoint, Fingerprint], bool]
Work = Callable[[Checkpoint, Fingerprint, Any], None]
Loaded = tuple[Any, Fingerprint]  # A model on its device.


@dataclass(frozen=True)
class _Use:
    """What a model is loaded for."""

    kind: str = CAUSAL
    lean: bool = True  # It is only run through a `Backbone`, so its weights may stay as they are stored.
    is_run: bool = True  # Otherwise it stays off the device.


class UnusableCheckpoint(InputError):
    """One checkpoint's own files are at fault. `fault` says how, without the advice."""

    def __init__(self, fault: str, advice: str | None = None) -> None:
        super().__init__(f"{fault}. {advice}" if advice else fault)
        self.fault = fault


class CheckpointLoader:
    """Loads checkpoints onto a device, and audits them.

    Fingerprints are remembered, so a checkpoint whose results are cached is neither fetched nor loaded. The base of
    a series of adapters is loaded once, and kept for as long as the loader is.
    """

    def __init__(self, checkpoints: Sequence[Checkpoint], cache: Cache, accelerator: str) -> None:
        self.checkpoints, self.cache, self.accelerator = list(checkpoints), cache, accelerator
        self.share = 0, 1  # Of each checkpoint's sequences, a worker may take only the k-th of n parts.
        self._fingerprints: dict[str, Fingerprint] = {}
        self._bases: dict[tuple[str, _Use], Loaded] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_bases": {}}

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

    def device_groups(self, checkpoint: Checkpoint) -> list[list[Any]]:
        """Returns the groups of devices that can each hold the checkpoint. One that fits none is refused."""
        return device_groups(self.accelerator, checkpoint.weight_bytes(), checkpoint.name)

    def has_workers(self, checkpoints: Sequence[Checkpoint]) -> bool:
        """Says whether there are checkpoints, and devices for several copies of them."""
        return bool(checkpoints) and len(self.device_groups(checkpoints[-1])) > 1

    def own_share(self, ids: np.ndarray) -> np.ndarray:
        """Returns those of these sequences that are this worker's to measure."""
        return ids[ids % self.share[1] == self.share[0]]

    def load(self, checkpoint: Checkpoint, kind: str = CAUSAL) -> Any:
        """Returns one checkpoint's model on the device, in float32, as the transformers class `kind`."""
        self.device_groups(checkpoint)
        return self._fetch_and_load(checkpoint, _Use(kind, lean=False))[0]

    def identify(self, checkpoint: Checkpoint) -> Fingerprint:
        """Returns a checkpoint's fingerprint, and loads it to check it if no job has."""
        return self.fingerprint(checkpoint) or self._fetch_and_load(checkpoint, _Use(is_run=False))[1]

    def claims(self, checkpoints: Sequence[Checkpoint], wanted: Wanted) -> Claims:
        """Starts to fetch the checkpoints that are `wanted`, unless the audit or their size already refuses them."""

        def needed(checkpoint: Checkpoint) -> bool:
            fingerprint = self.fingerprint(checkpoint)
            return fingerprint is None or wanted(checkpoint, fingerprint)

        for checkpoint in self.checkpoints:
            require_unchanged(checkpoint)
        self.audited()
        queue = [checkpoint for checkpoint in checkpoints if needed(checkpoint)]
        if queue:
            self.device_groups(max(queue, key=lambda checkpoint: checkpoint.weight_bytes()))
        return Claims(queue, needed, self.cache)

    def visit(self, checkpoints: Sequence[Checkpoint], wanted: Wanted, work: Work) -> None:
        """Calls `work` with the model of each checkpoint that is still `wanted` once no other job has it."""
        with self.claims(checkpoints, wanted) as claims:
            while claim := claims.take():
                try:
                    self.use(claim.checkpoint, claim.folder, claim.scratch, work)
                finally:
                    claim.release()
        self.audited()

    def use(self, checkpoint: Checkpoint, folder: Path, scratch: Path, work: Work) -> None:
        """Loads and audits a checkpoint that was fetched into `folder`, and calls `work` with it."""
        model, fingerprint = self._load(checkpoint, folder, scratch, _Use())
        self.audited()
        try:
            work(checkpoint, fingerprint, model)
        except InputError as error:
            raise self._named(checkpoint, error, can_skip=isinstance(error, NonFinite)) from error

    def _fetch_and_load(self, checkpoint: Checkpoint, use: _Use) -> Loaded:
        claim = claim_one([checkpoint], lambda _: True, self.cache)
        assert claim
        try:
            return self._load(checkpoint, claim.folder, claim.scratch, use)
        finally:
            claim.release()

    def _load(self, checkpoint: Checkpoint, folder: Path, scratch: Path, use: _Use) -> Loaded:
        if checkpoint.base is None:
            return self._load_whole(checkpoint, lambda: folder, use)
        base = checkpoint.base
        loaded_base = self._load_whole(base, lambda: base.fetch(scratch), use)
        try:
            return self._remember(checkpoint, *load_adapter(folder, *loaded_base))
        except InputError as error:
            raise self._named(checkpoint, error, can_skip=True) from error

    def _load_whole(self, checkpoint: Checkpoint, fetch: Callable[[], Path], use: _Use) -> Loaded:
        if (checkpoint.identity, use) in self._bases:
            return self._bases[checkpoint.identity, use]
        is_base = any(other.base and other.base.identity == checkpoint.identity for other in self.checkpoints)
        folder = fetch()
        try:
            model = load_model(folder, use.kind, use.lean)
            fingerprint = self.fingerprint(checkpoint) or take_fingerprint(model)
        except InputError as error:
            raise self._named(checkpoint, error, can_skip=not is_base) from error
        loaded = self._remember(checkpoint, model, fingerprint)
        if use.is_run:
            place(model, self.device_groups(checkpoint)[0])
        if is_base:
            self._bases[checkpoint.identity, use] = loaded
        return loaded

    def _remember(self, checkpoint: Checkpoint, model: Any, fingerprint: Fingerprint) -> Loaded:
        require_unchanged(checkpoint)
        self.cache.store("weights", _weights_key(checkpoint), asdict(fingerprint))
        return model, fingerprint

    def _named(self, checkpoint: Checkpoint, error: InputError, can_skip: bool) -> InputError:
        advice = how_to_skip([checkpoint.step]) if can_skip and len(self.checkpoints) > 1 else None
        return UnusableCheckpoint(f"{checkpoint.name}: {error}", advice)


def _weights_key(checkpoint: Checkpoint) -> list[Any]:
    return [FINGERPRINT_VERSION, checkpoint.identity]
