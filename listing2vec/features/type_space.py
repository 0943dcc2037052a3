"""A version's type embeddings: how guests and listings get a type, and each type's vector."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from listing2vec.core.arrays import Floats, Ints, mapped
from listing2vec.core.record import Record
from listing2vec.features.buckets import Attribute, TypeTree
from listing2vec.features.histories import Pairs
from listing2vec.logs.batches import located
from listing2vec.logs.numbers import to_numbers
from listing2vec.logs.texts import Column

BOOKINGS = "bookings"
MEAN = "mean_"
_SCHEME_FILE = "types.json"


class Scheme(Record):
    """The attributes of each side, in order from the one that is dropped last."""

    listing: list[Attribute]
    user: list[Attribute]
    decimal: str | None = None

    @property
    def averaged(self) -> list[str]:
        """The listing columns whose means over past bookings describe a guest."""
        return [a.name.removeprefix(MEAN) for a in self.user if a.name.startswith(MEAN)]

    @property
    def profile(self) -> list[Attribute]:
        """The attributes that come from the users file."""
        return [a for a in self.user if not from_bookings(a.name)]

    def user_buckets(self, past: Mapping[str, Floats], profiles: pa.Table, size: int) -> list[Ints]:
        columns = {name: pa.array(values) for name, values in past.items()}
        for attribute in self.profile:
            given = attribute.name in profiles.column_names
            column = profiles[attribute.name] if given else pa.nulls(size, pa.string())
            columns[attribute.name] = self.parsed(attribute, column)
        return [attribute.buckets(columns[attribute.name]) for attribute in self.user]

    def parsed(self, attribute: Attribute, column: Column) -> Column:
        with located(f"Column {attribute.name}"):
            return column if attribute.edges is None else to_numbers(column, self.decimal)

    def past(self, pairs: Pairs, booked: Ints, measures: Floats, size: int) -> dict[str, Floats]:
        """What their earlier bookings say of guests at `size` moments. NaN for a new guest.

        `booked` has the row in `measures` of each pair's listing, or -1.
        """
        counts = np.bincount(pairs.moments, minlength=size)
        past = {BOOKINGS: np.where(counts, counts, np.nan)}
        for name, values in zip(self.averaged, measures[booked].T, strict=True):
            known = (booked >= 0) & ~np.isnan(values)
            sums = np.bincount(pairs.moments[known], values[known], size)
            counts = np.bincount(pairs.moments[known], minlength=size)
            past[MEAN + name] = sums / np.where(counts, counts, np.nan)
        return past


def from_bookings(name: str) -> bool:
    return name == BOOKINGS or name.startswith(MEAN)


@dataclass(frozen=True)
class TypeSpace:
    scheme: Scheme
    user_tree: TypeTree
    listing_tree: TypeTree
    user_vectors: Floats
    listing_vectors: Floats
    """Unit vectors of one space, a row for each type of the tree."""
    listing_types: Ints
    """The type of each of the version's listings."""
    measures: Floats
    """A row for each of the version's listings, with the columns `scheme.averaged`."""

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """None for a version without type embeddings."""
        if not (folder / _SCHEME_FILE).exists():
            return None
        return cls(
            scheme=Scheme.model_validate_json((folder / _SCHEME_FILE).read_bytes()),
            user_tree=TypeTree(mapped(folder / "types_user_tree.npy")),
            listing_tree=TypeTree(mapped(folder / "types_listing_tree.npy")),
            user_vectors=mapped(folder / "types_user_vectors.npy"),
            listing_vectors=mapped(folder / "types_listing_vectors.npy"),
            listing_types=mapped(folder / "types_of_listings.npy"),
            measures=mapped(folder / "types_measures.npy"),
        )

    def save(self, folder: Path) -> None:
        (folder / _SCHEME_FILE).write_text(self.scheme.model_dump_json(), encoding="utf-8")
        np.save(folder / "types_user_tree.npy", self.user_tree.keys)
        np.save(folder / "types_listing_tree.npy", self.listing_tree.keys)
        np.save(folder / "types_user_vectors.npy", self.user_vectors)
        np.save(folder / "types_listing_vectors.npy", self.listing_vectors)
        np.save(folder / "types_of_listings.npy", self.listing_types)
        np.save(folder / "types_measures.npy", self.measures)
