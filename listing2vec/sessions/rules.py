"""The session rules, over batches of clicks and bookings that an engine has put in order.

Spark sends this module to its executors by value, so it imports nothing from this package.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.util import hash_array

ORDER = ("visitor_key", "time")
"""How an engine orders the steps. Two integers sort much faster than the full order.

The key is a 64-bit hash. Two visitors who shared one could break up each other's simultaneous
sessions, but would never be merged, since sessions are cut on the visitor itself.
"""
_TIE_BREAKERS = ("sequence", "booking", "arrival")

KEPT, ONE_LISTING, BOT = range(3)

SESSION_SCHEMA = pa.schema(
    [
        ("visitor", pa.string()),
        # A user and an anonymous session that happen to have the same id are two visitors.
        ("anonymous", pa.bool_()),
        ("visitor_hash", pa.int64()),
        ("opened", pa.int64()),
        ("closed", pa.int64()),
        # Those of its first step: they order sessions whose times are equal.
        ("sequence", pa.int64()),
        ("arrival", pa.int64()),
        ("outcome", pa.int8()),
        ("short_clicks", pa.int64()),
        ("repeated_clicks", pa.int64()),
        ("click_count", pa.int64()),
        ("booking_count", pa.int64()),
        # Listing codes; empty unless the session is kept.
        ("clicks", pa.list_(pa.int32())),
        ("bookings", pa.list_(pa.int32())),
    ]
)


@dataclass(frozen=True)
class Rules:
    gap: int
    """In microseconds, as all times here."""
    max_clicks: int

    def __call__(self, steps: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """A row for every session, kept or not, by visitor and start."""
        unfinished = None
        for batch in filter(len, steps):
            joined = batch if unfinished is None else pa.concat_batches([unfinished, batch])
            moments = _moments(joined)
            joined = _ties_broken(joined, moments)
            firsts = self._firsts(joined)
            # The next batch may add to the last moment, and so move any start within it.
            settled = firsts[(moments[firsts] < moments[-1]) | (firsts == 0)]
            if len(settled) > 1:
                yield self._sessions(joined[: settled[-1]], settled[:-1])
            unfinished = joined[settled[-1] :]
        if unfinished is not None:
            yield self._sessions(unfinished, self._firsts(unfinished))

    def _firsts(self, steps: pa.RecordBatch) -> NDArray[np.int64]:
        """Where each session starts."""
        visitor, booking = steps["visitor"], np.asarray(steps["booking"])
        new_visitor = np.asarray(pc.not_equal(visitor[1:], visitor[:-1]))
        new_visitor = new_visitor | np.diff(steps["anonymous"])
        paused = np.diff(steps["time"]) > self.gap
        click_after_booking = booking[:-1] & ~booking[1:]
        return np.flatnonzero(np.append(True, new_visitor | paused | click_after_booking))

    def _sessions(self, steps: pa.RecordBatch, firsts: NDArray[np.int64]) -> pa.RecordBatch:
        time, code, booking, short = (
            np.asarray(steps[name]) for name in ("time", "code", "booking", "short")
        )
        lengths = np.diff(firsts, append=len(steps))
        session = np.repeat(np.arange(len(firsts)), lengths)

        def count(among: NDArray[np.bool_] | NDArray[np.int64]) -> NDArray[np.int64]:
            return np.bincount(session[among], minlength=len(firsts))

        remaining = np.flatnonzero(~short)
        earlier, later = remaining[:-1], remaining[1:]
        follows = session[earlier] == session[later]
        moves = code[earlier] != code[later]
        repeated = later[follows & ~moves & ~booking[later]]
        click = ~booking & ~short
        click[repeated] = False
        clicks, bookings = count(click), count(booking)
        outcome = np.select(
            [clicks > self.max_clicks, count(later[follows & moves]) == 0], [BOT, ONE_LISTING], KEPT
        )
        kept = outcome == KEPT
        visitor = steps["visitor"].take(firsts)
        return pa.record_batch(
            {
                "visitor": visitor,
                "anonymous": steps["anonymous"].take(firsts),
                "visitor_hash": hash_array(np.asarray(visitor), categorize=False).view(np.int64),
                "opened": time[firsts],
                "closed": time[firsts + lengths - 1],
                "sequence": steps["sequence"].take(firsts),
                "arrival": steps["arrival"].take(firsts),
                "outcome": outcome,
                "short_clicks": count(short),
                "repeated_clicks": count(repeated),
                "click_count": clicks,
                "booking_count": bookings,
                "clicks": _lists(code[click & kept[session]], clicks * kept),
                "bookings": _lists(code[booking & kept[session]], bookings * kept),
            },
            SESSION_SCHEMA,
        )


def _moments(steps: pa.RecordBatch) -> NDArray[np.int64]:
    """Number the runs of steps that `ORDER` leaves tied."""
    key, time = (np.asarray(steps[name]) for name in ORDER)
    return np.cumsum(np.append(False, (key[1:] != key[:-1]) | (time[1:] != time[:-1])))


def _ties_broken(steps: pa.RecordBatch, moments: NDArray[np.int64]) -> pa.RecordBatch:
    tied = np.flatnonzero(np.bincount(moments)[moments] > 1)
    if not len(tied):
        return steps
    keys = [moments[tied], *(np.asarray(steps[name])[tied] for name in _TIE_BREAKERS)]
    order = np.arange(len(steps))
    order[tied] = tied[np.lexsort(keys[::-1])]
    return steps.take(order)


def _lists(values: NDArray[np.int32], lengths: NDArray[np.int64]) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)
