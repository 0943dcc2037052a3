"""Counts that are made in parts, as a cluster makes them, equal those that are made at once."""

import numpy as np
import pytest

from listing2vec.core.arrays import Ragged
from listing2vec.indexing import counting
from listing2vec.indexing.counting import RowSums, spans_of_rows
from listing2vec.indexing.signals import Signals, ages_of, save_signals
from listing2vec.retrieval.covisits import REACH
from listing2vec.sessions.shards import clicks_around
from tests.stores import sessions_of


def test_a_bucket_gets_only_the_clicks_near_its_own():
    clicks = Ragged.of([0, 2, 2, 2, 2, 0, 1, 2, 2, 2, 1], [7, 2, 2])
    kept, sessions, buckets = clicks_around(clicks, np.array([0, 1, -1]), reach=1)
    assert [kept[n].tolist() for n in range(len(kept))] == [[0, 2, 2, 0, 1], [0, 1], [2, 1]]
    assert (sessions.tolist(), buckets.tolist()) == ([0, 0, 2], [0, 1, 1])


@pytest.mark.parametrize("parts", [2, 150])
def test_spans_of_rows_that_are_counted_apart_give_the_same_bits(parts, monkeypatch):
    rng, size = np.random.default_rng(0), 400
    lengths = rng.integers(1, 90, 300)
    clicks = Ragged.of(rng.zipf(1.1, lengths.sum()) % size, lengths)
    rows = np.where(rng.random(size) < 0.1, -1, rng.permutation(size))
    ages = ages_of(np.arange(len(clicks)), len(clicks))
    whole = RowSums.of(clicks, ages, rows, size, range(size))

    monkeypatch.setattr(counting, "_CLICKS_AT_ONCE", 37)
    spans = spans_of_rows(np.ones(size), parts)
    buckets = np.searchsorted([span.start for span in spans], rows, "right") - 1
    kept, sessions, targets = clicks_around(clicks, buckets, REACH)
    counted = []
    for bucket, span in enumerate(spans):
        own = np.flatnonzero(targets == bucket)
        counted.append(RowSums.of(kept.take(own), ages[sessions[own]], rows, size, span))
    for found, expected in zip(RowSums.joined(counted), whole, strict=True):
        np.testing.assert_array_equal(found, expected)
    assert whole.lengths.max() == 100  # Some rows have more co-visits than are kept.


def test_saved_signals_are_used_only_for_the_same_rows_and_sessions(tmp_path):
    sessions, rows, path = sessions_of([["a", "b"], ["a", "c"]]), np.arange(3), tmp_path / "s.npz"
    sums = RowSums.of(sessions.clicks, np.ones(2, np.float32), rows, 3, range(3))
    save_signals(path, 2, rows, np.array([7, 8, 9]), sums)
    assert Signals.count(sessions, rows, 3, path).clicks.tolist() == [7, 8, 9]
    assert Signals.count(sessions, rows[::-1], 3, path).clicks.tolist() == [1, 1, 2]
    assert Signals.count(sessions.before(1), rows, 3, path).clicks.tolist() == [1, 1, 0]
