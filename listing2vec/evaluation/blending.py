"""Choose the smoothing and the weights of the score on held-out sessions."""

from collections.abc import Mapping, Sequence

import numpy as np

from listing2vec.evaluation.candidate import Candidate
from listing2vec.evaluation.fitting import Fitter
from listing2vec.evaluation.holdout import Cases, HeldOut
from listing2vec.evaluation.metrics import Answers
from listing2vec.evaluation.pools import Pools
from listing2vec.retrieval.blend import UNTUNED, Blend
from listing2vec.retrieval.score import REPEAT_TERMS, weighted
from listing2vec.retrieval.signals import LINK_TERMS, LISTING_TERMS

_SMOOTHINGS = (0.0, 0.5, 1.5)
_DECAYS = (0.3, 0.5, 0.7, 0.85)
_FEWEST_CASES = 200
_LARGEST_WHOLE_CATALOGUE = 100_000
"""Past this many listings, each case is ranked within its market, which costs far less."""
_COUNTS_FIRST = {"link": {"share": 1e3}, "repeat": {"seen": 1e3, "recency": 1e3}}


def choose_blend(candidate: Candidate, held: HeldOut, k: int, most: int) -> Blend:
    """The best, by NDCG, of a fitted blend, a fixed one, and one that puts co-visits first."""
    similar, history, revisit = (
        held.cases(task, most).in_rows(candidate.rows) for task in ("similar", "history", "revisit")
    )
    if len(similar) < _FEWEST_CASES:
        return UNTUNED
    same_market = len(candidate.listings) > _LARGEST_WHOLE_CATALOGUE

    def best(blends: Sequence[Blend]) -> Blend:
        answers = (
            Answers.to(similar, candidate.retriever(blend), k, same_market) for blend in blends
        )
        return blends[int(np.argmax([answer.ndcg.sum() for answer in answers]))]

    smoothing = best([Blend(smoothing=smoothing) for smoothing in _SMOOTHINGS]).smoothing
    fixed = UNTUNED.model_copy(update={"smoothing": smoothing})
    fitted = _fitted(candidate, fixed, same_market, similar, history, revisit)
    return best([fitted, fixed, fitted.model_copy(update=_COUNTS_FIRST)])


def _fitted(
    candidate: Candidate,
    start: Blend,
    same_market: bool,
    similar: Cases,
    history: Cases,
    revisit: Cases,
) -> Blend:
    """Weights from single clicks, then the decay from histories, then the bonus for revisits."""
    pools = [
        Pools.of(candidate, cases, start, same_market, exclude_seen=cases is not revisit)
        for cases in (similar, history, revisit)
    ]
    if min(len(pool.cases) for pool in pools) < _FEWEST_CASES:
        return start
    singles, histories, revisits = pools

    terms = singles.terms(start.smoothing, start.decay)
    ranking = {name: terms[name] for name in ("cosine", *LISTING_TERMS, *LINK_TERMS)}
    weights = Fitter(singles, ranking).by_rank().weights

    def loss_at(decay: float) -> float:
        scores = weighted(histories.terms(start.smoothing, decay), weights, histories.rows.shape)
        return Fitter(histories, {"scale": scores}).by_rank().loss

    decay = min(_DECAYS, key=loss_at)
    terms = revisits.terms(start.smoothing, decay)
    given = weighted(terms, weights, revisits.rows.shape)
    weights |= Fitter(revisits, {n: terms[n] for n in REPEAT_TERMS}, given).by_rank().weights
    return Blend(
        smoothing=start.smoothing,
        decay=decay,
        listing=_per_cosine(weights, LISTING_TERMS),
        link=_per_cosine(weights, LINK_TERMS),
        repeat=_per_cosine(weights, REPEAT_TERMS),
    )


def _per_cosine(weights: Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    return {name: round(weights[name] / weights["cosine"], 4) for name in names}
