"""A store in S3. Nothing can be renamed there, so a version exists once its manifest does."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from listing2vec.core.errors import StoreError
from listing2vec.core.files import filesystem
from listing2vec.store.backend import POINTER, VERSIONS
from listing2vec.store.cache import Cache
from listing2vec.store.checksums import MANIFEST_FILE, manifest_files
from listing2vec.store.manifest import Manifest

ABANDONED_AFTER = timedelta(days=1)
"""A younger upload without a manifest may be another machine's, still under way."""


class S3Backend:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._s3 = filesystem(url)
        self._cache = Cache(self._url)
        self.home = self._cache.folder

    def read(self, path: str) -> bytes | None:
        with self._explained(), suppress(FileNotFoundError):
            return bytes(self._s3.cat_file(self._at(path), max_concurrency=1))
        return None

    def write(self, path: str, data: bytes) -> None:
        with self._explained():
            self._s3.pipe_file(self._at(path), data)

    def remove(self, path: str) -> None:
        with self._explained():
            self._s3.rm_file(self._at(path))

    def names(self, folder: str) -> list[str]:
        with self._explained(), suppress(FileNotFoundError):
            return [Path(path).name for path in self._s3.ls(self._at(folder))]
        return []

    def pointer_stamp(self) -> str | None:
        with self._explained(), suppress(FileNotFoundError):
            return str(self._s3.info(self._at(POINTER))["ETag"])
        return None

    def move_pointer(self, version: str, stamp: str | None) -> bool:
        pointer = f"{version}\n".encode()
        condition = {"IfMatch": stamp} if stamp else {"mode": "create"}
        with self._explained():
            try:
                self._s3.pipe_file(self._at(POINTER), pointer, **condition)
            except OSError:
                if self.pointer_stamp() == stamp:
                    raise
                # A write whose answer was lost fails its own condition when it is repeated.
                return self.read(POINTER) == pointer
        return True

    def add_version(self, folder: Path, manifest: Manifest) -> None:
        with self._explained():
            for name in manifest.files:
                self._s3.put_file(str(folder / name), self._at(VERSIONS, manifest.version, name))
            for name, data in manifest_files(manifest).items():
                self._s3.pipe_file(self._at(VERSIONS, manifest.version, name), data)

    def open_version(self, manifest: Manifest) -> Path:
        def download(name: str, path: Path) -> None:
            self._s3.get_file(self._at(VERSIONS, manifest.version, name), str(path))

        served = (self.read(POINTER) or b"").decode(errors="replace").strip()
        with self._explained():
            return self._cache.copy_of(manifest, download, served)

    def remove_version(self, version: str) -> None:
        self.remove(f"{VERSIONS}/{version}/{MANIFEST_FILE}")
        with self._explained():
            for path in self._s3.find(self._at(VERSIONS, version)):
                self._s3.rm_file(path)

    def sweep(self) -> None:
        for version in self.names(VERSIONS):
            with self._explained():
                files = self._s3.find(self._at(VERSIONS, version), detail=True)
            if files and not any(Path(path).name == MANIFEST_FILE for path in files):
                written = max(file["LastModified"] for file in files.values())
                if datetime.now(UTC) - written > ABANDONED_AFTER:
                    self.remove_version(version)

    def _at(self, *parts: str) -> str:
        return "/".join([self._url, *parts])

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from aiohttp import ClientError
        from botocore.exceptions import BotoCoreError

        try:
            yield
        except (OSError, BotoCoreError, ClientError) as error:
            raise StoreError(
                f"Cannot use the store {self._url}: {error}. "
                "Check the bucket, the AWS credentials and the network."
            ) from error
