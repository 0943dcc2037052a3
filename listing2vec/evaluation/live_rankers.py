"""Fitting the live rankers on a replay of the log, and keeping those that win on held-out cases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Floats, Ints, Ragged
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.live_quality import LiveScore, LiveSummary, LiveTask
from listing2vec.core.settings import Settings
from listing2vec.evaluation.metrics import estimate
from listing2vec.evaluation.replay import Click, RecentLog, Replay
from listing2vec.live.events import time_at
from listing2vec.live.scoring import (
    LIVE_GROUPS,
    NIGHTLY_CANDIDATES,
    Featurizer,
    LiveRankers,
    LiveScope,
    comparable_attributes,
)
from listing2vec.native import live as native
from listing2vec.native import query as native_query
from listing2vec.querying.retriever import Retriever
from listing2vec.ranking.features import group_of
from listing2vec.ranking.fitting import FEWEST_STEPS, Examples, fit_network
from listing2vec.ranking.network import Network
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.exact import RankedList, RankedLists
from listing2vec.retrieval.listings import Listings

FEWEST_CASES: Final = 100
_FOLDS = 3
_ENOUGH_HELD_OUT = 800
"""Folds of the visitors are held out in turn, until this many cases show a clear gain."""
_FEWEST_FOLD_STEPS = 150
"""A network that only judges a ranker is fitted more briefly. On public logs it judges alike."""
_WIDTH = 32
"""A longer list is fitted on a sample of its candidates."""
_MARGIN = 1.645 / 1.96
"""A gain must exceed this share of its 95% interval's half-width: a one-sided test at 95%."""
_WARM_UP = 0.1
"""The share of the replayed events that only fill the counters."""
_L2_AT_1000_CASES: dict[LiveTask, float] = {
    "rank": 0.06,
    "rank_without_state": 0.06,
    "recommend": 0.01,
}
_MOST_L2 = 3.0
_L2_EXPONENT = 2.2
"""The penalty falls this steeply with the number of cases. It was chosen on public logs."""


class Case(NamedTuple):
    """A moment at which a visitor chose among candidates, which are in the baseline's order."""

    visitor: int
    values: Floats
    """It has a row for each feature, and a column for each candidate."""
    chosen: Bools
    baseline_size: int
    """The baseline returns only this many of the first candidates."""


@dataclass
class LiveCases:
    """The cases of one kind of query, and the names of their features."""

    names: list[str] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)

    def add(
        self,
        visitor_id: str,
        features: native.Features,
        kept: Ints | slice,
        chosen: Bools,
        baseline: int,
    ) -> None:
        """Add a case that has the `kept` candidates of `features`."""
        self.names = self.names or features.names
        visitor = crc32(visitor_id.encode())
        self.cases.append(Case(visitor, features.matrix()[:, kept], chosen, baseline))


class NextClick(NamedTuple):
    visitor_id: str
    time: int
    listing_id: str
    nightly: RankedList
    """What the nightly model recommended just before the click."""


class Fitted(NamedTuple):
    rankers: LiveRankers
    summary: LiveSummary


