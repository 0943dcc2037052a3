"""The state and the event log together: taking events, reading them, and erasing a visitor."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Final, NamedTuple

from listing2vec.core.errors import InputError, StateUnavailable
from listing2vec.core.files import is_url
from listing2vec.features.activity import microseconds
from listing2vec.live.cache import CounterCache
from listing2vec.live.event_log import EventLogFolder
from listing2vec.live.intake import Intake
from listing2vec.live.redis_state import RedisState
from listing2vec.live.sqlite_state import SqliteState
from listing2vec.live.state import READ_SECONDS, WRITE_SECONDS, Changes, State
from listing2vec.native import live as native

logger = logging.getLogger(__name__)

EVENTS_A_TRANSACTION: Final = 1000
_PAUSE_SECONDS = 1.0
"""After a read has failed, the next ones fail at once for this long, so that none queue up."""


class RefusedEvent(NamedTuple):
    index: int  # type: ignore[assignment]
    """The event's index among those that were sent, from 0."""
    cause: str


class TrackResult(NamedTuple):
    taken: int
    """How many events are now stored. One that was sent before is included, and counts once."""
    refused: list[RefusedEvent]


class ForgetResult(NamedTuple):
    events: int
    """How many events were erased from the state."""
    logged_rows: int
    """How many rows were erased from the event log."""


def open_state(location: str | Path) -> State:
    """Open an SQLite file, which is created if need be, or a redis:// URL."""
    if str(location).startswith(("redis://", "rediss://")):
        return RedisState(str(location))
    if is_url(location):
        raise InputError("The state is a file on a local disk, or a redis:// URL.")
    return SqliteState(Path(location))


class Tracker:
    """Reads and writes a state. Threads may share it, and many processes may share the state."""

    def __init__(self, state: str | Path, event_log: str | Path | None = None) -> None:
        self._state = open_state(state)
        self.event_log = None if event_log is None else EventLogFolder(event_log)
        self._cache = CounterCache()
        self._failed_at: float | None = None

    def track(self, events: Any, intake: Intake) -> TrackResult:
        """Store records or a DataFrame. The good events are stored whatever the others hold."""
        records, sent = _records(events), 0
        refused: list[RefusedEvent] = []
        while some := list(islice(records, EVENTS_A_TRANSACTION)):
            now = microseconds(datetime.now(UTC))
            received = intake.receive(some, now, with_rows=self.event_log is not None)
            refused += [
                RefusedEvent(sent + n, cause) for n, cause in sorted(received.refused.items())
            ]
            sent += len(some)
            with self._transaction() as values:
                repeated = set(values.apply(received.events))
                # The log comes first. If the commit then fails, the sender tries again, and a run
                # drops the repeated rows. The other way round, a retry would never be logged.
                if self.event_log and (rows := received.rows):
                    self.event_log.append(rows[index] for index in sorted(rows.keys() - repeated))
        return TrackResult(sent - len(refused), refused)

    def count(self, events: native.Events) -> None:
        """Add a query's own events to the state. It waits only briefly for other writers."""
        with self._transaction(READ_SECONDS) as values:
            values.apply(events)

    def context(
        self, visitor_id: str | None, at: int | None = None, candidates: Sequence[str] = ()
    ) -> native.Context:
        """Read a visitor's history, and in the same request the counters of some candidates."""
        return native.Context.read(native.Values(self._read), visitor_id, at, candidates)

    @contextmanager
    def _transaction(self, wait_seconds: float = WRITE_SECONDS) -> Iterator[native.Values]:
        with self._state.transaction(wait_seconds) as transaction:
            values = native.Values(partial(self._cache.read, transaction.read))
            yield values
            transaction.changes = Changes(*values.changes())
            update = self._cache.journal(transaction.read, transaction.changes)
        self._cache.apply(update)

    def _read(self, keys: Sequence[str]) -> list[bytes | None]:
        """Read from the state, but do not wait for one that has just failed."""
        if self._failed_at and time.monotonic() < self._failed_at + _PAUSE_SECONDS:
            raise StateUnavailable("The state failed a moment ago. Try again shortly.")
        try:
            values = self._cache.read(self._state.read, keys)
        except StateUnavailable as error:
            if self._failed_at is None:
                logger.error("%s Until it is back, answers come from the nightly model.", error)
            self._failed_at = time.monotonic()
            raise
        if self._failed_at:
            self._failed_at = None
            logger.info("The state is back.")
        return values

    def forget(self, visitor_ids: Sequence[str], log_names: Mapping[str, str]) -> ForgetResult:
        """Erase visitors, and what they did anonymously on the devices where they logged in."""
        rows, devices = (
            self.event_log.erase(visitor_ids, log_names)
            if self.event_log and visitor_ids
            else (0, set())
        )
        with self._transaction() as values:
            events = sum(map(values.erase_user, visitor_ids))
            events += sum(map(values.erase_device, [*visitor_ids, *devices]))
        return ForgetResult(events, rows)

    def close(self) -> None:
        self._state.close()


def _records(events: Any) -> Iterator[Any]:
    """Return the records of a list, or of a pandas, Polars or Arrow table, or a single record."""
    if isinstance(events, Mapping):
        return iter([events])
    if hasattr(events, "columns"):
        from listing2vec.logs.sources.frames import arrow_table

        batches = arrow_table(events, "events").to_batches(EVENTS_A_TRANSACTION)
        return (record for batch in batches for record in batch.to_pylist())
    if isinstance(events, str | bytes) or not isinstance(events, Iterable):
        raise InputError("Give events as a list of dicts or a DataFrame, with the log's columns.")
    return iter(events)
