import numpy as np
import pandas as pd
import pytest

from rotelab.extraction.analysis import analyse_extraction
from rotelab.report.extraction import describe_extraction


def tries(**columns):
    table = pd.DataFrame({"sequence": range(60), "passage": range(60), "model": "m", "control": False, "step": 4})
    table = table.assign(context=8, suffix=4, bucket=np.tile([1, 10], 30), parameters=10, uniform=True)
    return table.assign(degenerate=False, extractable=table["sequence"] % 4 == 1).assign(**columns)


def described(table, **options):
    return describe_extraction(analyse_extraction(table, **options), pd.DataFrame())


def test_held_out_sequences_get_their_own_rate_and_enter_no_other():
    table = tries(trained=np.arange(60) < 40, extractable=lambda t: t["extractable"] & (t["sequence"] < 44))
    result, alone = described(table), described(table[:40])
    assert (
        "10 of 40 suffixes of trained sequences" in result.findings[0] and "1 of 20 of held-out" in result.findings[0]
    )
    assert result.metrics["held_out/rate"] == 0.05 and alone.metrics.keys() < result.metrics.keys()
    pd.testing.assert_frame_equal(result.tables["fits"], alone.tables["fits"])
    assert result.tables["rates"].set_index("by")["rate"][["overall", "held_out"]].tolist() == [0.25, 0.05]


@pytest.mark.parametrize(("suffix", "words"), [(np.arange(60) % 3 + 2, "2 to 4"), (1, "1")])
def test_examples_with_their_own_prompts_have_no_context_law(suffix, words):
    result = described(tries(context=5 + np.arange(60) % 7, suffix=suffix))
    assert f"decoding {words} tokens greedily from prompts of 5 to 11 tokens" in result.findings[0]
    assert "context" not in {*result.tables["fits"]["law"], *result.tables["rates"]["by"]}
    assert "context" in set(described(pd.concat([tries(), tries(context=16)])).tables["fits"]["law"])


@pytest.mark.parametrize("trained_on", [True, False])
def test_only_a_corpus_that_was_trained_on_is_called_training_data(trained_on):
    (axes,) = described(tries(), trained_on=trained_on).exhibits[0].figure.figure().axes
    assert ("training data" in axes.get_xlabel()) == trained_on
