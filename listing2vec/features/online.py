"""Reading one visitor's events from records, and computing the ranking features from them."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cached_property, lru_cache
from itertools import accumulate, chain
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic_core import to_json

from listing2vec.core import columns as c
from listing2vec.core.arrays import Ints, Ragged
from listing2vec.core.errors import InputError
from listing2vec.core.events import EVENT_SCHEMA
from listing2vec.core.settings.logs import EventSettings
from listing2vec.features.activity import KINDS, NO_SEQUENCE, EventArrays, event_order, microseconds
from listing2vec.features.definition import FEATURES, Cause, Features, Questions, Values
from listing2vec.features.histories import Histories, Moments
from listing2vec.features.plain import NotPlain, plain_column, plain_ids, plain_time
from listing2vec.features.type_space import TypeSpace
from listing2vec.logs.batches import located
from listing2vec.logs.cleaning import converted, event_keys, types_by_key
from listing2vec.logs.names import bind, likely_event_column
from listing2vec.logs.numbers import unreadable
from listing2vec.logs.texts import to_ids
from listing2vec.logs.times import to_times

if TYPE_CHECKING:
    import pandas as pd

Records = Iterable[Mapping[str, Any]]
Time = datetime | str | float

_EVENT_ORDER = (c.TIMESTAMP, c.SEQUENCE, c.ARRIVAL)
_SETTING_NAMES = frozenset(EventSettings.model_fields)
_VALUES_REMEMBERED = 4096
_LONGEST_REMEMBERED = 100
_SCALARS = (bool, int, float, NoneType)
_AN_EVENT = '{"listing_id": "123", "timestamp": "2026-03-01T18:30:00Z", "event": "click"}'
_HISTORY_REMEDY = f"A history is a list of ids, oldest first, or a list of events like {_AN_EVENT}."


class RankingHistory:
    """One visitor's past: the ids that they clicked, oldest first, or their events in any order."""

    def __init__(self, given: Iterable[str] | Records, event_settings: Mapping[str, Any]) -> None:
        self._event_settings = event_settings
        self._ids: list[Any] = []
        self._records: list[Any] = []
        if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
            raise InputError(_HISTORY_REMEDY)
        frame: Any = given
        entries = frame.to_dict("records") if hasattr(frame, "columns") else list(given)
        are_records = [issubclass(one, Mapping) for one in set(map(type, entries))]
        if all(are_records):
            self._records = entries
        elif any(are_records):
            raise InputError(_HISTORY_REMEDY)
        else:
            self._ids = entries

    @cached_property
    def settings(self) -> EventSettings:
        known = {k: v for k, v in self._event_settings.items() if k in _SETTING_NAMES}
        return _parsed_settings(to_json(known))

    @property
    def has_times(self) -> bool:
        return bool(self._records)

    def clicks(self, at: Time | None = None) -> list[str]:
        """Return the clicked ids, oldest first. Of events, only those before `at` count."""
        if not self._records:
            return self._ids
        events = self.events().sort_by([(name, "ascending") for name in _EVENT_ORDER])
        wanted = pc.equal(events[c.EVENT], c.CLICK)
        if at is not None:
            times = events[c.TIMESTAMP].cast(pa.int64())
            wanted = pc.and_(wanted, pc.less(times, microseconds_of(at, self.settings)))
        return list(events[c.LISTING_ID].filter(wanted).to_pylist())

    def events(self) -> pa.Table:
        """Return the events as a log's reader leaves them. Bare ids are refused."""
        if columns := self._plain_columns():
            return pa.table(columns, EVENT_SCHEMA)
        return self._cleaned()

    def columns(self) -> dict[str, list[Any]]:
        """Return the columns of `events` as lists, with times in microseconds."""
        if columns := self._plain_columns():
            return columns
        events = self._cleaned()
        times = events[c.TIMESTAMP].cast(pa.int64()).to_pylist()
        return {**events.drop_columns(c.TIMESTAMP).to_pydict(), c.TIMESTAMP: times}

    def _plain_columns(self) -> dict[str, list[Any]] | None:
        try:
            return None if self._ids else _plain_events(self._records, self.settings)
        except (NotPlain, InputError):
            return None

    def _cleaned(self) -> pa.Table:
        with located("history"):
            if self._ids:
                raise InputError(f"Give a list of events, such as {_AN_EVENT}.")
            return _events(self._records, self.settings)


