"""The weights of the score, and what a version records of its retrieval files."""

from typing import Final

from listing2vec.core.record import Record


class Blend(Record):
    """How much each term adds to a score. The defaults rank by plain cosine."""

    smoothing: float = 0.0
    """How far each vector moves towards those of its co-visits."""
    cosine: float = 1.0
    listing: dict[str, float] = {}
    """Weights of the terms that describe a candidate alone, by their names in `signals`."""
    link: dict[str, float] = {}
    """Weights of the terms that describe a co-visited pair."""
    decay: float = 0.7
    """In a history, a click counts this much less than the next one."""
    repeat: dict[str, float] = {}
    """Weights of the terms that describe a listing already in the history."""


PLAIN_COSINE: Final = Blend()
UNTUNED: Final = Blend(
    smoothing=0.5,
    listing={"popularity": 0.03},
    link={"root_share": 0.7},
    repeat={"seen": 0.3, "recency": 0.3},
)
"""For logs too small to choose a blend on."""


class RetrievalSummary(Record):
    """How a version's retrieval files were built."""

    listings: int
    catalogued: int = 0
    """Trained listings that the catalogue describes."""
    sources: dict[str, int]
    """Listings by the rule that gave their vector."""
    blend: Blend
    scan_limit: int
    search_k: int
    recall: float
    """Annoy's measured recall@12 against exact search."""
