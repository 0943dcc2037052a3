"""The eight features, defined once for the export and for online calls."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from listing2vec.core.arrays import Floats, Ints, Ragged, Rows, spans, unit
from listing2vec.features.activity import changes
from listing2vec.features.buckets import NO_TYPE
from listing2vec.features.histories import Histories, Moments, Pairs
from listing2vec.features.type_space import TypeSpace
from listing2vec.retrieval.listings import Listings

_BY_TYPE = "user_type_listing_type_sim"
FEATURES = (
    "emb_click_sim",
    "emb_long_click_sim",
    "emb_skip_sim",
    "emb_wishlist_sim",
    "emb_inquiry_sim",
    "emb_book_sim",
    "emb_last_long_click_sim",
    _BY_TYPE,
)
_ROW_BITS = 32
"""A member of a history is one integer: its moment, then this many bits for its listing's row."""
_ROWS_A_BLOCK = 2048
"""Vectors gathered at once: few enough to stay in the cache."""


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
    profiles: pa.Table

    def take(self, places: Ints) -> Self:
        moments = Moments(self.moments.guests[places], self.moments.times[places])
        profiles = self.profiles.take(places) if self.profiles.num_columns else self.profiles
        return type(self)(moments, self.candidates.take(places), profiles)


@dataclass(frozen=True)
class Features:
    """The features by one version's vectors."""

    listings: Listings
    types: TypeSpace | None

    def answer(self, questions: Questions, histories: Histories, rows: Ints) -> Values:
        """`rows` has the version's row, or -1, for each listing that the other two number."""
        offsets = questions.candidates.offsets
        values = Values.null(int(offsets[-1]))
        facts = histories._asdict()
        reaches = {kind: questions.moments.reach(facts[kind]) for kind in facts}
        # Unknown listings get rows of their own past the end, so that they stay distinct.
        distinct = np.where(rows < 0, len(self.listings) + np.arange(len(rows)), rows)
        for block in questions.moments.blocks(list(reaches.values())):
            candidates = questions.candidates.between(block.start, block.stop)
            asked = _Asked(len(block), candidates.owners, rows[candidates.flat])
            pairs = {kind: reach.pairs(block) for kind, reach in reaches.items()}
            listings = {kind: facts[kind].listings[pairs[kind].facts] for kind in pairs}
            past = {kind: _Past(pairs[kind].moments, distinct[listings[kind]]) for kind in pairs}
            answers = {
                feature: self._nearest_centroid(history, asked)
                for feature, history in _history_of_each_feature(past).items()
            }
            profiles = questions.profiles[block.start : block.stop]
            booked = rows[listings["all_bookings"]]
            answers[_BY_TYPE] = self._by_type(pairs["all_bookings"], booked, profiles, asked)

            part = Values.null(len(asked.rows))
            for number, feature in enumerate(FEATURES):
                part.cosines[number], part.causes[number] = answers[feature]
            part.causes[:, asked.rows < 0] = Cause.UNKNOWN_LISTING
            values.put(slice(offsets[block.start], offsets[block.stop]), part)
        return values

    def _nearest_centroid(self, history: Ints, asked: "_Asked") -> "_Answer":
        """The largest cosine to the mean of a market's listings in the moment's history."""
        vectors = self.listings.vectors
        moments, rows = np.divmod(history, 1 << _ROW_BITS)
        causes = np.full(asked.size, Cause.EMPTY_HISTORY)
        causes[moments] = Cause.ONLY_UNKNOWN_LISTINGS_IN_HISTORY
        moments, rows = moments[rows < len(vectors)], rows[rows < len(vectors)]
        causes[moments] = Cause.NONE

        groups = (moments << _ROW_BITS) + self.listings.markets[rows]
        order = np.argsort(groups, kind="stable")
        starts = np.flatnonzero(changes(groups[order]))
        centroids = unit(_sums(vectors, Ragged.of(rows[order], np.diff(starts, append=len(rows)))))
        borders = np.searchsorted(moments[starts], np.arange(asked.size + 1))
        counts = np.where(asked.rows < 0, 0, np.diff(borders)[asked.moments])
        dots = _dots(
            centroids, spans(borders[asked.moments], counts), vectors, asked.rows.repeat(counts)
        )
        cosines = np.full(len(counts), np.nan, np.float32)
        cosines[counts > 0] = np.maximum.reduceat(dots, (np.cumsum(counts) - counts)[counts > 0])
        return cosines, causes[asked.moments]

    def _by_type(
        self, bookings: Pairs, booked: Ints, profiles: pa.Table, asked: "_Asked"
    ) -> "_Answer":
        if (types := self.types) is None:
            return np.nan, Cause.NO_TYPE_EMBEDDINGS
        past = types.scheme.past(bookings, booked, types.measures, asked.size)
        buckets = types.scheme.user_buckets(past, profiles, asked.size)
        users = types.user_tree.classify(buckets)[asked.moments]
        listings = types.listing_types[asked.rows]
        causes = np.select(
            [listings == NO_TYPE, users == NO_TYPE],
            [Cause.NO_LISTING_ATTRIBUTES, Cause.NO_GUEST_ATTRIBUTES_OR_BOOKINGS],
        )
        return _dots(types.user_vectors, users, types.listing_vectors, listings), causes


