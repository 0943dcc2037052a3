"""A loaded version: what `load` returns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pyarrow as pa

from listing2vec.catalogue.derived import Derived
from listing2vec.catalogue.revisions import Catalogue
from listing2vec.catalogue.tables import attributes_of
from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints, unit
from listing2vec.core.attributes import Attribute, checked_attributes
from listing2vec.core.calendar import Calendar, Stay
from listing2vec.core.catalogue import rows_among
from listing2vec.core.embeddings import NEIGHBOUR_TYPES
from listing2vec.core.embeddings import Neighbour as Neighbour
from listing2vec.core.errors import InputError, UnknownListing
from listing2vec.core.filters import Filters
from listing2vec.features.type_space import TypeSpace
from listing2vec.live.answers import NO_RANKER, Personaliser, candidate_ids, in_given_order
from listing2vec.live.scoring import RANKERS_FILE, LiveRankers
from listing2vec.native import live as native
from listing2vec.querying.explain import TooRare, explain_pair, explain_vector
from listing2vec.querying.query import Query, answer
from listing2vec.querying.rules import RecentRules, Rules, flag, whole_number
from listing2vec.retrieval.conditions import Condition
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.exact import RankedList, RankedLists, VectorQueries
from listing2vec.store.carousels import Carousels
from listing2vec.store.store import Store
from listing2vec.store.upgrade import basis_of
from listing2vec.store.versions import StoredVersion

if TYPE_CHECKING:
    import pandas as pd

    from listing2vec.features.online import CandidateFeatures, RankingHistory, Records, Time

_ROWS_A_BATCH = 1 << 19
_LONGEST_SINGLE_QUERY = 1000
_STORED_WIDTH = 100
"""About as many candidates are read from the tables for each list, however short it is."""
_NO_ROWS = np.empty(0, np.int32)
_NOT_ATTRIBUTES = (c.LISTING_ID, c.ACTIVE, c.CREATED_AT)
"""A catalogue's row may hold these, which say nothing of what a listing is like."""


class Neighbours(list[Neighbour]):
    """An answer: a plain list, best first."""

    notes: tuple[str, ...] = ()
    """Why a filter passed nothing, such as a value that no listing has."""
    has_sources = False
    """Whether a neighbour's `source` may be other than the model."""
    search_id: str | None = None
    """In an answer for a visitor: what their events on this list should quote."""
    arm: str | None = None
    """In an answer for a visitor and a placement: `served`, an alias or `off`."""
    live = False
    """Whether the live state went into the answer."""
    ranked = True
    """False where `rank` kept the given order."""
    blocked: tuple[str, ...] = ()
    """The candidates that `rank` left out."""

    def records(self) -> list[dict[str, Any]]:
        """The neighbours as the routes give them."""
        if self.has_sources:
            return [one._asdict() | {"source": one.source} for one in self]
        return [{"listing_id": one, "score": score, "cosine": cos} for one, score, cos in self]


def load(store: str | Path = "store", version: str | None = None) -> "Model":
    """Open a version of a store, under the store's present catalogue and blocks.

    Args:
        store: A folder or an s3:// URL.
        version: The name of a version or an alias. By default, the served version.

    Raises:
        NoSuchVersion: The store serves nothing, or has no such version.
        DamagedVersion: A file differs from its checksum.

    Examples:
        >>> model = listing2vec.load("demo/store")
        >>> "L000007" in model
        True
    """
    opened = Store(store)
    return Model(opened.fetch(version), opened.catalogue.read())


