"""rotelab replaces only what it wrote, goes on after a kill, and trusts a finished job only on the same inputs."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml
from support import GOLDEN

from rotelab.errors import InputError
from rotelab.indexing.suffix_index import SuffixIndex
from rotelab.report.result import Exhibit, Result
from rotelab.storage.cache import read_json, write_json
from rotelab.storage.claims import STATE
from rotelab.storage.folders import claim_results, to_yaml
from rotelab.storage.inputs import input_digests

PANEL = f"panel={GOLDEN / 'two.csv'}"


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("rotelab.report.drawing.images_of", lambda _, endings: dict.fromkeys(endings, b"a figure"))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def trained(text="weights", seed=0):
    return Result(
        [text],
        exhibits=[Exhibit("loss", "Loss", "", images={"png": text.encode()})],
        tables={"panel": pd.DataFrame({"text": [text]})},
        files={"checkpoints": lambda path: put(path / "step0" / "weights", text), "log.txt": lambda p: put(p, text)},
        config={"command": "train", "seed": seed},
    )


def fail_in(folder):
    with pytest.raises(ZeroDivisionError), claim_results(folder, {"command": "estimate"}) as claimed:
        put(claimed.scratch / "download")
        raise ZeroDivisionError
    assert not claimed.scratch.exists()


def moments(monkeypatch, folder, work):
    """Yields once for each moment of `work` between two renames, with `folder` as a kill would have left it."""
    copies = []

    def copying(move):
        def moved(source, target):
            copies.append(shutil.copytree(folder, folder.with_name(f"moment{len(copies)}")))
            return move(source, target)

        return moved

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying(Path.replace))
        patch.setattr(Path, "rename", copying(Path.rename))
        work()
    assert len(copies) > 5
    for copy in copies:
        shutil.rmtree(folder)
        yield copy.rename(folder)


NAMES = ["config.yaml", "multirun.yaml", "panel.parquet", "figures/a.png", "checkpoints/a", "log.txt", f"{STATE}/a"]


@pytest.mark.parametrize("name", [*NAMES, "report.html", "rows.npy", "index/text.bin"])
@pytest.mark.parametrize("after_failure", [False, True])
def test_a_users_file_is_never_replaced(tmp_path, name, after_failure):
    if after_failure:
        fail_in(tmp_path)
    path = put(tmp_path / name, "command: train\n")
    with pytest.raises(InputError, match="move it away"):
        trained().save(tmp_path)
    assert path.read_text() == "command: train\n" and not (tmp_path / "summary.json").exists()


@pytest.mark.parametrize("name", ["config.yaml", "summary.json", "figures", "log.txt", STATE])
@pytest.mark.parametrize("target", ["missing", "empty"])
def test_a_link_is_neither_followed_nor_replaced(tmp_path, name, target):
    for folder in ("out", "empty"):
        (tmp_path / folder).mkdir()
    (link := tmp_path / "out" / name).symlink_to(tmp_path / target)
    with pytest.raises(InputError):
        trained().save(link.parent)
    assert link.is_symlink() and not (tmp_path / "missing").exists() and not list((tmp_path / "empty").iterdir())


def test_a_failed_job_gives_way_but_not_to_one_that_would_overwrite_its_input(lab):
    out = lab.folder / "exp"
    theirs = [put(out / name) for name in (".lock", "runs/a", "wandb/debug.log", "wandb/wandb-resume.json")]
    assert "is not a file" in lab.refusal("estimate", "panel=typo.csv", f"out={out}")
    pd.read_csv(GOLDEN / "two.csv").to_parquet(panel := out / "panel.parquet")
    before = contents(out)
    assert "panel.parquet, which could be overwritten" in lab.refusal("estimate", f"panel={panel}", f"out={out}")
    assert contents(out) == before
    lab.run("estimate", f"panel={panel.rename(lab.folder / 'moved.parquet')}", f"out={out}", "tracker=offline")
    assert [path.read_text() for path in theirs] == ["mine"] * 4 and not (out / STATE).exists()


def test_a_job_that_release_0_1_left_unfinished_goes_on_and_loses_nothing(tmp_path, monkeypatch):
    out = tmp_path / "out"
    stored = yaml.safe_load((Path(__file__).parents[1] / "stored/format-1/run0/config.yaml").read_text())
    text = put(out / "config.yaml", to_yaml(stored | {"out": str(out)})).read_text()
    weights = put(out / "checkpoints" / "step0" / "weights", "weights")
    del stored["corpus"]["planted"]  # A later version may have dropped one setting, and gained another.
    config = stored | {"out": str(out), "run": None}
    with pytest.raises(InputError, match=r"config\.yaml, which could be overwritten"):
        (trained() + Result(config=config | {"seed": 1})).save(out)
    result = trained() + Result(config=config)
    for _ in moments(monkeypatch, out, lambda: result.save(out)):
        with pytest.raises(InputError, match="checkpoints, which could be overwritten"):
            (trained("other weights") + Result(config=config)).save(out)
        result.save(out)
        assert weights.read_text() == "weights"
        assert {path.read_text() for path in out.glob("earlier-*/config.yaml")} == {text}


def test_two_jobs_do_not_share_a_folder(tmp_path):
    with claim_results(tmp_path, {"command": "train"}) as claimed:
        download = put(claimed.scratch / "download")
        with pytest.raises(InputError, match="another job is writing"):
            trained().save(tmp_path)
        assert download.exists()


def test_the_same_job_goes_on_after_a_kill_at_any_moment_and_no_other_does(tmp_path, monkeypatch):
    out, whole = tmp_path / "out", None
    for _ in moments(monkeypatch, out, lambda: trained("first try").save(out)):
        if (out / "checkpoints").exists():
            with pytest.raises(InputError, match="of another command"):
                trained(seed=1).save(out)
            added = put(out / "checkpoints" / "step0" / "notes")
            with pytest.raises(InputError, match="checkpoints, which could be overwritten"):
                trained().save(out)
            added.unlink()
        resumed = contents(trained().save(out))
        whole = whole or resumed
        assert resumed == whole and resumed["checkpoints/step0/weights"] == b"weights"


def test_an_index_spares_a_users_files_and_goes_on_after_a_kill(tmp_path, monkeypatch):
    for name in ("text.bin", "shard0.npy", "ends.npy"):
        theirs = put(tmp_path / name[0] / name)
        with pytest.raises(InputError, match=name):
            SuffixIndex.build([[1, 2]], theirs.parent)
        assert contents(theirs.parent) == {name: b"mine"}
    for folder in moments(monkeypatch, tmp_path / "index", lambda: SuffixIndex.build([[1, 2]], tmp_path / "index")):
        assert SuffixIndex.build([[3, 4, 3, 4]], folder).count([3, 4]) == 2


@pytest.mark.parametrize("name", ["multirun.yaml", ".submitit/1/log", "config.yaml", "0/panel.parquet"])
def test_a_sweep_spares_a_users_files(lab, name):
    theirs = put(lab.folder / "sweep" / name)
    assert lab.attempt("estimate", PANEL, "-m", f"out={lab.folder / 'sweep'}").code == 1
    assert theirs.read_text() == "mine"


def as_release_0_1(sweep):
    """That release kept no record of what it wrote or read."""
    for state in list(sweep.rglob(STATE)):
        shutil.rmtree(state)
    for path in sweep.glob("*/summary.json"):
        summary = read_json(path)
        del summary["provenance"]["inputs"]
        write_json(path, summary)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_sweep_goes_on_only_while_its_inputs_are_unchanged(lab, is_old):
    panel = Path(shutil.copy(GOLDEN / "two.csv", lab.folder))
    line = ["estimate", f"panel={panel}", "-m", "seed=0,1", f"out={lab.folder / 'sweep'}"]
    sweep = lab.run(*line).out
    if is_old:
        as_release_0_1(sweep)
    else:
        (sweep / "multirun.yaml").write_text("")  # As when Hydra is killed while it saves that.
    (sweep / "1" / "summary.json").unlink()
    report = (sweep / "1" / "report.html").read_bytes()
    panel.touch()
    assert lab.run(*line).stdout.count("finished before") == 1 and (sweep / "1" / "summary.json").exists()
    assert [path.read_bytes() for path in sweep.glob("1/earlier-*/report.html")] == [report]

    before = contents(sweep)
    pd.read_csv(panel).assign(loglik=lambda table: -table["loglik"]).to_csv(panel, index=False)
    assert "the files of panel have changed" in lab.attempt(*line).stderr and contents(sweep) == before
    shutil.copy(GOLDEN / "two.csv", panel)
    edited = put(sweep / "multirun.yaml", (sweep / "multirun.yaml").read_text().replace("seed: 0", "seed: 7"))
    assert "multirun.yaml, which could be" in lab.attempt(*line).stderr and "seed: 7" in edited.read_text()


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("model.path", "run/step5/model.safetensors"),
        ("model.path", "run/step10/model.safetensors"),
        ("corpus.path", "pile.idx"),
        ("corpus.order", "order.csv"),
        ("others", "texts/b.txt"),
        ("estimator._target_", "my_estimator.py"),
        ("estimator._target_", "my_helper.py"),
        ("estimator.arguments.prior", "prior.csv"),
    ],
)
def test_every_kind_of_input_is_watched_and_nothing_else(tmp_path, monkeypatch, key, name):
    monkeypatch.chdir(tmp_path)
    for path in ("run/step5/model.safetensors", "pile.bin", "pile.idx", "order.csv", "texts/a.txt", "prior.csv"):
        put(Path(path))
    put(Path("my_estimator.py"), "from my_helper import shrink\nraise SystemExit('imported')")
    put(Path("my_helper.py"))
    config = {
        "out": "run/sweep/0",
        "cache": "run/cache",
        "model": {"path": "run"},
        "corpus": {"path": "pile", "order": "order.csv"},
        "others": ["toy-s", "texts/*.txt"],
        "estimator": {"_target_": "my_estimator.estimate", "arguments": {"prior": "prior.csv"}},
    }
    before = input_digests(config)
    for path in ("run/sweep/1/summary.json", "run/cache/a", "run/wandb/sent", "unrelated.py"):
        put(Path(path))
    os.utime("order.csv", (0, 0))
    assert input_digests(config) == before
    put(Path(name), "else")
    assert [changed for changed, digest in input_digests(config).items() if digest != before[changed]] == [key]
