"""Scoring several recommenders on the same cases, and comparing each with the first.

A run scores its trial with this, and `listing2vec evaluate` scores versions on later events.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Floats, Ints, Ragged
from listing2vec.core.cases import Cases
from listing2vec.core.catalogue import rows_among
from listing2vec.core.quality import Estimate
from listing2vec.core.scorecard import (
    FEWEST_VISITORS,
    Conclusion,
    Figures,
    Lead,
    Part,
    ScoredTask,
    Standing,
    TaskResult,
)
from listing2vec.core.sessions import Sessions
from listing2vec.evaluation.contenders import Contender
from listing2vec.evaluation.holdout import HeldOut
from listing2vec.evaluation.metrics import Answers, estimate
from listing2vec.retrieval.listings import Listings

_POPULAR_PERCENTILE = 0.8
_MOST_MARKETS = 100
"""Only the markets with the most cases get figures of their own. Others rarely have enough."""


def cases_of_each_task(sessions: Sessions, most: int) -> dict[ScoredTask, Cases]:
    """Return up to `most` cases for each task that has any, in the sessions' rows."""
    every = HeldOut(sessions, np.ones(len(sessions), bool))
    tasks: dict[ScoredTask, Cases] = {
        "similar": every.cases("similar", most),
        "history": every.cases("history", most),
        "booked": _booked_cases(every, most),
    }
    return {task: cases for task, cases in tasks.items() if len(cases)}


def _booked_cases(held: HeldOut, most: int) -> Cases:
    """Return cases that ask for a session's first booking, given one click on another listing."""
    sessions = held.sessions
    booked = np.flatnonzero(sessions.bookings.lengths)
    clicks = sessions.clicks.take(booked)
    owners = booked[clicks.owners]
    targets = sessions.bookings.values[sessions.bookings.offsets[owners]]
    cases = Cases(Ragged.singles(clicks.flat), targets, held.visitors[owners], owners)
    others = np.flatnonzero(clicks.flat != targets)
    return cases.where(np.random.default_rng(0).permutation(others)[:most])


