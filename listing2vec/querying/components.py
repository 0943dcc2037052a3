"""All that answers a version's queries, and its files. The evaluated model is one of these too."""

import copy
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from listing2vec.content.model import ContentModel
from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints, Layered, Rows, mapped
from listing2vec.querying.retriever import Retriever
from listing2vec.ranking.candidates import Candidates
from listing2vec.ranking.cold_start import ColdStart
from listing2vec.ranking.network import Ranker
from listing2vec.ranking.reranker import FeatureSource, Reranker
from listing2vec.retrieval.blend import RetrievalSummary
from listing2vec.retrieval.covisits import Covisits
from listing2vec.retrieval.listings import LayeredListings, Listings
from listing2vec.retrieval.nearby import Nearby
from listing2vec.retrieval.score import Scorer
from listing2vec.retrieval.search import Index, Search
from listing2vec.retrieval.tables import RANKED_TABLE, SIMPLE_TABLES, ListingEdits, ListTable

SUMMARY_FILE = "retrieval.json"
UNINDEXED_FILE = "unindexed_rows.npy"
_RANKER_FILE = "ranker.json"
_PROFILES_FILE = "profiles.json"


@dataclass(frozen=True)
class Components:
    listings: Listings
    scorer: Scorer
    content: ContentModel | None = None
    content_vectors: bool = False
    ranker: Ranker | None = None
    profiles: Mapping[str, Rows] = field(default_factory=dict)
    covisits: Covisits | None = None
    """A version keeps these two only for its ranker."""
    index: Index | None = None
    scan_limit: int = 0
    candidate_search_k: int | None = None
    """The index's `search_k` when it gathers the ranker's candidates, if not its usual one."""
    simple_tables: Mapping[bool, ListTable] = field(default_factory=dict)
    ranked_table: ListTable | None = None
    changes: ListingEdits | None = None
    """How the listings differ from those that `ranked_table` was made for."""
    unindexed: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The rows whose vectors the index lacks, which each search therefore scans."""
    base: "Components | None" = None
    """The version's own components, if these lie over them."""

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Map a version's files."""
        summary = read_summary(folder)
        listings = Listings.open(folder, summary.kinds)
        tables = {scope: ListTable.open(folder, name) for scope, name in SIMPLE_TABLES.items()}
        simple = cls(
            listings,
            Scorer.open(folder, listings.vectors, summary.blend),
            ContentModel.open(folder),
            summary.content_vectors,
            index=open_index(folder, summary, listings.vectors.shape[1]),
            scan_limit=summary.scan_limit,
            candidate_search_k=summary.candidate_search_k,
            simple_tables={scope: table for scope, table in tables.items() if table},
        )
        if (folder / UNINDEXED_FILE).exists():
            simple = replace(simple, unindexed=mapped(folder / UNINDEXED_FILE))
        if not summary.ranker:
            return simple
        return replace(
            simple,
            ranker=Ranker.model_validate_json((folder / _RANKER_FILE).read_bytes()),
            profiles={"vectors": listings.vectors, **_open_profiles(folder)},
            covisits=Covisits.open(folder),
            ranked_table=ListTable.open(folder, RANKED_TABLE),
        )

    def save(self, folder: Path) -> None:
        """Save all but the index and the tables, which are made from these components."""
        self.listings.save(folder)
        self.scorer.save(folder)
        if self.content:
            self.content.save(folder)
        if self.ranker and self.covisits:
            (folder / _RANKER_FILE).write_text(self.ranker.model_dump_json(), encoding="utf-8")
            self.covisits.save(folder)
            _save_profiles(folder, self.profiles)

    def layered(self, layer: Listings, rows: Ints, arrays: Mapping[str, Floats]) -> Self:
        """Return these components with the listings at `rows` replaced or added.

        `arrays` has those listings' profiles, and their `prior`.
        """
        old, listings = self.listings, LayeredListings(self.listings, layer, rows)
        slots, known = listings.slots, rows[rows < len(old)]
        prior = Layered(self.scorer.prior, arrays["prior"], slots)[:]
        profiles = {n: Layered(own[:], arrays[n], slots) for n, own in self.profiles.items()}
        moved = np.ones(len(rows), bool)
        moved[: len(known)] = abs(old.vectors[known] - layer.vectors[: len(known)]).max(1) > 1e-6
        arrived = moved.copy()
        markets = [one.take(known)[c.MARKET].to_numpy() for one in (old, listings)]
        arrived[: len(known)] |= (markets[0] != markets[1]) | ~old.active[known]
        # The simple score's tables know nothing of the changes, so its queries search instead.
        return replace(
            self,
            listings=listings,
            scorer=replace(self.scorer, vectors=listings.vectors, prior=prior),
            profiles=profiles,
            simple_tables={},
            changes=ListingEdits(rows, rows[arrived]),
            unindexed=np.union1d(self.unindexed, rows[moved]),
            base=self,
        )

    def search(self) -> Search:
        vectors, prior = self.listings.vectors, self.scorer.prior
        return Search(vectors, prior, self.index, self.scan_limit, self.unindexed)

    def feature_source(self, width: int, search: Search) -> FeatureSource:
        assert self.covisits
        if search.index and self.candidate_search_k:
            index = copy.copy(search.index)
            index.search_k = self.candidate_search_k
            search = replace(search, index=index)
        candidates = Candidates(self.listings, search, self.covisits, self.profiles["stats"], width)
        return FeatureSource(
            candidates, self.profiles, self.content.encoders if self.content else {}
        )

    @cached_property
    def cold_start(self) -> ColdStart:
        if self.base:
            return self.base.cold_start
        return ColdStart(Nearby(self.listings), self.content, self.content_vectors)

    def retriever(self) -> Retriever:
        search, reranker = self.search(), None
        if self.ranker:
            source = self.feature_source(self.ranker.candidates, search)
            reranker = Reranker(source, self.ranker, self.ranked_table, self.changes)
        cold_start, tables = self.cold_start, self.simple_tables
        return Retriever(self.listings, self.scorer, search, cold_start, reranker, tables)


def read_summary(folder: Path) -> RetrievalSummary:
    return RetrievalSummary.model_validate_json((folder / SUMMARY_FILE).read_bytes())


def open_index(folder: Path, summary: RetrievalSummary, dim: int) -> Index | None:
    """Open a version's index, importing only the library that it uses."""
    if summary.engine == "faiss":
        from listing2vec.retrieval.inverted_lists import InvertedLists

        return InvertedLists(folder, summary.search_k)
    if summary.engine == "annoy":
        from listing2vec.retrieval.annoy_index import AnnoyTrees

        return AnnoyTrees(folder, dim, summary.search_k)
    return None


def _save_profiles(folder: Path, profiles: Mapping[str, Rows]) -> None:
    """Save all but the vectors, in numbered files, as an attribute's name may not suit one."""
    names = [name for name in profiles if name != "vectors"]
    (folder / _PROFILES_FILE).write_text(json.dumps(names), encoding="utf-8")
    for n, name in enumerate(names):
        np.save(folder / f"profile_{n}.npy", profiles[name][:])


def _open_profiles(folder: Path) -> dict[str, Rows]:
    names = json.loads((folder / _PROFILES_FILE).read_bytes())
    return {name: mapped(folder / f"profile_{n}.npy") for n, name in enumerate(names)}
