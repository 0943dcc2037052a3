"""A t-SNE map of a sample of listings, kept in the version for the explorer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from listing2vec.core.arrays import Floats, Ints
from listing2vec.retrieval.listings import Listings

_FILE = "tsne.npz"
_FEWEST_LISTINGS = 30
_MOST_LISTINGS = 1000
_ANCHORS = 3


def sample(rows: Ints, size: int) -> Ints:
    """At most `size` of the rows, in order, and the same ones each time."""
    chosen = np.random.default_rng(0).choice(len(rows), min(size, len(rows)), replace=False)
    return rows[np.sort(chosen)]


@dataclass(frozen=True)
class Projection:
    rows: Ints
    points: Floats

    @classmethod
    def fit(cls, listings: Listings) -> Self | None:
        """Map a sample of the trained listings, unless they are too few or all alike."""
        rows = sample(listings.trained_rows, _MOST_LISTINGS)
        vectors = listings.vectors[rows]
        if len(rows) < _FEWEST_LISTINGS or np.allclose(vectors, vectors[0], atol=1e-4):
            return None
        from sklearn.manifold import TSNE

        start = "pca" if vectors.shape[1] > 1 else "random"
        perplexity = min(20, len(rows) // 4)
        tsne = TSNE(perplexity=perplexity, init=start, max_iter=400, angle=0.8, random_state=0)
        # On a sample this small, OpenMP's threads cost ten times the work if a core is busy.
        with threadpool_limits(1):
            return cls(rows, tsne.fit_transform(vectors))

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        if not (folder / _FILE).exists():
            return None
        with np.load(folder / _FILE) as arrays:
            return cls(arrays["rows"], arrays["points"])

    def save(self, folder: Path) -> None:
        np.savez(folder / _FILE, rows=self.rows, points=self.points)

    def place(self, rows: Ints, vectors: Floats) -> Floats:
        """A point for any row: its own, or one among the sampled listings nearest to it."""
        distances = (1 - vectors[rows] @ vectors[self.rows].T).clip(min=1e-6)
        anchors = distances.argsort()[:, :_ANCHORS]
        weights = np.take_along_axis(distances, anchors, axis=1) ** -2
        weights /= weights.sum(axis=1, keepdims=True)
        return np.asarray(np.einsum("ra,rad->rd", weights, self.points[anchors]))
