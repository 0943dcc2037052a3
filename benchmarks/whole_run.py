"""A whole run on two sizes of simulated log, and from its rates an estimate for the paper's size.

python -m benchmarks.whole_run DATA
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.simulated_runs import MeasuredRun, compile_kernels, measured_run, simulated
from listing2vec.core.settings import Settings

PAPER_SESSIONS = 800_000_000
PAPER_LISTINGS = 4_500_000
TRAINING_STAGES = ("trial", "train")
LOG_STAGES = ("read", "sessions", "evaluate", "index", "types", *TRAINING_STAGES)
GB = 1e9


class Seconds(NamedTuple):
    wall: float
    cpu: float


def print_stages(small: MeasuredRun, large: MeasuredRun) -> None:
    """Growth compares the CPU time of an event in the two runs, so 1 means linear."""
    few, many = events(small), events(large)
    print(f"| Stage | {few:,} events | CPU | {many:,} events | CPU | Growth |")
    print("|---|---|---|---|---|---|")
    rows = {name: (stages(small)[name], cost) for name, cost in stages(large).items()}
    for name, (short, long) in (rows | {"whole run": (total(small), total(large))}).items():
        growth = f"{long.cpu / many / (short.cpu / few):.2f}" if short.cpu >= 0.1 else ""
        print(
            f"| {name} | {short.wall:.1f} s | {short.cpu:.1f} s "
            f"| {long.wall:.1f} s | {long.cpu:.1f} s | {growth} |"
        )
    for name, low, high in (
        ("peak memory", small.peak_memory, large.peak_memory),
        ("peak disk", small.peak_disk, large.peak_disk),
    ):
        print(f"| {name} | {low / GB:.2f} GB | | {high / GB:.2f} GB | | |")


def print_estimate(small: MeasuredRun, large: MeasuredRun, listings: int) -> None:
    wanted = events(large) * PAPER_SESSIONS / large.manifest.funnel.sessions.sessions
    catalogue = PAPER_LISTINGS / listings
    epochs = Settings().train.epochs

    def scaled(low: float, high: float) -> float:
        """The part that grew between the runs scales with the log, the rest with the catalogue."""
        per_event = max(high - low, 0) / (events(large) - events(small))
        return per_event * wanted + max(high - per_event * events(large), 0) * catalogue

    print(
        f"\nEstimate, not a measurement, for {PAPER_SESSIONS:,} sessions ({wanted / 1e9:.1f} "
        f"billion events) over {PAPER_LISTINGS:,} listings, on this machine:\n"
    )
    print("| Part | Estimate | CPU | Basis |\n|---|---|---|---|")
    training = large.manifest.training
    epoch = training.clicks * wanted / events(large) / training.clicks_per_second
    estimates = []
    for name, high in stages(large).items():
        low = stages(small)[name] if name in LOG_STAGES else high
        wall, cpu = map(scaled, low, high)
        basis = "events and listings" if name in LOG_STAGES else "listings"
        if name in TRAINING_STAGES:
            final, more = stages(large)["train"], (epochs - 1) * epoch
            wall, cpu = wall + more, cpu + more * final.cpu / final.wall
            basis += f", plus {epochs - 1} epochs at the measured rate"
        estimates.append(Seconds(wall, cpu))
        print(f"| {name} | {wall / 3600:.1f} h | {cpu / 3600:.1f} h | linear in {basis} |")
    wall, cpu = map(sum, zip(*estimates, strict=True))
    print(f"| whole run | {wall / 3600:.0f} h | {cpu / 3600:.0f} h | the sum |")
    memory = large.peak_memory * catalogue / GB
    print(f"| memory | at most {memory:.0f} GB | | as if the whole peak grew with the catalogue |")
    disk = scaled(small.peak_disk, large.peak_disk) / GB
    print(f"| working disk | {disk:,.0f} GB | | linear in events and listings |")


def events(run: MeasuredRun) -> int:
    return run.manifest.funnel.rows.read


def total(run: MeasuredRun) -> Seconds:
    return Seconds(run.seconds, run.cpu_seconds)


def stages(run: MeasuredRun) -> dict[str, Seconds]:
    """A manifest is written before its last stages, so those come with the start-up."""
    timings = run.manifest.timings
    timed = {name: Seconds(wall, run.stage_cpu_seconds[name]) for name, wall in timings.items()}
    wall, cpu = map(sum, zip(*timed.values(), strict=True))
    return timed | {"start-up and publishing": Seconds(run.seconds - wall, run.cpu_seconds - cpu)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder that keeps the simulated logs")
    parser.add_argument("--listings", type=int, default=1_000_000)
    parser.add_argument("--events", type=int, nargs=2, default=[10_000_000, 100_000_000])
    parser.add_argument("--set", action="append", default=[], metavar="SECTION.KEY=VALUE")
    arguments = parser.parse_args()

    logs = [simulated(arguments.data, arguments.listings, n) for n in sorted(arguments.events)]
    options = ["--direct", *(f"--set={x}" for x in [*arguments.set, "train.epochs=1"])]
    with TemporaryDirectory(dir=arguments.data) as stores:
        compile_kernels(arguments.data, Path(stores, "tiny"))
        small = measured_run(logs[0], Path(stores, "small"), options)
        large = measured_run(logs[1], Path(stores, "large"), options)
    print(f"Simulated, {arguments.listings:,} listings, `run {' '.join(options)}`:\n")
    print_stages(small, large)
    print_estimate(small, large, arguments.listings)


if __name__ == "__main__":
    main()
