"""What guests' events say of them at a moment. All times are microseconds since 1970."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints, Rows

HISTORY: int
OUTCOME_WINDOW: int
BUCKET_BITS: int

def booking_means(moments: object, bookings: object, booked: Ints, measures: Floats, /) -> Floats:
    """Return a column for each moment: its guest's number of earlier bookings, and their means.

    Each of these is NaN where there is nothing to count.

    Args:
        moments: A `features.histories.Moments`.
        bookings: A `features.histories.Bookings`.
        booked: The version's row of each booking's listing. With -1, its measures do not count.
        measures: A row for each booking, with NaN for what is unknown.
    """

def finest_types(keys: Ints, buckets: Sequence[Ints], /) -> Ints:
    """Return each example's finest type in the `features.buckets.TypeTree` with these keys."""

class Histories:
    vectors_summed: int
    """How many vectors `cosines` has added to a centroid or taken from one."""
    def __init__(self, events: object, /) -> None:
        """`events` is a `features.activity.EventArrays`."""
    def showings(self) -> tuple[Ints, Ints, Ints, Ints, Ints]:
        """Return the arrays of a `features.showings.Showings`, in the order of its fields."""
    def cosines(
        self,
        moments: object,
        offsets: Ints,
        candidates: Ints,
        rows: Ints,
        vectors: Rows,
        markets: Ints,
        known_by: int,
        /,
    ) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
        """Return the first seven features of each candidate, and the causes of their nulls.

        Args:
            moments: A `features.histories.Moments`.
            offsets: Where each moment's candidates start, from zero, and then where they end.
            candidates: Their rows in the version, or -1.
            rows: The version's row, or -1, for each listing that the events number.
            vectors: The version's unit vectors.
            markets: The code of each row's market.
            known_by: A fact that is dated later is taken to be known at this time.
        """
