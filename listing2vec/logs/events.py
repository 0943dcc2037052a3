"""A user's event files into one clean log on disk, in bounded memory."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.errors import InputError, SettingsError
from listing2vec.core.events import EventLog
from listing2vec.core.funnel import RowCounts
from listing2vec.core.progress import progress
from listing2vec.core.settings import Settings
from listing2vec.logs.attributes import Attributes
from listing2vec.logs.database import connect
from listing2vec.logs.duplicates import Duplicates
from listing2vec.logs.formats import readable
from listing2vec.logs.parts import Part, completed, log_schema, source_rows
from listing2vec.logs.rejects import Rejects
from listing2vec.logs.sources import find_sources
from listing2vec.logs.staging import Staging, reading_threads
from listing2vec.logs.window import Span, Window

logger = logging.getLogger(__name__)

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
        duplicates = Duplicates(database, folder / "digests")
        staging = Staging(
            folder,
            settings.events,
            Attributes.of_events(settings),
            window,
            Rejects(rejects),
            duplicates,
        )
        try:
            staging.fill(sources)
            log = _finish(staging, patterns)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    shutil.rmtree(duplicates.folder)
    return log


def _finish(staging: Staging, patterns: Sequence[str]) -> EventLog:
    """Take duplicates and rows outside the window out of the parts, and sum up what is left."""
    parts, dropped = [], staging.dropped
    if staging.parts:
        schema = log_schema(staging.columns, staging.attributes.schema)
        span = staging.window.span()
        if staging.window.until is None and any(part.last >= span.end for part in staging.parts):
            logger.warning(
                "A few events come long after all the others, and are left outside the window, "
                "which ends at %s. If they are real, give a later --until.",
                f"{span.end:%Y-%m-%d %H:%M} UTC",
            )
        with (
            progress("Removing duplicates", len(staging.parts)) as step,
            ThreadPoolExecutor(reading_threads()) as pool,
        ):
            staging.duplicates.find()
            trim = partial(_trim, duplicates=staging.duplicates, span=span, schema=schema)
            for part, removed in pool.map(trim, staging.parts):
                parts += [part] if part else []
                dropped += removed
                step.advance()
    if not parts:
        raise _nothing_left(patterns, staging.read, dropped)
    kept = sum(part.rows for part in parts)
    events = sum((part.events for part in parts), Counter[str]())
    return EventLog(
        folder=staging.folder,
        rows=RowCounts(
            read=staging.read,
            kept=kept,
            dropped=dict(dropped.most_common()),
            events=dict(events.most_common()),
            second_types=events.total() - kept,
        ),
        columns=[
            name
            for name in (*c.EVENT_COLUMNS, *staging.attributes.schema.names)
            if name in staging.columns
        ],
        header=staging.header,
        first=min(part.first for part in parts),
        last=max(part.last for part in parts),
    )


def _trim(
    part: Part, duplicates: Duplicates, span: Span, schema: pa.Schema
) -> tuple[Part | None, Counter[str]]:
    """What is left of a part, and the rows that it lost. Most parts need no rewriting."""
    repeats = duplicates.among(part.arrivals)
    whole = span.start <= part.first and part.last < span.end
    if whole and not len(repeats) and part.columns == schema.names:
        return part, Counter()
    events = completed(part.read(), schema)
    part.path.unlink()
    times = events[c.TIMESTAMP]
    inside = pc.and_(pc.greater_equal(times, span.start), pc.less(times, span.end))
    kept = events.filter(pc.and_not(inside, pc.is_in(events[c.ARRIVAL], repeats)))
    rows_inside = source_rows(events[c.ARRIVAL].filter(inside))
    left = Part.write(kept, part.path) if len(kept) else None
    repeated = rows_inside - (left.rows if left else 0)
    return left, Counter({OUTSIDE: part.rows - rows_inside, DUPLICATE: repeated})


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