def fit_live_rankers(
    log: RecentLog,
    lists: Sequence[native.ResultList],
    trial: Retriever,
    trained_until: int,
    has_catalogue: bool,
    settings: Settings,
) -> Fitted:
    """Replay the events, fit each ranker on the moments that they give, and judge it.

    Args:
        log: The end of the run's log.
        lists: Its result lists, in order of time.
        trial: A model that was trained without the sessions after `trained_until`.
        trained_until: That time, in microseconds since 1970.
        has_catalogue: Whether only the version's listings may be recommended.
        settings: The run's settings.
    """
    warm = int(log.times[int(_WARM_UP * len(log.times))])
    usable = [one for one in lists if one.time >= warm]
    usable = usable[max(0, len(usable) - settings.live.max_lists) :]
    clicks = log.next_clicks(max(warm, trained_until))
    attributes = comparable_attributes(trial.listings)
    featurizer, replay = Featurizer(trial.listings, attributes), Replay([log.events])
    moments: list[native.ResultList | NextClick] = []
    if len(usable) >= FEWEST_CASES:
        moments += usable
    if len(clicks) >= FEWEST_CASES:
        moments += _sampled_clicks(log, clicks, trial, settings.live.max_clicks)

    from_events = _described_by_events(trial.listings)
    ranking, recommending = LiveCases(), LiveCases()
    for moment in sorted(moments, key=lambda one: one.time):
        context = replay.context(moment.visitor_id, moment.time)
        if isinstance(moment, native.ResultList):
            trained_on = from_events if moment.time <= trained_until else None
            _add_list(ranking, featurizer, context, moment, trained_on)
        else:
            _add_click(recommending, featurizer, context, moment, has_catalogue)

    k = settings.evaluation.k
    tasks: dict[LiveTask, tuple[LiveCases, Callable[[Floats], Floats]]] = {
        "rank": (ranking, np.reciprocal),
        "rank_without_state": (ranking, np.reciprocal),
        "recommend": (recommending, lambda ranks: (ranks <= k).astype(np.float64)),
    }

    def judge_and_fit(task: LiveTask) -> tuple[LiveScore | None, Network | None]:
        found, measure = tasks[task]
        if sum(case.chosen.any() for case in found.cases) < FEWEST_CASES:
            return None, None
        training = _Training(task, found)
        score = _judged(training, found, measure)
        return score, training.fit() if score and score.kept else None

    results = list(in_threads(judge_and_fit, tasks, usable_cpus()))
    scores = [score for score, _ in results if score]
    networks = {task: one for task, (_, one) in zip(tasks, results, strict=True) if one}
    since = time_at(int(log.times[0]))
    summary = LiveSummary(events=len(log.events), since=since, lists=len(lists), scores=scores)
    return Fitted(LiveRankers(attributes=attributes, **networks), summary)


def _described_by_events(listings: Listings) -> Bools:
    """Mark the listings whose attributes came from events, which gives away a click on them."""
    if c.FROM_EVENTS not in listings.column_names:
        return np.zeros(len(listings), bool)
    return np.asarray(listings.column(c.FROM_EVENTS).value_lengths().fill_null(0)) > 0


def _add_list(
    cases: LiveCases,
    featurizer: Featurizer,
    context: native.Context,
    result: native.ResultList,
    trained_on: Bools | None,
) -> None:
    """Add a result list. A candidate that was not shown could not be chosen, so it is left out."""
    given, shown, targets = result.given, set(result.shown), result.chosen
    kept = [position for position, listing in enumerate(given) if listing in shown]
    chosen = [given[position] in targets for position in kept]
    if any(chosen):
        features = featurizer.for_rank(context, given, trained_on).features
        cases.add(result.visitor_id, features, np.array(kept), np.array(chosen), len(kept))


def _add_click(
    cases: LiveCases,
    featurizer: Featurizer,
    context: native.Context,
    click: NextClick,
    has_catalogue: bool,
) -> None:
    """Add a next click, with the candidates that `recommend` would have scored before it."""
    seen = set(context.session_clicks())
    scope = LiveScope(Eligible(featurizer.listings, -1), seen, not has_catalogue)
    if candidates := featurizer.for_recommend(context, click.nightly, scope):
        chosen = np.array([listing == click.listing_id for listing in candidates.ids])
        baseline = len(click.nightly.rows)
        cases.add(click.visitor_id, candidates.features, slice(None), chosen, baseline)


def _sampled_clicks(
    log: RecentLog, clicks: pa.Table, trial: Retriever, most: int
) -> list[NextClick]:
    """Draw next clicks, and ask the nightly model about all of them at once, across markets.

    A click on a listing that an answer would leave out as seen is not drawn.
    """
    rows = np.random.default_rng(0).permutation(len(clicks))[: 3 * most]
    drawn = [Click(**row) for row in clicks.take(rows).to_pylist()]
    in_order = sorted(drawn, key=lambda click: click.time)
    asked = [click.visitor_id for click in in_order], [click.time for click in in_order]
    sessions = dict(zip(in_order, log.events.sessions_before(*asked), strict=True))
    sample = [one for one in drawn if sessions[one] and one.listing_id not in sessions[one]][:most]
    histories = [trial.listings.known_rows(sessions[click]) for click in sample]
    nightly = RankedLists.nothing(len(sample), NIGHTLY_CANDIDATES)
    if known := [n for n, history in enumerate(histories) if len(history)]:
        ragged = Ragged.of(np.concatenate(histories), [len(histories[n]) for n in known])
        nightly.put(np.array(known), trial.for_histories(ragged, NIGHTLY_CANDIDATES, False))
    return [NextClick(*click, nightly.line(n)) for n, click in enumerate(sample)]


