"""A loaded version: what `load` returns."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats
from listing2vec.core.catalogue import CATALOGUE_SCHEMA, catalogue_of
from listing2vec.core.errors import InputError, UnknownListing
from listing2vec.features.type_space import TypeSpace
from listing2vec.retrieval.exact import Queries, Ranked, unit
from listing2vec.retrieval.filters import Eligible, Filters, given
from listing2vec.retrieval.retriever import Retriever
from listing2vec.store.store import Store
from listing2vec.store.versions import StoredVersion

if TYPE_CHECKING:
    import pandas as pd

    from listing2vec.features.online import Records, Time

_ROWS_A_BATCH = 1 << 19


class Neighbour(NamedTuple):
    listing_id: str
    score: float
    """What the list is ordered by. Comparable only within one answer."""
    cosine: float


def load(store: str | Path = "store", version: str | None = None) -> "Model":
    """Check and map the served version of a store, or the named one."""
    return Model(Store(store).fetch(version))


class Model:
    """Answers queries from one immutable version. Threads may share it.

    Queries return up to `k` active listings, best first, and exactly `k` whenever that many pass
    the filters. They stay in the query's market, if it is known, unless `same_market` is false
    or the `market` filter names another.
    """

    def __init__(self, stored: StoredVersion) -> None:
        self.version = stored.name
        self.folder = stored.folder
        self.manifest = stored.manifest
        self.retriever = Retriever.open(stored.folder)
        self.listings = self.retriever.listings
        self.types = TypeSpace.open(stored.folder)
        self.vectors = self.listings.vectors
        """Unit vectors as served, smoothed and with cold-start rows: a read-only row per id."""

    def __repr__(self) -> str:
        return f"<Model {self.version}: {len(self.listings):,} listings>"

    def __contains__(self, listing_id: str) -> bool:
        return self.listings.row(listing_id) is not None

    @cached_property
    def listing_ids(self) -> list[str]:
        return list(self.listings.listing_ids.to_pylist())

    def listing(self, listing_id: str) -> dict[str, Any]:
        """A listing's attributes, its `clicks` in training, and the `source` of its vector."""
        return self.listings.record(self._row(listing_id))

    def similar(
        self,
        listing_id: str,
        k: int = 12,
        same_market: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Neighbour]:
        """The listings most like this one, which is never among them."""
        row = self._row(listing_id)
        found = self.retriever.similar(row, _checked(k), _flag(same_market), given(filters))
        return self._neighbours(found, self.vectors[row])

    def recommend(
        self,
        history: Iterable[str],
        k: int = 12,
        same_market: bool = True,
        exclude_seen: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Neighbour]:
        """What a visitor may click after `history`, oldest first.

        Unknown ids are skipped while one is known. The market is that of the last known click.
        """
        clicked = [] if isinstance(history, str) else list(history)
        if not clicked:
            raise InputError("A history is a list of one or more listing ids, oldest first.")
        rows = self.listings.known_rows(clicked)
        if not len(rows):
            raise UnknownListing(clicked[-1])
        queries = self.retriever.scorer.for_history(rows, _flag(exclude_seen))
        market = int(self.listings.markets[rows[-1]]) if _flag(same_market) else -1
        return self._search(queries, k, market, filters)

    def similar_to_new(
        self,
        attributes: Mapping[str, Any],
        k: int = 12,
        same_market: bool = True,
        **filters: Unpack[Filters],
    ) -> list[Neighbour]:
        """Neighbours of a listing newer than the version, by cold start from its attributes."""
        from listing2vec.retrieval.cold_start import infer

        listings = self.listings
        new = _new_listing(attributes)
        vector = infer(new, listings.table, self.vectors, listings.trained_rows).vectors
        name = attributes.get(c.MARKET)
        bounded = _flag(same_market) and name is not None and listings.market_labels.names
        market = listings.market_labels.code(str(name)) if bounded else -1
        return self._search(Queries.plain(vector), k, market, filters)

    def features(
        self,
        history: "Records",
        candidates: Iterable[str],
        at: "Time | None" = None,
        user: Mapping[str, Any] | None = None,
    ) -> "pd.DataFrame":
        """`listing_id` and the eight ranking features of each candidate, NaN where null.

        `history` is one guest's events, of which those before `at` (by default, now) count.
        `user` is the guest's row of the users file.
        """
        return self.feature_table(history, candidates, at, user).to_pandas()

    def feature_table(
        self,
        history: "Records",
        candidates: Iterable[str],
        at: "Time | None" = None,
        user: Mapping[str, Any] | None = None,
    ) -> pa.Table:
        """As `features`, in Arrow: `.to_pylist()` gives plain rows, with None where null."""
        from listing2vec.features.definition import Features
        from listing2vec.features.online import features_now

        features, events = Features(self.listings, self.types), self.manifest.settings["events"]
        return features_now(features, events, history, candidates, at, user)

    def cosine(self, first: str, second: str) -> float:
        return float(self.vectors[self._row(first)] @ self.vectors[self._row(second)])

    def analogy(self, a: str, b: str, c: str, k: int = 12) -> list[Neighbour]:
        """`a` is to `b` as `c` is to what: the nearest others to `b - a + c`, by cosine alone."""
        rows = np.array([self._row(a), self._row(b), self._row(c)])
        vector = unit(np.array([-1, 1, 1]) @ self.vectors[rows])
        barred = np.full(3, -np.inf, np.float32)
        queries = Queries(vector[None], np.zeros(3, np.int64), rows, barred)
        found = self._by_cosine.search_one(queries, Eligible(self.listings, -1), _checked(k))
        return self._neighbours(found, vector)

    def explain(self, listing_id: str) -> str:
        """Where a listing's vector came from, or why it has none."""
        from listing2vec.retrieval.explain import explain

        min_count = self.manifest.settings["train"]["min_count"]
        return explain(listing_id, self.retriever, self.folder, min_count)

    def neighbour_batches(self, k: int = 12, same_market: bool = True) -> Iterator[pa.RecordBatch]:
        """Every listing's `similar` answer, as rows of a long table. Ranks start at 1."""
        ids = self.listings.listing_ids
        k = min(_checked(k), len(ids))
        step = max(1, _ROWS_A_BATCH // k)
        for start in range(0, len(ids), step):
            rows = np.arange(start, min(start + step, len(ids)))
            found = self.retriever.for_rows(rows, k, same_market)
            cosines = [np.vecdot(self.vectors[rows], self.vectors[rank]) for rank in found.rows.T]
            real = found.rows >= 0
            lines, ranks = real.nonzero()
            yield pa.record_batch(
                {
                    c.LISTING_ID: ids.take(rows[lines]),
                    "rank": (ranks + 1).astype(np.int32),
                    "neighbour_id": ids.take(found.rows[real]),
                    "score": found.scores[real],
                    "cosine": np.column_stack(cosines)[real],
                }
            )

    @cached_property
    def _by_cosine(self) -> Retriever:
        return self.retriever.by_cosine()

    def _row(self, listing_id: str) -> int:
        row = self.listings.row(listing_id)
        if row is None:
            raise UnknownListing(listing_id)
        return row

    def _search(self, queries: Queries, k: int, market: int, filters: Filters) -> list[Neighbour]:
        eligible = Eligible(self.listings, market, given(filters))
        found = self.retriever.search_one(queries, eligible, _checked(k))
        return self._neighbours(found, unit(queries.vectors[0]))

    def _neighbours(self, found: Ranked, vector: Floats) -> list[Neighbour]:
        ids = self.listings.ids(found.rows.tolist())
        cosines = self.vectors.take(found.rows, axis=0).dot(vector)
        fields = zip(ids, found.scores.tolist(), cosines.tolist(), strict=True)
        # A third of the cost of Neighbour(*one), which shows in an answer from the table.
        return [tuple.__new__(Neighbour, one) for one in fields]


def _checked(k: int) -> int:
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of 1 or more, not {k!r}.")
    return k


def _flag(value: bool) -> bool:
    if value not in (True, False):
        raise InputError(f"Give True or False, not {value!r:.40}.")
    return bool(value)


def _new_listing(attributes: Mapping[str, Any]) -> pa.Table:
    if unknown := sorted(set(attributes) - set(CATALOGUE_SCHEMA.names)):
        raise InputError(f"Unknown attribute {unknown[0]!r}. Known: {', '.join(c.ATTRIBUTES)}.")
    try:
        new = catalogue_of([attributes])
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(f"An attribute has the wrong type: {error}.") from None
    if abs(attributes.get(c.LATITUDE) or 0) > 90 or abs(attributes.get(c.LONGITUDE) or 0) > 180:
        raise InputError("Give latitude and longitude in degrees, within ±90 and ±180.")
    return new
