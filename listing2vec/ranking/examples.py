"""Fitting a model's ranker to held-out cases, on the candidates and features that it serves."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.cases import Cases
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.ranking.exposure import Exposure
from listing2vec.ranking.features import FeatureValues, group_of
from listing2vec.ranking.fitting import Examples, fit_network
from listing2vec.ranking.network import Network, Ranker, stacked
from listing2vec.ranking.reranker import (
    SCORED_AT_ONCE,
    FeatureSource,
    Reranker,
    blocks,
    latest_clicks,
)

_FEWEST_EXAMPLES = 300
"""With fewer examples a ranker cannot be told from the simple score, so none is fitted."""
_PASSES_FOR_LISTINGS = 10
"""The network for single listings gains about 0.2 points of HR@20 from the second five passes."""


def fit_reranker(
    source: FeatureSource,
    similar: Cases,
    histories: Cases,
    asked: Ints,
    without: Collection[str] = (),
) -> Reranker | None:
    """Fit both networks, or return None where there are too few cases.

    The result has ranked lists ready for the rows in the cases, and for the rows `asked`. For an
    ablation, the networks leave out the features or groups of features that `without` names.
    """
    similar, histories = similar.answerable(), histories.answerable()
    if min(len(similar), len(histories)) < _FEWEST_EXAMPLES:
        return None
    width, threads = source.candidates.width, usable_cpus()
    rows = np.unique(np.concatenate([similar.histories.flat, histories.histories.flat, asked]))
    parts = (rows[block] for block in source.batches(len(rows)))
    gathered = np.concatenate(list(in_threads(source.gather, parts, threads)))
    maker = _ExampleMaker(source.candidates.listings.markets, without)

    def of_listings(cases: Cases) -> tuple[Ints, FeatureValues]:
        candidates = gathered[rows.searchsorted(cases.histories.flat)]
        return candidates, source.for_pairs(cases.histories.flat, candidates)

    found = (gathered[rows.searchsorted(similar.histories.flat)] == similar.targets[:, None]).any(1)
    if found.sum() < _FEWEST_EXAMPLES:
        return None
    single = _fit_for_listings(maker.examples(similar.where(found), of_listings))
    reranker = Reranker(source, Ranker(candidates=width, single=single, history=single))
    reranker = replace(reranker, table=reranker.table_of(rows, threads, gathered))

    def of_histories(cases: Cases) -> tuple[Ints, FeatureValues]:
        clicks = latest_clicks(cases.histories)
        return source.for_histories(clicks, reranker.of_listings(clicks[clicks >= 0]))

    # Sorting by length keeps the padding of each block of histories small.
    examples = maker.examples(histories.where(histories.histories.lengths.argsort()), of_histories)
    if len(examples.targets) < _FEWEST_EXAMPLES:
        return None
    ranker = Ranker(candidates=width, single=single, history=fit_network(examples))
    return replace(reranker, ranker=ranker)


def _fit_for_listings(examples: Examples) -> Network:
    exposure = Exposure.of(examples)
    network = fit_network(examples, passes=_PASSES_FOR_LISTINGS)
    return exposure.with_bonus(network) if exposure else network


@dataclass(frozen=True)
class _ExampleMaker:
    """Turns cases into examples. It drops those whose next click is not among the candidates."""

    markets: Ints
    without: Collection[str]

    def examples(
        self, cases: Cases, describe: Callable[[Cases], tuple[Ints, FeatureValues]]
    ) -> Examples:
        def of_block(block: slice) -> Examples:
            some = cases.where(block)
            candidates, terms = describe(some)
            names = [t for t in terms if t not in self.without and group_of(t) not in self.without]
            found, targets = (candidates == some.targets[:, None]).nonzero()
            values = stacked(terms, names, candidates.shape)[:, found].transpose(1, 2, 0)
            scopes = self._scopes(some, candidates)[found]
            scopes &= scopes[np.arange(len(found)), :, targets][..., None]
            return Examples(names, values, targets, scopes)

        parts = list(in_threads(of_block, blocks(len(cases), SCORED_AT_ONCE), usable_cpus()))
        count, width, terms = sum(len(part.targets) for part in parts), *parts[0].values.shape[1:]
        values = np.concatenate(
            [p.values for p in parts], out=np.empty((count, width, terms), np.float32)
        )
        targets = np.concatenate([part.targets for part in parts])
        return Examples(parts[0].terms, values, targets, np.concatenate([p.scopes for p in parts]))

    def _scopes(self, cases: Cases, candidates: Ints) -> Bools:
        """Mark all candidates, the unseen ones, and the unseen ones in the last click's market."""
        real, clicks = candidates >= 0, latest_clicks(cases.histories)
        unseen = real & ~(candidates[:, None] == clicks[:, :, None]).any(axis=1)
        own = self.markets[clicks[:, :1]]
        in_market = unseen & ((self.markets[candidates] == own) | (own < 0))
        return np.stack([real, unseen, in_market], axis=1)
