"""The rows of a feature export, computed for some guests at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.arrays import Ragged
from listing2vec.core.errors import InputError
from listing2vec.core.events import EVENT_SCHEMA, EventLog
from listing2vec.core.progress import progress
from listing2vec.features.activity import CANDIDATE, DAY, changes, microseconds
from listing2vec.features.candidates import CandidateRows
from listing2vec.features.definition import FEATURES
from listing2vec.features.guests import EVENT_COLUMNS, in_bounded_groups
from listing2vec.features.histories import HISTORY
from listing2vec.features.searches import GRADE, LABEL, LABEL_FINAL, Searches
from listing2vec.features.showings import Showings
from listing2vec.features.timeline import MODEL_VERSION, Timeline
from listing2vec.logs.database import Database, parquet_scan

_KEYS = (c.SEARCH_ID, c.USER_ID, c.SESSION_ID, c.TIMESTAMP, c.LISTING_ID, c.POSITION)
SEARCH_SCHEMA = pa.schema(
    [
        *map(EVENT_SCHEMA.field, _KEYS),
        *((name, pa.float32()) for name in FEATURES),
        (LABEL, pa.float64()),
        (GRADE, pa.int32()),
        (LABEL_FINAL, pa.bool_()),
        (MODEL_VERSION, pa.string()),
    ]
)


@dataclass(frozen=True)
class Rows:
    events: EventLog
    database: Database
    timeline: Timeline
    session_gap: int

    @property
    def search_schema(self) -> pa.Schema:
        return pa.schema([*SEARCH_SCHEMA, *self.timeline.attributes.fields])

    def of_searches(
        self, since: datetime | None, until: datetime | None, visitors: bool = False
    ) -> Iterator[pa.Table]:
        """Yield tables of `search_schema`. A search's rows are together, in order of position.

        With `visitors`, the column `visitor` follows the others.
        """
        if not has_searches(self.database, self.events.folder):
            raise no_searches()
        return self.of_any_searches(since, until, visitors)

    def period(self, since: datetime | None, until: datetime | None) -> tuple[int, int]:
        """Return the start and the end in microseconds. By default they span the whole log."""
        end = microseconds(until) if until else microseconds(self.events.last) + 1
        return microseconds(since or self.events.first), end

    def of_any_searches(
        self, since: datetime | None, until: datetime | None, visitors: bool
    ) -> Iterator[pa.Table]:
        """Do as `of_searches` does, for events that may have no search at all."""
        events, (start, end) = self.events, self.period(since, until)
        query = self._events_for(start)
        total = self.database.sql(f"SELECT count(*) FROM ({query})").fetchall()[0][0]
        with progress("Computing features", total) as step:
            for activity, own in in_bounded_groups(self.database, query):
                showings = Showings.of(activity)
                searches = Searches.of(showings, self.session_gap)
                times = activity.times[searches.events]
                searches = searches.only(own[searches.events] & (times >= start) & (times < end))
                features = self.timeline.columns(showings, searches.events, searches.shown)
                columns = (
                    searches.keys() | features | searches.outcomes(microseconds(events.cutoff))
                )
                step.advance(int(own.sum()), f"{self.timeline.coverage.rows:,} rows")
                if len(searches.events):
                    table = pa.table(columns, self.search_schema)
                    if visitors:
                        whose = activity.table[c.VISITOR].take(
                            searches.events[searches.shown.owners]
                        )
                        table = table.append_column(c.VISITOR, whose)
                    yield table

    def of_candidates(self, given: CandidateRows) -> pa.Table:
        """Return the given rows, with the features and the version."""
        self.database.register("candidates", given.events)
        start = int(np.asarray(given.events[c.TIMESTAMP].cast(pa.int64())).min())
        # Where the log has no users, the candidates' `user_id` can only name sessions.
        user = c.USER_ID if c.USER_ID in self.events.columns else "NULL::VARCHAR"
        query = f"""
            SELECT * REPLACE ({user} AS {c.USER_ID}) FROM candidates
            UNION ALL BY NAME
            {self._events_for(start)} AND {c.VISITOR} IN (SELECT {c.VISITOR} FROM candidates)
        """
        parts, places = [], []
        with progress("Computing features", len(given.rows)) as step:
            for activity, own in in_bounded_groups(self.database, query):
                asked = activity.events(CANDIDATE)
                asked = asked[own[asked]]
                starts = np.flatnonzero(changes(activity.guests[asked], activity.times[asked]))
                listings = Ragged.of(activity.listings[asked], np.diff(starts, append=len(asked)))
                showings = Showings.of(activity)
                parts.append(pa.table(self.timeline.columns(showings, asked[starts], listings)))
                places.append(np.asarray(activity.table[c.ARRIVAL])[asked])
                step.advance(len(asked))
        added = pa.concat_tables(parts).take(np.argsort(np.concatenate(places)))
        names = [*given.rows.column_names, *added.column_names]
        return pa.table([*given.rows.columns, *added.columns], names)

    def _events_for(self, start: int) -> str:
        files = parquet_scan(self.events.folder)
        return f"SELECT {EVENT_COLUMNS} FROM {files} WHERE {bears_on_rows_from(start)}"


def bears_on_rows_from(start: int) -> str:
    """Return the SQL condition for the events that a row at `start` or later can depend on."""
    return f"(epoch_us({c.TIMESTAMP}) >= {start - HISTORY - DAY} OR {c.EVENT} = '{c.BOOK}')"


def has_searches(database: Database, events: Path) -> bool:
    """Return whether a folder of events has any search."""
    shown = f"{c.EVENT} = '{c.IMPRESSION}' OR {c.IMPRESSIONS} IS NOT NULL"
    query = f"SELECT 1 FROM {parquet_scan(events)} WHERE {shown} LIMIT 1"
    return bool(database.sql(query).fetchall())


def no_searches() -> InputError:
    return InputError(
        "The events have no searches. Map `impression` under [events.types] or "
        "`impressions` under [events.columns], or give your own rows with --candidates."
    )
