"""A default run on a public data set's test cases, against co-visit counts and gensim.

    python -m benchmarks.quality FOLDER

FOLDER has train.txt (a session a line), test.txt (a history, then its next click) and
listings.csv. Lists hold 20 listings from the whole catalogue; an unknown listing is a miss.
"""

import argparse
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from gensim.models import Word2Vec
from listing2vec.evaluation.candidate import BASELINES, Candidate

import listing2vec
from listing2vec.core.arrays import Floats, Ragged
from listing2vec.core.catalogue import aligned
from listing2vec.core.cpus import usable_cpus
from listing2vec.core.quality import Estimate
from listing2vec.core.settings import load_settings
from listing2vec.evaluation.metrics import estimate
from listing2vec.retrieval.blend import PLAIN_COSINE
from listing2vec.retrieval.retriever import Retriever
from listing2vec.workflow.prepared import prepared
from tests.stores import embeddings_of

K = 20
AS_LINES = "events.format=sessions"
Lines = Sequence[Sequence[str]]


def answers(retriever: Retriever, histories: Lines, exclude_seen: bool = True) -> list[list[str]]:
    listings = retriever.listings
    rows = {tuple(history): listings.known_rows(history) for history in histories}
    rows = {history: known for history, known in rows.items() if len(known)}
    asked = Ragged.of(np.concatenate(list(rows.values())), list(map(len, rows.values())))
    found = retriever.for_histories(asked, K, False, exclude_seen).rows
    lists = dict(zip(rows, (listings.ids(line[line >= 0]) for line in found), strict=True))
    return [lists.get(tuple(history), []) for history in histories]


def reciprocal_ranks(task: str, retriever: Retriever, cases: Lines, baseline: bool) -> Floats:
    histories = [case[-2:-1] if task == "similar" else case[:-1] for case in cases]
    lists = answers(retriever, histories, exclude_seen=baseline or task != "session")
    if baseline and task == "session":
        pairs = zip(histories, lists, strict=True)
        lists = [[*dict.fromkeys(history[::-1]), *fresh][:K] for history, fresh in pairs]
    pairs = zip(cases, lists, strict=True)
    return np.array(
        [1 / (top.index(case[-1]) + 1) if case[-1] in top else 0 for case, top in pairs]
    )


def interval(gain: Estimate) -> str:
    return f"{100 * gain.value:+.2f} ± {100 * (gain.high - gain.value):.2f}"


def print_scores(model: listing2vec.Model, gensim: Candidate, lines: Lines) -> None:
    rankers = {
        "gensim": gensim.retriever(PLAIN_COSINE),
        "Co-visit counts": gensim.retriever(BASELINES["covisits"]),
        "Our cosine alone": model.retriever.by_cosine(),
        "As served": model.retriever,
    }
    tasks = {
        "similar": [case for case in lines if case[-1] != case[-2]],
        "fresh": [case for case in lines if case[-1] not in case[:-1]],
        "session": lines,
    }
    clicks = dict(zip(gensim.listings.listing_ids.to_pylist(), gensim.signals.clicks, strict=True))
    popular = np.quantile(gensim.signals.clicks, 0.8)
    print(f"| Task | Cases | {' | '.join(rankers)} | HR gain | MRR gain |\n{'|---' * 8}|")
    for task, cases in tasks.items():
        ranks = {n: reciprocal_ranks(task, r, cases, n != "As served") for n, r in rankers.items()}
        rare = np.array([clicks.get(case[-2], 0) <= popular for case in cases])
        # A session gives several cases. Those that start with the same two clicks count as one.
        visitors = np.unique([" ".join(case[:2]) for case in cases], return_inverse=True)[1]
        for name, chosen in ((task, rare | True), (f"{task}, rare", rare)):
            cells = [
                f"{100 * (r > 0)[chosen].mean():.1f} / {100 * r[chosen].mean():.1f}"
                for r in ranks.values()
            ]
            ours, counts = ranks["As served"][chosen], ranks["Co-visit counts"][chosen]
            for gain in (np.sign(ours) - np.sign(counts), ours - counts):
                cells.append(interval(estimate(gain, visitors[chosen])))
            print(f"| {name} | {chosen.sum():,} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--store", help="keep the trained store here")
    arguments = parser.parse_args()
    train, listings = (str(arguments.folder / name) for name in ("train.txt", "listings.csv"))

    with TemporaryDirectory() as scratch:
        store = arguments.store or scratch
        options = ["--direct", f"--listings={listings}", f"--set={AS_LINES}", f"--store={store}"]
        started = time.perf_counter()
        command = [sys.executable, "-m", "listing2vec", "run", train, *options]
        subprocess.run(command, check=True, stdout=sys.stderr)
        ours = time.perf_counter() - started
        model = listing2vec.load(store)

    started = time.perf_counter()
    words = Word2Vec(
        corpus_file=train, sg=1, vector_size=32, epochs=10, min_count=1, workers=usable_cpus()
    ).wv
    theirs = time.perf_counter() - started
    trained = embeddings_of(dict(zip(words.index_to_key, words.vectors, strict=True)))
    with prepared([train], listings, load_settings(None, [AS_LINES])) as data:
        gensim = Candidate.of(trained, data.sessions, aligned(data.catalogue, trained.listing_ids))

    test = (arguments.folder / "test.txt").read_text(encoding="utf-8").splitlines()
    print_scores(model, gensim, [line.split() for line in test])
    print(f"\nThe run took {ours:.0f} s: {ours / theirs:.1f} gensim trainings of {theirs:.0f} s.")


if __name__ == "__main__":
    main()
