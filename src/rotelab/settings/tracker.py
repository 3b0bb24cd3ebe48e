"""The `tracker` group: Weights & Biases."""

import os
from dataclasses import dataclass, field, replace
from typing import Self

from rotelab.errors import require, require_choice

PROJECT = "rotelab"
MODES = ("none", "offline", "online")  # From the one that sends least.
WANDB_MODES = {"disabled": "none", "offline": "offline", "dryrun": "offline"} | dict.fromkeys(
    ["online", "run", "shared"], "online"
)


@dataclass
class TrackerConfig:
    """Where a job is logged. What is left unset follows W&B's environment variables."""

    mode: str = "auto"
    """offline, online or none, but never more than WANDB_MODE allows. auto: as WANDB_MODE says, or else offline."""
    project: str | None = None
    """None: WANDB_PROJECT, or else rotelab."""
    entity: str | None = None
    """None: WANDB_ENTITY, or else the account's default."""
    name: str | None = None
    """None: WANDB_NAME, or else made from the command and what the line overrides."""
    group: str | None = None
    """None: WANDB_RUN_GROUP, or else a sweep's jobs share a group named after its folder."""
    tags: list[str] = field(default_factory=list)
    """WANDB_TAGS are added to these."""
    passages: bool = False
    """Also send files that quote the corpus, which may be private."""

    def __post_init__(self) -> None:
        require_choice("tracker.mode", self.mode, ("auto", *MODES))

    def resolved(self, name: str | None = None, group: str | None = None) -> Self:
        """These settings with W&B's variables applied. `name` and `group` are used where neither gives one."""
        allowed = _wandb_mode() if self.mode != "none" else None
        mode = (allowed or "offline") if self.mode == "auto" else min(self.mode, allowed or "online", key=MODES.index)
        tags = [tag.strip() for tag in os.environ.get("WANDB_TAGS", "").split(",") if tag.strip()]
        return replace(
            self,
            mode=mode,
            project=self.project or os.environ.get("WANDB_PROJECT") or PROJECT,
            entity=self.entity or os.environ.get("WANDB_ENTITY") or None,
            name=self.name or os.environ.get("WANDB_NAME") or name,
            group=self.group or os.environ.get("WANDB_RUN_GROUP") or group,
            tags=list(dict.fromkeys([*self.tags, *tags])),
        )


def require_uploads() -> None:
    """Refuses to go on if W&B's variables forbid uploads."""
    require(_wandb_mode() in (None, "online"), "WANDB_MODE or WANDB_DISABLED forbids uploads: unset it to send this")


def _wandb_mode() -> str | None:
    if os.environ.get("WANDB_DISABLED", "").lower() in ("true", "1", "yes"):
        return "none"
    mode = os.environ.get("WANDB_MODE")
    if mode:
        require_choice("WANDB_MODE", mode, WANDB_MODES)
    return WANDB_MODES[mode] if mode else None
