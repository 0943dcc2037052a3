"""A whole run on two sizes of simulated log, and from its rates an estimate for the paper's size.

python -m benchmarks.whole_run DATA
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.simulated_runs import MeasuredRun, compile_kernels, measured_run, simulated
from listing2vec.core.settings import Settings

PAPER_SESSIONS = 800_000_000
PAPER_LISTINGS = 4_500_000
TRAINING_STAGES = ("trial", "train")
LOG_STAGES = ("read", "sessions", "evaluate", "index", "types", *TRAINING_STAGES)
GB = 1e9


def print_stages(small: MeasuredRun, large: MeasuredRun) -> None:
    few, many = events(small), events(large)
    print(f"| Stage | {few:,} events | µs an event | {many:,} events | µs an event | Growth |")
    print("|---|---|---|---|---|---|")
    rows = {name: (stages(small)[name], seconds) for name, seconds in stages(large).items()}
    for name, (short, long) in (rows | {"whole run": (small.seconds, large.seconds)}).items():
        growth = f"{long / many / (short / few):.2f}" if short >= 0.1 else ""
        print(
            f"| {name} | {short:.1f} s | {short / few * 1e6:.2f} "
            f"| {long:.1f} s | {long / many * 1e6:.2f} | {growth} |"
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
    print("| Part | Estimate | Basis |\n|---|---|---|")
    hours = {
        name: scaled(stages(small)[name] if name in LOG_STAGES else seconds, seconds) / 3600
        for name, seconds in stages(large).items()
    }
    clicks = large.manifest.training.clicks * wanted / events(large)
    epoch = clicks / large.manifest.training.clicks_per_second / 3600
    hours |= {name: hours[name] + (epochs - 1) * epoch for name in TRAINING_STAGES}
    for name, value in hours.items():
        more = f", plus {epochs - 1} epochs at the measured rate" * (name in TRAINING_STAGES)
        basis = "events and listings" if name in LOG_STAGES else "listings"
        print(f"| {name} | {value:.1f} h | linear in {basis}{more} |")
    print(f"| whole run | {sum(hours.values()):.0f} h | the sum |")
    memory = large.peak_memory * catalogue / GB
    print(f"| memory | at most {memory:.0f} GB | as if the whole peak grew with the catalogue |")
    disk = scaled(small.peak_disk, large.peak_disk) / GB
    print(f"| working disk | {disk:,.0f} GB | linear in events and listings |")


def events(run: MeasuredRun) -> int:
    return run.manifest.funnel.rows.read


def stages(run: MeasuredRun) -> dict[str, float]:
    """A manifest is written before its last stages, so those come with the start-up."""
    timings = run.manifest.timings
    return timings | {"start-up and publishing": run.seconds - sum(timings.values())}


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
