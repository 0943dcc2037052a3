"""Measure cold start by hiding trained listings and asking for their neighbours."""

import numpy as np

from listing2vec.core.quality import ColdStartScore
from listing2vec.evaluation.metrics import Answers, estimate
from listing2vec.evaluation.next_click import Trial
from listing2vec.retrieval.cold_start import infer
from listing2vec.retrieval.exact import Found, Queries
from listing2vec.retrieval.filters import Eligible
from listing2vec.retrieval.retriever import Retriever

_HIDDEN_SHARE = 0.2


def cold_start_score(similar: Trial, model: Retriever, k: int) -> ColdStartScore | None:
    """Repeat the same-market `similar` cases of a fifth of the listings, from attributes alone."""
    listings = model.listings
    hidden = np.random.default_rng(0).random(len(listings)) < _HIDDEN_SHARE
    chosen = similar.cases.histories.lengths > 0
    chosen[chosen] = hidden[similar.cases.histories.flat]
    trained = similar.candidate.trained_rows
    donors = trained[~hidden[trained]]
    if not chosen.any() or not len(donors):
        return None
    cases = similar.cases.where(chosen)
    rows = cases.histories.flat
    vectors = infer(listings.table.take(rows), listings.table, model.vectors, donors).vectors
    found = Found.nothing(len(rows), k + 1)
    for market, batch in model.batches(rows, same_market=True):
        queries = Queries.barring(vectors[batch], rows[batch])
        found.put(batch, model.search(queries, Eligible(listings, market), k + 1))
    return ColdStartScore(
        cases=len(cases),
        hr=estimate(Answers.within(found, cases.targets, k).hr, cases.visitors),
        trained_hr=estimate(similar.answers["model"].hr[chosen], cases.visitors),
        popularity_hr=estimate(similar.answers["popularity"].hr[chosen], cases.visitors),
    )
