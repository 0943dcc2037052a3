"""The compiled query path, held to the reference beside it and to awkward arguments."""

import shutil
import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from listing2vec.core.arrays import Ragged
from listing2vec.core.catalogue import rows_among, rows_by_arrow
from listing2vec.core.errors import InputError
from listing2vec.ranking.network import Network
from listing2vec.ranking.reranker import latest_clicks
from listing2vec.retrieval.blend import COUNTS_FIRST, DEFAULT_BLEND
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.listings import Listings
from tests.retrieval import reference
from tests.retrieval.shop import SIZE, changed

RNG = np.random.default_rng(0)
HISTORIES = [[5], [7, 7], [SIZE - 1, 3], *(RNG.integers(SIZE, size=n).tolist() for n in (5, 27))]
CLOSE = {"abs": 2e-4, "rel": 1e-4}


@pytest.fixture(scope="module")
def edited(shop, tmp_path_factory):
    """The shop with two prices changed, a listing delisted and one added."""
    store = shutil.copytree(shop.folder.parents[1], tmp_path_factory.mktemp("edited") / "store")
    changed(store, [{"listing_id": "L4", "price": 999.0}, {"listing_id": "L35", "price": 1.0}])
    changed(store, [{"listing_id": "L11", "active": False}])
    return changed(store, [{"listing_id": "N1", "market": "M1", "title": "red mug", "brand": "B2"}])


@pytest.fixture(params=["shop", "edited"])
def model(request):
    return request.getfixturevalue(request.param)


def test_pair_features_and_scores_equal_the_reference(model):
    reranker, size = model.retriever.reranker, len(model.listings)
    rows = np.array([*model.listings.known_rows(["L4", "L40", "L599"]), size - 1])
    candidates = np.pad(reranker.source.gather(rows)[:, :37], [(0, 0), (0, 3)], constant_values=-1)
    features, ranked = (
        reranker.source.for_pairs(rows, candidates),
        reranker.ranked(rows, candidates),
    )
    for line, row in enumerate(rows.tolist()):
        scores = dict(zip(*ranked.line(line), strict=True))
        assert list(scores.values()) == sorted(scores.values(), reverse=True)
        assert scores.keys() == set(candidates[line, :37])
        for column, other in enumerate(candidates[line, :37].tolist()):
            expected = reference.pair_features(model.components, row, other)
            found = {name: values[line, column] for name, values in features.items()}
            assert found == pytest.approx(expected, **CLOSE)
            score = reference.network_score(reranker.ranker.single, expected)
            assert scores[other] == pytest.approx(score, **CLOSE)


@pytest.mark.parametrize("history", HISTORIES)
def test_history_candidates_features_and_scores_equal_the_reference(model, history):
    reranker, clicks = model.retriever.reranker, history[::-1][:20]
    histories, pools = Ragged.of(history, [len(history)]), reranker.of_listings(np.array(clicks))
    after = {click: reference.probabilities(pools.line(n)) for n, click in enumerate(clicks)}
    (rows,), features = reranker.source.for_histories(latest_clicks(histories), pools)

    priorities = reference.history_priorities(model.components, clicks, after)
    best = sorted(priorities.values())[-100:]
    assert sorted(priorities[row] for row in rows) == pytest.approx(best, rel=1e-4)
    scores = dict(zip(*reranker.after(histories, exclude_seen=False).line(0), strict=True))
    for column, row in enumerate(rows.tolist()):
        expected = reference.history_features(model.components, clicks, after, row)
        found = {name: values[0, column] for name, values in features.items()}
        assert found == pytest.approx(expected, **CLOSE)
        score = reference.network_score(reranker.ranker.history, expected)
        assert scores[row] == pytest.approx(score, **CLOSE)


@pytest.mark.parametrize("blend", [DEFAULT_BLEND, COUNTS_FIRST])
@pytest.mark.parametrize("history", HISTORIES)
def test_the_simple_score_equals_the_reference(model, history, blend):
    blend = blend.model_copy(update={"repeat": {"seen": 0.3, "recency": 0.2, "last": 0.1}})
    retriever = model.retriever.scored_by(replace(model.retriever.scorer, blend=blend))
    order = retriever.order(Ragged.of(history, [len(history)]), False, exclude_seen=False)
    rows, scores = order.top(Eligible(model.listings, -1), 10**30).line(0)
    assert sorted(rows) == np.flatnonzero(model.listings.active).tolist()
    some = np.flatnonzero(np.isin(rows, history) | (np.arange(len(rows)) % 25 == 0))
    expected = [
        reference.simple_score(retriever.scorer, history, row) for row in rows[some].tolist()
    ]
    assert scores[some] == pytest.approx(expected, abs=1e-5)


