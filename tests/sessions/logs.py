"""Random event logs, and the session rules written the slow and obvious way."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf

import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st

from listing2vec.core.events import EVENT_SCHEMA, EventLog
from listing2vec.core.funnel import RowCounts
from listing2vec.core.sessions import Sessions

SECOND = 1_000_000
DAY = 86_400 * SECOND
GAP = 1800 * SECOND
LISTINGS = ["A", "B", "b", "007", "7", "東京"]


@dataclass
class Session:
    start: int
    clicks: list[str]
    bookings: list[str]
    shown: list[str] = field(default_factory=list)


def event(listing_id, seconds, kind="click", user="u", **columns):
    return {
        "visitor": user,
        "user_id": user,
        "timestamp": seconds * SECOND,
        "event": kind,
        "listing_id": listing_id,
    } | columns


@st.composite
def random_events(draw):
    """Few values of each column, so that ties, repeats and pauses of exactly the gap are common."""
    one = st.fixed_dictionaries(
        {
            "visitor": st.sampled_from(["u", "u", "u", "v"]),
            "known": st.sampled_from([True, True, True, False]),
            "timestamp": st.sampled_from([0, 0, 1, SECOND, GAP, GAP + 1, 2 * GAP + 1, 5 * GAP]),
            "event": st.sampled_from(["click"] * 6 + ["book", "book", "impression", "wishlist"]),
            "listing_id": st.sampled_from(LISTINGS),
            "sequence": st.sampled_from([None, None, -1, 2]),
            "dwell_seconds": st.sampled_from([None, None, 29.9, 30.0, 100.0]),
            "impressions": st.none() | st.lists(st.sampled_from([*LISTINGS, "unseen"]), max_size=3),
        }
    )
    events = draw(st.lists(one, min_size=12, max_size=50))
    return [row | {"user_id": row["visitor"] if row.pop("known") else None} for row in events]


def write_log(events, folder):
    """As the reader leaves it: in several files, which are in no order."""
    rows = [row | {"arrival": n} for n, row in enumerate(events)]
    folder.mkdir(parents=True)
    for part in range(2):
        table = pa.Table.from_pylist(rows[part::2][::-1], EVENT_SCHEMA)
        pq.write_table(table, folder / f"{part}.parquet")
    return EventLog(
        folder=folder,
        rows=RowCounts(read=len(rows), kept=len(rows)),
        columns=EVENT_SCHEMA.names,
        first=datetime.fromtimestamp(min(row["timestamp"] for row in rows) / SECOND, UTC),
        last=datetime.fromtimestamp(max(row["timestamp"] for row in rows) / SECOND, UTC),
    )


def read_sessions(folder):
    sessions = Sessions.open(folder)

    def named(rows):
        return [sessions.listing_ids[row] for row in rows]

    return [
        Session(
            int(sessions.starts[n]),
            named(sessions.clicks[n]),
            named(sessions.bookings[n]),
            named(sessions.shown[n]),
        )
        for n in range(len(sessions))
    ]


def obvious_sessions(events, max_clicks=500, on_listing=10, in_all=1000, window=7 * DAY):
    """The sessions of a log without duplicates, in order of their last event."""
    events = [row | {"arrival": n} for n, row in enumerate(events)]
    kept, bookings, on_listings, totals = [], [], Counter(), Counter()
    for run in reversed(_runs(events)):
        who = _who(run[0])
        steps = _without_repeats([e for e in run if e["event"] == "book" or not _is_short(e)])
        if len(_listings(steps, "click")) > max_clicks:
            continue
        if _is_varied(steps):
            for step in steps[::-1]:
                on_listings[key := (who, step["event"], step["listing_id"])] += 1
                if on_listings[key] > on_listing:
                    steps.remove(step)
            steps = _without_repeats(steps)
        if _is_varied(steps):
            totals[who] += len(steps)
            if totals[who] > max(in_all, max_clicks + 1):
                continue
            own = _listings(steps, "book")
            late = _late(steps, [b for b in bookings if _who(b) == who], window)
            booked = own + [listing for listing in late if listing not in own]
            kept.append((run, Session(run[0]["timestamp"], _listings(steps, "click"), booked)))
        bookings = [step for step in steps if step["event"] == "book"] + bookings
    known = {listing for _, session in kept for listing in session.clicks + session.bookings}
    for run, session in kept:
        if session.bookings:
            session.shown = sorted(_shown(run, events) & known)
    kept.sort(key=lambda pair: (pair[0][-1]["timestamp"], pair[0][0]["arrival"]))
    return [session for _, session in kept]


def _listings(steps, kind):
    return [step["listing_id"] for step in steps if step["event"] == kind]


def _is_varied(steps):
    return len({step["listing_id"] for step in steps}) > 1


def _without_repeats(steps):
    return [
        step
        for before, step in zip([{}, *steps], steps, strict=False)
        if step["event"] == "book" or step["listing_id"] != before.get("listing_id")
    ]


def _late(steps, later_bookings, window):
    clicked = {step["listing_id"]: step["timestamp"] for step in steps if step["event"] == "click"}
    return dict.fromkeys(
        booking["listing_id"]
        for booking in later_bookings
        if booking["timestamp"] - clicked.get(booking["listing_id"], -inf) <= window
    )


def _who(row):
    return row["visitor"], row["user_id"] is None


def _is_short(row):
    return row.get("dwell_seconds") is not None and row["dwell_seconds"] < 30


def _runs(events):
    def order(row):
        sequence = inf if row.get("sequence") is None else row["sequence"]
        return _who(row), row["timestamp"], sequence, row["event"] == "book", row["arrival"]

    runs = []
    for row in sorted((e for e in events if e["event"] in ("click", "book")), key=order):
        last = runs[-1][-1] if runs else None
        if (
            last is None
            or _who(last) != _who(row)
            or row["timestamp"] - last["timestamp"] > GAP
            or (last["event"], row["event"]) == ("book", "click")
        ):
            runs.append([])
        runs[-1].append(row)
    return runs


def _shown(run, events):
    shown = set()
    for row in events:
        during = run[0]["timestamp"] - GAP <= row["timestamp"] <= run[-1]["timestamp"]
        if during and _who(row) == _who(run[0]):
            shown.update(row.get("impressions") or [])
            shown.update([row["listing_id"]] if row["event"] == "impression" else [])
    return shown
