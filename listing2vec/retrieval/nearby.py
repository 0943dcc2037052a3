"""The paper's cold start: a new listing's vector is the mean of trained listings like it."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Final

import numpy as np

from listing2vec.content.model import PLACE, Attributes, values_of
from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints, unit
from listing2vec.native import content as native
from listing2vec.retrieval.listings import Listings

_SHARED = (c.MARKET, c.LISTING_TYPE, c.PRICE)
RULE_ATTRIBUTES: Final = (*_SHARED, c.LATITUDE, c.LONGITUDE)
_NEAREST = 3
_PRICE_BUCKETS = 8
_KM_A_MILE = 1.609344


@dataclass(frozen=True)
class NearbyRule:
    """Averages the trained listings that share attributes: the nearest within `miles`, or all."""

    shared: tuple[str, ...]
    miles: float | None
    meaning: str


RULES: Final = {
    "nearby_type_price": NearbyRule(
        (c.LISTING_TYPE, c.PRICE), 10, "nearest within 10 miles, of its type and price bucket"
    ),
    "nearby_type": NearbyRule((c.LISTING_TYPE,), 10, "nearest within 10 miles, of its type"),
    "market_type_price": NearbyRule(
        (c.MARKET, c.LISTING_TYPE, c.PRICE), None, "of its market, type and price bucket"
    ),
    "market_type": NearbyRule((c.MARKET, c.LISTING_TYPE), None, "of its market and type"),
    "nearby": NearbyRule((), 10, "nearest within 10 miles"),
    "market_price": NearbyRule((c.MARKET, c.PRICE), None, "of its market and price bucket"),
    "market": NearbyRule((c.MARKET,), None, "of its market"),
    "nearest": NearbyRule((), math.inf, "nearest to it, at any distance"),
    "type_price": NearbyRule((c.LISTING_TYPE, c.PRICE), None, "of its type and price bucket"),
    "type": NearbyRule((c.LISTING_TYPE,), None, "of its type"),
    "catalogue": NearbyRule((), None, "of the whole catalogue"),
}
"""The rules are tried in this order. The first is the paper's, and the last always applies."""


Key = tuple[int, ...]
"""The codes of the attributes that a rule's listings share."""


class Nearby:
    """Applies the rules. It keeps its groups of trained listings for later calls."""

    def __init__(self, listings: Listings) -> None:
        self._listings = listings
        self._groups: dict[tuple[str, ...], dict[Key, Ints]] = {}
        self._means: dict[tuple[tuple[str, ...], Key], Floats] = {}
        self._maps: dict[tuple[tuple[str, ...], Key], native.ListingMap] = {}

    def infer(self, listings: Attributes) -> tuple[Floats, list[str]]:
        """Return the unit vector of each new listing, and the name of the rule that gave it."""
        codes = {name: self._codes_of_new(listings, name) for name in _SHARED}
        places = values_of(listings, PLACE)
        vectors = np.zeros((len(places), self._listings.vectors.shape[1]), np.float32)
        rules = [""] * len(places)
        for name, rule in RULES.items():
            waiting, columns = defaultdict(list), [codes[shared] for shared in rule.shared]
            for n, chosen in enumerate(rules):
                if not chosen and (places[n] or not rule.miles):
                    waiting[tuple([column[n] for column in columns])].append(n)
            for key, positions in waiting.items():
                if key not in self._grouped(rule.shared):
                    continue
                if rule.miles:
                    vectors[positions], served = self._map(rule.shared, key).mean_of_nearest(
                        [places[n] for n in positions], rule.miles * _KM_A_MILE
                    )
                    positions = list(compress(positions, served))
                else:
                    vectors[positions] = self._mean(rule.shared, key)
                for n in positions:
                    rules[n] = name
            if all(rules):
                break
        return vectors, rules

    def _mean(self, shared: tuple[str, ...], key: Key) -> Floats:
        if (shared, key) not in self._means:
            rows = self._grouped(shared)[key]
            self._means[shared, key] = unit(self._listings.vectors[rows].mean(axis=0))
        return self._means[shared, key]

    def _map(self, shared: tuple[str, ...], key: Key) -> native.ListingMap:
        if (shared, key) not in self._maps:
            listings, rows = self._listings, self._grouped(shared)[key]
            latitudes, longitudes = map(listings.numbers, (c.LATITUDE, c.LONGITUDE))
            self._maps[shared, key] = native.ListingMap(
                listings.vectors, rows, latitudes, longitudes, _NEAREST
            )
        return self._maps[shared, key]

    def _grouped(self, shared: tuple[str, ...]) -> dict[Key, Ints]:
        """Group the trained rows that have all these attributes by their values."""
        if shared not in self._groups:
            rows = self._listings.trained_rows
            codes = np.array([self._codes(name)[rows] for name in shared], int).reshape(
                -1, len(rows)
            )
            known = (codes >= 0).all(axis=0)
            order = np.lexsort([rows[known], *codes[:, known]])
            rows, codes = rows[known][order], codes[:, known][:, order]
            starts = np.flatnonzero(np.diff(codes).any(axis=0)) + 1
            keys = map(tuple, codes[:, [0, *starts]].T.tolist()) if len(rows) else []
            self._groups[shared] = dict(zip(keys, np.split(rows, starts), strict=False))
        return self._groups[shared]

    def _codes(self, name: str) -> Ints:
        if name == c.PRICE:
            return self._price_codes
        return self._listings.labels(name).codes

    def _codes_of_new(self, listings: Attributes, name: str) -> list[int]:
        if name == c.PRICE:
            return self._price_buckets(values_of(listings, name))
        return list(map(self._listings.labels(name).code, values_of(listings, name)))

    def _price_buckets(self, prices: Sequence[float | None]) -> list[int]:
        """Return the bucket of each price, or -1 for an unknown one."""
        edges = self._price_edges
        return [-1 if one is None or one != one else bisect_right(edges, one) for one in prices]

    @cached_property
    def _price_codes(self) -> Ints:
        prices, positions = np.unique(self._listings.numbers(c.PRICE), return_inverse=True)
        return np.array(self._price_buckets(prices.tolist()), np.int8)[positions]

    @cached_property
    def _price_edges(self) -> list[float]:
        prices = self._listings.numbers(c.PRICE)[self._listings.trained_rows]
        known, shares = prices[np.isfinite(prices)], np.arange(1, _PRICE_BUCKETS) / _PRICE_BUCKETS
        return np.quantile(known, shares).tolist() if len(known) else []