@lru_cache(64)
def _parsed_settings(text: bytes) -> EventSettings:
    return EventSettings.model_validate_json(text)


class CandidateFeatures(NamedTuple):
    """The features of one visitor's candidates."""

    ids: list[str] | list[str | None]
    values: Values

    def table(self) -> pa.Table:
        """Return `listing_id` and the features, which are null where they are unknown."""
        return pa.table({c.LISTING_ID: pa.array(self.ids, pa.string()), **self.values.columns()})

    def frame(self) -> "pd.DataFrame":
        """Return what `table().to_pandas()` would, in a fraction of its time."""
        import pandas as pd
        from pandas.api.internals import create_dataframe_from_blocks

        cosines = np.where(self.values.causes == Cause.NONE.value, self.values.cosines, np.nan)
        names = _column_index()
        ids = pd.array(self.ids, dtype=names.dtype)
        blocks = [(ids, np.arange(1)), (cosines, np.arange(1, len(names)))]
        return create_dataframe_from_blocks(blocks, pd.RangeIndex(len(ids)), names.view())


@lru_cache(1)
def _column_index() -> "pd.Index":
    import pandas as pd

    return pd.Index([c.LISTING_ID, *FEATURES])


def features_now(
    features: Features,
    event_settings: Mapping[str, Any],
    history: Records,
    candidates: Iterable[str],
    at: Time | None,
    user: Mapping[str, Any] | None,
) -> CandidateFeatures:
    """Compute each candidate's features. The settings say how the events are written."""
    past = RankingHistory(history, event_settings)
    if isinstance(candidates, str) or not isinstance(candidates, Iterable):
        raise InputError("`candidates` must be a list of listing ids.")
    given = list(candidates)
    try:
        ids = plain_ids(given)
    except NotPlain:
        with located("candidates"):
            ids = to_ids(column_of(given)).to_pylist()
    events, listing_ids = _as_arrays(past.columns())
    with located("user"):
        profile = {} if user is None else _profile(features.types, user)

    rows = features.listings.rows([*listing_ids, *(one or "" for one in ids)])
    time, histories = microseconds_of(at, past.settings), Histories.of(events)
    questions = Questions(
        Moments(np.zeros(1, np.int64), np.array([time])),
        Ragged(np.arange(len(listing_ids), len(rows), dtype=np.int32), np.array([0, len(ids)])),
        profile,
    )
    histories = histories.known_before(time) if at is None else histories
    return CandidateFeatures(ids, features.answer(questions, histories, rows))


def _as_arrays(columns: Mapping[str, list[Any]]) -> tuple[EventArrays, list[str]]:
    """Return one visitor's events as arrays, and the listing ids that those number."""
    lists = [shown or () for shown in columns[c.IMPRESSIONS]]
    listing_numbers = _numbered(chain(columns[c.LISTING_ID], *lists))
    label_numbers = _numbered(columns[c.SEARCH_ID] + columns[c.SESSION_ID])
    unordered = [
        [0] * len(lists),
        columns[c.TIMESTAMP],
        [NO_SEQUENCE if one is None else one for one in columns[c.SEQUENCE]],
        list(map(KINDS.index, columns[c.EVENT])),
        columns[c.ARRIVAL],
        list(map(listing_numbers.get, columns[c.LISTING_ID])),
        list(map(label_numbers.get, columns[c.SEARCH_ID])),
        list(map(label_numbers.get, columns[c.SESSION_ID])),
    ]
    integers = np.array(unordered, np.int64)
    order = event_order(*integers[:5])
    guests, times, _, kinds, _, listings, searches, sessions = integers.take(order, axis=1)
    measures = np.array([columns[c.POSITION], columns[c.DWELL_SECONDS]], np.float64)
    positions, dwell_seconds = measures.take(order, axis=1)
    lists = [lists[n] for n in order.tolist()]
    offsets = np.array([0, *accumulate(map(len, lists))])
    listed = np.fromiter(map(listing_numbers.get, chain(*lists)), np.int64)
    events = EventArrays(
        guests,
        times,
        kinds,
        listings,
        searches,
        sessions,
        positions,
        dwell_seconds,
        offsets,
        listed,
    )
    return events, list(listing_numbers)[1:]


