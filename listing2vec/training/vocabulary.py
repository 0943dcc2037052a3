"""Which listings are trained, and the row that each has in the tables."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Ints, Ragged
from listing2vec.core.errors import InputError
from listing2vec.core.sessions import Sessions

_SESSIONS_PER_BLOCK = 1 << 18


@dataclass(frozen=True)
class Vocabulary:
    """The listings that pass `min_count`, ordered by market and then by falling count.

    A market is thus a range of rows, which its negatives are drawn from. Listings whose market
    is unknown make up one market.
    """

    row_of: NDArray[np.int32]
    """The table row for each row of the sessions, or -1."""
    counts: NDArray[np.int64]
    market_offsets: NDArray[np.int64]
    sessions: int
    """Sessions that still hold two tokens."""
    clicks: int
    bookings: int

    @classmethod
    def of(cls, sessions: Sessions, markets: Ints | None, min_count: int) -> Self:
        rows = len(sessions.listing_ids)
        clicks, bookings = sessions.clicks.counts(rows), sessions.bookings.counts(rows)
        counts = clicks + bookings
        kept = counts >= min_count
        usable = _usable_sessions(sessions, kept)
        if not usable:
            raise InputError(_why_nothing_is_left(sessions, counts, min_count))

        markets = np.zeros(rows, np.int32) if markets is None else markets
        order = np.lexsort((-counts, markets))
        order = order[kept[order]]
        row_of = np.full(rows, -1, np.int32)
        row_of[order] = np.arange(len(order))
        borders = np.flatnonzero(np.diff(markets[order])) + 1
        return cls(
            row_of=row_of,
            counts=counts[order],
            market_offsets=np.concatenate(([0], borders, [len(order)])),
            sessions=usable,
            clicks=int(clicks[kept].sum()),
            bookings=int(bookings[kept].sum()),
        )

    def __len__(self) -> int:
        return len(self.counts)


def _usable_sessions(sessions: Sessions, kept: NDArray[np.bool_]) -> int:
    usable = 0
    for start in range(0, len(sessions), _SESSIONS_PER_BLOCK):
        block = sessions.between(start, start + _SESSIONS_PER_BLOCK)
        tokens = _kept_lengths(block.clicks, kept) + (_kept_lengths(block.bookings, kept) > 0)
        usable += int(np.count_nonzero(tokens >= 2))
    return usable


def _kept_lengths(lists: Ragged, kept: NDArray[np.bool_]) -> Ints:
    dropped = np.flatnonzero(~kept[lists.flat]) + lists.offsets[0]
    return lists.lengths - np.diff(np.searchsorted(dropped, lists.offsets))


def _why_nothing_is_left(sessions: Sessions, counts: Ints, min_count: int) -> str:
    if not _usable_sessions(sessions, counts > 0):
        return "Nothing to train on: no session has two listings. Give longer or more sessions."
    return (
        f"train.min_count = {min_count} leaves no session with two listings: the most frequent "
        f"listing has a count of {counts.max()}. Lower train.min_count, or give more data."
    )
