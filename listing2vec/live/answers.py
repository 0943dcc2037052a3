"""Answers for one visitor from one version: ranking candidates, and re-scoring a query's order."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Final

import numpy as np

from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.embeddings import NEIGHBOUR_TYPES, Neighbour
from listing2vec.core.errors import InputError
from listing2vec.features.online import RankingHistory, Time, column_of, microseconds_of
from listing2vec.live.events import add_table
from listing2vec.live.scoring import (
    NIGHTLY_CANDIDATES,
    VISITORS_TO_RECOMMEND,
    Featurizer,
    LiveCandidates,
    LiveRankers,
    LiveScope,
)
from listing2vec.logs.texts import to_ids
from listing2vec.native import live as native
from listing2vec.native import query as native_query
from listing2vec.querying.arrange import Top
from listing2vec.ranking.network import Network
from listing2vec.retrieval import conditions
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.exact import RankedList
from listing2vec.retrieval.listings import Listings

MOST_CANDIDATES: Final = 1000
NO_RANKER: Final = (
    "The given order is kept, since no run has yet fitted a ranker that beats it on logged lists."
)
_GROUPS_REMEMBERED = 100_000
_MIN_CLICKS = np.float32(1e-30)
_NOTHING = RankedList(np.empty(0, np.int32), np.empty(0, np.float32))


def candidate_ids(candidates: Iterable[Any]) -> list[str]:
    """Return a caller's ids as text, each once and in order."""
    if isinstance(candidates, str) or not isinstance(candidates, Iterable):
        raise InputError("`candidates` must be a list of listing ids.")
    ids = list(candidates)
    if len(ids) > MOST_CANDIDATES:
        raise InputError(f"Give at most {MOST_CANDIDATES:,} candidates, not {len(ids):,}.")
    return list(dict.fromkeys(_ids(ids)))


def in_given_order(ids: list[str]) -> list[Neighbour]:
    """Return the ids as an answer whose scores keep their order."""
    return [Neighbour(listing, -float(position), 0.0) for position, listing in enumerate(ids)]


class Personaliser:
    """A version's live rankers, with its listings. Threads may share it."""

    def __init__(self, listings: Listings, rankers: LiveRankers) -> None:
        self.listings, self.rankers = listings, rankers
        self.featurizer = Featurizer(listings, rankers.attributes)
        remembered = lru_cache(_GROUPS_REMEMBERED)(partial(_group_of, listings))
        self.group_of = remembered if listings.groups else None
        """Gives the listing that stands for a variant. It is None if there are no groups."""
        self._compiled: dict[int, native_query.Network] = {}

    def groups_of(self, ids: list[str]) -> list[str]:
        """Return the distinct listings that stand for these, in order."""
        return list(dict.fromkeys(map(self.group_of, ids))) if self.group_of else ids

    def context_of(self, history: RankingHistory, at: Time | None) -> native.Context:
        """Read a history that a caller brings. Bare ids are clicks a minute apart until `at`."""
        moment = None if at is None else microseconds_of(at, history.settings)
        events = native.Events()
        if history.has_times:
            add_table(events, history.events())
        else:
            events.add_clicks(_ids(history.clicks())[-native.MAX_ACTIONS :], moment or native.KEPT)
        if self.group_of:
            events.rename_listings(self.group_of)
        return native.Context.of_events(events, moment)

    def rank(self, context: native.Context, ids: list[str]) -> list[Neighbour] | None:
        """Return the candidates, best first, or None if the version has no ranker for this."""
        network = self.rankers.rank if context.has_state else None
        if (network := network or self.rankers.rank_without_state) is None:
            return None
        if not ids:
            return []
        candidates = self.featurizer.for_rank(context, self.groups_of(ids))
        scores, cosines = self.scores(network, candidates), candidates.features.last_cosines
        if self.group_of:
            position_of = {listing: position for position, listing in enumerate(candidates.ids)}
            positions = [position_of[self.group_of(listing)] for listing in ids]
            scores, cosines = scores[positions], cosines[positions]
        return native_query.best_first(Neighbour, ids, scores, cosines)

    def scores(self, network: Network, candidates: LiveCandidates) -> Floats:
        """Score candidates with one of this version's networks."""
        features = candidates.features
        if id(network) not in self._compiled:
            self._compiled[id(network)] = native_query.Network(network, features.names)
        return self._compiled[id(network)].score_matrix(features.matrix())


