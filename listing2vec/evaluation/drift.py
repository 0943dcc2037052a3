"""How far two sets of vectors agree on neighbours. Their coordinates are never comparable."""

from collections.abc import Mapping, Sequence

import numpy as np

from listing2vec.core.arrays import Floats, Ints
from listing2vec.retrieval.exact import Queries, Scan
from listing2vec.retrieval.listings import Listings
from listing2vec.retrieval.retriever import Retriever

_K = 12
_SAMPLE = 1000
_FEWEST_CLICKS = 10


def sample_neighbours(listings: Listings) -> dict[str, list[str]]:
    """The nearest by cosine to each of the most clicked listings, whose vectors are the surest."""
    vectors, clicks = listings.vectors[:], listings.clicks
    rows = (-clicks).argsort(kind="stable")[:_SAMPLE]
    rows = rows[clicks[rows] >= _FEWEST_CLICKS]
    nearest = _nearest(vectors, rows, np.flatnonzero(clicks), _K)
    return dict(zip(listings.ids(rows), map(listings.ids, nearest), strict=True))


def share_still_near(sample: Mapping[str, Sequence[str]], listings: Listings) -> float:
    """The share of sampled neighbours that are still among a listing's nearest few dozen."""
    trained = listings.trained_rows
    known = [listing_id for listing_id in sample if listings.row(listing_id) is not None]
    depth = int(np.clip(len(trained) // 50, _K, 100))
    nearest = _nearest(listings.vectors[:], listings.known_rows(known), trained, depth)
    kept = sum(
        len(set(sample[listing_id]).intersection(listings.ids(rows)))
        for listing_id, rows in zip(known, nearest, strict=True)
    )
    return kept / max(1, sum(map(len, sample.values())))


def neighbours_kept(new: Retriever, old: Retriever) -> float | None:
    """The share of a sample of served answers that a new version gives too."""
    sample = np.random.default_rng(0).permutation(old.listings.trained_rows)[:_SAMPLE]
    shared = [one for one in old.listings.ids(sample) if new.listings.row(one) is not None]

    def answers(retriever: Retriever) -> set[tuple[str, str]]:
        found = retriever.for_rows(retriever.listings.known_rows(shared), _K, same_market=True)
        lists = (retriever.listings.ids(rows[rows >= 0]) for rows in found.rows)
        return {(one, other) for one, ids in zip(shared, lists, strict=True) for other in ids}

    before = answers(old)
    return len(before & answers(new)) / len(before) if before else None


def _nearest(vectors: Floats, rows: Ints, among: Ints, k: int) -> list[Ints]:
    queries = Queries.barring(vectors[rows], rows)
    found = Scan(vectors, np.zeros(len(vectors), np.float32), among).best(queries, k)
    return [line[line >= 0] for line in found.rows]
