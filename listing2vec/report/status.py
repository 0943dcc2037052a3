"""What a pointer serves now, what became of its latest run, and what to do next."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from listing2vec.report.wording import moment, steps_after_refusal
from listing2vec.store.history import History
from listing2vec.store.manifest import Manifest
from listing2vec.store.pointer import Ending
from listing2vec.store.reader import StoreReader

Tone = Literal["good", "warning", "bad"]

_MOVED_BY = {
    "run": "a run",
    "refresh": "a refresh",
    "rollback": "a rollback",
    "alias set": "`alias set`",
}


@dataclass(frozen=True)
class PointerStatus:
    """Sentences, with commands between backticks."""

    alias: str | None
    tone: Tone
    headline: str
    served: str
    latest_run: str
    next_steps: list[str]
    subject: str | None
    """The version to report on: the served one, or else the latest run's."""
    sinks: list[str]


class _Fate(NamedTuple):
    tone: Tone
    headline: str
    detail: str
    next_steps: list[str]


def pointer_status(store: StoreReader, manifests: Sequence[Manifest]) -> PointerStatus:
    history, runs, held = store.pointer.history(manifests), store.pointer.runs(), store.held()
    known = {manifest.version: manifest for manifest in manifests}
    ending = runs.latest or _last_training(manifests, store.alias)
    latest = known.get(ending.version or "") if ending else None
    tone, headline, detail, steps = _fate(store, ending, latest, history, held)
    if ending:
        detail = f"It ended {_ago(ending.time)}, at {moment(ending.time)}. {detail}"
    if runs.started:
        detail += (
            f" A run began {_ago(runs.started)} and has not ended: it is under way, or was killed."
        )
    if held:
        tone = "warning" if tone == "good" else tone
        release = store.command("rollback", "--release")
        steps = [*steps, f"Runs serve nothing new until you end the hold: `{release}`."]
    served = known.get(history.current or "")
    if history.moves and not served:
        tone, headline = "bad", "The served version cannot be read"
        steps = [f"Serve the one before: `{store.command('rollback')}`.", *steps]
    sinks = store.sinks.of(store.alias)
    if stale := [sink for sink in sinks if sink.is_stale(history.current)]:
        if tone != "bad":
            tone = "bad" if any(sink.follows for sink in stale) else "warning"
            headline += ", and a sink is stale"
        steps = [*dict.fromkeys(sink.remedy for sink in stale), *steps]
    subject = served or latest
    return PointerStatus(
        store.alias,
        tone,
        headline,
        _served(served, known, history),
        detail,
        steps or ["Nothing needs doing."],
        subject.version if subject else None,
        [sink.describe(history.current) for sink in sinks],
    )


def _fate(
    store: StoreReader, ending: Ending | None, latest: Manifest | None, history: History, held: bool
) -> _Fate:
    if ending is None:
        if history.current:
            return _Fate("good", "A version is served", "There has been none.", [])
        start = f"Publish a version with `{store.command('run', 'EVENTS')}`."
        return _Fate("warning", "Nothing is served yet", "None has ended.", [start])
    if ending.error:
        again = "Remove the cause, and run again."
        return _Fate("bad", "The latest run failed", ending.error, [again])
    if latest is None:
        gone = f"Its version, {ending.version}, is no longer in the store."
        return _Fate("warning", "The latest run's version is gone", gone, ["Run again."])

    name = latest.version
    made = f"Its input was unchanged since {name}" if ending.unchanged else f"It made {name}"
    serve = f"To serve it now: `{store.command('rollback', name)}`."
    if history.served_origin == name:
        if latest.verdict.failures:
            headline = "The latest run's version is served, although refused by the gate"
            return _Fate("warning", headline, f"{made}.", ["Watch the checks of the next run."])
        return _Fate("good", "The latest run's version is served", f"{made}.", [])
    match history.status(latest):
        case "refused":
            failed = ", ".join(f'"{check.name}"' for check in latest.verdict.failures)
            steps = [f"Read the failed checks of {name}.", *steps_after_refusal(latest)]
            return _Fate(
                "bad",
                "The latest run was refused by the gate",
                f"{made}, which failed {failed}.",
                steps,
            )
        case "backfill":
            detail = f"{made}, whose events end before those of the served version."
            steps = ["Check that no logs are missing, and run again.", serve]
            return _Fate("bad", "The latest run's version is not served", detail, steps)
        case "unserved":
            why = "is held back" if held else "is not served"
            return _Fate("warning", f"The latest run's version {why}", f"{made}.", [serve])
        case status:
            what = "rolled back" if status == "rolled_back" else "replaced by hand"
            hold = (
                f"To prevent that: `{store.command('rollback', history.current or '', '--hold')}`."
            )
            steps = [] if held else [f"The next run on new input serves its own version. {hold}"]
            return _Fate("warning", f"The latest run's version was {what}", f"{made}.", steps)


def _served(served: Manifest | None, known: dict[str, Manifest], history: History) -> str:
    if served is None:
        return "Nothing."
    text = served.version
    if served.refreshed_from:
        text += f", a refresh of {served.refreshed_from}"
    if served.cutoff:
        text += f", with events up to {moment(served.cutoff)}"
    text += "."
    if (move := history.moves[-1]).time:
        text += f" Served since {moment(move.time)}, by {_MOVED_BY[move.reason]}."
    if known.get(served.origin, served).verdict.refused:
        text += " The gate had refused its training."
    return text


def _last_training(manifests: Sequence[Manifest], alias: str | None) -> Ending | None:
    """Stands in for the latest run where none has been noted, as in a store of format 1."""
    for m in reversed(manifests):
        if m.alias == alias and not (m.refreshed_from or m.backfill or m.no_serve):
            return Ending(time=m.created, version=m.version)
    return None


def _ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    for unit, length in [("days", 86_400), ("hours", 3600), ("minutes", 60)]:
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"
