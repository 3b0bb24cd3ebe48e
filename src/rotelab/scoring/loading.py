"""Loads weights strictly and in float32, and takes their fingerprint."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
import xxhash

from rotelab.errors import InputError, require
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.storage.cache import digest

SMALLEST_TELLING_TENSOR = 256
NOT_ARCHITECTURE = {
    "_name_or_path",
    "transformers_version",
    "dtype",
    "torch_dtype",
    "use_cache",
    "rotelab_order",
}


def quieten_transformers() -> None:
    """What its warnings report is refused here by name."""
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"  # A .bin would otherwise start a job on the Hub.
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()


@cache
def device_for(accelerator: str) -> torch.device:
    """One device a job, chosen as Lightning's trainer would choose it."""
    from lightning.fabric import Fabric
    from lightning.fabric.plugins.environments import LightningEnvironment
    from lightning.fabric.utilities.exceptions import MisconfigurationException

    try:
        return Fabric(accelerator=accelerator, devices=1, plugins=[LightningEnvironment()]).device
    except (RuntimeError, MisconfigurationException) as error:
        raise InputError(f"trainer.accelerator={accelerator} is not available on this machine") from error


def load_model(folder: Path, kind: str = "AutoModelForCausalLM") -> Any:
    """transformers would fill missing weights at random, and compute in the type they are stored in."""
    quieten_transformers()
    try:
        model, report = getattr(transformers, kind).from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=False, weights_only=True, output_loading_info=True
        )
    except Exception as error:  # Each weight format fails in its own way.
        raise InputError(f"its weights cannot be loaded: {' '.join(str(error).split())[:300]}") from error
    missing = sorted(report["missing_keys"])
    require(not missing, f"{len(missing)} of its weights are missing, such as {missing[:1]}")
    return model


def take_fingerprint(model: Any) -> Fingerprint:
    hashes, telling = {}, {}
    for name, parameter in model.named_parameters():
        values = parameter.detach().flatten() + 0.0  # Turns -0.0 into 0.0.
        low, high = values.aminmax()
        require(low.isfinite() and high.isfinite(), f"its tensor {name} has non-finite values")
        hashes[name] = xxhash.xxh3_128_hexdigest(values.numpy().data)
        if len(values) >= SMALLEST_TELLING_TENSOR and low < high:
            telling[name] = hashes[name]
    config = {key: repr(value) for key, value in model.config.to_dict().items() if key not in NOT_ARCHITECTURE}
    return Fingerprint(digest([hashes, config]), digest(hashes), telling, *count_parameters(model))


def count_parameters(model: Any) -> tuple[int, int]:
    """All of them, and those outside the embeddings."""
    tables = [module.weight for module in model.modules() if isinstance(module, torch.nn.Embedding)]
    embeddings = {*tables, model.get_output_embeddings().weight}
    total = sum(parameter.numel() for parameter in model.parameters())
    return total, total - sum(table.numel() for table in embeddings)
