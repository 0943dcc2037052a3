"""Fitting the content model by ridge regression."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack, vstack

from listing2vec.content.encoders import ENCODERS, Encoder
from listing2vec.content.model import PLACE, ContentModel, chunks_of, encode, values_of
from listing2vec.content.pairs import FeaturePairs
from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.attributes import Kind
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.native import fitting as native

_PENALTY = 3.0
"""A feature must be on a few listings before its weight leaves zero."""
_MOST_LISTINGS = 100_000
"""The regression and the vocabularies use a sample of this size, which bounds their cost."""
_STEPS = 12
"""The steps of conjugate gradients. Twice as many predict held-out vectors no better."""


def fit_content(
    table: pa.Table, kinds: Mapping[str, Kind], rows: Ints, targets: list[Floats], weights: Floats
) -> ContentModel | None:
    """Fit a model that predicts `targets`, side by side, from the attributes in `table`.

    It learns from `rows`, each with its weight. Returns None if no listing has an attribute.
    """
    sample = table.take(_sample(np.arange(len(table))))
    used = _informative(sample, kinds)
    if not used:
        return None
    encoders = {name: ENCODERS[kind].fit(values_of(sample, name)) for name, kind in used.items()}
    chosen = _sample(np.arange(len(rows)))
    rows, weights = rows[chosen], weights[chosen].astype(np.float32)
    wanted = np.hstack([target[rows] for target in targets])
    intercept = (weights / weights.sum()) @ wanted
    columns, values = _features(table.take(rows), encoders)
    pairs = FeaturePairs.fit(columns, values)
    singles = _sparse(columns, values, sum(encoder.width for encoder in encoders.values()))
    features = csr_array(hstack([singles, _sparse(*pairs.encode(columns, values), pairs.width)]))
    solved = _ridge(features, wanted - intercept, weights)
    return ContentModel(used, encoders, np.vstack([solved, intercept]), pairs)


def feature_matrix(table: pa.Table, encoders: Mapping[str, Encoder]) -> csr_array:
    """Return the listings' features without their pairs, with a row for each listing."""
    width = sum(encoder.width for encoder in encoders.values())
    parts = [_sparse(*_features(chunk, encoders), width) for chunk in chunks_of(table)]
    return csr_array(vstack(parts))


def _features(table: pa.Table, encoders: Mapping[str, Encoder]) -> tuple[Ints, Floats]:
    parts = [encode(chunk, encoders) for chunk in chunks_of(table)]
    return np.vstack([part.columns for part in parts]), np.vstack([part.values for part in parts])


def _sparse(columns: Ints, values: Floats, width: int) -> csr_array:
    rows, positions = values.nonzero()
    cells = (rows, columns[rows, positions])
    return csr_array((values[rows, positions], cells), (len(values), width))


def _informative(table: pa.Table, kinds: Mapping[str, Kind]) -> dict[str, str]:
    """Return the kind of each attribute that some listing has. The coordinates count as one."""
    coordinates = {c.LATITUDE, c.LONGITUDE}
    used: dict[str, str] = {
        name: kind
        for name, kind in kinds.items()
        if kind in ENCODERS and name in table.column_names and table[name].null_count < len(table)
    }
    if coordinates <= used.keys() and any(values_of(table, PLACE)):
        used[PLACE] = "place"
    return {name: kind for name, kind in used.items() if name not in coordinates}


def _sample(rows: Ints) -> Ints:
    if len(rows) <= _MOST_LISTINGS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MOST_LISTINGS, replace=False))


def _ridge(features: csr_array, targets: Floats, weights: Floats) -> Floats:
    """Solve the normal equations by preconditioned conjugate gradients.

    A thread solves a block of the targets all at once. scikit-learn's `Ridge` takes them one by
    one, and was 2 to 19 times as slow on the public catalogues.
    """
    count, width = targets.shape[1], native.TARGETS
    diagonal = (features.power(2).T @ weights)[:, None] + _PENALTY
    sparse = features.indptr.astype(np.int64), features.indices.astype(np.int32), features.data
    weighted_targets = np.pad(targets * weights[:, None], [(0, 0), (0, -count % width)])

    def solve(first: int) -> Floats:
        residual = features.T @ weighted_targets[:, first : first + width]
        solution, direction = np.zeros_like(residual), residual / diagonal
        energy = (residual * direction).sum(axis=0)
        for _ in range(_STEPS):
            image = native.normal_product(*sparse, weights, direction) + _PENALTY * direction
            step = energy / np.maximum((direction * image).sum(axis=0), 1e-20)
            solution += step * direction
            residual -= step * image
            preconditioned = residual / diagonal
            earlier, energy = energy, (residual * preconditioned).sum(axis=0)
            direction = preconditioned + energy / np.maximum(earlier, 1e-20) * direction
        return np.asarray(solution, np.float32)

    return np.hstack(list(in_threads(solve, range(0, count, width), usable_cpus())))[:, :count]
