"""Fit the weights of a linear score to the listings that were really clicked next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from listing2vec.core.arrays import Floats
from listing2vec.evaluation.pools import Pools

_LEAST_COSINE = 0.5
"""Keeps the vectors in the score, so that they order the listings that counts say nothing of."""
_RIDGE = 0.05
_TETHER = 2.0
_SOFTNESS = 0.3

Loss = Callable[[Floats], tuple[float, Floats]]
"""From each pooled listing's lead over its case's target: the summed loss, and its slopes."""


@dataclass(frozen=True)
class Fit:
    weights: dict[str, float]
    loss: float


class Fitter:
    """Weights of `terms`, to be added to the `given` scores."""

    def __init__(
        self, pools: Pools, terms: Mapping[str, Floats], given: Floats | None = None
    ) -> None:
        targets = pools.rows == pools.cases.targets[:, None]
        leads = np.stack([(term - term[targets][:, None]).ravel() for term in terms.values()])
        self._names = list(terms)
        self._spreads = leads.std(axis=1) + 1e-3
        self._leads = leads / self._spreads[:, None]
        self._given = np.where(pools.rows < 0, -np.inf, 0).astype(np.float32)
        if given is not None:
            self._given += given - given[targets][:, None]

    def by_likelihood(self) -> Fit:
        """A softmax over each pool. It is convex, so it finds the one best answer."""
        return self._minimise(_softmax, np.zeros(len(self._names)), _RIDGE / self._spreads**2)

    def by_rank(self) -> Fit:
        """The likeliest weights, moved a little towards a smoothed NDCG, which favours the top."""
        start = np.array(list(self.by_likelihood().weights.values())) * self._spreads
        return self._minimise(_soft_ndcg, start, np.full(len(start), _TETHER))

    def _minimise(self, loss: Loss, start: Floats, pull: Floats) -> Fit:
        cases = len(self._given)

        def objective(weights: Floats) -> tuple[float, Floats]:
            leads = (weights.astype(np.float32) @ self._leads).reshape(self._given.shape)
            value, slopes = loss(leads + self._given)
            moved = weights - start
            slope = self._leads @ slopes.ravel() + 2 * pull * moved
            return (value + float(pull @ moved**2)) / cases, slope / cases

        bounds = [
            (_LEAST_COSINE * spread if name == "cosine" else None, None)
            for name, spread in zip(self._names, self._spreads, strict=True)
        ]
        options = {"ftol": 1e-7, "maxiter": 60}
        best = minimize(objective, start, jac=True, bounds=bounds, options=options)
        return Fit(dict(zip(self._names, (best.x / self._spreads).tolist(), strict=True)), best.fun)


def _softmax(leads: Floats) -> tuple[float, Floats]:
    highest = leads.max(axis=1, keepdims=True)
    chances = np.exp(leads - highest)
    totals = chances.sum(axis=1, keepdims=True)
    return float((highest + np.log(totals)).sum(dtype=float)), chances / totals


def _soft_ndcg(leads: Floats) -> tuple[float, Floats]:
    ahead = expit(leads / _SOFTNESS)
    ranks = 0.5 + ahead.sum(axis=1, keepdims=True)
    gains = 1 / np.log2(1 + ranks)
    steepness = gains**2 / ((1 + ranks) * np.float32(np.log(2) * _SOFTNESS))
    return -float(gains.sum(dtype=float)), ahead * (1 - ahead) * steepness
