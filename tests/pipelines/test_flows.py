"""The flows against real Prefect servers: the temporary one, and the one `schedule` starts."""

import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import httpx
import pyarrow.parquet as pq
import pytest

from listing2vec.simulator import simulate
from listing2vec.store.store import Store
from listing2vec.workflow.stages import STAGES
from tests.cli.commands import process
from tests.workflow.nights import IMPOSSIBLE_GATE, Site

pytestmark = pytest.mark.slow

FAULTY_FLOW = """
from prefect import flow
from listing2vec_pipelines import tasks

tasks.RETRY_SECONDS[:] = [0, 0, 0]

def tries(*faults):
    left = list(faults)
    def step():
        if left:
            raise left.pop(0)
    state = flow(lambda: tasks.as_task("step", step), name="faulty")(return_state=True)
    print(state.type.value, len(faults) - len(left))

tries(ConnectionResetError(), TimeoutError())
tries(*[ConnectionResetError()] * 9)
tries(*[ValueError()] * 9)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(find):
    """The server records states a moment after they happen. pytest's timeout ends a vain wait."""
    while not (found := find()):
        time.sleep(1)
    return found


@dataclass
class Scheduler:
    folder: Path
    api: str
    environment: dict[str, str]

    def read(self, kind, **filters):
        return httpx.post(f"{self.api}/{kind}/filter", json=filters, timeout=120).json()

    def reports(self, run):
        wanted = (run["id"], "listing2vec-report")
        return [a for a in self.read("artifacts") if (a["flow_run_id"], a["key"]) == wanted]

    def ended(self, flow):
        states = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
        flows = {"name": {"any_": [flow]}}
        return self.read("flow_runs", flows=flows, flow_runs=states, sort="START_TIME_ASC")


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """For processes that use Prefect: none of the developer's own servers or profiles."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT")}
    return others | {"PREFECT_HOME": str(tmp_path_factory.mktemp("prefect"))}


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory, environment):
    """`schedule` with no server set, once its first run has ended."""
    folder, port = tmp_path_factory.mktemp("schedule"), free_port()
    simulate(folder, listings=200, events=12_000, markets=2, days=10)
    arguments = f"events.parquet --listings listings.csv --features-out features --port {port}"
    arguments += " --set train.epochs=3 --set train.dim=32 --timezone Asia/Tokyo"
    command = [sys.executable, "-m", "listing2vec", "schedule", "--cron", "* * * * *"]
    with subprocess.Popen(
        [*command, *arguments.split()],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        try:
            child.stdout.readline()
            assert child.stdout.readline() == f"Prefect UI: http://127.0.0.1:{port}\n"
            api = f"http://127.0.0.1:{port}/api"
            scheduler = Scheduler(folder, api, environment | {"PREFECT_API_URL": api})
            (deployment,) = eventually(lambda: scheduler.read("deployments"))
            eventually(lambda: scheduler.ended("listing2vec-nightly"))
            httpx.post(f"{api}/deployments/{deployment['id']}/pause_deployment", timeout=120)
            yield scheduler
        finally:
            child.terminate()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_a_run_needs_no_server_set_up(tmp_path, environment):
    site = Site.make(tmp_path)
    result = process("run", *site.arguments(), env=environment)
    assert result.status == 0, result.err
    assert result.out.startswith("Funnel")
    assert site.statuses() == ["served"]
    assert result.err.count("Finished publish") == 1
    with closing(sqlite3.connect(Path(environment["PREFECT_HOME"], "prefect.db"))) as database:
        states = database.execute("SELECT state_type FROM task_run").fetchall()
        assert states == [("COMPLETED",)] * len(STAGES)
        assert database.execute("SELECT key FROM artifact").fetchall() == [("listing2vec-report",)]


def test_bad_input_leaves_prefect_s_database_alone(tmp_path, environment):
    home = tmp_path / "prefect"
    result = process("run", tmp_path / "none.csv", env=environment | {"PREFECT_HOME": str(home)})
    assert result.status == 2
    assert "Prefect" not in result.err
    assert not (home / "prefect.db").exists()


def test_the_temporary_server_ends_with_a_killed_caller(environment):
    code = """
