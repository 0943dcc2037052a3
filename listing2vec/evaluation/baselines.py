"""What a model is compared with: cosine alone, co-visit counts, popularity, and content alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from listing2vec.content.regression import feature_matrix
from listing2vec.core.arrays import Ints
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.quality import RankerName
from listing2vec.indexing.assembly import simple_score
from listing2vec.indexing.signals import Signals
from listing2vec.querying.components import Components
from listing2vec.querying.retriever import Retriever
from listing2vec.ranking.features import ACTIVITY, STATS
from listing2vec.ranking.reranker import blocks
from listing2vec.retrieval.blend import Blend
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.exact import RankedLists, VectorQueries, largest
from listing2vec.retrieval.search import Search

COUNTING: dict[RankerName, Blend] = {
    "covisits": Blend(cosine=0, link={"share": 1}, listing={"popularity": 1e-6}),
    "popularity": Blend(cosine=0, listing={"popularity": 1}),
}
"""The baselines that use no vectors. They have many ties, which do not count against them."""
_QUERIES_AT_ONCE = 32
_MOST_THREADS = 4
"""Each thread holds its queries' scores for all listings."""
_TIE_BREAK = np.float32(1e-4)


def baselines(model: Components, signals: Signals) -> dict[RankerName, Retriever]:
    """Return each baseline by name. All of them rank the model's own listings."""
    retriever, size = model.retriever(), len(model.listings)
    rankers: dict[RankerName, Retriever] = {"cosine": retriever.by_cosine()}
    stats = np.pad(signals.activity, [(0, 0), (0, len(STATS) - len(ACTIVITY))])
    for name, blend in COUNTING.items():
        scorer = simple_score(model.listings, stats, signals, blend)
        scorer = replace(scorer, vectors=np.zeros((size, 1), np.float32))
        search = _SearchWithoutVectors(scorer.vectors, scorer.prior)
        rankers[name] = replace(retriever.scored_by(scorer), search=search)
    return rankers


@dataclass(frozen=True)
class _SearchWithoutVectors(Search):
    """Scores only the listings that can win: those with a bonus, or one of the highest priors."""

    def best(self, queries: VectorQueries, eligible: Eligible, k: int) -> RankedLists:
        rows = eligible.rows()
        barred = np.bincount(queries.owners[queries.bonuses == -np.inf]).max(initial=0)
        if len(rows) > k + barred:
            rows = rows[self.prior[rows].argpartition(-k - barred)[-k - barred :]]
        return self.scored(queries, np.broadcast_to(rows, (len(queries), len(rows))), eligible, k)


class ContentAlone:
    """Ranks by how alike the attributes are, each attribute counting equally, with no clicks."""

    def __init__(self, model: Components) -> None:
        assert model.content
        self._listings = model.listings
        self._features = feature_matrix(model.listings.table, model.content.encoders)

    def similar(self, rows: Ints, k: int, same_market: bool) -> RankedLists:
        """Return, for each row, the `k` other listings whose attributes are most like its own."""
        found = RankedLists.nothing(len(rows), k)
        markets = self._listings.markets[rows] if same_market else np.full(len(rows), -1)

        def batches() -> Iterator[tuple[Ints, Ints, csr_array]]:
            for market in np.unique(markets).tolist():
                queries = np.flatnonzero(markets == market)
                if len(others := Eligible(self._listings, market).rows()):
                    features = csr_array(self._features[others])
                    for block in blocks(len(queries), _QUERIES_AT_ONCE):
                        yield queries[block], others, features

        def answer(batch: tuple[Ints, Ints, csr_array]) -> None:
            queries, others, features = batch
            # Tiny random offsets break ties, since partitioning many equal scores is slow.
            offsets = np.random.default_rng(0).random(len(others), np.float32) * _TIE_BREAK
            products = features @ self._features[rows[queries]].T.toarray(order="C")
            scores = np.add(products.T, offsets, order="C")
            scores[others == rows[queries, None]] = -np.inf
            best = largest(scores, min(k, len(others)))
            lists = RankedLists(others[best], np.take_along_axis(scores, best, 1))
            found.put(queries, lists.best(k))

        list(in_threads(answer, batches(), min(usable_cpus(), _MOST_THREADS)))
        return found