def _numbered(ids: Iterable[Any]) -> dict[Any, int]:
    """Number the distinct ids from 0, after None, which gets -1."""
    return {one: number for number, one in enumerate(dict.fromkeys(chain([None], ids)), -1)}


def microseconds_of(at: Time | None, settings: EventSettings) -> int:
    """Return a time that is written as in the log, or by default the present."""
    if at is None:
        return microseconds(datetime.now(UTC))
    with suppress(NotPlain):
        return plain_time(at, settings)
    with located("at"):
        time = to_times(column_of([at]), settings)[0]
    if not time.is_valid:
        raise InputError(f"Cannot read the time at={at!r:.60}. Write 2026-03-01T18:30:00Z.")
    return int(time.value)


def _bound(records: list[Mapping[str, Any]], settings: EventSettings) -> dict[str, str]:
    """Return the records' key for each of our columns that they have."""
    header = tuple(map(str, dict.fromkeys(chain(*records))))
    return dict(_bound_header(header, tuple(settings.columns.items())))


@lru_cache(256)
def _bound_header(header: tuple[str, ...], mapping: tuple[tuple[str, str], ...]) -> dict[str, str]:
    bound = bind(header, c.EVENT_COLUMNS, dict(mapping))
    untyped = c.EVENT not in bound and (c.EVENT, "") not in mapping
    if untyped and (likely := likely_event_column(header)):
        raise InputError(f"Name the key {likely!r} `event`, or all would count as clicks.")
    return bound


def _plain_events(
    records: list[Mapping[str, Any]], settings: EventSettings
) -> dict[str, list[Any]]:
    """Return the columns that `_events` would, or raise `NotPlain` if a record needs it."""
    bound = _bound(records, settings)
    typed = _typed(records, bound.pop(c.EVENT, None), settings)
    columns: dict[str, list[Any]] = dict.fromkeys(EVENT_SCHEMA.names, [None] * len(typed))
    for our, their in bound.items():
        columns[our] = plain_column(our, [records[n].get(their) for n, _ in typed], settings)
    ids, lists, users = columns[c.LISTING_ID], columns[c.IMPRESSIONS], set(columns[c.USER_ID])
    is_complete = None not in columns[c.TIMESTAMP] and all(map(any, zip(ids, lists, strict=True)))
    if not is_complete or len(users - {None}) > 1:
        raise NotPlain
    kinds = [kind if one else c.IMPRESSION for one, (_, kind) in zip(ids, typed, strict=True)]
    columns[c.VISITOR] = columns[c.USER_ID] = ["guest"] * len(typed)
    return columns | {c.EVENT: kinds, c.ARRIVAL: [n for n, _ in typed]}


def _events(records: list[Mapping[str, Any]], settings: EventSettings) -> pa.Table:
    """Return the records as the reader of files would leave them, and all of one visitor."""
    bound = _bound(records, settings)
    typed = _typed(records, bound.pop(c.EVENT, None), settings)
    indices = [index for index, _ in typed]
    columns = {field.name: pa.nulls(len(typed), field.type) for field in EVENT_SCHEMA}
    for our, their in bound.items():
        with located(their):
            cells = column_of([records[index].get(their) for index in indices])
            columns[our] = converted(our, cells, settings)
        if our in (c.SEQUENCE, c.DWELL_SECONDS, c.POSITION):
            _refuse(unreadable(cells, columns[our]), indices, f"a number as its {their}")
    _refuse(columns[c.TIMESTAMP].is_null(), indices, "a timestamp, such as 2026-03-01T18:30:00Z")
    unlisted = columns[c.LISTING_ID].is_null()
    _refuse(pc.and_(unlisted, columns[c.IMPRESSIONS].is_null()), indices, "a listing_id")
    if pc.count_distinct(columns[c.USER_ID]).as_py() > 1:
        raise InputError("The events have more than one user_id. Give one guest's events.")
    kinds = pa.array([kind for _, kind in typed], pa.string())
    columns[c.EVENT] = pc.if_else(unlisted, c.IMPRESSION, kinds)
    columns[c.VISITOR] = columns[c.USER_ID] = pa.repeat("guest", len(typed))
    columns[c.ARRIVAL] = pa.array(indices, pa.int64())
    return pa.table(columns, EVENT_SCHEMA)


