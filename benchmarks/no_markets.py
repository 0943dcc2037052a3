"""A run on ten times the listings and events, with no catalogue, so that no market bounds a search.

python -m benchmarks.no_markets DATA
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.simulated_runs import compile_kernels, simulated, timed_run

_EVENTS_A_LISTING = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder that keeps the simulated logs")
    data, seconds = parser.parse_args().data, {}
    with TemporaryDirectory(dir=data) as work:
        compile_kernels(data, Path(work, "tiny"))
        for listings in (20_000, 200_000):
            events = simulated(data, listings, _EVENTS_A_LISTING * listings).events
            seconds[listings] = timed_run([events, "--direct", f"--store={work}/{listings}"])
    print("| Simulated listings | Seconds | Times the first |\n|---|---|---|")
    for listings, time in seconds.items():
        print(f"| {listings:,} | {time:.0f} | {time / min(seconds.values()):.1f} |")


if __name__ == "__main__":
    main()
