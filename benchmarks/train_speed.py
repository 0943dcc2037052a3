"""Clicks a second of the CPU trainer and of gensim, over one epoch of simulated sessions."""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from gensim.models import Word2Vec
from threadpoolctl import threadpool_limits

from benchmarks.corpora import Corpus
from listing2vec.core.settings.train import TrainSettings
from listing2vec.training.loop import train

WINDOW, NEGATIVES = 5, 5
LIKE_GENSIM = {
    "preset": "paper",
    "window": WINDOW,
    "negatives": NEGATIVES,
    "market_negatives": 0,
    "subsample": 0,
}
OUR_REPEATS = 3


@dataclass(frozen=True)
class Timing:
    clicks_per_second: float
    """Of the epoch alone, which for us includes shuffling."""
    seconds: float
    """With the vocabulary and the tables as well."""


def time_gensim(lines: Path, dim: int, threads: int) -> Timing:
    started = time.perf_counter()
    model = Word2Vec(
        sg=1,
        vector_size=dim,
        window=WINDOW,
        negative=NEGATIVES,
        sample=0,
        min_count=1,
        workers=threads,
    )
    model.build_vocab(corpus_file=str(lines))
    ready = time.perf_counter()
    model.train(corpus_file=str(lines), total_words=model.corpus_total_words, epochs=1)
    ended = time.perf_counter()
    return Timing(model.corpus_total_words / (ended - ready), ended - started)


def time_ours(corpus: Corpus, **given: Any) -> Timing:
    """The median of a few runs, as one is short enough for noise to matter."""
    settings = TrainSettings.model_validate({"epochs": 1, "backend": "cpu", **given})
    timings = []
    for _ in range(OUR_REPEATS):
        started = time.perf_counter()
        summary = train(corpus.sessions, corpus.markets, settings).summary
        timings.append(Timing(summary.clicks_per_second, time.perf_counter() - started))
    return sorted(timings, key=lambda timing: timing.seconds)[len(timings) // 2]


def multiply_adds_per_second(threads: int) -> float:
    """The processor's peak in float32, as a large matrix product reaches it."""
    matrix, seconds = np.ones((2048, 2048), np.float32), []
    with threadpool_limits(threads):
        for _ in range(5):
            started = time.perf_counter()
            matrix @ matrix
            seconds.append(time.perf_counter() - started)
    return len(matrix) ** 3 / min(seconds)


def pairs_per_click(corpus: Corpus) -> float:
    lengths = corpus.sessions.clicks.lengths
    pairs = sum(
        2 * np.maximum(lengths - distance, 0).sum() * (WINDOW + 1 - distance) / WINDOW
        for distance in range(1, WINDOW + 1)
    )
    return float(pairs / lengths.sum())


def print_row(name: str, dim: int, threads: int, timing: Timing, peer: Timing, limit: str) -> None:
    speed, ratio = timing.clicks_per_second, timing.clicks_per_second / peer.clicks_per_second
    print(
        f"| {name} | {dim} | {threads} | {speed / 1e6:.2f} | {ratio:.1f} | {timing.seconds:.1f} "
        f"| {limit} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--listings", type=int, default=500_000)
    parser.add_argument("--clicks", type=int, default=5_000_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--dims", type=int, nargs="+", default=[32, 128])
    args = parser.parse_args()

    corpus = Corpus.simulated(args.listings, args.clicks)
    peak, pairs = multiply_adds_per_second(args.threads), pairs_per_click(corpus)
    print(
        f"{len(corpus.sessions.clicks.flat):,} simulated clicks on {args.listings:,} listings, "
        f"{pairs:.1f} pairs a click. The arithmetic limit is {peak / 1e9:.0f}G multiply-adds a "
        f"second. A click's pairs and their shared negatives each take three per dimension. "
        "Ratios are to gensim's row above.\n"
    )
    print(
        "| Trainer | Dimensions | Threads | M clicks/s | Times gensim | Seconds with set-up "
        "| Of the arithmetic limit |\n|---|---|---|---|---|---|---|"
    )
    with TemporaryDirectory() as folder:
        lines = corpus.write_lines(Path(folder, "sessions.txt"))
        for dim in args.dims:
            limit = peak / ((pairs + NEGATIVES) * 3 * dim)
            peer = time_gensim(lines, dim, args.threads)
            print_row("gensim, `corpus_file`", dim, args.threads, peer, peer, "")
            for threads in dict.fromkeys((args.threads, 1)):
                ours = time_ours(corpus, **LIKE_GENSIM, dim=dim, threads=threads)
                share = ours.clicks_per_second / (limit * threads / args.threads)
                print_row("listing2vec, same settings", dim, threads, ours, peer, f"{share:.1%}")
            tuned = time_ours(corpus, preset="tuned", dim=dim, threads=args.threads)
            print_row("listing2vec, tuned preset", dim, args.threads, tuned, peer, "")
    default = TrainSettings.model_validate({}).dim
    if default not in args.dims:
        tuned = time_ours(corpus, threads=args.threads)
        print(f"\nThe tuned preset at its own {default} dimensions: ", end="")
        print(f"{tuned.clicks_per_second / 1e6:.2f}M clicks a second.")


if __name__ == "__main__":
    main()
