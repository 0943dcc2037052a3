"""Replaying a log in order of time through the code that serves it, and the cases that it gives."""

from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.catalogue import codes
from listing2vec.core.events import EVENT_SCHEMA, EventLog
from listing2vec.live.event_log import RANKED
from listing2vec.live.events import add_table, time_at
from listing2vec.logs.database import Database, parquet_scan
from listing2vec.native import live as native

_LISTINGS_AN_EVENT = 10
"""A result list counts as one more event for each this many listings."""

IN_ORDER = f"""
    {c.TIMESTAMP}, {c.SEQUENCE} NULLS FIRST, {c.EVENT} <> '{c.IMPRESSION}', {c.ARRIVAL}, {c.EVENT}
"""


class RankRequest(NamedTuple):
    """A request that a server's `rank` answered."""

    time: int
    candidates: list[str]


class Click(NamedTuple):
    visitor_id: str
    time: int
    listing_id: str


class Replay:
    """A state in memory that has seen a log's events up to some time."""

    def __init__(self, batches: Iterable[native.Events]) -> None:
        """The batches, and the events in each, are in order of time."""
        self._values, self._batches = native.Values(None), iter(batches)
        self._batch, self._position = next(self._batches, None), 0

    def context(self, visitor_id: str | None, at: int) -> native.Context:
        """Return what a server would have read just before `at`, which may never go back."""
        while self._batch is not None:
            self._position = self._values.apply_before(self._batch, self._position, at)
            if self._position < len(self._batch):
                break
            self._batch, self._position = next(self._batches, None), 0
        return native.Context.read(self._values, visitor_id, at, ())


class RecentLog:
    """The end of a clean log, in order of time."""

    def __init__(self, table: pa.Table) -> None:
        """The table has `EVENT_SCHEMA`. Its logins are joined, so `visitor` says whose a row is."""
        self.table = table
        self.times = np.asarray(table[c.TIMESTAMP].cast(pa.int64()))
        columns = dict(zip(table.column_names, table.columns, strict=True))
        nothing = pa.nulls(len(table), pa.string())
        columns |= {c.USER_ID: table[c.VISITOR], c.ANONYMOUS_ID: nothing, c.SESSION_ID: nothing}
        self.events = add_table(native.Events(), pa.table(columns))

    def next_clicks(self, since: int) -> pa.Table:
        """Return the fields of each `Click` after `since` by a visitor who had clicked before."""
        rows = np.flatnonzero(pc.equal(self.table[c.EVENT], c.CLICK))
        firsts = np.unique(codes(self.table[c.VISITOR])[rows], return_index=True)[1]
        rows = np.delete(rows, firsts)
        columns = [self.table[c.VISITOR], self.times, self.table[c.LISTING_ID]]
        return pa.table(columns, list(Click._fields)).take(rows[self.times[rows] > since])


def latest_events(database: Database, log: EventLog, most: int) -> RecentLog:
    """Return the latest events of the 14 days before the log's cut-off."""
    events = f"FROM {parquet_scan(log.folder)} WHERE {c.TIMESTAMP} BETWEEN $start AND $end"
    start = log.cutoff - timedelta(microseconds=native.KEPT - 1)
    period = {"start": start, "end": log.cutoff, "most": most}
    # The times alone show where the latest events begin, so that no earlier row is read whole.
    times = f"SELECT {c.TIMESTAMP} {events} ORDER BY {c.TIMESTAMP} DESC LIMIT $most"
    earliest = database.sql(f"SELECT min({c.TIMESTAMP}) FROM ({times})", params=period)
    period["start"] = earliest.to_arrow_table()[0][0].as_py() or start
    latest = f"""
        SELECT {", ".join(EVENT_SCHEMA.names)} {events}
        ORDER BY {c.TIMESTAMP} DESC, {c.ARRIVAL} DESC, {c.EVENT} LIMIT $most
    """
    size = f"1 + coalesce(len({c.IMPRESSIONS}), 0) / {_LISTINGS_AN_EVENT}"
    query = f"""
        FROM ({latest}) QUALIFY sum({size}) OVER (ORDER BY {c.TIMESTAMP} DESC) <= $most
        ORDER BY {IN_ORDER}
    """
    return RecentLog(database.sql(query, params=period).to_arrow_table())


def rank_requests(
    database: Database, locations: Iterable[str], log: RecentLog
) -> dict[str, RankRequest]:
    """Return the requests to `rank` that a log's events quote, from inputs that are event logs."""
    first_day = f"date={time_at(int(log.times[0])):%Y-%m-%d}"
    files = [
        str(path)
        for location in locations
        for path in Path(location).expanduser().glob(f"{RANKED}/date=*/*.jsonl")
        if path.parent.name >= first_day
    ]
    if not files:
        return {}
    database.register("quoted", log.table.select([c.SEARCH_ID]))
    types = f"{c.SEARCH_ID}: 'VARCHAR', {c.TIMESTAMP}: 'TIMESTAMPTZ', candidates: 'VARCHAR[]'"
    rows = database.execute(
        f"""
        SELECT {c.SEARCH_ID}, epoch_us({c.TIMESTAMP}), candidates
        FROM read_ndjson(?, columns = {{{types}}}, ignore_errors = true, hive_partitioning = false)
        SEMI JOIN quoted USING ({c.SEARCH_ID}) WHERE candidates IS NOT NULL
        """,
        [files],
    )
    return {search_id: RankRequest(time, ids) for search_id, time, ids in rows.fetchall()}
