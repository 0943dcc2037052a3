"""Prometheus metrics. Counters and histograms are summed over the workers."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from listing2vec.store.manifest import Manifest

_OWN = CollectorRegistry()
_LATENCY = Histogram(
    "listing2vec_request_seconds",
    "Time to answer a request.",
    ["route", "status"],
    buckets=[1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
    registry=_OWN,
)
UNKNOWN_IDS = Counter(
    "listing2vec_unknown_ids_total", "Queried ids that the version lacks.", registry=_OWN
)
LOADS = Counter("listing2vec_loads_total", "Versions that a worker loaded.", registry=_OWN)
LOAD_FAILURES = Counter(
    "listing2vec_load_failures_total",
    "Times that a worker refused a version or could not read the store.",
    registry=_OWN,
)


@dataclass(frozen=True)
class State:
    """Gauges, read at each scrape, so that no label or value outlives its version or worker."""

    manifest: Manifest | None
    failing: bool

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "listing2vec_load_failing",
            "1 while the store's current version cannot be loaded.",
            self.failing,
        )
        if manifest := self.manifest:
            info = GaugeMetricFamily(
                "listing2vec_model_info", "What is served.", labels=["version"]
            )
            info.add_metric([manifest.version], 1)
            yield info
            yield GaugeMetricFamily(
                "listing2vec_model_age_seconds",
                "Time since the served version was made.",
                time.time() - manifest.created.timestamp(),
            )
            if manifest.cutoff:
                yield GaugeMetricFamily(
                    "listing2vec_data_age_seconds",
                    "Time since the newest event that the served version learned from.",
                    time.time() - manifest.cutoff.timestamp(),
                )


def exposition(state: State) -> bytes:
    shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
    return generate_latest(MultiProcessCollector(None) if shared else _OWN) + generate_latest(state)


class TimeRequests:
    """Labels by the route's pattern, never by the path, which a client could vary without end."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            return await self.app(scope, receive, noting_status)
        finally:
            route = scope.get("route")
            known = scope["method"] in getattr(route, "methods", ())
            name = f"{scope['method']} {route.path}" if route and known else "other"
            _latency(name, status).observe(time.perf_counter() - start)


@cache
def _latency(route: str, status: int) -> Histogram:
    return _LATENCY.labels(route, status)
