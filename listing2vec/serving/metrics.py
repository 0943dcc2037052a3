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
from listing2vec.store.pointer import Ending
from listing2vec.store.sinks import SinkRecord

_OWN = CollectorRegistry()
_LATENCY = Histogram(
    "listing2vec_request_seconds",
    "Time to answer a request.",
    ["route", "status", "model"],
    buckets=[1e-4, 2.5e-4, 5e-4, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
    registry=_OWN,
)
UNKNOWN_IDS = Counter(
    "listing2vec_unknown_ids_total", "Queried ids that the version lacks.", ["model"], registry=_OWN
)
LOADS = Counter(
    "listing2vec_loads_total", "Versions that a worker loaded.", ["model"], registry=_OWN
)
LOAD_FAILURES = Counter(
    "listing2vec_load_failures_total",
    "Times that a worker refused a version or could not read the store.",
    ["model"],
    registry=_OWN,
)
_GAUGES = {
    "load_failing": "1 while the model's current version cannot be loaded.",
    "model_age_seconds": "Time since the version was made.",
    "data_age_seconds": "Time since the newest event that the version learned from.",
    "latest_run_refused": "1 if the gate refused the latest run, and its version is not served.",
    "latest_run_failed": "1 if the latest run ended with an error.",
    "latest_run_age_seconds": "Time since the latest run ended.",
    "stale_sinks": "Sinks that hold another version than the model, or whose latest push failed.",
}


def start_counters(model: str) -> None:
    """At 0, so that an alert on an increase sees the first one."""
    for counter in (UNKNOWN_IDS, LOADS, LOAD_FAILURES):
        counter.labels(model)


@dataclass(frozen=True)
class ModelState:
    name: str
    manifest: Manifest | None
    failing: bool
    latest_run: Ending | None
    sinks: list[SinkRecord]

    def gauges(self) -> Iterator[tuple[str, float]]:
        manifest, run, now = self.manifest, self.latest_run, time.time()
        overruled = run and manifest and manifest.origin == run.version
        yield "load_failing", self.failing
        yield "latest_run_refused", bool(run and run.refused and not overruled)
        yield "latest_run_failed", bool(run and run.error)
        if run:
            yield "latest_run_age_seconds", now - run.time.timestamp()
        if manifest:
            yield "model_age_seconds", now - manifest.created.timestamp()
            yield "stale_sinks", sum(sink.is_stale(manifest.version) for sink in self.sinks)
        if manifest and manifest.cutoff:
            yield "data_age_seconds", now - manifest.cutoff.timestamp()


@dataclass(frozen=True)
class _Gauges:
    """Read at each scrape, so that no label or value outlives its version, alias or worker."""

    models: list[ModelState]

    def collect(self) -> Iterator[Metric]:
        info = GaugeMetricFamily(
            "listing2vec_model_info", "What is served.", labels=["model", "version"]
        )
        gauges = {
            name: GaugeMetricFamily(f"listing2vec_{name}", meaning, labels=["model"])
            for name, meaning in _GAUGES.items()
        }
        for model in self.models:
            if model.manifest:
                info.add_metric([model.name, model.manifest.version], 1)
            for name, value in model.gauges():
                gauges[name].add_metric([model.name], value)
        yield from (family for family in (info, *gauges.values()) if family.samples)


def exposition(models: list[ModelState]) -> bytes:
    shared = "PROMETHEUS_MULTIPROC_DIR" in os.environ
    counters = MultiProcessCollector(None) if shared else _OWN
    return generate_latest(counters) + generate_latest(_Gauges(models))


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
            _latency(name, status, scope.get("model", "")).observe(time.perf_counter() - start)


@cache
def _latency(route: str, status: int, model: str) -> Histogram:
    return _LATENCY.labels(route, status, model)
