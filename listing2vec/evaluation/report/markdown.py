"""The gist of a report, for a Prefect artifact."""

import re
from collections.abc import Iterable, Sequence

from listing2vec.core.quality import Evaluation
from listing2vec.evaluation.report.wording import RANKERS, headline
from listing2vec.store.manifest import Manifest

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~]")


def summary(manifest: Manifest) -> str:
    """The verdict, the funnel, the main metrics and the warnings, in Markdown."""
    verdict = manifest.verdict
    parts = [f"# {headline(verdict)}", f"Version `{manifest.version}`"]
    if verdict.checks:
        checks = [(check.name, check.outcome, check.detail) for check in verdict.checks]
        parts.append(_table(["Check", "Outcome", "Detail"], checks))
    parts.append(_funnel(manifest))
    if manifest.metrics and manifest.metrics.score():
        parts.append(_metrics(manifest.metrics))
    if manifest.neighbours_kept is not None:
        parts.append(f"{manifest.neighbours_kept:.0%} of neighbours are as in the last version.")
    if manifest.warnings:
        parts += ["## Warnings", "\n".join(f"- {_literal(text)}" for text in manifest.warnings)]
    parts.append(f"The whole report: `listing2vec report --version {manifest.version}`")
    return "\n\n".join(parts) + "\n"


def _funnel(manifest: Manifest) -> str:
    rows, sessions = manifest.funnel.rows, manifest.funnel.sessions
    counts = {
        "Rows read": rows.read,
        **{f"Rows dropped: {reason}": count for reason, count in rows.dropped.items() if count},
        "Rows kept": rows.kept,
        "Sessions": sessions.sessions,
        "Clicks used": sessions.clicks,
        "Bookings used": sessions.bookings,
        "Listings trained": manifest.training.listings,
        "Listings with a vector": manifest.retrieval.listings,
    }
    return _table(["Funnel", "Count"], [(name, f"{n:,}") for name, n in counts.items()])


def _metrics(metrics: Evaluation) -> str:
    rows = [
        (name, f"{s.hr.value:.1%}", f"{s.hr.low:.1%} to {s.hr.high:.1%}", f"{s.mrr.value:.1%}")
        for ranker, name in RANKERS.items()
        if (s := metrics.score(ranker))
    ]
    header = ["Similar listings", f"HR@{metrics.k}", "95% interval", f"MRR@{metrics.k}"]
    return _table(header, rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(_literal, line))} |" for line in lines)


def _literal(text: str) -> str:
    """Text from a user's files stays text, on one line."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
