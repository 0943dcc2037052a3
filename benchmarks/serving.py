"""Queries against bare Annoy, HTTP against an empty route, and publishing under load.

Needs wrk. The store is built once in FOLDER, and reused.
"""

import argparse
import json
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile, TemporaryDirectory

import numpy as np
from annoy import AnnoyIndex
from threadpoolctl import threadpool_limits

from benchmarks.servers import eventually, republish, serving
from benchmarks.serving_store import DIM, clustered_store
from listing2vec.core.settings.store import StoreSettings
from listing2vec.model import Model
from listing2vec.retrieval.annoy_index import INDEX_FILE
from listing2vec.store.store import Store

K = 12
RECALL = 0.98
ROUNDS = 5
QUERIES = 1000
CONNECTIONS = 16
EMPTY = "/healthz?listing_id=L%d&k=12"
SIMILAR = "/v1/similar?listing_id=L%d&k=12"
FILTERED = SIMILAR + "&listing_type=Private+room&min_price=70&max_price=140"
WRK_SCRIPT = """
function request() return wrk.format("GET", string.format(PATH, math.random(0, LAST))) end
function done(run, latency)
  local e = run.errors
  print(string.format('{"requests": %d, "rate": %f, "p50": %f, "p99": %f, "failed": %d}',
    run.requests, run.requests / run.duration * 1e6, latency:percentile(50) / 1e3,
    latency:percentile(99) / 1e3, e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def tuned_annoy(model: Model) -> tuple[str, Callable[[int], object]]:
    """The version's index with, to within a tenth, the least `search_k` that reaches the recall."""
    annoy = AnnoyIndex(DIM, "angular")
    annoy.load(str(model.folder / INDEX_FILE))
    rows = np.random.default_rng(1).integers(len(model.vectors), size=300).tolist()
    exact = {
        r: set((model.vectors @ model.vectors[r]).argpartition(-K - 1)[-K - 1 :]) for r in rows
    }

    def recall(search_k: int) -> float:
        found = (set(annoy.get_nns_by_item(r, K + 1, search_k)) & exact[r] - {r} for r in rows)
        return sum(map(len, found)) / len(rows) / K

    search_k = 100
    while (reached := recall(search_k)) < RECALL:
        search_k = int(search_k * 1.1)
    name = f"Bare Annoy, `search_k` {search_k:,}, recall {reached:.3f}"
    return name, lambda row: annoy.get_nns_by_item(row, K + 1, search_k)


def compare_queries(model: Model, with_table: Model | None) -> None:
    ids = model.listing_ids
    peer, annoy = tuned_annoy(model)
    filters = {"listing_type": "Private room", "min_price": 70, "max_price": 140}
    queries = {
        peer: annoy,
        "`similar`": lambda row: model.similar(ids[row]),
        "`similar`, type and price filters": lambda row: model.similar(ids[row], **filters),
        "`similar`, any market": lambda row: model.similar(ids[row], same_market=False),
        "`recommend`, 5 clicks": lambda row: model.recommend(ids[row : row + 5]),
    }
    if with_table:
        name = "`similar`, any market, with `any_market_table`"
        queries[name] = lambda row: with_table.similar(ids[row], same_market=False)
    rng = np.random.default_rng(2)
    means = {name: [] for name in queries}
    for _ in range(ROUNDS):
        for name, query in queries.items():
            rows = rng.integers(len(ids), size=QUERIES).tolist()
            start = time.perf_counter()
            for row in rows:
                query(row)
            means[name].append((time.perf_counter() - start) / QUERIES * 1e6)
    print(f"| Top {K} of {len(ids):,} listings | µs | Times Annoy's speed |\n|---|---:|---:|")
    for name, micros in means.items():
        print(f"| {name} | {median(micros):,.0f} | {median(means[peer]) / median(micros):.2f} |")


@contextmanager
def under_load(url: str, path: str, listings: int) -> Iterator[dict[str, float]]:
    """Ask for random listings while the block runs. The dict has wrk's figures after it."""
    figures = {}
    with NamedTemporaryFile("w", suffix=".lua") as script:
        print(f'PATH, LAST = "{path}", {listings - 1}', WRK_SCRIPT, file=script, flush=True)
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", "-d1h", "-s", script.name, url]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as wrk:
            try:
                yield figures
            finally:
                wrk.send_signal(signal.SIGINT)
            figures |= json.loads(wrk.communicate()[0].splitlines()[-1])


def compare_routes(store: Store, listings: int, seconds: float) -> None:
    routes = {"Empty route": EMPTY, "`GET /v1/similar`": SIMILAR, "The same, filtered": FILTERED}
    runs = {name: [] for name in routes}
    with serving(store.location, "--poll-seconds", "1") as server:
        for _ in range(ROUNDS):
            for name, path in routes.items():
                with under_load(server.url, path, listings) as figures:
                    time.sleep(seconds)
                runs[name].append(figures)
    empty = median(run["rate"] for run in runs["Empty route"])
    print(f"\n| One worker, {CONNECTIONS} connections | Requests/s | Of empty ", end="")
    print("| p50 ms | p99 ms | Failed |\n|---|---:|---:|---:|---:|---:|")
    for name, rounds in runs.items():
        rate, p50, p99 = (median(run[key] for run in rounds) for key in ("rate", "p50", "p99"))
        failed = sum(run["failed"] for run in rounds)
        print(f"| {name} | {rate:,.0f} | {rate / empty:.0%} | {p50:.2f} | {p99:.2f} | {failed} |")


def publish_under_load(source: Store, listings: int, versions: int) -> None:
    original = source.fetch()
    with TemporaryDirectory(dir=source.home.parent) as store:
        republish(store, original)
        with (
            serving(store, "--poll-seconds", "0.2") as server,
            under_load(server.url, SIMILAR, listings) as run,
        ):
            for n in range(versions):
                name = republish(store, original, truncated=n == versions // 2)
                eventually(lambda name=name: name in server.log)
                Store(store).prune(StoreSettings(keep_versions=2))
            loaded, refused = server.metric("loads_total") - 1, server.metric("load_failures_total")
    print("\n| Published under load | Loaded | Refused | Requests | Failed | p50 ms | p99 ms |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    print(f"| {versions} versions, one truncated | {loaded:.0f} | {refused:.0f} ", end="")
    print(f"| {run['requests']:,} | {run['failed']} | {run['p50']:.2f} | {run['p99']:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--listings", type=int, default=500_000)
    parser.add_argument("--seconds", type=float, default=3, help="of each round of load")
    parser.add_argument("--versions", type=int, default=20, help="to publish under load")
    parser.add_argument(
        "--any-market-table", action="store_true", help="also build a store with that table: slow"
    )
    options = parser.parse_args()
    if not shutil.which("wrk"):
        parser.error("install wrk, the HTTP load generator")

    store = clustered_store(options.folder, options.listings, any_market_table=False)
    with_table = None
    if options.any_market_table:
        with_table = Model(clustered_store(options.folder, options.listings, True).fetch())
    with threadpool_limits(1):
        compare_queries(Model(store.fetch()), with_table)
    compare_routes(store, options.listings, options.seconds)
    if options.versions:
        publish_under_load(store, options.listings, options.versions)


if __name__ == "__main__":
    main()
