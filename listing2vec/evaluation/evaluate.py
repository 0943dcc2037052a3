"""Evaluate a model on the sessions that it was not trained on."""

import logging
from contextlib import nullcontext
from datetime import datetime
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import numpy as np
import pyarrow as pa

from listing2vec.core.cases import Cases
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.errors import InputError
from listing2vec.core.memory import release_memory
from listing2vec.core.progress import progress
from listing2vec.core.quality import Evaluation, Gain, MarketScope, RankerName, Score, Task
from listing2vec.core.record import Record
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.evaluation.baselines import COUNTING, baselines
from listing2vec.evaluation.booked_rank import booked_ranks
from listing2vec.evaluation.choosing import choose_ranking, choose_vectors
from listing2vec.evaluation.comparison import compare
from listing2vec.evaluation.holdout import HeldOut, time_at, training_part
from listing2vec.evaluation.metrics import Answers, estimates_by_market
from listing2vec.evaluation.new_listings import score_new_listings
from listing2vec.evaluation.next_click import chance_of_a_hit, scores_and_gains, scores_by_age
from listing2vec.evaluation.scoring import Answered
from listing2vec.evaluation.trial import Trial, with_index
from listing2vec.indexing.assembly import BuildChoices
from listing2vec.indexing.writing import write_trial
from listing2vec.model import Model
from listing2vec.querying.components import Components
from listing2vec.querying.retriever import Retriever

logger = logging.getLogger(__name__)

_MANY_MOVES = 0.25
_MANY_NEW = 0.5
_SCORES_A_TASK = 1e9
"""The most cases times listings. A large catalogue gets fewer cases, down to `_FEWEST_CASES`."""
_FEWEST_CASES = 2000


class Assessment(Record):
    """The measured quality of the trial, and the choices that the version is then built by."""

    metrics: Evaluation
    choices: BuildChoices


def evaluate(
    sessions: Sessions,
    trained: Embeddings,
    catalogue: pa.Table,
    settings: Settings,
    *,
    served: Model | None = None,
    seen_until: datetime | None = None,
    as_of: datetime | None = None,
    work: Path | None = None,
    saved_signals: Path | None = None,
) -> Assessment:
    """Fit the ranker on some of the held-out visitors, and measure the model on the others.

    `trained` must come from the sessions of `training_part`. If it continued from earlier vectors,
    `seen_until` is the end of their data, and only sessions that began after it are used. The
    trial's model is left in the folder `work`, for the stage that fits the live rankers.
    """
    served_until = served.manifest.cutoff if served else None
    training = training_part(sessions, settings.evaluation, served_until)
    if training is None:
        raise InputError("Too few sessions to hold any out. Use more, or raise evaluation.holdout.")
    trial = Trial.of(trained, training, sessions, catalogue, settings, as_of, saved_signals)
    del trained, catalogue  # The trial has its own copies, and they can take gigabytes.
    release_memory()
    held = HeldOut.after(training, sessions)
    held = held.later_than(seen_until) if seen_until else held
    affordable = max(_FEWEST_CASES, int(_SCORES_A_TASK / len(trial.hidden)))
    most, reporting = min(settings.evaluation.max_cases, affordable), held.part("reporting")
    cases = {task: reporting.cases(task, most).in_rows(trial.rows) for task in get_args(Task)}

    with progress("Fitting the ranker"):
        asked = np.concatenate([one.histories.flat for one in cases.values()])
        choices, model = choose_vectors(trial, held)
        trial = trial.without_vectors()
        release_memory()
        # The index is a mapped file, which stays readable after a temporary folder is gone.
        with nullcontext(work) if work else TemporaryDirectory() as folder:
            model = with_index(model, settings.retrieval, Path(folder))
        choices, model = choose_ranking(trial, choices, model, held, asked)
    release_memory()
    with progress("Scoring held-out sessions"):
        metrics = _measure(trial, model, training, reporting, cases)
        if served:
            against = compare(trial, model, served, reporting, most)
            metrics = metrics.model_copy(update={"against_served": against})
    _warn(metrics, trial, held)
    if work and settings.live.replay_events:
        write_trial(work, model, settings.retrieval, trial.inputs.as_of)
    return Assessment(metrics=metrics, choices=choices)


def _measure(
    trial: Trial, model: Components, training: Sessions, held: HeldOut, cases: dict[Task, Cases]
) -> Evaluation:
    k, listings = trial.settings.evaluation.k, model.listings
    rankers: dict[RankerName, Retriever] = {"model": model.retriever()}
    rankers |= baselines(model, trial.inputs.signals)
    answered: dict[tuple[Task, MarketScope], Answered] = {}
    for task, scope in product(get_args(Task), get_args(MarketScope)):
        if scope == "any_market" and listings.markets.max() < 0:
            answered[task, scope] = answered[task, "same_market"]
            continue
        some, same_market = trial.unhidden(cases[task]), scope == "same_market"
        answers: dict[str, Answers] = {
            name: Answers.to(some, ranker, k, same_market, baseline=name in COUNTING)
            for name, ranker in rankers.items()
        }
        answered[task, scope] = Answered(task, listings, some, answers)
    figures = [f for (_, scope), one in answered.items() for f in scores_and_gains(one, scope, k)]
    new = score_new_listings(model, cases["similar"], k)
    starts, later = training.starts, held.sessions.starts
    end = None if starts is None else starts.max()
    similar = answered["similar", "same_market"]
    ages = [] if later is None or end is None else scores_by_age(similar, later - end)
    probabilities = chance_of_a_hit(similar, "any_market", k)
    return Evaluation(
        k=k,
        held_out_sessions=len(held.sessions),
        trained_until=None if end is None else time_at(end),
        cross_market_share=similar.cross_market_share(),
        chance_hr=probabilities.sum() / max(1, len(probabilities)),
        scores=[one for one in figures if isinstance(one, Score)],
        gains=[one for one in figures if isinstance(one, Gain)],
        by_age=list(ages),
        hr_by_market=estimates_by_market(similar.answers["model"].hr, similar.cases, listings),
        booked_ranks=booked_ranks(trial, held, rankers, max(1, len(cases["similar"]) // 20)),
        new_listings=new,
    )


def _warn(metrics: Evaluation, trial: Trial, held: HeldOut) -> None:
    if metrics.cross_market_share > _MANY_MOVES and trial.settings.retrieval.same_market:
        logger.warning(
            "%.0f%% of moves from one listing to the next cross markets, and same-market answers "
            "cannot predict those. Set retrieval.same_market = false, or use wider markets.",
            100 * metrics.cross_market_share,
        )
    new = trial.training_counts[held.sessions.clicks.flat] == 0
    if new.sum() > _MANY_NEW * len(new):
        logger.warning(
            "%.0f%% of the latest clicks are on listings that no earlier session has. Unless the "
            "log is very short or listings turn over within hours, check whether the ids have "
            "changed form. The report shows how quickly the model ages.",
            100 * new.mean(),
        )
