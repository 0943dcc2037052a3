"""A run's working folder, with the journal from which an interrupted run resumes."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from listing2vec.catalogue.revisions import Basis, Revision
from listing2vec.core.events import EventLog
from listing2vec.core.faults import is_transient
from listing2vec.core.files import sync, written_atomically
from listing2vec.core.funnel import Funnel
from listing2vec.core.live_quality import LiveSummary
from listing2vec.core.profile import Surge
from listing2vec.core.settings.run import RunSettings
from listing2vec.evaluation.evaluate import Assessment
from listing2vec.retrieval.blend import RetrievalSummary
from listing2vec.store.manifest import Manifest
from listing2vec.store.store import Store
from listing2vec.workflow.working import warnings_into, working_folder

logger = logging.getLogger(__name__)

_JOURNAL = "journal.json"


class WorkingFile(BaseModel):
    stage: str
    """The one that made it."""
    size: int
    modified: int


class Journal(BaseModel):
    """What the finished stages found."""

    key: str
    """Names the input, the settings and the served training. Another key starts afresh."""
    compared_with: str | None = None
    """The version that was served when the run first began."""
    pointer_position: int | None = None
    files: dict[str, WorkingFile] = {}
    """As the last finished stage left them."""
    timings: dict[str, float] = {}
    """Seconds of each finished stage."""
    warnings: list[str] = []
    events: EventLog | None = None
    listings_file: Revision | None = None
    """The run's own listings file, unless the store has it or a newer one."""
    basis: Basis = Basis()
    """The revisions that the run's catalogue includes."""
    catalogue_is_later: bool = False
    """Whether no listings file is known from before the events' end."""
    funnel: Funnel | None = None
    surges: list[Surge] | None = None
    """Set if a cluster looked for them. Otherwise the gate does."""
    assessment: Assessment | None = None
    retrieval: RetrievalSummary | None = None
    live: LiveSummary | None = None
    manifest: Manifest | None = None


class Workspace:
    """Used under the store's lock. Its files hold visitor ids, so only the owner may enter."""

    def __init__(self, store: Store, settings: RunSettings) -> None:
        self.folder = working_folder(store, settings, "run")

    @contextmanager
    def opened(self, key: str) -> Iterator[Journal]:
        """The folder is removed afterwards, unless a signal or a transient fault ended the run."""
        journal = self._journal(key)
        if journal is None:
            self.remove()
            journal = Journal(key=key)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with warnings_into(journal.warnings):
                yield journal
        except Exception as error:
            if not is_transient(error):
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
        """Call it after each stage, once its time is in the journal."""
        stage, files = list(journal.timings)[-1], {}
        for path in self.folder.rglob("*"):
            sync(path)
            if path.is_file() and (name := path.relative_to(self.folder).as_posix()) != _JOURNAL:
                maker = journal.files[name].stage if name in journal.files else stage
                stat = path.stat()
                files[name] = WorkingFile(stage=maker, size=stat.st_size, modified=stat.st_mtime_ns)
        journal.files = files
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
                self._forget_damaged_stages(journal)
                return journal
        return None

    def _forget_damaged_stages(self, journal: Journal) -> None:
        """A stage whose file is not as it was left must run again, and so must those after it."""
        stages = list(journal.timings)
        damaged = [name for name, file in journal.files.items() if not self._intact(name, file)]
        if not damaged:
            return
        first = min(stages.index(journal.files[name].stage) for name in damaged)
        logger.warning(
            "The working file %s is damaged, so the run resumes at its stage %s.",
            damaged[0],
            stages[first],
        )
        journal.timings = {stage: journal.timings[stage] for stage in stages[:first]}
        journal.files = {
            n: file for n, file in journal.files.items() if file.stage in stages[:first]
        }
        for path in list(self.folder.rglob("*")):
            if path.is_file() and path.relative_to(self.folder).as_posix() not in journal.files:
                path.unlink()

    def _intact(self, name: str, file: WorkingFile) -> bool:
        path = self.folder / name
        stat = path.stat() if path.exists() else None
        return stat is not None and (stat.st_size, stat.st_mtime_ns) == (file.size, file.modified)
