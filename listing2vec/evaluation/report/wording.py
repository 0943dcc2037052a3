"""Words that the page and the summary share."""

from typing import Final

from listing2vec.core.quality import Ranker, Scope, Task, Verdict

RANKERS: Final[dict[Ranker, str]] = {
    "model": "Served ranking",
    "cosine": "Cosine alone",
    "covisits": "Co-visit counts",
    "popularity": "Popularity",
}
TASKS: Final[dict[Task, str]] = {"similar": "Similar listings", "history": "From a history"}
SCOPES: Final[dict[Scope, str]] = {"same_market": "same market", "any_market": "any market"}


def headline(verdict: Verdict) -> str:
    if verdict.refused:
        return "Refused by the gate"
    if verdict.failures:
        return "Failed the gate, which was overridden"
    skipped = sum(check.outcome == "skipped" for check in verdict.checks)
    if skipped == len(verdict.checks):
        return "Not checked by the gate"
    if skipped:
        return f"Passed the gate, with {skipped} of {len(verdict.checks)} checks skipped"
    return "Passed the gate"
