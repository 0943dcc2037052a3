from collections import Counter, defaultdict
from functools import partial

import numpy as np
import pytest
from annoy import AnnoyIndex
from hypothesis import given
from hypothesis import strategies as st

from listing2vec.core.arrays import Ragged, unit
from listing2vec.core.errors import Listing2VecError
from listing2vec.indexing import counting
from listing2vec.indexing.engines import RecallProbe, calibrate
from listing2vec.indexing.signals import Signals
from listing2vec.retrieval.annoy_index import AnnoyTrees
from listing2vec.retrieval.exact import Scan, VectorQueries
from listing2vec.retrieval.inverted_lists import InvertedLists
from tests.stores import sessions_of


def random_search(size, queries=70):
    rng = np.random.default_rng(size)
    vectors = unit(rng.normal(size=(size + 9, 6)))
    prior = rng.random(size + 9, np.float32) / 10
    candidates = np.sort(rng.choice(size + 9, size, replace=False))
    return vectors, prior, candidates, VectorQueries.barring(vectors[:queries], np.arange(queries))


@pytest.mark.parametrize("size", [70, 1023, 9001])
def test_a_scan_in_blocks_finds_what_a_full_sort_does(size, monkeypatch):
    monkeypatch.setattr(Scan, "cells_at_once", 1)
    monkeypatch.setattr(Scan, "candidates_at_once", 1020)
    vectors, prior, candidates, queries = random_search(size)
    scores = queries.vectors @ vectors.T + prior
    np.fill_diagonal(scores, -np.inf)
    expected = candidates[(-scores[:, candidates]).argsort(axis=1)[:, :7]]
    assert (Scan(vectors, prior, candidates).best(queries, 7).rows == expected).all()


def test_smoothing_adds_the_mean_of_the_covisited():
    signals = Signals.count(sessions_of([["a", "b"], ["a", "c"], ["d"]]), np.arange(4), 4)
    vectors = np.eye(4, dtype=np.float32)
    expected = unit(np.array([[1, 1, 1, 0], [2, 1, 0, 0], [2, 0, 1, 0], [0, 0, 0, 1]]))
    assert signals.smoothed(vectors, 2) == pytest.approx(expected)


@given(
    st.lists(st.lists(st.sampled_from("abcdefgh"), max_size=25), min_size=1, max_size=12).filter(
        any
    ),
    st.sampled_from([2, 1 << 19]),
    st.sampled_from([2, 100]),
)
def test_covisits_match_a_plain_count_in_any_number_of_passes(lines, at_once, kept):
    sessions = sessions_of(lines)
    ids = sessions.listing_ids
    rows = np.array([-1 if listing == "c" else n for n, listing in enumerate(ids)])
    near, forward = defaultdict(Counter), Counter()
    for line in lines:
        for i, a in enumerate(line):
            for j, b in enumerate(line):
                if a != b and "c" not in (a, b) and abs(i - j) <= 10:
                    near[a][b] += abs(i - j) ** -0.5
                    forward[a, b] += (j > i) * abs(i - j) ** -0.5
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counting, "_CLICKS_AT_ONCE", at_once)
        patch.setattr(counting, "KEPT", kept)
        counted = Signals.count(sessions, rows, len(ids)).covisits
    weights, ahead = np.square(counted.roots[:, :2], dtype=float).T
    for row, a in enumerate(ids):
        own = slice(*counted.others.offsets[row : row + 2])
        others = [ids[other] for other in counted.others[row]]
        assert counted.totals[row, 0] == pytest.approx(near[a].total(), rel=2e-3)
        assert weights[own] == pytest.approx([near[a][b] for b in others], rel=2e-3)
        assert ahead[own] == pytest.approx([forward[a, b] for b in others], rel=2e-3)
        assert sorted(weights[own]) == pytest.approx(sorted(near[a].values())[-kept:], rel=2e-3)


def test_activity_and_every_measure_of_a_covisit_are_summed():
    clicks = Ragged.of(np.array([0, 1, 0, 2, 0]), [3, 2])
    ages = np.array([0.15, 0], np.float32)
    sums = counting.RowSums.of(clicks, ages, np.array([0, 1, 2]), 3, range(1))
    assert sums.activity.tolist() == [pytest.approx([1, 1 + 2 / 32, 2, 2, 1])]
    assert sums.others.tolist() == [1, 2]
    measures = np.array([[2, 1, 1, 1, 1], [1, 0, 0, 1, 1]])
    assert np.array_equal(sums.roots, np.sqrt(measures).astype(np.float16))
    assert sums.totals[0] == pytest.approx(measures.sum(axis=0))


