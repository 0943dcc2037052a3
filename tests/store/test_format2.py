"""A store in format 2, with a layer, which every later release must open. Never rebuild it."""

import json
import shutil
from pathlib import Path

import pytest

import listing2vec
from listing2vec.store.store import Store
from tests.cli.commands import cli

STORE = Path(__file__).with_name("format2")


@pytest.mark.parametrize("line", (STORE / "answers.jsonl").read_text().splitlines(), ids="123")
def test_it_gives_the_answers_that_it_gave_when_written(line):
    recorded = json.loads(line)
    found = listing2vec.load(STORE).similar(recorded["listing_id"], k=8, same_market=False)
    expected = [pytest.approx(n, abs=1e-4) for n in recorded["neighbours"]]
    assert [n._asdict() for n in found] == expected


def test_its_history_layer_attributes_and_types_are_read():
    base, layer = Store(STORE).versions()
    assert (base.status, layer.status, layer.manifest.base) == ("superseded", "served", base.name)
    model = listing2vec.load(STORE)
    assert (model.manifest.format_version, model.manifest.retrieval.ranker) == (2, True)
    assert (model.listing("L000000")["price"], model.listing("L000002")["active"]) == (77, False)
    found = model.similar("L000000", k=200, same_market=False, where={"country": "FR"})
    assert {model.listing(n.listing_id)["country"] for n in found} == {"FR"}
    assert "added" in [n.listing_id for n in found]

    booking = {"listing_id": "added", "event": "book", "timestamp": "2026-03-01T10:00:00Z"}
    row = model.features([booking], ["added"], at="2026-03-02T10:00:00Z").iloc[0]
    assert -1 <= row["user_type_listing_type_sim"] <= 1


def test_it_takes_further_changes(tmp_path):
    store = shutil.copytree(STORE, tmp_path / "store")
    (file := tmp_path / "changes.csv").write_text("listing_id,bedrooms\nadded,3\n")
    assert cli("refresh", "--changes", file, "--store", store).status == 0
    listing = listing2vec.load(store).listing("added")
    assert (listing["bedrooms"], listing["price"]) == (3, 120)
