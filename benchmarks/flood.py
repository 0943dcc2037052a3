"""Light requests and memory while legal heavy requests flood a server with two workers.

The catalogue is simulated, and has no markets, so that every filtered query scans all of it.
"""

import argparse
import http.client
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.servers import Server, eventually, serving

WORKERS = 2
PAUSE_SECONDS = 0.05
"""Between a client's requests. It ignores Retry-After."""


@dataclass(frozen=True)
class Ask:
    path: str
    body: bytes | None = None
    patience: float = 60
    """Seconds after which the client leaves."""

    def status(self, url: str) -> int | str:
        address = url.removeprefix("http://")
        with closing(http.client.HTTPConnection(address, timeout=self.patience)) as connection:
            try:
                method, headers = (
                    "POST" if self.body else "GET",
                    {"Content-Type": "application/json"},
                )
                connection.request(method, self.path, self.body, headers)
                response = connection.getresponse()
                while response.read(1 << 20):
                    pass
            except TimeoutError:
                return "left"
            except (OSError, http.client.HTTPException):
                return "broken"
        return response.status


def post(route: str, patience: float = 60, **body: object) -> Ask:
    return Ask(f"/v1/{route}", json.dumps(body).encode(), patience)


BATCH = {"listing_ids": [f"L{n}" for n in range(1000)], "k": 500, "max_price": 250}
LONG_LISTS = {name: [f"L{n:014}" for n in range(50_000)] for name in ("allow", "exclude")}
FLOODS = {
    "None": (0, Ask("/healthz")),
    "45 clients: batches of 1,000 ids, `k` 500, leaving after 3 s": (
        45,
        post("similar", 3, **BATCH),
    ),
    "200 clients: the same batches, waiting": (200, post("similar", **BATCH)),
    "45 clients: bodies of 1.9 MB": (45, post("recommend", history=["L0"], **LONG_LISTS)),
    "45 clients: GET with `k` 1,000": (45, Ask("/v1/similar?listing_id=L1&k=1000&max_price=250")),
}
LIGHT = {
    "`/healthz`": Ask("/healthz"),
    "`GET /v1/similar`": Ask("/v1/similar?listing_id=L0"),
    "`/v1/recommend`": post("recommend", history=["L0", "L1", "L2"]),
}


def simulated_store(folder: Path, listings: int) -> Path:
    rng = np.random.default_rng(0)
    sessions = (
        np.arange(3 * listings)[:, None] + rng.integers(50, size=(3 * listings, 6))
    ) % listings
    lines = (" ".join(f"L{row}" for row in session) for session in sessions)
    (folder / "sessions.txt").write_text("\n".join(lines))
    rows = (f"L{n},{price}" for n, price in enumerate(rng.integers(30, 300, listings)))
    (folder / "listings.csv").write_text("\n".join(["listing_id,price", *rows]))
    command = [sys.executable, "-m", "listing2vec", "run", "sessions.txt", "--direct"]
    command += ["--listings", "listings.csv", "--force", "--set", "events.format=sessions"]
    command += ["--set", "evaluation.holdout=0", "--set", "train.epochs=1"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "store"


def megabytes(server: Server) -> float:
    """Resident memory of the supervisor's children, with the mapped files counted for each."""
    table = subprocess.check_output(["ps", "-A", "-o", "ppid=,rss="], text=True).splitlines()
    sizes = (
        int(size) for parent, size in map(str.split, table) if int(parent) == server.process.pid
    )
    return sum(sizes) / 1024


@contextmanager
def flooded(server: Server, clients: int, ask: Ask) -> Iterator[Counter[int | str]]:
    """Yield the count of the flood's requests by how they ended, which grows while it lasts."""
    endings, stop, counting = Counter[int | str](), threading.Event(), threading.Lock()

    def repeat() -> None:
        while not stop.wait(PAUSE_SECONDS):
            status = ask.status(server.url)
            with counting:
                endings[status] += 1

    with ThreadPoolExecutor(clients + 1) as pool:
        for _ in range(clients):
            pool.submit(repeat)
        try:
            yield endings
        finally:
            stop.set()


def probe(url: str, seconds: float) -> tuple[dict[str, list[float]], int]:
    """Milliseconds of each light request, on a new connection, and how many failed."""
    millis: dict[str, list[float]] = {name: [] for name in LIGHT}
    failed, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        for name, light in LIGHT.items():
            start = time.perf_counter()
            failed += light.status(url) != 200
            millis[name].append((time.perf_counter() - start) * 1e3)
        time.sleep(PAUSE_SECONDS)
    return millis, failed


def measure(store: Path, clients: int, ask: Ask, seconds: float) -> list[str]:
    """The cells of one line. The server gets SIGTERM while the flood goes on."""
    with (
        serving(store, "--workers", str(WORKERS), "--poll-seconds", "1") as server,
        # A process of its own, or the probe would wait for the flood's threads.
        ProcessPoolExecutor(1, get_context("spawn")) as prober,
    ):
        eventually(lambda: server.metric("loads_total") == WORKERS)
        prober.submit(probe, server.url, 1).result()
        with flooded(server, clients, ask) as endings:
            probing, peak = prober.submit(probe, server.url, seconds), 0.0
            while wait([probing], 0.5).not_done:
                peak = max(peak, megabytes(server))
            millis, failed = probing.result()
            ended, start = endings.copy(), time.monotonic()
            server.process.terminate()
            status = server.process.wait()
            stopping = time.monotonic() - start
    answered, refused = ended.pop(200, 0), ended.pop(503, 0)
    return [
        *("{:.0f} / {:.0f}".format(*np.percentile(times, [50, 99])) for times in millis.values()),
        f"{failed} of {sum(map(len, millis.values())):,}",
        f"{answered:,} / {refused:,} / {ended.total():,}",
        f"{peak:,.0f}",
        f"{stopping:.1f}" + (f", status {status}" if status else ""),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listings", type=int, default=20_000)
    parser.add_argument("--seconds", type=float, default=20, help="of each flood")
    options = parser.parse_args()
    header = [f"{name} p50 / p99 ms" for name in LIGHT]
    header += [
        "Light ones failed",
        "Flood: 200 / 503 / unanswered",
        "Peak MB",
        "s from SIGTERM to exit",
    ]
    with TemporaryDirectory() as folder:
        store = simulated_store(Path(folder), options.listings)
        print(f"| Flood | {' | '.join(header)} |\n|---|{'---:|' * len(header)}")
        for name, (clients, ask) in FLOODS.items():
            cells = measure(store, clients, ask, options.seconds)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
