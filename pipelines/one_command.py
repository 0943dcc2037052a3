"""Calling flows from the command line."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec

from listing2vec_pipelines.temporary_server import TemporaryServer, launched

logger = logging.getLogger("listing2vec.pipelines")

_IMPORTED_MEANWHILE = (
    "listing2vec_pipelines.retrain",
    "listing2vec.report.plots",
    "listing2vec.retrieval.inverted_lists",
)
"""Most runs need these, and they take seconds to import."""


@contextmanager
def head_start() -> Iterator[TemporaryServer | None]:
    """Launch the temporary server that a run will probably need, before any slow import."""
    needless = os.environ.get("PREFECT_API_URL") or not find_spec("prefect")
    with nullcontext() if needless else launched() as server:
        yield server


@contextmanager
def prefect_ready(server: TemporaryServer | None = None) -> Iterator[None]:
    """Connect to the user's Prefect server or to a temporary one, and silence Prefect's own log.

    The command line prints failures itself. `server` is what `head_start` gave, if it was called.
    """
    from prefect.settings import PREFECT_API_URL, Settings, temporary_settings

    settings = Settings()
    if settings.api.url or not settings.server.ephemeral.enabled:
        if server:
            server.stop()
        from listing2vec_pipelines.server import require_answer

        _silence_prefect()
        if settings.api.url:
            require_answer()
        yield
        return

    logger.info("Starting a temporary Prefect server. --direct runs without one.")
    with nullcontext(server) if server else launched() as temporary:
        temporary.start()
        _import_meanwhile()
        from listing2vec_pipelines.server import wait_for
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogHandler

        _silence_prefect()
        with temporary_settings({PREFECT_API_URL: temporary.url}):
            wait_for(temporary.process, settings.server.ephemeral.startup_timeout_seconds)
            try:
                yield
            finally:
                # Tasks' states and log lines are sent in the background.
                EventsWorker.drain_all(timeout=5)
                APILogHandler().flush()


def _import_meanwhile() -> None:
    """Keep the modules' millions of objects from the garbage collector, as all stay alive."""
    gc.disable()
    try:
        for module in _IMPORTED_MEANWHILE:
            import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def _silence_prefect() -> None:
    prefect_logger = logging.getLogger("prefect")
    prefect_logger.propagate = False
    prefect_logger.addHandler(logging.NullHandler())
