"""The process: its token, its workers, and how it starts and stops."""

import json
import re
import resource
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, nullcontext
from types import SimpleNamespace

import pytest

from benchmarks.servers import PATIENCE_SECONDS, eventually, serving
from listing2vec.serving import server as runner
from tests.cli.commands import cli


def test_a_token_guards_the_data_and_not_the_probes(shop_store):
    guarded = ["/v1/similar?listing_id=L0", "/v1/model", "/metrics", "/report", "/explorer/search"]
    with serving(shop_store, token="open sesame") as server:

        def status(path, **headers):
            return server.http.get(path, headers=headers).status_code

        for path in guarded:
            assert status(path) == 401
            assert status(path, Authorization="Bearer open") == 401
            assert status(path, Authorization="Bearer é".encode()) == 401
            assert status(path, Authorization="bearer open sesame") == 200
        for path in ["/healthz", "/readyz", "/", "/static/explorer.js", "/docs", "/openapi.json"]:
            assert status(path) == 200
        assert "sesame" not in server.log
        assert not re.search(r'"[LM]\d+"', server.http.get("/openapi.json").text), (
            "it is open to all"
        )
        admitted = server.http.get("/openapi.json", headers={"Authorization": "Bearer open sesame"})
        assert re.search(r'"L\d+"', admitted.text)


@pytest.mark.parametrize(
    ("options", "token", "status"),
    [
        ("--host 0.0.0.0", "", 2),
        ("--host ::", " ", 2),
        ("--host shop.example", "", 2),
        ("--host 0.0.0.0", "t", 0),
        ("--host 0.0.0.0 --no-token", "", 0),
        ("--host localhost", "", 0),
        ("", "", 0),
    ],
)
def test_other_machines_are_let_in_only_with_a_token(monkeypatch, options, token, status):
    opened = []

    def unopened(*address):
        opened.append(address)
        return nullcontext(SimpleNamespace(getsockname=lambda: address))

    monkeypatch.setattr(runner, "listen", unopened)
    monkeypatch.setattr(runner, "run", lambda *_: None)
    monkeypatch.setenv("LISTING2VEC_TOKEN", token)
    result = cli("serve", *options.split())
    assert (result.status, bool(opened)) == (status, not status)
    assert ("LISTING2VEC_TOKEN" in result.err) == bool(status)


def test_a_slash_too_many_is_not_redirected(shop_server):
    assert shop_server.http.get("/readyz/").status_code == 404


def test_answers_without_a_body_and_last_answers_are_not_held_back(shop_server):
    address = "127.0.0.1", shop_server.http.base_url.port
    post = "POST /v1/recommend HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 19"
    exchanges = [
        ("HEAD /healthz HTTP/1.1\r\n\r\n", b"200"),
        (f"{post}\r\nExpect: 100-continue\r\n\r\n", b"100"),
        ('{"history": ["L0"]}', b"200"),
        ("HEAD /healthz HTTP/1.1\r\nConnection: close\r\n\r\n", b"200"),
    ]
    with socket.create_connection(address, PATIENCE_SECONDS) as client:
        for sent, status in exchanges:
            client.sendall(sent.encode())
            assert client.recv(1 << 16).split()[1] == status


@pytest.mark.slow
def test_silent_connections_are_closed_and_used_ones_are_kept(shop_store):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
        server = stack.enter_context(serving(shop_store))
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        address = ("127.0.0.1", server.http.base_url.port)
        kept, unfinished, *silent = (
            stack.enter_context(socket.create_connection(address, PATIENCE_SECONDS))
            for _ in range(1100)
        )

        def healthy(client):
            client.sendall(b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n")
            return client.recv(1000).startswith(b"HTTP/1.1 200")

        assert healthy(kept)
        assert healthy(unfinished)
        unfinished.sendall(b"GET /healthz HTTP/1.1\r\n")
        assert server.http.get("/readyz").status_code == 200
        assert {client.recv(1) for client in [unfinished, *silent]} == {b""}
        assert healthy(kept)


def test_a_port_in_use_is_named(shop_store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("serve", "--store", shop_store, "--port", taken.getsockname()[1])
    assert result.status == 2
    assert "--port" in result.err


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_sigterm_lets_a_request_in_flight_finish(shop_store, workers):
    body = json.dumps({"listing_ids": ["L0"]}).encode()
    head = (
        "POST /v1/similar HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\n"
        f"Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with serving(shop_store, "--workers", str(workers)) as server:
        address = ("127.0.0.1", server.http.base_url.port)
        with socket.create_connection(address, PATIENCE_SECONDS) as client:
            client.sendall(head.encode())
            assert client.recv(100).startswith(b"HTTP/1.1 100")
            server.process.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                server.process.wait(3)
            client.sendall(body)
            answer = client.makefile("rb").read()
        assert answer.startswith(b"HTTP/1.1 200")
        assert b'"neighbours":[{' in answer
        assert server.process.wait(PATIENCE_SECONDS) == 0
        assert "Traceback" not in server.log


@pytest.mark.slow
def test_metrics_add_up_over_workers(shop_store):
    with serving(shop_store, "--workers", "2", "--log-json") as server:
        eventually(lambda: server.metric("loads_total") == 2)
        for _ in range(60):
            server.http.get("/v1/similar?listing_id=gone")
        eventually(lambda: server.metric("request_seconds_count", status="404") == 60)
        assert {server.metric("unknown_ids_total") for _ in range(10)} == {60}
        assert server.metric("model_info") == 1
        assert {json.loads(line)["level"] for line in server.log.splitlines()} == {"info"}


def test_serving_imports_neither_the_trainer_nor_the_plotting(shop_store):
    script = """
import asyncio, sys, httpx
import listing2vec.cli.main
from listing2vec.serving.app import create_app

app = create_app(sys.argv[1])
app.state.watcher.poll()
http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
for path, body in {
    "/explorer/neighbours": {"history": ["L0"]},
    "/v1/similar_to_new": {"attributes": {}},
    "/v1/features": {"history": [{"listing_id": "L0", "timestamp": 1e9}], "candidates": ["L3"]},
}.items():
    asyncio.run(http.post(path, json=body)).raise_for_status()
for path in ["/report", "/openapi.json", "/explorer/overview"]:
    asyncio.run(http.get(path)).raise_for_status()
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", script, shop_store], text=True).split()
    assert not {
        "torch",
        "numba",
        "duckdb",
        "prefect",
        "sklearn",
        "matplotlib",
        "listing2vec.report.plots",
    } & set(modules)
