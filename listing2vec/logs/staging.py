"""The first pass over the events: every file, a batch at a time, into typed Parquet parts."""

import logging
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.errors import InputError
from listing2vec.core.progress import progress
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.attributes import Unread
from listing2vec.logs.batches import PendingBatch, Wanted, located
from listing2vec.logs.cleaning import COLUMNS, NO_VISITOR, Cleaned, clean
from listing2vec.logs.formats import read_batches
from listing2vec.logs.names import missing_column, sought
from listing2vec.logs.rejects import Rejects
from listing2vec.logs.sources import Source
from listing2vec.logs.synonyms import guess_columns
from listing2vec.logs.window import Window

logger = logging.getLogger(__name__)

_MOST_THREADS = 8
_NAMED_EVENTS = 30
_REQUIRED = ((c.LISTING_ID, c.IMPRESSIONS), (c.TIMESTAMP,), (c.USER_ID, c.SESSION_ID))


@dataclass
class Staging:
    """The rows that are sound in themselves. Duplicates and the window need a second pass."""

    folder: Path
    settings: EventSettings
    window: Window
    rejects: Rejects
    read: int = 0
    staged: int = 0
    columns: set[str] = field(default_factory=set)
    _without_visitor: int = 0
    _unmapped: Counter[str] = field(default_factory=Counter)
    _unread: Unread = field(default_factory=Unread)
    _headers: dict[Source, list[str]] = field(default_factory=dict)

    def fill(self, sources: Sequence[Source]) -> None:
        self.folder.mkdir(parents=True)
        numbers = {source: number for number, source in enumerate(sources)}
        threads = min(usable_cpus(), _MOST_THREADS)
        wanted = Wanted(sought(COLUMNS, self.settings.columns))
        opened = 0
        with ThreadPoolExecutor(threads) as pool, progress("Reading events", len(sources)) as step:
            for group in self.window.groups(sources):
                running: deque[Future[Cleaned]] = deque()
                for source in group:
                    for pending in read_batches(source, self.settings, wanted):
                        running.append(pool.submit(self._stage, pending, source, numbers[source]))
                        if len(running) > threads:
                            self._count(running.popleft().result())
                            step.advance(0, f"{self.read:,} rows")
                    step.advance()
                while running:
                    self._count(running.popleft().result())
                opened += len(group)
        if opened < len(sources):
            logger.info("Skipped %d file(s) dated outside the window.", len(sources) - opened)
        self._check_mapping()
        self._unread.warn("Events")
        self.rejects.judge(self.read, self.settings.max_bad_share)

    @property
    def dropped(self) -> Counter[str]:
        named = self._unmapped.most_common(_NAMED_EVENTS)
        dropped = Counter({f"unmapped event {value!r}": count for value, count in named})
        dropped["other unmapped events"] = self._unmapped.total() - dropped.total()
        dropped[NO_VISITOR] = self._without_visitor
        return dropped + self.rejects.counts

    def _stage(self, pending: PendingBatch, source: Source, number: int) -> Cleaned:
        cleaned = clean(pending(), source, number, self.settings, self.window.horizon)
        if len(cleaned.events):
            pq.write_table(
                cleaned.events,
                self.folder / f"{uuid4().hex}.parquet",
                use_dictionary=[c.EVENT, c.MARKET, c.LISTING_TYPE],
                write_statistics=[c.TIMESTAMP],
            )
        return cleaned

    def _count(self, cleaned: Cleaned) -> None:
        if cleaned.source not in self._headers:
            self._headers[cleaned.source] = cleaned.header
            self._check_header(cleaned)
        self.read += cleaned.read
        self.columns.update(cleaned.events.column_names)
        self._without_visitor += cleaned.without_visitor
        self._unmapped.update(cleaned.unmapped)
        self.rejects.add(cleaned.bad)
        self._unread.update(cleaned.unread)
        if len(cleaned.events):
            self.staged += len(cleaned.events)
            self.window.see(cleaned.events[c.TIMESTAMP])

    def _check_header(self, cleaned: Cleaned) -> None:
        found, mapping = cleaned.events.column_names, self.settings.columns
        with located(cleaned.source.url):
            if len(cleaned.header) == 1 and found == [c.ARRIVAL]:
                raise InputError(
                    'There is no header of event columns. Set events.format = "sessions" if each '
                    "line is a session of ids."
                )
            for names in _REQUIRED:
                if not set(names) & set(found):
                    raise missing_column(names[0], cleaned.header, mapping, "events")
        if c.EVENT in found or mapping.get(c.EVENT) == "":
            return
        if likely := guess_columns(cleaned.header, [c.EVENT], "events").get(c.EVENT):
            logger.warning(
                "%s: Every row counts as a click. If the column %r says what happened, set "
                'events.columns.event to it; if not, set events.columns.event to "".',
                *(cleaned.source.url, likely),
            )

    def _check_mapping(self) -> None:
        """A file may lack an optional column, but one that no file has is a mistake."""
        named = [our for our, their in self.settings.columns.items() if their]
        if self.settings.types and self.settings.columns.get(c.EVENT) != "":
            named.append(c.EVENT)
        for source, header in list(self._headers.items())[:1]:
            for our in named:
                if our not in self.columns:
                    with located(source.url):
                        raise missing_column(our, header, self.settings.columns, "events")
