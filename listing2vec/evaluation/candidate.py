"""A model trained without the held-out sessions, and the baselines built from the same part."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, Self

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.catalogue import rows_among
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.quality import Ranker
from listing2vec.core.sessions import Sessions
from listing2vec.retrieval.blend import Blend
from listing2vec.retrieval.build import unit_vectors
from listing2vec.retrieval.cold_start import fill_cold_rows
from listing2vec.retrieval.listings import Listings, joined
from listing2vec.retrieval.retriever import Retriever
from listing2vec.retrieval.score import Scorer
from listing2vec.retrieval.signals import Signals

BASELINES: Final[dict[Ranker, Blend]] = {
    "covisits": Blend(cosine=0, link={"share": 1}, listing={"popularity": 1e-6}),
    "popularity": Blend(cosine=0, listing={"popularity": 1}),
}


@dataclass(frozen=True)
class Candidate:
    """Cold-start listings compete for its lists, as they do when served, but are never a query or
    a hit: a catalogue made from events would give away the held-out period's vocabulary."""

    listings: Listings
    signals: Signals
    trained_rows: Ints
    rows: Ints
    """Its trained row for each of the sessions' rows, or -1."""
    training_counts: Ints
    """Clicks and bookings of each of the sessions' rows, before the held-out period."""
    _smoothed: dict[float, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls, trained: Embeddings, training: Sessions, catalogue: pa.Table, work: Path | None = None
    ) -> Self:
        table = joined(catalogue, trained.listing_ids)
        own = rows_among(trained.listing_ids, table[c.LISTING_ID])
        vectors = np.zeros((len(table), trained.vectors.shape[1]), np.float32)
        vectors[own] = unit_vectors(trained)
        places = rows_among(training.listing_ids, trained.listing_ids)
        rows = np.where(places < 0, -1, own[places])
        signals = Signals.count(training, rows, len(table), work)
        return cls(Listings(table, vectors), signals, np.sort(own), rows, training.counts())

    def vectors(self, smoothing: float) -> Floats:
        if smoothing not in self._smoothed:
            self._smoothed.clear()
            vectors = self.signals.smoothed(self.listings.vectors, smoothing)
            fill_cold_rows(self.listings.table, vectors, self.trained_rows)
            self._smoothed[smoothing] = vectors
        return self._smoothed[smoothing]

    def retriever(self, blend: Blend) -> Retriever:
        # Where cosine has no weight, one dimension does as well as all, and is quicker.
        flat = np.zeros((len(self.listings), 1), np.float32)
        vectors = self.vectors(blend.smoothing) if blend.cosine else flat
        return Retriever(self.listings, Scorer.of(vectors, self.signals, blend))
