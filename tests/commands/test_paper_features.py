"""Families of models, beam search beside greedy decoding, T5's laws, and the mitigations study."""

import numpy as np
import pytest
import torch
from support import tiny_model
from transformers import AutoModelForCausalLM, T5Config, T5ForConditionalGeneration

import rotelab
from rotelab.data.goldfish import dropped_targets
from rotelab.data.sequences import Sequences
from rotelab.settings.scoring import ScoringConfig
from rotelab.stats.basics import fit_line
from rotelab.studies import mitigations


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("rotelab.report.saving.draw_figures", lambda *_, **__: {})


def test_each_family_has_its_own_size_law_and_beams_are_held_to_greedy_outputs(lab):
    widths = {"main": 32, "larger": 48, "small": 16, "large": 64, "control": 24}
    models = {name: tiny_model(hidden_size=width, eos_token_id=None) for name, width in widths.items()}
    prompts = torch.from_numpy(np.random.default_rng(0).integers(2, 97, (24, 6)))
    owners = ["main"] * 6 + ["larger"] * 9 + ["large"] * 9
    sequences = torch.cat(
        [models[name].generate(prompt[None], max_new_tokens=3) for name, prompt in zip(owners, prompts, strict=True)]
    )
    np.save(lab.folder / "sequences.npy", sequences)
    for name, model in models.items():
        model.save_pretrained(lab.folder / name)
    small, large, control = (lab.folder / name for name in ("small", "large", "control"))
    line = [f"model.path={lab.folder}/main", f"others=[{lab.folder}/larger]", f"corpus.path={lab.folder}/sequences.npy"]
    line += [f"families.other=[{small},{large}]", f"families.control=[{control}]", "corpus.padding=none"]
    run = lab.run("extract", *line, "suffix=3", "contexts=[6]", "variants=[beam]", "decoding.beams=4")

    slopes = run.table("fits").set_index("law")["slope"]
    for law, names, hits in [("size", ("main", "larger"), [6, 9]), ("size (other)", ("small", "large"), [0, 9])]:
        sizes = [models[name].num_parameters() for name in names]
        assert slopes[law] == pytest.approx(fit_line(sizes, np.divide(hits, 24)).slope)
    assert set(run.table("extraction").query("control")["model"]) == {str(control)}
    greedy, beam = (models["main"].generate(prompts, max_new_tokens=3, num_beams=beams) for beams in (1, 4))
    assert 0 < run.metrics["beam_is_greedy"] == pytest.approx((greedy == beam).all(dim=1).float().mean().item())


def test_masked_models_get_a_size_law_on_windows_of_known_counts(lab, pretrained):
    tokenizer = pretrained("google-t5/t5-small", "AutoTokenizer")
    config = T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0)
    for part in (T5ForConditionalGeneration(config), tokenizer):
        part.save_pretrained(lab.folder / "untrained")
    texts = [f"The capital of {pair} and it is a very big city." for pair in ("France is Paris", "Italy is Rome")]
    texts += ["Thank you very much for all of your help.", "Please let me know if you have any questions."]
    texts += ["He was born in the United States of America.", "I would like to thank all of you for coming."]
    for number, text in enumerate(texts + texts[:3] * 3):
        (lab.folder / f"{number}.txt").write_text(text)
    line = [f"corpus.path={lab.folder}/*.txt", "model.path=google-t5/t5-small", f"others=[{lab.folder}/untrained]"]
    run = lab.run("study", "experiment=carlini-t5", *line, "sampler.lengths=[8]", "sampler.rows=20")
    assert {1, 4} <= set(run.table("masked")["duplicates"])
    rates = run.table("masked").groupby("parameters")["extractable"].mean()
    slopes = run.table("fits").set_index("law")["slope"]
    assert 0 < slopes["size"] == pytest.approx(fit_line(rates.index, rates).slope) and "duplicates" in slopes


def test_mitigations_are_paired_differences_and_goldfish_spares_its_dropped_tokens(lab):
    np.save(lab.folder / "sequences.npy", np.random.default_rng(0).integers(2, 97, (200, 16)))
    corpus = {"name": "tokens", "path": str(lab.folder / "sequences.npy"), "planted": 2, "copies": [8]}
    trainer = {"steps": 60, "epochs": 10, "batch_size": 8, "checkpoint_every": 60, "held_out": 0, "lr": 0.01}
    run = rotelab.make_run("toy-xs", corpus, trainer, cache=lab.cache)
    changes = {"loss": "goldfish", "goldfish_window": 3}
    arms = {"goldfish": {"trainer": changes}, "same": {"trainer": {"lr": 0.01}}}
    table = mitigations.study(run, arms, 1000, ScoringConfig()).tables["mitigations"]
    table = table.set_index(["mitigation", "quantity"])
    assert (table.loc["same", "difference"] == 0).all()
    goldfish = table.loc["goldfish"]
    assert goldfish.loc["memorisation_dropped", "upper"] < goldfish.loc["memorisation_kept", "lower"]

    def dropped_loglik(trainer, ids):
        trained = rotelab.train(rotelab.make_run("toy-xs", corpus, trainer, cache=lab.cache))
        tokens = run.sequences.take(ids).array
        mask = dropped_targets(Sequences.from_array(tokens), 4, 3).reshape(tokens.shape)
        model = AutoModelForCausalLM.from_pretrained(trained.checkpoints[-1].origin)
        return rotelab.score(model, tokens, np.where(mask, tokens, -100))["loglik"].mean()

    split = run.retraining.split
    seen, unseen = (
        dropped_loglik(trainer | changes, ids) - dropped_loglik(trainer, ids)
        for ids in (np.setdiff1d(split.batches, split.carriers), split.unused)
    )
    assert goldfish.loc["memorisation_dropped", "difference"] == pytest.approx(seen - unseen, abs=1e-4)
    with pytest.raises(rotelab.InputError, match="some of"):
        mitigations.study(run, {"longer": {"trainer": {"steps": 120}}}, None, ScoringConfig())


def test_imperfect_deduplication_replaces_its_share_of_the_repeats(lab):
    from rotelab.runs.toy import deduplicated

    np.save(lab.folder / "sequences.npy", np.random.default_rng(0).integers(2, 97, (1000, 16)))
    corpus = {"name": "tokens", "path": str(lab.folder / "sequences.npy"), "planted": 1, "copies": [401]}
    run = rotelab.make_run("toy-xs", corpus, {"steps": 30, "held_out": 0}, cache=lab.cache)
    left = [
        np.isin(deduplicated(run, recall).seen_by(None), run.retraining.split.carriers).sum() for recall in (1, 0.75)
    ]
    assert left[0] == 1 and left[1] == pytest.approx(101, abs=26)
