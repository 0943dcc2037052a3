"""The candidates and scores of queries, for one live query and for a batch alike.

A query puts all listings in one order. It begins with the candidates that the ranker scored, where
the version has a ranker, and goes on with all other listings by the simple score. One listing is a
history of one click, and one query is a batch of one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from listing2vec.core.arrays import Floats, Ints, Ragged
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.embeddings import Neighbour
from listing2vec.core.progress import Progress
from listing2vec.native import query as native
from listing2vec.ranking.candidates import recent_activity
from listing2vec.ranking.cold_start import ColdStart
from listing2vec.ranking.reranker import Reranker, blocks
from listing2vec.retrieval import conditions
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.exact import RankedLists, VectorQueries
from listing2vec.retrieval.listings import Listings
from listing2vec.retrieval.score import Scorer
from listing2vec.retrieval.search import Search
from listing2vec.retrieval.tables import ListTable

_QUERIES_AT_ONCE = 512


class Order(NamedTuple):
    """All listings, in the order of each of a batch of queries."""

    head: RankedLists
    """The start of each order, which is known without a search."""
    ranked: bool
    """Whether the ranker scored the head, so that all other listings must score below it."""
    search: Search
    simple: Callable[[Sequence[int], Ints], VectorQueries]
    """Makes the queries that continue some of the orders, each barred from the rows it has."""

    def top(self, eligible: Eligible, k: int, queries: Ints | None = None) -> RankedLists:
        """Return the best `k` eligible listings for each of `queries`, by default for all."""
        k = min(k, len(eligible.listings))
        head = self.head if queries is None else self.head.take(queries)
        found, short = eligible.first(head, k)
        if not short:
            return found
        asked = short if queries is None else queries[short].tolist()
        rest = self.search.best(self.simple(asked, found.rows.take(short, axis=0)), eligible, k)
        return RankedLists(*native.continued(found, short, rest, head if self.ranked else None, k))


@dataclass(frozen=True)
class Retriever:
    listings: Listings
    scorer: Scorer
    search: Search
    cold_start: ColdStart
    reranker: Reranker | None = None
    tables: Mapping[bool, ListTable] = field(default_factory=dict)
    """The start of each listing's order by the simple score, by `same_market`."""

    def scored_by(self, scorer: Scorer) -> Self:
        """Return the same listings in the order of another simple score alone."""
        search = replace(self.search, vectors=scorer.vectors, prior=scorer.prior)
        if not scorer.blend.cosine:
            search = replace(search, index=None)
        return replace(self, scorer=scorer, search=search, reranker=None, tables={})

    def by_cosine(self) -> Self:
        return self.scored_by(Scorer.by_cosine(self.listings.vectors))

    def order(self, histories: Ragged, same_market: bool, exclude_seen: bool = True) -> Order:
        """Return the orders that follow these histories of rows, none of which is empty.

        `same_market` promises that each order will be asked only for its last click's market.
        """
        simple = partial(self.scorer.for_histories, histories, exclude_seen)
        if self.reranker:
            head = self.reranker.after(histories, exclude_seen)
        elif exclude_seen and len(histories.flat) == len(histories):
            head = self.stored(histories.flat, same_market)
        else:
            head = RankedLists.nothing(len(histories), 0)
        return Order(head, self.reranker is not None, self.search, simple)

    def orders(self, histories: Sequence[Ints]) -> list[Order]:
        """Return an order of its own for each history, without the listings that it has seen."""
        alone = [Ragged(np.asarray(one, np.int32), np.array([0, len(one)])) for one in histories]
        if not (self.reranker and histories):
            return [self.order(one, same_market=False) for one in alone]
        together = Ragged.of(np.concatenate(histories), list(map(len, histories)))
        head = self.reranker.after(together, exclude_seen=True)
        simple = self.scorer.for_histories
        return [
            Order(head.take(n), True, self.search, partial(simple, one, True))
            for one, n in zip(alone, np.arange(len(alone))[:, None], strict=True)
        ]

    def order_for_new(self, attributes: Mapping[str, Any], market: int) -> tuple[Order, Floats]:
        """Return the order for a listing that is not in the version, and that listing's vector."""
        profiles = self.cold_start.profiles_of_one(attributes)
        vectors, head = profiles["vectors"], RankedLists.nothing(1, 0)
        if self.reranker:
            head = self.reranker.of_outsider(profiles, market)

        def simple(_: Sequence[int], barred: Ints) -> VectorQueries:
            return VectorQueries.barring(vectors, barred)

        return Order(head, self.reranker is not None, self.search, simple), vectors[0]

    def stored(self, rows: Ints, same_market: bool) -> RankedLists:
        """Return the start of these listings' orders, as far as the version's tables have it."""
        if self.reranker:
            return self.reranker.stored(rows)[0]
        table = self.tables.get(same_market or self.listings.markets[rows].max(initial=-1) < 0)
        if table is None or self.listings.groups:  # A filter may need a variant that it lacks.
            return RankedLists.nothing(len(rows), 0)
        return table.lookup(rows)

    @cached_property
    def single_queries(self) -> native.SingleQueries:
        """Answers the commonest queries in one compiled call."""
        listings, search, reranker = self.listings, self.search, self.reranker
        simple = [self.tables.get(same_market) for same_market in (False, True)]
        tables = [table.compiled if table else None for table in simple]
        return native.SingleQueries(
            listings.id_index,
            native.Filter(listings.active, listings.markets, -1, ()),
            listings.rows_by_market,
            self.scorer.compiled,
            [reranker.compiled_table] * 2 if reranker else tables,
            reranker.history_ranker if reranker else None,
            search.scan_limit if search.index else len(listings),
            Neighbour,
        )

    def for_rows(
        self, rows: Ints, k: int, same_market: bool, step: Progress | None = None
    ) -> RankedLists:
        """Return the neighbours of many listings."""
        return self.for_histories(Ragged.singles(rows), k, same_market, step=step)

    def for_histories(
        self,
        histories: Ragged,
        k: int,
        same_market: bool,
        exclude_seen: bool = True,
        step: Progress | None = None,
    ) -> RankedLists:
        """Answer many histories on all cores, with no rule but the market and one card a group."""
        found = RankedLists.nothing(len(histories), k)
        markets = self.listings.markets[histories.last] if same_market else None
        markets = np.full(len(histories), -1) if markets is None else markets
        tests = [conditions.marked(self.listings.cards)] if self.listings.groups else []

        def answer(queries: Ints) -> int:
            order = self.order(histories.take(queries), same_market, exclude_seen)
            for market in np.unique(markets[queries]).tolist():
                own = np.flatnonzero(markets[queries] == market)
                found.put(queries[own], order.top(Eligible(self.listings, market, tests), k, own))
            return len(queries)

        # Queries of one market share a scan.
        by_market = np.lexsort((histories.lengths, markets))
        batches = (by_market[block] for block in blocks(len(histories), _QUERIES_AT_ONCE))
        for done in in_threads(answer, batches, usable_cpus()):
            if step:
                step.advance(done)
        return found

    @cached_property
    def heat(self) -> Floats:
        """The logarithm of each row's recent clicks. Without a ranker, all clicks are recent."""
        clicks = self.listings.clicks
        if self.reranker is None:
            return np.log1p(clicks, dtype=np.float32)
        return np.where(clicks > 0, recent_activity(self.reranker.source.profiles["stats"][:]), 0)
