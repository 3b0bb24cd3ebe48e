"""Checks that the weights that were saved are the weights that get scored."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from rotelab.errors import require

# Attention masks and position tables, which older versions of transformers saved and which it now computes.
CONSTANT = re.compile(
    r"(^|\.)((attn|attention)\.(masked_)?bias|transformer\.bias|causal_mask|inv_freq|position_ids|_extra_state"
    r"|(cos|sin)_cached|embed_positions(\._float_tensor|\.weights)?)$"
)


def read_tensors(folder: Path, files: Sequence[str]) -> dict[str, Tensor]:
    """Returns the tensors in these files, by name, without the constant ones. Nothing but tensors is unpickled."""
    tensors = {}
    for path in (folder / name for name in files):
        if path.suffix == ".safetensors":
            tensors.update(load_file(path))
        else:
            with path.open("rb") as file:
                is_zip = file.read(2) == b"PK"  # Only that format can be mapped.
            tensors.update(torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip))
    return {name: value for name, value in tensors.items() if isinstance(value, Tensor) and not CONSTANT.search(name)}


def require_all_used(folder: Path, files: Sequence[str], unexpected: Collection[str]) -> None:
    """Refuses saved tensors that the model has no place for, other than constants and biases of zero."""
    unused = sorted(name for name in unexpected if not CONSTANT.search(name))
    if unused and all(name.endswith(".bias") for name in unused):
        saved = read_tensors(folder, files)
        unused = [name for name in unused if name not in saved or saved[name].any()]
    require(
        not unused,
        f"its config leaves {len(unused)} of its saved tensors unused, such as {', '.join(unused[:1])}, "
        "so it does not describe the model that was trained",
    )


def require_one_set(folder: Path, sets: Sequence[Sequence[str]], prefix: str) -> None:
    """Refuses sets of weights that differ. A copy in another format, layout or precision is the same set.

    `prefix` begins the names of the model's body, and some files leave it out.
    """

    def read(files: Sequence[str]) -> dict[str, Tensor]:
        return {name.removeprefix(f"{prefix}."): value for name, value in read_tensors(folder, files).items()}

    loaded = read(sets[0]) if len(sets) > 1 else {}
    for files in sets[1:]:
        try:
            other = read(files)
        except Exception:  # Such as a Git LFS pointer, which holds no weights to mistake for the others.
            continue
        for name in sorted(loaded.keys() | other.keys()):
            here, there = (loaded, other) if name in loaded else (other, loaded)
            # A tied tensor is saved under one of its names or under both.
            candidates = [there[name]] if name in there else there.values()
            require(
                any(_same(here[name], candidate) for candidate in candidates),
                f"it holds two different sets of weights, in {sets[0][0]} and {files[0]} (they differ in {name}): "
                "remove the one that is out of date",
            )


def _same(left: Tensor, right: Tensor) -> bool:
    """Whether either is the other, rounded to its own type."""
    if left.shape != right.shape:
        return False
    narrow, wide = sorted((left, right), key=Tensor.element_size)
    return torch.equal(narrow, wide.to(narrow.dtype)) or (
        narrow.element_size() == wide.element_size() and torch.equal(wide, narrow.to(wide.dtype))
    )
