"""The best listings by the simple score: an exact scan where that is quick, else an index."""

from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints, Rows, find, pair_keys
from listing2vec.native import nearest
from listing2vec.native import query as native
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.exact import RankedLists, Scan, VectorQueries

_ASKED_PER_RESULT = 4
"""An index knows only cosines, so it is asked for more listings than the score will keep."""
_GROWTH = 8
"""How many times as many it is asked for when too few pass the filters."""
_CELLS_AT_ONCE = 1 << 16
ALWAYS_SCANNED = 4000
"""So few rows are scanned in less time than a call to an index takes."""
_MARKET_SCANNED = 20_000
"""An index does not know markets, and can miss a market's nearest, so those are scanned longer."""
_COST_MARGIN = 4
"""An index's cost is overstated by about this much, which allows for a market's filter."""

_NONE = np.empty(0, np.int32)

Bitmap = NDArray[np.uint8]
"""A bit for each row, as `np.packbits` gives them with the little end first."""


class Index(Protocol):
    search_k: int
    """How widely it searches: Annoy's `search_k`, or FAISS's `nprobe`."""
    max_search_k: int
    """The `search_k` at which it visits every listing."""

    @property
    def cost(self) -> float:
        """How many rows a batch could scan, for each query, in the time that a search takes."""

    def nearest(self, vectors: Floats, n: int, among: Bitmap | None = None) -> RankedLists: ...


@dataclass(frozen=True)
class Search:
    """Without an index, every search is an exact scan."""

    vectors: Rows
    prior: Floats
    index: Index | None = None
    scan_limit: int = 0
    unindexed: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """Rows whose vectors the index lacks."""

    def best(self, queries: VectorQueries, eligible: Eligible, k: int) -> RankedLists:
        """Return the best `k` eligible listings for each query, in at most `k` columns."""
        # A batch's scan is one matrix product, so it beats an index on more rows than one query's.
        cost = self.index.cost if self.index and len(queries) > 1 else 0
        cost /= _COST_MARGIN if eligible.market < 0 else 1
        if not self._scans(eligible, max(self.scan_limit, cost)):
            return self._by_index(queries, eligible, k)
        return self._exact(queries, eligible.rows(), k)

    def nearest(self, vectors: Floats, eligible: Eligible, n: int, bitmap: Bitmap) -> RankedLists:
        """Return candidates for a ranker. `bitmap` marks at least the eligible listings.

        The prior is left out, since an index cannot see it and must find what a scan would. An
        index may find fewer than `n`.
        """
        few = min(self.scan_limit, ALWAYS_SCANNED if eligible.market < 0 else _MARKET_SCANNED)
        if self.index is None or eligible.at_most() <= max(few, self.index.cost):
            return self._exact_nearest(vectors, eligible.rows(), n)
        found = self.index.nearest(vectors, n if eligible.market < 0 else 2 * n, bitmap)
        if eligible.market >= 0:
            found, _ = eligible.first(found, n)
        if len(changed := self._changed(eligible)):
            found = found.merged(self._exact_nearest(vectors, changed, n), n)
        return found

    def _exact_nearest(self, vectors: Floats, rows: Ints, n: int) -> RankedLists:
        return RankedLists(*nearest.nearest_rows(self.vectors, rows, vectors, n))

    def _scans(self, eligible: Eligible, limit: float) -> bool:
        if self.index is None or eligible.at_most() <= limit:
            return True
        return bool(eligible.tests) and len(eligible.rows()) <= limit

    def _by_index(self, queries: VectorQueries, eligible: Eligible, k: int) -> RankedLists:
        """Score the index's nearest eligible listings, and those with a bonus."""
        assert self.index
        barred = np.bincount(queries.owners[queries.bonuses == -np.inf], minlength=len(queries))
        needed, found = k + barred, RankedLists.nothing(len(queries), k)
        changed = self._changed(eligible)
        extra = self._exact(queries, changed, k).rows
        short, asked = np.arange(len(queries)), _ASKED_PER_RESULT * int(needed.max())
        while len(short) and asked <= self.scan_limit:
            enough = np.zeros(len(queries), bool)
            for lines in np.array_split(short, 1 + len(short) * asked // _CELLS_AT_ONCE):
                some = queries.take(lines)
                near = self.index.nearest(some.vectors, asked).rows
                enough[lines] = eligible.passes(near).sum(axis=1) >= needed[lines]
                found.put(lines, self.scored(some, np.hstack([near, extra[lines]]), eligible, k))
            short, asked = short[~enough[short]], asked * _GROWTH
        if len(short):
            found.put(short, self._exact(queries.take(short), eligible.rows(), k))
        return found

    def scored(self, queries: VectorQueries, near: Ints, eligible: Eligible, k: int) -> RankedLists:
        """Return the best of each query's line of `near` and the rows that it has a bonus for."""
        places = np.arange(len(queries.owners)) - queries.owners.searchsorted(queries.owners)
        with_bonus = np.full((len(queries), places.max(initial=-1) + 1), -1, np.int32)
        with_bonus[queries.owners, places] = queries.rows
        rows = np.sort(np.hstack([near, with_bonus]))
        scores = np.matvec(self.vectors.take(rows, axis=0), queries.vectors) + self.prior.take(rows)
        keys = pair_keys(np.arange(len(rows))[:, None], rows).ravel()
        cells, _ = find(keys, pair_keys(queries.owners, queries.rows))
        np.add.at(scores.reshape(-1), cells, queries.bonuses)
        first = np.diff(rows, prepend=-1) > 0
        return RankedLists(rows, scores).best(k, first & eligible.passes(rows))

    def _changed(self, eligible: Eligible) -> Ints:
        return self.unindexed[eligible.passes(self.unindexed)] if len(self.unindexed) else _NONE

    def _exact(self, queries: VectorQueries, rows: Ints, k: int) -> RankedLists:
        """Score all of `rows`. A batch does so by matrix products, for which it copies them."""
        if len(queries) == 1:
            return RankedLists(*native.best_of_one(self.vectors, self.prior, rows, queries, k))
        return Scan(self.vectors, self.prior, rows).best(queries, k)
