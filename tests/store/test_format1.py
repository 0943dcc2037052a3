"""A store written by release 0.1, which every later release must open. Never rebuild it."""

import json
import shutil
from pathlib import Path

import pytest

import listing2vec
from listing2vec.core.settings import Settings
from listing2vec.store.store import Store
from listing2vec.workflow.refresh import refresh

STORE = Path(__file__).with_name("format1")


@pytest.mark.parametrize("line", (STORE / "answers.jsonl").read_text().splitlines(), ids="12")
def test_it_gives_the_answers_that_it_gave_when_written(line):
    model, recorded = listing2vec.load(STORE), json.loads(line)
    query, expected = recorded["listing_id"], recorded["neighbours"]
    found = model.similar(query, k=8, same_market=False)
    assert [n._asdict() for n in found] == [pytest.approx(n, abs=1e-4) for n in expected]

    market = model.listing(query)["market"]
    nearby = [n.listing_id for n in found if model.listing(n.listing_id)["market"] == market]
    assert [n.listing_id for n in model.similar(query, k=3)] == nearby[:3]


def test_its_manifest_and_type_embeddings_are_read():
    (version,) = Store(STORE).versions()
    assert (version.status, version.manifest.format_version) == ("served", 1)
    assert version.manifest.metrics.score().cases == 119

    booking = {"listing_id": "L000000", "event": "book", "timestamp": "2026-03-01T10:00:00Z"}
    row = (
        listing2vec.load(STORE).features([booking], ["L000000"], at="2026-03-02T10:00:00Z").iloc[0]
    )
    assert row["emb_book_sim"] == pytest.approx(1, abs=1e-5)
    assert -1 <= row["user_type_listing_type_sim"] <= 1


def test_it_can_be_refreshed(tmp_path):
    store = shutil.copytree(STORE, tmp_path / "store")
    outcome = refresh(str(store), str(STORE / "listings.csv"), Settings())
    assert outcome.version.manifest.refreshed_from == Store(STORE).current()
    assert [v.manifest.format_version for v in Store(store).versions()] == [1, 2]
    assert len(listing2vec.load(store).similar("L000000", k=3)) == 3
