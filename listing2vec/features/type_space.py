"""A version's type embeddings: how guests and listings get a type, and each type's vector."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from listing2vec.catalogue.derived import Derived
from listing2vec.catalogue.tables import rows_in
from listing2vec.core import columns as c
from listing2vec.core.arrays import Floats, Ints, Rows, mapped
from listing2vec.core.record import Record
from listing2vec.features.buckets import MISSING, NO_TYPE, TypeAttribute, TypeTree
from listing2vec.features.histories import Bookings, Moments
from listing2vec.features.listing_columns import ListingColumns
from listing2vec.logs.batches import located
from listing2vec.logs.numbers import to_numbers
from listing2vec.logs.texts import Column
from listing2vec.native import histories as native

BOOKINGS = "bookings"
MEAN = "mean_"
LISTING_OUTCOMES = ("reviews", "five_star_share", "acceptance_rate")
USER_OUTCOMES = ("full_profile", "photo")
"""Bookings move these columns, so a later value would tell a type what happened after a search."""
RAW_PREFIX = "types_raw_"
"""Of the files with the vectors as trained, which only the next training reads."""
_SCHEME_FILE = "types.json"
_TYPES_FILE = "types_of_listings.npy"
_MEASURES_FILE = "types_measures.npy"


class Scheme(Record):
    """The attributes of each side, in order from the one that is dropped last."""

    listing: list[TypeAttribute]
    user: list[TypeAttribute]
    decimal: str | None = None

    @property
    def averaged(self) -> list[str]:
        """The listing columns whose means over past bookings describe a guest."""
        return [a.name.removeprefix(MEAN) for a in self.user if a.name.startswith(MEAN)]

    @property
    def profile(self) -> list[TypeAttribute]:
        """The attributes that come from the users file."""
        return [a for a in self.user if not from_bookings(a.name)]

    def profile_buckets(self, profiles: pa.Table) -> dict[str, Ints]:
        """Return each guest's bucket for those attributes of the users file that the table has."""
        given = [attribute for attribute in self.profile if attribute.name in profiles.column_names]
        return {one.name: one.buckets(self.parsed(one, profiles[one.name])) for one in given}

    def user_buckets(
        self, past: Mapping[str, Floats], profile: Mapping[str, Ints], size: int
    ) -> list[Ints]:
        """Return the bucket of each of `size` guests, as an array for each of their attributes.

        `profile` comes from `profile_buckets`.
        """
        missing = np.full(size, MISSING)
        return [
            one.number_buckets(past[one.name])
            if one.name in past
            else profile.get(one.name, missing)
            for one in self.user
        ]

    def parsed(self, attribute: TypeAttribute, column: Column) -> Column:
        with located(f"Column {attribute.name}"):
            return column if attribute.edges is None else to_numbers(column, self.decimal)

    def past(
        self, moments: Moments, bookings: Bookings, rows: Ints, measures: Rows
    ) -> dict[str, Floats]:
        """Return what their earlier bookings say of guests at each moment. NaN for a new guest.

        `rows` has the row in `measures`, or -1, of each listing that the bookings number.
        """
        booked = rows[bookings.listings]
        means = native.booking_means(moments, bookings, booked, measures[booked])
        return dict(zip([BOOKINGS, *(MEAN + name for name in self.averaged)], means, strict=True))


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
    listing_types: Rows
    """The type of each of the version's listings."""
    measures: Rows
    """A row for each of the version's listings, with the columns `scheme.averaged`."""
    known_buckets: dict[object, Ints] = field(default_factory=dict, init=False, compare=False)
    """The buckets of the profile values that online queries have lately given."""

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
            listing_types=mapped(folder / _TYPES_FILE),
            measures=mapped(folder / _MEASURES_FILE),
        )

    def under(self, derived: Derived) -> Self:
        """Return the same types, with the listings that the catalogue changed sorted in anew.

        A version does not keep the undeclared columns that types are made of. They come from the
        catalogue, and where that has no value, from the listing's earlier type.
        """
        listings, given, scheme = derived.listings, derived.given, self.scheme
        if given is None:
            return self
        names = {*(attribute.name for attribute in scheme.listing), *scheme.averaged}
        undeclared, rows = names - set(listings.column_names), derived.changed
        if undeclared.intersection(given.column_names):
            mentioned = rows_in(listings, given[c.LISTING_ID])
            rows = np.union1d(rows, mentioned[mentioned >= 0])
        columns = ListingColumns(listings.take(rows), given, scheme.decimal)
        added = len(listings) - len(self.listing_types)
        types = np.pad(self.listing_types[:], (0, added), constant_values=NO_TYPE)
        measures = np.pad(self.measures[:], ((0, added), (0, 0)), constant_values=np.nan)

        buckets = columns.buckets(scheme.listing)
        earlier = self.listing_tree.buckets_of(types[rows], len(buckets))
        for n, attribute in enumerate(scheme.listing):
            if attribute.name in undeclared:
                buckets[n] = np.where(buckets[n] == MISSING, earlier[:, n], buckets[n])
        types[rows] = self.listing_tree.classify(buckets)
        new = columns.measures(scheme.averaged)
        kept = np.isnan(new) & np.array([name in undeclared for name in scheme.averaged], bool)
        measures[rows] = np.where(kept, measures[rows], new)
        return replace(self, listing_types=types, measures=measures)

    def differing(self, earlier: Self) -> Ints:
        """Return those of the earlier space's rows that have another type or other measures."""
        size = len(earlier.listing_types) if earlier is not self else 0
        alike = np.isclose(self.measures[:size], earlier.measures[:size], equal_nan=True).all(1)
        return np.flatnonzero(~alike | (self.listing_types[:size] != earlier.listing_types[:size]))

    def without_outcomes(self) -> Self:
        """Return the types as they are where the columns `LISTING_OUTCOMES` are unknown."""
        scheme, tree = self.scheme, self.listing_tree
        buckets = tree.buckets_of(np.append(np.arange(len(tree)), NO_TYPE), len(scheme.listing))
        buckets[:, [attribute.name in LISTING_OUTCOMES for attribute in scheme.listing]] = MISSING
        unknown = np.array([name in LISTING_OUTCOMES for name in scheme.averaged], bool)
        return replace(
            self,
            listing_types=tree.classify(list(buckets.T))[self.listing_types[:]],
            measures=np.where(unknown, np.nan, self.measures[:]),
        )

    def save(self, folder: Path) -> None:
        (folder / _SCHEME_FILE).write_text(self.scheme.model_dump_json(), encoding="utf-8")
        np.save(folder / "types_user_tree.npy", self.user_tree.keys)
        np.save(folder / "types_listing_tree.npy", self.listing_tree.keys)
        np.save(folder / "types_user_vectors.npy", self.user_vectors)
        np.save(folder / "types_listing_vectors.npy", self.listing_vectors)
        np.save(folder / _TYPES_FILE, self.listing_types[:])
        np.save(folder / _MEASURES_FILE, self.measures[:])
