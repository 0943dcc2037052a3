"""A query's candidates, in the learned ranker's order. `native/ranker.hpp` does the arithmetic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from listing2vec.content.encoders import Encoder
from listing2vec.core.arrays import Ints, Ragged, Rows
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.progress import Progress
from listing2vec.native import query as native
from listing2vec.ranking.candidates import Candidates
from listing2vec.ranking.features import FeatureValues, Profiles
from listing2vec.ranking.network import Ranker
from listing2vec.retrieval.exact import RankedLists
from listing2vec.retrieval.tables import ListingEdits, ListTable

latest_clicks = native.latest_clicks
"""Returns each history's latest clicks, latest first, padded with -1."""

_LISTS_REMEMBERED = 20_000
_GATHERED_AT_ONCE = (512, 8192)
"""The fewest and the most queries in a batch that searches for candidates."""
_LISTINGS_A_QUERY = 100
SCORED_AT_ONCE = 128
"""The features of this many queries fit in the processor's cache."""


@dataclass(frozen=True)
class FeatureSource:
    """Gives the candidates of queries and their features, for fitting and for serving alike."""

    candidates: Candidates
    profiles: Mapping[str, Rows]
    encoders: Mapping[str, Encoder]

    @cached_property
    def compiled(self) -> native.FeatureSource:
        own = self.candidates
        return native.FeatureSource(
            self.profiles, dict(self.encoders), own.covisits, own.listings.markets, own.width
        )

    def batches(self, queries: int) -> list[slice]:
        """Cut queries into batches for `gather`.

        A batch reads each vector from memory once, for all of its queries that visit it. In a
        larger catalogue fewer of them do, so its batches are larger.
        """
        size = min(len(self.candidates.listings) // _LISTINGS_A_QUERY, queries // usable_cpus() + 1)
        return blocks(queries, int(np.clip(size, *_GATHERED_AT_ONCE)))

    def gather(self, rows: Ints) -> Ints:
        vectors, markets = self.profiles["vectors"], self.candidates.listings.markets
        return self.candidates.gather(rows, vectors.take(rows, axis=0), markets.take(rows))

    def for_pairs(self, rows: Ints, candidates: Ints) -> FeatureValues:
        """Return the features of each row with its line of `candidates`, which may be padded."""
        values = self.compiled.for_pairs(rows, candidates, None)
        return dict(zip(self.compiled.pair_names, values, strict=True))

    def for_histories(self, clicks: Ints, pools: RankedLists) -> tuple[Ints, FeatureValues]:
        """Return the candidates of histories, and their features.

        `clicks` comes from `latest_clicks`, and `pools` has the ranked candidates of each click.
        """
        rows, values = self.compiled.for_histories(clicks, pools)
        return rows, dict(zip(self.compiled.history_names, values, strict=True))


@dataclass(frozen=True)
class Reranker:
    """Ranks candidates. A listing's own list comes from the table, if the table has it."""

    source: FeatureSource
    ranker: Ranker
    table: ListTable | None = None
    changes: ListingEdits | None = None
    """How the listings differ from those that the table was made for."""
    _remembered: dict[int, RankedLists] = field(default_factory=dict, init=False)
    """The lists that live queries had to gather, since busy listings are asked for again."""

    def after(self, histories: Ragged, exclude_seen: bool) -> RankedLists:
        """Return the ranked candidates of histories.

        With `exclude_seen`, a listing that a history has seen becomes -1, and its score stays.
        """
        if exclude_seen and len(histories.flat) == len(histories):
            return self.of_listings(histories.flat)
        clicks = latest_clicks(histories)
        pools = self.of_listings(clicks[clicks >= 0])
        return RankedLists(*self.history_ranker.ranked(histories, clicks, pools, exclude_seen))

    def stored(self, rows: Ints) -> tuple[RankedLists, list[int]]:
        """Return the table's lists for these rows, and the positions of those that it lacks."""
        found, scores, missing = self.compiled_table.lookup(rows)
        return RankedLists(found, scores), missing

    def of_listings(self, rows: Ints) -> RankedLists:
        """Return the ranked candidates of single listings."""
        found, missing = self.stored(rows)
        if missing and len(rows) <= native.HISTORY_CLICKS:
            for position in missing:
                found.put(position, self._gathered(rows.item(position)))
        elif missing:
            distinct, lines = np.unique(rows[missing], return_inverse=True)
            gathered = self.ranked(distinct, self.source.gather(distinct))
            found.put(np.array(missing), gathered.take(lines))
        return found

    def of_outsider(self, profiles: Profiles, market: int) -> RankedLists:
        """Return the ranked candidates of one listing that is not in the version."""
        row = np.array([-1], np.int32)
        candidates = self.source.candidates.gather(row, profiles["vectors"], np.array([market]))
        return RankedLists(*self._listing_ranker.ranked(row, candidates, profiles))

    def ranked(self, rows: Ints, candidates: Ints) -> RankedLists:
        return RankedLists(*self._listing_ranker.ranked(rows, candidates, None))

    def table_of(
        self, rows: Ints, threads: int, gathered: Ints | None = None, step: Progress | None = None
    ) -> ListTable:
        """Return a table of many rows' lists. `gathered` has their candidates, if already known."""
        lists = RankedLists.nothing(len(rows), self.source.candidates.width)
        floors = np.empty((len(rows), 2), np.float32)

        def fill(block: slice) -> int:
            candidates = self.source.gather(rows[block]) if gathered is None else gathered[block]
            lists.put(block, ranked := self.ranked(rows[block], candidates))
            floors[block] = native.cosine_floors(self.source.compiled, rows[block], ranked)
            return len(candidates)

        for done in in_threads(fill, self.source.batches(len(rows)), threads):
            if step:
                step.advance(done)
        return ListTable.of(lists, rows, len(self.source.candidates.listings), floors)

    def _gathered(self, row: int) -> RankedLists:
        if (found := self._remembered.get(row)) is None:
            if len(self._remembered) >= _LISTS_REMEMBERED:
                self._remembered.clear()
            rows = np.array([row], np.int32)
            found = self._remembered[row] = self.ranked(rows, self.source.gather(rows))
        return found

    @cached_property
    def _listing_ranker(self) -> native.ListingRanker:
        return native.ListingRanker(self.source.compiled, self.ranker.single)

    @cached_property
    def history_ranker(self) -> native.HistoryRanker:
        return native.HistoryRanker(self.source.compiled, self.ranker.history)

    @cached_property
    def compiled_table(self) -> native.Table:
        candidates = self.source.candidates
        table = self.table or ListTable(
            RankedLists.nothing(0, candidates.width), np.empty(0, np.int32)
        )
        if self.changes is None:
            return table.compiled
        edited, arrivals = self.changes
        return native.RevisedTable(
            table.compiled, table.floors, self._listing_ranker, edited, arrivals, candidates.shown
        )


def blocks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]
