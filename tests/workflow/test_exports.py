import csv

import numpy as np
import pyarrow.parquet as pq
import pytest

import listing2vec
from listing2vec.core.errors import InputError
from listing2vec.workflow import exports
from listing2vec.workflow.exports import export_neighbours, export_vectors
from tests.stores import marketplace, publish


def model_of(folder, ids):
    vectors = np.random.default_rng(0).normal(size=(len(ids), 5))
    publish(folder / "store", dict(zip(ids, vectors, strict=True)))
    return listing2vec.load(folder / "store")


def test_gensim_and_parquet_readers_get_the_served_vectors_exactly(tmp_path, monkeypatch):
    gensim = pytest.importorskip("gensim.models")
    monkeypatch.setattr(exports, "_BATCH", 3)
    model = model_of(tmp_path, ["007", "7", "東京", "9007199254740993", "=1+1"])
    assert export_vectors(model, str(tmp_path / "new folder/v.txt")) == 5
    loaded = gensim.KeyedVectors.load_word2vec_format(tmp_path / "new folder/v.txt")
    assert loaded.index_to_key == model.listing_ids
    np.testing.assert_array_equal(loaded.vectors, model.vectors)

    export_vectors(model, str(tmp_path / "v.parquet"))
    table = pq.read_table(tmp_path / "v.parquet")
    assert table["listing_id"].to_pylist() == model.listing_ids
    np.testing.assert_array_equal(table["vector"].to_pylist(), model.vectors)
    assert table.schema.metadata[b"listing2vec.version"] == model.version.encode()


def test_an_id_that_word2vec_text_would_split_is_refused_and_the_old_file_stays(tmp_path):
    model = model_of(tmp_path, ["a", "b c"])
    (tmp_path / "v.txt").write_text("old")
    with pytest.raises(InputError, match=r"'b c'.*parquet"):
        export_vectors(model, str(tmp_path / "v.txt"))
    assert (tmp_path / "v.txt").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["store", "v.txt"]


@pytest.mark.parametrize("same_market", [True, False])
def test_exported_neighbours_are_those_of_similar(tmp_path, same_market):
    publish(tmp_path / "store", **marketplace(listings=30))
    model = listing2vec.load(tmp_path / "store")
    export_neighbours(model, str(tmp_path / "n.parquet"), 12, same_market=same_market)
    rows = pq.read_table(tmp_path / "n.parquet").to_pylist()
    assert [(row["listing_id"], row["rank"], row["neighbour_id"]) for row in rows] == [
        (query, rank, neighbour.listing_id)
        for query in model.listing_ids
        for rank, neighbour in enumerate(model.similar(query, same_market=same_market), 1)
    ]


def test_csv_keeps_ids_from_running_in_a_spreadsheet(tmp_path):
    formulas, plain = ["=1+1", "+A1", "-2+3", "@SUM(A1)"], ["-42", "a=b", 'a,"b"']
    model = model_of(tmp_path, formulas + plain)
    export_neighbours(model, str(tmp_path / "n.CSV"), 6, same_market=True)
    with (tmp_path / "n.CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    expected = {f"'{formula}" for formula in formulas} | set(plain)
    assert {row["listing_id"] for row in rows} == {row["neighbour_id"] for row in rows} == expected


def test_an_unknown_ending_or_a_folder_is_refused(tmp_path):
    model = model_of(tmp_path, ["a", "b"])
    with pytest.raises(InputError, match=r"End its name in \.parquet"):
        export_vectors(model, str(tmp_path / "v.xlsx"))
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(InputError, match="is a folder"):
        export_neighbours(model, str(tmp_path / "folder.csv"), 1, same_market=True)
