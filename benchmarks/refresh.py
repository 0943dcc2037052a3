"""`refresh --changes` against the whole refresh, from the start of the process until it is served.

python -m benchmarks.refresh DATA
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import listing2vec
from benchmarks.simulated_runs import simulated, trained_store
from listing2vec.store.store import Store

MB = 1e6
_ADDED, _DELISTED = 0.3, 0.2
"""Shares of a file of changes. The rest get another price."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder that keeps the simulated logs and store")
    parser.add_argument("--listings", type=int, default=500_000)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--rows", type=int, default=1000, help="in each file of changes")
    parser.add_argument("--refreshes", type=int, default=5, help="100 for a whole day's")
    arguments = parser.parse_args()

    files = simulated(arguments.data, arguments.listings, arguments.events)
    trained = trained_store(files)
    catalogue, rng = pd.read_csv(files.listings), np.random.default_rng(0)

    with TemporaryDirectory(dir=arguments.data) as work:
        store, file = Path(work, "store"), Path(work, "changes.csv")
        shutil.copytree(trained.home, store)
        listing2vec.load(store)  # as a server has, which then loads only each new layer
        seconds, loading = [], []
        for n in range(arguments.refreshes):
            changes_of(catalogue, arguments.rows, f"new-{n}-", rng).to_csv(file, index=False)
            seconds.append(timed_refresh(store, "--changes", file))
            started = time.perf_counter()
            model = listing2vec.load(store)
            assert model.similar(f"new-{n}-0")
            loading.append(time.perf_counter() - started)
        layer = _size(store)
        whole = timed_refresh(store, "--listings", files.listings)
        full = _size(store)

    median = statistics.median(seconds)
    print(
        f"Simulated: {arguments.listings:,} listings, ranker {model.manifest.retrieval.ranker}, "
        f"{arguments.refreshes} files of {arguments.rows:,} changes, one after another.\n\n"
        "| Refresh | Time | Times faster | The version's own files |\n|---|---|---|---|\n"
        f"| `--listings` | {whole:.1f} s | 1 | {full / MB:,.0f} MB |\n"
        f"| `--changes`, median | {median:.1f} s | {whole / median:.0f} | |\n"
        f"| `--changes`, last | {seconds[-1]:.1f} s | {whole / seconds[-1]:.0f} "
        f"| {layer / MB:,.0f} MB |\n\n"
        f"A reader of the base loads a layer and answers in {statistics.median(loading):.2f} s."
    )


def changes_of(
    catalogue: pd.DataFrame, rows: int, prefix: str, rng: np.random.Generator
) -> pd.DataFrame:
    changes = catalogue.sample(rows, random_state=rng).reset_index(drop=True)
    added = round(_ADDED * rows)
    changes.loc[: added - 1, "listing_id"] = [f"{prefix}{n}" for n in range(added)]
    changes["price"] += 1
    return changes.assign(active=changes.index < (1 - _DELISTED) * rows)


def timed_refresh(store: Path, kind: str, file: Path) -> float:
    command = [sys.executable, "-m", "listing2vec", "refresh", kind, file, "--store", store]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def _size(store: Path) -> int:
    return sum(file.size for file in Store(store).manifest().files.values())


if __name__ == "__main__":
    main()
