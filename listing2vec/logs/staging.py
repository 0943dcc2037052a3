"""The pass over the user's files: each batch is cleaned, counted and written as a part."""

import logging
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.progress import progress
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.attributes import Attributes, Unread
from listing2vec.logs.batches import PendingBatch, Wanted
from listing2vec.logs.cleaning import COLUMNS, Cleaned, clean, types_by_key
from listing2vec.logs.duplicates import Duplicates
from listing2vec.logs.formats import read_batches
from listing2vec.logs.headers import check_header, check_mapping, warn_of_untyped
from listing2vec.logs.names import sought
from listing2vec.logs.parts import Part, completed, log_schema, with_our_types
from listing2vec.logs.rejects import Rejects
from listing2vec.logs.sources import Source
from listing2vec.logs.window import Window

logger = logging.getLogger(__name__)

_MOST_THREADS = 8
_NAMED_EVENTS = 30


def reading_threads() -> int:
    """Each thread holds a batch, so their number bounds the memory."""
    return min(usable_cpus(), _MOST_THREADS)


@dataclass
class Staging:
    """Gathers the rows that are sound in themselves. Duplicates and the window come after."""

    folder: Path
    settings: EventSettings
    attributes: Attributes
    window: Window
    rejects: Rejects
    duplicates: Duplicates
    read: int = 0
    parts: list[Part] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)
    _without_visitor: int = 0
    _unmapped: Counter[str] = field(default_factory=Counter)
    _unread: Unread = field(default_factory=Unread)
    _headers: dict[Source, list[str]] = field(default_factory=dict)

    def fill(self, sources: Sequence[Source]) -> None:
        numbers = {source: number for number, source in enumerate(sources)}
        wanted = Wanted(sought([*COLUMNS, *self.attributes.schema.names], self.settings.columns))
        threads = reading_threads()
        with ThreadPoolExecutor(threads) as pool, progress("Reading events", len(sources)) as step:
            for group in self.window.groups(sources):
                running: deque[Future[tuple[Cleaned, Part | None]]] = deque()
                for source in group:
                    for pending in read_batches(source, self.settings, wanted):
                        running.append(pool.submit(self._stage, pending, source, numbers[source]))
                        if len(running) > threads:
                            self._count(*running.popleft().result())
                            step.advance(0, f"{self.read:,} rows")
                    step.advance()
                while running:
                    self._count(*running.popleft().result())
        if skipped := len(sources) - step.done:
            logger.info("Skipped %d file(s) dated outside the window.", skipped)
        if self._headers:
            check_mapping(self.columns, *next(iter(self._headers.items())), self.settings)
        warn_of_untyped(self._headers, self.settings)
        self._unread.warn("Events")
        self.rejects.judge(self.read, self.settings.max_bad_share)

    @property
    def header(self) -> list[str]:
        return list(dict.fromkeys(name for header in self._headers.values() for name in header))

    @property
    def dropped(self) -> Counter[str]:
        named = self._unmapped.most_common(_NAMED_EVENTS)
        dropped = Counter({f"unmapped event {value!r}": count for value, count in named})
        dropped["other unmapped events"] = self._unmapped.total() - dropped.total()
        dropped["no user_id or session_id"] = self._without_visitor
        return dropped + self.rejects.counts

    def _stage(
        self, pending: PendingBatch, source: Source, number: int
    ) -> tuple[Cleaned, Part | None]:
        cleaned = clean(
            pending(), source, number, self.settings, self.attributes, self.window.horizon
        )
        if not len(cleaned.events):
            return cleaned, None
        name = f"{cleaned.events[c.ARRIVAL][0].as_py():016x}.parquet"
        self.duplicates.note(cleaned.events, name)
        events = completed(
            cleaned.events, log_schema(cleaned.events.column_names, self.attributes.schema)
        )
        events = events.set_column(
            events.schema.get_field_index(c.VISITOR),
            c.VISITOR,
            pc.coalesce(events[c.USER_ID], events[c.SESSION_ID]),
        )
        events = with_our_types(events, types_by_key(self.settings))
        return cleaned, Part.write(events, self.folder / name)

    def _count(self, cleaned: Cleaned, part: Part | None) -> None:
        if cleaned.source not in self._headers:
            self._headers[cleaned.source] = cleaned.header
            check_header(cleaned.source, cleaned.header, self.settings)
        self.read += cleaned.read
        self.columns.update(cleaned.events.column_names)
        self._without_visitor += cleaned.without_visitor
        self._unmapped.update(cleaned.unmapped)
        self._unread.update(cleaned.unread)
        self.rejects.add(cleaned.bad)
        if part:
            self.parts.append(part)
            self.window.see(cleaned.events[c.TIMESTAMP])
