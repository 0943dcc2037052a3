"""Local copies of the versions of a store in object storage, shared by a machine's processes."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from listing2vec.core.errors import DamagedVersion
from listing2vec.store.checksums import manifest_files, verify
from listing2vec.store.manifest import Manifest

KEPT_VERSIONS = 3
SECONDS_TO_OPEN = 60
"""A copy stays this long after it was handed out. Once mapped, its files outlive removal."""


class Cache:
    def __init__(self, url: str) -> None:
        root = Path(os.environ.get("LISTING2VEC_CACHE") or user_cache_path("listing2vec"))
        self.folder = root / hashlib.sha256(url.encode()).hexdigest()[:16]
        self._copies = self.folder / "versions"
        self._draft = self.folder / "download"

    def copy_of(
        self, manifest: Manifest, download: Callable[[str, Path], None], served: str | None
    ) -> Path:
        """A verified copy. `download(name, path)` fetches a file, if none is here or it is bad."""
        copy = self._copies / manifest.version
        self._copies.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".cache.lock"):
            try:
                verify(copy, manifest)
            except DamagedVersion:
                self._fill(copy, manifest, download)
            copy.touch()
            self._evict(served)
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

    def _evict(self, served: str | None) -> None:
        used = {copy: copy.stat().st_mtime for copy in self._copies.iterdir()}
        for copy in sorted(used, key=used.__getitem__)[:-KEPT_VERSIONS]:
            if copy.name != served and time.time() - used[copy] >= SECONDS_TO_OPEN:
                shutil.rmtree(copy)
