"""The eight features, defined once for the export and for online calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints, Ragged
from listing2vec.features.buckets import NO_TYPE
from listing2vec.features.histories import Bookings, Histories, Moments
from listing2vec.features.type_space import TypeSpace
from listing2vec.retrieval.listings import Listings

_ROWS_A_BLOCK = 2048
"""This many vectors are gathered at once, which is few enough to stay in the cache."""
FEATURES = (
    "emb_click_sim",
    "emb_long_click_sim",
    "emb_skip_sim",
    "emb_wishlist_sim",
    "emb_inquiry_sim",
    "emb_book_sim",
    "emb_last_long_click_sim",
    "user_type_listing_type_sim",
)


class Cause(IntEnum):
    """Why a feature is null. The first that applies is given."""

    NONE = 0
    NO_VERSION = 1
    UNKNOWN_LISTING = 2
    EMPTY_HISTORY = 3
    ONLY_UNKNOWN_LISTINGS_IN_HISTORY = 4
    NO_TYPE_EMBEDDINGS = 5
    NO_LISTING_ATTRIBUTES = 6
    NO_GUEST_ATTRIBUTES_OR_BOOKINGS = 7


_Answer = tuple[Floats | float, Ints | Cause]
"""One feature's cosines, and the causes of its nulls."""


@dataclass(frozen=True)
class Values:
    """A row for each feature, and a column for each candidate."""

    cosines: NDArray[np.float32]
    causes: NDArray[np.uint8]

    @classmethod
    def null(cls, size: int) -> Self:
        shape = (len(FEATURES), size)
        return cls(np.full(shape, np.nan, np.float32), np.full(shape, Cause.NO_VERSION, np.uint8))

    def put(self, places: Ints | slice, values: "Values") -> None:
        self.cosines[:, places], self.causes[:, places] = values.cosines, values.causes

    def columns(self) -> dict[str, pa.Array]:
        return {
            name: pa.array(cosines, mask=causes != Cause.NONE)
            for name, cosines, causes in zip(FEATURES, self.cosines, self.causes, strict=True)
        }


@dataclass(frozen=True)
class Questions:
    """For each moment, the candidates whose features are wanted and the guest's profile."""

    moments: Moments
    candidates: Ragged
    profile: Mapping[str, Ints]
    """The guests' buckets, as `Scheme.profile_buckets` gives them."""


@dataclass(frozen=True)
class Features:
    """Computes the features with one version's vectors."""

    listings: Listings
    types: TypeSpace | None

    def answer(self, questions: Questions, histories: Histories, rows: Ints) -> Values:
        """Compute the features of each moment's candidates.

        `rows` has the version's row, or -1, for each listing that the other two arguments number.
        """
        asked, listings = questions.candidates, self.listings
        candidates = Ragged(rows[asked.flat].astype(np.int32), asked.offsets - asked.offsets[0])
        values = Values.null(len(candidates.values))
        values.cosines[:-1], values.causes[:-1] = histories.compiled.cosines(
            questions.moments,
            candidates.offsets,
            candidates.values,
            rows,
            listings.vectors,
            listings.markets,
            histories.known_by,
        )
        by_type = self._by_type(histories.all_bookings, rows, questions, candidates)
        values.cosines[-1], values.causes[-1] = by_type
        values.causes[:, candidates.values < 0] = Cause.UNKNOWN_LISTING
        return values

    def _by_type(
        self, bookings: Bookings, rows: Ints, questions: Questions, candidates: Ragged
    ) -> _Answer:
        if (types := self.types) is None:
            return np.nan, Cause.NO_TYPE_EMBEDDINGS
        listings = types.listing_types[candidates.values]
        past = {}
        if len(bookings.times):
            past = types.scheme.past(questions.moments, bookings, rows, types.measures)
        if past or questions.profile:
            buckets = types.scheme.user_buckets(past, questions.profile, len(candidates))
            users = types.user_tree.classify(buckets).repeat(candidates.lengths)
            cosines = _dots(types.user_vectors, users, types.listing_vectors, listings)
        else:
            users, cosines = np.array(NO_TYPE), np.full(len(listings), np.nan, np.float32)
        causes = np.where(users == NO_TYPE, Cause.NO_GUEST_ATTRIBUTES_OR_BOOKINGS.value, 0)
        return cosines, np.where(listings == NO_TYPE, Cause.NO_LISTING_ATTRIBUTES.value, causes)


def _dots(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints) -> Floats:
    """Return the cosines of pairs of unit vectors."""
    found = np.empty(len(left_rows), np.float32)
    for start in range(0, len(found), _ROWS_A_BLOCK):
        block = slice(start, start + _ROWS_A_BLOCK)
        pair = left.take(left_rows[block], axis=0), right.take(right_rows[block], axis=0)
        found[block] = np.einsum("ij,ij->i", *pair)
    return found.clip(-1, 1)
