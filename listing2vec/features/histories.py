"""What is known of guests at given moments. `native/histories.cpp` has the rules against leaks."""

from typing import NamedTuple, Self

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.arrays import Ints
from listing2vec.features.activity import KINDS, Activity, EventArrays, first_equal
from listing2vec.native import histories as native

HISTORY = native.HISTORY
"""A feature looks back this many microseconds."""
OUTCOME_WINDOW = native.OUTCOME_WINDOW
"""An event answers a showing of its listing for this many microseconds."""
_FOR_EVER = np.iinfo(np.int64).max


class Bookings(NamedTuple):
    """Guests' bookings, in order of guest and time. They make a guest's type and never expire."""

    guests: Ints
    listings: Ints
    times: Ints


class Histories(NamedTuple):
    """What some guests have done."""

    compiled: native.Histories
    all_bookings: Bookings
    known_by: int = _FOR_EVER
    """An event that is dated later is taken to be known at this time."""

    @classmethod
    def of(cls, events: EventArrays) -> Self:
        return cls(native.Histories(events), all_bookings(events))

    def known_before(self, now: int) -> Self:
        """Return the same histories, all known before `now`, even if a fast clock stamped them."""
        bookings = self.all_bookings._replace(times=np.minimum(self.all_bookings.times, now - 1))
        return type(self)(self.compiled, bookings, now - 1)


def all_bookings(events: Activity | EventArrays) -> Bookings:
    """Return the bookings among some events. Those of one listing at one time count once."""
    rows = np.flatnonzero(events.kinds == KINDS.index(c.BOOK))
    columns = events.guests, events.listings, events.times
    if len(rows) > 1:
        rows = rows[np.unique(first_equal(*(column[rows] for column in columns)))]
    return Bookings(*(column[rows] for column in columns))


class Moments(NamedTuple):
    """The times at which guests' features are wanted, in order of guest and time."""

    guests: Ints
    times: Ints
