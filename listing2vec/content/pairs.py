"""Pairs of features, from which the content model learns what they mean together.

A regression on single features gives a brand or a price the same effect in every market. With
pairs it can place a listing beside those of its own market that share its brand or its price, and
so a copy of a listing lands near the original.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints
from listing2vec.native import content as native

_FEATURES_PAIRED = 10
"""Only a listing's strongest features are paired, which bounds the cost of describing it."""
_MOST_PAIRS = 30_000
_OTHER_PAIRS = np.iinfo(np.int64).max


@dataclass(frozen=True)
class FeaturePairs:
    """The commonest pairs of features among the listings that the model was fitted on."""

    keys: NDArray[np.int64]
    """The pairs in ascending order. The last entry stands for all others, which have no effect."""

    @classmethod
    def fit(cls, columns: Ints, values: Floats) -> Self:
        """Choose the pairs from features that have a row for each listing."""
        keys, products = native.strongest_pairs(columns, values, _FEATURES_PAIRED, None)
        keys, counts = np.unique(keys[products != 0], return_counts=True)
        common = np.sort((-counts).argsort(kind="stable")[:_MOST_PAIRS])
        return cls(np.append(keys[common], _OTHER_PAIRS))

    @property
    def width(self) -> int:
        return len(self.keys)

    def encode(self, columns: Ints, values: Floats) -> tuple[Ints, Floats]:
        """Return the columns and values of each listing's pairs, given those of its features.

        All of a listing's pairs together count as much as one attribute does.
        """
        return native.strongest_pairs(columns, values, _FEATURES_PAIRED, self.keys)
