"""Reading a log: time beside DuckDB's bare copy of the same file, and memory as the log grows.

    python -m benchmarks.reading FOLDER [--events 10000000] [--small-files 100000]

The logs are simulated, and kept in FOLDER. Each reading runs in a process of its own. The bare copy
checks nothing and removes no duplicates, so it is a floor rather than an alternative.
"""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from benchmarks.simulated_runs import simulated
from listing2vec.core.settings import Settings
from listing2vec.logs.database import literal
from listing2vec.logs.events import read_events

LISTINGS = 50_000


def ours(path: Path, work: Path) -> None:
    read_events([str(path)], Settings(), work)


def bare_copy(path: Path, work: Path) -> None:
    files = literal(f"{path}/*/*.csv" if path.is_dir() else str(path))
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(f"COPY (FROM {files}) TO {literal(str(work / 'log'))} (FORMAT parquet)")


def measured(reader: Callable[[Path, Path], None], path: Path) -> tuple[float, float]:
    """Seconds, and the peak of resident memory in megabytes on Linux."""
    with TemporaryDirectory(dir=path.parent) as work:
        started = time.perf_counter()
        reader(path, Path(work))
        seconds = time.perf_counter() - started
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def as_csv(log: Path) -> Path:
    if not (path := log.with_suffix(".csv")).exists():
        flat = "* REPLACE (array_to_string(impressions, '|') AS impressions)"
        duckdb.execute(f"COPY (SELECT {flat} FROM {literal(str(log))}) TO {literal(str(path))}")
    return path


def small_files(folder: Path, count: int) -> Path:
    for n in range(0 if folder.exists() else count):
        (parent := folder / str(n // 1000)).mkdir(parents=True, exist_ok=True)
        rows = "".join(f"u{n},{1_700_000_000 + n + k},L{(n + k) % 1000}\n" for k in range(4))
        (parent / f"{n}.csv").write_text(f"user_id,timestamp,listing_id\n{rows}")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--small-files", type=int, default=100_000)
    arguments = parser.parse_args()
    folder, events, files = arguments.folder, arguments.events, arguments.small_files
    duckdb.execute("SET enable_progress_bar = false")
    log = simulated(folder, LISTINGS, events).events
    logs = {
        f"{events:,} events, Parquet": log,
        f"{events:,} events, CSV": as_csv(log),
        f"{10 * events:,} events, Parquet": simulated(folder, LISTINGS, 10 * events).events,
        f"{files:,} CSV files of four rows": small_files(folder / f"{files}-files", files),
    }
    print("| Log | Seconds | Times the bare copy | Peak memory, MB |\n|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("forkserver"), max_tasks_per_child=1) as pool:
        for name, path in logs.items():
            seconds, memory = pool.submit(measured, ours, path).result()
            floor, _ = pool.submit(measured, bare_copy, path).result()
            print(f"| {name} | {seconds:.1f} | {seconds / floor:.1f} | {memory:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