class _Training:
    """One task's examples. A case gives one: a chosen candidate, among others that were not."""

    def __init__(self, task: LiveTask, found: LiveCases) -> None:
        self.task = task
        left_out = LIVE_GROUPS if task == "rank_without_state" else ()
        features = [n for n, name in enumerate(found.names) if group_of(name) not in left_out]
        self._names = [found.names[n] for n in features]
        cases = [case for case in found.cases if case.chosen.any()]
        self.folds = np.array([case.visitor % _FOLDS for case in cases])
        random, width = np.random.default_rng(0), min(_WIDTH, max(len(x.chosen) for x in cases))
        values = np.zeros((len(cases), width, len(found.names) + 1), np.float32)
        values[:, :, -1] = 1
        self._scopes = np.zeros((len(cases), 1, width), bool)
        for number, case in enumerate(cases):
            order = random.permutation(len(case.chosen))
            chosen = case.chosen[order]
            # The target comes first. It also pads a short list, where the scope leaves it out.
            sample, others = np.full(width, order[chosen][0]), order[~chosen][: width - 1]
            sample[1 : 1 + len(others)] = others
            values[number, :, :-1] = case.values.take(sample, axis=1).T
            self._scopes[number, 0, : 1 + len(others)] = True
        self._values = values.take([*features, -1], axis=2)

    def fit(self, without_fold: int = -1) -> Network:
        """Fit a network on all visitors, or on all but one fold of them."""
        used = np.flatnonzero(self.folds != without_fold)
        targets = np.zeros(len(used), np.int64)
        examples = Examples(self._names, self._values[used], targets, self._scopes[used])
        l2 = _L2_AT_1000_CASES[self.task] * (1000 / len(used)) ** _L2_EXPONENT
        steps = FEWEST_STEPS if without_fold < 0 else _FEWEST_FOLD_STEPS
        return fit_network(examples, min(_MOST_L2, l2), fewest_steps=steps)


def _judged(
    training: _Training, found: LiveCases, measure: Callable[[Floats], Floats]
) -> LiveScore | None:
    """Fit without a fold of the visitors, and measure on it. Return None if they are too few."""
    by_clicks = [n for n, name in enumerate(found.names) if name.startswith("counters: clicks_")]
    held: list[Case] = []
    ranks: list[Floats] = []
    for fold in range(_FOLDS):
        own = [case for case in found.cases if case.visitor % _FOLDS == fold]
        if np.count_nonzero(training.folds != fold) < FEWEST_CASES // 4 or not own:
            return None
        network = native_query.Network(training.fit(without_fold=fold), found.names)
        held += own
        ranks += [_ranks(case, network, by_clicks) for case in own]
        baseline, ranker, *popular = measure(np.array(ranks).T)
        visitors = np.array([case.visitor for case in held])
        gain = estimate(ranker - baseline, visitors)
        if len(held) >= _ENOUGH_HELD_OUT and gain.low > gain.high - gain.value:
            break
    popularity = max(popular, key=np.mean)
    lead = estimate(ranker - popularity, visitors)
    beats_baseline = gain.value > max(0, _MARGIN * (gain.high - gain.value))
    return LiveScore(
        task=training.task,
        cases=len(held),
        ranker=ranker.mean(),
        baseline=baseline.mean(),
        popularity=popularity.mean(),
        gain=gain,
        kept=beats_baseline and (lead.high >= 0 or training.task == "rank_without_state"),
    )


def _ranks(case: Case, network: native_query.Network, features: list[int]) -> Floats:
    """Return the rank, from 1, of the first chosen candidate in each of several orders.

    They are the baseline's, the network's, and the order by each of `features`. Ties keep the
    baseline's order, and a candidate that is not returned has an infinite rank.
    """
    ranks = np.full(2 + len(features), np.inf)
    if case.chosen[first := case.chosen.argmax()]:
        scores = np.concatenate([network.score_matrix(case.values)[None], case.values[features]])
        ranks[0] = first + 1 if first < case.baseline_size else np.inf
        ranks[1:] = case.chosen[(-scores).argsort(kind="stable")].argmax(axis=1) + 1
    return ranks
