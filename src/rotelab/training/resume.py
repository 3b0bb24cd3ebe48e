"""Saves the state that a killed run goes on from, and trusts it only while all that the run wrote is whole."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from rotelab.storage.cache import atomic, digest, file_digest

RESUME = "resume.pt"


def save_resume_state(folder: Path, state: dict[str, Any]) -> None:
    """Writes the model's and the optimizer's state, and the log, whole or not at all."""
    # Through memory, since torch aborts the process if a signal closes the file under its writer.
    torch.save(state, content := io.BytesIO())
    with atomic(folder / RESUME) as draft:
        draft.write_bytes(content.getbuffer())


def load_resume_state(folder: Path) -> dict[str, Any] | None:
    """Returns the saved state, or None if it or an earlier checkpoint is missing or damaged.

    Training is repeatable, so the run then starts again and ends with the same weights.
    """
    try:
        with zipfile.ZipFile(folder / RESUME) as archive:
            if archive.testzip():  # torch does not look at the checksums that it writes.
                return None
        state = torch.load(folder / RESUME, map_location="cpu", weights_only=True)
        digests = state["log"]["checkpoints"]
        present = {step: checkpoint_digest(folder, step) for step in digests}
    except Exception:  # A damaged archive fails in many ways.
        return None
    return state if digests == present else None


def checkpoint_digest(folder: Path, step: int) -> str:
    """Returns a hash of the files of one of the run's checkpoints."""
    checkpoint = folder / "checkpoints" / f"step{step}"
    return digest({path.name: file_digest(path) for path in checkpoint.iterdir()})
