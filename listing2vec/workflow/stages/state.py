"""The state that the stages of one run share."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.model import Model
from listing2vec.store.store import Store
from listing2vec.workflow.job import Job
from listing2vec.workflow.workspace import Journal, Workspace

_CATALOGUE_FILE = "catalogue.arrow"


@dataclass(frozen=True)
class Run:
    job: Job
    settings: Settings
    fingerprint: str
    store: Store
    """The store, opened for the job's alias if it has one."""
    served: Model | None
    """The version that the store, or the job's alias, served when the run began."""
    workspace: Workspace
    journal: Journal

    @property
    def cutoff(self) -> datetime | None:
        return self.journal.events.cutoff if self.journal.events else None

    @property
    def backfill(self) -> bool:
        served = self.served.manifest.cutoff if self.served else None
        return self.job.backfill or bool(self.cutoff and served and self.cutoff < served)

    @property
    def predecessor(self) -> Model | None:
        """The version to continue from and compare with. A backfill has none."""
        return None if self.backfill else self.served

    @property
    def draft(self) -> Path:
        """The folder that becomes the version."""
        return self.path("draft")

    def path(self, name: str) -> Path:
        return self.workspace.folder / name

    def sessions(self) -> Sessions:
        return Sessions.open(self.path("sessions"))

    def catalogue(self) -> pa.Table:
        """Map the run's catalogue, so that only the columns that are used are read."""
        return pa.ipc.open_file(pa.memory_map(str(self.path(_CATALOGUE_FILE)))).read_all()

    def save_catalogue(self, table: pa.Table) -> None:
        with pa.ipc.new_file(str(self.path(_CATALOGUE_FILE)), table.schema) as file:
            file.write_table(table.combine_chunks())