def test_a_revised_list_has_fresh_scores_and_the_arrivals_that_a_search_finds(edited):
    reranker, listings = edited.retriever.reranker, edited.listings
    rows, added = np.arange(SIZE), listings.row("N1")
    revised, missing = reranker.stored(rows)
    assert not missing
    assert (revised.scores != reranker.table.lookup(rows).scores).any()
    assert revised.scores == pytest.approx(reranker.ranked(rows, revised.rows).scores, abs=1e-4)
    fresh = reranker.ranked(rows, reranker.source.gather(rows))
    shown = [(lists.rows[:, :12] == added).any(axis=1) for lists in (revised, fresh)]
    assert shown[1].sum() > 5
    assert (shown[0] & shown[1]).sum() >= 0.9 * (shown[0] | shown[1]).sum()
    assert reranker.stored(np.array([added]))[1] == [0]


def test_a_table_without_stored_floors_is_revised_alike(edited):
    reranker, rows = edited.retriever.reranker, np.arange(SIZE)
    vectors, (own, _) = edited.listings.vectors, reranker.table.lookup(rows[5:6]).line(0)
    cosines = np.sort(vectors.base[own] @ vectors.base[5])
    assert reranker.table.floors[5, 0] == pytest.approx(cosines[-50], abs=1e-6)
    without = replace(reranker, table=replace(reranker.table, floors=None))
    assert (without.stored(rows)[0].rows == reranker.stored(rows)[0].rows).all()


@pytest.mark.parametrize("columns", [0, 1, 31, 33, 300, 5000])
def test_a_network_scores_any_number_of_candidates(columns):
    rng = np.random.default_rng(columns)
    weights, outputs = rng.normal(size=(4, 3)).tolist(), rng.normal(size=3).tolist()
    network = Network(terms=["b", "a"], weights=weights, outputs=outputs)
    a, b = rng.normal(size=(2, columns))
    expected = [
        reference.network_score(network, {"a": x, "b": y}) for x, y in zip(a, b, strict=True)
    ]
    assert network.scores({"a": a, "b": b}, (columns,)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("count", [0, 1, 5000])
def test_every_id_has_its_row(count):
    # "plumless" and "buckeroo" have the same CRC-32.
    ids = ["plumless", "buckeroo", "黑", "7", *map("L{}".format, range(5000))][:count]
    table = pa.table({"listing_id": pa.array(["cut off", *ids])}).slice(1)
    digests = [zlib.crc32(one.encode()) << 32 | row for row, one in enumerate(ids)]
    for lookup in (None, np.sort(np.array(digests, np.uint64))):
        listings = Listings(table, np.zeros((count, 2), np.float32), lookup=lookup)
        assert listings.rows([*ids, "", "\ud800", "L5000"]).tolist() == [*range(count), -1, -1, -1]
        assert listings.ids(range(count)) == ids
        assert listings.row(np.int64(7)) == (3 if count > 3 else None)
    with pytest.raises(InputError, match=r"A listing id is a string, not 7\.0"):
        listings.row(7.0)


@pytest.mark.parametrize("row", [-2, SIZE, 2**31 - 1])
def test_a_row_out_of_range_is_an_error_and_no_crash(shop, row):
    rows, retriever = np.array([row]), shop.retriever
    for call in (
        lambda: shop.listings.ids([row]),
        lambda: Eligible(shop.listings, -1).passes(rows),
        lambda: retriever.scorer.for_histories(Ragged.singles(rows)),
        lambda: retriever.reranker.ranked(np.array([0]), rows[None]),
        lambda: retriever.reranker.after(Ragged.of([0, row], [2]), False),
    ):
        with pytest.raises(IndexError):
            call()


def test_many_ids_are_found_as_arrow_finds_them():
    rng = np.random.default_rng(0)
    ids, wanted = (
        pa.array([f"é{n}" * (n % 7) for n in rng.integers(10**5, size=size).tolist()])[3:]
        for size in (60_000, 5000)
    )
    found = rows_among(wanted, ids)
    assert 0.2 < (found < 0).mean() < 0.8
    assert found.tolist() == rows_by_arrow(wanted, ids).tolist()
    assert rows_among([], ids).tolist() == []
    assert rows_among([None, "é1"], [*ids.to_pylist(), None])[0] == len(ids)
