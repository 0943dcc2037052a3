"""The content model, which predicts a listing's vector and activity from its attributes."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Final, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from listing2vec.content.encoders import ENCODERS, Encoded, Encoder, Profile, Values
from listing2vec.content.pairs import FeaturePairs
from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints, mapped
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.native import content as native

PLACE: Final = "latitude, longitude"
"""The name under which the two coordinates count as one attribute."""
_KINDS_FILE = "content.json"
_ENCODERS_FILE = "content_encoders.npz"
_PAIRS_FILE = "content_pairs.npy"
_WEIGHTS_FILE = "content_weights.npy"
_ROWS_AT_ONCE = 4096

Attributes: TypeAlias = pa.Table | Mapping[str, Any]
"""A table of listings, or the values of one listing by name, which are quicker to read."""


class Encoding(NamedTuple):
    """The encoders' output, with a row for each listing. Features are padded with zero values."""

    columns: Ints
    """The number of each feature, counted through all encoders in their order."""
    values: Floats
    profiles: dict[str, Profile]
    """What the ranker compares, by attribute."""


class Described(NamedTuple):
    """The content model's output, with a row for each listing."""

    predicted: Floats
    """The regression's targets, side by side."""
    profiles: dict[str, Profile]
    """What the ranker compares, by attribute."""


@dataclass(frozen=True)
class ContentModel:
    """A linear model of the encoded attributes, and of pairs of their features."""

    kinds: Mapping[str, str]
    encoders: Mapping[str, Encoder]
    weights: Floats
    """A row for each feature of each encoder, then for each pair, and last for the intercept."""
    pairs: FeaturePairs | None = None
    """None in a version that was fitted without pairs."""

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """Return a version's content model, or None if it has none."""
        if not (folder / _KINDS_FILE).exists():
            return None
        kinds, encoders = json.loads((folder / _KINDS_FILE).read_bytes()), {}
        with np.load(folder / _ENCODERS_FILE) as arrays:
            for n, (name, kind) in enumerate(kinds.items()):
                encoder: Any = ENCODERS[kind]
                encoders[name] = encoder(*(arrays[f"{n}_{f.name}"] for f in fields(encoder)))
        pairs_file = folder / _PAIRS_FILE
        pairs = FeaturePairs(mapped(pairs_file)) if pairs_file.exists() else None
        return cls(kinds, encoders, mapped(folder / _WEIGHTS_FILE), pairs)

    def save(self, folder: Path) -> None:
        arrays = {
            f"{n}_{field}": array
            for n, encoder in enumerate(self.encoders.values())
            for field, array in vars(encoder).items()
        }
        (folder / _KINDS_FILE).write_text(json.dumps(self.kinds), encoding="utf-8")
        np.savez(folder / _ENCODERS_FILE, **arrays)
        np.save(folder / _WEIGHTS_FILE, self.weights)
        if self.pairs:
            np.save(folder / _PAIRS_FILE, self.pairs.keys)

    def describe(self, table: pa.Table) -> Described:
        """Return the predictions and profiles of the listings in a table."""
        first = self.describe_few(table.slice(0, 1))

        def room_for(part: Profile) -> Profile:
            return np.empty((len(table), *part.shape[1:]), part.dtype)

        profiles = {name: room_for(part) for name, part in first.profiles.items()}
        whole = Described(room_for(first.predicted), profiles)

        def fill(start: int) -> None:
            part = self.describe_few(table.slice(start, _ROWS_AT_ONCE))
            rows = slice(start, start + _ROWS_AT_ONCE)
            whole.predicted[rows] = part.predicted
            for name, profile in part.profiles.items():
                profiles[name][rows] = profile

        starts = range(0, len(table), _ROWS_AT_ONCE)
        if len(starts) == 1:
            fill(0)
        else:
            list(in_threads(fill, starts, usable_cpus()))
        return whole

    def describe_few(self, listings: Attributes) -> Described:
        """Describe one listing, or a table that is small enough to encode all at once."""
        columns, values, profiles = encode(listings, self.encoders)
        predicted = native.linear(self.weights, columns, values, True)
        if self.pairs:
            weights = self.weights[-1 - self.pairs.width :]
            predicted += native.linear(weights, *self.pairs.encode(columns, values), False)
        return Described(predicted, profiles)


def encode(listings: Attributes, encoders: Mapping[str, Encoder]) -> Encoding:
    """Encode every attribute, and put the features side by side."""
    parts, widths, profiles = [], [], {}
    for name, encoder in encoders.items():
        parts.append(part := _encoded(listings, name, encoder))
        widths.append(encoder.width)
        profiles[name] = part.profile
    return Encoding(*native.side_by_side(parts, widths), profiles)


def _encoded(listings: Attributes, name: str, encoder: Encoder) -> Encoded:
    """Encode one attribute. Of a table's column, each distinct value is encoded only once."""
    is_column = isinstance(listings, pa.Table) and name in listings.column_names
    if not is_column or pa.types.is_nested(listings[name].type):
        return encoder.encode(values_of(listings, name))
    coded = listings[name].combine_chunks().dictionary_encode("encode")
    distinct = encoder.encode(values_of(pa.table({name: coded.dictionary}), name))
    return Encoded._make(part.take(np.asarray(coded.indices), axis=0) for part in distinct)


def chunks_of(table: pa.Table) -> Iterator[pa.Table]:
    """Cut a table into pieces whose encoding takes little memory."""
    return (table.slice(start, _ROWS_AT_ONCE) for start in range(0, len(table), _ROWS_AT_ONCE))


def values_of(listings: Attributes, name: str) -> Values:
    """Return an attribute's Python value for each listing, with None where it is unknown."""
    if name == PLACE:
        latitudes, longitudes = values_of(listings, c.LATITUDE), values_of(listings, c.LONGITUDE)
        places = zip(latitudes, longitudes, strict=True)
        return [None if None in place else place for place in places]
    if not isinstance(listings, pa.Table):
        return [listings.get(name)]
    if name not in listings.column_names:
        return [None] * len(listings)
    column = listings[name]
    if pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type):
        return list(column.to_numpy())  # Each vector stays an array, not a list of float objects.
    if column.null_count == 0 and not pa.types.is_list(column.type):
        return list(column.to_numpy().tolist())  # This is several times as fast as `to_pylist`.
    return list(column.to_pylist())
