"""What a run prints when it ends."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from listing2vec.cli.tables import print_table

if TYPE_CHECKING:
    from listing2vec.core.embeddings import TrainingSummary
    from listing2vec.core.funnel import Funnel
    from listing2vec.core.quality import Evaluation
    from listing2vec.workflow.outcome import Outcome

_ENDINGS = {
    "served": "is served",
    "superseded": "is not served, as another took its place",
    "unserved": "is kept and not served",
    "backfill": "is kept as a backfill and not served",
    "refused": "was refused by the gate",
    "rolled_back": "was rolled back and is not served",
}


def print_outcome(outcome: "Outcome") -> None:
    manifest = outcome.version.manifest
    if not outcome.unchanged:
        print_funnel(manifest.funnel, manifest.training)
        if manifest.metrics:
            print()
            _print_metrics(manifest.metrics)
        print()
    print(ending(outcome))


def ending(outcome: "Outcome") -> str:
    version = outcome.version
    state = _ENDINGS[version.status]
    if outcome.served_as:
        state = f"is served with later changes to the catalogue, as {outcome.served_as}"
    start = "Input unchanged, nothing to do. " if outcome.unchanged else ""
    listings = f"{version.manifest.retrieval.listings:,} listings"
    if outcome.alias:
        start += f"Alias {outcome.alias}: "
    return f"{start}Version {version.name} ({listings}) {state}."


def print_funnel(funnel: "Funnel", training: "TrainingSummary | None" = None) -> None:
    rows, sessions = funnel.rows, funnel.sessions
    counts = [
        ("rows read", rows.read),
        *_by_reason("dropped", rows.dropped),
        ("rows kept", rows.kept),
        *_by_reason("also", {"a second event of the same row": rows.second_types}),
        ("clicks used", sessions.clicks),
        *_by_reason("dropped", sessions.clicks_dropped),
        ("bookings used", sessions.bookings),
        *_by_reason("lost", sessions.bookings_lost),
        *((f"{kind} events, for features", n) for kind, n in rows.other_events.items()),
        ("sessions", sessions.sessions),
        *([("  after min_count", training.sessions)] if training else []),
        ("listings", sessions.listings),
        *([("  after min_count", training.listings)] if training else []),
    ]
    print_table(["Funnel", "count"], [(name, f"{n:,}") for name, n in counts], right=["count"])


def _by_reason(verb: str, counts: Mapping[str, int]) -> Iterator[tuple[str, int]]:
    return ((f"  {verb}: {reason}", count) for reason, count in counts.items() if count)


def _print_metrics(metrics: "Evaluation") -> None:
    from listing2vec.evaluation.report.wording import RANKERS

    scores = {name: score for key, name in RANKERS.items() if (score := metrics.score(key))}
    if not scores:
        return
    cases = next(iter(scores.values())).cases
    header = [f"Next click, {cases:,} held-out cases", f"HR@{metrics.k}", "95% interval"]
    header.append(f"MRR@{metrics.k}")
    rows = [
        (name, f"{s.hr.value:.1%}", f"{s.hr.low:.1%} to {s.hr.high:.1%}", f"{s.mrr.value:.1%}")
        for name, s in scores.items()
    ]
    print_table(header, rows, right=header[1:])
