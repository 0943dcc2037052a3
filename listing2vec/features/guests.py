"""A log of any size, some whole guests at a time, and what the users file says of them."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.catalogue.tables import with_column
from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Ints, pair_keys
from listing2vec.core.catalogue import rows_among
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.errors import InputError
from listing2vec.core.events import EVENT_SCHEMA
from listing2vec.core.settings import Settings
from listing2vec.core.settings.sessions import SessionSettings
from listing2vec.features.activity import Activity, microseconds, run_starts
from listing2vec.features.type_space import USER_OUTCOMES
from listing2vec.logs.batches import located
from listing2vec.logs.database import Database, connect
from listing2vec.logs.names import bind
from listing2vec.logs.sources import find_sources, last_modified
from listing2vec.logs.tables import read_table
from listing2vec.logs.texts import Column, to_text
from listing2vec.logs.times import to_times

logger = logging.getLogger(__name__)

EVENT_COLUMNS = ", ".join(EVENT_SCHEMA.names)
_SIZE_OF_A_GROUP = 400_000
"""Events plus the listings in their `impressions`: their features take a few hundred megabytes."""
_SIZE_OF_A_PIECE = 200_000
"""In the same unit. Three pieces of one visitor are held at once."""
_EARLIER_BOOKINGS = 10_000
_BUSY_VISITOR = (
    "A visitor has over %s events and shown listings, so its features and labels use only about "
    "the nearest %s on each side. If its id is a bot's or stands for many people, add it to "
    "events.null_ids."
)
_EVENTS_A_BATCH = 8192
_SORT_MEMORY = "700MB"
"""A sort takes all the memory that it may, although it spills at little cost."""
_SORT_THREADS = 4
_VALID_FROM = "valid_from"


@contextmanager
def database_for_guests(settings: Settings, work: Path) -> Iterator[Database]:
    """Yield a database whose sorts leave room for the features, unless the user set its limit."""
    with connect(settings, work) as database:
        if settings.sessions.memory_limit == SessionSettings().memory_limit:
            database.execute(f"SET memory_limit = '{_SORT_MEMORY}'")
            database.execute(f"SET threads = {min(usable_cpus(), _SORT_THREADS)}")
        yield database


def by_guests(database: Database, query: str) -> Iterator[Activity]:
    """The events that `query` selects, in groups that never part a guest's."""
    return map(Activity.of, _groups(_sorted(database, query, c.VISITOR)))


def in_bounded_groups(database: Database, query: str) -> Iterator[tuple[Activity, Bools]]:
    """Do as `by_guests` does, but cut a very busy visitor's events into pieces, by time.

    A piece comes with the pieces before and after it, and with earlier bookings. The mask is false
    for those, since they are there only for the histories and the labels of the others.
    """
    batches = _sorted(database, query, c.VISITOR, c.TIMESTAMP, c.ARRIVAL, c.EVENT)
    nothing = before = bookings = EVENT_SCHEMA.empty_table()
    warned = False
    for group, following in pairwise(chain(_groups(_with_cuts(batches)), [nothing])):
        last = group[c.VISITOR][-1]
        after = _events_of(last, following)
        context = [bookings, before, after]
        own = np.arange(len(group) + sum(map(len, context))) < len(group)
        activity = Activity.of(pa.concat_tables([group, *context]).append_column("own", [own]))
        yield activity, np.asarray(activity.table["own"])

        dropped = _events_of(last, pa.concat_tables([bookings, before])) if after else nothing
        if dropped and not warned:
            logger.warning(_BUSY_VISITOR, f"{2 * _SIZE_OF_A_PIECE:,}", f"{_SIZE_OF_A_PIECE:,}")
            warned = True
        bookings = dropped.filter(pc.field(c.EVENT) == c.BOOK)[-_EARLIER_BOOKINGS:]
        before = _events_of(last, group) if after else nothing


def _sorted(database: Database, query: str, *keys: str) -> Iterable[pa.RecordBatch]:
    events = database.sql(f"SELECT {EVENT_COLUMNS} FROM ({query}) ORDER BY {', '.join(keys)}")
    return filter(len, events.to_arrow_reader(_EVENTS_A_BATCH))


def _with_cuts(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch | None]:
    """Yield the same events, and None each time that one visitor's fill another piece."""
    visitor, held = None, 0
    for batch in batches:
        visitors, sizes = batch[c.VISITOR], _sizes(batch)
        starts = np.append(True, pc.not_equal(visitors[1:], visitors[:-1]))
        through = np.cumsum(sizes)
        through -= (through - sizes)[run_starts(starts)]
        if visitors[0] == visitor:
            through[np.cumsum(starts) == 1] += held
        visitor, held, start = visitors[-1], through[-1], 0
        crossing = through // _SIZE_OF_A_PIECE > (through - sizes) // _SIZE_OF_A_PIECE
        for cut in np.flatnonzero(crossing).tolist():
            yield from [batch[start:cut], None] if start < cut else [None]
            start = cut
        yield batch[start:]


