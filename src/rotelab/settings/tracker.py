"""The `tracker` group: Weights & Biases."""

from dataclasses import dataclass, field

from rotelab.errors import require_choice


@dataclass
class TrackerConfig:
    mode: str = "offline"
    """offline, online or none."""
    project: str = "rotelab"
    entity: str | None = None
    name: str | None = None
    """None: made from the command and what the line overrides."""
    group: str | None = None
    """None: a sweep's jobs share a group named after its folder."""
    tags: list[str] = field(default_factory=list)
    passages: bool = False
    """Also send files that quote the corpus, which may be private."""

    def __post_init__(self) -> None:
        require_choice("tracker.mode", self.mode, ("offline", "online", "none"))
