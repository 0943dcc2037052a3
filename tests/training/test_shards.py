import tracemalloc
from collections import Counter

import numpy as np
import pytest

from listing2vec import fit
from listing2vec.core.arrays import Ragged
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training import shards as sharding
from listing2vec.training.kernels.cpu import CpuKernel
from listing2vec.training.loop import train
from listing2vec.training.vocabulary import Vocabulary
from tests.stores import sessions_of
from tests.training.planted import cliques, purity


def sharded(sessions, **given):
    """The sessions of each shard, as ids."""
    settings = TrainSettings(**given)
    vocabulary = Vocabulary.of(sessions, None, settings.min_count)
    ids = dict(zip(vocabulary.row_of, sessions.listing_ids, strict=True))
    shards = sharding.Shards(sessions, None, vocabulary, settings)
    lists = [Ragged(shards[n].tokens, shards[n].offsets) for n in range(len(shards))]
    return [[tuple(ids[row] for row in one[n]) for n in range(len(one))] for one in lists]


def test_booked_sessions_repeat_and_end_with_each_booking_in_turn():
    sessions = sessions_of([["a", "b"], ["c", "d"]], [["x", "y"], []])
    [shard] = sharded(sessions, booked_oversample=3)
    assert Counter(shard) == {("a", "b", "x"): 2, ("a", "b", "y"): 1, ("c", "d"): 1}


def test_rare_listings_leave_their_sessions_and_a_rare_booking_earns_no_repeats():
    sessions = sessions_of([["a", "rare", "b"], ["b", "a"]], [["once"], []])
    [shard] = sharded(sessions, min_count=2, booked_oversample=5)
    assert sorted(shard) == [("a", "b"), ("b", "a")]


def test_shards_hold_each_session_once_shuffled_and_from_the_whole_period(monkeypatch):
    monkeypatch.setattr(sharding, "CLICKS_PER_SHARD", 1000)
    sessions = sessions_of([[str(n), "next"] for n in range(3000)]).between(500, 3000)
    numbers = [[int(session[0]) for session in shard] for shard in sharded(sessions)]
    assert len(numbers) > 4
    assert sorted(n for shard in numbers for n in shard) == list(range(500, 3000))
    for shard in numbers:
        assert np.mean(shard) == pytest.approx(1750, abs=200)
        assert abs(np.corrcoef(shard, range(len(shard)))[0, 1]) < 0.2


def test_streamed_shards_train_as_kept_ones_do(monkeypatch):
    monkeypatch.setattr(sharding, "CLICKS_PER_SHARD", 300)
    kept = fit(cliques(), threads=1, backend="cpu")
    monkeypatch.setattr(CpuKernel, "capacity", 0)
    assert np.array_equal(fit(cliques(), threads=1, backend="cpu").vectors, kept.vectors)
    assert purity(kept) == 1


def test_memory_does_not_grow_with_a_mapped_log(monkeypatch, tmp_path):
    monkeypatch.setattr(sharding, "CLICKS_PER_SHARD", 20_000)
    monkeypatch.setattr(sharding, "_BLOCKS_PER_SHARD", 16)
    monkeypatch.setattr("listing2vec.training.vocabulary._SESSIONS_PER_BLOCK", 2000)
    monkeypatch.setattr(Ragged.blocks, "__defaults__", (20_000,))
    monkeypatch.setattr(CpuKernel, "capacity", 40_000)
    settings = TrainSettings(dim=8, window=1, epochs=1, threads=1, backend="cpu")

    def peak(sessions):
        folder = tmp_path / str(sessions)
        folder.mkdir()
        Ragged.of(np.arange(4 * sessions) % 101, np.full(sessions, 4)).save(folder, "clicks")
        Ragged.of(np.empty(0), np.zeros(sessions, int)).save(folder, "bookings")
        lists = (Ragged.open(folder, name) for name in ("clicks", "bookings"))
        mapped = Sessions(list(map(str, range(101))), *lists)
        tracemalloc.start()
        try:
            train(mapped, None, settings)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)  # loads the kernel
    assert peak(500_000) < 1.5 * peak(50_000)
