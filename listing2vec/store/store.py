"""The store: immutable versions, and a pointer to the served one."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from listing2vec.core.errors import DamagedVersion, InputError, NoSuchVersion, StoreError
from listing2vec.core.files import is_url
from listing2vec.core.settings.store import StoreSettings
from listing2vec.store.backend import POINTER, VERSIONS, Backend
from listing2vec.store.checksums import (
    MANIFEST_FILE,
    SEAL_FILE,
    NewerFormat,
    damage,
    read_manifest,
    sealed,
)
from listing2vec.store.local import LocalBackend
from listing2vec.store.manifest import Manifest
from listing2vec.store.retention import expired
from listing2vec.store.s3 import S3Backend
from listing2vec.store.versions import StoredVersion, VersionInfo, status_of

logger = logging.getLogger(__name__)

_HOLD = "HOLD"
_ROLLED_BACK = "rolled_back"
_NAME = re.compile(r"\w[\w.:+-]{0,99}")


class Store:
    """A folder or an s3:// URL. Reading writes nothing to it and takes no lock."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        self._backend = _backend_at(self.location)
        self._lock: FileLock | None = None
        self._stamp_when_locked: str | None = None

    @property
    def home(self) -> Path:
        """A folder on this machine that belongs to the store, for a run's working files."""
        return self._backend.home

    def current(self) -> str | None:
        """The name of the served version."""
        pointer = self._backend.read(POINTER)
        if pointer is None:
            return None
        name = pointer.decode(errors="replace").strip()
        if not _NAME.fullmatch(name):
            raise self._bad_pointer(name)
        return name

    def versions(self) -> list[VersionInfo]:
        """Oldest first. One whose manifest cannot be read is left out, with a warning."""
        manifests = {}
        for name in self._backend.names(VERSIONS):
            try:
                if manifest := self._find(name):
                    manifests[name] = manifest
            except (DamagedVersion, NewerFormat) as error:
                logger.warning("%s", error)
        try:
            served = manifests.get(self.current() or "")
        except DamagedVersion:
            served = None
        rolled_back = self._backend.names(_ROLLED_BACK)
        return [
            VersionInfo(m.version, m, status_of(m, served, m.version in rolled_back))
            for m in sorted(manifests.values(), key=lambda m: (m.created, m.version))
        ]

    def manifest(self, name: str | None = None) -> Manifest:
        """The manifest of a version, by default the served one."""
        wanted = name or self.current()
        if wanted is None:
            raise NoSuchVersion(
                f"Nothing is served from {self.location}. "
                "Publish a version with `listing2vec run`, or name another store with --store."
            )
        if manifest := self._find(wanted):
            return manifest
        if wanted in self._backend.names(VERSIONS):
            raise damage(wanted, MANIFEST_FILE, "is missing")
        if not name:
            raise self._bad_pointer(wanted)
        raise NoSuchVersion(
            f"There is no version {name!r} in {self.location}. `listing2vec versions` lists them."
        )

    def fetch(self, name: str | None = None) -> StoredVersion:
        """A version's files, by default the served one's, with every checksum verified."""
        manifest = self.manifest(name)
        return StoredVersion(manifest.version, self._backend.open_version(manifest), manifest)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other writers out. The system frees the lock of a process that dies."""
        if self._lock:
            yield
            return
        if self.home.is_file():
            raise InputError(f"{self.location} is a file. Name a folder as the store.")
        self.home.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.home / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise StoreError(
                f"Another run holds the lock on the store {self.location}. Wait for it to end."
            ) from None
        try:
            self._lock = lock
            self._stamp_when_locked = self._backend.pointer_stamp()
            yield
        finally:
            self._lock = None
            lock.release()

    def publish(self, folder: Path, manifest: Manifest, *, serve: bool) -> Manifest:
        """Copy the folder in as a version, and return its manifest with the checksums."""
        manifest = sealed(folder, manifest)
        with self.lock():
            stored = self._find(manifest.version)
            if stored is None:
                self._backend.sweep()
                self._backend.add_version(folder, manifest)
            elif stored.files != manifest.files:
                raise StoreError(f"Version {stored.version} exists already, and cannot change.")
            if serve:
                self.serve(manifest.version)
        return manifest

    def serve(self, name: str) -> None:
        """Point at a version, unless the pointer has moved since the lock was taken."""
        with self.lock():
            self._move_pointer(name, self._stamp_when_locked)
            self._stamp_when_locked = self._backend.pointer_stamp()

    def rollback(self, name: str | None = None, *, hold: bool = False) -> Manifest:
        """Serve the named version, or the newest sound one that was served earlier.

        The versions that this steps back over are marked as rolled back. It does not wait for
        a run under way, which will then keep its version without serving it.
        """
        stamp = self._backend.pointer_stamp()
        versions = self.versions()
        target = self.fetch(name).manifest if name else self._previous(versions)
        if hold:
            self._backend.write(_HOLD, b"Runs serve nothing new until `rollback --release`.\n")
        for version in versions:
            newer = version.manifest.created > target.created
            if newer and version.status in ("served", "superseded", "unserved"):
                self._backend.write(f"{_ROLLED_BACK}/{version.name}", b"")
        self._move_pointer(target.version, stamp)
        self._backend.remove(f"{_ROLLED_BACK}/{target.version}")
        return target

    def held(self) -> bool:
        """Whether the operator has asked that runs leave the pointer alone."""
        return self._backend.read(_HOLD) is not None

    def release(self) -> None:
        self._backend.remove(_HOLD)

    def prune(self, settings: StoreSettings) -> list[str]:
        """Remove the versions that nothing needs, and return their names."""
        with self.lock():
            names = expired(self.versions(), settings, datetime.now(UTC))
            for name in names:
                self._backend.remove_version(name)
                self._backend.remove(f"{_ROLLED_BACK}/{name}")
        return names

    def _find(self, name: str) -> Manifest | None:
        folder = f"{VERSIONS}/{name}"
        text = self._backend.read(f"{folder}/{MANIFEST_FILE}") if _NAME.fullmatch(name) else None
        if text is None:
            return None
        return read_manifest(name, text, self._backend.read(f"{folder}/{SEAL_FILE}"))

    def _previous(self, versions: list[VersionInfo]) -> Manifest:
        for version in reversed(versions):
            if version.status == "superseded":
                try:
                    return self.fetch(version.name).manifest
                except DamagedVersion as error:
                    logger.warning("%s", error)
        raise NoSuchVersion(
            f"There is no earlier version to go back to in {self.location}. "
            "`listing2vec versions` lists those that can be named instead."
        )

    def _move_pointer(self, name: str, stamp: str | None) -> None:
        if not self._backend.move_pointer(name, stamp):
            raise StoreError(
                f"Another run or a rollback changed what {self.location} serves, so {name} was "
                f"kept and is not served. To serve it: `listing2vec rollback {name}`."
            )

    def _bad_pointer(self, name: str) -> DamagedVersion:
        return DamagedVersion(
            f"{self.location}/{POINTER} is damaged: {name[:60]!r} is not a version of the store. "
            "Serve one with `listing2vec rollback`, or publish one with `listing2vec run`."
        )


def _backend_at(location: str) -> Backend:
    if location.startswith("s3://"):
        return S3Backend(location)
    if is_url(location):
        raise InputError(f"Cannot keep a store at {location}. Give a folder or an s3:// URL.")
    return LocalBackend(Path(location).expanduser().absolute())
