"""A model trained without the held-out sessions, and the baselines built from the same part."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Self

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.catalogue import aligned, rows_among
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.quality import Ranker
from listing2vec.core.sessions import Sessions
from listing2vec.retrieval.blend import Blend
from listing2vec.retrieval.build import unit_vectors
from listing2vec.retrieval.listings import Listings, market_order
from listing2vec.retrieval.retriever import Retriever
from listing2vec.retrieval.score import Scorer
from listing2vec.retrieval.signals import Signals

BASELINES: Final[dict[Ranker, Blend]] = {
    "covisits": Blend(cosine=0, link={"share": 1}, listing={"popularity": 1e-6}),
    "popularity": Blend(cosine=0, listing={"popularity": 1}),
}


@dataclass(frozen=True)
class Candidate:
    """It knows only the listings that it was trained on, so no vocabulary leaks into it."""

    listings: Listings
    signals: Signals
    rows: Ints
    """Its row for each of the sessions' rows, or -1."""
    training_counts: Ints
    """Clicks and bookings of each of the sessions' rows, before the held-out period."""
    _smoothed: dict[float, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls, trained: Embeddings, training: Sessions, catalogue: pa.Table, work: Path | None = None
    ) -> Self:
        table = aligned(catalogue, trained.listing_ids)
        order = market_order(table)
        listings = Listings(table.take(order), unit_vectors(trained)[order])
        rows = rows_among(training.listing_ids, listings.table[c.LISTING_ID])
        signals = Signals.count(training, rows, len(listings), work)
        return cls(listings, signals, rows, training.counts())

    def vectors(self, smoothing: float) -> Floats:
        if smoothing not in self._smoothed:
            self._smoothed.clear()
            self._smoothed[smoothing] = self.signals.smoothed(self.listings.vectors, smoothing)
        return self._smoothed[smoothing]

    def retriever(self, blend: Blend) -> Retriever:
        # Where cosine has no weight, one dimension does as well as all, and is quicker.
        flat = np.zeros((len(self.listings), 1), np.float32)
        vectors = self.vectors(blend.smoothing) if blend.cosine else flat
        return Retriever(self.listings, Scorer.of(vectors, self.signals, blend))
