"""The one path of a query: its candidates, the eligible ones, their scores, and the list."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints, Ragged
from listing2vec.core.embeddings import NeighbourSource
from listing2vec.querying.arrange import Scope, Top, arrange
from listing2vec.querying.retriever import Order, Retriever
from listing2vec.querying.rules import Anchor, Rules
from listing2vec.ranking.reranker import blocks
from listing2vec.retrieval import conditions
from listing2vec.retrieval.conditions import Condition
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.exact import RankedList, highest_first
from listing2vec.retrieval.listings import Listings

_SCORED_TOGETHER = 1024
_DEEPER = 8
"""A boosted list reads this many times further down the order, until nothing more can rise."""


@dataclass(frozen=True)
class Query:
    """A history of clicks, or the attributes of a listing that is not in the version.

    With neither, it asks for the trending listings.
    """

    history: Ints
    """Rows, oldest first."""
    exclude_seen: bool = True
    attributes: Mapping[str, Any] | None = None
    barred: Ints | None = None
    """Rows that this query may not return, nor their other variants."""
    rescore: Callable[[Top, Eligible], Top] | None = None
    """Turns the order of the first scope's listings into one that knows of live clicks."""


class QueryResult(NamedTuple):
    found: RankedList
    sources: list[NeighbourSource] | None
    """Where each listing came from. None if the rules allow no source but the model."""
    vector: Floats
    """The query's own, which cosines are taken with. Zero if there is no query."""
    notes: list[str]


def answer_all(
    retriever: Retriever, queries: Sequence[Query], rules: Rules, k: int
) -> Iterator[QueryResult]:
    """As `answer` for each history, but the ranker scores many of them at once, which is faster."""
    for block in blocks(len(queries), _SCORED_TOGETHER):
        histories = [query.history for query in queries[block] if len(query.history)]
        orders = iter(retriever.orders(histories))
        for query in queries[block]:
            yield answer(retriever, query, rules, k, next(orders) if len(query.history) else None)


def answer(
    retriever: Retriever, query: Query, rules: Rules, k: int, order: Order | None = None
) -> QueryResult:
    """Return the best `k` listings for a query that keep the rules.

    `order` is that of the query's history, if the caller has it already.
    """
    history, listings, anchor = query.history, retriever.listings, None
    notes: list[str] = []
    if len(history) or query.attributes is not None:
        anchor = Anchor(listings, int(history[-1]) if len(history) else -1, query.attributes)
    eligible = rules.eligible(anchor, _barred(query, anchor, listings), notes)
    scopes: list[Scope] = []
    if anchor:
        in_market = len(eligible) == 1 and eligible[0].market == anchor.market
        order, vector = _order(retriever, query, anchor, in_market, order)
        top: Top = partial(_top_of, order)
        scopes += [Scope(top, one, "model") for one in (eligible if rules.fill else eligible[:1])]
    else:
        vector = np.zeros(listings.vectors.shape[1], np.float32)
    for rest in eligible[len(scopes) :]:
        seen = conditions.among(history if query.exclude_seen else history[:0], len(listings))
        top = partial(_hottest, retriever.heat)
        scopes.append(Scope(top, rest.narrowed(conditions.negated(seen)), "trending"))
    if query.rescore:
        scopes[0] = scopes[0]._replace(top=query.rescore(scopes[0].top, scopes[0].eligible))
    if boosts := [(w.around(anchor, []), by) for w, by in rules.boosts if anchor or not w.relative]:
        scopes = [scope._replace(top=partial(_boosted, scope.top, boosts)) for scope in scopes]
    found, sources = arrange(scopes, k, rules, notes)
    if anchor and len(found.rows) < k:
        notes += rules.why_short(anchor)
    mixed = rules.pins or rules.fallback or not anchor
    return QueryResult(found, sources if mixed else None, vector, notes)


def _order(
    retriever: Retriever, query: Query, anchor: Anchor, in_market: bool, order: Order | None
) -> tuple[Order, Floats]:
    if query.attributes is not None:
        return retriever.order_for_new(query.attributes, anchor.market)
    histories = Ragged(np.asarray(query.history, np.int32), np.array([0, len(query.history)]))
    order = order or retriever.order(histories, in_market, query.exclude_seen)
    return order, retriever.scorer.centre(query.history)


def _barred(query: Query, anchor: Anchor | None, listings: Listings) -> list[Condition]:
    """Return conditions that leave out the barred rows, their groups and the history's."""
    barred = query.history[:0] if query.barred is None else query.barred
    if not listings.groups:
        return [conditions.negated(conditions.among(barred, len(listings)))] if len(barred) else []
    codes = listings.labels(c.GROUP_ID).codes
    groups = set(codes[barred].tolist())
    if anchor and query.exclude_seen:
        groups |= {*codes[query.history].tolist(), *anchor.codes(c.GROUP_ID)}
    return [conditions.negated(conditions.has_code(listings, c.GROUP_ID, groups))]


def _top_of(order: Order, eligible: Eligible, n: int) -> RankedList:
    return order.top(eligible, n).line(0)


def _hottest(heat: Floats, eligible: Eligible, n: int) -> RankedList:
    """Return the top `n` by heat. Ties go to the lower row, so that the order is stable."""
    rows = eligible.rows()
    rows = rows[highest_first(heat[rows], n)]
    return RankedList(rows, heat[rows])


def _boosted(
    top: Top, boosts: Sequence[tuple[list[Condition], float]], eligible: Eligible, n: int
) -> RankedList:
    """Return the top `n` after boosts. Scores are log-odds, so a boost adds its logarithm."""
    most_gained, asked = sum(max(0, math.log(factor)) for _, factor in boosts), n
    while True:
        asked *= _DEEPER
        rows, plain = top(eligible, asked)
        scores = plain.copy()
        for tests, factor in boosts:
            scores[Eligible(eligible.listings, -1, tests).passes(rows)] += math.log(factor)
        best = (-scores).argsort(kind="stable")[:n]
        if len(rows) < asked or scores[best[-1]] >= plain[-1] + most_gained:
            return RankedList(rows[best], scores[best])
