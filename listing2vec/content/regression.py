"""Fitting the content model by ridge regression."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, vstack

from listing2vec.content.encoders import ENCODERS, Encoder
from listing2vec.content.model import PLACE, ContentModel, encoded_chunks, side_by_side, values_of
from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints
from listing2vec.core.attributes import Kind

_PENALTY = 3.0
"""A feature must be on a few listings before its weight leaves zero."""
_MOST_LISTINGS = 100_000
"""The regression and the vocabularies use a sample of this size, which bounds their cost."""
_STEPS = 25
"""Of conjugate gradients. More change no measured hit rate."""


def fit_content(
    table: pa.Table, kinds: Mapping[str, Kind], rows: Ints, targets: list[Floats], weights: Floats
) -> ContentModel | None:
    """Predict `targets`, side by side, from the attributes of `table`.

    It is fitted on `rows`, each with its weight. None where no listing has an attribute.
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
    features = feature_matrix(table.take(rows), encoders)
    solved = _ridge(features, wanted - intercept, weights)
    return ContentModel(used, encoders, np.vstack([solved, intercept]))


def feature_matrix(table: pa.Table, encoders: Mapping[str, Encoder]) -> csr_array:
    width, parts = sum(encoder.width for encoder in encoders.values()), []
    for encoded in encoded_chunks(table, encoders):
        columns, values = side_by_side(encoded, encoders)
        lines, places = values.nonzero()
        cells = (lines, columns[lines, places])
        parts.append(csr_array((values[lines, places], cells), (len(values), width)))
    return csr_array(vstack(parts))


def _informative(table: pa.Table, kinds: Mapping[str, Kind]) -> dict[str, str]:
    """The attributes with an encoder that some listing has, with the two coordinates as one."""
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
    """Solve the normal equations for all targets at once, by preconditioned conjugate gradients."""
    weighted = csr_array(features.T.multiply(weights))
    diagonal = np.asarray(weighted.multiply(features.T).sum(axis=1))[:, None] + _PENALTY
    residual = weighted @ targets
    solution, direction = np.zeros_like(residual), residual / diagonal
    energy = (residual * direction).sum(axis=0)
    for _ in range(_STEPS):
        image = weighted @ (features @ direction) + _PENALTY * direction
        step = energy / np.maximum((direction * image).sum(axis=0), 1e-20)
        solution += step * direction
        residual -= step * image
        preconditioned = residual / diagonal
        earlier, energy = energy, (residual * preconditioned).sum(axis=0)
        direction = preconditioned + energy / np.maximum(earlier, 1e-20) * direction
    return np.asarray(solution, np.float32)
