"""Makes the model that training starts from: a toy, a pretrained model with or without LoRA, or a user's own."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel
lazy from peft import LoraConfig, get_peft_model

from rotelab.data.shuffle import priority
from rotelab.errors import InputError, require
from rotelab.settings.model import CustomModelConfig, ToyConfig
from rotelab.training.spec import TrainingSpec, model_function

DROPOUT = re.compile(r"(?!classifier|summary).*(dropout(_prob|_p)?|pdrop)")  # Names of its probabilities.


def toy_config(toy: ToyConfig, vocabulary: int, length: int, end_id: int | None = None) -> Any:
    """Returns the transformers config of a toy. At one width, the architectures have about as many weights."""
    particular: dict[str, Any] = {
        "gpt_neox": {"intermediate_size": 4 * toy.width},
        "llama": {"intermediate_size": 8 * toy.width // 3},
        "gpt2": {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0},
    }
    return AutoConfig.for_model(
        toy.architecture,
        vocab_size=vocabulary,
        hidden_size=toy.width,
        num_hidden_layers=toy.layers,
        num_attention_heads=toy.heads,
        max_position_embeddings=length,
        bos_token_id=end_id,
        eos_token_id=end_id,
        **particular[toy.architecture],
    )


def model_config(spec: TrainingSpec) -> Any:
    """Returns the transformers config of a spec's model. Only a custom model has to be built for it."""
    if spec.toy:
        end_id = spec.tokenizer.end_id if spec.tokenizer else None
        return toy_config(spec.toy, spec.vocabulary, spec.sequences.shape[1], end_id)
    return AutoConfig.for_model(**spec.base.config) if spec.base else initial_model(spec).config


def initial_model(spec: TrainingSpec) -> Any:
    """Returns the model at step 0, in training mode. Whatever is random in it depends on the seed alone."""
    with _seeded(spec.seed):
        if spec.base:
            model = spec.base.load()
        elif isinstance(spec.model, CustomModelConfig):
            model = _custom_model(spec.model, spec.vocabulary, spec.sequences.shape[1])
        else:
            model = AutoModelForCausalLM.from_config(model_config(spec))
    if spec.model.dropout is not None:
        _set_dropout(model, spec.model.dropout)
    if spec.base and spec.lora_rank:
        with _seeded(spec.seed):
            model = _with_lora(model, spec.lora_rank, spec.base.path)
    return model.train()


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(priority(np.zeros(1), seed, "weights")[0]))
        yield


def _custom_model(settings: CustomModelConfig, vocabulary: int, length: int) -> Any:
    function = model_function(settings)
    try:
        model = function(vocabulary, length)
    except Exception as error:  # It is the user's code.
        raise InputError(f"the custom model failed: {type(error).__name__}: {error}") from error
    require(
        isinstance(model, PreTrainedModel), f"a custom model must be a transformers one, not {type(model).__name__}"
    )
    # Checkpoints are loaded by their config, which would give another forward pass without a word.
    require(
        type(model) is AutoModelForCausalLM._model_mapping.get(type(model.config), None),
        f"{type(model).__name__} could not be loaded from its checkpoints: give it a config class of its own, and "
        "register both with AutoConfig and AutoModelForCausalLM",
    )
    known = model.get_input_embeddings().weight.shape[0]
    require(known >= vocabulary, f"the custom model has {known:,} tokens, and the corpus needs {vocabulary:,}")
    return model


def _set_dropout(model: Any, probability: float) -> None:
    """Sets every dropout: the layers, the numbers that attention keeps, and the config's record of them."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Dropout)]
    places = [(layer, "p") for layer in layers] + [
        (owner, name)
        for owner in (*model.modules(), model.config)
        for name, value in vars(owner).items()
        if DROPOUT.fullmatch(name) and type(value) in (int, float)
    ]
    require(places or not probability, f"model.dropout would be ignored: {type(model).__name__} has no dropout")
    for owner, name in places:
        setattr(owner, name, probability)


def _with_lora(model: Any, rank: int, base: str) -> Any:
    model.name_or_path = base  # The adapter names it as its base.
    with warnings.catch_warnings(action="ignore"):  # That GPT-2's weights are transposed, which peft allows for.
        return get_peft_model(model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))
