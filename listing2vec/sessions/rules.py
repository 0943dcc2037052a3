"""The session rules, over batches of clicks and bookings that an engine has put in order.

A click or a booking is a "step".
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.util import hash_array

Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]

ORDER = ("visitor_key", "time")
"""How an engine orders the steps. Two integers sort much faster than the full order.

The key is a 64-bit hash. Two visitors who shared one could break up each other's simultaneous
sessions, but would never be merged, since sessions are cut on the visitor itself.
"""
_TIE_BREAKERS = ("sequence", "booking", "arrival")
FULL_ORDER = (*ORDER, *_TIE_BREAKERS)
_MOST_STEPS = 500_000

KEPT, ONE_LISTING, BOT, OVER_VISITOR_LIMIT = range(4)

COUNTS = (
    # These four are dropped. The last two are those over the limit on one listing.
    "short_clicks",
    "repeated_clicks",
    "excess_clicks",
    "excess_bookings",
    # These two are what is left, whether or not the session is kept.
    "click_count",
    "booking_count",
    "tied_clicks",  # clicks that nothing but their place in the file puts after the one before
    "late_bookings",  # bookings that the session was given by later sessions
    "passed_bookings",  # bookings of its own that it gave to earlier sessions
)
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
        *((name, pa.int64()) for name in COUNTS),
        # Listing codes; empty unless the session is kept.
        ("clicks", pa.list_(pa.int32())),
        ("bookings", pa.list_(pa.int32())),
        # For each late booking, when the session that made it closed; -1 for the session's own.
        ("booked_later", pa.list_(pa.int64())),
    ]
)


class _Steps:
    """All the steps of some visitors, in order and cut into sessions."""

    def __init__(self, rows: pa.RecordBatch, gap: int) -> None:
        self.rows = rows = _ties_broken(rows)
        self.time, self.sequence, self.code, self.booking, self.short = (
            np.asarray(rows[name]) for name in ("time", "sequence", "code", "booking", "short")
        )
        other_id = np.asarray(pc.not_equal(rows["visitor"][1:], rows["visitor"][:-1]))
        new_visitor = other_id | np.diff(rows["anonymous"])
        paused = np.diff(self.time) > gap
        click_after_booking = self.booking[:-1] & ~self.booking[1:]
        starts = np.append(True, new_visitor | paused | click_after_booking)
        self.firsts = np.flatnonzero(starts)
        self.closed = self.time[np.append(self.firsts[1:], len(rows)) - 1]
        self.session = np.cumsum(starts) - 1
        self.visitor = np.cumsum(np.append(False, new_visitor))
        self.pair = self.visitor * (int(self.code.max()) + 1) + self.code
        """One number for each visitor and listing."""

    def count(self, among: Bools | Ints) -> Ints:
        """How many of these steps each session has."""
        return np.bincount(self.session[among], minlength=len(self.firsts))

    def successive(self, among: Bools) -> tuple[Ints, Ints]:
        """Those of the steps that another of them follows in one session, and their followers."""
        steps = np.flatnonzero(among)
        follows = self.session[steps[:-1]] == self.session[steps[1:]]
        return steps[:-1][follows], steps[1:][follows]

    def without_repeats(self, among: Bools) -> Bools:
        earlier, later = self.successive(among)
        left = among.copy()
        left[later[(self.code[earlier] == self.code[later]) & ~self.booking[later]]] = False
        return left

    def varied(self, among: Bools) -> Bools:
        """Which sessions have two different listings among these steps."""
        earlier, later = self.successive(among)
        return self.count(later[self.code[earlier] != self.code[later]]) > 0


@dataclass(frozen=True)
class SessionRules:
    gap: int
    """In microseconds, as all times here."""
    booking_window: int
    max_clicks: int
    max_listing_clicks: int
    max_visitor_clicks: int

    def __call__(
        self, batches: Iterable[pa.RecordBatch], busy: dict[int, int]
    ) -> Iterator[pa.RecordBatch]:
        """Yield a row for every session, kept or not.

        A visitor with more than `most_steps` gets no rows. Its key and its number of steps are put
        in `busy`, and its steps must then be given to `of_busy_visitor`.
        """
        waiting: list[pa.RecordBatch] = []
        key, held = 0, 0
        for batch in filter(len, batches):
            # The next batch may have more steps of this one's last visitor.
            keys = np.asarray(batch["visitor_key"])
            continuing = int(np.count_nonzero(keys == key))
            if (held := held + continuing) > self.most_steps:
                busy[key], waiting, batch, keys = held, [], batch[continuing:], keys[continuing:]
            if len(keys) and keys[-1] != key:
                border = int(np.argmax(keys == keys[-1]))
                if waiting or border:
                    yield self._sessions(pa.concat_batches([*waiting, batch[:border]]))
                waiting, batch, key, held = [], batch[border:], int(keys[-1]), len(keys) - border
            waiting += [batch] if len(batch) else []
        if waiting:
            yield self._sessions(pa.concat_batches(waiting))

    @property
    def most_steps(self) -> int:
        """How many steps of one visitor are held in memory at once. No batch may have more."""
        return max(_MOST_STEPS, 10 * self.max_visitor_clicks)

    def of_busy_visitor(
        self, batches: Iterable[pa.RecordBatch], steps: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield the sessions of one visitor, given its steps in `FULL_ORDER` and their number.

        Only the latest `most_steps` can be kept. The earlier ones are counted a batch at a time.
        """
        keeping_none = replace(self, max_visitor_clicks=0)
        earlier, latest = steps - self.most_steps, []
        for batch in batches:
            if border := min(earlier, len(batch)):
                yield keeping_none._sessions(batch[:border])
            earlier -= border
            latest += [batch[border:]] if border < len(batch) else []
        yield self._sessions(pa.concat_batches(latest))

    def _sessions(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        steps = _Steps(rows, self.gap)
        booking, session = steps.booking, steps.session
        left = steps.without_repeats(~steps.short)
        bot = steps.count(left & ~booking) > self.max_clicks
        excess = self._excess(steps, left & (steps.varied(left) & ~bot)[session])
        left = steps.without_repeats(left & ~excess)
        outcome = np.select([bot, ~steps.varied(left)], [BOT, ONE_LISTING], KEPT)
        outcome[self._over_visitor_limit(steps, left, outcome == KEPT)] = OVER_VISITOR_LIMIT

        kept = left & (outcome == KEPT)[session]
        clicks, own = np.flatnonzero(kept & ~booking), np.flatnonzero(kept & booking)
        # A booking that is alone in its session still counts for the browsing that led to it.
        givers = left & booking & np.isin(outcome, [KEPT, ONE_LISTING])[session]
        receivers, late = self._late_bookings(steps, clicks, np.flatnonzero(givers))
        owners = np.append(session[own], session[receivers])
        by_session = np.argsort(owners, kind="stable")
        bookings = steps.code[np.append(own, late)][by_session]
        booked_later = np.append(np.full(len(own), -1), steps.closed[session[late]])[by_session]
        booked = steps.count(own) + steps.count(receivers)

        earlier, later = steps.successive(kept & ~booking)
        tied = (steps.time[earlier] == steps.time[later]) & (
            steps.sequence[earlier] == steps.sequence[later]
        )
        first = steps.rows.take(steps.firsts)
        hashes = hash_array(np.asarray(first["visitor"]), categorize=False)
        columns = {
            **{name: first[name] for name in ("visitor", "anonymous", "sequence", "arrival")},
            "visitor_hash": hashes.view(np.int64),
            "opened": first["time"],
            "closed": steps.closed,
            "outcome": outcome,
            "short_clicks": steps.count(steps.short),
            "repeated_clicks": steps.count(~(steps.short | excess | left)),
            "excess_clicks": steps.count(excess & ~booking),
            "excess_bookings": steps.count(excess & booking),
            "click_count": steps.count(left & ~booking),
            "booking_count": steps.count(left & booking),
            "tied_clicks": steps.count(later[tied]),
            "late_bookings": steps.count(receivers),
            "passed_bookings": steps.count(np.unique(late)),
            "clicks": _lists(steps.code[clicks], steps.count(clicks)),
            "bookings": _lists(bookings, booked),
            "booked_later": _lists(booked_later, booked),
        }
        return pa.record_batch(columns, SESSION_SCHEMA)

    def _excess(self, steps: _Steps, among: Bools) -> Bools:
        """A visitor's clicks on one listing before the latest that count, and so for bookings."""
        limit, places = self.max_listing_clicks, np.flatnonzero(among)
        groups = 2 * steps.pair[places] + steps.booking[places]
        order = np.argsort(groups, kind="stable")
        followed_by_enough = groups[order[:-limit]] == groups[order[limit:]]
        excess = np.zeros(len(among), bool)
        excess[places[order[:-limit][followed_by_enough]]] = True
        return excess

    def _over_visitor_limit(self, steps: _Steps, left: Bools, kept: Bools) -> Bools:
        """The sessions that are followed by too many steps of their visitor, counting their own."""
        sizes = steps.count(left) * kept
        visitors = steps.visitor[steps.firsts]
        through = np.cumsum(sizes)
        visitor_end = through[np.searchsorted(visitors, visitors, "right") - 1]
        return kept & (visitor_end - through + sizes > self.max_visitor_clicks)

    def _late_bookings(self, steps: _Steps, clicks: Ints, bookings: Ints) -> tuple[Ints, Ints]:
        """Clicks whose listing their visitor booked in a later session, and those bookings.

        A session gets each booking once, and its bookings are in order of time.
        """
        pairs = np.unique(steps.pair[bookings])
        clicks = clicks[np.isin(steps.pair[clicks], pairs)]
        both = np.sort(np.append(clicks, bookings))
        both = both[np.argsort(steps.pair[both], kind="stable")]
        # Now each visitor's steps on one listing are together, so a click's booking is the next.
        at_click, at_booking = (np.flatnonzero(steps.booking[both] == b) for b in (False, True))
        following = np.searchsorted(at_booking, at_click)
        followed = following < len(at_booking)
        click, booking = both[at_click[followed]], both[at_booking[following[followed]]]
        late = (
            (steps.pair[click] == steps.pair[booking])
            & (steps.session[click] != steps.session[booking])
            & (steps.time[booking] - steps.time[click] <= self.booking_window)
        )
        click, booking = click[late], booking[late]
        once = np.unique(steps.session[click] * len(steps.rows) + booking, return_index=True)[1]
        return click[once], booking[once]


def _ties_broken(steps: pa.RecordBatch) -> pa.RecordBatch:
    """The steps in their full order, where `ORDER` left runs of them tied."""
    key, time = (np.asarray(steps[name]) for name in ORDER)
    runs = np.cumsum(np.append(False, (key[1:] != key[:-1]) | (time[1:] != time[:-1])))
    tied = np.flatnonzero(np.bincount(runs)[runs] > 1)
    if not len(tied):
        return steps
    keys = [runs[tied], *(np.asarray(steps[name])[tied] for name in _TIE_BREAKERS)]
    order = np.arange(len(steps))
    order[tied] = tied[np.lexsort(keys[::-1])]
    return steps.take(order)


def _lists(values: NDArray[np.integer], lengths: Ints) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)
