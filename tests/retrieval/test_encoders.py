"""The compiled encoders and the map of listings, held to plain NumPy and to stored values."""

from itertools import combinations
from zlib import crc32

import numpy as np
import pytest

from listing2vec.content.encoders import LabelsEncoder, NumberEncoder, PlaceEncoder
from listing2vec.content.pairs import FeaturePairs
from listing2vec.core.arrays import unit
from listing2vec.native import content as native


def test_tokens_are_weighted_by_rarity_and_the_commonest_are_cut_off():
    encoder = LabelsEncoder.fit([["all", f"half {n % 2}"] for n in range(6)])
    columns, values, profiles = encoder.encode([["all", "unseen", "half 0"], ["all"], [], None])
    idf = 1 + np.log(7 / np.array([2, 4]))
    hashes = [crc32(token) for token in (b"unseen", b"half 0")]
    assert columns[0].tolist() == [encoder.width - 1, encoder.hashes.tolist().index(hashes[1])]
    assert values == pytest.approx(np.array([unit(idf), [1, 0], [0, 0], [0, 0]]))
    assert profiles[0].tolist() == [
        [one % 2**15 for one in hashes],
        np.rint(255 * unit(idf)).tolist(),
    ]
    assert not profiles[2:].any()


@pytest.mark.parametrize("known", [[5.0], [1.0, 2.0, 2.0, 2.0, 70.0, None], np.arange(500.0) ** 2])
def test_a_number_is_shared_between_the_two_bins_nearest_to_its_rank(known):
    encoder, numbers = NumberEncoder.fit(known), [-1e300, 1, 2, 5, 33.3, 70, 1e4, 1e300]
    _, values, ranks = encoder.encode([*numbers, None, np.nan])
    expected = np.interp(numbers, encoder.knots, encoder.ranks)
    shares = np.maximum(1 - 7 * abs(expected[:, None] - np.linspace(0, 1, 8)), 0)
    assert ranks == pytest.approx([*expected, np.nan, np.nan], nan_ok=True)
    assert values == pytest.approx(np.vstack([unit(shares), np.zeros((2, 8))]), abs=1e-5)


def test_a_place_has_the_cells_that_stored_versions_know():
    places = [(-33.87, 151.21), None, (np.nan, 3.0)]
    assert native.cell_hashes(places) == [[1175903423, 1473001445, 823829427, 2040127363], [], []]
    _, values, points = PlaceEncoder.fit(places * 2).encode([(0.0, 90.0), None])
    assert values.tolist() == [[0.5] * 4, [0] * 4]
    assert points == pytest.approx(np.array([[0, 1, 0], [np.nan] * 3]), abs=1e-7, nan_ok=True)


@pytest.mark.parametrize("width", [1, 4, 25])
def test_pairs_are_the_products_of_the_ten_strongest_features(width):
    rng = np.random.default_rng(width)
    columns = np.array([rng.permutation(30)[:width] for _ in range(3)])
    values = rng.integers(-1, 4, (3, width)).astype(np.float32)
    pairs = FeaturePairs.fit(columns[:2], values[:2])
    for line, (positions, products) in enumerate(zip(*pairs.encode(columns, values), strict=True)):
        both = list(map(list, combinations((-values[line]).argsort(kind="stable")[:10], 2)))
        keys = [min(columns[line, two]) << 32 | max(columns[line, two]) for two in both]
        known = np.isin(keys, pairs.keys)
        expected = unit(np.array([values[line, two].prod() for two in both], np.float32))
        assert products == pytest.approx(expected * known)
        assert pairs.keys[positions[known]].tolist() == np.array(keys)[known].tolist()


@pytest.mark.parametrize("km", [0.001, 300, 2000, np.inf])
def test_the_map_finds_what_a_comparison_with_every_listing_does(km):
    """The listings lie around the date line and the pole, and many share a place."""
    rng = np.random.default_rng(0)
    places = np.column_stack([rng.uniform(60, 90, 40), rng.uniform(-180, 180, 40)])
    degrees = places[rng.integers(30, size=90)]
    degrees[:5, 0] = np.nan
    rows, vectors = np.arange(0, 80), np.eye(90, dtype=np.float32)
    asked = [*map(tuple, places.tolist()), (-90.0, 0.0)]
    means, served = native.ListingMap(vectors, rows, *degrees.T, 3).mean_of_nearest(asked, km)

    north, east = np.radians(degrees[rows]).T
    for (latitude, longitude), mean, found in zip(np.radians(asked), means, served, strict=True):
        across = np.cos(north) * np.cos(latitude) * np.sin((east - longitude) / 2) ** 2
        away = 2 * 6371 * np.arcsin(np.sqrt(np.sin((north - latitude) / 2) ** 2 + across))
        nearest = [row for row in away.argsort(kind="stable")[:3] if away[row] <= km]
        assert mean == pytest.approx(unit(vectors[nearest].sum(axis=0)))
        assert found == bool(nearest)
