"""Fit the weights of the score: a softmax over each case's likeliest listings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from listing2vec.core.arrays import Floats, Ints
from listing2vec.evaluation.candidate import Candidate
from listing2vec.evaluation.holdout import Cases
from listing2vec.retrieval.blend import Blend
from listing2vec.retrieval.score import Clicks

_SIZE = 100
_RIDGE = 0.05


@dataclass(frozen=True)
class Pools:
    """For each case, the listings that some blend ranks best. Cases that it misses are left out."""

    candidate: Candidate
    cases: Cases
    rows: Ints
    """Ascending in each line, after any padding of -1."""

    @classmethod
    def of(cls, candidate: Candidate, cases: Cases, blend: Blend, exclude_seen: bool) -> Self:
        cases = cases.where((cases.histories.lengths > 0) & (cases.targets >= 0))
        found = candidate.retriever(blend).for_histories(
            cases.histories, _SIZE, False, exclude_seen
        )
        hit = (found.rows == cases.targets[:, None]).any(axis=1)
        return cls(candidate, cases.where(hit), np.sort(found.rows[hit]))

    def terms(self, smoothing: float, decay: float) -> dict[str, Floats]:
        """Each term of the score, for each pooled listing."""
        signals, vectors = self.candidate.signals, self.candidate.vectors(smoothing)
        clicks = Clicks.weigh(self.cases.histories, decay)
        centres, clicked = clicks.centres(vectors), clicks.histories.values
        terms = {"cosine": np.column_stack([np.vecdot(centres, vectors[r]) for r in self.rows.T])}
        terms |= {name: values[self.rows] for name, values in signals.listing_terms().items()}

        click, entries = clicks.links(signals.covisits.others)
        cells = self._cells(clicks.owners[click], signals.covisits.others.values[entries])
        click, entries, cells = click[cells >= 0], entries[cells >= 0], cells[cells >= 0]
        for name, values in signals.link_terms(clicked[click], entries).items():
            terms[name] = self._summed(cells, values * clicks.weights[click])

        cells = self._cells(clicks.owners, clicked)
        return terms | {name: self._summed(cells, v) for name, v in clicks.repeat_terms().items()}

    def _cells(self, lines: Ints, rows: Ints) -> Ints:
        """The place of each (line, row) in the flattened pools, or -1."""
        keys = ((np.arange(len(self.rows))[:, None] << 32) + self.rows).ravel()
        wanted = (lines << 32) + rows
        cells = keys.searchsorted(wanted)
        return np.where(keys.take(cells, mode="clip") == wanted, cells, -1)

    def _summed(self, cells: Ints, values: Floats) -> Floats:
        sums = np.bincount(cells + 1, values, self.rows.size + 1)[1:]
        return sums.reshape(self.rows.shape).astype(np.float32)


@dataclass(frozen=True)
class Fit:
    weights: dict[str, float]
    loss: float


def fit_softmax(
    pools: Pools,
    terms: Mapping[str, Floats],
    floors: Mapping[str, float],
    given: Floats | float = 0,
) -> Fit:
    """Weights of `terms`, none under its floor, that added to `given` best predict the targets."""
    features = np.stack(list(terms.values())).reshape(len(terms), -1)
    means, spreads = features.mean(axis=1), features.std(axis=1) + 1e-3
    features = (features - means[:, None]) / spreads[:, None]
    base = np.where(pools.rows < 0, -np.inf, given)
    targets = pools.rows == pools.cases.targets[:, None]

    def loss_and_slope(scaled: Floats) -> tuple[float, Floats]:
        scores = base + (scaled.astype(np.float32) @ features).reshape(base.shape)
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(scores, dtype=np.float32)
        totals = chances.sum(axis=1, keepdims=True)
        weights = scaled / spreads
        loss = (
            np.log(totals, dtype=float).sum() - scores[targets].sum() + _RIDGE * weights @ weights
        )
        slope = features @ (chances / totals - targets).ravel() + 2 * _RIDGE * weights / spreads
        return loss / len(base), slope / len(base)

    bounds = [
        (floors.get(n, -np.inf) * spread, None) for n, spread in zip(terms, spreads, strict=True)
    ]
    best = minimize(
        loss_and_slope, np.zeros(len(terms)), jac=True, bounds=bounds, options={"ftol": 1e-7}
    )
    return Fit(dict(zip(terms, (best.x / spreads).tolist(), strict=True)), best.fun)
