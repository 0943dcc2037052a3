"""The bookings and rejections that type embeddings learn from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Floats, Ints
from listing2vec.core.events import EventLog
from listing2vec.features.activity import Activity, changes
from listing2vec.features.guests import Users, by_guests
from listing2vec.features.histories import Moments, all_bookings
from listing2vec.features.type_space import Scheme
from listing2vec.logs.database import Database, parquet_scan
from listing2vec.retrieval.listings import Listings

_MOST_REQUESTS = 5_000_000
"""Past this many, a sample of the guests is used, so that memory does not grow with the log."""


def is_request(events: EventLog) -> str:
    """Return the SQL condition for the events that types are trained on."""
    count = sum(events.rows.events.get(kind, 0) for kind in (c.BOOK, c.REJECT))
    sampled = f"hash({c.VISITOR}) % {1 + count // _MOST_REQUESTS} = 0"
    return f"{c.EVENT} IN ('{c.BOOK}', '{c.REJECT}') AND {sampled}"


class Requests(NamedTuple):
    """Bookings and rejections, in order of guest and time."""

    first: Bools
    """Whether each request is its guest's first."""
    booked: Bools
    rows: Ints
    user_buckets: Ints
    """The guest's attributes just before each request, with a column for each attribute."""


@dataclass(frozen=True)
class RequestReader:
    listings: Listings
    described: Bools
    """Which listings have attributes. Requests for others are left out."""
    scheme: Scheme
    measures: Floats
    users: Users

    def read(self, database: Database, events: EventLog) -> Requests:
        # Result lists are most of a log's bytes, and types do not need them.
        query = f"""
            SELECT * REPLACE (NULL::VARCHAR[] AS {c.IMPRESSIONS})
            FROM {parquet_scan(events.folder)} WHERE {is_request(events)}
        """
        parts = map(self._of, by_guests(database, query))
        return Requests(*map(np.concatenate, zip(*parts, strict=True)))

    def _of(self, activity: Activity) -> Requests:
        scheme, bookings = self.scheme, all_bookings(activity)
        rows = activity.rows_in(self.listings.listing_ids)
        asked = rows[activity.listings]
        events = np.flatnonzero((asked >= 0) & self.described[asked])
        moments = Moments(activity.guests[events], activity.times[events])
        profiles = self.users.profiles(activity.table[c.USER_ID].take(events), moments.times)
        past = scheme.past(moments, bookings, rows, self.measures)
        profile = scheme.profile_buckets(profiles)
        buckets = np.column_stack(scheme.user_buckets(past, profile, len(events))).astype(np.int32)
        booked = np.isin(events, activity.events(c.BOOK))
        return Requests(changes(moments.guests), booked, asked[events], buckets)
