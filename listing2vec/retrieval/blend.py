"""The weights of the score."""

from listing2vec.core.record import Record


class Blend(Record):
    smoothing: float = 0.0


class RetrievalSummary(Record):
    """How a version's retrieval files were built."""

    listings: int
    sources: dict[str, int]
    """Listings by the rule that gave their vector."""
    blend: Blend
    search_k: int
    recall: float
    """Annoy's measured recall@12 against exact search."""
