"""How each kind of attribute becomes numbers: one encoder for each kind.

An encoder gives two things for a listing. Its *features* are a sparse block of unit length, from
which a regression predicts the listing's vector. Its *profile* is a short array that is kept in
the version, from which `native/features.hpp` computes the ranker's features for a pair.
`native/content.cpp` does the arithmetic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Final, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from listing2vec.content.tokens import checksum, checksums, words
from listing2vec.core.arrays import Floats, Ints, find, unit
from listing2vec.native import content as native

Values = Sequence[Any]
"""One attribute of several listings, with None where it is unknown."""
Profile = NDArray[Any]

_MOST_TOKENS = 50_000
"""An attribute's vocabulary is its commonest tokens. Any other counts as occurring once."""
_TOKENS_READ = 256
"""Of a text or a list, only this many tokens are looked up."""
_TOKENS_KEPT = 32
"""Of a text or a list, the tokens with the largest weights."""
_BINS = 8
_QUANTILES = 256
_COMPONENTS = 64
"""A user's vector is cut down to this many principal components."""


class Encoded(NamedTuple):
    """A line for each listing. Features are padded with the value zero."""

    columns: Ints
    values: Floats
    profile: Profile


class Encoder(Protocol):
    """A dataclass of arrays, which are saved under the names of its fields."""

    profile_kind: ClassVar[str]
    """Tells the ranker how two profiles are compared."""

    @classmethod
    def fit(cls, values: Values) -> Self: ...

    @property
    def width(self) -> int:
        """How many features it has."""

    def encode(self, values: Values) -> Encoded: ...


@dataclass(frozen=True)
class LabelsEncoder:
    """TF-IDF over a listing's set of tokens."""

    profile_kind: ClassVar[str] = "tokens"
    hashes: NDArray[np.uint32]
    """The vocabulary, sorted. Its last entry stands for every token that it lacks."""
    idf: Floats
    longest: NDArray[np.int64]
    """How many tokens a listing keeps."""

    @staticmethod
    def tokens(value: Any) -> Sequence[str]:
        return [str(one) for one in value if one is not None]

    @classmethod
    def fit(cls, values: Values) -> Self:
        hashed = cls._hashed(values)
        hashes, counts = np.unique(np.fromiter(chain(*hashed), np.uint32), return_counts=True)
        common = np.sort((-counts).argsort(kind="stable")[:_MOST_TOKENS])
        common = common[counts[common] > 1]
        idf = 1 + np.log((1 + len(values)) / (1 + np.append(counts[common], 1)))
        longest = np.clip(max(map(len, hashed), default=0), 1, _TOKENS_KEPT)
        hashes = np.append(hashes[common], np.iinfo(np.uint32).max).astype(np.uint32)
        return cls(hashes, idf.astype(np.float32), np.asarray(longest))

    @property
    def width(self) -> int:
        return len(self.hashes)

    def encode(self, values: Values) -> Encoded:
        hashed = self._hashed(values)
        return Encoded(*native.encode_tokens(hashed, self.hashes, self.idf, int(self.longest)))

    def is_common(self, token: str) -> bool:
        """Whether over half of the listings have it, as they may have "the" in their titles."""
        column, known = find(self.hashes, np.array(checksums([token]), np.uint32))
        return bool(known[0] and self.idf[column[0]] < 1 + np.log(2))

    @classmethod
    def _hashed(cls, values: Values) -> list[list[int]]:
        """Return the hashes of each value's tokens. A repeated value is split only once."""
        keys = [tuple(value) if isinstance(value, list) else value for value in values]
        hashed: dict[Any, list[int]] = {None: []}
        for key in keys:
            if key not in hashed:
                hashed[key] = checksums(cls.tokens(key))[:_TOKENS_READ]
        return list(map(hashed.__getitem__, keys))


class TextEncoder(LabelsEncoder):
    tokens = staticmethod(words)  # type: ignore[assignment]


class LabelEncoder(LabelsEncoder):
    """One token, so a pair either shares it or does not. Sharing a rare one says more."""

    profile_kind = "label"

    @staticmethod
    def tokens(value: Any) -> Sequence[str]:
        return [str(value)]

    def encode(self, values: Values) -> Encoded:
        hashes = [0 if one is None else checksum(str(one)) for one in values]
        return Encoded(*native.encode_labels(hashes, self.hashes))


class PlaceEncoder(LabelsEncoder):
    """A latitude and longitude, whose tokens are cells of the map."""

    profile_kind = "place"

    def encode(self, values: Values) -> Encoded:
        return Encoded(*native.encode_places(values, self.hashes, self.idf, int(self.longest)))

    @classmethod
    def _hashed(cls, values: Values) -> list[list[int]]:
        return native.cell_hashes(values)


@dataclass(frozen=True)
class NumberEncoder:
    """A number counts by its rank in the catalogue, so its unit and its outliers do not matter."""

    profile_kind: ClassVar[str] = "number"
    knots: Floats
    ranks: Floats
    """From 0 to 1, at each knot."""

    @classmethod
    def fit(cls, values: Values) -> Self:
        quantiles = np.nanquantile(np.array(values, float), np.linspace(0, 1, _QUANTILES))
        knots, first, counts = np.unique(quantiles, return_index=True, return_counts=True)
        return cls(knots, (first + (counts - 1) / 2) / (_QUANTILES - 1))

    @property
    def width(self) -> int:
        return _BINS

    def encode(self, values: Values) -> Encoded:
        return Encoded(*native.encode_numbers(values, self.knots, self.ranks, _BINS))


@dataclass(frozen=True)
class VectorEncoder:
    """The user's own vectors, centred, since those of pretrained models all point one way."""

    profile_kind: ClassVar[str] = "vector"
    mean: Floats
    components: Floats

    @classmethod
    def fit(cls, values: Values) -> Self:
        known = [one for one in values if one is not None]
        sample = unit(np.array(known[:: 1 + len(known) // 20_000], np.float32))
        centred = sample - sample.mean(axis=0)
        _, axes = np.linalg.eigh(centred.T @ centred)
        return cls(sample.mean(axis=0), np.ascontiguousarray(axes[:, -_COMPONENTS:]))

    @property
    def width(self) -> int:
        return int(self.components.shape[1])

    def encode(self, values: Values) -> Encoded:
        projected = np.zeros((len(values), self.width), np.float32)
        # A vector of another length is from another model, and counts as unknown.
        known = [n for n, v in enumerate(values) if v is not None and len(v) == len(self.mean)]
        if known:
            vectors = unit(np.array([values[n] for n in known], np.float32))
            projected[known] = unit((vectors - self.mean) @ self.components)
        columns = np.arange(self.width)[None].repeat(len(projected), axis=0)
        return Encoded(columns, projected, projected)


ENCODERS: Final[Mapping[str, type[Encoder]]] = {
    "label": LabelEncoder,
    "flag": LabelEncoder,
    "labels": LabelsEncoder,
    "text": TextEncoder,
    "number": NumberEncoder,
    "vector": VectorEncoder,
    "place": PlaceEncoder,
}
"""By kind of attribute. `place` is the latitude and the longitude together."""
