"""Whether the booked context helps to find the listing that a guest goes on to book.

    python -m benchmarks.booked_context EVENTS [--bookings FILE] [--config FILE] [--set KEY=VALUE]

The latest fifth of the sessions is held out. A case is a listing that one of them booked and had
not clicked; the query is the mean of the session's clicks, and the ranking is by cosine alone.
Each case's hit is averaged over the seeds. Intervals are paired, at 95%, and clustered by visitor.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import load_settings
from listing2vec.training.loop import train
from listing2vec.workflow.prepared import prepared

K = 20
HELD_OUT = 0.2
SEEDS = range(5)
OWN_SESSION, NO_CONTEXT = "sessions.booking_window_days=0", "train.booked_context=false"
VARIANTS = {
    "No booked context": [OWN_SESSION, NO_CONTEXT],
    "Booked context, in the booking's own session": [OWN_SESSION],
    "Late bookings, without the booked context": [NO_CONTEXT],
    "Booked context and late bookings (the default)": [],
}


@dataclass(frozen=True)
class Case:
    clicks: list[str]
    booked: str
    visitor: int


def cases_in(sessions: Sessions) -> list[Case]:
    assert sessions.visitors is not None, "This needs a log with visitors."
    ids = sessions.listing_ids
    return [
        Case([ids[row] for row in sessions.clicks[n]], ids[booked], sessions.visitors[n])
        for n in range(len(sessions))
        for booked in sorted(set(sessions.bookings[n]) - set(sessions.clicks[n]))
    ]


def hits(trained: Embeddings, listings: Sequence[str], cases: Sequence[Case]) -> list[bool]:
    """Whether each booked listing is among the K nearest of `listings`, the clicked ones apart."""
    trained_rows = {listing: row for row, listing in enumerate(trained.listing_ids)}
    vectors = trained.vectors[[trained_rows[listing] for listing in listings]]
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = {listing: row for row, listing in enumerate(listings)}
    found = []
    for case in cases:
        clicks = [rows[listing] for listing in case.clicks if listing in rows]
        cosines = vectors @ vectors[clicks].mean(axis=0)
        cosines[clicks] = -np.inf
        found.append(np.count_nonzero(cosines > cosines[rows[case.booked]]) < K)
    return found


def change(differences: Floats, visitors: Ints) -> str:
    by_visitor = np.bincount(visitors, differences - differences.mean())
    margin = 1.96 * np.linalg.norm(by_visitor) / len(differences)
    return f"{100 * differences.mean():+.1f} ± {100 * margin:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", nargs="+")
    parser.add_argument("--bookings")
    parser.add_argument("--config", type=Path)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()

    models, contexts, cases = {}, {}, []
    for name, overrides in VARIANTS.items():
        settings = load_settings(arguments.config, [*arguments.set, *overrides])
        with prepared(arguments.events, None, settings, arguments.bookings) as data:
            split = round(len(data.sessions) * (1 - HELD_OUT))
            # The first variant has only each session's own bookings.
            cases = cases or cases_in(data.sessions.between(split, len(data.sessions)))
            training = data.sessions.before(split)
            contexts[name] = len(training.bookings.flat)
            models[name] = [
                train(training, None, settings.train.model_copy(update={"seed": seed}))
                for seed in SEEDS
            ]

    # Late bookings lift some listings past `min_count`, so all are held to the same listings.
    shared = set.intersection(*(set(runs[0].listing_ids) for runs in models.values()))
    cases = [case for case in cases if case.booked in shared and shared.intersection(case.clicks)]
    visitors = np.unique([case.visitor for case in cases], return_inverse=True)[1]
    found = {
        name: np.mean([hits(trained, sorted(shared), cases) for trained in runs], axis=0)
        for name, runs in models.items()
    }
    first, second, *_ = found.values()
    print(f"{len(cases):,} cases of {visitors.max() + 1:,} visitors, {len(shared):,} listings\n")
    print(f"| Training | Bookings in it | HR@{K} | Against the first | Against the second |")
    print("|---|---|---|---|---|")
    for name, ours in found.items():
        changes = [
            "" if ours is other else change(ours - other, visitors) for other in (first, second)
        ]
        print(f"| {name} | {contexts[name]:,} | {100 * ours.mean():.1f} | {' | '.join(changes)} |")


if __name__ == "__main__":
    main()