import time
from listing2vec_pipelines.temporary_server import launched
with launched() as server:
    server.start()
    print(server.url, flush=True)
    time.sleep(1000)"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as caller:
        try:
            health = f"{caller.stdout.readline().strip()}/health"
            assert httpx.get(health, timeout=300).json() is True
        finally:
            caller.kill()
        caller.stderr.read()  # The server shares this pipe, so it closes when both have ended.
    with pytest.raises(httpx.ConnectError):
        httpx.get(health)


def test_a_scheduled_run_fires_publishes_and_exports(scheduler):
    assert scheduler.ended("listing2vec-nightly")[0]["state_type"] == "COMPLETED"
    assert scheduler.read("deployments")[0]["schedules"][0]["schedule"]["timezone"] == "Asia/Tokyo"
    version = Store(scheduler.folder / "store").fetch().name

    subflows = [run for run in scheduler.ended("listing2vec-retrain") if run["parent_task_run_id"]]
    first = {"id": {"any_": [subflows[0]["id"]]}}
    tasks = scheduler.read("task_runs", flow_runs=first, sort="EXPECTED_START_TIME_ASC")
    assert [task["name"].partition("-")[0] for task in tasks] == [s.__name__ for s in STAGES]
    (artifact,) = scheduler.reports(subflows[0])
    assert version in artifact["description"]
    assert "HR@20" in artifact["data"]
    assert any("Finished publish" in line["message"] for line in scheduler.read("logs"))

    days = sorted((scheduler.folder / "features").glob("date=*/features.parquet"))
    dates = [date.fromisoformat(day.parent.name.removeprefix("date=")) for day in days]
    assert (dates[7] - dates[0]).days == 7
    assert pq.read_metadata(days[3]).num_rows > 0


def test_a_refusal_fails_the_flow_run_on_the_server_that_is_set(scheduler, tmp_path):
    site = Site.make(tmp_path)
    result = process("run", *site.arguments(*IMPOSSIBLE_GATE), env=scheduler.environment)
    assert result.status == 3
    assert "Traceback" not in result.err
    (run,) = [r for r in scheduler.ended("listing2vec-retrain") if r["state_type"] == "FAILED"]
    assert "The gate refused" in run["state"]["message"]
    (artifact,) = scheduler.reports(run)
    assert "refused" in artifact["description"]
    (version,) = site.store.versions()
    assert artifact["data"].startswith("# Refused by the gate")
    assert r"gate.min\_lift\_over\_chance = 1000" in artifact["data"]
    assert f"`listing2vec promote {version.name} --store" in artifact["data"]


def test_only_passing_faults_are_retried(scheduler):
    command = [sys.executable, "-c", FAULTY_FLOW]
    done = subprocess.run(command, env=scheduler.environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["COMPLETED 2", "FAILED 4", "FAILED 1"], done.stderr


def test_a_bad_schedule_or_a_dead_server_is_named(tmp_path, environment):
    (tmp_path / "events.csv").touch()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, cause in [
            ("--cron nightly", "Cannot read --cron"),
            ("--host shop.invalid", "Set PREFECT_SERVER_API_AUTH_STRING"),
            ("--timezone Mars/Olympus", "Unknown time zone"),
            (f"--port {taken.getsockname()[1]}", "Choose another with --port"),
        ]:
            arguments = ["schedule", "events.csv", *options.split()]
            result = process(*arguments, cwd=tmp_path, env=environment)
            assert (result.status, cause in result.err) == (2, True), result.err

    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        dead = environment | {"PREFECT_API_URL": f"http://127.0.0.1:{silent.getsockname()[1]}/api"}
        result = process("run", "events.csv", cwd=tmp_path, env=dead)
    assert result.status == 1
    assert re.search("Error: The Prefect server .* does not answer", result.err)
