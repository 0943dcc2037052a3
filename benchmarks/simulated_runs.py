"""Simulated logs that are kept between benchmarks, and `listing2vec run` measured on them."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from listing2vec.simulator import Simulation
from listing2vec.store.manifest import Manifest
from listing2vec.store.store import Store

END = datetime(2026, 1, 1, tzinfo=UTC)
_LISTINGS_PER_MARKET = 5000
_COMMAND = (sys.executable, "-m", "listing2vec")


@dataclass(frozen=True)
class MeasuredRun:
    manifest: Manifest
    seconds: float
    cpu_seconds: float
    """User and system time of all threads. Other work on the machine changes it far less."""
    stage_cpu_seconds: dict[str, float]
    peak_memory: int
    """Bytes resident, counting the pages of mapped files."""
    peak_disk: int
    """Bytes of working files and of the version, sampled five times a second."""


def simulated(data: Path, listings: int, events: int) -> Simulation:
    """A log of this size that ends at `END`. It is simulated only if `data` lacks it."""
    folder = data / f"{listings}-listings-{events}-events"
    if not folder.exists():
        draft = data / "unfinished"
        markets = max(2, listings // _LISTINGS_PER_MARKET)
        size = [f"--listings={listings}", f"--events={events}", f"--markets={markets}"]
        options = [f"--out={draft}", f"--end={END.isoformat()}", "--overwrite"]
        subprocess.run([*_COMMAND, "simulate", *size, *options], check=True, stdout=sys.stderr)
        draft.rename(folder)
    return Simulation.within(folder)


def measured_run(files: Simulation, store: Path, options: Sequence[str]) -> MeasuredRun:
    """Run in a process of its own. The gate runs, but cannot refuse."""
    inputs = [files.events, f"--listings={files.listings}", f"--users={files.users}"]
    command = [*_COMMAND, "run", *inputs, f"--store={store}", "--force", *options]
    started, peak_disk = time.perf_counter(), 0
    with (
        subprocess.Popen(command, stdout=sys.stderr, stderr=subprocess.PIPE, text=True) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        by_stage = pool.submit(_relay_log, process.stderr or ())
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak_disk = max(peak_disk, _size(store))
            time.sleep(0.2)
    _, status, usage = ended
    if status:
        sys.exit(f"The run on {files.events} failed.")
    peak_memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    manifest = Store(store).manifest()
    return MeasuredRun(manifest, seconds, cpu_seconds, by_stage.result(), peak_memory, peak_disk)


def trained_store(files: Simulation) -> Store:
    """A default run on a simulated log, made on first use and kept beside it."""
    store = Store(files.events.with_name("store"))
    if not store.current():
        measured_run(files, store.home, ["--direct"])
    return store


def timed_run(arguments: Sequence[str | Path]) -> float:
    """Return the seconds that `listing2vec run` takes with these arguments."""
    started = time.perf_counter()
    subprocess.run([*_COMMAND, "run", *arguments], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def stage_seconds(manifest: Manifest) -> str:
    """List the seconds of a run's stages, without the shortest."""
    return ", ".join(f"{stage} {s:.1f}" for stage, s in manifest.timings.items() if s >= 0.1)


def compile_kernels(data: Path, store: Path) -> None:
    """A tiny run, since only the first run after an install compiles."""
    measured_run(simulated(data, 200, 20_000), store, ["--direct", "--set=train.epochs=1"])


def _relay_log(lines: Iterable[str]) -> dict[str, float]:
    """Show a run's log, and return the CPU seconds that it gives for each stage."""
    cpu_seconds = {}
    for line in lines:
        sys.stderr.write(line)
        if found := re.search(r"Finished (\w+) in .* \((.+) s of CPU\)", line):
            cpu_seconds[found[1]] = float(found[2])
    return cpu_seconds


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += Path(parent, name).stat().st_size
    return size