def _typed(
    records: list[Mapping[str, Any]], column: str | None, settings: EventSettings
) -> list[tuple[int, str]]:
    """Return each record's index with each of its types. `[events.types]` drops other types."""
    ours = {kind: [kind] for kind in c.EVENT_TYPES} | types_by_key(settings)
    values = [record.get(column or "", c.CLICK) for record in records]
    # A value that is one of the keys needs no cleaning.
    are_keys = set(map(type, values)) <= {str} and ours.keys() >= set(values)
    keys = values if are_keys else event_keys(column_of(values)).to_pylist()
    for index, key in enumerate(keys):
        if key not in ours and not settings.types:
            raise InputError(
                f"Event {index} has the type {key[:40]!r}. Use one of {', '.join(c.EVENT_TYPES)}."
            )
    return [(index, kind) for index, key in enumerate(keys) for kind in ours.get(key, [])]


def _refuse(faulty: pa.Array, indices: list[int], needed: str) -> None:
    if faulty.true_count:
        raise InputError(f"Event {indices[pc.index(faulty, True).as_py()]} needs {needed}.")


def _profile(types: TypeSpace | None, user: Mapping[str, Any]) -> dict[str, Ints]:
    """Return the buckets of one guest's attributes."""
    if not hasattr(user, "keys"):
        raise InputError('Give the guest\'s attributes, such as {"device": "iphone"}.')
    if types is None:
        return {}
    wanted = tuple(attribute.name for attribute in types.scheme.profile)
    bound = _bound_profile(tuple(map(str, dict(user))), wanted)
    return {our: _bucket(types, our, user[their]) for our, their in bound.items()}


@lru_cache(256)
def _bound_profile(given: tuple[str, ...], wanted: tuple[str, ...]) -> dict[str, str]:
    return bind(given, wanted, {})


def _bucket(types: TypeSpace, name: str, value: Any) -> Ints:
    """Return a value's bucket. Cleaning it takes dozens of Arrow calls, and guests share a few
    devices, languages and markets, so short values are remembered."""
    is_short = len(value) <= _LONGEST_REMEMBERED if type(value) is str else type(value) in _SCALARS
    known, key = types.known_buckets, (name, type(value), value) if is_short else None
    if (bucket := known.get(key)) is None:
        bucket = types.scheme.profile_buckets(pa.table({name: column_of([value])}))[name]
        if key:
            if len(known) >= _VALUES_REMEMBERED:
                known.clear()
            known[key] = bucket
    return bucket


def column_of(cells: list[Any]) -> pa.Array:
    """Return cells as a column of their type. Dates and mixed types become text, as in CSV."""
    types = set(map(type, cells)) - {NoneType}
    if any(issubclass(one, date) for one in types):
        cells = [_text(cell) if isinstance(cell, date) else cell for cell in cells]
    try:
        try:
            column = pa.array(cells, pa.string() if types <= {str} else None, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            column = pa.array([_text(cell) for cell in cells], pa.string())
    except UnicodeError:
        raise InputError("A value is not valid Unicode text.") from None
    if pa.types.is_struct(column.type):
        raise InputError("A value is an object. Give text, a number or a list of ids.")
    return column.cast(pa.string()) if pa.types.is_null(column.type) else column


def _text(cell: Any) -> str | None:
    if isinstance(cell, list | tuple | np.ndarray):
        return "|".join(map(str, cell))
    return None if cell is None or cell != cell else str(cell)
