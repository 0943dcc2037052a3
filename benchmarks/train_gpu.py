"""Speed and quality of the GPU back ends beside the CPU's, on simulated sessions."""

import argparse
import sys

import numpy as np

from benchmarks.corpora import Corpus, hit_rate
from listing2vec.core.errors import SettingsError
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.device import choose_device
from listing2vec.training.loop import train

HELD_OUT_SESSIONS = 5000


def print_rows(listings: int, clicks: int, preset: str, epochs: int, device: str) -> None:
    corpus = Corpus.simulated(listings, clicks)
    split = len(corpus.sessions) - min(HELD_OUT_SESSIONS, len(corpus.sessions) // 10)
    sessions, held_out = corpus.sessions.between(0, split), corpus.sessions.clicks.offsets[split:-1]
    first_moves = corpus.sessions.clicks.values[held_out[:, None] + [0, 1]]
    moves = np.array(sessions.listing_ids)[first_moves[first_moves[:, 0] != first_moves[:, 1]]]

    speeds = {}
    for backend in ("torch", "triton", "cpu"):
        on = {"backend": backend, "device": "cpu" if backend == "cpu" else device}
        settings = TrainSettings.model_validate(
            {"preset": preset, "dim": 32, "epochs": epochs, **on}
        )
        train(sessions.between(0, 100), corpus.markets, settings)  # compiles
        trained = train(sessions, corpus.markets, settings)
        speed = speeds[backend] = trained.summary.clicks_per_second
        hits = hit_rate(moves.tolist(), trained.listing_ids, trained.vectors)
        print(
            f"| {listings:,} | {preset} | {backend} on {on['device']} | {speed / 1e6:.2f} "
            f"| {speed / speeds['torch']:.1f} | {hits:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listings", type=int, nargs="+", default=[4_500_000, 3000])
    parser.add_argument("--clicks-per-listing", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--device", default="cuda", help="cpu needs TRITON_INTERPRET=1")
    args = parser.parse_args()
    try:
        choose_device(TrainSettings.model_validate({"device": args.device}))
    except SettingsError:
        sys.exit("This benchmark needs a CUDA device, and torch finds none.")

    print(
        "| Listings | Preset | Back end | M clicks/s | Times torch | HR@20, simulated |\n"
        "|---|---|---|---|---|---|"
    )
    for listings in args.listings:
        for preset in ("paper", "tuned"):
            clicks = listings * args.clicks_per_listing
            print_rows(listings, clicks, preset, args.epochs, args.device)


if __name__ == "__main__":
    main()
