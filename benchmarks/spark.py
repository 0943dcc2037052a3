"""A run's work before training, on Spark and on one machine, as the log grows.

    python -m benchmarks.spark FOLDER [--events 5000000 20000000 50000000] [--executors 2]

The logs are simulated, and kept in FOLDER, which also holds the shared folder. Each run gets a new
standalone cluster on this machine, whose executors have one core each. So the figures are CPU
seconds, which say what a cluster would have to do, and they leave out its network. The cluster's
master and worker daemon are not counted, on either side. Linux only.
"""

import argparse
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import psutil
import pyspark

from benchmarks.simulated_runs import simulated
from listing2vec.evaluation.holdout import training_part
from listing2vec.indexing.assembly import VersionRows
from listing2vec.indexing.signals import Signals
from listing2vec.simulator import Simulation
from listing2vec.workflow.job import Job
from listing2vec.workflow.run import run
from listing2vec.workflow.stages import Run

LISTINGS = 50_000
_SECONDS_BETWEEN_SAMPLES = 0.5


class Usage(NamedTuple):
    role: str
    seconds: float
    """CPU time."""
    memory: float
    """The peak of resident memory, in megabytes."""


class SessionsBuilt(Exception):
    """Ends a run before it trains."""


def count_signals(state: Run) -> None:
    """Do on one machine the counts that it would leave until after training."""
    sessions = state.sessions()
    ids, catalogue = sessions.listing_ids, state.catalogue()
    version = VersionRows.of(ids, ids, catalogue, state.settings.listings.kinds)
    for part in filter(None, [training_part(sessions, state.settings.evaluation), sessions]):
        Signals.count(part, version.rows, len(version.table))


def stop_before_training(name: str, stage: Any) -> None:
    if name not in ("read", "sessions"):
        if (state := stage.args[-1]).settings.sessions.engine != "spark":
            count_signals(state)
            print(f"The log has {len(state.sessions()):,} sessions.", file=sys.stderr)
        raise SessionsBuilt
    stage()


def work_before_training(files: Simulation, master: str | None, shared: str) -> None:
    """Read the log, build its sessions and count them, on one machine if there is no master."""
    overrides = ["train.device=cpu", "run.stale_hours=1e9"]
    overrides += ["sessions.engine=spark", f"sessions.master={master}"] if master else []
    overrides += [f"sessions.shared_folder={shared}"]
    inputs = {"events": [str(files.events)], "listings": str(files.listings)}
    with TemporaryDirectory(dir=files.events.parent) as store, suppress(SessionsBuilt):
        run(Job(store=store, overrides=overrides, **inputs), stop_before_training)
    time.sleep(4 * _SECONDS_BETWEEN_SAMPLES)  # so that the driver is sampled at its end


@contextmanager
def standalone(executors: int) -> Iterator[tuple[str, psutil.Process]]:
    """Yield the URL of a new master, and its worker daemon, which starts the executors."""
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    os.environ["PYSPARK_SUBMIT_ARGS"] = "--executor-cores 1 pyspark-shell"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    master = f"spark://127.0.0.1:{port}"
    with TemporaryDirectory() as folder, ExitStack() as stack:

        def start(name: str, *words: str) -> psutil.Process:
            launcher = Path(pyspark.__file__).with_name("bin") / "spark-class"
            command = [launcher, f"org.apache.spark.deploy.{name}", "-h", "127.0.0.1", *words]
            options = "-XX:TieredStopAtLevel=1 -Dspark.master.rest.enabled=false"
            variables = {"SPARK_DAEMON_JAVA_OPTS": options, "SPARK_WORKER_DIR": folder}
            daemon = subprocess.Popen(
                command, env=os.environ | variables, stderr=subprocess.DEVNULL
            )
            stack.enter_context(daemon)
            stack.callback(daemon.terminate)
            return psutil.Process(daemon.pid)

        daemon = start("master.Master", "-p", str(port))
        while not any(one.laddr.port == port for one in daemon.net_connections()):
            if daemon.status() == psutil.STATUS_ZOMBIE:
                sys.exit("Spark's master did not start.")
            time.sleep(_SECONDS_BETWEEN_SAMPLES)
        yield master, start("worker.Worker", "-c", str(executors), "-m", f"{executors}g", master)


def usage_of(process: psutil.Process, side: str) -> Usage:
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    if peak is None:
        raise psutil.NoSuchProcess(process.pid)
    role = f"{side} {'jvm' if process.name() == 'java' else 'python'}"
    return Usage(role, sum(process.cpu_times()[:2]), int(peak[1]) / 1024)


def measured(files: Simulation, executors: int) -> tuple[Counter[str], Counter[str]]:
    """Return each role's CPU seconds, and the megabytes of its largest process and of `shared`."""
    usages, seconds, memory = {}, Counter[str](), Counter[str]()
    with (
        TemporaryDirectory(dir=files.events.parent) as shared,
        standalone(executors) if executors else nullcontext((None, None)) as (master, worker),
    ):
        arguments = files, master, shared
        driver = get_context("spawn").Process(target=work_before_training, args=arguments)
        driver.start()
        root = psutil.Process(driver.pid)
        while driver.is_alive():
            with suppress(psutil.Error, OSError):
                sides = {
                    "driver": [root, *root.children(recursive=True)],
                    "executor": worker.children(recursive=True) if worker else [],
                }
                for side, processes in sides.items():
                    for process in processes:
                        with suppress(psutil.Error, OSError):
                            usages[process.pid] = usage_of(process, side)
                written = sum(file.stat().st_size for file in Path(shared).glob("*/*"))
                memory["shared"] = max(memory["shared"], written >> 20)
            driver.join(_SECONDS_BETWEEN_SAMPLES)
    if driver.exitcode:
        sys.exit("The run failed.")
    for usage in usages.values():
        seconds[usage.role] += usage.seconds
        memory[usage.role] = max(memory[usage.role], usage.memory)
    return seconds, memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, nargs="+", default=[n * 10**6 for n in (5, 20, 50)])
    parser.add_argument("--executors", type=int, default=2)
    arguments = parser.parse_args()
    print(
        "| Events | One machine, CPU s | Its memory, MB | Executors' Python + JVM, CPU s "
        "| Driver's Python + JVM, CPU s | Driver's share | Driver's Python + JVM, MB "
        "| Largest task, MB | Shared folder, MB |\n" + "|---" * 9 + "|"
    )
    for events in arguments.events:
        files = simulated(arguments.folder.resolve(), LISTINGS, events)
        alone_seconds, alone_memory = measured(files, 0)
        seconds, memory = measured(files, arguments.executors)
        driver = seconds["driver python"], seconds["driver jvm"]
        print(
            f"| {events:,} | {alone_seconds.total():.1f} | {alone_memory['driver python']:,.0f} "
            f"| {seconds['executor python']:.1f} + {seconds['executor jvm']:.1f} "
            f"| {driver[0]:.1f} + {driver[1]:.1f} | {sum(driver) / seconds.total():.1%} "
            f"| {memory['driver python']:,.0f} + {memory['driver jvm']:,.0f} "
            f"| {memory['executor python']:,.0f} | {memory['shared']:,} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