@pytest.mark.parametrize("build", [partial(AnnoyTrees.build, trees=8), InvertedLists.build])
def test_the_calibrated_search_reaches_the_recall_on_other_queries(tmp_path, build):
    vectors = unit(np.random.default_rng(0).normal(size=(3000, 16)))
    index = build(tmp_path, vectors, threads=1)

    def recall():
        exact = (-vectors[:500] @ vectors.T).argsort(axis=1)[:, 1:13]
        found = index.nearest(vectors[:500], 13).rows
        return np.mean([np.isin(exact[n], found[n]) for n in range(500)])

    assert recall() < 0.9
    assert calibrate(index, RecallProbe.of(vectors), 0.98) >= 0.98
    assert recall() >= 0.975


def test_calibration_settles_for_a_lower_recall_at_a_limit_on_the_cost(tmp_path):
    vectors = unit(np.random.default_rng(0).normal(size=(3000, 64)))
    index = InvertedLists.build(tmp_path, vectors, threads=1)
    assert calibrate(index, RecallProbe.of(vectors), 0.98, most_cost=1000) < 0.8
    assert 1000 <= index.cost < 2000


@pytest.mark.parametrize("build", [partial(AnnoyTrees.build, trees=8), InvertedLists.build])
def test_an_index_finds_the_nearest_among_the_marked_rows(tmp_path, build):
    rng = np.random.default_rng(0)
    vectors, marked = unit(rng.normal(size=(1001, 8))), rng.random(1001) < 0.8
    index = build(tmp_path, vectors, threads=1)
    index.search_k = index.max_search_k
    found = index.nearest(vectors[:50], 20, np.packbits(marked, bitorder="little")).rows
    expected = np.where(marked, -vectors[:50] @ vectors.T, np.inf).argsort(axis=1)[:, :20]
    assert (np.sort(found) == np.sort(expected)).all()


def test_an_index_that_answers_wrongly_is_refused(tmp_path):
    rng = np.random.default_rng(0)
    index = AnnoyTrees.build(tmp_path, unit(rng.normal(size=(200, 8))), trees=2, threads=1)
    with pytest.raises(Listing2VecError, match="Reinstall annoy"):
        calibrate(index, RecallProbe.of(unit(rng.normal(size=(200, 8)))), 0.98)


@pytest.mark.parametrize(("size", "copies"), [(2, 1), (10, 1), (11, 1), (300, 1), (3, 100)])
def test_annoy_finds_every_listing_in_the_file(tmp_path, size, copies):
    vectors = unit(np.random.default_rng(0).normal(size=(size, 8))).repeat(copies, axis=0)
    AnnoyTrees.build(tmp_path, vectors, trees=3, threads=2)
    annoy = AnnoyIndex(8, "angular")
    annoy.load(str(tmp_path / "index.ann"))
    assert annoy.get_n_items() == len(vectors)
    assert annoy.get_item_vector(1) == vectors[1].tolist()
    rows, distances = annoy.get_nns_by_item(1, len(vectors), 10**6, include_distances=True)
    assert sorted(rows) == list(range(len(vectors)))
    assert distances == pytest.approx(np.linalg.norm(vectors[rows] - vectors[1], axis=1), abs=1e-3)


def test_the_trees_lead_to_neighbours_as_well_as_annoy_s_own(tmp_path):
    vectors = unit(np.random.default_rng(0).normal(size=(3000, 16)))
    ours, annoy = AnnoyTrees.build(tmp_path, vectors, trees=8, threads=2), AnnoyIndex(16, "angular")
    for row, vector in enumerate(vectors.tolist()):
        annoy.add_item(row, vector)
    annoy.build(8, n_jobs=1)
    (tmp_path / "own").mkdir()
    annoy.save(str(tmp_path / "own" / "index.ann"))
    own, probe = AnnoyTrees(tmp_path / "own", 16, 200), RecallProbe.of(vectors)
    ours.search_k = 200
    assert ours.max_search_k == own.max_search_k
    assert probe.recalls(own).mean() - 0.02 < probe.recalls(ours).mean() < 0.9
