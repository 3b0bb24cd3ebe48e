"""Panels as R, pandas and spreadsheets save them."""

import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from simulate import null_panel

import rotelab
from rotelab.storage.tables import read_table

PANEL = null_panel(np.random.default_rng(0), 3, 20, 20, "shocked-trained").astype({"cohort": "Int64", "batch": "Int64"})
PANEL = PANEL.assign(loglik=PANEL["loglik"].round(4), rank=(1000 + 100 * PANEL["loglik"]).round(3))


def csv(table=PANEL, **options):
    return table.to_csv(**{"index": False, **options})


def grouped(gap, mark, **options):
    def write(value):
        return f"{value:,}".translate({ord(","): gap, ord("."): mark})

    names = ["step", "cohort", "loglik", "rank"]
    return csv(PANEL.assign(**PANEL[names].astype(object).map(write, na_action="ignore")), **options)


SAVED = {
    "excel": "\ufeff" + csv(lineterminator="\r\n"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "tabs": csv(sep="\t"),
    "title and empty rows": "Run 7,,\n\n" + csv().replace("\n", "\n,,,,,\n\n", 3),
    "pandas index": csv(index=True),
    "R": csv(index=True, na_rep="NA", quoting=2),
    "capitals": csv(PANEL.rename(columns=str.upper)),
    "string ids": csv(PANEL.assign(sequence=PANEL["sequence"].map("doc-{:03}".format))),
    "ids that are equal as numbers": csv(PANEL.assign(sequence=PANEL["sequence"].map(lambda n: "0" * n + "7"))),
    "never as 0": csv(PANEL.fillna({"cohort": 0})),
    "Stata's missing value": csv(na_rep="."),
    "never as Inf": csv(PANEL.astype({"cohort": object}).fillna({"cohort": "Inf"})),
    "thousands commas": grouped(",", "."),
    "thousands points": grouped(".", ",", sep="\t"),
    "thousands spaces": grouped("\u202f", ",", sep=";"),
}


def cells(table):
    return rotelab.estimate(table, outcome=None, draws=0).cells


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_panel_gives_the_clean_result(tmp_path, name):
    (path := tmp_path / "panel.csv.gz").write_bytes(gzip.compress(SAVED[name].encode()))
    pd.testing.assert_frame_equal(cells(read_table(path, ["sequence"], labels=["sequence", "batch"])), cells(PANEL))


def test_columns_are_mapped_by_option(lab):
    theirs = PANEL.rename(columns={"sequence": "Doc ID", "loglik": "log p"}).assign(loglik=0)
    theirs.to_csv(lab.folder / "p.csv", sep=";", decimal=",")
    run = lab.run("estimate", f"panel={lab.folder}/p.csv", "columns.sequence=Doc ID", "columns.loglik=log p")
    np.testing.assert_allclose(run.table("profile")[["effect", "se"]], cells(PANEL)[["effect", "se"]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sequence;step;cohort;loglik\n1;1.000;;2\n", "'1.000' in the column 'step' could have a decimal mark"),
        (b"sequence,step,cohort,loglik\n1,0,,-2,5\n", "Expected 4 fields in line 2"),
        (b"sequence,step,cohort,loglik\n1,0,9,#DIV/0!\n2,0,,1\n1,9,9,1\n2,9,,1\n", "step 0: loglik is '#DIV/0!'"),
        ("sequence,step\n1,0\n".encode("utf-16"), "not UTF-8"),
        (
            b"sequence,step,cohort,loglik\n1,0,0,1\n2,0,,1\n",
            "sequence 1 at step 0: its cohort is 0 while others are empty",
        ),
        (b"id,step\n1,0\n", "no column named sequence"),
        (b"", "is empty"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused_by_cause(lab, content, message):
    (lab.folder / "p.csv").write_bytes(content)
    assert message in lab.refusal("estimate", f"panel={lab.folder}/p.csv")


def save_workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["About this run"]).to_excel(book, sheet_name="Notes", header=False, index=False)
        table.to_excel(book, sheet_name="Scores", startrow=2, index=False)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("p.dta", lambda table, path: table.astype({"cohort": float, "batch": float}).to_stata(path)),
        ("p.feather", pd.DataFrame.to_feather),
        ("p.xlsx", save_workbook),
    ],
)
def test_binary_formats_give_the_clean_result_and_a_damaged_file_is_refused(tmp_path, name, save):
    save(PANEL, path := tmp_path / name)
    pd.testing.assert_frame_equal(cells(read_table(path, ["sequence"], labels=["sequence", "batch"])), cells(PANEL))
    for damaged in (path.read_bytes()[:300], csv().encode(), b""):
        path.write_bytes(damaged)
        with pytest.raises(rotelab.InputError, match="cannot be read"):
            read_table(path, ["sequence"])


IDS = st.one_of(st.integers(-(2**65), 2**65).map(str), st.text("019.e", min_size=1), st.sampled_from(["NA", "true"]))


@settings(derandomize=True, deadline=None, database=None, max_examples=25)
@given(st.lists(IDS.filter(lambda label: not label.endswith(".0")), min_size=1, max_size=5))
@example(["0001", "0002"])
@example([str(2**63 + 1), str(2**63 + 2)])
def test_ids_come_back_as_they_were_written(tmp_path_factory, ids):
    (path := tmp_path_factory.getbasetemp() / "ids.csv").write_text("\n".join(["sequence", *ids]))
    assert list(map(str, read_table(path, ["sequence"], labels=["sequence"])["sequence"])) == ids


def test_large_batch_ids_with_gaps_are_not_rounded(tmp_path):
    batches = [2**62 + 1, 2**62 + 2, None]
    parquet.write_table(pa.table({"sequence": [1, 2, 3], "batch": batches}), tmp_path / "p.parquet")
    (tmp_path / "p.csv").write_text(f"sequence,batch\n1,{batches[0]}\n2,{batches[1]}\n3,\n")
    for name in ("p.parquet", "p.csv"):
        assert read_table(tmp_path / name, ["sequence"], labels=["batch"])["batch"].dropna().tolist() == batches[:2]


@pytest.mark.parametrize("narrow", ["cohort", "step"])
@pytest.mark.parametrize("scale", [1e-4, 2_097_151.0])
def test_a_float32_column_moves_no_cohort(narrow, scale):
    scaled = PANEL.assign(step=PANEL["step"] * scale, cohort=PANEL["cohort"].astype(float) * scale)
    result, expected = rotelab.estimate(scaled.astype({narrow: "float32"})), rotelab.estimate(PANEL)
    np.testing.assert_allclose(result.cells["effect"], expected.cells["effect"])
    if scale < 1:
        np.testing.assert_allclose(result.aggregates["effect"], expected.aggregates["effect"])


def test_stata_labels_are_read_where_the_codes_only_number_them(tmp_path):
    table = pd.DataFrame({"sequence": ["01", "1", "7"], "cohort": [0, 100, 300], "step": [0, 100, 100]})
    encoded = table.astype({"cohort": str}).astype({"sequence": "category", "cohort": "category"})
    encoded.to_stata(tmp_path / "p.dta", write_index=False, value_labels={"step": {0: "start"}})
    assert read_table(tmp_path / "p.dta", ["sequence"], labels=["sequence"]).to_dict("list") == table.to_dict("list")


def test_na_is_a_word_among_words_and_a_gap_among_numbers_flags_and_batches(tmp_path):
    lines = [
        "sequence,region,size,kept,batch",
        "0,NA,NA,NA,NA",
        "1,None,2,TRUE,b1",
        "2,EU,None,FALSE,b2",
        "3,,4,TRUE,b2",
    ]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    table = read_table(tmp_path / "labels.csv", ["sequence"], labels=["sequence", "batch"]).astype(object).fillna("gap")
    assert table["region"].tolist() == ["NA", "None", "EU", "gap"] and table["size"].tolist() == ["gap", 2, "gap", 4]
    assert table["kept"].tolist() == ["gap", "TRUE", "FALSE", "TRUE"] and table["batch"].tolist()[:2] == ["gap", "b1"]
