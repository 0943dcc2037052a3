from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import listing2vec
from listing2vec.core.arrays import Layered
from listing2vec.core.events import EVENT_SCHEMA
from listing2vec.core.settings import Settings
from listing2vec.features import definition, guests, histories
from listing2vec.features.definition import FEATURES, Features
from listing2vec.features.online import features_now
from listing2vec.retrieval.listings import Listings
from listing2vec.serving.app import create_app
from listing2vec.store.store import Store
from listing2vec.workflow.feature_export import FeatureExport
from tests.features import oracle
from tests.features.logs import (
    DAY,
    LISTINGS,
    START,
    add_version,
    event,
    exported,
    moment,
    random_log,
    search,
    write,
)
from tests.stores import publish

KEYS = ["user_id", "session_id", "timestamp", "listing_id", "position"]
seeds = st.integers(0, 2**32)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    for seed, seconds in enumerate([0, 14 * DAY + 60, 7 * DAY + 1, 7 * DAY + 1]):
        add_version(store, seconds, seed)
    return store


@pytest.fixture(scope="module")
def models(store):
    names = [version.name for version in Store(store).versions()]
    return {name: listing2vec.load(store, name) for name in names}


def export_of(log, store):
    with TemporaryDirectory() as folder:
        return exported(log, store, Path(folder))


def sorted_rows(rows):
    order = [*KEYS, *(name for name in ("label", "label_final") if name in rows)]
    return rows.sort_values(order).reset_index(drop=True)


@settings(max_examples=12)
@given(seeds)
def test_the_export_agrees_with_the_obvious_implementation(store, models, seed):
    log = random_log(seed)
    expected = pd.DataFrame(oracle.export(log, list(models.values())))
    expected["timestamp"] = pd.to_datetime(expected["timestamp"], unit="s", utc=True)
    rows = export_of(log, store)[expected.columns]
    pd.testing.assert_frame_equal(
        sorted_rows(rows), sorted_rows(expected), check_dtype=False, atol=1e-5
    )


def test_random_logs_reach_every_feature_and_label(store):
    rows = export_of(random_log(0, size=400), store)
    assert rows[list(FEATURES[:7])].notna().any().all()
    assert set(rows["label"]) == {1, -0.4, 0.25, 0.01, 0}


@settings(max_examples=8)
@given(seeds, st.sampled_from([7 * DAY + 61, 14 * DAY, 14 * DAY + 100, 15 * DAY + 1900]))
def test_adding_later_events_never_changes_a_rows_features(store, seed, seconds):
    log = random_log(seed, size=200)
    # The searches at the very moment stay, so that events of that moment are among those added.
    earlier = [
        e
        for e in log
        if e["timestamp"] < START + seconds
        or (e["timestamp"] == START + seconds and e["event"] == "impression")
    ]
    columns = [*KEYS, *FEATURES, "model_version"]
    before = export_of(earlier, store)[columns]
    after = export_of(log, store)[columns].drop_duplicates()
    assert before.merge(after, how="left", indicator=True)["_merge"].eq("both").all()


@settings(max_examples=3)
@given(seeds)
def test_online_features_equal_the_exports(store, models, seed):
    log = random_log(seed, size=80)
    rows = export_of(log, store).dropna(subset="model_version")
    searches = rows.groupby(["user_id", "session_id", "timestamp", "model_version"], dropna=False)
    for (user, session, at, version), shown in searches:
        guest = {"user_id": None, "session_id": session} if pd.isna(user) else {"user_id": user}
        history = [e for e in log if guest.items() <= e.items()]
        online = models[version].features(history, shown["listing_id"], at)
        pd.testing.assert_frame_equal(
            online, shown[online.columns].reset_index(drop=True), check_exact=True
        )


def test_the_server_gives_the_exports_values(store):
    log = [e for e in random_log(2, size=200) if e["user_id"] == "1"]
    rows = export_of(log, store).query(f"model_version == '{Store(store).current()}'")
    assert len(rows)
    with TestClient(create_app(str(store))) as http:
        for at, shown in rows.groupby("timestamp"):
            query = {"history": log, "candidates": list(shown["listing_id"]), "at": at.isoformat()}
            answer = pd.DataFrame(http.post("/v1/features", json=query).json()["features"])
            np.testing.assert_array_equal(
                answer[list(FEATURES)].astype(float), shown[list(FEATURES)]
            )


