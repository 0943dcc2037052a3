"""Fitting a network to the listings that were really clicked next."""

from dataclasses import dataclass

import numpy as np

from listing2vec.core.arrays import Bools, Floats, Ints
from listing2vec.native import fitting as native
from listing2vec.ranking.network import Network

_CASES_A_STEP = 48
FEWEST_STEPS = 500
"""A small log gets more passes, since the weights would otherwise hardly move."""
_LEARNING_RATE = 0.02
_WEIGHT_DECAY = 20.0
"""The hidden layer's decay is divided by the number of cases, so few give a more linear score."""
_LEAST_DEVIATION = 0.05
"""A feature that hardly varies among the cases must not be scaled up without bound."""


@dataclass(frozen=True)
class Examples:
    """Cases whose next click is among their candidates."""

    terms: list[str]
    """The names of the features."""
    values: Floats
    """Shaped (cases, candidates, features + 1), with ones last. Fitting overwrites it."""
    targets: Ints
    """The position of the next click among the candidates."""
    scopes: Bools
    """Shaped (cases, scopes, candidates). It marks the candidates that each kind of query may
    return, such as those of the same market. A scope that lacks the next click is empty."""


def fit_network(
    examples: Examples, l2: float = 0, passes: int = 5, fewest_steps: int = FEWEST_STEPS
) -> Network:
    """Minimise the softmax loss over each scope's candidates, by AdamW.

    `l2` also penalises the squares of all weights, which is needed with a few hundred cases.
    `passes` is the number of times that each case is used, unless that gives too few steps.
    """
    values, cases = np.ascontiguousarray(examples.values, np.float32), len(examples.targets)
    scopes = np.ascontiguousarray(examples.scopes)
    sample = values[:: 1 + cases // 2000][scopes[:: 1 + cases // 2000].any(axis=1)]
    means, deviations = sample.mean(axis=0, dtype=float), sample.std(axis=0, dtype=float)
    constant, deviations = deviations == 0, np.maximum(deviations, _LEAST_DEVIATION)
    means[-1], deviations[-1], constant[-1] = 0, 1, False
    values -= means.astype(np.float32)
    values /= deviations.astype(np.float32)

    random = np.random.default_rng(0)
    weights = random.normal(0, len(means) ** -0.5, (len(means), 1 + native.HIDDEN_UNITS))
    weights[:, 0] = weights[constant] = 0
    outputs = np.append(1, random.normal(0, 0.05, native.HIDDEN_UNITS))
    weights, outputs = weights.astype(np.float32), outputs.astype(np.float32)
    steps = max(fewest_steps, passes * cases // _CASES_A_STEP)
    shuffles = 1 + steps * _CASES_A_STEP // cases
    order = np.concatenate([random.permutation(cases) for _ in range(shuffles)])
    optimisers = _Adam(weights), _Adam(outputs)
    for step in range(steps):
        batch = order[step * _CASES_A_STEP : (step + 1) * _CASES_A_STEP]
        rate = _LEARNING_RATE * (1 - step / steps)
        gradients = native.network_gradients(
            values, scopes, examples.targets[batch], batch, weights, outputs
        )
        if l2:
            gradients[0][:] += l2 * weights
            gradients[1][1:] += l2 * outputs[1:]
        for optimiser, gradient in zip(optimisers, gradients, strict=True):
            optimiser.step(gradient, rate)
        shrink = 1 - rate * min(1, _WEIGHT_DECAY * _CASES_A_STEP / cases)
        weights[:, 1:] *= shrink
        outputs[1:] *= shrink

    # Fold the standardisation into the weights, so that serving need not repeat it.
    folded = weights / deviations[:, None] * ~constant[:, None]
    folded[-1] -= means @ folded
    return Network(terms=examples.terms, weights=folded.T.tolist(), outputs=outputs[1:].tolist())


class _Adam:
    """The Adam optimiser, which updates one array in place."""

    def __init__(self, values: Floats) -> None:
        self._values, self._steps = values, 0
        self._mean, self._square = np.zeros_like(values), np.zeros_like(values)

    def step(self, gradient: Floats, rate: float) -> None:
        self._steps += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient**2 - self._square)
        mean, square = self._mean / (1 - 0.9**self._steps), self._square / (1 - 0.99**self._steps)
        self._values -= rate * mean / (np.sqrt(square) + 1e-6)
