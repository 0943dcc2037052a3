"""The paper's measure: how high earlier clicks rank the listing that was booked in the end."""

from collections.abc import Mapping

import numpy as np

from listing2vec.core.arrays import Ragged
from listing2vec.core.quality import BookedRank, Ranker
from listing2vec.evaluation.candidate import BASELINES, Candidate
from listing2vec.evaluation.holdout import HeldOut
from listing2vec.retrieval.exact import Scan
from listing2vec.retrieval.retriever import Retriever

_CLICKS_BACK = 17


def booked_ranks(
    candidate: Candidate, held: HeldOut, rankers: Mapping[Ranker, Retriever], most: int
) -> list[BookedRank]:
    """Candidates are a session's logged search results, or in a log with none, the market."""
    sessions, rows, listings = held.sessions, candidate.rows, candidate.listings
    usable = held.chosen & (sessions.bookings.lengths > 0)
    shown = sessions.shown if sessions.shown and sessions.shown.lengths[usable].any() else None
    if shown:
        usable &= shown.lengths > 0
    sums = {name: np.zeros(_CLICKS_BACK) for name in rankers}
    cases = np.zeros(_CLICKS_BACK, np.int64)
    for session in np.flatnonzero(usable)[-most:]:
        booked = rows[sessions.bookings[session][0]]
        clicks = rows[sessions.clicks[session][::-1][:_CLICKS_BACK]]
        back = np.flatnonzero((clicks >= 0) & (clicks != booked))
        if booked < 0 or not len(back):
            continue
        if shown:
            pool = np.union1d(rows[shown[session]], [booked])
            pool = pool[pool >= 0]
        else:
            span = listings.market_span(listings.markets[booked])
            pool = np.arange(span.start, span.stop)
        cases[back] += 1
        for name, ranker in rankers.items():
            queries = ranker.scorer.for_histories(Ragged.singles(clicks[back]))
            scores = Scan(ranker.vectors, ranker.scorer.prior, pool).scores(queries)
            own = scores[:, [pool.searchsorted(booked)]]
            ties = (scores == own).sum(axis=1) - 1
            sums[name][back] += 1 + (scores > own).sum(axis=1) + ties / (1 + (name in BASELINES))
    seen = np.flatnonzero(cases)[::-1]
    return [
        BookedRank(
            ranker=name,
            candidates="search" if shown else "market",
            clicks_left=(seen + 1).tolist(),
            mean_rank=(sums[name][seen] / cases[seen]).tolist(),
            cases=cases[seen].tolist(),
        )
        for name in rankers
        if len(seen)
    ]
