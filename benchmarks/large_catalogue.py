"""Peak memory of publishing, loading and serving a catalogue of the paper's size.

python -m benchmarks.large_catalogue DATA
"""

import argparse
import random
import re
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import listing2vec
from benchmarks.servers import serving
from benchmarks.simulated_runs import measured_run, simulated, stage_seconds

GB = 1e9
REQUESTS = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder that keeps the simulated logs")
    parser.add_argument("--listings", type=int, default=4_500_000)
    parser.add_argument("--events", type=int, default=20_000_000)
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    arguments = parser.parse_args()

    files = simulated(arguments.data, arguments.listings, arguments.events)
    options = ["--direct", *(f"--set={x}" for x in ["train.epochs=1", *arguments.set])]
    with TemporaryDirectory(dir=arguments.data) as store:
        run = measured_run(files, Path(store), options)
        started = time.perf_counter()
        listings = listing2vec.load(store).listings
        loading = time.perf_counter() - started
        with serving(store) as server:
            for listing_id in listings.ids(random.sample(range(len(listings)), REQUESTS)):
                for scope in ({}, {"same_market": False}, {"max_price": 60}):
                    query = {"listing_id": listing_id, **scope}
                    server.http.get("/v1/similar", params=query).raise_for_status()
            status = Path(f"/proc/{server.process.pid}/status").read_text()

    memory = {name: 1024 * int(kb) for name, kb in re.findall(r"(\w+):\s+(\d+) kB", status)}
    version = sum(file.size for file in run.manifest.files.values())
    print(
        f"Simulated: {len(listings):,} listings, {run.manifest.training.listings:,} of them "
        f"trained, {arguments.events:,} events, `run {' '.join(options)}`.\n\n"
        "| Step | Time | Size |\n|---|---|---|\n"
        f"| The whole run | {run.seconds:.0f} s, and {run.cpu_seconds:.0f} s of CPU "
        f"| {run.peak_memory / GB:.1f} GB at its peak |\n"
        f"| Its index stage | {run.manifest.timings['index']:.0f} s | |\n"
        f"| Checking and loading | {loading:.1f} s | {version / GB:.1f} GB of files |\n"
        f"| A server after {3 * REQUESTS:,} requests | | {memory['RssAnon'] / GB:.1f} GB of its "
        f"own, {memory['RssFile'] / GB:.1f} GB mapped |\n\n"
        f"Seconds of the stages: {stage_seconds(run.manifest)}."
    )


if __name__ == "__main__":
    main()
