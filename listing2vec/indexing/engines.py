"""Building the index of a large catalogue, and choosing how widely it searches by its recall."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.errors import Listing2VecError
from listing2vec.core.settings.quality import RetrievalSettings
from listing2vec.native import nearest
from listing2vec.querying.components import Components
from listing2vec.retrieval.annoy_index import AnnoyTrees
from listing2vec.retrieval.blend import Engine
from listing2vec.retrieval.search import Index

_RECALL_AT = 12
_SAMPLE = 400
_FEWEST_FOR_AN_INDEX = 10_000
"""Below this, building an index takes longer than all the scans that it would save."""
_MOST_FOR_ALL_TREES = 1_000_000


def choose_engine(settings: RetrievalSettings, listings: int) -> Engine:
    """Resolve `auto`. FAISS's index reached a given recall sooner than Annoy's in every test."""
    if settings.engine != "auto":
        return settings.engine
    return "faiss" if listings > min(settings.scan_limit, _FEWEST_FOR_AN_INDEX) else "exact"


def build_index(
    engine: Engine, folder: Path, vectors: Floats, settings: RetrievalSettings, threads: int
) -> Index | None:
    """Build the engine's index in `folder`. It starts with its narrowest search."""
    if engine == "exact":
        return None
    if engine == "annoy":
        return build_annoy(folder, vectors, settings, threads)
    from listing2vec.retrieval.inverted_lists import InvertedLists

    return InvertedLists.build(folder, vectors, threads)


def build_annoy(
    folder: Path, vectors: Floats, settings: RetrievalSettings, threads: int
) -> AnnoyTrees:
    spare = settings.engine != "annoy" and len(vectors) > _MOST_FOR_ALL_TREES
    return AnnoyTrees.build(folder, vectors, settings.trees or (4 if spare else 16), threads)


@dataclass(frozen=True)
class RecallProbe:
    """A sample of queries with their exact answers, for measuring an index's recall@12.

    A query is a listing's own vector, and finding that listing does not count. Finding any listing
    as close as the twelfth nearest does, so equal vectors do not lower the recall.
    """

    vectors: Floats
    rows: Ints
    k: int
    floors: Floats
    """The cosine that a listing needs to count as a neighbour of each query."""

    @classmethod
    def of(cls, vectors: Floats, queries: Ints | None = None) -> Self:
        """Take a sample of the rows in `queries`, or of all rows."""
        k, every_row = min(_RECALL_AT, len(vectors) - 1), np.arange(len(vectors))
        rows = _sample(every_row if queries is None else queries)
        cosines = _in_parts(
            lambda some: nearest.nearest_rows(vectors, every_row, some, k + 1)[1], vectors[rows]
        )
        return cls(vectors, rows, k, cosines[:, k:] - 1e-6)

    def recalls(self, index: Index) -> Floats:
        """Return the recall of each query."""
        if self.k == 0:
            return np.ones(len(self.rows))
        queries = self.vectors[self.rows]
        found = _in_parts(lambda some: index.nearest(some, self.k + 1).rows, queries)
        close = np.matvec(self.vectors[found], queries) >= self.floors
        hits = (close & (found >= 0) & (found != self.rows[:, None])).sum(axis=1)
        return np.asarray(hits.clip(max=self.k) / self.k)


def calibrate(
    index: Index, probe: RecallProbe, target: float, most_cost: float = math.inf
) -> float:
    """Widen the index's search until its recall reaches `target`, or its cost `most_cost`.

    Returns the recall.
    """
    while True:
        recalls = probe.recalls(index)
        if _reaches(recalls, target) or index.cost >= most_cost:
            return float(recalls.mean())
        if index.search_k >= index.max_search_k:
            raise Listing2VecError(
                f"The index finds only {recalls.mean():.0%} of the nearest listings, however long "
                "it searches, so this build of its library is faulty. Reinstall annoy from source, "
                "with ANNOY_COMPILER_ARGS set to leave out -ffast-math and -march=native, or "
                "choose another retrieval.engine."
            )
        index.search_k = _raised(index.search_k, index, recalls.mean(), target)


def calibrate_served(components: Components, target: float) -> tuple[Components, float]:
    """Widen the search until whole answers have the `target` recall against exact search.

    Returns the components and the recall, which is the lower of those within and across markets.
    With a ranker, it is the search for candidates that is widened, from the narrowest. Co-visits
    find most of what the ranker puts first, so that search can be far narrower than one by cosine.
    """
    index = components.index
    if index is None:
        return components, 1.0
    rows = _sample(np.flatnonzero(~components.listings.dormant))
    scopes = (False, True) if components.listings.markets.max() >= 0 else (False,)
    exact = replace(components, index=None).retriever()
    floors = [exact.for_rows(rows, _RECALL_AT, scope).scores[:, -1:] - 1e-4 for scope in scopes]
    search_k = 1 if components.ranker else index.search_k
    while True:
        index.search_k = max(index.search_k, search_k)
        components = replace(components, candidate_search_k=search_k)
        retriever = components.retriever()
        recalls = [
            (retriever.for_rows(rows, _RECALL_AT, scope).scores >= floor).mean(axis=1)
            for scope, floor in zip(scopes, floors, strict=True)
        ]
        lowest = min(recalls, key=np.mean)
        if _reaches(lowest, target) or search_k >= index.max_search_k:
            return components, float(lowest.mean())
        search_k = _raised(search_k, index, lowest.mean(), target)


def _in_parts(search: Callable[[Floats], NDArray[Any]], queries: Floats) -> NDArray[Any]:
    """Search for a part of the queries on each core."""
    threads = min(usable_cpus(), len(queries))
    return np.concatenate(list(in_threads(search, np.array_split(queries, threads), threads)))


def _sample(rows: Ints) -> Ints:
    return np.sort(np.random.default_rng(0).choice(rows, min(len(rows), _SAMPLE), replace=False))


def _reaches(recalls: Floats, target: float) -> bool:
    """Require one standard error to spare, so that other queries reach the target too."""
    return bool(recalls.mean() - recalls.std() / np.sqrt(len(recalls)) >= target)


def _raised(search_k: int, index: Index, recall: float, target: float) -> int:
    """Return the next width to try: much larger while the target is far, and slightly near it."""
    return min(index.max_search_k, math.ceil(search_k * (2 if recall < target - 0.03 else 1.4)))
