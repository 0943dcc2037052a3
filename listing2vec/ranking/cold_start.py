"""The vectors and statistics of listings that training never saw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from listing2vec.content.model import Attributes, ContentModel, Described
from listing2vec.core.arrays import Bools, Floats, Ints, unit
from listing2vec.ranking.features import ACTIVITY, STATS
from listing2vec.retrieval.blend import Blend
from listing2vec.retrieval.covisits import MEASURES
from listing2vec.retrieval.nearby import Nearby
from listing2vec.retrieval.score import weighted

CONTENT: Final = "content"
"""The `source` of a vector that the content model predicted."""
_INFERRED_AT_ONCE = 1 << 17

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ColdStart:
    """Describes new listings in the same way for a run, a refresh and `similar_to_new`."""

    nearby: Nearby
    content: ContentModel | None = None
    content_vectors: bool = False
    """Whether vectors come from the content model. If not, the paper's rule gives them."""

    def profiles(
        self, table: pa.Table, untrained: Ints, learned: Arrays, described: Described | None = None
    ) -> tuple[Arrays, list[str]]:
        """Return the profiles of the listings in `table`, and the untrained ones' vector sources.

        `learned` has the `vectors`, `stats` or `totals` that training gave, with a row for each
        listing. Its `untrained` rows are filled in place. `described` is the content model's
        description of `table`, if the caller has it already.
        """
        if self.content and not described:
            described = self.content.describe(table)
        sources: list[str] = []
        for start in range(0, len(untrained), _INFERRED_AT_ONCE):
            rows = untrained[start : start + _INFERRED_AT_ONCE]
            predicted = described.predicted[rows] if described else None
            inferred, some_sources = self._inferred(table.take(rows), len(rows), predicted)
            sources += some_sources
            for name, array in learned.items():
                array[rows] = inferred[name]
        return learned | _attribute_profiles(described), sources

    def profiles_of_one(self, attributes: Mapping[str, Any]) -> Arrays:
        """Return the profiles of a listing that is not in the version. Each array has one row."""
        described = self.content.describe_few(attributes) if self.content else None
        inferred, _ = self._inferred(attributes, 1, described.predicted if described else None)
        return inferred | _attribute_profiles(described)

    def _inferred(
        self, listings: Attributes, count: int, predicted: Floats | None
    ) -> tuple[Arrays, list[str]]:
        """Return what stands in for the results of training, and the source of each vector."""
        stats = np.zeros((count, len(STATS)), np.float32)
        stats[:, STATS.index("untrained")] = 1
        if predicted is not None:
            stats[:, : len(ACTIVITY)] = np.maximum(predicted[:, -len(ACTIVITY) :], 0)
        if predicted is not None and self.content_vectors:
            vectors, sources = unit(predicted_vectors(predicted)), [CONTENT] * count
        else:
            vectors, sources = self.nearby.infer(listings)
        totals = np.zeros((count, len(MEASURES)), np.float32)
        return {"vectors": vectors, "stats": stats, "totals": totals}, sources


def predicted_vectors(predicted: Floats) -> Floats:
    """Return the vectors among the content model's predictions.

    The surer the model is of a vector, the longer it is, up to about one.
    """
    return predicted[:, : -len(ACTIVITY)]


def prior_of(stats: Floats, dormant: Bools, blend: Blend) -> Floats:
    """Return each listing's own part of the simple score, which does not depend on the query."""
    features = dict(zip(STATS, stats.T, strict=True)) | {"dormant": dormant.astype(np.float32)}
    return weighted(features, blend.listing, len(stats))


def _attribute_profiles(described: Described | None) -> Arrays:
    profiles = described.profiles if described else {}
    return {f"attribute {name}": profile for name, profile in profiles.items()}
