"""A Prefect server that lasts for one command, for users who have set up none.

Prefect can start such a server by itself, but only once a flow is called, and it first imports
the whole server into the calling process. This one does its imports, which are most of its start,
while the caller does its own. It keeps its runs in the same database as Prefect's would.
"""

import gc
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_SECONDS_TO_STOP = 5


@dataclass
class TemporaryServer:
    process: "subprocess.Popen[bytes]"
    url: str
    """The address of its API."""
    started: bool = False

    def start(self) -> None:
        """Let it open its database, and answer. That takes it a few seconds."""
        assert self.process.stdin
        self.started = True
        with suppress(BrokenPipeError):  # Whoever waits for an answer reports that it has ended.
            self.process.stdin.write(b"\n")

    def stop(self) -> None:
        if self.started:
            with suppress(subprocess.TimeoutExpired):
                self.process.communicate(timeout=_SECONDS_TO_STOP)
        self.process.kill()


@contextmanager
def launched() -> Iterator[TemporaryServer]:
    """Launch a server's process on a free loopback port. It changes nothing until it is started.

    It stops when its standard input closes, which also happens if this process is killed.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        # In its own session, the server outlives Ctrl-C and can record how the flow ended.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    with process:
        server = TemporaryServer(process, url)
        try:
            yield server
        finally:
            server.stop()


def _serve(listener: socket.socket) -> None:
    # Starting creates millions of objects that all stay alive, so collecting them wastes time.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app

    if not os.read(sys.stdin.fileno(), 1):
        return
    server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=True), log_level="error"))
    gc.freeze()
    gc.enable()

    def stop_with_the_caller() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = True

    threading.Thread(target=stop_with_the_caller, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
