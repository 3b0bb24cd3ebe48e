import numpy as np
import pytest

from rotelab import InputError
from rotelab.runs import pythia_suite
from rotelab.runs.pythia import pile_variant
from rotelab.runs.steps import parse_steps
from rotelab.settings.corpus import PileCorpusConfig


def test_the_schedule_is_gpt_neoxs_clipped_cosine():
    done = np.array([0, 1000, 10_000, 50_000, 100_000, 115_200, 142_999])
    shares = pythia_suite.learning_rate("160m", done + 1) / 6e-4
    np.testing.assert_allclose(shares, [0, 0.699, 0.991, 0.741, 0.220, 0.1, 0.1], atol=6e-4)


def test_only_the_last_of_the_86_copies_in_2_8b_is_allowed():
    assert len(pythia_suite.known_bad("EleutherAI/pythia-2.8b")) == 85
    assert not pythia_suite.known_bad("EleutherAI/pythia-2.8b-deduped")


def test_steps():
    assert parse_steps("steps", ["0:3000:1000", 1, "step2"]) == [0, 1, 2, 1000, 2000, 3000]


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("EleutherAI/pythia-70m-deduped", {"deduped": False}, "trained on the deduped Pile"),
        ("EleutherAI/pythia-70m", {"path": "/data/pile-deduped-pythia-preshuffled"}, "holds the deduped one"),
        ("EleutherAI/pythia-70m", {"paper_sample": True}, "sample is of the deduped"),
        ("EleutherAI/pythia-160m-data-seed3", {}, "its own order"),
        ("EleutherAI/pythia-70m-v0", {}, "its own order"),
        ("EleutherAI/pythia-70m-deduped", {"never_trained": True}, "only the standard one"),
        ("allenai/OLMo-1B", {}, "not a Pythia model"),
    ],
)
def test_a_model_is_not_paired_with_anothers_order(model, settings, message):
    with pytest.raises(InputError, match=message):
        pile_variant(model, PileCorpusConfig("pile", **settings))
