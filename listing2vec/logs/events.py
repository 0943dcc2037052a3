"""A user's event files into one clean log on disk, in bounded memory."""

import shutil
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.catalogue import CATALOGUE_SCHEMA
from listing2vec.core.errors import InputError, SettingsError
from listing2vec.core.events import EVENT_SCHEMA, EventLog
from listing2vec.core.funnel import RowCounts
from listing2vec.core.progress import progress
from listing2vec.core.settings import Settings
from listing2vec.logs.cleaning import COLUMNS, type_keys
from listing2vec.logs.database import Database, connect, literal, parquet_scan
from listing2vec.logs.formats import readable
from listing2vec.logs.rejects import Rejects
from listing2vec.logs.sources import find_sources
from listing2vec.logs.staging import Staging
from listing2vec.logs.window import Window

DUPLICATE = "duplicate"
OUTSIDE = "outside the time window"


class NoEvents(InputError):
    """The files could be read, but not one event is left."""


def read_events(
    patterns: Sequence[str],
    settings: Settings,
    work: Path,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    rejects: Path | None = None,
) -> EventLog:
    """Read the events with `since <= time < until` into a new folder under `work`.

    `events.window_days` reaches back from `until`, or else from the newest plausible event. Rows
    that cannot be read are listed in the CSV file `rejects`, if there are any.
    """
    if settings.events.format == "sessions":
        raise SettingsError('This needs events with times, but events.format is "sessions".')
    sources = readable(find_sources(patterns), settings.events)
    window = Window(since, until, settings.events.window_days)
    with connect(settings, work) as database:
        folder = Path(mkdtemp(prefix="events-", dir=work)).resolve()
        staging = Staging(folder / "staged", settings.events, window, Rejects(rejects))
        try:
            staging.fill(sources)
            if not staging.staged:
                raise _nothing_left(patterns, staging.read, staging.dropped)
            with progress("Removing duplicates"):
                return _finish(database, staging, folder, patterns)
        finally:
            shutil.rmtree(staging.folder, ignore_errors=True)


def _finish(
    database: Database, staging: Staging, folder: Path, patterns: Sequence[str]
) -> EventLog:
    columns = [name for name in COLUMNS if name in staging.columns]
    database.execute("SET preserve_insertion_order = false")
    inside = _select_window(database, staging)
    duplicates = _find_duplicates(database, columns)
    dropped = staging.dropped + Counter({OUTSIDE: staging.staged - inside, DUPLICATE: duplicates})
    if not inside:
        raise _nothing_left(patterns, staging.read, dropped)
    _write(database, staging, folder)
    found = database.execute(f"""
        SELECT event, count(*), min(timestamp)::TIMESTAMP, max(timestamp)::TIMESTAMP
        FROM {parquet_scan(folder)}
        GROUP BY event ORDER BY event
    """).fetchall()
    return EventLog(
        folder=folder,
        rows=RowCounts(
            read=staging.read,
            kept=inside - duplicates,
            dropped=dict(dropped.most_common()),
            events={event: count for event, count, _, _ in found},
        ),
        columns=columns,
        first=min(first for _, _, first, _ in found).replace(tzinfo=UTC),
        last=max(last for _, _, _, last in found).replace(tzinfo=UTC),
    )


def _select_window(database: Database, staging: Staging) -> int:
    """Make the view `inside`, with every column whether or not a file had it, and count it."""
    attributes = [CATALOGUE_SCHEMA.field(n) for n in c.ATTRIBUTES if n in staging.columns]
    schema = pa.schema([*EVENT_SCHEMA.remove(EVENT_SCHEMA.get_field_index(c.VISITOR)), *attributes])
    database.register("blank", schema.empty_table())
    database.execute("CREATE TABLE every_column AS FROM blank")
    bounds = {">=": staging.window.start, "<": staging.window.end}
    tests = [f"timestamp {op} TIMESTAMPTZ '{at.isoformat()}'" for op, at in bounds.items() if at]
    database.execute(f"""
        CREATE VIEW inside AS
        FROM every_column UNION ALL BY NAME FROM {parquet_scan(staging.folder)}
        WHERE {" AND ".join(tests) or "true"}
    """)
    return database.execute("SELECT count(*) FROM inside").fetchall()[0][0]


def _find_duplicates(database: Database, columns: list[str]) -> int:
    """Make the table `duplicates`. Only rows whose hash repeats are compared in full."""
    key = "hash(coalesce(user_id, session_id), timestamp, listing_id, event)"
    database.execute(f"""
        CREATE TABLE repeated AS SELECT {key} AS key FROM inside GROUP BY key HAVING count(*) > 1;
        CREATE TABLE duplicates AS
        SELECT arrival FROM inside SEMI JOIN repeated ON {key} = key
        QUALIFY row_number() OVER (PARTITION BY {", ".join(columns)} ORDER BY arrival) > 1
    """)
    return database.execute("SELECT count(*) FROM duplicates").fetchall()[0][0]


def _write(database: Database, staging: Staging, folder: Path) -> None:
    """Write a row for each of an event's types. A search with no listing stands only once."""
    pairs = ", ".join(f"({literal(key)}, '{ours}')" for key, ours in type_keys(staging.settings))
    database.execute(f"""
        CREATE TABLE types AS
        SELECT *, ours = min(ours) OVER (PARTITION BY key) AS is_first
        FROM (VALUES {pairs}) AS pairs(key, ours)
    """)
    database.execute(f"""
        COPY (
            SELECT coalesce(user_id, session_id) AS visitor, inside.* REPLACE (
                if(listing_id IS NULL, '{c.IMPRESSION}', coalesce(ours, '{c.CLICK}')) AS event
            )
            FROM inside ANTI JOIN duplicates USING (arrival)
            LEFT JOIN types ON event = key
            WHERE listing_id IS NOT NULL OR ours IS NULL OR is_first
        ) TO {literal(str(folder))} (FORMAT parquet, PER_THREAD_OUTPUT, OVERWRITE_OR_IGNORE)
    """)


def _nothing_left(patterns: Sequence[str], read: int, dropped: Counter[str]) -> NoEvents:
    place = ", ".join(map(str, patterns[:3])) + (", ..." if len(patterns) > 3 else "")
    if not read:
        return NoEvents(
            f"There are no events in {place}: the log is empty, or all its date partitions lie "
            "outside the window. Check the path, and any --until."
        )
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in dropped.most_common(8))
    commonest = dropped.most_common(1)[0][0]
    remedy = "Check events.columns and events.null_ids."
    if "unmapped" in commonest:
        remedy = 'Map your event names under [events.types], as in click = ["view"].'
    elif commonest == OUTSIDE:
        remedy = "Check --until and events.window_days."
    return NoEvents(f"No events are left of the {read:,} rows in {place} ({reasons}). {remedy}")
