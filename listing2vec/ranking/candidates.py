"""Gathering the listings that the ranker scores for a single listing.

A history's candidates are chosen from those of its clicks, in `native/candidates.hpp`.
"""

from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from listing2vec.core.arrays import Bools, Floats, Ints, Rows
from listing2vec.native import query as native
from listing2vec.ranking.features import STATS
from listing2vec.retrieval.covisits import Covisits
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.exact import highest_first
from listing2vec.retrieval.listings import Listings
from listing2vec.retrieval.search import Bitmap, Search

_SHARES = {
    "covisits": 1.0,
    "nearest": 1.0,
    "nearest in market": 0.6,
    "trending": 0.15,
    "trending in market": 0.15,
}
"""Sources take turns to give their next best listing, each as often as its share."""
_DEPTH = 0.8
"""A source with a share of one offers this part of the candidates. The others fill the rest."""
_NONE = np.empty(0, np.int32)


@dataclass(frozen=True)
class Candidates:
    """The candidates of single listings.

    None is inactive or dormant, the query itself, or a second variant of a group.
    """

    listings: Listings
    search: Search
    covisits: Covisits
    stats: Rows
    width: int
    _by_market: dict[int, tuple[Eligible, Ints]] = field(default_factory=dict, init=False)

    def gather(self, rows: Ints, vectors: Floats, markets: Ints) -> Ints:
        """Return `width` rows for each query, padded with -1. An outside query has row -1."""
        covisited = self._covisits.strongest(rows, _depths(self.width)["covisits"])
        nearest, trending = self._offers(-1, vectors)
        found = np.empty((len(rows), self.width), np.int32)
        distinct = set(markets.tolist())
        for market in distinct:
            lines = slice(None) if len(distinct) == 1 else np.flatnonzero(markets == market)
            near, hot = self._offers(market, vectors[lines]) if market >= 0 else (_NONE, _NONE)
            sources = covisited[lines], nearest[lines], near, trending, hot  # as in `_SHARES`
            found[lines] = native.take_turns(
                sources, _turns(self.width), rows[lines], self.shown, self.width
            )
        return found

    @cached_property
    def shown(self) -> Bools:
        """Marks the listings that may be candidates."""
        return self.listings.cards & ~self.listings.dormant

    @cached_property
    def _covisits(self) -> native.Covisits:
        return native.Covisits(self.covisits)

    @cached_property
    def _bitmap(self) -> Bitmap:
        return np.packbits(self.shown, bitorder="little")

    def _offers(self, market: int, vectors: Floats) -> tuple[Ints, Ints]:
        """Return each vector's nearest and the most trending, of a market or of all for -1."""
        depths, suffix = _depths(self.width), "" if market < 0 else " in market"
        if market not in self._by_market:
            eligible = Eligible(self.listings, market, [native.marked(self.shown)])
            trending = self._most_trending(eligible.rows(), depths["trending" + suffix])
            self._by_market[market] = eligible, trending
        eligible, trending = self._by_market[market]
        nearest = self.search.nearest(vectors, eligible, depths["nearest" + suffix], self._bitmap)
        return nearest.rows, trending

    def _most_trending(self, rows: Ints, count: int) -> Ints:
        rows = rows[self.listings.clicks[rows] > 0]
        return rows[highest_first(recent_activity(self.stats.take(rows, axis=0)), count)]


def recent_activity(stats: Floats) -> Floats:
    """Return the mean of two logarithms of recent clicks, by which listings count as trending."""
    return np.asarray((stats[:, STATS.index("spike")] + stats[:, STATS.index("trend")]) / 2)


@cache
def _depths(width: int) -> dict[str, int]:
    return {name: max(1, round(_DEPTH * share * width)) for name, share in _SHARES.items()}


@cache
def _turns(width: int) -> Ints:
    """Return the number of the source that gives its next listing at each turn."""
    depths = _depths(width)
    times = np.concatenate([(np.arange(n) + 0.5) / _SHARES[name] for name, n in depths.items()])
    sources = np.arange(len(depths), dtype=np.int32).repeat(list(depths.values()))
    return sources[times.argsort(kind="stable")]