class Model:
    """Answers queries from one version, under one state of the catalogue. Threads may share it.

    `load` and `run` return one. It does not follow the store: call `load` again for a newer version
    or catalogue, or use `Live`.

    Queries return up to `k` active listings, best first, and exactly `k` whenever the filters and
    rules allow that many. They stay in the query's market, if it is known, unless `same_market`
    is false or a filter names the market.
    """

    def __init__(
        self, stored: StoredVersion, catalogue: Catalogue, earlier: "Model | None" = None
    ) -> None:
        """`earlier` is the same version under another catalogue, whose work is then reused."""
        self._stored = stored
        self._calendar_rows: tuple[Calendar, Ints] | None = None
        self.version = stored.name
        self.folder = stored.folder
        self.manifest = manifest = stored.manifest
        self.catalogue = catalogue.number
        """The number of the catalogue's latest revision, or 0 if it has none."""
        self.edits = catalogue.log.edits
        self.blocked = frozenset(catalogue.log.blocks)
        self.snapshot = catalogue.at()
        self.has_catalogue = bool(self.snapshot.file or basis_of(manifest).file)
        """Whether the store was ever given a listings file."""
        self.same_market: bool = manifest.settings["retrieval"].get("same_market", True)
        """Whether lists stay in the query's market, where a query does not say."""
        self.derived: Derived = (earlier.derived if earlier else stored.open()).at(self.snapshot)
        """The version under the catalogue, without the blocks."""
        self.as_of = self.derived.as_of
        """The time at which listings' ages are taken."""
        self._own_types: TypeSpace | None = (
            earlier._own_types if earlier else TypeSpace.open(self.folder)
        )
        types = earlier.types if earlier and not self.derived.from_base else self._own_types
        self.types: TypeSpace | None = types and types.under(self.derived)
        self.listings = self.derived.listings.without(self.blocked)
        self.components = replace(
            self.derived.components, listings=self.listings, base=self.derived.base
        )
        self.retriever = self.components.retriever()
        self._recent_rules = RecentRules(self.listings, self.same_market)
        self._no_rules = self.rules([])
        path = self.folder / RANKERS_FILE
        self._live_rankers: LiveRankers = (
            earlier._live_rankers
            if earlier
            else LiveRankers.model_validate_json(path.read_bytes() if path.exists() else "{}")
        )
        self._too_rare: TooRare = (
            earlier._too_rare
            if earlier
            else TooRare(self.folder, manifest.settings["train"]["min_count"])
        )

    def under(self, catalogue: Catalogue) -> "Model":
        """Return this version under another state of the catalogue. It is itself if unchanged."""
        if (catalogue.number, catalogue.log.edits) == (
            self.catalogue,
            self.edits,
        ) and not catalogue.unsaved:
            return self
        return Model(self._stored, catalogue, self)

    def __repr__(self) -> str:
        return f"<Model {self.version}: {len(self.listings):,} listings>"

    def __contains__(self, listing_id: str) -> bool:
        return self.listings.row_or_representative(listing_id) is not None

    def save(self, store: str | Path, *, serve: bool = True) -> None:
        """Copy this version into a store.

        Args:
            store: A folder or an s3:// URL. It is created if need be.
            serve: Whether to serve it there, with its catalogue. A store on hold only keeps it.

        Examples:
            >>> model.save("copy")
            >>> listing2vec.load("copy").version == model.version
            True
        """
        Store(store).adopt(self._stored, self.snapshot, serve=serve)

    @cached_property
    def listing_ids(self) -> list[str]:
        return list(self.listings.listing_ids.to_pylist())

    @cached_property
    def vectors(self) -> Floats:
        """Unit vectors as served, new listings' included: a read-only row for each id."""
        vectors = self.listings.vectors[:]
        vectors.flags.writeable = False
        return vectors

    @cached_property
    def attributes(self) -> Mapping[str, Attribute]:
        """Each attribute's kind, and how many values came from the catalogue and from events."""
        if self.derived.components is self.derived.base:
            return self.manifest.retrieval.attributes
        return attributes_of(self.derived.listings.table, self.listings.kinds)

    def listing(self, listing_id: str) -> dict[str, Any]:
        """Return a listing's attributes, its `clicks`, whether it is `new`, and its `source`.

        Raises:
            UnknownListing: Neither the version nor the catalogue has the id.

        Examples:
            >>> model.listing("L000007")["price"] > 0
            True
        """
        return self.listings.record(self._row(listing_id))

    def similar(
        self,
        listing_id: str,
        k: int | None = None,
        same_market: bool | None = None,
        **filters: Unpack[Filters],
    ) -> Neighbours:
        """Return the listings most like one, which is never among them.

        Args:
            listing_id: The listing that the visitor is looking at.
            k: How many listings to return. The default is 12.
            same_market: Whether to stay in its market. The default is `retrieval.same_market`.
            **filters: Any filter or rule, such as `where` or `max_per`.

        Raises:
            UnknownListing: The version does not have the id, and `fallback` is not set.
            InputError: A filter or a rule cannot be used.

        Examples:
            >>> found = model.similar("L000042", k=6, max_price=200, max_per={"listing_type": 4})
            >>> len(found), found[0].score >= found[1].score
            (6, True)
        """
        return self._after_clicks([listing_id], self.selection(same_market, **filters), k)

    def selection(self, same_market: bool | None = None, **filters: Unpack[Filters]) -> Rules:
        """Filters and rules checked once, for many calls of `similar_under`."""
        if same_market is None and not filters:
            return self._no_rules
        name = filters.pop("placement", None)
        stored = [] if name is None else [self.carousels.placement(name).rules]
        return self.rules([*stored, {"same_market": same_market, **filters}])

    def rules(self, layers: Sequence[Mapping[str, Any]]) -> Rules:
        """Check and join several sets of a query's arguments."""
        return self._recent_rules.of(layers, self._free_on)

    @property
    def carousels(self) -> Carousels:
        """The placements and the calendar of the store that the version came from."""
        return self._stored.carousels

    def calendar_rows(self) -> tuple[Calendar, Ints] | None:
        """The store's calendar, if any, and its row for each listing, which is -1 for none."""
        if (calendar := self.carousels.calendar()) is None:
            return None
        if (known := self._calendar_rows) is None or known[0] is not calendar:
            rows = rows_among(self.listings.listing_ids, calendar.table[c.LISTING_ID]).astype(
                np.int32
            )
            calendar.free(Stay(calendar.start, 1), rows)  # It decodes itself on first use.
            known = self._calendar_rows = calendar, rows
        return known

    def _free_on(self, stay: Stay) -> Condition | None:
        if (known := self.calendar_rows()) is None:
            return None
        calendar, own_rows = known
        return calendar.free(stay, own_rows)

    def similar_under(self, selection: Rules, listing_id: str, k: int | None = None) -> Neighbours:
        """As `similar`, under the result of `selection`."""
        return self._after_clicks([listing_id], selection, k)

    def _after_clicks(
        self, clicked: Sequence[str], rules: Rules, k: int | None, exclude_seen: bool = True
    ) -> Neighbours:
        k = rules.k if k is None else whole_number(k, "k")
        if rules.only_filters and exclude_seen is True and k <= _LONGEST_SINGLE_QUERY:
            answer_at_once = self.retriever.single_queries.answer
            if (found := answer_at_once(clicked, rules.where.tests, rules.market, k)) is not None:
                neighbours = Neighbours(found)
                if rules.notes:
                    neighbours.notes = tuple(rules.notes)
                return neighbours
        return self.answer(self.query(clicked, rules, exclude_seen), rules, k)

    def recommend(
        self,
        history: "Iterable[str] | Records",
        k: int | None = None,
        same_market: bool | None = None,
        exclude_seen: bool = True,
        **filters: Unpack[Filters],
    ) -> Neighbours:
        """Return what a visitor may click next.

        Args:
            history: The ids that they clicked, oldest first, or their events as `features` takes
                them. Unknown ids are skipped while one is known.
            k: How many listings to return. The default is 12.
            same_market: Whether to stay in the market of the last known click. The default is
                `retrieval.same_market`.
            exclude_seen: Whether to leave out the listings that they clicked.
            **filters: Any filter or rule, such as `where` or `max_per`.

        Raises:
            UnknownListing: The version has none of the history's ids, and `fallback` is not set.
            InputError: The history is empty, or a filter or a rule cannot be used.

        Examples:
            >>> len(model.recommend(["L000007", "L000011"], k=3))
            3
        """
        rules = self.selection(same_market, **filters)
        if not (isinstance(history, list) and set(map(type, history)) == {str}):
            history = self.history(history).clicks()
        return self._after_clicks(history, rules, k, exclude_seen)

    def trending(
        self, k: int | None = None, same_market: bool | None = None, **filters: Unpack[Filters]
    ) -> Neighbours:
        """Return the listings that had the most clicks at the end of the version's log.

        Args:
            k: How many listings to return. The default is 12.
            same_market: It has no effect, as there is no query. Give `market` for one market's.
            **filters: Any filter or rule. Those that compare with a query do not apply.

        Examples:
            >>> {model.listing(one.listing_id)["market"] for one in model.trending(market="Paris")}
            {'Paris'}
        """
        return self.answer(Query(_NO_ROWS), self.selection(same_market, **filters), k)

    def similar_to_new(
        self,
        attributes: Mapping[str, Any],
        k: int | None = None,
        same_market: bool | None = None,
        **filters: Unpack[Filters],
    ) -> Neighbours:
        """Return the neighbours of a listing that the catalogue does not have yet.

        Args:
            attributes: Its row of the catalogue, or part of it.
            k: How many listings to return. The default is 12.
            same_market: Whether to stay in its market. The default is `retrieval.same_market`.
            **filters: Any filter or rule.

        Raises:
            InputError: An attribute is unknown, or its value is of the wrong kind.

        Examples:
            >>> len(model.similar_to_new({"market": "Paris", "price": 120}, k=3))
            3
        """
        if not isinstance(attributes, Mapping):
            raise InputError(f"Give the attributes as a dict, not {attributes!r:.80}.")
        given = {name: value for name, value in attributes.items() if name not in _NOT_ATTRIBUTES}
        values = checked_attributes(given, self.listings.kinds, self.vector_lengths)
        query = Query(_NO_ROWS, attributes=values)
        return self.answer(query, self.selection(same_market, **filters), k)

    def rank(
        self,
        history: "Iterable[str] | Records",
        candidates: Iterable[str],
        at: "Time | None" = None,
    ) -> Neighbours:
        """Put your search's results in the order in which a visitor is likely to click them.

        It is `Live.rank` without a state, and so without other visitors' latest clicks.

        Args:
            history: As for `recommend`. Events say more than ids: what was shown, and when.
            candidates: Up to 1,000 listing ids, known or not, in your search engine's order.
            at: The time of the search. By default it is just after the last event.

        Examples:
            >>> found = model.rank(["L000007"], ["L000011", "L000042", "unknown"])
            >>> sorted(one.listing_id for one in found)
            ['L000011', 'L000042', 'unknown']
        """
        context = self.personaliser.context_of(self.history(history), at)
        return self.rank_in(context, candidate_ids(candidates))

    def rank_in(self, context: native.Context, ids: list[str]) -> Neighbours:
        """Rank distinct ids for a visitor whose history has been read."""
        best = self.personaliser.rank(context, ids)
        found = Neighbours(in_given_order(ids) if best is None else best)
        if not self.blocked.isdisjoint(ids):
            found[:] = [one for one in found if one.listing_id not in self.blocked]
            found.blocked = tuple(listing_id for listing_id in ids if listing_id in self.blocked)
        if best is None:
            found.ranked, found.notes = False, (NO_RANKER,)
        return found

    @cached_property
    def personaliser(self) -> Personaliser:
        """The live rankers that this version's run kept, if any."""
        return Personaliser(self.listings, self._live_rankers)

    def history(self, given: "Iterable[str] | Records") -> "RankingHistory":
        """Read a visitor's ids or events, as this version's log was read."""
        from listing2vec.features.online import RankingHistory

        return RankingHistory(given, self.manifest.settings["events"])

    @cached_property
    def vector_lengths(self) -> dict[str, int]:
        """The length of each attribute of the kind `vector` that some listing has."""
        names = [name for name, kind in self.listings.kinds.items() if kind == "vector"]
        lengths = {
            name: int(self.listings.per_row(name, lambda v: v.value_lengths().fill_null(0)).max())
            for name in names
        }
        return {name: length for name, length in lengths.items() if length}

    def features(
        self,
        history: "Records",
        candidates: Iterable[str],
        at: "Time | None" = None,
        user: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """Return the eight ranking features of each candidate, for your own search ranker.

        Args:
            history: One visitor's events, as records or a DataFrame, in any order.
            candidates: Listing ids. The result has a row for each, in order.
            at: The time of the search. Only earlier events count. By default, all do.
            user: The visitor's row of the users file.

        Returns:
            A DataFrame with `listing_id` and the features, which are NaN where they are unknown.

        Examples:
            >>> click = {"listing_id": "L000007", "timestamp": "2026-03-01T18:30:00Z"}
            >>> model.features([click], ["L000011"], at="2026-03-01T18:35:00Z").shape
            (1, 9)
        """
        return self._features(history, candidates, at, user).frame()

    def feature_table(
        self,
        history: "Records",
        candidates: Iterable[str],
        at: "Time | None" = None,
        user: Mapping[str, Any] | None = None,
    ) -> pa.Table:
        """As `features`, in Arrow: `.to_pylist()` gives plain rows, with None where null."""
        return self._features(history, candidates, at, user).table()

    def _features(
        self,
        history: "Records",
        candidates: Iterable[str],
        at: "Time | None",
        user: Mapping[str, Any] | None,
    ) -> "CandidateFeatures":
        from listing2vec.features.definition import Features
        from listing2vec.features.online import features_now

        features = Features(self.listings, self.types)
        return features_now(
            features, self.manifest.settings["events"], history, candidates, at, user
        )

    def cosine(self, first: str, second: str) -> float:
        """Return the cosine of two listings' vectors, from -1 to 1.

        Examples:
            >>> round(model.cosine("L000007", "L000007"), 3)
            1.0
        """
        vectors = self.listings.vectors
        return float(vectors[self._row(first)] @ vectors[self._row(second)])

    def analogy(self, a: str, b: str, c: str, k: int = 12) -> Neighbours:
        """Return the `k` listings that are to `c` as `b` is to `a`.

        They are the nearest others to the vector `b - a + c`, by cosine alone and in any market.

        Examples:
            >>> len(model.analogy("L000007", "L000011", "L000042", k=2))
            2
        """
        rows = np.array([self._row(a), self._row(b), self._row(c)])
        vector = unit(np.array([-1, 1, 1]) @ self.listings.vectors[rows])
        query = VectorQueries.barring(vector[None], rows)
        search, everything = self.retriever.by_cosine().search, Eligible(self.listings, -1)
        k = min(whole_number(k, "k"), len(self.listings))
        return self._neighbours(search.best(query, everything, k).line(0), vector)

    def explain(self, listing_id: str, shown: str | None = None) -> str:
        """Say in words where a listing's vector came from, or why `shown` is in its list.

        Examples:
            >>> best = model.similar("L000007")[0].listing_id
            >>> "is number 1" in model.explain("L000007", best)
            True
        """
        if shown is None:
            return explain_vector(listing_id, self.retriever, self._too_rare)
        return " ".join(self.reasons(listing_id, shown))

    def reasons(self, listing_id: str, shown: str) -> list[str]:
        """Sentences: where `shown` stands among the listing's neighbours, and then why."""
        return explain_pair(self._row(listing_id), self._row(shown), self.retriever)

    def neighbour_batches(
        self, k: int | None = None, same_market: bool | None = None, **filters: Unpack[Filters]
    ) -> Iterator[pa.RecordBatch]:
        """Every listing's `similar` answer, as rows of a long table. Ranks start at 1."""
        ids, vectors = self.listings.listing_ids, self.listings.vectors
        selection = self.selection(same_market, **filters)
        k = min(selection.k if k is None else whole_number(k, "k"), len(ids))
        step = max(1, _ROWS_A_BATCH // max(k, _STORED_WIDTH))
        for start in range(0, len(ids), step):
            rows = np.arange(start, min(start + step, len(ids)))
            found, own = self._similar_rows(rows, k, selection), vectors[rows]
            cosines = np.column_stack([np.vecdot(own, vectors[rank]) for rank in found.rows.T])
            real = found.rows >= 0
            lines, ranks = real.nonzero()
            yield pa.record_batch(
                {
                    c.LISTING_ID: ids.take(rows[lines]),
                    "rank": (ranks + 1).astype(np.int32),
                    "neighbour_id": ids.take(found.rows[real]),
                    "score": found.scores[real],
                    "cosine": cosines[real],
                }
            )

    def _similar_rows(self, rows: Ints, k: int, rules: Rules) -> RankedLists:
        """Lists that the version's tables hold whole are read together, and the rest are asked for.

        A search for many at once would round differently from `similar`, and so break ties
        differently.
        """
        found = RankedLists.nothing(len(rows), k)
        if rules.only_filters and rules.markets is None:
            listings, stored = self.listings, self.retriever.stored(rows, rules.same_market)
            own = listings.markets[rows, None]
            inside = (listings.markets[stored.rows] == own) | (own < 0) | (not rules.same_market)
            passing = inside & Eligible(listings, -1, rules.where.tests).passes(stored.rows)
            found.put(slice(None), stored.best(k, passing))
        for line in np.flatnonzero(found.rows[:, -1] < 0).tolist():
            found.put(line, answer(self.retriever, Query(rows[line : line + 1]), rules, k).found)
        return found

    def query(self, clicked: Sequence[str], rules: Rules, exclude_seen: bool = True) -> Query:
        """The query for these clicks. With `fallback`, it may have none that the version knows."""
        rows = [row for row in map(self.listings.row_or_representative, clicked) if row is not None]
        if rows or rules.fallback:
            return Query(np.array(rows, np.int32), flag(exclude_seen))
        if clicked:
            raise UnknownListing(clicked[-1])
        raise InputError(
            "A history is a list of one or more listing ids, oldest first. To answer an empty one "
            "with trending listings, set fallback."
        )

    def answer(self, query: Query, rules: Rules, k: int | None = None) -> Neighbours:
        """Take a query down the query path."""
        k = rules.k if k is None else whole_number(k, "k")
        found, sources, vector, notes = answer(self.retriever, query, rules, k)
        neighbours = self._neighbours(found, vector)
        if sources is not None:
            pairs = zip(sources, neighbours, strict=True)
            neighbours = Neighbours([NEIGHBOUR_TYPES[source](*one) for source, one in pairs])
            neighbours.has_sources = True
        if notes or rules.notes:
            neighbours.notes = (*rules.notes, *notes)
        return neighbours

    def _row(self, listing_id: str) -> int:
        if (row := self.listings.row_or_representative(listing_id)) is None:
            raise UnknownListing(listing_id)
        return row

    def _neighbours(self, found: RankedList, vector: Floats) -> Neighbours:
        listings = self.listings
        return Neighbours(listings.id_index.neighbours(Neighbour, *found, listings.vectors, vector))
