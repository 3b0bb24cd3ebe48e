"""Finds the pretrained model that a fine-tune starts from, and checks that the sequences suit it."""

from functools import partial
from importlib.util import find_spec

from rotelab.data.sequences import SequenceSource, blocks_of
from rotelab.data.tokenizer import Tokenizer
from rotelab.errors import require
from rotelab.runs.checkpoint_source import CheckpointSource
from rotelab.runs.loader import CheckpointLoader
from rotelab.runs.selection import model_tokenizer
from rotelab.scoring.context import context_of
from rotelab.settings.model import FinetuneConfig
from rotelab.storage.cache import Cache
from rotelab.training.spec import Pretrained


def find_pretrained(model: FinetuneConfig, cache: Cache) -> Pretrained:
    """Returns the model at `model.path`. Its weights are neither downloaded nor loaded yet."""
    require(not model.lora or find_spec("peft"), "model.lora needs peft: pip install peft")
    source = CheckpointSource(model.path, cache)
    checkpoint = source.released()
    require(checkpoint.base is None, f"{model.path} is an adapter: merge it into its base before fine-tuning it")
    config = checkpoint.config()
    require(not config.get("is_encoder_decoder"), f"{model.path} is not a causal language model")
    load = partial(CheckpointLoader([checkpoint], cache, "cpu").load, checkpoint)
    return Pretrained(checkpoint.origin if source.folder else model.path, checkpoint.identity, config, load)


def finetuning_tokenizer(base: Pretrained, declared: str | None, cache: Cache) -> Tokenizer | None:
    """Returns the model's own tokenizer, or else the `declared` one, which may not disagree with it."""
    return model_tokenizer(None, [CheckpointSource(base.path, cache).released()], declared, cache)


def require_fit(base: Pretrained, sequences: SequenceSource) -> None:
    """Refuses sequences that are longer than the model's context, or that hold ids which it lacks."""
    config, length = base.config.get("text_config", base.config), sequences.shape[1]
    context = context_of(base.config) or length
    require(length - 1 <= context, f"sequences of {length:,} tokens are longer than {base.path}'s context of {context}")
    highest = max(int(block.tokens.max(initial=0)) for block in blocks_of(sequences))
    require(
        highest < config.get("vocab_size", highest + 1),
        f"token id {highest} is outside the vocabulary of {base.path}: were the sequences made with another tokenizer?",
    )
