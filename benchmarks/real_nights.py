"""Whole runs on real logs, against the first release: a first night and the next on Globo.

    python -m benchmarks.real_nights DATA

DATA has globo/ and diginetica/. The release is taken from this clone's history. Both sides run with
`--direct` and default settings, after a small run that compiles their kernels.
"""

import argparse
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.simulated_runs import timed_run
from listing2vec.store.store import Store

RELEASE = "6f36915"
ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.resolve()
    globo, shop = data / "globo/events.parquet", data / "diginetica"
    lines = [shop / "train.txt", f"--listings={shop}/listings.csv", "--set=events.format=sessions"]
    runs = {
        "Globo, first night": ("globo", [globo, "--until=2017-10-16"]),
        "Globo, next night": ("globo", [globo, "--until=2017-10-17"]),
        "Diginetica": ("diginetica", lines),
    }
    with TemporaryDirectory() as work:
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
        archive.check_returncode()
        subprocess.run(["tar", "-x", "-C", work], input=archive.stdout, check=True)

        def timed(side: str, store: str, arguments: list[str | Path]) -> float:
            options = ["--direct", "--force", f"--store={work}/{side}-{store}"]
            return timed_run([*arguments, *options], Path(work) if side == "release" else ROOT)

        for side in ("release", "now"):
            timed(side, "small", [ROOT / "data/events.csv"])
        print(
            "| Run | Release, s | Now, s | Times as fast | Stages now, s |\n|---|---|---|---|---|"
        )
        for name, (store, arguments) in runs.items():
            before, now = (timed(side, store, arguments) for side in ("release", "now"))
            timings = Store(f"{work}/now-{store}").manifest().timings
            stages = ", ".join(f"{stage} {s:.1f}" for stage, s in timings.items() if s >= 0.1)
            print(f"| {name} | {before:.1f} | {now:.1f} | {before / now:.2f} | {stages} |")


if __name__ == "__main__":
    main()
