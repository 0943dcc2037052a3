"""The compiled loops of fitting, against their definitions."""

import numpy as np
import pytest
from scipy.sparse import random_array
from scipy.special import logsumexp

from listing2vec.native import fitting


def mean_loss(values, scopes, targets, weights, outputs):
    units = values @ weights
    scores = units[..., 0] + np.maximum(units[..., 1:], 0) @ outputs[1:]
    losses = [
        logsumexp(scores[case][scope]) - scores[case, target]
        for case, target in enumerate(targets)
        for scope in scopes[case]
        if scope.any()
    ]
    return sum(losses) / len(targets)


@pytest.mark.parametrize(("candidates", "features"), [(2, 1), (7, 10)])
def test_the_network_s_gradients_are_the_slopes_of_its_loss(candidates, features):
    rng, units = np.random.default_rng(0), 1 + fitting.HIDDEN_UNITS
    values = rng.normal(size=(6, candidates, features))
    batch, targets = np.array([4, 0, 4, 5]), rng.integers(candidates, size=4)
    scopes = rng.random((6, 3, candidates)) < 0.7
    scopes[batch, :, targets] = True
    scopes[0, 1] = False
    weights, outputs = rng.normal(0, 0.3, (features, units)), rng.normal(0, 0.3, units)

    def slopes(array):
        found = np.zeros_like(array)
        for cell in np.ndindex(array.shape):
            for step in (1e-6, -1e-6):
                array[cell] += step
                loss = mean_loss(values[batch], scopes[batch], targets, weights, outputs)
                found[cell] += loss / (2 * step)
                array[cell] -= step
        return found

    by_weight, by_output = fitting.network_gradients(
        values, scopes, targets, batch, weights, outputs
    )
    assert by_weight == pytest.approx(slopes(weights), abs=1e-4)
    assert by_output == pytest.approx(slopes(outputs), abs=1e-4)


def test_the_normal_product_is_that_of_the_dense_matrices():
    rng = np.random.default_rng(0)
    features = random_array((50, 30), density=0.05, format="csr", rng=rng)
    weights, matrix = rng.random(50), rng.normal(size=(30, fitting.TARGETS))
    sparse, dense = (features.indptr, features.indices, features.data), features.toarray()
    expected = dense.T @ np.diag(weights) @ dense @ matrix
    assert fitting.normal_product(*sparse, weights, matrix) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(IndexError):
        fitting.normal_product(*sparse, weights, matrix[:5])