@dataclass(frozen=True)
class Answered:
    """Every recommender's answers to one task.

    `listings` are the first recommender's. They decide which cases count as new, rare and so on.
    """

    task: ScoredTask
    listings: Listings
    cases: Cases
    answers: Mapping[str, Answers]
    """The cases and the answers use the rows of `listings`, and -1 for any other listing."""
    has_list: Mapping[str, Bools] | None = None
    """Which cases each recommender answered. By default, those with a listing in `answers`."""

    @classmethod
    def by(
        cls,
        contenders: Mapping[str, Contender],
        task: ScoredTask,
        cases: Cases,
        listing_ids: list[str],
        listings: Listings,
        k: int,
    ) -> Self:
        """Ask every contender. `listing_ids` are the ids that the cases' rows stand for."""
        answers, has_list = {}, {}
        for name, contender in contenders.items():
            own = contender.answer(cases.in_rows(contender.rows_of(listing_ids)), k)
            rows = np.append(rows_among(contender.listing_ids, listings.listing_ids), -1)
            answers[name], has_list[name] = Answers(rows[own.rows], own.ranks), own.rows[:, 0] >= 0
        cases = cases.in_rows(rows_among(listing_ids, listings.listing_ids))
        return cls(task, listings, cases, answers, has_list)

    def results(self) -> Iterator[TaskResult]:
        """Yield the figures of all cases. For `similar`, also yield those of each part of them."""
        yield self.result("all", np.ones(len(self.cases), bool))
        if self.task != "similar":
            return
        last, targets = self.cases.last, self.cases.targets
        new = np.append(self.listings.new, True)  # Row -1 is newer than the version.
        old = ~new[last] & ~new[targets]
        parts: dict[Part, Bools] = {
            "old": old,
            "new": ~old,
            "from_new": new[last],
            "to_new": new[targets] & ~new[last],
            "rare": ~self.from_popular,
        }
        yield from (self.result(part, chosen) for part, chosen in parts.items() if chosen.any())
        markets, names = self._markets(last), list(self.listings.labels(c.MARKET).names)
        counts = np.bincount(markets[markets >= 0])
        for market in (-counts).argsort(kind="stable")[:_MOST_MARKETS]:
            if counts[market]:
                yield self.result("market", markets == market, names[market])

    def hr_by_length(self, k: int) -> dict[str, list[float]]:
        lengths = np.arange(1, k + 1)
        return {
            name: (np.sort(one.ranks).searchsorted(lengths, "right") / len(self.cases)).tolist()
            for name, one in self.answers.items()
        }

    def cross_market_share(self) -> float:
        """Return the share of moves that change market, among those whose markets are known."""
        before, after = self._markets(self.cases.last), self._markets(self.cases.targets)
        crossed = (before != after)[(before >= 0) & (after >= 0)]
        return float(crossed.mean()) if len(crossed) else 0.0

    @cached_property
    def percentiles(self) -> Floats:
        """Each listing's percentile by clicks among the trained ones, or 0 if it is untrained."""
        trained = self.listings.trained_rows
        clicks = self.listings.clicks[trained]
        equal = np.bincount(clicks)
        percentiles = np.zeros(len(self.listings))
        percentiles[trained] = (equal.cumsum() - equal / 2)[clicks] / len(trained)
        return percentiles

    @property
    def from_popular(self) -> Bools:
        """Whether each case's last known click is on the most clicked fifth of the listings."""
        last = self.cases.last
        return (last >= 0) & (self.percentiles[last] > _POPULAR_PERCENTILE)

    def _markets(self, rows: Ints) -> Ints:
        return np.append(self.listings.markets, -1)[rows]

    def result(self, part: Part, chosen: Bools, market: str | None = None) -> TaskResult:
        visitors, cards = self.cases.visitors[chosen], self.listings.cards
        answers = {name: one.where(chosen) for name, one in self.answers.items()}
        first, people = next(iter(answers.values())), len(np.unique(visitors))
        figures = {
            name: Figures(
                hr=estimate(one.hr, visitors),
                mrr=estimate(one.mrr, visitors),
                ndcg=estimate(one.ndcg, visitors),
                answered=np.mean(
                    self.has_list[name][chosen] if self.has_list else one.rows[:, 0] >= 0
                ),
                coverage=cards[np.unique(one.rows[one.rows >= 0])].sum() / cards.sum(),
                lead=None if one is first else _lead(first, one, visitors, people),
            )
            for name, one in answers.items()
        }
        return TaskResult(
            task=self.task,
            part=part,
            market=market,
            cases=len(visitors),
            visitors=people,
            figures=figures,
        )


def _lead(first: Answers, other: Answers, visitors: Ints, people: int) -> Lead:
    hr = estimate(first.hr - other.hr, visitors)
    return Lead(
        hr=hr,
        mrr=estimate(first.mrr - other.mrr, visitors),
        ndcg=estimate(first.ndcg - other.ndcg, visitors),
        standing=_standing(hr, people),
    )


def _standing(difference: Estimate, people: int) -> Standing:
    if people < FEWEST_VISITORS or difference.low <= 0 <= difference.high:
        return "no clear difference"
    return "better" if difference.value > 0 else "worse"


def findings(result: TaskResult, k: int) -> Iterator[Conclusion]:
    """Yield a sentence on each comparison. HR decides it, and MRR is mentioned if it disagrees."""
    first, ours = next(iter(result.figures.items()))
    for name, theirs in result.figures.items():
        if (lead := theirs.lead) is None:
            continue
        claim = f"{first} is {lead.standing} than {name}"
        if lead.standing == "no clear difference":
            claim = f"No clear difference between {first} and {name}"
        text = (
            f"{claim}: HR@{k} is {ours.hr.value:.1%} against {theirs.hr.value:.1%}, "
            f"a difference of {lead.hr.points()}."
        )
        by_mrr = _standing(lead.mrr, result.visitors)
        if result.visitors < FEWEST_VISITORS:
            text += f" Only {result.visitors} visitor(s) are too few to tell."
        elif by_mrr not in (lead.standing, "no clear difference"):
            text += f" By MRR, which rewards the first places, {first} is {by_mrr}."
        yield Conclusion(against=name, standing=lead.standing, text=text)
