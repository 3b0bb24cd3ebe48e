"""A result in Python: its tables, how it shows itself, and its way to a folder and back."""

import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from support import GOLDEN

from rotelab.errors import InputError
from rotelab.report.result import Exhibit, Result, load
from rotelab.storage.cache import read_json, write_json
from rotelab.storage.folders import to_yaml

STORED = Path(__file__).parents[1] / "stored" / "format-1" / "run0"
TABLE = pd.DataFrame({"<th>": ["</td></section><script>x</script>", "a\n&amp; $b$"]})


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_tables_are_attributes_and_results_add():
    result = Result(tables={"profile": TABLE}, assumptions="passed") + Result(["a"], config={"command": "profile"})
    assert result.cells is result.profile is TABLE and {"cells", "profile"} <= set(dir(result))
    with pytest.raises(AttributeError, match=r"no table .panel.\. Its tables are: profile"):
        _ = result.panel
    assert repr(result) == "<Result of profile; assumptions passed; findings: 1; tables: profile>"
    assert (Result(assumptions="failed") + result).assumptions == "failed"
    assert (result + Result(assumptions="untested")).assumptions == "untested"
    assert pickle.loads(pickle.dumps(result)).cells.equals(TABLE)


def test_a_commands_folder_is_loaded_and_saved_as_it_was(lab):
    run = lab.run("estimate", f"panel={GOLDEN / 'two.csv'}")
    again = load(run.out).save(lab.folder / "again")
    assert contents(again) == contents(run.out)
    with pytest.raises(InputError, match="already holds results"):
        load(run.out).save(again)


def test_text_stays_text_in_a_notebook_and_through_a_folder(tmp_path):
    exhibit = Exhibit("quoted", "<b>Title", "</p>caption", table=TABLE, quotes=True)
    result = Result(["<img src=x>"], exhibits=[exhibit], assumptions="failed", files={"extra": Path.touch})
    loaded = load(result.save(tmp_path / "out"))
    (back,) = loaded.exhibits
    assert (back.title, back.caption, back.quotes, loaded.assumptions) == ("<b>Title", "</p>caption", True, "failed")
    assert back.table.equals(TABLE) and "script" not in (tmp_path / "out" / "summary.json").read_text()
    assert (loaded.save(tmp_path / "again") / "extra").exists()

    shown = loaded._repr_html_()
    assert not re.search("<(script|img|b|body|html|meta)[ >]", shown)
    assert shown.index("Assumptions: failed") < shown.index("&lt;img")
    rules = re.findall(r"^ +(.*) \{", "".join(re.findall("<style>(.*?)</style>", shown, re.DOTALL)), re.MULTILINE)
    assert rules and all(part.startswith(".rotelab ") for rule in rules for part in rule.split(", "))


def test_a_stored_folder_is_shown_and_saved_without_hydra_wandb_or_torch(tmp_path):
    code = (
        "import sys; from rotelab.report.result import load; result = load(sys.argv[1]); result.save(sys.argv[2]);"
        "assert 'Instantaneous' in result._repr_html_();"
        "assert not {'hydra', 'omegaconf', 'wandb', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, STORED, tmp_path], check=True)
    assert (tmp_path / "config.yaml").read_bytes() == (STORED / "config.yaml").read_bytes()
    assert read_json(tmp_path / "summary.json") == read_json(STORED / "summary.json") | {"figures": [], "files": []}
    pd.testing.assert_frame_equal(load(tmp_path).cells, pd.read_parquet(STORED / "profile.parquet"))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"tables": ["../run1/panel"]}, "cannot be the name"), ({"tables": ["lost"]}, "lost"), ({"format": 2}, "later")],
)
def test_a_damaged_folder_is_refused(tmp_path, change, message):
    folder = shutil.copytree(STORED, tmp_path / "run")
    write_json(folder / "summary.json", read_json(folder / "summary.json") | change)
    with pytest.raises(InputError, match=message):
        load(folder)


TEXTS = st.text("yYnN01e.-_ :'é\n\x1b#", max_size=5) | st.sampled_from(["null", "on", "inf", "1e3", "~", "a b " * 40])
VALUES = st.none() | st.booleans() | st.integers() | st.floats() | TEXTS


@settings(derandomize=True, deadline=None, database=None)
@given(st.dictionaries(TEXTS, VALUES | st.lists(VALUES) | st.dictionaries(TEXTS, VALUES), max_size=4))
def test_settings_are_written_as_omegaconf_writes_them(config):
    assert to_yaml(config) == OmegaConf.to_yaml(config)
