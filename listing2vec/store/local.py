"""The backend of a store in a local folder."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from listing2vec.core.errors import InputError, StoreError
from listing2vec.core.files import sync, written_atomically
from listing2vec.store.backend import VERSIONS
from listing2vec.store.checksums import manifest_files, verify
from listing2vec.store.manifest import Manifest


class LocalBackend:
    """A `StoreBackend` that stages each version and then renames it into place."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.home = Path(location).expanduser().absolute()
        self.pointer_lock: BaseFileLock = FileLock(self.home / ".pointer.lock")
        self._versions = self.home / VERSIONS

    def check_writable(self) -> None:
        for folder in (self.home, self._versions):
            try:
                nearest = next(path for path in (folder, *folder.parents) if path.exists())
                if not nearest.is_dir():
                    raise InputError(f"{nearest} is a file. Name a folder as the store.")
                tempfile.TemporaryFile(dir=nearest).close()
            except OSError as error:
                raise StoreError(
                    f"Cannot write to the store {self.location}: {error.strerror}. "
                    "Check who owns it, or name another with --store."
                ) from error

    def read(self, path: str) -> bytes | None:
        try:
            return (self.home / path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, path: str, data: bytes) -> None:
        with written_atomically(self.home / path) as draft:
            draft.write_bytes(data)

    def swap(self, path: str, old: bytes | None, new: bytes) -> bool:
        if self.read(path) != old:
            return False
        self.write(path, new)
        return True

    def remove(self, path: str) -> None:
        (self.home / path).unlink(missing_ok=True)

    def remove_folder(self, folder: str) -> None:
        with self._staging() as staging:
            (self.home / folder).rename(staging / "removed")

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self.home / folder).glob("[!.]*")]

    def add_version(self, folder: Path, manifest: Manifest) -> None:
        with self._staging() as staging:
            draft = staging / manifest.version
            draft.mkdir()
            for name in manifest.files:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                self._place(folder / name, draft / name)
            for name, data in manifest_files(manifest).items():
                (draft / name).write_bytes(data)
            for path in [*draft.rglob("*"), draft]:
                sync(path)
            self._versions.mkdir(exist_ok=True)
            draft.rename(self._versions / manifest.version)
            sync(self._versions)

    def _place(self, source: Path, target: Path) -> None:
        """Copy a file. One from a run's folder in the store is linked, as none is rewritten."""
        if source.is_relative_to(self.home / ".run"):
            with suppress(OSError):  # Some file systems have no hard links.
                return target.hardlink_to(source)
        shutil.copyfile(source, target)
        return None

    def open_version(self, manifest: Manifest) -> Path:
        folder = self._versions / manifest.version
        verify(folder, manifest)
        return folder

    def check_version(self, manifest: Manifest) -> None:
        self.open_version(manifest)

    def remove_version(self, version: str) -> None:
        self.remove_folder(f"{VERSIONS}/{version}")

    @contextmanager
    def _staging(self) -> Iterator[Path]:
        """Yield an empty staging folder under a lock, clearing what an earlier writer abandoned."""
        folder = self.home / ".staging"
        with FileLock(self.home / ".staging.lock"):
            shutil.rmtree(folder, ignore_errors=True)
            try:
                folder.mkdir()
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
