"""Puts a PEFT adapter on its base model, which stays as it was for the next adapter."""

import copy
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy from peft import PeftModel

from rotelab.errors import require
from rotelab.scoring.fingerprint import Fingerprint
from rotelab.scoring.loading import hash_weight, loading_errors, rounded_hashes
from rotelab.scoring.saved_tensors import read_tensors, require_one_set
from rotelab.scoring.view import copy_modules, unwrap
from rotelab.scoring.weight_files import ADAPTER_CONFIG, adapter_sets
from rotelab.storage.cache import digest, read_json

NOT_ARITHMETIC = {"base_model_name_or_path", "revision", "inference_mode", "peft_version", "auto_mapping"}
SPARE_COPY = re.compile(r"\.(modules_to_save|original_module)\.")  # peft saves resized embeddings more than once.
PLAIN_STARTS = (True, False, "gaussian")  # Other ways to start LoRA, such as PiSSA, rewrite the base's weights.


def load_adapter(folder: Path, base: Any, base_fingerprint: Fingerprint) -> tuple[Any, Fingerprint]:
    """Returns the model with the folder's adapter in it, sharing the base's other weights, and its fingerprint."""
    sets, config = adapter_sets([path.name for path in folder.iterdir()]), read_json(folder / ADAPTER_CONFIG)
    with loading_errors(), warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        saved = read_tensors(folder, sets[0])
        require_one_set(folder, sets, "base_model")
        hashes = {name: hash_weight(name, tensor)[0] for name, tensor in saved.items()}
        model = _writable_copy(base, saved, config)
        _resize_embeddings(model, saved)
        wrapped = PeftModel.from_pretrained(model, str(folder), torch_device="cpu")
        # `from_pretrained` only warns of tensors that it did not load. This call lists them.
        report = wrapped.load_adapter(str(folder), "default", torch_device="cpu")
        missing = sorted(report.missing_keys)
        unused = sorted(name for name in report.unexpected_keys if not SPARE_COPY.search(name))
        require(not missing, f"{len(missing)} of its adapter's weights are missing, such as {missing[:1]}")
        require(not unused, f"its adapter's config leaves {len(unused)} saved tensors unused, such as {unused[:1]}")

    # peft writes sets as lists, in an order that differs from one process to the next.
    settings = {
        key: sorted(value) if isinstance(value, list) and "modules" in key else value
        for key, value in config.items()
        if key not in NOT_ARITHMETIC
    }
    # An adapter is one file, so no part of it can come from another step, and its tensors tell the audit nothing.
    fingerprint = replace(
        base_fingerprint,
        digest=digest([base_fingerprint.digest, hashes, settings]),
        values=digest([base_fingerprint.values, hashes]),
        tensors={},
        rounded=[digest([base_fingerprint.values, rounded]) for rounded in rounded_hashes(saved)],
    )
    return unwrap(wrapped).eval(), fingerprint


def _writable_copy(base: Any, saved: dict[str, Tensor], config: dict[str, Any]) -> Any:
    """Shares each of the base's weights, but for those that loading this adapter could overwrite."""
    shapes = {tensor.shape for tensor in saved.values()}
    is_plain = config.get("peft_type") == "LORA" and config.get("init_lora_weights", True) in PLAIN_STARTS
    is_plain = is_plain and not config.get("trainable_token_indices")

    def convert(weight: Tensor) -> Tensor:
        # In float32, or what the adapter writes would be rounded to the precision that a large base is kept in.
        return weight if is_plain and weight.shape not in shapes else weight.to(torch.float32, copy=True)

    return copy_modules(base, convert)


def _resize_embeddings(model: Any, saved: dict[str, Tensor]) -> None:
    """Follows a fine-tune that added tokens, whose adapter then holds whole embeddings."""
    tables = model.get_input_embeddings(), model.get_output_embeddings()
    sizes = {}
    for name, module in model.named_modules():
        for key in (f"base_model.model.{name}.weight", f"base_model.model.{name}.base_layer.weight"):
            if module in tables and key in saved:
                sizes[module.weight] = len(saved[key])
    if any(size != len(weight) for weight, size in sizes.items()):
        require(
            all(table.weight in sizes for table in tables),
            "its adapter was trained with another vocabulary than its base's, and holds only one of the embeddings",
        )
        config = copy.deepcopy(model.config)
        for module in model.modules():
            if vars(module).get("config") is model.config and module is not model:
                module.config = config
        model.config = config
        model.resize_token_embeddings(max(sizes.values()), mean_resizing=False)
