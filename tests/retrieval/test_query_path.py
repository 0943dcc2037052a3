"""Every way of asking takes one path, and so gets one answer."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import listing2vec
from listing2vec.core.arrays import Ragged
from listing2vec.core.errors import InputError
from listing2vec.indexing.assembly import BuildChoices
from listing2vec.ranking.features import group_of
from tests.retrieval.shop import OVERRIDES, SETTINGS, browsing, open_shop, records, table_of
from tests.stores import marketplace, publish

HISTORIES = [["L1"], ["L4", "L9", "L4"], ["L40", "L80"], ["L2", "L560"], ["L120"]]


def names(found):
    return [one.listing_id for one in found]


@pytest.mark.parametrize("exclude_seen", [True, False])
@pytest.mark.parametrize(("k", "same_market"), [(5, True), (150, True), (150, False)])
def test_a_batch_gives_each_history_its_own_answer(shop, k, same_market, exclude_seen):
    rows = [shop.listings.known_rows(history) for history in HISTORIES]
    batch = Ragged.of(np.concatenate(rows), list(map(len, rows)))
    found = shop.retriever.for_histories(batch, k, same_market, exclude_seen)
    for n, history in enumerate(HISTORIES):
        alone = shop.recommend(history, k, same_market, exclude_seen)
        assert shop.listings.ids(found.line(n).rows) == names(alone)
        assert found.line(n).scores == pytest.approx([one.score for one in alone], abs=1e-4)


@pytest.mark.parametrize(("k", "same_market"), [(5, True), (40, True), (12, False)])
def test_the_export_equals_similar_among_identical_new_listings(tmp_path, k, same_market):
    world = marketplace(60)
    twins = [{"listing_id": f"N{n}", "market": f"M{n % 2}"} for n in range(150)]
    publish(tmp_path, world["vectors"], world["catalogue"] + twins)
    model = listing2vec.load(tmp_path)
    table = pa.Table.from_batches(model.neighbour_batches(k, same_market)).to_pandas()
    assert table.groupby("listing_id").neighbour_id.agg(list).to_dict() == {
        one: names(model.similar(one, k, same_market)) for one in model.listing_ids
    }


@pytest.mark.parametrize("filters", [{"max_price": 100}, {"market": "M1"}, {"exclude": ["L30"]}])
def test_a_filtered_export_equals_similar(shop, filters):
    table = pa.Table.from_batches(shop.neighbour_batches(**filters)).to_pandas()
    assert table.groupby("listing_id").neighbour_id.agg(list).to_dict() == {
        one: names(shop.similar(one, **filters)) for one in shop.listing_ids
    }


def test_a_history_is_ids_or_events(shop):
    events = [
        {"listing_id": "L9", "timestamp": "2026-03-01T10:00:59Z", "event": "click"},
        {"listing_id": "L30", "timestamp": "2026-03-01T10:00:00Z", "event": "impression"},
        {"listing_id": "L4", "timestamp": "2026-03-01T10:00:58Z", "event": "click"},
    ]
    assert shop.recommend(events) == shop.recommend(["L4", "L9"]) != shop.recommend(["L9", "L4"])
    assert shop.history(events).clicks("2026-03-01T10:00:59Z") == ["L4"]
    with pytest.raises(InputError, match="A history is a list"):
        shop.recommend(["L4", events[0]])


def test_queries_default_to_the_versions_scope(tmp_path):
    publish(tmp_path, **marketplace(30), overrides=["retrieval.same_market=false"])
    model = listing2vec.load(tmp_path)
    assert len(model.similar("L1", 20)) == len(model.recommend(["L1", "L2"], 20)) == 20
    assert len(next(model.neighbour_batches(20))) == 30 * 20
    assert len(model.similar("L1", 20, same_market=True)) == 9


def test_the_manual_names_every_stored_feature(shop):
    lines = (Path(__file__).parents[2] / "docs/ranking.md").read_text().splitlines()
    ranker = shop.components.ranker
    for name in [*ranker.single.terms, *ranker.history.terms]:
        group = "attribute NAME" if name.startswith("attribute") else group_of(name)
        feature = name.rpartition(": ")[2]
        assert any(one.startswith(f"| `{group}` |") and f"`{feature}`" in one for one in lines)


def test_fallback_answers_a_stranger_with_trending_listings_under_the_same_rules(shop):
    rules = {"max_per": {"brand": 1}, "pin": {"L3": 2}, "where": {"host": {"same": True}}}
    trending = shop.trending(4, **rules)
    assert [one.source for one in trending] == ["trending", "pin", "trending", "trending"]
    assert len({shop.listing(one)["brand"] for one in names(trending)}) == 4
    assert "there is no query" in trending.notes[0]
    assert shop.similar("nope", 4, fallback=True, **rules) == trending
    assert shop.recommend([], 4, fallback=True, **rules) == trending
    with pytest.raises(InputError, match="set fallback"):
        shop.recommend([])


def test_fallback_fills_a_small_markets_list_unless_the_market_was_asked_for(shop):
    own, found = shop.similar("L40", 30), shop.similar("L40", 30, fallback=True)
    assert 0 < len(own) < len(found) == 30
    assert found[: len(own)] == own
    assert [one.source for one in found] == ["model"] * len(own) + ["trending"] * (30 - len(own))
    assert shop.similar("L40", 30, same_market=True, fallback=True) == own
    assert len(shop.recommend([], 30, market="tiny", fallback=True)) == len(own) + 1


def test_trending_prefers_recent_clicks_to_old_ones(shop, tmp_path):
    lines, vectors = browsing()
    lines = [["L1", "L31"]] * 200 + lines + [["L2", "L32"]] * 30
    choices = BuildChoices.inherited(shop.components, SETTINGS)
    publish(
        tmp_path, vectors, table_of(records()), lines=lines, choices=choices, overrides=OVERRIDES
    )
    assert set(names(listing2vec.load(tmp_path).trending(2))) == {"L2", "L32"}


@pytest.mark.parametrize("ranked", [True, False])
def test_a_list_has_one_card_for_each_group_and_none_of_the_querys(shop, tmp_path, ranked):
    (lines, vectors), rows = browsing(), records()
    group = {one["listing_id"]: f"G{n % 150}" if n < 450 else None for n, one in enumerate(rows)}
    group["L451"] = "L481"  # The parent's own cell is empty.
    table = table_of(rows).append_column("group_id", [list(group.values())])
    overrides = [*OVERRIDES, "listings.attributes.group_id=label"]
    choices = BuildChoices.inherited(shop.components if ranked else None, SETTINGS)
    publish(tmp_path, vectors, table, lines=lines, choices=choices, overrides=overrides)
    model = listing2vec.load(tmp_path)
    exported = pa.Table.from_batches(model.neighbour_batches(5)).to_pandas()
    for found, seen in [
        (names(model.similar("L1", 999, False)), {"G1"}),
        (names(model.similar("L481", 999, False)), {"L481"}),
        (names(model.recommend(["G2", "L451"], 999, False)), {"G2", "L481"}),
        (names(model.similar_to_new({"group_id": "G3"}, 999)), {"G3"}),
        (names(model.trending(999)), set()),
    ]:
        active = {group[one["listing_id"]] or one["listing_id"] for one in rows if one["active"]}
        assert sorted(group[one] or one for one in found) == sorted(active - seen)
    assert list(exported[exported.listing_id == "L1"].neighbour_id) == names(model.similar("L1", 5))
    assert names(model.similar("L1", same_market=False, allow=["L302"])) == ["L302"]


@pytest.mark.parametrize("ranked", [True, False])
def test_the_compiled_call_answers_as_the_whole_path_does(ranked, shop, tmp_path):
    model = shop if ranked else open_shop(tmp_path, ranked=False)
    histories = [*([one] for one in model.listing_ids[::20]), *HISTORIES, model.listing_ids[:30]]
    compiled = 0
    for filters, k in [
        ({}, 12),
        ({"same_market": False}, 12),
        ({}, 150),
        ({"listing_type": "room", "max_price": 100}, 12),
        ({"market": "M1", "exclude": ["L1", "L4"]}, 5),
        ({"same_market": False, "where": {"brand": ["B1", "nope"]}}, 40),
    ]:
        rules = model.selection(**filters)
        for history in histories:
            found = model.recommend(history, k, **filters)
            expected = model.answer(model.query(history, rules), rules, k)
            assert (found, found.notes) == (expected, expected.notes)
            arguments = history, rules.where.tests, rules.market, k
            compiled += model.retriever.single_queries.answer(*arguments) is not None
    assert compiled > 5 * len(histories)


def test_rules_are_reused_only_for_equal_arguments(shop):
    where = {"brand": ["B1"]}
    first = shop.selection(where=where, max_price=1)
    assert shop.selection(where=where, max_price=1) is first
    with pytest.raises(InputError, match="takes a number"):
        shop.selection(where=where, max_price=True)
    where["brand"][0] = "B2"
    assert {shop.listing(one)["brand"] for one in names(shop.similar("L1", where=where))} == {"B2"}
    with pytest.raises(InputError, match="takes a string"):
        shop.similar("L1", where={"brand": lambda: "B1"})


def test_a_deeply_nested_filter_value_is_an_input_error(shop):
    nested = json.loads("[" * 600 + "]" * 600)
    with pytest.raises(InputError, match="takes a string"):
        shop.similar("L1", where={"brand": nested})
