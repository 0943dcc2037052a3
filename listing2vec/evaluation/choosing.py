"""What a run chooses on held-out visitors: new listings' vectors, the score and the ranker."""

import logging
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.cases import Cases
from listing2vec.evaluation.holdout import HeldOut
from listing2vec.evaluation.metrics import Answers, estimate
from listing2vec.evaluation.trial import Trial
from listing2vec.indexing.assembly import BuildChoices, assemble, simple_score
from listing2vec.querying.components import Components
from listing2vec.ranking.examples import fit_reranker
from listing2vec.retrieval.blend import BLENDS
from listing2vec.retrieval.nearby import RULE_ATTRIBUTES

logger = logging.getLogger(__name__)

_FITTING_CASES = 30_000
_CHOOSING_CASES = 3000
_NEW_LISTING_CASES = 1000
_SCORES_ACROSS_MARKETS = 1e9
"""A search across markets may score every listing, so a large catalogue asks it of fewer cases."""


def choose_vectors(trial: Trial, held: HeldOut) -> tuple[BuildChoices, Components]:
    """Choose how new listings get their vectors. Return that choice, and the model that it gives.

    The content model is kept unless the paper's rule clearly beats it.
    """
    default, k = BuildChoices.default(trial.settings), trial.settings.evaluation.k
    cases = _cases_of_hidden_listings(trial, held.part("fitting"))
    if not cases:
        return default, assemble(trial.inputs, default)

    def ndcg(model: Components) -> Floats:
        return Answers.to(cases, model.retriever().by_cosine(), k, True).ndcg

    by_rule = default.model_copy(update={"content_vectors": False})
    with_rule, with_content = assemble(trial.inputs, by_rule), assemble(trial.inputs, default)
    if estimate(ndcg(with_rule) - ndcg(with_content), cases.visitors).low <= 0:
        return default, with_content
    logger.info("New listings get their vectors by the paper's rule, which predicts better here.")
    return by_rule, with_rule


def choose_ranking(
    trial: Trial,
    choices: BuildChoices,
    simple: Components,
    held: HeldOut,
    asked: Ints,
    without: Collection[str] = (),
) -> tuple[BuildChoices, Components]:
    """Add the best simple score or a fitted ranker to what `choose_vectors` returned.

    A model with a ranker comes with stored lists for the rows that will be `asked` about.
    """
    options = trial.settings.retrieval
    if not choices.content:
        return choices, simple

    def cases(purpose: str, task: str, most: int) -> Cases:
        return held.part(purpose).cases(task, most).in_rows(trial.rows)  # type: ignore[arg-type]

    judged = [cases("choosing", task, _CHOOSING_CASES) for task in ("similar", "history")]
    fitting = [cases("fitting", task, _FITTING_CASES) for task in ("similar", "revisit")]
    blended = _best_blend(trial, simple, [fitting[0].where(slice(_CHOOSING_CASES)), judged[0]])
    unranked = choices.model_copy(update={"blend": blended.scorer.blend}), blended
    if not options.ranker:
        return unranked
    asked = np.concatenate([asked, *(one.histories.flat for one in judged)])
    source = simple.feature_source(options.candidates, simple.search())
    fitted = fit_reranker(source, fitting[0], fitting[1], asked, without)
    if fitted is None:
        logger.info("Too few clicks are held out to fit a ranker, so the simple score ranks.")
        return unranked
    ranked = replace(simple, ranker=fitted.ranker, ranked_table=fitted.table)
    k = trial.settings.evaluation.k
    if sum(_total_ndcg(ranked, one, k) - _total_ndcg(blended, one, k) for one in judged) <= 0:
        logger.info("The simple score ranks, as it did better than the learned ranker.")
        return unranked
    return choices.model_copy(update={"ranker": ranked.ranker}), ranked


def _best_blend(trial: Trial, model: Components, samples: list[Cases]) -> Components:
    """Return the model whose simple score best predicts the next click in the default scope.

    One of the choices is the co-visit baseline's own order, so the result cannot lose to it on
    these cases. An index finds listings by cosine alone, so a catalogue that needs one keeps the
    default.
    """
    options, k = trial.settings.retrieval, trial.settings.evaluation.k
    if len(model.listings) > options.scan_limit:
        return model

    def quality(one: Components) -> float:
        retriever = one.retriever()
        answers = [Answers.to(c, retriever, k, options.same_market, baseline=True) for c in samples]
        return sum(float((some.hr + some.ndcg).sum()) for some in answers)

    stats, signals = model.profiles["stats"][:], trial.inputs.signals
    scorers = [simple_score(model.listings, stats, signals, blend) for blend in BLENDS[1:]]
    return max([model, *(replace(model, scorer=one, index=None) for one in scorers)], key=quality)


def _cases_of_hidden_listings(trial: Trial, held: HeldOut) -> Cases | None:
    """Return moves from and to hidden listings, or None if there is no choice to make on them."""
    content, table = trial.inputs.content, trial.inputs.table
    # If listings have no attribute but their market, both methods give the market's mean.
    if not content or all(table[name].null_count == len(table) for name in RULE_ATTRIBUTES[1:]):
        return None
    cases = held.cases("similar", _FITTING_CASES).in_rows(trial.rows).answerable()
    touching = trial.hidden[cases.last] | trial.hidden[cases.targets]
    return cases.where(np.flatnonzero(touching)[:_NEW_LISTING_CASES]) or None


def _total_ndcg(model: Components, cases: Cases, k: int) -> float:
    """Return the sum of the cases' NDCG within the market and of their NDCG across markets."""
    retriever, affordable = model.retriever(), int(_SCORES_ACROSS_MARKETS / len(model.listings))
    across = cases.where(slice(affordable))
    parts = Answers.to(cases, retriever, k, True), Answers.to(across, retriever, k, False)
    return sum(float(answers.ndcg.sum()) for answers in parts)
