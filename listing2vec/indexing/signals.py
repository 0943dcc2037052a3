"""What the log says of listings besides their vectors: their activity and their co-visits."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from listing2vec.core.arrays import Floats, Ints, Ragged, unit
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.sessions import Sessions
from listing2vec.indexing.counting import HALF_LIVES, SUMS, RowSums, counts_by_row
from listing2vec.ranking.features import ACTIVITY
from listing2vec.ranking.reranker import blocks
from listing2vec.retrieval.covisits import Covisits, entries_of

_PRIOR_CLICKS = 5
"""A listing's rates start from the log's average, which counts as this many clicks."""
_SMOOTHED_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class Signals:
    """The counts of a log, with a row for each listing."""

    clicks: Ints
    """The number of clicks and bookings together."""
    activity: Floats
    """It has a column for each of `ACTIVITY`."""
    covisits: Covisits

    @classmethod
    def count(cls, sessions: Sessions, rows: Ints, size: int, saved: Path | None = None) -> Self:
        """Count the signals of `size` rows. `rows` maps the sessions' rows to them, or to -1.

        If `save_signals` left the counts of these sessions and rows at `saved`, those are used.
        """
        if saved and saved.exists():
            with np.load(saved) as file:
                same_sizes = file["sessions"] == len(sessions) and len(file["clicks"]) == size
                if same_sizes and np.array_equal(file["rows"], rows):
                    return cls._of(file["clicks"], RowSums(*map(file.get, RowSums._fields)))
        ages = ages_of(np.arange(len(sessions)), len(sessions))
        sums = RowSums.of(sessions.clicks, ages, rows, size, range(size))
        return cls._of(counts_by_row(sessions.counts(), rows, size), sums)

    @classmethod
    def _of(cls, clicks: Ints, counted: RowSums) -> Self:
        sums = dict(zip(SUMS, np.ascontiguousarray(counted.activity.T), strict=True))
        features = {name: np.log1p(sums[name]) for name in HALF_LIVES}
        features["popularity"] = np.log1p(clicks)
        for name in ("ending", "returning"):
            usual = sums[name].sum() / max(1, clicks.sum())
            features[name] = (sums[name] + _PRIOR_CLICKS * usual) / (clicks + _PRIOR_CLICKS)
        activity = np.column_stack([features[name] for name in ACTIVITY]).astype(np.float32)
        others = Ragged.of(counted.others, counted.lengths)
        return cls(clicks, activity, Covisits(others, counted.roots, counted.totals))

    def take(self, rows: Ints) -> "Signals":
        """Return signals in which row `n` has the counts of row `rows[n]`."""
        others, roots, totals = self.covisits.others, self.covisits.roots, self.covisits.totals
        entries = entries_of(others, rows)[1]
        others = Ragged.of(others.values[entries], others.lengths[rows])
        covisits = Covisits(others, roots[entries], totals[rows])
        return Signals(self.clicks[rows], self.activity[rows], covisits)

    @cached_property
    def shares(self) -> csr_array:
        """The weight of each co-visit, as a share of its row's total."""
        others, totals = self.covisits.others, self.covisits.totals[:, 0]
        shares = np.square(self.covisits.roots[:, 0], dtype=np.float32)
        shares /= np.repeat(totals, others.lengths)
        # With 64-bit offsets, SciPy would copy the values to 64 bits too.
        offsets = others.offsets.astype(np.int32) if len(shares) < 2**31 else others.offsets
        return csr_array((shares, others.values, offsets), (len(totals), len(totals)))

    def smoothed(self, vectors: Floats, strength: float) -> Floats:
        """Move each unit vector towards the weighted mean of those that it is co-visited with."""
        if strength == 0:
            return vectors.copy()
        shares, smoothed = self.shares, np.empty_like(vectors)

        def smooth(rows: slice) -> None:
            unit(shares[rows] @ vectors * strength + vectors[rows], out=smoothed[rows])

        list(in_threads(smooth, blocks(len(vectors), _SMOOTHED_AT_ONCE), usable_cpus()))
        return smoothed


def save_signals(path: Path, sessions: int, rows: Ints, clicks: Ints, sums: RowSums) -> None:
    """Save what a cluster counted over so many sessions, for `Signals.count` to use."""
    np.savez(path, sessions=sessions, rows=rows, clicks=clicks, **sums._asdict())


def ages_of(positions: Ints, sessions: int) -> Floats:
    """Return the age of the sessions at these positions: 1 for the first of all, 0 for the last."""
    return (1 - positions / max(1, sessions - 1)).astype(np.float32)
