"""Reaching the user's Prefect server, or starting one on this machine."""

import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.client.orchestration import get_client
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from listing2vec.core.errors import InputError, Listing2VecError

logger = logging.getLogger("listing2vec.pipelines")

_HOST = "127.0.0.1"


def prepare_one_run() -> None:
    """Get ready to call a flow from the command line, which prints failures itself."""
    prefect_logger = logging.getLogger("prefect")
    prefect_logger.propagate = False
    prefect_logger.addHandler(logging.NullHandler())
    if get_current_settings().api.url:
        _require_answer()
    else:
        logger.info("Starting a temporary Prefect server. --direct runs without one.")


@contextmanager
def lasting_server(port: int) -> Iterator[str]:
    """Yield the address of the UI of the server that is set, or else of one started here."""
    settings = get_current_settings()
    if settings.api.url:
        _require_answer()
        yield settings.ui_url or settings.api.url
        return

    _require_free(port)
    address = f"http://{_HOST}:{port}"
    # Through the environment too, which the server and the flow runs' processes inherit.
    os.environ["PREFECT_API_URL"] = f"{address}/api"
    command = ["server", "start", "--host", _HOST, "--port", str(port)]
    logger.info("Starting a Prefect server, since PREFECT_API_URL is not set.")
    # In its own session, so that it outlives Ctrl-C for long enough to pause the schedule.
    server = subprocess.Popen(
        [sys.executable, "-m", "prefect", *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with temporary_settings({PREFECT_API_URL: f"{address}/api"}):
            _wait_for(server, settings.server.ephemeral.startup_timeout_seconds)
            yield address
    finally:
        del os.environ["PREFECT_API_URL"]
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _fault() -> Exception | None:
    with get_client(sync_client=True) as client:
        return client.api_healthcheck()


def _require_answer() -> None:
    if fault := _fault():
        raise Listing2VecError(
            f"The Prefect server at {get_current_settings().api.url} does not answer: {fault}. "
            "Start it, or unset PREFECT_API_URL to use a local one."
        )


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError:
        raise InputError(
            f"Cannot start a Prefect server on port {port}. Choose another with --port, or, if "
            f"one runs there, set PREFECT_API_URL=http://{_HOST}:{port}/api."
        ) from None


def _wait_for(server: "subprocess.Popen[bytes]", seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while _fault():
        if server.poll() is not None or time.monotonic() > deadline:
            raise Listing2VecError(
                "The local Prefect server did not start. `prefect server start` shows why."
            )
        time.sleep(0.5)
