"""What the store needs from the place where it lies."""

from pathlib import Path
from typing import Protocol

from listing2vec.store.manifest import Manifest

POINTER = "CURRENT"
VERSIONS = "versions"


class Backend(Protocol):
    """Paths are relative to the store's root."""

    home: Path
    """A folder on this machine, for the store's lock and a run's working files."""

    def read(self, path: str) -> bytes | None:
        """A small file's contents, or None if there is no such file."""

    def write(self, path: str, data: bytes) -> None: ...

    def remove(self, path: str) -> None:
        """Remove a file, if it is there."""

    def names(self, folder: str) -> list[str]: ...

    def pointer_stamp(self) -> str | None:
        """A value that changes when the pointer does."""

    def move_pointer(self, version: str, stamp: str | None) -> bool:
        """Point at `version` if the pointer still has this stamp, and say whether it had."""

    def add_version(self, folder: Path, manifest: Manifest) -> None:
        """Store the folder's files, so that the version appears whole or not at all."""

    def open_version(self, manifest: Manifest) -> Path:
        """A local folder with the version's files, verified."""

    def remove_version(self, version: str) -> None: ...

    def sweep(self) -> None:
        """Remove what interrupted writers left. The caller holds the lock."""
