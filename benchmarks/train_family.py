"""The four word2vec models against gensim's on real sessions, and the time to gensim's quality."""

import argparse
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from gensim.models import Word2Vec

from benchmarks.corpora import DataSet, hit_rate
from listing2vec import fit
from listing2vec.core.settings.presets import PRESETS

EPOCHS_TRIED = (1, 2, 3, 4, 6, 10, 15, 20)


@dataclass(frozen=True)
class Result:
    seconds: float
    """From sessions to vectors, the vocabulary included."""
    hit_rate: float


def run_gensim(data: DataSet, lines: Path, threads: int, architecture: str, loss: str) -> Result:
    paper, hierarchical = PRESETS["paper"], loss == "hierarchical"
    started = time.perf_counter()
    model = Word2Vec(
        corpus_file=str(lines),
        sg=int(architecture == "skipgram"),
        hs=int(hierarchical),
        negative=0 if hierarchical else 5,
        vector_size=paper["dim"],
        window=paper["window"],
        epochs=paper["epochs"],
        min_count=1,
        workers=threads,
    )
    seconds = time.perf_counter() - started
    return Result(seconds, hit_rate(data.moves, model.wv.index_to_key, model.wv.vectors))


def run_ours(data: DataSet, **settings: Any) -> Result:
    started = time.perf_counter()
    trained = fit(data.lines, markets=data.markets, backend="cpu", **settings)
    seconds = time.perf_counter() - started
    return Result(seconds, hit_rate(data.moves, trained.listing_ids, trained.vectors))


def print_time_to_reach(data: DataSet, peer: Result, threads: int) -> None:
    print(f"\nTo reach gensim's skip-gram HR@20 of {peer.hit_rate:.1f}, at 32 dimensions:\n")
    print("| Preset | Epochs | Seconds | HR@20 | Times as fast as gensim |\n|---|---|---|---|---|")
    for preset in PRESETS:
        for epochs in EPOCHS_TRIED:
            ours = run_ours(data, preset=preset, dim=32, epochs=epochs, threads=threads)
            if reached := ours.hit_rate >= peer.hit_rate:
                break
        ratio = f"{peer.seconds / ours.seconds:.1f}" if reached else "not reached"
        print(f"| {preset} | {epochs} | {ours.seconds:.1f} | {ours.hit_rate:.1f} | {ratio} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="folder with train.txt, test.txt and listings.csv")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()

    data = DataSet.read(args.data)
    fit([["compiles", "the", "kernel"]], loss="hierarchical", backend="cpu")
    print(f"Paper preset, {args.threads} threads, cosine HR@20 on {len(data.moves):,} cases.\n")
    print(
        "| Architecture | Loss | Seconds | gensim's | Times as fast | HR@20 | gensim's |\n"
        "|---|---|---|---|---|---|---|"
    )
    peers = {}
    for architecture, loss in product(("skipgram", "cbow"), ("negative", "hierarchical")):
        model = {"architecture": architecture, "loss": loss, "threads": args.threads}
        peer = peers[architecture, loss] = run_gensim(data, args.data / "train.txt", **model)
        ours = run_ours(data, preset="paper", **model)
        print(
            f"| {architecture} | {loss} | {ours.seconds:.1f} | {peer.seconds:.1f} "
            f"| {peer.seconds / ours.seconds:.1f} | {ours.hit_rate:.1f} | {peer.hit_rate:.1f} |",
            flush=True,
        )
    print_time_to_reach(data, peers["skipgram", "negative"], args.threads)


if __name__ == "__main__":
    main()
