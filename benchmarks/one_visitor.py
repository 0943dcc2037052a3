"""How far one visitor can push listings into others' lists, with and without the visitor limits.

    python -m benchmarks.one_visitor

The log is simulated. The visitor makes 8,000 clicks in one market, every second one on a promoted
listing and the others on random ones. The table counts that market's lists of 12.
"""

import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import listing2vec
from listing2vec.simulator import Simulation, simulate

END = datetime(2026, 1, 1, tzinfo=UTC)
CLICKS = 8000
NO_LIMITS = [
    "--set=sessions.max_listing_clicks=1000000",
    "--set=sessions.max_visitor_clicks=1000000",
]
ATTACKS = {
    "20 sessions of 400 clicks": (400, 1),
    "800 sessions of 10 clicks": (10, 1),
    "20 sessions of 400, promoting 40 listings": (400, 40),
}


def attack(market: list[str], promoted: list[str], length: int, path: Path) -> Path:
    place = np.arange(CLICKS)
    listings = np.random.default_rng(0).choice(market, CLICKS)
    listings[1::2] = np.resize(promoted, CLICKS // 2)
    seconds = place // length * 2400 + place % length
    times = END - timedelta(days=27) + pd.to_timedelta(seconds, "s")
    columns = {"user_id": "attacker", "timestamp": times, "event": "click"}
    pd.DataFrame(columns | {"listing_id": listings}).to_parquet(path)
    return path


def lists(files: Simulation, market: list[str], *arguments: object) -> list[set[str]]:
    with TemporaryDirectory() as store:
        command = ["run", files.events, *arguments, f"--listings={files.listings}", "--direct"]
        command += [f"--store={store}", "--force"]
        subprocess.run(
            [sys.executable, "-m", "listing2vec", *map(str, command)], check=True, stdout=sys.stderr
        )
        model = listing2vec.load(store)
        return [{n.listing_id for n in model.similar(listing, k=12)} for listing in market]


def main() -> None:
    with TemporaryDirectory() as folder:
        files = simulate(Path(folder), end=END)
        catalogue = pd.read_csv(files.listings, dtype=str)
        market = list(catalogue["listing_id"][catalogue["market"] == catalogue["market"].mode()[0]])
        before = lists(files, market)
        print(f"| The visitor | Of {len(market)} lists: before | No limits | Default limits |")
        print("|---|---|---|---|")
        for name, (length, count) in ATTACKS.items():
            promoted = market[:count]
            clicks = attack(market, promoted, length, Path(folder, "attack.parquet"))
            runs = [before, lists(files, market, clicks, *NO_LIMITS), lists(files, market, clicks)]
            entered = [sum(len(one.intersection(promoted)) for one in run) / count for run in runs]
            print(f"| {name} | {' | '.join(f'{n:.0f}' for n in entered)} |", flush=True)


if __name__ == "__main__":
    main()
