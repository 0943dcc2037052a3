"""Reaching the user's Prefect server, or starting one on this machine."""

import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect.client.orchestration import get_client
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    get_current_settings,
    temporary_settings,
)

from listing2vec.core.errors import InputError, Listing2VecError
from listing2vec.serving.server import is_loopback, listen

logger = logging.getLogger("listing2vec.pipelines")

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}
"""Where this machine reaches a server that listens on every address."""


@contextmanager
def lasting_server(host: str, port: int) -> Iterator[str]:
    """Yield the address of the UI of the server that is set, or else of one started here."""
    settings = get_current_settings()
    if settings.api.url:
        require_answer()
        yield settings.ui_url or settings.api.url
        return

    login = settings.server.api.auth_string
    if not (login or is_loopback(host)):
        raise InputError(
            f"Anyone who can reach a Prefect server at {host}, port {port}, could run code on this "
            "machine. Set PREFECT_SERVER_API_AUTH_STRING to NAME:PASSWORD, or leave out --host."
        )
    reached = _LOOPBACK.get(host, f"[{host}]" if ":" in host else host)
    address = f"http://{reached}:{port}"
    _require_free(host, port, address)
    client: dict[Any, str] = {PREFECT_API_URL: f"{address}/api"}
    if login:
        client[PREFECT_API_AUTH_STRING] = login.get_secret_value()
    # Through the environment too, which the server and the flow runs' processes inherit.
    os.environ |= {setting.name: value for setting, value in client.items()}
    ui_settings = {
        # By default the server copies the UI into its own package, which may be read-only.
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(settings.home / "ui"),
        # The browser may know this machine by another name and port, as with a container.
        "PREFECT_SERVER_UI_API_URL": "/api",
    }
    command = ["server", "start", "--host", host, "--port", str(port)]
    logger.info("Starting a Prefect server, since PREFECT_API_URL is not set.")
    # In its own session, so that it outlives Ctrl-C for long enough to pause the schedule.
    server = subprocess.Popen(
        [sys.executable, "-m", "prefect", *command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        env=ui_settings | dict(os.environ),
        start_new_session=True,
    )
    try:
        with temporary_settings(client):
            wait_for(server, settings.server.ephemeral.startup_timeout_seconds)
            yield address
    finally:
        for setting in client:
            del os.environ[setting.name]
        server.terminate()
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()


def _fault() -> Exception | None:
    with get_client(sync_client=True) as client:
        return client.api_healthcheck()


def require_answer() -> None:
    """Fail with a remedy unless the server at `PREFECT_API_URL` answers."""
    if fault := _fault():
        raise Listing2VecError(
            f"The Prefect server at {get_current_settings().api.url} does not answer: {fault}. "
            "Start it, or unset PREFECT_API_URL to use a local one."
        )


def _require_free(host: str, port: int, address: str) -> None:
    try:
        listen(host, port).close()
    except InputError:
        raise InputError(
            f"Cannot start a Prefect server on port {port}. Choose another with --port, or, if "
            f"one runs there, set PREFECT_API_URL={address}/api."
        ) from None


def wait_for(server: "subprocess.Popen[bytes]", seconds: float) -> None:
    """Wait until a server that was started here answers, or fail if it ends or takes too long."""
    deadline = time.monotonic() + seconds
    while _fault():
        if server.poll() is not None or time.monotonic() > deadline:
            raise Listing2VecError(
                "The local Prefect server did not start. `prefect server start` shows why."
            )
        time.sleep(0.2)
