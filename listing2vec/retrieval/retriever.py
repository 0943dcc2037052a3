"""The one retrieval path: the neighbour table, else an exact scan, else Annoy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from listing2vec.core.arrays import Floats, Ints, Ragged, mapped
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.progress import Progress
from listing2vec.retrieval.annoy_index import Index
from listing2vec.retrieval.blend import PLAIN_COSINE, RetrievalSummary
from listing2vec.retrieval.exact import Found, Queries, Ranked, Scan
from listing2vec.retrieval.filters import Eligible, Filters
from listing2vec.retrieval.listings import Listings
from listing2vec.retrieval.score import Scorer

SUMMARY_FILE = "retrieval.json"
TABLE_NAMES = {True: "market_neighbours", False: "any_neighbours"}
"""File stems of the neighbour tables, by `same_market`."""
_ANNOY_CANDIDATES_PER_RESULT = 4
_QUERIES_AT_ONCE = 1024
_BATCH_ROWS_PER_NODE = 32
"""Rows that a batch scans, for each query, in the time that Annoy takes for one of `search_k`."""
_BATCH_SCAN_FACTOR = 10


@dataclass(frozen=True)
class Retriever:
    """Without an index, every search is an exact scan."""

    listings: Listings
    scorer: Scorer
    index: Index | None = None
    scan_limit: int = 0
    tables: Mapping[bool, Found] = field(default_factory=dict)
    device: str = "cpu"

    @classmethod
    def open(cls, folder: Path) -> Self:
        summary = RetrievalSummary.model_validate_json((folder / SUMMARY_FILE).read_bytes())
        listings = Listings.open(folder)
        tables = {
            same_market: Found(mapped(rows), mapped(folder / f"{name}_scores.npy"))
            for same_market, name in TABLE_NAMES.items()
            if (rows := folder / f"{name}.npy").exists()
        }
        return cls(
            listings,
            Scorer.open(folder, listings.vectors, summary.blend),
            Index(folder, listings.vectors.shape[1], summary.search_k),
            summary.scan_limit,
            tables,
        )

    def by_cosine(self) -> Self:
        """The same listings, ranked by cosine alone."""
        return replace(self, scorer=Scorer.of(self.vectors, None, PLAIN_COSINE), tables={})

    def similar(self, row: int, k: int, same_market: bool, filters: Filters) -> Ranked:
        own = int(self.listings.markets[row])
        if (name := filters.get("market")) is not None:
            same_market = own >= 0 and own == self.listings.market_labels.code(name)
        table = self.tables.get(same_market or own < 0)
        if table is not None:
            rows, scores = table.rows[row], table.scores[row]
            if not filters and k <= len(rows) and rows[k - 1] >= 0:
                return Ranked(rows[:k], scores[:k])
        eligible = Eligible(self.listings, own if same_market else -1, filters)
        if table is not None:
            passing = eligible.passes(rows).nonzero()[0][:k]
            # Padding shows that the table holds every listing that there is to find.
            if len(passing) == k or rows[-1] < 0:
                return Ranked(rows[passing], scores[passing])
        return self.search_one(self.scorer.for_listing(row), eligible, k)

    def for_histories(
        self,
        histories: Ragged,
        k: int,
        same_market: bool,
        exclude_seen: bool = True,
        step: Progress | None = None,
    ) -> Found:
        """Answer many histories on all cores, each in the market of its last click."""
        found = Found.nothing(len(histories), k)

        def answer(batch: tuple[int, Ints]) -> int:
            market, places = batch
            queries = self.scorer.for_histories(histories.take(places), exclude_seen)
            found.put(places, self.search(queries, Eligible(self.listings, market), k))
            return len(places)

        threads = usable_cpus() if self.device == "cpu" else 1
        for done in in_threads(answer, self.batches(histories.last, same_market), threads):
            if step:
                step.advance(done)
        return found

    def for_rows(self, rows: Ints, k: int, same_market: bool) -> Found:
        """The neighbours of many listings."""
        table = self.tables.get(same_market)
        if table is not None and k <= table.rows.shape[1]:
            return Found(table.rows[rows, :k], table.scores[rows, :k])
        return self.for_histories(Ragged.singles(rows), k, same_market)

    def batches(self, rows: Ints, same_market: bool) -> Iterator[tuple[int, Ints]]:
        """Places in `rows`, in batches that are searched in one market, each with that market."""
        markets = self.listings.markets[rows] if same_market else np.full(len(rows), -1)
        order = markets.argsort(kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(markets[order])) + 1):
            for start in range(0, len(places), _QUERIES_AT_ONCE):
                yield int(markets[places[0]]), places[start : start + _QUERIES_AT_ONCE]

    def search(self, queries: Queries, eligible: Eligible, k: int) -> Found:
        """Many queries at once. Their scan is one matrix product, and pays for longer."""
        as_dear_as_annoy = _BATCH_ROWS_PER_NODE * self.index.search_k if self.index else 0
        limit = np.clip(as_dear_as_annoy, self.scan_limit, _BATCH_SCAN_FACTOR * self.scan_limit)
        if (rows := self._few_enough(eligible, limit)) is not None:
            return self._scan(rows).best(queries, k)
        found = Found.nothing(len(queries), k)
        for n in range(len(queries)):
            found.put(n, self.search_one(queries.between(n, n + 1), eligible, k))
        return found

    def search_one(self, query: Queries, eligible: Eligible, k: int) -> Ranked:
        if (rows := self._few_enough(eligible, self.scan_limit)) is None:
            rows = self._candidates(query, eligible, k)
        return Scan(self.vectors, self.scorer.prior, rows).best_of_one(query, k)

    @property
    def vectors(self) -> Floats:
        return self.scorer.vectors

    def _few_enough(self, eligible: Eligible, limit: int) -> Ints | None:
        """The eligible rows, unless they are too many to scan."""
        if self.index is None or eligible.span.stop - eligible.span.start <= limit:
            return eligible.rows()
        if eligible.filters and len(rows := eligible.rows()) <= limit:
            return rows
        return None

    def _candidates(self, query: Queries, eligible: Eligible, k: int) -> Ints:
        """Annoy's nearest eligible listings, joined by the query's co-visits."""
        needed = k + int(np.count_nonzero(query.bonuses == -np.inf))
        asked = _ANNOY_CANDIDATES_PER_RESULT * needed
        while self.index and asked <= self.scan_limit:
            nearest = eligible.among(self.index.nearest(query.vectors[0], asked))
            if len(nearest) >= needed:
                return np.union1d(nearest, eligible.among(query.rows))
            asked *= 8
        return eligible.rows()

    def _scan(self, rows: Ints) -> Scan:
        if self.device == "cpu":
            return Scan(self.vectors, self.scorer.prior, rows)
        from listing2vec.retrieval.gpu import DeviceScan

        return DeviceScan(self.vectors, self.scorer.prior, rows, self.device)