@dataclass(frozen=True)
class _Asked:
    """The candidates of a block of `size` moments: each one's moment, and its row or -1."""

    size: int
    moments: Ints
    rows: Ints


_Answer = tuple[Floats | float, Ints | Cause]
"""One feature's cosines, and the causes of its nulls."""


class _Past(NamedTuple):
    """Each fact of one kind beside each moment at which it counts, oldest fact first."""

    moments: Ints
    rows: Ints

    def members(self) -> Ints:
        """The histories of all the moments, as one sorted set."""
        keys = np.sort((self.moments << _ROW_BITS) | self.rows)
        return keys[changes(keys)]

    def without(self, other: "_Past") -> Ints:
        return np.setdiff1d(self.members(), other.members(), assume_unique=True)

    def latest(self) -> Ints:
        moments, rows = self.moments[::-1], self.rows[::-1]
        _, from_the_end = np.unique(moments, return_index=True)
        return _Past(moments[from_the_end], rows[from_the_end]).members()


def _history_of_each_feature(past: dict[str, _Past]) -> dict[str, Ints]:
    return {
        "emb_click_sim": past["clicks"].members(),
        "emb_long_click_sim": past["long_clicks"].members(),
        "emb_skip_sim": past["skips"].without(past["clicks"]),
        "emb_wishlist_sim": past["wishlists"].members(),
        "emb_inquiry_sim": past["inquiries"].without(past["bookings"]),
        "emb_book_sim": past["bookings"].members(),
        "emb_last_long_click_sim": past["long_clicks"].latest(),
    }


def _sums(vectors: Rows, lists: Ragged) -> Floats:
    """The sum of each list's vectors. Lists of one length are added up together, as one array."""
    sums = np.empty((len(lists), vectors.shape[1]), np.float32)
    lengths = lists.lengths
    for length in np.unique(lengths).tolist():
        alike, at_once = np.flatnonzero(lengths == length), _ROWS_A_BLOCK // length + 1
        for start in range(0, len(alike), at_once):
            chosen = alike[start : start + at_once]
            rows = lists.values[lists.offsets[chosen] + np.arange(length)[:, None]]
            gathered = vectors.take(rows.ravel(), axis=0).reshape(length, len(chosen), -1)
            sums[chosen] = gathered.sum(axis=0)
    return sums


def _dots(left: Floats, left_rows: Ints, right: Rows, right_rows: Ints) -> Floats:
    """Cosines of pairs of unit rows, a few at a time so that they stay in the cache."""
    dots = np.empty(len(left_rows), np.float32)
    for start in range(0, len(dots), _ROWS_A_BLOCK):
        block = slice(start, start + _ROWS_A_BLOCK)
        pair = left.take(left_rows[block], axis=0), right.take(right_rows[block], axis=0)
        dots[block] = np.einsum("ij,ij->i", *pair)
    return dots.clip(-1, 1)
