"""The folder, on a shared disk or in object storage, through which tasks pass files."""

import logging
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

from listing2vec.core.errors import SettingsError
from listing2vec.core.faults import is_storage_fault
from listing2vec.core.files import absolute, filesystem, is_url

logger = logging.getLogger(__name__)

_STAMP = "%Y%m%d-%H%M%S"
_NAME = re.compile(r"listing2vec-(\d{8}-\d{6})-[0-9a-f]{32}")
_ABANDONED_AFTER = timedelta(days=3)
_LATE_REMOVALS, _SECONDS_BETWEEN_REMOVALS = 6, 5
_WATCHER = """
import sys
sys.stdin.read()
from listing2vec.cluster.folder import SharedFolder
SharedFolder(sys.argv[1]).remove_repeatedly()
"""
"""Its standard input ends when the process that started it does, even by SIGKILL."""


@dataclass(frozen=True)
class SharedFolder:
    """Every file gets a new name and never changes, so a task can safely run twice."""

    location: str

    def put(self, path: Path, name: str | None = None) -> str:
        """Move a local file here, and return its name."""
        name = name or f"{uuid4().hex}.parquet"
        if is_url(self.location):
            self._storage.put_file(str(path), self._at(name))
        else:
            shutil.copyfile(path, self._at(name))
            # The folder's own mode limits who can read, and executors may run as another user.
            Path(self._at(name)).chmod(0o644)
        path.unlink()
        return name

    def get(self, name: str, folder: Path) -> Path:
        """Make a file readable in a local folder. The caller may remove it, but not change it."""
        if is_url(self.location):
            return self.copy(name, folder)
        (folder / name).symlink_to(Path(self._at(name)).resolve(strict=True))
        return folder / name

    def copy(self, name: str, folder: Path) -> Path:
        """Make a copy of a file in a local folder, which outlasts this one."""
        self._storage.get_file(self._at(name), str(folder / name))
        return folder / name

    def has(self, name: str) -> bool:
        return bool(self._storage.exists(self._at(name)))

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            if not is_url(self.location):
                shutil.rmtree(self.location)
            elif files := self._storage.find(self.location):
                self._storage.rm(files)

    def remove_repeatedly(self) -> None:
        """Remove the folder, and also what tasks write before they learn that the job ended."""
        for _ in range(_LATE_REMOVALS):
            with suppress(Exception):  # Nobody is left to tell, and the next try may succeed.
                self.remove()
            time.sleep(_SECONDS_BETWEEN_REMOVALS if is_url(self.location) else 0)

    @property
    def _storage(self) -> Any:
        return filesystem(self.location)

    def _at(self, name: str) -> str:
        return f"{self.location}/{name}"


@contextmanager
def shared_folder(parent: str) -> Iterator[SharedFolder]:
    """Yield a new folder in `parent`, which is removed however this process ends."""
    parent = absolute(parent).rstrip("/")
    folder = SharedFolder(f"{parent}/listing2vec-{datetime.now(UTC):{_STAMP}}-{uuid4().hex}")
    _create(folder, parent)
    watcher = subprocess.Popen(
        [sys.executable, "-c", _WATCHER, folder.location],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
    )
    succeeded = False
    try:
        yield folder
        succeeded = True
    finally:
        if _removed(folder) and succeeded:
            watcher.kill()
        threading.Thread(target=watcher.communicate, daemon=True).start()


def _create(folder: SharedFolder, parent: str) -> None:
    """Check that this machine can write there, and remove what a lost machine left behind."""
    storage = filesystem(parent)
    try:
        if is_url(parent):
            storage.pipe_file(f"{folder.location}/opened", b"")
        else:
            Path(folder.location).mkdir()
            shutil.copymode(parent, folder.location)
        names = [path.rstrip("/").rpartition("/")[2] for path in storage.ls(parent, detail=False)]
    except Exception as error:
        if not is_storage_fault(error):
            raise
        remedy = "Name a folder that is mounted at that path here and on every executor, or a URL."
        if is_url(parent):
            remedy = "Check the bucket, AWS_ENDPOINT_URL and this machine's AWS credentials."
        cause = str(error).rstrip(".")
        raise SettingsError(
            f"Cannot write to sessions.shared_folder = {parent!r}: {cause}. {remedy}"
        ) from error
    limit = f"{datetime.now(UTC) - _ABANDONED_AFTER:{_STAMP}}"
    for found in filter(None, map(_NAME.fullmatch, names)):
        if found[1] < limit:
            _removed(SharedFolder(f"{parent}/{found[0]}"))


def _removed(folder: SharedFolder) -> bool:
    try:
        folder.remove()
    except Exception as error:
        if not is_storage_fault(error):
            raise
        logger.warning(
            "Cannot remove %s: %s. It holds visitor ids, so remove it yourself.",
            *(folder.location, error),
        )
        return False
    return True
