"""What the log says of listings besides their vectors, and the score's terms made from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.sessions import Sessions
from listing2vec.retrieval.covisits import Covisits, count_covisits
from listing2vec.retrieval.exact import unit

LISTING_TERMS = ("popularity", "trend")
LINK_TERMS = ("share", "root_share", "strength", "forward", "reverse")
_RECENT_SHARE = 0.1


@dataclass(frozen=True)
class Signals:
    clicks: Ints
    recent_clicks: Ints
    """Those in the latest tenth of the sessions."""
    covisits: Covisits

    @classmethod
    def count(cls, sessions: Sessions, rows: Ints, size: int, work: Path | None = None) -> Self:
        """Signals of `size` rows; `rows` maps the sessions' rows to them, or to -1."""
        recent = sessions.between(int(len(sessions) * (1 - _RECENT_SHARE)), len(sessions))
        return cls(
            clicks_by_row(sessions, rows, size),
            clicks_by_row(recent, rows, size),
            count_covisits(sessions, rows, size, work),
        )

    def listing_terms(self) -> dict[str, Floats]:
        """A value for each row. All are zero for a listing that was never clicked."""
        return {
            "popularity": np.log1p(self.clicks, dtype=np.float32),
            "trend": np.log1p(self.recent_clicks, dtype=np.float32),
        }

    def link_terms(self, rows: Ints, entries: Ints) -> dict[str, Floats]:
        """A value for each of these co-visit entries, which belong to `rows`."""
        covisits = self.covisits
        weights, totals = covisits.weights[entries], covisits.totals[rows]
        shares = weights / totals
        return {
            "share": shares,
            "root_share": np.sqrt(shares),
            "strength": np.log1p(weights),
            "forward": np.sqrt(covisits.forward[entries] / totals),
            "reverse": np.sqrt(weights / covisits.totals[covisits.others.values[entries]]),
        }

    def smoothed(self, vectors: Floats, strength: float, device: str = "cpu") -> Floats:
        """Unit vectors, each moved towards the weighted mean of its co-visited ones."""
        if strength == 0:
            return vectors
        if device == "cpu":
            means = self.covisits.shares @ vectors
        else:
            from listing2vec.retrieval.gpu import weighted_sums

            means = weighted_sums(self.covisits.shares, vectors, device)
        means *= strength
        means += vectors
        return unit(means)


def clicks_by_row(sessions: Sessions, rows: Ints, size: int) -> Ints:
    """Clicks and bookings of `size` rows; `rows` maps the sessions' rows to them, or to -1."""
    return np.bincount(rows + 1, sessions.counts(), size + 1)[1:].astype(np.int64)
