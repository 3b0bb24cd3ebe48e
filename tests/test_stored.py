import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rotelab.storage.cache import read_json, write_json

FORMATS = sorted((Path(__file__).parent / "stored").glob("format-*"))


@pytest.mark.parametrize("stored", FORMATS, ids=lambda path: path.name)
def test_stored_runs_and_indexes_open(lab, stored):
    compared = lab.run("compare", f"runs={stored}/run*")
    assert "2 runs are compared. They differ in the seeds." in compared.stdout
    again = lab.run("estimate", f"panel={stored}/run0/panel.parquet", "estimator.outcome=loglik")
    columns = ["outcome", "cohort", "step", "effect", "se"]
    pd.testing.assert_frame_equal(
        again.table("profile")[columns], pd.read_parquet(stored / "run0/profile.parquet")[columns]
    )

    pairs = np.lib.stride_tricks.sliding_window_view(np.load(stored / "rows.npy"), 2, axis=1)
    assert lab.run("count", f"index={stored}/index", "ids=[5,6]").metrics["count"] == (pairs == [5, 6]).all(2).sum() > 0


def test_a_later_format_is_refused(lab):
    stored = shutil.copytree(FORMATS[0], lab.folder / "stored")
    for path in (stored / "run0/summary.json", stored / "index/index.json"):
        write_json(path, read_json(path) | {"format": 99})
    assert "later rotelab" in lab.refusal("compare", f"runs={stored}/run*")
    assert "later rotelab" in lab.refusal("count", f"index={stored}/index", "ids=[5]")
