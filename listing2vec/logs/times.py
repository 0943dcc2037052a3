"""Columns of times, from epoch numbers, text or typed cells."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core.arrays import Floats
from listing2vec.core.errors import InputError, SettingsError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.clues import Ambiguous, Clues
from listing2vec.logs.spelled_times import LOCAL, UTC_TIME, from_spelled, localized
from listing2vec.logs.texts import Column, plain, to_text

_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?"
_MACHINE_FORMS = {
    _ISO + r"(Z|[+-]\d\d(:?\d\d)?)$": UTC_TIME,
    _ISO + "$": LOCAL,
    r"^\d{1,19}$": pa.int64(),
    r"^\d{1,19}(\.\d+)?$|^\d\.\d{9,}[eE]\+?\d\d$": pa.float64(),
}
_BARE_DATE = r"^(\d{1,8}|[^:]*[^:\d.][^:]*|\d+\.\d+\.\d+)$"
"""A time that has no clock in it, and is too short to be an epoch time."""
_MICROSECONDS_A_DAY = 86_400e6
_SPREADSHEET_DAY_OF_1970 = 25_569
_NOT_EPOCH = {
    "spreadsheet": (36_526, 55_000),
    "%Y%m%d": (1990e4, 2100e4),
    "%Y%m%d%H%M": (1990e8, 2100e8),
    "%Y%m%d%H%M%S": (1990e10, 2100e10),
}
"""A column that lies within one of these ranges more likely has that format."""


def to_times(column: Column, settings: EventSettings, clues: Clues | None = None) -> pa.Array:
    """Microseconds in UTC, null where a cell is empty or unreadable. Ambiguous dates raise."""
    array, clues = plain(column), clues or Clues()
    if pa.types.is_timestamp(array.type) or pa.types.is_date(array.type):
        return _from_typed(array, settings, clues)
    patterned = "%" in (settings.time_format or "")
    if (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)) and not patterned:
        return _from_typed(array, settings, clues)
    text = to_text(array)
    times = _from_pattern(text, settings) if patterned else pa.nulls(len(text), UTC_TIME)
    for form, kind in _MACHINE_FORMS.items():
        if times.null_count == text.null_count:
            return times
        if patterned and not pa.types.is_timestamp(kind):
            continue
        left = pc.if_else(times.is_null(), text, None) if times.null_count < len(text) else text
        if (typed := _cast_matching(left, form, kind)) is not None:
            times = pc.coalesce(times, _from_typed(typed, settings, clues))
    left = pc.and_(times.is_null(), text.is_valid())
    distinct = text.filter(left).dictionary_encode()
    spelled = from_spelled(distinct.dictionary, settings.timezone, None if patterned else clues)
    return pc.replace_with_mask(times, left, spelled.take(distinct.indices))


def at_end_of_bare_dates(times: pa.Array, column: Column, timezone: str) -> pa.Array:
    """The `times` of a column, with the day's last second where a cell has no time of day."""
    bare = pc.match_substring_regex(to_text(column), _BARE_DATE).fill_null(False)
    if not bare.true_count:
        return times
    local = pc.local_timestamp(times.cast(pa.timestamp("us", timezone)))
    at_midnight = pc.equal(local, pc.floor_temporal(local, unit="day"))
    ends = localized(pc.add(local, timedelta(days=1, seconds=-1)), timezone)
    return pc.if_else(pc.and_(bare, at_midnight), ends, times)


def parse_time(text: str, timezone: str) -> datetime:
    """One time from a command line, in UTC. Without an offset it is a time in `timezone`."""
    with suppress(InputError):
        time = to_times(pa.array([text]), EventSettings(timezone=timezone))[0]
        if time.is_valid and not re.fullmatch(r"\d{1,8}", text):
            return time.as_py().astimezone(UTC)
    raise InputError(f"Cannot read the time {text!r}. Write 2026-03-01 or 2026-03-01T18:30:00Z.")


def _cast_matching(text: pa.Array, form: str, kind: pa.DataType) -> pa.Array | None:
    first = text.drop_null()[:1].to_pylist()
    if pa.types.is_timestamp(kind) and re.match(form, first[0]):
        with suppress(pa.ArrowInvalid):
            return text.cast(kind)
    with suppress(pa.ArrowInvalid):
        return pc.if_else(pc.match_substring_regex(text, form), text, None).cast(kind)
    return None


def _from_typed(array: pa.Array, settings: EventSettings, clues: Clues) -> pa.Array:
    if pa.types.is_timestamp(array.type) and array.type.tz:
        return array.cast(UTC_TIME, safe=False)
    if pa.types.is_temporal(array.type):
        return localized(array.cast(LOCAL, safe=False), settings.timezone)
    numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    known = (numbers >= 0) & (numbers < 9e18)
    numbers = np.where(known, numbers, 0)
    if settings.time_format == "spreadsheet":
        days = np.minimum(numbers, 1e6) - _SPREADSHEET_DAY_OF_1970
        micros = np.round(days * _MICROSECONDS_A_DAY, -3).astype(np.int64)
        return localized(pa.array(micros, LOCAL, mask=~known), settings.timezone)
    if settings.time_format is None and known.any():
        _refuse_lookalikes(numbers[known], clues)
    # The unit is the one that puts a time before the year 5138: seconds, milli- or microseconds.
    scale = np.select([numbers < 1e11, numbers < 1e14, numbers < 1e17], [1e6, 1e3, 1], 0)
    micros = np.round(numbers * scale).astype(np.int64)
    if not scale.all():
        nanos = array.cast(pa.int64(), safe=False).fill_null(0).to_numpy()
        micros = np.where(scale == 0, nanos // 1000, micros)
    return pa.array(micros, UTC_TIME, mask=~known)


def _refuse_lookalikes(numbers: Floats, clues: Clues) -> None:
    least, most = numbers.min(), numbers.max()
    for time_format, (low, high) in _NOT_EPOCH.items():
        clues.note(f"not {time_format}", least < low or most >= high)
    for time_format in _NOT_EPOCH:
        if not clues.holds(f"not {time_format}"):
            raise Ambiguous(
                f"The time {numbers[0]:.15g} is probably not an epoch time. Set "
                f'events.time_format to "{time_format}", or to "epoch" if it is one.'
            )


def _from_pattern(text: pa.Array, settings: EventSettings) -> pa.Array:
    pattern, distinct = str(settings.time_format), text.dictionary_encode()
    try:
        if find_spec("pandas"):
            import pandas as pd

            written = distinct.dictionary.to_pandas()
            parsed = pa.array(pd.to_datetime(written, format=pattern, errors="coerce", utc=True))
        else:  # A server has no pandas, and its requests are too small to need pandas' speed.
            parsed = pa.array(
                [_strptime(one, pattern) for one in distinct.dictionary.to_pylist()], UTC_TIME
            )
    except (ValueError, re.error) as error:
        raise SettingsError(f"Setting events.time_format: {error}.") from None
    times = parsed.cast(UTC_TIME, safe=False).take(distinct.indices)
    return times if "%z" in pattern.lower() else localized(times.cast(LOCAL), settings.timezone)


def _strptime(text: str, pattern: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(text, pattern)
    return None
