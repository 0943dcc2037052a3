"""Following a store's served version."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from listing2vec.core.errors import DamagedVersion, Listing2VecError, StoreError
from listing2vec.evaluation.report.projection import Projection
from listing2vec.model import Model
from listing2vec.serving import metrics
from listing2vec.store.store import Store

logger = logging.getLogger(__name__)

_POLLS_BETWEEN_RETRIES = 30
"""Checking a version reads all of it, so one that failed is not tried at every poll."""


class NotReady(StoreError):
    """No version has been loaded yet."""


@dataclass(frozen=True)
class Served:
    model: Model
    projection: Projection | None


class Watcher:
    """Loads each new version aside, then swaps it in with one assignment.

    A request keeps the version that it began with, whose files are unmapped once the last such
    request ends.
    """

    def __init__(self, store: Store) -> None:
        self.served: Served | None = None
        self.problem: str | None = None
        """Why the store's current version is not the one being served."""
        self._store = store
        self._refused: str | None = None
        self._polls_to_retry = 0

    @property
    def version(self) -> str | None:
        return self.served.model.version if self.served else None

    def require(self) -> Served:
        if self.served is None:
            raise NotReady(self.problem)
        return self.served

    @contextmanager
    def following(self, seconds: float) -> Iterator[None]:
        """Poll now, and then every `seconds` on a thread."""
        stopped = threading.Event()

        def follow() -> None:
            while not stopped.wait(seconds):
                self.poll()

        self.poll()
        threading.Thread(target=follow, name="store watcher", daemon=True).start()
        try:
            yield
        finally:
            stopped.set()

    def poll(self) -> None:
        name = None
        try:
            name = self._store.current()
            self._polls_to_retry -= 1
            if name and name == self._refused and self._polls_to_retry > 0:
                return
            if name is None or name != self.version:
                self._load(name)
            self.problem = self._refused = None
        except Exception as error:  # Whatever is wrong with the store, the old version serves on.
            self._refused, self._polls_to_retry = name, _POLLS_BETWEEN_RETRIES
            if self.served is None and (name or isinstance(error, DamagedVersion)):
                self._fall_back()
            self._report(error)

    def _load(self, name: str | None) -> None:
        stored = self._store.fetch(name)
        model = Model(stored)
        # Filters build their columns on first use, which no request should wait for.
        model.similar(model.listings.ids([0])[0], listing_type="", min_price=0, min_capacity=0)
        self.served = Served(model, Projection.open(stored.folder))
        metrics.LOADS.inc()
        logger.info("Serving version %s, with %s listings.", stored.name, f"{len(model.vectors):,}")

    def _report(self, error: Exception) -> None:
        if str(error) == self.problem:
            return
        self.problem = str(error)
        metrics.LOAD_FAILURES.inc()
        state = f"Still serving {self.version}" if self.served else "Not ready"
        expected = isinstance(error, Listing2VecError | OSError)
        logger.error("%s. %s", state, error, exc_info=not expected)

    def _fall_back(self) -> None:
        """Started on a damaged version, serve what a server that was already up would."""
        with suppress(Exception):  # The fault that led here is the one to report.
            for version in reversed(self._store.versions()):
                if version.status == "superseded" and self.served is None:
                    with suppress(StoreError):
                        self._load(version.name)
