"""Heavy requests are bounded, refused or dropped, and light ones are answered meanwhile."""

import asyncio
import json
import socket
import threading
import time
from contextlib import ExitStack

import httpx
import pytest

from benchmarks.servers import PATIENCE_SECONDS, eventually, serving
from listing2vec.live.sqlite_state import SqliteState
from listing2vec.live.tracker import Tracker
from listing2vec.model import Model
from listing2vec.serving import transfers, workload
from listing2vec.serving.app import create_app
from listing2vec.serving.transfers import Budget
from listing2vec.serving.workload import Overloaded
from tests.stores import marketplace, publish

HEAVY = {"listing_ids": [f"L{n}" for n in range(1000)], "k": 500, "same_market": False}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    publish(store, **marketplace(listings=1000))
    with serving(store) as server:
        yield server


def sent(server, body):
    """A connection that has asked for a batch."""
    text = json.dumps(body)
    head = "POST /v1/similar HTTP/1.1\r\nHost: test\r\nContent-Type: application/json\r\n"
    head += f"Content-Length: {len(text)}"
    client = socket.create_connection(("127.0.0.1", server.http.base_url.port), PATIENCE_SECONDS)
    client.sendall(f"{head}\r\n\r\n{text}".encode())
    return client


def batches(server, status=None):
    labels = {"route": "POST /v1/similar"} | ({"status": status} if status else {})
    return server.metric("request_seconds_count", **labels)


def test_a_flood_is_refused_in_part_dropped_when_it_leaves_and_spares_light_requests(server):
    flood = 2 * workload.HEAVY_WAITING
    with ExitStack() as clients:
        for _ in range(flood):
            clients.enter_context(sent(server, HEAVY))
        eventually(lambda: batches(server, "503") >= flood / 4)
        assert server.http.get("/healthz").status_code == 200
        assert server.http.get("/v1/similar?listing_id=L0").status_code == 200
        assert server.http.post("/v1/recommend", json={"history": ["L0"]}).status_code == 200
    eventually(lambda: batches(server) == flood)
    assert batches(server, "499") > 0
    assert batches(server, "200") < flood / 4

    results = server.http.post("/v1/similar", json=HEAVY).json()["results"]
    assert [len(entry["neighbours"]) for entry in results] == [500] * 1000
    assert "Traceback" not in server.log


@pytest.fixture
def app(shop_store):
    app = create_app(str(shop_store))
    app.state.watcher.poll()
    return app


def client(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")


def test_a_get_that_proves_heavy_leaves_the_event_loop_and_is_bounded_too(app, monkeypatch):
    similar, on_the_loop = Model.similar, []

    def costly_if_filtered(model, *arguments, **filters):
        on_the_loop.append(threading.current_thread() is threading.main_thread())
        start = time.thread_time()
        while filters and time.thread_time() - start < 0.02:
            pass
        return similar(model, *arguments, **filters)

    async def ask():
        async with client(app) as http:
            for _ in range(50):
                await http.get("/v1/similar?listing_id=L0")
            assert on_the_loop[-1]
            on_the_loop.clear()
            heavy = [http.get("/v1/similar?listing_id=L0&max_price=99") for _ in range(100)]
            return await asyncio.gather(*heavy)

    monkeypatch.setattr(Model, "similar", costly_if_filtered)
    answers = asyncio.run(ask())
    assert not any(on_the_loop)
    assert {answer.status_code for answer in answers} == {200, 503}
    refusal = next(answer for answer in answers if answer.status_code == 503)
    assert (refusal.json()["error"], refusal.headers["Retry-After"]) == ("overloaded", "5")


def test_rank_reads_the_state_off_the_event_loop(app, tmp_path, monkeypatch):
    """A stalled disk would otherwise stall every request."""
    app.state.tracker, read, threads = Tracker(tmp_path / "state.db"), SqliteState.read, set()

    def noting_the_thread(*arguments):
        threads.add(threading.current_thread())
        return read(*arguments)

    async def ask():
        async with client(app) as http:
            for _ in range(20):
                answer = await http.post("/v1/rank", json={"visitor": "a", "candidates": ["L0"]})
                assert answer.json()["live"]

    monkeypatch.setattr(SqliteState, "read", noting_the_thread)
    asyncio.run(ask())
    app.state.tracker.close()
    assert threads
    assert threading.current_thread() not in threads


def test_a_body_that_stalls_is_given_up_and_its_bytes_are_freed(app, monkeypatch):
    monkeypatch.setattr(transfers, "PATIENCE_SECONDS", 0.2)

    async def stalling():
        yield b" " * (2 << 20)
        await asyncio.Event().wait()

    async def ask():
        async with client(app) as http:
            stalled = [http.post("/v1/similar", content=stalling()) for _ in range(10)]
            light = http.post("/v1/recommend", json={"history": ["L0"]})
            return [answer.status_code for answer in await asyncio.gather(*stalled, light)]

    for _ in range(2):
        assert asyncio.run(ask()) == [408] * 7 + [503] * 3 + [200]


def test_a_large_answer_is_refused_while_unread_ones_fill_the_budget(app):
    app.state.answers = Budget(1 << 20)
    batch = {"listing_ids": ["L0"] * 100, "k": 100}

    async def ask():
        async with client(app) as http:
            with app.state.answers.share() as take:
                take(1 << 20)
                refused = await http.post("/v1/similar", json=batch)
            return refused, await http.post("/v1/similar", json=batch)

    refused, answered = asyncio.run(ask())
    assert (refused.status_code, len(answered.json()["results"])) == (503, 100)


def test_a_request_waits_only_so_long_for_its_turn(monkeypatch):
    monkeypatch.setattr(workload, "WAIT_SECONDS", 0.01)

    async def wait():
        lane = workload.Lane(waiting=1)
        async with lane.turn(), lane.turn():
            with pytest.raises(Overloaded):
                async with lane.turn():
                    pass
        async with lane.turn(), lane.turn():
            return "both turns are free again"

    assert asyncio.run(wait())


def test_work_that_blocks_is_bounded_in_number_and_in_how_long_it_waits(monkeypatch):
    monkeypatch.setattr(workload, "WAIT_SECONDS", 0.5)
    monkeypatch.setattr(workload, "_LIGHT_WAITING", 1)
    released, started = threading.Event(), []

    def blocking(number):
        started.append(number)
        released.wait()
        return number
        yield

    async def four_at_once():
        lanes = workload.Workload()
        tasks = [asyncio.create_task(lanes.wait_for("events", blocking(n))) for n in range(4)]
        refused = await asyncio.gather(*tasks[2:], return_exceptions=True)
        released.set()
        return await asyncio.gather(*tasks[:2]), list(map(type, refused))

    assert asyncio.run(four_at_once()) == ([0, 1], [workload.Overloaded] * 2)
    assert sorted(started) == [0, 1]
