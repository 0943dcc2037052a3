"""Connections: closing those that send no request, and sending an answer in one write."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEADERS_SECONDS = 10
"""The time allowed for a request's headers, from the connection's opening or their first byte."""
_SUCCESS = b"HTTP/1.1 200 "


class _JoiningTransport:
    """A transport that holds back a successful answer's headers until its body follows.

    uvicorn writes the two separately, which costs a second system call and a second packet.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._held = transport, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held and data[: len(_SUCCESS)] == _SUCCESS:
            self._held = bytes(data)
        else:
            held, self._held = self._held, b""
            self._transport.write(held + data)

    def flush(self) -> None:
        if self._held and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class TimedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP protocol, with a deadline for a request's headers.

    Idle connections would otherwise use up the process's open files. uvicorn's own timeout starts
    only after an answer, and any byte cancels it.
    """

    _closing: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._joining = _JoiningTransport(transport)
        self.transport = cast(asyncio.Transport, self._joining)
        self._await_headers()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._closing is None and (self.cycle is None or self.cycle.response_complete):
            self._await_headers()

    def on_headers_complete(self) -> None:
        self._stop_waiting()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        self._joining.flush()  # The answer to a HEAD has no body.
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def _await_headers(self) -> None:
        self._closing = self.loop.call_later(HEADERS_SECONDS, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._closing:
            self._closing.cancel()
            self._closing = None
