"""Tells from file names alone which sets of weights a checkpoint holds."""

import re
from collections import defaultdict
from collections.abc import Collection

CAUSAL = "AutoModelForCausalLM"  # The transformers class that loads them, unless another is named.
MODEL_CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")  # In peft's order of preference.
FORMATS = (("model", "safetensors"), ("pytorch_model", "bin"))  # In transformers'.


def weight_sets(names: Collection[str]) -> list[list[str]]:
    """Returns the files of each whole set of a model's weights, starting with the one that transformers loads."""
    sets = []
    for stem, ending in FORMATS:
        if f"{stem}.{ending}" in names:
            sets.append([f"{stem}.{ending}"])
        shards = defaultdict(list)
        for name in sorted(names):
            if match := re.fullmatch(rf"{stem}-\d+-of-(\d+)\.{ending}", name):
                shards[int(match[1])].append(name)
        if f"{stem}.{ending}.index.json" in names:
            sets += [files for count, files in shards.items() if len(files) >= count]
    return sets


def adapter_sets(names: Collection[str]) -> list[list[str]]:
    """Returns the file of each set of an adapter's weights, starting with the one that peft loads."""
    return [[name] for name in ADAPTER_WEIGHTS if name in names and ADAPTER_CONFIG in names]


def checkpoint_files(names: Collection[str], *, every_format: bool) -> list[str]:
    """Returns the config and the weights of a model or an adapter, or nothing if either is missing.

    Without `every_format`, a `.bin` beside safetensors is left out, so that it need not be downloaded.
    """
    files = []
    for config, sets in ((MODEL_CONFIG, weight_sets(names)), (ADAPTER_CONFIG, adapter_sets(names))):
        if config in names and sets:
            indexes = [index for stem, ending in FORMATS if (index := f"{stem}.{ending}.index.json") in names]
            weights = [*(name for files in sets for name in files), *(indexes if config == MODEL_CONFIG else [])]
            ending = sets[0][0].rpartition(".")[2]
            files += [config, *(name for name in weights if every_format or f".{ending}" in name)]
    return files
