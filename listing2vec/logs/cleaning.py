"""One batch of a user's events into our columns and types, with a reason for each row left out."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools
from listing2vec.core.events import EVENT_SCHEMA
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs import rejects
from listing2vec.logs.attributes import Attributes, Unread
from listing2vec.logs.batches import Batch, located
from listing2vec.logs.names import bind
from listing2vec.logs.numbers import to_integers, to_numbers, unreadable
from listing2vec.logs.sources import Source
from listing2vec.logs.texts import Column, tally, to_id_lists, to_ids, to_text
from listing2vec.logs.times import to_times

COLUMNS = (*c.EVENT_COLUMNS, *c.ATTRIBUTES)

_MEASURES = (c.SEQUENCE, c.DWELL_SECONDS, c.POSITION)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_BEFORE_ANY_LOG = datetime(1980, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Cleaned:
    source: Source
    events: pa.Table
    """The columns that the file has, and `arrival`. `event` is still their value, as a key."""
    header: list[str]
    read: int
    unmapped: Counter[str]
    without_visitor: int
    bad: pa.Table
    unread: Unread


def types_by_key(settings: EventSettings) -> dict[str, list[str]]:
    """Our types for each of their event values, as `event_keys` writes it."""
    types: dict[str, list[str]] = {}
    for ours, theirs in (settings.types or {name: [name] for name in c.EVENT_TYPES}).items():
        for key in set(event_keys(pa.array(theirs, pa.string())).to_pylist()):
            types.setdefault(key, []).append(ours)
    return types


def event_keys(column: Column) -> pa.Array:
    """Event values in lower case, with an empty string for a missing one."""
    distinct = to_text(column).dictionary_encode(null_encoding="encode")
    values = pc.utf8_normalize(distinct.dictionary.fill_null(""), "NFKC")
    return pc.utf8_lower(values).take(distinct.indices)


def clean(
    batch: Batch,
    source: Source,
    file_number: int,
    settings: EventSettings,
    attributes: Attributes,
    horizon: datetime,
) -> Cleaned:
    with located(source.url):
        bound = bind(batch.header, c.EVENT_COLUMNS, settings.columns)
        bound |= attributes.bind(batch.header)
    cells = {our: batch.cells[their] for our, their in bound.items()}
    lines = batch.lines
    read = len(lines) + len(batch.malformed)
    unmapped: Counter[str] = Counter()
    # Rows of other types go first: their cells need not hold listings, or anything we can read.
    if c.EVENT in cells:
        with located(f"{source.url}, column {c.EVENT}"):
            keys = cells[c.EVENT] = event_keys(cells[c.EVENT])
        mapped = pc.is_in(keys, pa.array(types_by_key(settings), pa.string()))
        if mapped.false_count:
            unmapped = tally(keys.filter(pc.invert(mapped)))
            cells = {name: column.filter(mapped) for name, column in cells.items()}
            lines = lines[np.asarray(mapped)]
            batch = Batch(batch.header, batch.cells.filter(mapped), lines, batch.malformed)

    ours, unread = {}, Unread()
    for name, column in cells.items():
        with located(f"{source.url}, column {name}"):
            if name in attributes.schema.names:
                ours[name] = attributes.converted(name, column, unread)
            else:
                ours[name] = converted(name, column, settings)
    faults = _faults(cells, ours, len(lines), horizon)
    sound = ~np.logical_or.reduce(list(faults.values()))
    kept = sound & _has(ours, c.USER_ID, c.SESSION_ID, rows=len(lines))
    if c.DWELL_SECONDS in ours:
        # Trackers write -1 for a dwell that they could not measure.
        dwell = ours[c.DWELL_SECONDS]
        ours[c.DWELL_SECONDS] = pc.if_else(pc.less(dwell, 0), None, dwell)
    events = pa.table(ours | {c.ARRIVAL: lines + (file_number << 40)})
    return Cleaned(
        source=source,
        events=events if kept.all() else events.filter(kept),
        header=batch.header,
        read=read,
        unmapped=unmapped,
        without_visitor=int((sound & ~kept).sum()),
        bad=rejects.bad_rows(source, batch, faults),
        unread=unread,
    )


def converted(name: str, column: Column, settings: EventSettings) -> pa.Array:
    """An event column in its type. A cell that cannot be read is null."""
    if name == c.EVENT:
        return column
    if name == c.TIMESTAMP:
        return to_times(column, settings)
    if name == c.IMPRESSIONS:
        return to_id_lists(column, settings.list_separator)
    if name == c.DWELL_SECONDS:
        return to_numbers(column, settings.decimal)
    if name in _MEASURES:
        return to_integers(column, EVENT_SCHEMA.field(name).type, settings.decimal)
    return to_ids(column, settings.null_ids)


def _faults(
    cells: Mapping[str, Column], ours: Mapping[str, pa.Array], rows: int, horizon: datetime
) -> dict[str, Bools]:
    """Bad rows by reason. A row has only the first reason that applies."""
    times = ours.get(c.TIMESTAMP, pa.nulls(rows, EVENT_SCHEMA.field(c.TIMESTAMP).type))
    # Beside real dates, a time near zero is a placeholder. A log may also count from zero.
    dated = pc.any(pc.greater_equal(times, _BEFORE_ANY_LOG)).as_py()
    tests = {
        rejects.BAD_TIME: pc.less(times, _BEFORE_ANY_LOG if dated else _EPOCH).fill_null(True),
        rejects.FUTURE: pc.greater(times, horizon).fill_null(False),
        rejects.NO_LISTING: ~_has(ours, c.LISTING_ID, c.IMPRESSIONS, rows=rows),
    } | {f"unreadable {n}": unreadable(cells[n], ours[n]) for n in _MEASURES if n in ours}
    faults, sound = {}, np.ones(rows, bool)
    for reason, failed in tests.items():
        faults[reason] = sound & np.asarray(failed)
        sound &= ~faults[reason]
    return faults


def _has(columns: Mapping[str, pa.Array], *names: str, rows: int) -> Bools:
    """Which rows have a value in one of these columns."""
    present = [np.asarray(columns[name].is_valid()) for name in names if name in columns]
    return np.logical_or.reduce([np.zeros(rows, bool), *present])
