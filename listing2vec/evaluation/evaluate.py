"""Evaluate a model on the sessions that it was not trained on."""

import logging
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.catalogue import rows_among
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.errors import InputError
from listing2vec.core.progress import progress
from listing2vec.core.quality import Comparison, Evaluation, Ranker, Scope, Task
from listing2vec.core.record import Record
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.evaluation.blending import choose_blend
from listing2vec.evaluation.booked_rank import booked_ranks
from listing2vec.evaluation.candidate import BASELINES, Candidate
from listing2vec.evaluation.drift import sample_neighbours
from listing2vec.evaluation.hidden_listings import cold_start_score
from listing2vec.evaluation.holdout import Cases, HeldOut, training_part
from listing2vec.evaluation.metrics import Answers, estimate
from listing2vec.evaluation.next_click import Trial
from listing2vec.model import Model
from listing2vec.retrieval.blend import PLAIN_COSINE, Blend
from listing2vec.retrieval.retriever import Retriever

logger = logging.getLogger(__name__)

_MANY_MOVES = 0.25
_MANY_NEW = 0.5
_SCORES_A_TASK = 1e9
"""Cases times listings. A large catalogue gets fewer cases, down to `_FEWEST_CASES`."""
_FEWEST_CASES = 2000


class Assessment(Record):
    metrics: Evaluation
    blend: Blend
    neighbours: dict[str, list[str]]
    """A sample of the evaluated vectors' neighbours, to hold the final vectors to."""


def evaluate(
    sessions: Sessions,
    trained: Embeddings,
    catalogue: pa.Table,
    settings: Settings,
    *,
    served: Model | None = None,
    work: Path | None = None,
) -> Assessment:
    """Choose the blend on half of the held-out visitors, and report on the other half.

    `trained` must come from `training_part(sessions)`.
    """
    training = training_part(sessions, settings.evaluation)
    if training is None:
        raise InputError("Too few sessions to hold any out. Use more, or raise evaluation.holdout.")
    candidate = Candidate.of(trained, training, catalogue, work)
    held, k = HeldOut.after(training, sessions), settings.evaluation.k
    affordable = max(_FEWEST_CASES, int(_SCORES_A_TASK / len(candidate.listings)))
    most = min(settings.evaluation.max_cases, affordable)

    blend = PLAIN_COSINE
    if settings.train.preset != "paper":
        with progress("Choosing the blend"):
            blend = choose_blend(candidate, held.half("choosing"), k, most)
    with progress("Scoring held-out sessions"):
        metrics = _measure(candidate, held.half("reporting"), blend, k, most, served)
    _warn(metrics, candidate, held)
    vectors = candidate.vectors(blend.smoothing)
    neighbours = sample_neighbours(candidate.listings, vectors, candidate.signals.clicks)
    return Assessment(metrics=metrics, blend=blend, neighbours=neighbours)


def _warn(metrics: Evaluation, candidate: Candidate, held: HeldOut) -> None:
    if metrics.cross_market_share > _MANY_MOVES:
        logger.warning(
            "%.0f%% of moves from one listing to the next cross markets, and same-market answers "
            "cannot predict those. Consider wider markets, or asking with --any-market.",
            100 * metrics.cross_market_share,
        )
    new = candidate.training_counts[held.sessions.clicks.flat] == 0
    if new.sum() > _MANY_NEW * len(new):
        logger.warning(
            "%.0f%% of the latest clicks are on listings that no earlier session has, and count "
            "as misses. Unless the log is very short, check whether the ids have changed form.",
            100 * new.mean(),
        )


def _measure(
    candidate: Candidate, held: HeldOut, blend: Blend, k: int, most: int, served: Model | None
) -> Evaluation:
    cosine = Blend(smoothing=blend.smoothing, decay=blend.decay)
    blends: dict[Ranker, Blend] = {"model": blend, "cosine": cosine, **BASELINES}
    rankers = {name: candidate.retriever(weights) for name, weights in blends.items()}
    cases = {task: held.cases(task, most).in_rows(candidate.rows) for task in get_args(Task)}
    trials = {
        (task, scope): Trial.run(task, scope, candidate, cases[task], rankers, k)
        for task, scope in product(get_args(Task), get_args(Scope))
    }
    similar, model = cases["similar"], rankers["model"]
    known = similar.where((similar.histories.lengths > 0) & (similar.targets >= 0))
    others = max(1, candidate.listings.active.sum() - 1)
    return Evaluation(
        k=k,
        held_out_sessions=len(held.sessions),
        cross_market_share=_cross_market_share(known, candidate),
        chance_hr=min(1, k / others) * len(known) / max(1, len(similar)),
        scores=[score for trial in trials.values() for score in trial.scores()],
        gains=[gain for trial in trials.values() for gain in trial.gains()],
        booked_ranks=booked_ranks(candidate, held, rankers, max(1, most // 10)),
        cold_start=cold_start_score(trials["similar", "same_market"], model, k),
        against_served=_compare(candidate, model, served, held, k, most) if served else None,
    )


def _cross_market_share(moves: Cases, candidate: Candidate) -> float:
    markets = candidate.listings.markets
    before, after = markets[moves.histories.flat], markets[moves.targets]
    crossed = (before != after)[(before >= 0) & (after >= 0)]
    return float(crossed.mean()) if len(crossed) else 0.0


def _compare(
    candidate: Candidate, model: Retriever, served: Model, held: HeldOut, k: int, most: int
) -> Comparison | None:
    """Same-market `similar`, on held-out sessions that began after the served version's data."""
    sessions, cutoff = held.sessions, served.manifest.cutoff
    if cutoff is None or sessions.starts is None:
        return None
    microseconds = (cutoff - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1)
    cases = held.where(sessions.starts > microseconds).cases("similar", most)
    # The served version may have trained on the start of the held-out period. Listings that
    # first appear there would count for it alone, although the final training sees them too.
    new = candidate.training_counts == 0
    cases = cases.where(~new[cases.histories.flat] & ~new[cases.targets])
    if not len(cases):
        return None
    served_rows = rows_among(sessions.listing_ids, served.listings.table[c.LISTING_ID])
    ours = Answers.to(cases.in_rows(candidate.rows), model, k, True).hr
    theirs = Answers.to(cases.in_rows(served_rows), served.retriever, k, True).hr
    return Comparison(
        version=served.version,
        cases=len(cases),
        served_hr=float(np.mean(theirs)),
        difference=estimate(ours - theirs, cases.visitors),
    )
