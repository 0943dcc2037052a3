"""The store: immutable versions, and pointers to those that are served."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from listing2vec.core.errors import DamagedVersion, InputError, NoSuchVersion, StoreError
from listing2vec.core.settings.store import StoreSettings
from listing2vec.store.history import History, Reason
from listing2vec.store.manifest import Manifest
from listing2vec.store.reader import StoreReader
from listing2vec.store.retention import removable
from listing2vec.store.versions import StoredVersion

logger = logging.getLogger(__name__)

LockKind = Literal["run", "refresh"]
Carry = Callable[["Store", Manifest, str], Manifest]
"""Given the locked store, a version to serve and the name of the served one, publishes the former
with the latter's changes to the catalogue, without serving it, and returns what to serve."""

_TRIES = 10
"""To move the pointer. One fails only if another machine's refresh came in meanwhile."""


class PointerMoved(StoreError):
    """Someone else changed what is served, so a version was kept without being served."""


class StoreLocked(StoreError):
    """Another run is under way."""


class Store(StoreReader):
    """A store that can also be changed. Each thread that writes needs an object of its own."""

    def __init__(self, location: str | Path, alias: str | None = None) -> None:
        super().__init__(location, alias)
        self._locks: dict[LockKind, History] = {}

    def check_writable(self) -> None:
        """Fail now if a version could not be published later. This creates nothing."""
        self._backend.check_writable()

    @contextmanager
    def lock(self, kind: LockKind = "run") -> Iterator[History]:
        """Keep out others of this kind on this machine, and yield the pointer's history so far.

        A second run fails at once, and a second refresh waits. A run and a refresh do not exclude
        each other, nor do those of two aliases. The system frees the lock of a process that dies.
        """
        if kind in self._locks:
            yield self._locks[kind]
            return
        if not self._locks:
            self.check_writable()
        lock = FileLock(self.home / (".lock" if kind == "run" else ".refresh.lock"))
        try:
            lock.acquire(blocking=kind == "refresh")
        except Timeout:
            raise StoreLocked(
                f"Another run holds the lock on {self}. Wait for it to end."
            ) from None
        try:
            self._locks[kind] = self.pointer.settled_history()
            yield self._locks[kind]
        finally:
            self._locks.pop(kind, None)
            lock.release()

    def publish(self, folder: Path, manifest: Manifest, *, serve: bool) -> Manifest:
        """Copy the folder in as a version, and return its manifest with the checksums."""
        with self._any_lock():
            manifest = self._versions.add(folder, manifest.model_copy(update={"alias": self.alias}))
            if serve:
                self.serve(manifest.version)
        return manifest

    def adopt(self, stored: StoredVersion, *, serve: bool) -> None:
        """Publish another store's version under the same name, with its base if it is a layer."""
        with self._any_lock() as history:
            here = {"no_serve": not serve, "backfill": False, "pointer_position": history.position}
            for one in filter(None, [stored.base, stored]):
                self.publish(one.folder, one.manifest.model_copy(update=here), serve=False)
            if serve and self.held():
                logger.warning("The store is on hold, so %s is kept and not served.", stored.name)
            elif serve:
                self.serve(stored.name)
        self.warn_of_stale_sinks()

    def serve(self, name: str, *, since: int | None = None, carry: Carry | None = None) -> str:
        """Point at a version, and return the name of what is then served.

        Raises `PointerMoved` if the pointer has moved after the position `since`, by default after
        the lock was taken. With `carry`, refreshes are no obstacle: their changes are carried over,
        and the pointer moves once, to the result.
        """
        manifest = self.manifest(name)
        reason: Reason = "refresh" if manifest.refreshed_from else "run"
        with self._any_lock() as start, self.lock("refresh"):
            for _ in range(_TRIES):
                now = self.pointer.settled_history()
                moves = now.since(start.position if since is None else since)
                retried = reason == "run" and any(m.origin == name for m in moves[-1:])
                if now.current and (now.current == name or retried):
                    return now.current
                target = manifest
                if moves:
                    if not (carry and now.current) or any(m.reason != "refresh" for m in moves):
                        break
                    target = carry(self, manifest, now.current)
                if moved := self.pointer.move(now, target, reason):
                    # This writer's own move is no obstacle to its next.
                    self._locks = dict.fromkeys(self._locks, moved)
                    return target.version
        raise PointerMoved(
            f"Another run, a refresh or a rollback changed what {self} serves, so {name} was kept "
            f"and is not served. To serve it: `{self.command('rollback', name)}`."
        )

    def rollback(
        self, name: str | None = None, *, hold: bool = False, carry: Carry | None = None
    ) -> Manifest:
        """Serve the named version, or else the one served before. Return what is then served.

        The versions that this steps back over become `rolled_back`. It does not wait for a run
        under way, which will then keep its version without serving it.
        """
        now = self.history()
        target = self.fetch(name).manifest if name else self.previous()
        if hold:
            self.pointer.hold()
        if target.version == now.current:
            return target
        withdrawn = self._stepped_over(target, now)
        if carry and now.current:
            target = carry(self, target, now.current)
        if not self.pointer.move(now, target, "rollback", withdrawn):
            raise PointerMoved(f"What {self} serves changed just now. Look, and try again.")
        return target

    def release(self) -> None:
        self.pointer.release()

    def set_alias(self, alias: str, version: str) -> Manifest:
        """Create or move an alias. A run of that alias under way then leaves it alone."""
        aliased = Store(self.location, alias)
        target = self.fetch(version).manifest
        if self._versions.find(alias):
            raise InputError(f"{alias} is the name of a version. Give the alias another.")
        now = aliased.history()
        if target.version != now.current and not aliased.pointer.move(now, target, "alias set"):
            raise PointerMoved(f"What {aliased} serves changed just now. Look, and try again.")
        return target

    def remove_alias(self, alias: str) -> None:
        """Its versions stay until runs prune them. Fails while one of its runs is under way."""
        self.require_alias(alias)
        aliased = Store(self.location, alias)
        with aliased.lock(), self._backend.pointer_lock:
            self._backend.remove_folder(aliased.pointer.folder)

    def prune(self, settings: StoreSettings) -> list[str]:
        """Remove this pointer's versions that nothing needs, and return their names."""
        with self._any_lock(), self._backend.pointer_lock:
            manifests = self._versions.manifests()
            histories = {p.alias: p.history(manifests) for p in self._pointers()}
            now = datetime.now(UTC)
            names = removable(self.alias, manifests, histories, self._in_use(), settings, now)
            for name in reversed(names):  # A layer goes before its base.
                self._backend.remove_version(name)
            if names:
                self.pointer.forget_refreshes(names)
        return names

    def previous(self, *, other_training: bool = False) -> Manifest:
        """The last served version that is undamaged and was not rolled back."""
        for name in self.history().fallbacks(other_training=other_training):
            try:
                if manifest := self._versions.find(name):
                    return self._versions.fetch(manifest).manifest
            except DamagedVersion as error:
                logger.warning("%s", error)
        raise NoSuchVersion(
            f"There is no earlier version to go back to in {self}. "
            "`listing2vec versions` lists those that can be named instead."
        )

    def _stepped_over(self, target: Manifest, history: History) -> list[str]:
        if (later := history.served_after(target.version)) is not None:
            return later
        if target.no_serve or target.alias != self.alias:
            return []  # Serving an experiment says nothing against what it replaces.
        newer = {m.version for m in self._versions.manifests() if m.created > target.created}
        return [move.version for move in history.standing if move.version in newer]

    def _any_lock(self) -> AbstractContextManager[History]:
        """The first lock that this writer took, or else the run lock."""
        return self.lock(next(iter(self._locks), "run"))
