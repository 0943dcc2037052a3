"""Sessions from a folder of events: a whole log, or one bucket of its visitors on a cluster.

DuckDB spills to disk past `sessions.memory_limit`.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.core.settings import Settings
from listing2vec.core.settings.sessions import SessionSettings
from listing2vec.logs.database import Database, connect, parquet_scan
from listing2vec.sessions import queries
from listing2vec.sessions.counts import Totals
from listing2vec.sessions.rules import FULL_ORDER, ORDER, SESSION_SCHEMA, SessionRules

_BATCH_ROWS = 1 << 17


@dataclass(frozen=True)
class DuckDBEngine:
    """An `Engine` whose database has the view `events`, and gains the other tables of `queries`."""

    database: Database
    settings: SessionSettings
    scratch: Path

    def apply_rules(self) -> Totals:
        database, settings, folder = self.database, self.settings, self.scratch / "sessions"
        rules = SessionRules(
            gap=settings.gap_microseconds,
            booking_window=settings.booking_window_microseconds,
            max_clicks=settings.max_clicks,
            max_listing_clicks=settings.max_listing_clicks,
            max_visitor_clicks=settings.visitor_limit,
        )
        database.execute(f"CREATE TABLE codes AS {queries.CODES}")
        folder.mkdir()
        with pq.ParquetWriter(folder / "0.parquet", SESSION_SCHEMA, use_dictionary=False) as file:
            for sessions in self._sessions(rules, queries.steps(settings.min_dwell_seconds)):
                file.write_batch(sessions)
        database.execute(f"CREATE VIEW sessions AS FROM {parquet_scan(folder)}")
        database.execute(f"CREATE TABLE vocabulary AS {queries.VOCABULARY}")
        outcomes = database.sql(queries.OUTCOMES).to_arrow_table().to_pylist()
        [(busiest, clicks, visitors, unmatched)] = database.sql(queries.VISITORS).fetchall()
        return Totals(
            outcomes={row.pop("outcome"): Counter(row) for row in outcomes},
            busiest_clicks=busiest,
            clicks=clicks,
            visitors=visitors,
            bookings_without_clicks=unmatched,
        )

    def _sessions(self, rules: SessionRules, steps: str) -> Iterator[pa.RecordBatch]:
        busy: dict[int, int] = {}
        yield from rules(self.batches(f"{steps} ORDER BY {', '.join(ORDER)}"), busy)
        if not busy:
            return
        keys = ", ".join(map(str, busy))
        self.database.execute(f"""
            CREATE TABLE busy AS FROM ({steps}) WHERE visitor_key IN ({keys}) ORDER BY visitor_key
        """)
        for key, count in busy.items():
            query = f"FROM busy WHERE visitor_key = {key} ORDER BY {', '.join(FULL_ORDER)}"
            yield from rules.of_busy_visitor(self.batches(query), count)
        self.database.execute("DROP TABLE busy")

    def vocabulary(self) -> pa.Table:
        query = f"SELECT {c.LISTING_ID}, code FROM vocabulary ORDER BY listing_row"
        return self.database.sql(query).to_arrow_table()

    def in_order(self) -> Iterator[pa.RecordBatch]:
        return self.batches(queries.IN_ORDER)

    def shown(self) -> tuple[int, Iterator[pa.RecordBatch]]:
        count, earliest = keep_recent(self.database)
        return count, self.batches(queries.shown(earliest, self.settings.gap_microseconds))

    def batches(self, query: str) -> Iterator[pa.RecordBatch]:
        """Yield a query's result in order, without holding it in memory."""
        yield from self.database.sql(query).to_arrow_reader(_BATCH_ROWS)


def keep_recent(database: Database) -> tuple[int, int]:
    """Make the table `recent`, and return its size and when its earliest session opened."""
    database.execute(f"CREATE TABLE recent AS {queries.RECENT}")
    [(count, earliest)] = database.sql("SELECT count(*), min(opened) FROM recent").fetchall()
    return count, earliest


@contextmanager
def duckdb_engine(events: Path, settings: Settings, work: Path) -> Iterator[DuckDBEngine]:
    """Yield an engine for a folder of events. What it writes under `work` is removed afterwards."""
    work.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="engine-", dir=work) as name:
        scratch = Path(name).resolve()
        with connect(settings, scratch) as database:
            database.execute(f"CREATE VIEW events AS FROM {parquet_scan(events)}")
            yield DuckDBEngine(database, settings.sessions, scratch)
