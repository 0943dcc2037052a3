"""Which sessions are held out, and the next-click cases that they give."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from listing2vec.core.arrays import Bools, Ints, Ragged, spans
from listing2vec.core.sessions import RECENT_SESSIONS, Sessions
from listing2vec.core.settings.quality import EvaluationSettings

_FEWEST_SESSIONS = 10
_LONGEST_HISTORY = 50


def training_part(sessions: Sessions, settings: EvaluationSettings) -> Sessions | None:
    """All but the latest sessions, or None where too few would be held out."""
    held = min(int(len(sessions) * settings.holdout), RECENT_SESSIONS)
    return sessions.between(0, len(sessions) - held) if held >= _FEWEST_SESSIONS else None


@dataclass(frozen=True)
class Cases:
    """Histories with the click that came next, in the rows of the sessions or of a model."""

    histories: Ragged
    targets: Ints
    visitors: Ints

    def __len__(self) -> int:
        return len(self.targets)

    def where(self, chosen: Bools | Ints) -> Self:
        cases = np.arange(len(self))[chosen]
        return type(self)(self.histories.take(cases), self.targets[cases], self.visitors[cases])

    def in_rows(self, rows: Ints) -> Self:
        """The same cases through a map of rows. Clicks that map to -1 leave their histories."""
        clicks = rows[self.histories.flat]
        lengths = np.bincount(self.histories.owners[clicks >= 0], minlength=len(self))
        return type(self)(
            Ragged.of(clicks[clicks >= 0], lengths), rows[self.targets], self.visitors
        )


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

    def half(self, purpose: Literal["choosing", "reporting"]) -> Self:
        """The sessions of half of the visitors."""
        return self.where(self.visitors % 2 == (purpose == "reporting"))

    def cases(self, task: Literal["similar", "history", "revisit"], most: int) -> Cases:
        """A sample of the clicks that follow another.

        For `similar` the history is the last click, and for the others all that came before.
        Only `revisit` keeps the cases whose next click is in their history.
        """
        clicks = Ragged.of(self.sessions.clicks.flat, self.sessions.clicks.lengths)
        session = clicks.owners
        earlier = np.arange(len(session)) - clicks.offsets[session]
        places = np.flatnonzero(self.chosen[session] & (earlier > 0))
        places = np.random.default_rng(0).permutation(places)[: 4 * most]
        lengths = earlier[places].clip(max=1 if task == "similar" else _LONGEST_HISTORY)
        histories = Ragged.of(clicks.values[spans(places - lengths, lengths)], lengths)
        cases = Cases(histories, clicks.values[places], self.visitors[session[places]])
        wanted = np.ones(len(cases), bool)
        if task != "revisit":
            wanted[histories.owners[histories.values == cases.targets[histories.owners]]] = False
        return cases.where(np.flatnonzero(wanted)[:most])
