"""Speed and quality of the GPU back ends beside the CPU's, with each preset's default settings."""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.corpora import Corpus, DataSet, hit_rate
from listing2vec import fit
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.device import NoGpu, find_gpu
from listing2vec.training.loop import train

HELD_OUT_SESSIONS = 20_000

Trainer = Callable[..., Embeddings]
"""Takes `[train]` settings as keywords."""


def simulated(listings: int, clicks: int) -> tuple[Trainer, list[list[str]]]:
    """Return a trainer on simulated sessions, and the first moves of further sessions."""
    corpus = Corpus.simulated(listings, clicks)
    split = len(corpus.sessions) - min(HELD_OUT_SESSIONS, len(corpus.sessions) // 10)
    sessions, held_out = corpus.sessions.between(0, split), corpus.sessions.clicks.offsets[split:-1]
    first_moves = corpus.sessions.clicks.values[held_out[:, None] + [0, 1]]
    moves = np.array(sessions.listing_ids)[first_moves[first_moves[:, 0] != first_moves[:, 1]]]

    def trainer(**settings: Any) -> Embeddings:
        return train(sessions, corpus.markets, TrainSettings.model_validate(settings))

    return trainer, moves.tolist()


def print_rows(name: str, trainer: Trainer, moves: list[list[str]]) -> None:
    for preset in ("tuned", "paper"):
        speeds = {}
        for backend, device in (("cpu", "cpu"), ("torch", "cuda"), ("triton", "cuda")):
            settings: dict[str, Any] = {"preset": preset, "backend": backend, "device": device}
            fit([["compiles", "the", "kernel"]], **settings)
            started = time.perf_counter()
            trained = trainer(**settings)
            seconds = time.perf_counter() - started
            speed = speeds[backend] = trained.summary.clicks_per_second
            hits = hit_rate(moves, trained.listing_ids, trained.vectors, "cuda")
            print(
                f"| {name} | {preset} | {backend} | {speed / 1e6:.1f} "
                f"| {speed / speeds['cpu']:.1f} | {seconds:.1f} | {hits:.1f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listings", type=int, nargs="*", default=[4_500_000, 3000])
    parser.add_argument("--clicks-per-listing", type=int, default=20)
    parser.add_argument("--real", type=Path, help="folder with train.txt, test.txt, listings.csv")
    args = parser.parse_args()
    try:
        gpu = find_gpu()
    except NoGpu as reason:
        sys.exit(f"This benchmark needs a CUDA device, but {reason}.")

    print(
        f"{gpu.name}, beside {usable_cpus()} cores.\n\n"
        "| Sessions | Preset | Back end | M clicks/s | Times the CPU | Seconds in all | HR@20 |\n"
        "|---|---|---|---|---|---|---|"
    )
    if args.real:
        data = DataSet.read(args.real)
        print_rows(args.real.name, partial(fit, data.lines, markets=data.markets), data.moves)
    for listings in args.listings:
        trainer, moves = simulated(listings, listings * args.clicks_per_listing)
        print_rows(f"Simulated, {listings:,} listings", trainer, moves)


if __name__ == "__main__":
    main()
