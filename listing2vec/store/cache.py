"""Local copies of the versions of a store in object storage, shared by a machine's processes."""

import hashlib
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from listing2vec.core.errors import DamagedVersion
from listing2vec.core.files import cache_root
from listing2vec.store.checksums import MANIFEST_FILE, manifest_files, verify
from listing2vec.store.manifest import Manifest

KEPT_VERSIONS = 3
SECONDS_TO_OPEN = 60
"""A copy stays this long after it was handed out. Once mapped, its files outlive removal."""


def cache_folder(location: str) -> Path:
    """This user's folder for a store, which is named by its URL or its absolute path."""
    return cache_root() / hashlib.sha256(location.encode()).hexdigest()[:16]


class Cache:
    def __init__(self, url: str, in_use: Callable[[], set[str]]) -> None:
        self.folder = cache_folder(url)
        self._in_use = in_use
        self._copies = self.folder / "versions"
        self._draft = self.folder / "download"

    def copy_of(self, manifest: Manifest, download: Callable[[str, Path], None]) -> Path:
        """A verified copy. `download(name, path)` fetches a file, if none is here or it is bad."""
        copy = self._copies / manifest.version
        self._copies.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".cache.lock"):
            try:
                verify(copy, manifest)
            except DamagedVersion:
                self._fill(copy, manifest, download)
            copy.touch()
            self._evict()
        return copy

    def _fill(self, copy: Path, manifest: Manifest, download: Callable[[str, Path], None]) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)
        self._draft.mkdir()
        try:
            for name in manifest.files:
                (self._draft / name).parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):  # `verify` names it
                    download(name, self._draft / name)
            verify(self._draft, manifest)
            for name, data in manifest_files(manifest).items():
                (self._draft / name).write_bytes(data)
            shutil.rmtree(copy, ignore_errors=True)
            self._draft.rename(copy)
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)

    def _evict(self) -> None:
        used = {copy.name: copy.stat().st_mtime for copy in self._copies.iterdir()}
        older = sorted(used, key=used.__getitem__)[:-KEPT_VERSIONS]
        if idle := {name for name in older if time.time() - used[name] >= SECONDS_TO_OPEN}:
            kept = (used.keys() - idle) | self._in_use()
            for name in idle - kept - {self._base_of(name) for name in kept}:
                shutil.rmtree(self._copies / name)

    def _base_of(self, name: str) -> str | None:
        with suppress(FileNotFoundError, ValueError):
            return Manifest.model_validate_json(
                (self._copies / name / MANIFEST_FILE).read_bytes()
            ).base
        return None
