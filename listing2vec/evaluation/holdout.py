"""Which sessions are held out, and the next-click cases that they give."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

import numpy as np

from listing2vec.core.arrays import Bools, Ints, Ragged, spans
from listing2vec.core.cases import Cases
from listing2vec.core.sessions import RECENT_SESSIONS, Sessions
from listing2vec.core.settings.quality import EvaluationSettings

HOUR = 3_600_000_000
"""An hour in microseconds, which is the unit of the sessions' start times."""
_EPOCH = datetime.fromtimestamp(0, UTC)
_FEWEST_SESSIONS = 10
_ENOUGH_SESSIONS = 20_000
"""A quiet log holds out more than `holdout_hours`, to have this many for fitting the ranker."""
_LONGEST_HISTORY = 50
_TENTHS = {"fitting": range(6), "choosing": range(6, 7), "reporting": range(7, 10)}
"""How held-out visitors are split: to fit the ranker, to decide on keeping it, and to report."""


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // timedelta(microseconds=1)


def time_at(start: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(start))


def training_part(
    sessions: Sessions, settings: EvaluationSettings, served_until: datetime | None = None
) -> Sessions | None:
    """Return all but the latest sessions, or None if too few would be held out."""
    size = training_size(sessions, settings, served_until)
    return None if size is None else sessions.before(size)


def training_size(
    sessions: Sessions, settings: EvaluationSettings, served_until: datetime | None
) -> int | None:
    """Return how many sessions are not held out, or None if too few would be.

    If enough sessions are newer than the served version's data, exactly those are held out. The
    trial and the served version have then seen the same sessions.
    """
    most = min(int(len(sessions) * settings.holdout), RECENT_SESSIONS)
    held = min(most, _ENOUGH_SESSIONS)
    if most and sessions.starts is not None:
        latest = sessions.starts[-most:]
        period = np.count_nonzero(latest > latest.max() - settings.holdout_hours * HOUR)
        held = max(held, int(period))
        unseen = np.count_nonzero(latest > microseconds(served_until)) if served_until else 0
        held = int(unseen) if 2 * unseen >= held else held
    return len(sessions) - held if held >= _FEWEST_SESSIONS else None


@dataclass(frozen=True)
class HeldOut:
    """Some of the held-out sessions: those where `chosen` is true."""

    sessions: Sessions
    chosen: Bools

    @classmethod
    def after(cls, training: Sessions, sessions: Sessions) -> Self:
        held = sessions.between(len(training), len(sessions))
        return cls(held, np.ones(len(held), bool))

    @property
    def visitors(self) -> Ints:
        known = self.sessions.visitors
        return np.arange(len(self.sessions)) if known is None else known

    def where(self, chosen: Bools) -> Self:
        return type(self)(self.sessions, self.chosen & chosen)

    def later_than(self, time: datetime | None) -> Self:
        """Keep the sessions that began after this time. In a log without times, that keeps none."""
        starts = self.sessions.starts
        if time is None or starts is None:
            return self.where(np.zeros(len(self.sessions), bool))
        return self.where(starts > microseconds(time))

    def part(self, purpose: Literal["fitting", "choosing", "reporting"]) -> Self:
        return self.where(np.isin(self.visitors % 10, _TENTHS[purpose]))

    def cases(self, task: Literal["similar", "history", "revisit"], most: int) -> Cases:
        """Return a sample of up to `most` clicks to predict, each with the clicks before it.

        For `similar` the history is the last click. For the other tasks it is the session so far.
        Only `revisit` keeps the cases whose next click is in their history.
        """
        clicks = Ragged.of(self.sessions.clicks.flat, self.sessions.clicks.lengths)
        session = clicks.owners
        earlier = np.arange(len(session)) - clicks.offsets[session]
        positions = np.flatnonzero(self.chosen[session] & (earlier > 0))
        positions = np.random.default_rng(0).permutation(positions)[: 4 * most]
        lengths = earlier[positions].clip(max=1 if task == "similar" else _LONGEST_HISTORY)
        histories = Ragged.of(clicks.values[spans(positions - lengths, lengths)], lengths)
        session = session[positions]
        cases = Cases(histories, clicks.values[positions], self.visitors[session], session)
        wanted = np.ones(len(cases), bool)
        if task != "revisit":
            wanted[histories.owners[histories.values == cases.targets[histories.owners]]] = False
        return cases.where(np.flatnonzero(wanted)[:most])
