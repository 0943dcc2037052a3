"""The span of time that a run reads, and the date partitions that can hold it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from itertools import groupby, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.logs.partitions import partition_days
from listing2vec.logs.sources import Source

_DAY = timedelta(days=1)
_STRAY_GAP = timedelta(days=7)
_STRAY_SHARE = 0.01


@dataclass(frozen=True)
class Span:
    """The times with `start <= time < end`."""

    start: datetime
    end: datetime


_ALWAYS = Span(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


@dataclass
class Window:
    """What the caller and `window_days` ask for."""

    since: datetime | None
    until: datetime | None
    days: float | None
    _rows: Counter[date] = field(default_factory=Counter)
    _latest: dict[date, datetime] = field(default_factory=dict)

    @property
    def horizon(self) -> datetime:
        """No real event is this late, even with a wrong time zone."""
        tomorrow = datetime.now(UTC) + _DAY
        return max(tomorrow, self.until or tomorrow)

    def span(self) -> Span:
        """Without `until`, it follows the events seen so far."""
        starts, end = [self.since or _ALWAYS.start], self.until or _ALWAYS.end
        newest = self._newest()
        if self.days and (anchor := self.until or newest):
            starts.append(anchor - timedelta(days=self.days))
        return Span(max(starts), newest + timedelta(microseconds=1) if newest else end)

    def see(self, times: pa.ChunkedArray) -> None:
        if self.days is None or self.until is not None:
            return
        days = pa.table({"day": pc.cast(times, pa.timestamp("us")).cast(pa.date32()), "t": times})
        for day in days.group_by("day").aggregate([("t", "count"), ("t", "max")]).to_pylist():
            self._rows[day["day"]] += day["t_count"]
            self._latest[day["day"]] = max(day["t_max"], self._latest.get(day["day"], day["t_max"]))

    def groups(self, sources: Sequence[Source]) -> Iterator[list[Source]]:
        """The files worth reading, newest partition first. `see` each group before the next.

        A partition may hold rows from a day before or after its own: time zones, late arrivals.
        """
        days = partition_days(sources)
        yield [source for source in sources if source not in days]
        dated = sorted(((day, source) for source, day in days.items()), reverse=True)
        size_read = 0
        for day, pairs in groupby(dated, key=lambda pair: pair[0]):
            group = sorted(source for _, source in pairs)
            size = sum(source.size for source in group)
            # While little has been read, the newest event may be a stray in a partition of its own.
            settled = self.until is not None or size_read * 10 > size
            start = self.span().start if settled else self.since
            if (start and day + 2 * _DAY <= start) or (self.until and day - _DAY >= self.until):
                continue
            size_read += size
            yield group

    def _newest(self) -> datetime | None:
        """The latest time, passing over a few strays that come long after everything else."""
        days = sorted(self._rows, reverse=True)
        allowed = _STRAY_SHARE * self._rows.total()
        newest, passed = days[:1], 0
        for later, earlier in pairwise(days):
            passed += self._rows[later]
            if passed > allowed:
                break
            if later - earlier > _STRAY_GAP:
                newest = [earlier]
        return self._latest[newest[0]].astimezone(UTC) if newest else None
