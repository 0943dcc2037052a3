"""Counting activity and co-visits, a range of rows at a time so that memory stays bounded."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Final, NamedTuple, Self

import numpy as np

from listing2vec.core.arrays import Floats, Ints, Ragged
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.progress import progress
from listing2vec.native import counting as native
from listing2vec.retrieval.covisits import KEPT, REACH

HALF_LIVES: Final = {"spike": 0.004, "trend": 0.03, "season": 0.15}
"""Half-lives are shares of all sessions, so that a log needs no timestamps.

In a month's log they are about 3 hours, a day and 4 days. Recent co-visits fade by the last.
"""
SUMS: Final = (*HALF_LIVES, "ending", "returning")
_CLICKS_AT_ONCE = 1 << 22
_MOST_PASSES = 64
"""Each range of rows costs a pass over the log, so a very large log gets larger ranges."""
_MOST_THREADS = 8
"""Each thread has an array as long as the catalogue."""


class RowSums(NamedTuple):
    """What the clicks add up to for a span of rows. Spans can be counted apart, and joined."""

    activity: Floats
    """It has a column for each of `SUMS`. The other fields are the arrays of `Covisits`."""
    lengths: Ints
    others: Ints
    roots: Floats
    totals: Floats

    @classmethod
    def of(cls, clicks: Ragged, ages: Floats, rows: Ints, size: int, wanted: range) -> "RowSums":
        """Count the `wanted` of `size` rows. `rows` maps the sessions' rows to those, or to -1.

        Only the clicks within `REACH` of one on a wanted row need be given.
        """
        counts = counts_by_row(clicks.counts(len(rows)), rows, size)
        threads, own = min(usable_cpus(), _MOST_THREADS), counts[wanted.start : wanted.stop]
        parts = int(np.clip(own.sum() // _CLICKS_AT_ONCE, threads, _MOST_PASSES))
        rules = list(HALF_LIVES.values()), REACH, KEPT

        def count(span: range) -> RowSums:
            some = counts[span.start : span.stop]
            return cls(*native.sum_rows(clicks, ages, rows, size, span.start, some, *rules))

        with progress("Co-visits"):
            spans = spans_of_rows(own, parts, wanted.start)
            return RowSums.joined(list(in_threads(count, spans, threads)))

    @classmethod
    def joined(cls, spans: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*spans, strict=True)))


def counts_by_row(counts: Ints, rows: Ints, size: int) -> Ints:
    """Move the counts of the sessions' rows to `size` rows. `rows` maps them there, or to -1."""
    return np.bincount(rows + 1, counts, size + 1)[1:].astype(np.int64)


def spans_of_rows(counts: Ints, parts: int, first: int = 0) -> list[range]:
    """Cut the rows from `first` into up to so many spans, each with about as much of `counts`."""
    cuts = np.cumsum(counts).searchsorted(np.arange(1, parts) * counts.sum() / parts)
    borders = first + np.unique([0, *cuts, len(counts)])
    return [range(*pair) for pair in pairwise(borders.tolist())]
