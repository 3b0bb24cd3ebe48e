import numpy as np
import pytest
from support import greedy, tiny_model

import rotelab
from rotelab.scoring.backbone import Backbone
from rotelab.scoring.decoding import generated_batches
from rotelab.scoring.greedy import extractable_batches
from rotelab.scoring.shortcuts import PLAIN

SUFFIX = 14
SHAPES = {
    "mistral": {"num_key_value_heads": 2},
    "qwen2": {"num_key_value_heads": 2},
    "qwen3": {"num_key_value_heads": 2, "head_dim": 8},
    "gptj": {"rotary_dim": 4},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "num_layers": 2},
}


def rows_and_verdicts(model, vocabulary, context=9):
    """Greedy continuations, some spoilt at one place, each place in turn. Ids 0 and 1 end and pad."""
    prompts = np.random.default_rng(0).integers(0, vocabulary, (3 * SUFFIX, context))
    prompts[::2, 0], prompts[::3, -1] = 1, 0
    rows = greedy(model, prompts, SUFFIX)
    spoilt = np.arange(SUFFIX)
    rows[2 * spoilt, context + spoilt] = (rows[2 * spoilt, context + spoilt] + 1) % vocabulary
    return rows, ~np.isin(np.arange(len(rows)), 2 * spoilt)


@pytest.mark.parametrize("kind", [*PLAIN, "granite"])
def test_verdicts_equal_generate(kind):
    model = tiny_model(kind, vocabulary=12, **SHAPES.get(kind, {}))
    rows, expected = rows_and_verdicts(model, 12)
    assert np.isin(rows[expected, -SUFFIX:], [0, 1]).any()
    for batch_size in (None, 1, 5):
        np.testing.assert_array_equal(rotelab.extractable(model, rows, SUFFIX, batch_size), expected)


def test_a_tie_goes_to_the_lowest_id():
    model = tiny_model()
    model.get_output_embeddings().weight.data.zero_()
    rows = greedy(model, [[5, 6], [5, 6]], 3)
    rows[1, -1] = 1
    assert rotelab.extractable(model, rows, 3).tolist() == [True, False]


def test_contexts_that_share_a_pass_get_their_own_verdicts():
    model = tiny_model(vocabulary=12)
    rows, _ = rows_and_verdicts(model, 12)
    contexts = [3, 9, 11, 17]
    spans = np.broadcast_to(np.add.outer(contexts, [0, 6]), (len(rows), 4, 2))
    shared = np.concatenate([values for _, values in extractable_batches(Backbone(model), rows, spans, 7)])
    alone = [(greedy(model, rows[:, :context], 6) == rows[:, : context + 6]).all(axis=1) for context in contexts]
    np.testing.assert_array_equal(shared.T, alone)


@pytest.mark.parametrize(("kind", "settings"), [("gpt_neox", {}), ("cohere", {"logit_scale": 0.25})])
@pytest.mark.parametrize("beams", [1, 4])
def test_generation_equals_transformers_without_the_models_own_penalties(kind, settings, beams):
    model, rows = tiny_model(kind, **settings), np.random.default_rng(0).integers(0, 97, (6, 15))
    expected = greedy(model, rows[:, :5], 10, num_beams=beams)[:, 5:]
    model.generation_config.repetition_penalty = 5.0
    batches = generated_batches(Backbone(model), rows, 10, beams, 4)
    np.testing.assert_array_equal(np.concatenate([values for _, values in batches]), expected)


def test_non_finite_logits_are_an_error_and_not_a_miss():
    model = tiny_model()
    model.get_input_embeddings().weight.data[95] = float("nan")
    with pytest.raises(rotelab.InputError, match="non-finite"):
        rotelab.extractable(model, [[3, 95, 4, 5]], 2)