def test_the_size_of_groups_and_blocks_changes_nothing(store, monkeypatch):
    log = random_log(1, size=300)
    whole = export_of(log, store)
    monkeypatch.setattr(guests, "_EVENTS_A_BATCH", 16)
    monkeypatch.setattr(guests, "_SIZE_OF_A_GROUP", 20)
    monkeypatch.setattr(definition, "_ROWS_A_BLOCK", 7)
    pd.testing.assert_frame_equal(
        sorted_rows(export_of(log, store)), sorted_rows(whole), check_exact=True
    )


@pytest.mark.parametrize("events_a_batch", [7, 8192])
def test_a_busy_visitor_in_pieces_has_the_same_rows_if_their_histories_fit(
    store, tmp_path, monkeypatch, caplog, events_a_batch
):
    log = [event("click", "A", DAY, user_id="a"), search("AB", 2 * DAY, user_id="v")]
    for day in range(1, 120):
        shown = [LISTINGS[(day + n) % 10] for n in range(3)]
        kind = "book" if day % 9 == 0 else "click"
        log += [search(shown, day * DAY), event(kind, shown[day % 3], day * DAY + 3600)]
    candidates, out = tmp_path / "candidates.csv", str(tmp_path / "out.parquet")
    pd.DataFrame(log)[["user_id", "timestamp", "listing_id"]].dropna()[:30].to_csv(candidates)

    def exports():
        FeatureExport([write(log, tmp_path)], str(store), Settings()).candidates(
            str(candidates), out
        )
        return export_of(log, store), pd.read_parquet(out)

    whole = exports()
    assert "A visitor has over" not in caplog.text
    monkeypatch.setattr(guests, "_EVENTS_A_BATCH", events_a_batch)
    monkeypatch.setattr(guests, "_SIZE_OF_A_PIECE", 90)  # 18 days
    for in_pieces, expected in zip(exports(), whole, strict=True):
        pd.testing.assert_frame_equal(in_pieces, expected, check_exact=True)
    assert "A visitor has over 180 events" in caplog.text


def test_a_group_holds_a_bounded_part_of_a_busy_visitor_and_its_earlier_bookings(monkeypatch):
    monkeypatch.setattr(guests, "_SIZE_OF_A_PIECE", 10)
    rows = [{"visitor": "u", "event": "click" if n else "book", "arrival": n} for n in range(95)]
    rows = [row | {"timestamp": moment(0), "listing_id": "A"} for row in rows]
    with duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        database.register("events", pa.Table.from_pylist(rows, EVENT_SCHEMA))
        groups = list(guests.in_bounded_groups(database, "FROM events"))
    assert max(len(activity) for activity, _ in groups) == 31
    assert all(len(activity.events("book")) == 1 for activity, _ in groups)
    arrivals = [n for one, own in groups for n in one.table["arrival"].filter(own).to_pylist()]
    assert arrivals == list(range(95))


def test_the_vectors_read_for_one_guest_grow_as_their_events_do(tmp_path, monkeypatch):
    listings = [f"L{n}" for n in range(800)]
    vectors = dict(zip(listings, np.random.default_rng(0).normal(size=(800, 8)), strict=True))
    publish(tmp_path / "store", vectors, cutoff=moment(0))

    made, compile_histories = [], histories.native.Histories

    def remembered(events):
        made.append(compile_histories(events))
        return made[-1]

    def vectors_read(searches):
        log = [search(listings[n : n + 3], 10 * n + 1) for n in range(searches)]
        log += [event("click", listings[n + 2], 10 * n + 2) for n in range(searches)]
        made.clear()
        export_of(log, tmp_path / "store")
        return sum(one.vectors_summed for one in made)

    monkeypatch.setattr(histories.native, "Histories", remembered)
    assert 3 < vectors_read(600) / vectors_read(150) < 4.5


def test_features_need_neither_rows_grouped_by_market_nor_a_whole_array(tmp_path):
    add_version(tmp_path, 0)
    model = listing2vec.load(tmp_path)
    order = np.random.default_rng(0).permutation(len(LISTINGS))
    # Every other row comes from the layer, and is zero in the base.
    base, slots = model.listings.vectors[order], np.full(len(order), -1, np.int32)
    slots[::2] = np.arange(len(slots[::2]))
    vectors = Layered(base * (slots < 0)[:, None], base[::2].copy(), slots)
    shuffled = Features(Listings(model.listings.table.take(order), vectors), None)
    history, at = [event("click", listing, 0) for listing in LISTINGS[:7]], moment(10)
    found = features_now(shuffled, {}, history, LISTINGS, at, None).frame()["emb_click_sim"]
    expected = model.features(history, LISTINGS, at)["emb_click_sim"]
    np.testing.assert_allclose(found, expected, atol=1e-6)