def _groups(batches: Iterable[pa.RecordBatch | None]) -> Iterator[pa.Table]:
    """Yield the events in groups that end with a visitor's last event, or at a None."""
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in chain(batches, [None]):
        border = 0
        if batch is not None and (size := size + int(_sizes(batch).sum())) > _SIZE_OF_A_GROUP:
            border = pc.index(batch[c.VISITOR], batch[c.VISITOR][-1]).as_py()
            waiting += [batch[:border]] if border else []
        if waiting and (border or batch is None):
            yield pa.Table.from_batches(waiting).cast(EVENT_SCHEMA)
            waiting, size = [], 0
        waiting += [] if batch is None else [batch[border:]]


def _sizes(events: pa.RecordBatch) -> Ints:
    return 1 + np.asarray(pc.list_value_length(events[c.IMPRESSIONS]).fill_null(0), np.int64)


def _events_of(visitor: pa.Scalar, events: pa.Table) -> pa.Table:
    return events.filter(pc.equal(events[c.VISITOR], visitor))


@dataclass(frozen=True)
class Users:
    """Attributes of guests, each row from a time on. Without a users file, there are none."""

    ids: pa.Array
    times: Ints
    """When each row became valid, in microseconds. Rows are in order of id and time."""
    attributes: pa.Table

    @classmethod
    def read(cls, location: str | None, names: Sequence[str], settings: Settings) -> Self:
        """Keeps those of the columns `names` that the file has.

        A row is valid from its `valid_from`, or else from when the file was last modified.
        """
        if location is None:
            return cls(pa.array([], pa.string()), np.empty(0, np.int64), pa.table({}))
        table = read_table(location, settings, [c.USER_ID])
        times = pa.nulls(len(table), pa.int64())
        with located(location):
            bound = bind(table.column_names, [c.USER_ID, _VALID_FROM, *names], {})
            if dates := bound.pop(_VALID_FROM, None):
                times = _valid_from(table[dates], settings)
        saved = microseconds(last_modified(find_sources([location])))
        columns = {our: table[their] for our, their in bound.items()}
        given = pa.table(columns | {_VALID_FROM: times.fill_null(saved)})
        given = table = given.filter(given[c.USER_ID].is_valid())
        keys = [c.USER_ID, _VALID_FROM]
        if pc.count_distinct(table[c.USER_ID]).as_py() < len(table):
            table = table.group_by(table.column_names).aggregate([])
            counts = table.group_by(keys).aggregate([([], "count_all")])
            if len(counts) < len(table):
                user = counts[c.USER_ID][np.argmax(counts["count_all"])]
                raise InputError(
                    f"{location} has different rows for the user of its row "
                    f"{pc.index(given[c.USER_ID], user).as_py() + 1:,}. Keep one row for each "
                    f"user_id, or give each of a user's rows its own {_VALID_FROM}."
                )
        table = table.sort_by([(key, "ascending") for key in keys])
        ids, times = table[c.USER_ID].combine_chunks(), table[_VALID_FROM].to_numpy()
        return cls(ids, times, table.drop_columns(keys))

    def known_by(self, time: int) -> bool:
        """Return whether any row was valid at this time, in microseconds."""
        return bool((self.times <= time).any())

    def profiles(self, user_ids: Column, times: Ints) -> pa.Table:
        """Return each user's row as of each time, with nulls for a user whom the file lacks.

        Before a user's first row that row stands in, without the columns that bookings move.
        """
        if not self.attributes.num_columns:
            return self.attributes
        first = np.asarray(pc.index_in(user_ids, self.ids).fill_null(-1))
        moments, keys = self._keys
        latest = keys.searchsorted(pair_keys(first, moments.searchsorted(times, "right"))) - 1
        table = self.attributes.take(pa.array(np.maximum(first, latest), mask=first < 0))
        for name in set(USER_OUTCOMES).intersection(table.column_names):
            unknown = pc.if_else(latest < first, pa.scalar(None, table[name].type), table[name])
            table = with_column(table, name, unknown)
        return table

    @cached_property
    def _keys(self) -> tuple[Ints, Ints]:
        """The distinct times, and each row's user and place among those as one sorted key."""
        moments, places = np.unique(self.times, return_inverse=True)
        return moments, pair_keys(rows_among(self.ids, self.ids), places)


def _valid_from(column: Column, settings: Settings) -> pa.Array:
    times = to_times(column, settings.events.model_copy(update={"time_format": None}))
    if unread := times.null_count - to_text(column).null_count:
        raise InputError(
            f"{unread:,} value(s) of {_VALID_FROM} are no time. Write them as 2026-03-01 14:30."
        )
    return times.cast(pa.int64())
