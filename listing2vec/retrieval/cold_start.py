"""Describing listings that training never saw: their vectors, and what the ranker knows of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from listing2vec.content.model import ContentModel, Described, values_of
from listing2vec.core.arrays import Floats, unit
from listing2vec.ranking.terms import ACTIVITY, STATS
from listing2vec.retrieval.covisits import MEASURES
from listing2vec.retrieval.nearby import RULE_ATTRIBUTES, Nearby

CONTENT: Final = "content"
"""The `source` of a vector that the content model predicted."""

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ColdStart:
    """The content model predicts a vector, and after it the `ACTIVITY` of a listing."""

    nearby: Nearby
    content: ContentModel | None = None
    content_vectors: bool = False
    """Whether vectors come from the content model, or by the paper's rule."""

    def profiles(self, table: pa.Table, described: Described | None) -> tuple[Arrays, list[str]]:
        """The listings' profiles as if none was trained, and the source of their vectors."""
        if described and self.content_vectors:
            return _profiles(unit(predicted_vectors(described)), described), [CONTENT] * len(table)
        vectors, rules = self.nearby.infer({n: values_of(table, n) for n in RULE_ATTRIBUTES})
        return _profiles(vectors, described), rules

    def profiles_of_one(self, attributes: Mapping[str, Any]) -> Arrays:
        described = self.content.describe_one(attributes) if self.content else None
        if described and self.content_vectors:
            return _profiles(unit(predicted_vectors(described)), described)
        vectors, _ = self.nearby.infer({name: [attributes.get(name)] for name in RULE_ATTRIBUTES})
        return _profiles(vectors, described)


def content_profiles(described: Described | None) -> Arrays:
    """The profiles that depend on attributes alone, and so are the same for a trained listing."""
    profiles = described.profiles if described else {}
    return {f"attribute {name}": profile for name, profile in profiles.items()}


def predicted_vectors(described: Described) -> Floats:
    """The surer the content model is of a vector, the longer it is, up to about one."""
    return described.predicted[:, : -len(ACTIVITY)]


def _profiles(vectors: Floats, described: Described | None) -> Arrays:
    stats = np.zeros((len(vectors), len(STATS)), np.float32)
    stats[:, STATS.index("untrained")] = 1
    if described:
        stats[:, : len(ACTIVITY)] = np.maximum(described.predicted[:, -len(ACTIVITY) :], 0)
    totals = np.zeros((len(vectors), len(MEASURES)), np.float32)
    return content_profiles(described) | {"vectors": vectors, "stats": stats, "totals": totals}
