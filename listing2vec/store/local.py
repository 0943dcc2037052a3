"""A store in a folder."""

import shutil
from pathlib import Path

from filelock import FileLock

from listing2vec.core.files import sync, written_atomically
from listing2vec.store.backend import POINTER, VERSIONS
from listing2vec.store.checksums import manifest_files, verify
from listing2vec.store.manifest import Manifest


class LocalBackend:
    def __init__(self, root: Path) -> None:
        self.home = root
        self._versions = root / VERSIONS
        self._staging = root / ".staging"

    def read(self, path: str) -> bytes | None:
        try:
            return (self.home / path).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, path: str, data: bytes) -> None:
        with written_atomically(self.home / path) as draft:
            draft.write_bytes(data)

    def remove(self, path: str) -> None:
        (self.home / path).unlink(missing_ok=True)

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self.home / folder).glob("[!.]*")]

    def pointer_stamp(self) -> str | None:
        pointer = self.read(POINTER)
        return None if pointer is None else pointer.hex()

    def move_pointer(self, version: str, stamp: str | None) -> bool:
        # A lock of its own, so that a rollback need not wait for a run to end.
        with FileLock(self.home / ".pointer.lock"):
            if self.pointer_stamp() != stamp:
                return False
            self.write(POINTER, f"{version}\n".encode())
            return True

    def add_version(self, folder: Path, manifest: Manifest) -> None:
        draft = self._staging / manifest.version
        try:
            draft.mkdir(parents=True)
            for name in manifest.files:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                # Not `copy`: Annoy's file has mode 0600, which a server's user could not read.
                shutil.copyfile(folder / name, draft / name)
            for name, data in manifest_files(manifest).items():
                (draft / name).write_bytes(data)
            for path in [*draft.rglob("*"), draft]:
                sync(path)
            self._versions.mkdir(exist_ok=True)
            draft.rename(self._versions / manifest.version)
            sync(self._versions)
        finally:
            self.sweep()

    def open_version(self, manifest: Manifest) -> Path:
        folder = self._versions / manifest.version
        verify(folder, manifest)
        return folder

    def remove_version(self, version: str) -> None:
        self._staging.mkdir(exist_ok=True)
        (self._versions / version).rename(self._staging / version)
        self.sweep()

    def sweep(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)
