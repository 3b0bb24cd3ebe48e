"""Facts about the Pythia suite (Biderman et al., 2023), from its configs and its issue tracker."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SEED = 1234
STEPS = 143_000
WARMUP = 1430
PEAK_LR = {
    **dict.fromkeys(("14m", "31m", "70m"), 1e-3),
    "160m": 6e-4,
    "410m": 3e-4,
    "1b": 2.5e-4,  # As its config files have it. Its model card says 3e-4.
    "1.4b": 2e-4,
    "2.8b": 1.6e-4,
    "6.9b": 1.2e-4,
    "12b": 1.2e-4,
}
# Users report that these revisions hold the final model's weights, or one shard of them, or none.
KNOWN_BAD = {
    "pythia-2.8b": {
        *(2**power for power in range(10)),
        *range(0, 65_001, 1000),
        *(1000 * step for step in (70, 80, 90, 100, 103, 110, 120, 130, 140)),
    },
    "pythia-12b": {50_000, 58_000},
    "pythia-410m-seed2": {111_000},
    "pythia-410m-seed6": {88_000},
    "pythia-410m-seed9": {40_000},
}


@dataclass(frozen=True)
class PythiaName:
    """What a released Pythia model's name says of it."""

    size: str
    deduped: bool
    variant: str  # Such as -seed3 or -v0: another run.

    @property
    def order_seed(self) -> int | None:
        """The seed of its order, or None if that is not documented."""
        if not self.variant or self.variant.startswith("-weight-seed"):
            return SEED
        match = re.fullmatch(r"-seed([1-9])", self.variant)
        return int(match[1]) if match and not self.deduped else None


def parse_name(path: str) -> PythiaName | None:
    """Recognises one of EleutherAI's Hub ids, or a folder named after one."""
    if not (path.lower().startswith("eleutherai/") or Path(path).expanduser().is_dir()):
        return None
    match = re.search(r"(?:^|/)pythia-(\d[\d.]*[mb])(-deduped)?([^/]*)/?$", path.lower())
    return PythiaName(match[1], bool(match[2]), match[3]) if match else None


def known_bad(path: str) -> set[int]:
    """The steps of a Hub repository that are reported to hold wrong weights."""
    owner, _, name = path.lower().rpartition("/")
    return KNOWN_BAD.get(name, set()) if owner == "eleutherai" else set()


def learning_rate(size: str, step: np.ndarray) -> np.ndarray:
    """The rate of each optimizer step.

    GPT-NeoX 1.0 aims its cosine at zero and clips it at a tenth, so the rate is flat from about step 115,139.
    """
    done = step - 1
    cosine = np.maximum(0.1, (1 + np.cos(np.pi * (done - WARMUP) / STEPS)) / 2)
    return PEAK_LR[size] * np.where(done <= WARMUP, done / WARMUP, cosine)
