"""Series of checkpoints: their names and stages, their audit alone, and workers that share them."""

import shutil

import numpy as np
import psutil
import pytest
import yaml
from mock_hub import MockWeb
from support import read_files, save_run, tiny_model, whole_logits_scores, write_files

import rotelab
from rotelab import InputError
from rotelab.data.sequences import Sequences
from rotelab.runs.saved import saved_model
from rotelab.runs.scores import score_checkpoints
from rotelab.settings.scoring import ScoringConfig

OLMO = "allenai/OLMo-2-0425-1B"


def test_the_audit_names_what_it_passes_over_and_every_fault(lab):
    folder = save_run(lab.folder / "run", [0, 10, 20])
    shutil.copytree(folder / "step20", folder / "step30-fixed")
    passed = lab.run("audit", f"model.path={folder}")
    assert passed.table("checkpoints")["step"].tolist() == [0, 10, 20] and "step30-fixed" in passed.stdout
    shutil.copytree(folder / "step10", folder / "step5")
    (folder / "step20" / "model.safetensors").write_bytes(b"cut short")
    message = lab.refusal("audit", f"model.path={folder}")
    assert "step20: its weights" in message and "step5 and step10 hold the same" in message and "[5,20]" in message


@pytest.mark.parametrize(("name", "tool"), [("global_step1000", "convert_neox_to_hf"), ("iter_0001000", "Megatron")])
def test_a_trainers_own_format_gets_advice(tmp_path, cache, name, tool):
    write_files(tmp_path / "run" / name, {"mp_rank_00_model_states.pt": b""})
    with pytest.raises(InputError, match=f"{name} .* Convert .*{tool}"):
        saved_model(tmp_path / "run", cache)
    tiny_model().save_pretrained(tmp_path / "run" / name)
    assert saved_model(tmp_path / "run", cache).steps == [1000]


@pytest.fixture
def olmo(hub, tmp_path):
    """Two stages on the Hub, token files on a web server, and the older trainer's config."""
    names = ["stage1-step5-tokens1B", "stage1-step9-tokens1B", "stage2-ingredient1-step4-tokens1B"]
    names += [f"stage2-ingredient3-step{step}-tokens1B" for step in (4, 8)]
    for seed, name in enumerate(names):
        tiny_model("olmo2", seed).save_pretrained(tmp_path / name)
    hub.repos["model", OLMO] = {name: read_files(tmp_path / name) for name in names}
    tokens = np.random.default_rng(0).integers(2, 97, (2, 40 * 40 + 7), dtype="<u4")
    tokens[0, : 5 * 40] = 3
    files = {
        f"preprocessed/{name}/part-0.npy": ids.tobytes() for name, ids in zip(("web", "math"), tokens, strict=True)
    }
    with MockWeb(files) as web:
        data = {"memmap_dtype": "uint32", "instance_filter": {}, "paths": [f"{web.url}/{name}" for name in files]}
        web.config = {"seed": 42, "global_train_batch_size": 6, "model": {"max_sequence_length": 40}, "data": data}
        web.sequences = tokens[:, :1600].reshape(80, 40)
        (tmp_path / "olmo.yaml").write_text(yaml.safe_dump(web.config))
        yield web


def test_olmos_second_stage_runs_from_its_config(lab, olmo, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "for-the-hub-alone")
    olmo.faults = [429, 503]
    line = ["experiment=olmo2-stage2", f"corpus.config={lab.folder}/olmo.yaml", "sampler.held_out=20"]
    finished = lab.run("profile", *line, "estimator.outcome=loglik", "examples.by=source")
    panel = finished.table("panel").query("step == 0")
    order = np.random.default_rng(42).permutation(80)
    numbers = order[panel["sequence"]]
    expected = whole_logits_scores(tiny_model("olmo2", 1), olmo.sequences[numbers])[:, 0]
    np.testing.assert_allclose(panel["loglik"], expected, atol=1e-5)
    assert panel["source"].tolist() == np.where(numbers < 40, "web", "math").tolist()
    assert panel["sequence"][panel["cohort"].notna()].tolist() == [at for at in range(48) if order[at] >= 5]
    assert [size for _, size in olmo.served] == [160] * (48 + 20) and "authorization" not in olmo.headers_seen
    assert "stage1 (2), stage2-ingredient1 (1)" in finished.stdout


def test_a_published_run_is_held_to_its_own_settings(hub, olmo, tmp_path):
    tiny_model("olmo2", max_position_embeddings=4096).save_pretrained(tmp_path / "long")
    hub.repos["model", OLMO]["stage2-ingredient1-step4-tokens1B"] = read_files(tmp_path / "long")
    corpus = {"name": "olmo", "config": str(tmp_path / "olmo.yaml")}
    for stage, message in (("stage2-ingredient1", "corpus.seed=42069"), ("stage2", "from: stage1, stage2-ingredient1")):
        with pytest.raises(InputError, match=message):
            rotelab.make_run({"name": "hf", "path": OLMO, "stage": stage}, corpus, cache=tmp_path / "cache")


@pytest.mark.parametrize("steps", [[0, 10, 20], [0]], ids=["a checkpoint each", "one checkpoint shared"])
def test_workers_share_the_passes_and_make_none_twice(tmp_path, cache, steps):
    scoring, children = ScoringConfig(devices=["cpu", "cpu"]), psutil.Process().children()
    run = saved_model(save_run(tmp_path / "run", steps), cache).on_devices(scoring)
    ids = np.random.default_rng(0).integers(2, 97, (9, 20))[[*range(9), 0]]

    def worker(logits, targets):
        return logits.new_full(targets.shape, psutil.Process().pid % 10**4)

    scored = score_checkpoints(
        run.loader, run.checkpoints, Sequences.from_array(ids), "", scoring, None, ["loglik", worker]
    )
    for step, table in zip(steps, scored.tables, strict=True):
        np.testing.assert_allclose(table["loglik"], whole_logits_scores(tiny_model("gpt2", step), ids)[:, 0], atol=1e-5)
    assert len({number for table in scored.tables for number in table["worker"]}) == 2
    assert scored.computed == 9 * len(steps) and psutil.Process().children() == children
