import platform
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from support import tiny_model, wait_for
from transformers import AutoModelForCausalLM, AutoTokenizer

from rotelab.training import products


def weights(run, step):
    return (run.out / "checkpoints" / f"step{step}" / "model.safetensors").read_bytes()


def test_a_bare_loop_over_the_logged_order_gives_the_same_model(toy):
    run = toy.run("train", *toy.settings)
    rows, history = np.load(run.out / "rows.npy").astype(np.int64), run.table("training")
    model = AutoModelForCausalLM.from_pretrained(run.out / "checkpoints" / "step0")
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decayed], "weight_decay": 0.1 * decayed}
        for decayed in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.95))
    for step, batch in run.table("order").groupby("step"):
        ids = torch.from_numpy(rows[batch.sort_values("slot")["sequence"]])
        loss = model(ids, labels=ids).loss
        assert abs(loss.item() - history["loss"][step - 1]) < 1e-4
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        for group in optimizer.param_groups:
            group["lr"] = history["lr"][step - 1]
        optimizer.step()
        optimizer.zero_grad()
    saved = AutoModelForCausalLM.from_pretrained(run.out / "checkpoints" / "step40")
    torch.testing.assert_close(saved(ids).logits, model(ids).logits, atol=1e-3, rtol=0)
    assert "wrap" in "".join(AutoTokenizer.from_pretrained(run.out / "checkpoints" / "step40").batch_decode(rows))


def test_sizes_share_an_order_and_seeds_are_separate(toy):
    base = toy.run("train", *toy.settings)
    wider = toy.run("train", *toy.settings, "model.width=64")
    reordered = toy.run("train", *toy.settings, "seeds.order=1")
    pd.testing.assert_frame_equal(wider.table("order"), base.table("order"))
    assert not reordered.table("order").equals(base.table("order"))
    assert weights(reordered, 0) == weights(base, 0) and weights(reordered, 40) != weights(base, 40)
    assert load_file(wider.out / "checkpoints/step0/model.safetensors")["gpt_neox.embed_in.weight"].shape == (300, 64)


def test_a_killed_run_resumes_to_the_same_bits_on_any_cores(toy, lab):
    settings = [*toy.settings, "trainer.steps=200", "trainer.batch_size=4", "trainer.checkpoint_every=20"]
    whole = toy.run("train", *settings)
    for step, stop, code in [(40, signal.SIGKILL, -9), (100, signal.SIGTERM, 143)]:
        process = lab.start("train", *settings, env={"OMP_NUM_THREADS": str(step // 40)})
        wait_for(lambda step=step: list(lab.cache.glob(f"*/runs/*/checkpoints/step{step}")), process)
        process.send_signal(stop)
        assert lab.finish(process).code == code
    resumed = lab.run("train", *settings)
    assert 0 < resumed.metrics["work/updates"] <= 120
    assert weights(resumed, 200) == weights(whole, 200)
    for name in ("order", "training"):
        pd.testing.assert_frame_equal(resumed.table(name), whole.table(name), check_exact=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used only on x86")
def test_onednn_products_have_pytorchs_gradients(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    ids, gradients = torch.as_tensor(np.random.default_rng(0).integers(0, 97, (3, 9))), []
    for fast in (False, True):
        model = tiny_model()
        if fast:
            products.use_fast_products(model)
        gradients.append(torch.autograd.grad(model(ids, labels=ids).loss, list(model.parameters())))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
