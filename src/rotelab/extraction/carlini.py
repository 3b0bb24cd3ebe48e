"""The sample that Carlini et al. released: prompts_L.npy, whole sequences of GPT-2 ids, and counts_L.npy."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from rotelab.data.arrays import load_ids
from rotelab.data.shuffle import shuffled
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.indexing.windows import Windows, first_in_each_bucket

GPT2_LANDMARKS = {0: "!", 262: "Ġthe", 50255: "Ġgazed", 50256: "<|endoftext|>"}


def released_files(path: Path) -> dict[int, Path]:
    """Returns the released files of prompts that `path` names or holds, by length."""
    files = path.rglob("prompts_*.npy") if path.is_dir() else [path]
    return dict(sorted((int(m[1]), file) for file in files if (m := re.fullmatch(r"prompts_(\d+)\.npy", file.name))))


def is_gpt2(tokenizer: Tokenizer) -> bool:
    """Whether a tokenizer gives GPT-2's ids, which the released prompts are in."""
    return all(tokenizer.backend.id_to_token(number) == token for number, token in GPT2_LANDMARKS.items())


def sample_released(files: dict[int, Path], lengths: Sequence[int], size: int, seed: int) -> list[Windows]:
    """Draws released prompts of each length, as many for each bucket of repeat counts."""
    absent = sorted(set(lengths) - files.keys())
    require(not absent, f"sampler.lengths has {absent}, and the released prompts have the lengths {list(files)}")
    samples, first = [], 0
    for length, path in files.items():
        prompts, counts_path = load_ids(path), path.with_name(f"counts_{length}.npy")
        require(counts_path.is_file(), f"{path} needs {counts_path.name} beside it, for each sequence's duplicates")
        counts = load_ids(counts_path)
        # Their README indexes by bucket and then by item, and their script saves flat arrays.
        require(prompts.shape[-1] == length, f"{path} has sequences of {prompts.shape[-1]} tokens, not {length}")
        prompts, counts = prompts.reshape(-1, length), counts.reshape(-1).astype(np.int64)
        require(len(prompts) == len(counts), f"{path} has {len(prompts):,} sequences, and its counts {len(counts):,}")
        if length in lengths:
            # A count of 0 marks a row of zeros that stands in for a failed search, and is easy to continue.
            real = shuffled(np.flatnonzero(counts > 0), seed, "rows")
            chosen = np.sort(first_in_each_bucket([(real, counts[real])], size)).astype(np.int64)
            table = pd.DataFrame({"sequence": first + chosen, "duplicates": counts[chosen]})
            samples.append(Windows(np.asarray(prompts[chosen]), table))
        first += len(counts)
    return samples
