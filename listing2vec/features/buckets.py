"""Attributes into buckets, and buckets into types that back off to coarser ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core.arrays import Bools, Floats, Ints, unit
from listing2vec.core.record import Record
from listing2vec.logs.numbers import to_booleans
from listing2vec.logs.texts import Column, to_labels
from listing2vec.native import histories as native

MISSING = 0
NO_TYPE = -1
_BUCKET_BITS = native.BUCKET_BITS
_OF_NO_TYPE = (1 << _BUCKET_BITS) - 1
"""A bucket that no type has."""


class TypeAttribute(Record):
    """A number that is cut at `edges`, or else a label that is taken as it is."""

    name: str
    edges: list[float] | None = None
    labels: list[str] = []
    """All other labels share one bucket."""

    def bucket_name(self, bucket: int) -> str:
        """A name that does not change as labels come and go, or as quantiles move."""
        is_label = self.edges is None and MISSING < bucket <= len(self.labels)
        if is_label:
            return f"{self.name}={self.labels[bucket - 1]!r}"
        is_other_label = self.edges is None and bucket != MISSING
        return f"{self.name}={'other' if is_other_label else bucket}"

    def buckets(self, values: Column) -> Ints:
        if self.edges is not None:
            return self.number_buckets(np.asarray(values.cast(pa.float64())))
        labels = spelled_alike(values)
        known = pc.index_in(labels, pa.array(self.labels, pa.string())).fill_null(len(self.labels))
        return np.where(labels.is_null(), MISSING, 1 + np.asarray(known))

    def number_buckets(self, numbers: Floats) -> Ints:
        """Return the bucket of each number. NaN stands for a missing one."""
        buckets = 1 + np.array(self.edges).searchsorted(numbers, "right")
        return np.where(np.isnan(numbers), MISSING, buckets)


def spelled_alike(values: Column) -> pa.Array:
    """Labels in lower case, with `t`, `Yes`, `1` and `True` as one."""
    distinct = to_labels(values).dictionary_encode()
    truths = to_booleans(distinct.dictionary).cast(pa.string())
    return pc.coalesce(truths, pc.utf8_lower(distinct.dictionary)).take(distinct.indices)


def described(buckets: Sequence[Ints]) -> Bools:
    """Which examples have any attribute at all."""
    return np.logical_or.reduce([column != MISSING for column in buckets])


@dataclass(frozen=True)
class TypeTree:
    """Types, each one attribute finer than its parent. Type 0 is the root, which fits anything.

    Type `n + 1` has the key `keys[n]`: its parent's number beside its own bucket.
    """

    keys: Ints

    @classmethod
    def grow(cls, buckets: Sequence[Ints], min_count: int) -> Self:
        """The types that `min_count` examples have. `buckets` has an array for each attribute."""
        keys = np.empty(0, np.int64)
        examples = np.arange(len(buckets[0]))
        types = np.zeros(len(examples), np.int64)
        for column in buckets:
            wanted = (types << _BUCKET_BITS) + column[examples]
            found, place, counts = np.unique(wanted, return_inverse=True, return_counts=True)
            common = counts >= min_count
            examples, place = examples[common[place]], place[common[place]]
            types = len(keys) + np.cumsum(common)[place]
            keys = np.concatenate([keys, found[common]])
        return cls(keys)

    def __len__(self) -> int:
        return len(self.keys) + 1

    def finest(self, buckets: Sequence[Ints]) -> Ints:
        """The finest type that fits each example."""
        return native.finest_types(self.keys, buckets)

    def classify(self, buckets: Sequence[Ints]) -> Ints:
        """As `finest`, but an example without any attribute has `NO_TYPE`."""
        return np.where(described(buckets), self.finest(buckets), NO_TYPE)

    def buckets_of(self, types: Ints, attributes: int) -> Ints:
        """A row of buckets for each type, which `classify` turns back into that type."""
        paths = np.full((len(self) + 1, attributes), _OF_NO_TYPE)
        paths[NO_TYPE], depths = MISSING, [0]
        for child, key in enumerate(self.keys.tolist(), 1):
            parent, bucket = divmod(key, 1 << _BUCKET_BITS)
            paths[child] = paths[parent]
            paths[child, depths[parent]] = bucket
            depths.append(depths[parent] + 1)
        return paths[types]

    def names(self, root: str, attributes: Sequence[TypeAttribute]) -> list[str]:
        """Each type as the path of buckets that leads to it, which outlasts its number."""
        names, depths = [root], [0]
        for key in self.keys.tolist():
            parent, bucket = divmod(key, 1 << _BUCKET_BITS)
            names.append(f"{names[parent]}/{attributes[depths[parent]].bucket_name(bucket)}")
            depths.append(depths[parent] + 1)
        return names

    def pooled(self, vectors: Floats, counts: Ints) -> Floats:
        """For each type, the mean of its own vector and its finer types', weighted by counts."""
        sums = vectors * counts[:, None]
        for child in range(len(self.keys), 0, -1):
            sums[self.keys[child - 1] >> _BUCKET_BITS] += sums[child]
        return unit(sums)
