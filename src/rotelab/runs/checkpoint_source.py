"""Finds a run's checkpoints by step, in a folder or on the Hub. Nothing here loads weights."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from rotelab.errors import InputError, require
from rotelab.runs.checkpoints import Checkpoint, HubCheckpoint, LocalCheckpoint, folder_stamp, is_folder, local_files
from rotelab.runs.step_names import end_of_stage_before, how_to_convert, native_steps, passed_over, steps_of_stage
from rotelab.runs.steps import how_to_skip
from rotelab.scoring.weight_files import ADAPTER_CONFIG, MODEL_CONFIG, checkpoint_files
from rotelab.storage import hub
from rotelab.storage.cache import Cache


class CheckpointSource:
    """The revisions of a Hub repository, or the subfolders of a folder, that are named for a step.

    `base` is the folder or Hub id of the model that training began from. Adapters name their own, which it replaces.
    `stage` chooses among names such as stage2-step1000.
    """

    def __init__(self, path: str, cache: Cache, base: str | None = None, stage: str | None = None) -> None:
        self.path, self.cache, self.base, self.stage = path, cache, base, stage
        self._names: list[str] = []
        self.folder = Path(path).expanduser() if is_folder(path) else None
        self._commits: dict[str, str] = {}
        self._bases: dict[tuple[str, str | None], LocalCheckpoint | HubCheckpoint] = {}

    def steps(self) -> dict[int, str]:
        """Returns the name of each step, in order."""
        if self.folder:
            self._names = [child.name for child in self.folder.iterdir() if not child.is_file()]
        else:
            self._commits = self._commits or hub.branches(self.path, self.cache)
            self._names = list(self._commits)
        return steps_of_stage(self.path, self._names, self.stage) or native_steps(self.path, self._names)

    def passed_over(self, steps: Mapping[int, str]) -> list[str]:
        """Returns notes on what looks like a checkpoint, and is not among the `steps` that were listed."""
        return passed_over(self.path, set(self._names) - set(steps.values()))

    def checkpoints(self, names: Mapping[int, str]) -> list[Checkpoint]:
        """Returns these steps' checkpoints. Refuses, before any weights are downloaded, if one lacks them."""
        with ThreadPoolExecutor(8) as pool:
            listed = list(pool.map(self._listed, names, names.values()))
        broken = [step for step, checkpoint in zip(names, listed, strict=True) if checkpoint is None]
        if broken and (advice := how_to_convert(names[broken[0]])):
            raise InputError(f"{names[broken[0]]} of {self.path} is in its trainer's own format. {advice}")
        if broken:
            raise InputError(
                f"weights or config.json are missing from {', '.join(names[step] for step in broken)} "
                f"of {self.path}. {how_to_skip(broken)}"
            )
        return [self._with_base(checkpoint) for checkpoint in listed if checkpoint]

    def released(self, revision: str | None = None) -> LocalCheckpoint | HubCheckpoint:
        """Returns the folder's own weights, or a repository's `revision` or main. Never a stand-in for a step."""
        checkpoint = self._listed(None, "." if self.folder else revision or "main")
        if checkpoint is None:
            raise InputError(f"weights or config.json are missing from {self.path}")
        return self._with_base(checkpoint)

    def base_checkpoint(self) -> Checkpoint | None:
        """Returns the model that training began from, as step 0.

        It is `base`, or else the end of the stage before, or else the one that the adapters name.
        """
        if self.base:
            return replace(self._base(self.base, None), step=0)
        steps = self.steps()
        if before := end_of_stage_before(self.path, self._names, next(iter(steps.values()), "")):
            return self.checkpoints({0: before})[0]
        candidates = (self._listed(step, name) for step, name in steps.items())
        first = next(filter(None, candidates), None) if steps else self._listed(None, "." if self.folder else "main")
        return replace(self._base_of(first), step=0) if first and ADAPTER_CONFIG in _files_of(first) else None

    def _listed(self, step: int | None, name: str) -> LocalCheckpoint | HubCheckpoint | None:
        """Returns the checkpoint of this name, or None if it lacks weights or their config."""
        if self.folder:
            folder = (self.folder / name).resolve()
            name = folder.name if step is None else name
            # peft saves an adapter that is not named "default" in a subfolder.
            if (
                not local_files(folder)
                and len(inner := list(folder.glob(f"*/{ADAPTER_CONFIG}"))) == 1
                and step is not None
            ):
                folder = inner[0].parent
            files = local_files(folder)
            return LocalCheckpoint(step, name, folder_stamp(folder), str(folder)) if files else None
        listing = hub.model_listing(self.path, name, self._commits.get(name), self.cache)
        sizes = {file: listing["files"][file] for file in checkpoint_files(listing["files"], every_format=False)}
        return HubCheckpoint(step, name, self.path, listing["commit"], sizes, is_kept=step is None) if sizes else None

    def _with_base(self, checkpoint: LocalCheckpoint | HubCheckpoint) -> LocalCheckpoint | HubCheckpoint:
        files = _files_of(checkpoint)
        if ADAPTER_CONFIG not in files:
            return checkpoint
        where = f"{checkpoint.name} of {self.path}"
        require(
            MODEL_CONFIG not in files,
            f"{where} holds two different sets of weights, a whole model and an adapter, and nothing says whether "
            "the adapter was merged into it: move one of them to another folder",
        )
        require(find_spec("peft"), f"{where} is a PEFT adapter, which needs peft: pip install peft")
        return replace(checkpoint, base=self._base_of(checkpoint))

    def _base_of(self, adapter: Checkpoint) -> LocalCheckpoint | HubCheckpoint:
        if self.base:
            base = self._base(self.base, None)
        else:
            config, advice = adapter.read(ADAPTER_CONFIG), "name the model that it was trained on with model.base="
            named = config.get("base_model_name_or_path")
            require(named, f"the adapter {adapter.name} of {self.path} does not name its base: {advice}")
            try:
                base = self._base(named, config.get("revision"))
            except InputError as error:
                raise InputError(f"the base {named} of the adapter {adapter.name} cannot be found: {advice}") from error
        require(base.base is None, f"the base of {adapter.name} is itself an adapter: merge it into its own base first")
        return base

    def _base(self, path: str, revision: str | None) -> LocalCheckpoint | HubCheckpoint:
        if (path, revision) not in self._bases:
            is_folder(path, "model.base")
            self._bases[path, revision] = replace(CheckpointSource(path, self.cache).released(revision), name="base")
        return self._bases[path, revision]


def _files_of(checkpoint: LocalCheckpoint | HubCheckpoint) -> list[str]:
    return local_files(Path(checkpoint.origin)) if isinstance(checkpoint, LocalCheckpoint) else list(checkpoint.files)
