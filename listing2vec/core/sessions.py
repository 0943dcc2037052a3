"""Browsing sessions as flat arrays, in memory or mapped from a folder."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Ragged, mapped

IDS_FILE = "listing_ids.json"
LONGEST_SESSION = 10_000
"""A session whose bounds the user gives is still split after this many clicks."""
RECENT_SESSIONS = 100_000
"""At most this many of the latest sessions can be held out, so only they keep search results."""


@dataclass(frozen=True)
class Sessions:
    """Sessions in order of their last event, or of their lines where there are no times.

    `clicks`, `bookings` and `shown` hold rows, which index `listing_ids`. Every clicked or booked
    listing has a row, since `min_count` applies only in training.
    """

    listing_ids: list[str]
    clicks: Ragged
    bookings: Ragged
    shown: Ragged | None = None
    """The search results seen during each recent booked session. Other sessions have none."""
    starts: NDArray[np.int64] | None = None
    """The time of each session's first event, in microseconds since 1970 UTC."""
    visitors: NDArray[np.int64] | None = None
    """A stable hash of each session's visitor. Without it, each session is its own visitor."""
    ends: NDArray[np.int64] | None = None
    """The time of each session's last event."""
    booked_later: NDArray[np.int64] | None = None
    """For each of `bookings.values`, the end of the later session that made the booking, or -1."""

    @classmethod
    def open(cls, folder: Path) -> Self:
        timed = ("starts", "visitors", "ends", "booked_later")
        files = {name: folder / f"{name}.npy" for name in timed}
        return cls(
            listing_ids=json.loads((folder / IDS_FILE).read_bytes()),
            clicks=Ragged.open(folder, "clicks"),
            bookings=Ragged.open(folder, "bookings"),
            shown=Ragged.open(folder, "shown") if (folder / "shown.npy").exists() else None,
            **{name: mapped(file) for name, file in files.items() if file.exists()},
        )

    def __len__(self) -> int:
        return len(self.clicks)

    def between(self, start: int, stop: int) -> Self:
        """Return the sessions from `start` up to `stop`, with the same rows and without copying."""
        return replace(
            self,
            clicks=self.clicks.between(start, stop),
            bookings=self.bookings.between(start, stop),
            shown=None if self.shown is None else self.shown.between(start, stop),
            starts=None if self.starts is None else self.starts[start:stop],
            visitors=None if self.visitors is None else self.visitors[start:stop],
            ends=None if self.ends is None else self.ends[start:stop],
        )

    def before(self, stop: int) -> Self:
        """Return the first `stop` sessions as they were when the last of them ended.

        Bookings that came later are left out, so training on these has seen nothing of the rest.
        """
        first = self.between(0, stop)
        if first.ends is None or not 0 < stop < len(self):
            return first
        return first.known_at(first.ends[-1])

    def known_at(self, time: int) -> Self:
        """Return the sessions without the bookings of later sessions that had not ended by then."""
        if self.booked_later is None:
            return self
        offsets = self.bookings.offsets
        booked_later = self.booked_later[offsets[0] : offsets[-1]]
        known = booked_later < time
        known_before = np.append(0, np.cumsum(known))
        bookings = Ragged(self.bookings.flat[known], known_before[offsets - offsets[0]])
        return replace(self, bookings=bookings, booked_later=booked_later[known])

    def counts(self, rows: int | None = None) -> NDArray[np.int64]:
        """Return each row's number of clicks plus bookings. Without ids, say how many `rows`."""
        rows = rows or len(self.listing_ids)
        return self.clicks.counts(rows) + self.bookings.counts(rows)