@dataclass
class Rescoring:
    """Puts live candidates, with their live scores, at the head of one query's order."""

    personaliser: Personaliser
    context: native.Context
    has_history: bool
    """Whether the nightly order comes from a click of this visitor's."""
    excluded: Collection[str | None]
    unknown_allowed: bool
    personal: bool
    """Whether the `recommend` network scores the candidates, or their live clicks alone."""
    unknown: list[Neighbour] = field(default_factory=list)
    """The scored candidates that the version lacks, and that therefore have no row."""

    def __call__(self, top: Top, eligible: Eligible) -> Top:
        scope = LiveScope(eligible, self.excluded, self.unknown_allowed and eligible.market < 0)
        ids, rows, scores = self._personal(top, scope) if self.personal else self._trending(scope)
        kind = NEIGHBOUR_TYPES["model" if self.has_history else "trending"]
        self.unknown = [kind(ids[n], float(scores[n]), 0.0) for n in np.flatnonzero(rows < 0)]
        floor = scores.min(initial=0) - 1
        best = (-scores).argsort(kind="stable")
        best = best[rows[best] >= 0]
        head = RankedList(rows[best], scores[best])
        size = len(self.personaliser.listings)
        barred = self.personaliser.listings.rows([str(one) for one in self.excluded])

        def rescored(eligible: Eligible, n: int) -> RankedList:
            positions = eligible.passes(head.rows).nonzero()[0][:n]
            rows, scores = head.rows[positions], head.scores[positions]
            if len(positions) == n:
                return RankedList(rows, scores)
            taken = conditions.among(np.append(head.rows, barred[barred >= 0]), size)
            rest = top(eligible.narrowed(conditions.negated(taken)), n - len(positions))
            # The same listing must get the same score however the eligible ones are narrowed.
            below = floor - np.logaddexp(0, -rest.scores)
            return RankedList(np.append(rows, rest.rows), np.append(scores, below))

        return rescored

    def _personal(self, top: Top, scope: LiveScope) -> tuple[list[str], Ints, Floats]:
        network, featurizer = self.personaliser.rankers.recommend, self.personaliser.featurizer
        assert network
        nightly = top(scope.eligible, NIGHTLY_CANDIDATES) if self.has_history else _NOTHING
        found = featurizer.for_recommend(self.context, nightly, scope)
        if found is None:
            return [], *_NOTHING
        return found.ids, found.rows, self.personaliser.scores(network, found)

    def _trending(self, scope: LiveScope) -> tuple[list[str], Ints, Floats]:
        featurizer = self.personaliser.featurizer
        ids = featurizer.passing(self.context.trending(), scope)
        rows, (visitors, clicks) = featurizer.listings.rows(ids), self.context.popularity(ids)
        kept = np.flatnonzero(visitors >= np.where(rows < 0, VISITORS_TO_RECOMMEND, 1))
        return [ids[n] for n in kept], rows[kept], np.log(np.maximum(clicks[kept], _MIN_CLICKS))


def _ids(given: list[Any]) -> list[str]:
    if not (set(map(type, given)) <= {str} and "".join(given).isascii()):
        given = to_ids(column_of(given)).to_pylist()
    if not all(given):
        raise InputError("A listing id is empty.")
    return given


def _group_of(listings: Listings, listing_id: str) -> str:
    if (row := listings.row(listing_id)) is None:
        return str(listings.groups.representatives([listing_id])[0].as_py())
    return listings.ids([listings.groups.rows[row]])[0]
