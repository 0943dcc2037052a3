"""Where each input row went."""

from listing2vec.core import columns as c
from listing2vec.core.record import Record


class RowCounts(Record):
    """Source rows: `read` equals `kept` plus the sum of `dropped`."""

    read: int
    kept: int
    dropped: dict[str, int] = {}
    """Rows by reason, worded for a person: "duplicate", "unmapped event 'remove_from_cart'"."""
    events: dict[str, int] = {}
    """Kept events by our type. In a log they add up to `kept` plus `second_types`."""
    second_types: int = 0
    """Events beyond a row's first, where one value of theirs maps to several of our types."""

    @property
    def other_events(self) -> dict[str, int]:
        """The events that sessions do not use, and ranking features do."""
        return {kind: n for kind, n in self.events.items() if kind not in (c.CLICK, c.BOOK)}


class SessionCounts(Record):
    """What the session rules made of the kept events, before `min_count`.

    Every click is in `clicks` or `clicks_dropped`, and every booking in `bookings` or
    `bookings_lost`.
    """

    sessions: int
    listings: int
    clicks: int
    bookings: int
    late_bookings: int = 0
    """How often a booking was also given to an earlier session that had clicked its listing."""
    clicks_dropped: dict[str, int] = {}
    bookings_lost: dict[str, int] = {}


class Funnel(Record):
    """Rows to sessions. The counts after `min_count` are in the training summary."""

    rows: RowCounts
    sessions: SessionCounts
