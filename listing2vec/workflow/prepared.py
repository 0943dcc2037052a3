"""Sessions and their catalogue in one step, for the commands that publish nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from listing2vec.core.events import EventLog
from listing2vec.core.funnel import Funnel
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.logs.catalogue import read_catalogue
from listing2vec.logs.events import read_events
from listing2vec.sessions.build import build_sessions
from listing2vec.sessions.lines import read_session_files


@dataclass(frozen=True)
class SessionsRead:
    sessions: Sessions
    funnel: Funnel
    log: EventLog | None
    """None for a sessions file."""


@dataclass(frozen=True)
class Prepared(SessionsRead):
    catalogue: pa.Table


@contextmanager
def prepared(
    events: Sequence[str], listings: str | None, settings: Settings, bookings: str | None = None
) -> Iterator[Prepared]:
    """As `sessions_read`, with the catalogue."""
    with sessions_read(events, settings, bookings) as read:
        catalogue = read_catalogue(listings, settings, read.log)
        yield Prepared(read.sessions, read.funnel, read.log, catalogue)


@contextmanager
def sessions_read(
    events: Sequence[str],
    settings: Settings,
    bookings: str | None = None,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Iterator[SessionsRead]:
    """The files behind the result are removed when the block ends."""
    with TemporaryDirectory(prefix="listing2vec-") as work:
        out, log = Path(work, "sessions"), None
        if settings.events.format == "sessions":
            funnel = read_session_files(events, settings, out, bookings)
        else:
            log = read_events(
                events, settings, Path(work), bookings=bookings, since=since, until=until
            )
            funnel = build_sessions(log, settings, out)
        yield SessionsRead(Sessions.open(out), funnel, log)
