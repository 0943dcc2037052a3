"""Checks of the vectors as they were trained.

A version's lists cannot show that training failed, because smoothing and co-visits make even
random vectors rank well.
"""

import numpy as np

from listing2vec.core.arrays import Floats, Ints, unit
from listing2vec.core.catalogue import rows_among
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.profile import RawVectors, Share
from listing2vec.core.sessions import Sessions
from listing2vec.evaluation.metrics import estimate
from listing2vec.native import nearest
from listing2vec.retrieval.exact import RankedLists
from listing2vec.retrieval.listings import Listings

_SESSIONS = 5000
_K = 12
_QUERIES = 1000
_FEWEST_CLICKS = 10
_SEARCHED_LISTINGS = 50_000
"""Neighbours are sought among this many most clicked listings, whose vectors are most reliable."""


def examine(
    trained: Embeddings, trial: Embeddings | None, sessions: Sessions, listings: Listings
) -> RawVectors:
    """Measure whether the vectors order clicked pairs, are spread out, and agree with the trial's.

    `listings` are those of the version that was built from `trained`.
    """
    own = rows_among(trained.listing_ids, listings.listing_ids)
    chosen = np.random.default_rng(0).choice(len(sessions), min(_SESSIONS, len(sessions)), False)
    clicks = sessions.clicks.take(chosen)
    rows = rows_among(sessions.listing_ids, trained.listing_ids)[clicks.values]
    rows, owners = rows[rows >= 0], clicks.owners[rows >= 0]
    vectors = unit(trained.vectors[rows])
    # The mean is over clicks, since rarely seen listings lie close together even in a good model.
    centre = vectors.sum(axis=0) / max(1, len(vectors))

    moves = np.flatnonzero((owners[1:] == owners[:-1]) & (rows[1:] != rows[:-1]))
    others = _shuffled_within(listings.markets[own[rows]])[moves + 1]
    distinct = (rows[others] != rows[moves]) & (rows[others] != rows[moves + 1])
    moves, others = moves[distinct], others[distinct]
    lead = np.vecdot(vectors[moves], vectors[moves + 1] - vectors[others])
    still_near = trial and _still_near(trained, trial, listings.clicks[own])
    return RawVectors(
        pairs=len(moves),
        pair_order=estimate((np.sign(lead) + 1) / 2, owners[moves]) if len(moves) else None,
        mean_cosine=float(centre @ centre),
        still_near=still_near,
        compared_listings=still_near.of // _K if still_near else 0,
    )


def _shuffled_within(groups: Ints) -> Ints:
    """Return a random permutation of the positions that keeps each within its group."""
    positions = np.empty(len(groups), np.int64)
    keys = np.random.default_rng(0).random(len(groups))
    positions[groups.argsort(kind="stable")] = np.lexsort((keys, groups))
    return positions


def _still_near(trained: Embeddings, trial: Embeddings, clicks: Ints) -> Share:
    """Count the trial's nearest neighbours that are among the final vectors' nearest few dozen."""
    in_trial = rows_among(trained.listing_ids, trial.listing_ids)
    rows = (-clicks).argsort(kind="stable")
    rows = rows[in_trial[rows] >= 0][:_SEARCHED_LISTINGS]
    queries = np.flatnonzero(clicks[rows[:_QUERIES]] >= _FEWEST_CLICKS)
    if not len(queries):
        return Share(count=0, of=0)
    before = _nearest(trial.vectors[in_trial[rows]], queries, _K)
    now = _nearest(trained.vectors[rows], queries, int(np.clip(len(rows) // 50, _K, 100)))
    kept = (before[:, :, None] == now[:, None, :]).any(axis=2) & (before >= 0)
    return Share(count=kept.sum(), of=(before >= 0).sum())


def _nearest(vectors: Floats, rows: Ints, k: int) -> Ints:
    vectors = unit(vectors)
    found, scores = nearest.nearest_rows(vectors, np.arange(len(vectors)), vectors[rows], k + 1)
    return RankedLists(found, scores).best(k, found != rows[:, None]).rows
