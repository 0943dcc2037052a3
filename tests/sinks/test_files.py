import csv
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.sinks.places import export, publish_random


def csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_gensim_and_parquet_readers_get_the_served_vectors_exactly(store, tmp_path, monkeypatch):
    gensim = pytest.importorskip("gensim.models")
    monkeypatch.setattr("listing2vec.sinks.export._ROWS_A_BATCH", 3)
    model = publish_random(store, ["007", "7", "東京", "9007199254740993", "=1+1"])
    assert "Wrote 5 vectors" in export(store, tmp_path / "new folder/v.txt", kind="vectors").out
    loaded = gensim.KeyedVectors.load_word2vec_format(tmp_path / "new folder/v.txt")
    assert loaded.index_to_key == model.listing_ids
    np.testing.assert_array_equal(loaded.vectors, model.vectors)

    export(store, tmp_path / "v.parquet", kind="vectors")
    table = pq.read_table(tmp_path / "v.parquet")
    assert table["listing_id"].to_pylist() == model.listing_ids
    np.testing.assert_array_equal(table["vector"].to_pylist(), model.vectors)
    assert table.schema.metadata[b"listing2vec.version"] == model.version.encode()


def test_vectors_come_with_attributes_of_every_kind(described, tmp_path):
    store, model = described
    for name in ("v.csv", "v.jsonl"):
        assert export(store, tmp_path / name, kind="vectors").status == 0
    lines = (tmp_path / "v.jsonl").read_text(encoding="utf-8").splitlines()
    rows = csv_rows(tmp_path / "v.csv")
    for one, vector, row, line in zip(model.listing_ids, model.vectors, rows, lines, strict=True):
        listing, document = model.listing(one), json.loads(line)
        np.testing.assert_array_equal(np.float32(json.loads(row["vector"])), vector)
        np.testing.assert_array_equal(np.float32(document["vector"]), vector)
        assert json.loads(row["tags"] or "null") == document["tags"] == listing["tags"]
        assert json.loads(row["vector_"] or "null") == document["vector_"] == listing["vector"]
        assert (row["version_"] or None) == document["version_"] == listing["version"]
        assert (document["version"], document["active"]) == (model.version, one != "c")


def test_json_lines_have_every_listing_even_one_without_neighbours(store, tmp_path):
    model = publish_random(store, ["a", "b", "c"])
    export(store, tmp_path / "n.jsonl", "--allow", "b")
    lines = list(map(json.loads, (tmp_path / "n.jsonl").read_text().splitlines()))
    assert [(one["listing_id"], len(one["neighbours"])) for one in lines] == [
        ("a", 1),
        ("b", 0),
        ("c", 1),
    ]
    assert {one["version"] for one in lines} == {model.version}


def test_an_id_that_word2vec_text_would_split_is_refused_and_the_old_file_stays(store, tmp_path):
    publish_random(store, ["a", "b c"])
    (tmp_path / "v.txt").write_text("old")
    result = export(store, tmp_path / "v.txt", kind="vectors")
    assert (result.status, "'b c'" in result.err) == (2, True)
    assert (tmp_path / "v.txt").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["store", "v.txt"]


def test_csv_keeps_ids_from_running_in_a_spreadsheet_and_says_so(store, tmp_path):
    formulas, plain = ["=1+1", "+A1", "-abc", "@home"], ["-42", "a=b", 'a,"b"']
    publish_random(store, plain)
    assert not export(store, tmp_path / "n.CSV").err
    publish_random(store, formulas + plain)
    assert "--no-formula-guard" in export(store, tmp_path / "n.CSV").err
    rows = csv_rows(tmp_path / "n.CSV")
    expected = {f"'{formula}" for formula in formulas} | set(plain)
    assert {row["listing_id"] for row in rows} == {row["neighbour_id"] for row in rows} == expected


def test_an_unknown_ending_or_a_folder_is_refused(store, tmp_path):
    publish_random(store)
    assert "End its name in .parquet" in export(store, tmp_path / "v.xlsx").err
    (tmp_path / "folder.csv").mkdir()
    assert "is a folder" in export(store, tmp_path / "folder.csv").err
