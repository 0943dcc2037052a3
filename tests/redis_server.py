"""A real Redis server on loopback, which a test can stop and start again."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

import pytest
import redis

PASSWORD = "r3dis-s3cret"


class RedisServer:
    def __init__(self, folder):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.folder, self.url = folder, f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=PASSWORD, decode_responses=True, retry=None
        )

    def start(self):
        """It starts empty."""
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", PASSWORD]
        self.process = subprocess.Popen(
            ["redis-server", *options, "--save", ""], cwd=self.folder, stdout=subprocess.DEVNULL
        )
        while self.process.poll() is None:
            with suppress(redis.ConnectionError):
                return self.client.ping()
            time.sleep(0.01)
        raise RuntimeError("Redis did not start")

    def stop(self):
        self.client.close()
        self.process.kill()
        self.process.wait()


@contextmanager
def serving_redis():
    if not shutil.which("redis-server"):
        pytest.skip("Redis is not installed; .ci/run installs it")
    with TemporaryDirectory(prefix="redis-") as folder:
        server = RedisServer(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()
