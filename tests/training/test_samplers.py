import heapq

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.draws import CERTAIN, happens, slot_and_coin
from listing2vec.training.samplers import Samplers, alias_table, huffman_tree
from listing2vec.training.vocabulary import Vocabulary
from tests.stores import sessions_of

COUNTS = st.lists(st.integers(1, 10**9), min_size=1, max_size=40)


def draw(table, count):
    slots, coins = slot_and_coin(2**62 + 1, np.arange(count), 2, len(table))
    return np.where(happens(coins, table[slots, 0]), slots, table[slots, 1])


def test_a_million_small_weights_beside_a_huge_one_get_their_share():
    weights = np.concatenate(([1e8], np.ones(1_000_000)))
    drawn = draw(alias_table(weights, np.array([0, len(weights)])), 2_000_000)
    assert np.mean(drawn > 0) == pytest.approx(1 / 101, rel=0.03)


def test_draws_follow_the_weights_in_a_table_smaller_than_a_block():
    weights = np.array([5.0, 1, 3, 0.5, 0.5])
    drawn = draw(alias_table(weights, np.array([0, 5])), 400_000)
    np.testing.assert_allclose(np.bincount(drawn) / len(drawn), weights / 10, atol=0.003)


@given(st.lists(COUNTS, min_size=1, max_size=4))
def test_each_market_table_holds_exactly_its_own_weights(markets):
    offsets = np.cumsum([0, *map(len, markets)])
    chances, aliases = alias_table(np.concatenate(markets).astype(float), offsets).T
    mass = chances / CERTAIN + np.bincount(aliases, 1 - chances / CERTAIN, len(aliases))
    expected = [len(market) * weight / sum(market) for market in markets for weight in market]
    np.testing.assert_allclose(mass, expected, atol=1e-6)


@given(COUNTS)
def test_the_tree_is_an_optimal_prefix_code(counts):
    tree = huffman_tree(np.array(counts))

    def depth(node):
        return 0 if tree[node] < 0 else 1 + depth(tree[node] // 2)

    heap, least = sorted(counts), 0
    while len(heap) > 1:
        joined = heapq.heappop(heap) + heapq.heappop(heap)
        least += joined
        heapq.heappush(heap, joined)
    assert sum(count * depth(leaf) for leaf, count in enumerate(counts)) == least
    assert len(set(tree)) == len(tree)


def samplers_of(**settings):
    vocabulary = Vocabulary.of(
        sessions_of([["a"] * 64 + ["b"] * 32 + ["c"] * 4]), np.array([0, 1, 1]), 1
    )
    return Samplers.of(vocabulary, TrainSettings(**settings))


def test_subsampling_keeps_the_root_of_threshold_over_frequency():
    np.testing.assert_allclose(samplers_of(subsample=0.16).keep / CERTAIN, [0.5, 0.5**0.5, 1])
    assert (samplers_of(subsample=0).keep == CERTAIN).all()


def test_the_market_correction_is_the_log_of_the_extra_draws():
    drawn = {"negatives": 4, "market_negatives": 2, "negative_exponent": 1}
    expected = np.log1p(2 / (4 * np.array([0.64, 0.36, 0.36])))
    np.testing.assert_allclose(samplers_of(**drawn).market_correction, expected, rtol=1e-6)
    assert not samplers_of(**drawn, market_correction=False).market_correction.any()
    assert not samplers_of(negatives=0).market_correction.any()
