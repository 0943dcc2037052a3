"""A run's working folder, with the journal from which an interrupted run resumes."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from listing2vec.core.events import EventLog
from listing2vec.core.files import sync, written_atomically
from listing2vec.core.funnel import Funnel
from listing2vec.core.settings.run import RunSettings
from listing2vec.evaluation.evaluate import Assessment
from listing2vec.retrieval.blend import RetrievalSummary
from listing2vec.store.manifest import Manifest
from listing2vec.store.store import Store
from listing2vec.workflow.faults import is_passing
from listing2vec.workflow.job import digest

_JOURNAL = "journal.json"


class Journal(BaseModel):
    """What the finished stages found."""

    key: str
    """Names the input, the settings and the served version. Another key starts afresh."""
    timings: dict[str, float] = {}
    """Seconds of each finished stage."""
    warnings: list[str] = []
    events: EventLog | None = None
    funnel: Funnel | None = None
    assessment: Assessment | None = None
    retrieval: RetrievalSummary | None = None
    manifest: Manifest | None = None


class Workspace:
    """Used under the store's lock. Its files hold visitor ids, so only the owner may enter."""

    def __init__(self, store: Store, settings: RunSettings, purpose: str = "run") -> None:
        self.folder = store.home / f".{purpose}"
        if settings.work_folder:
            name = f"listing2vec-{purpose}-{digest(str(store.home.resolve()))[:12]}"
            self.folder = settings.work_folder.expanduser().absolute() / name

    @contextmanager
    def opened(self, key: str) -> Iterator[Journal]:
        """The folder is removed afterwards, unless a signal or a passing fault cut the run off."""
        journal = self._journal(key)
        if journal is None:
            self.remove()
            journal = Journal(key=key)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with _warnings_into(journal.warnings):
                yield journal
        except Exception as error:
            if not is_passing(error):
                self.remove()
            raise
        self.remove()

    def emptied(self, name: str) -> Path:
        """A subfolder, without what an interrupted try left in it."""
        folder = self.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return folder

    def save(self, journal: Journal) -> None:
        for path in self.folder.rglob("*"):
            sync(path)
        with written_atomically(self.folder / _JOURNAL) as draft:
            draft.write_text(journal.model_dump_json(), encoding="utf-8")

    def remove(self) -> None:
        # The journal goes first: it must never vouch for files that are half removed.
        (self.folder / _JOURNAL).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _journal(self, key: str) -> Journal | None:
        with suppress(FileNotFoundError, ValidationError):
            journal = Journal.model_validate_json((self.folder / _JOURNAL).read_bytes())
            if journal.key == key:
                return journal
        return None


class _Collector(logging.Handler):
    def __init__(self, messages: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._messages = messages

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self._messages:
            self._messages.append(record.getMessage())


@contextmanager
def _warnings_into(messages: list[str]) -> Iterator[None]:
    logger, collector = logging.getLogger("listing2vec"), _Collector(messages)
    logger.addHandler(collector)
    try:
        yield
    finally:
        logger.removeHandler(collector)
