"""Where each input row went."""

from listing2vec.core.record import Record


class RowCounts(Record):
    """Source rows: `read` equals `kept` plus the sum of `dropped`."""

    read: int
    kept: int
    dropped: dict[str, int] = {}
    """Rows by reason, worded for a person: "duplicate", "unmapped event 'remove_from_cart'"."""
    events: dict[str, int] = {}
    """Kept events by our type."""


class SessionCounts(Record):
    """What the session rules made of the kept events, before `min_count`."""

    sessions: int
    listings: int
    clicks: int
    bookings: int
    clicks_dropped: dict[str, int] = {}
    bookings_lost: dict[str, int] = {}


class Funnel(Record):
    """Rows to sessions. The counts after `min_count` are in the training summary."""

    rows: RowCounts
    sessions: SessionCounts
