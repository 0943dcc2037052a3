"""The eight features, defined once for the export and for online calls."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array

from listing2vec.core.arrays import Floats, Ints, Ragged, spans
from listing2vec.features.activity import changes
from listing2vec.features.buckets import NO_TYPE
from listing2vec.features.histories import Histories, Moments, Pairs
from listing2vec.features.type_space import TypeSpace
from listing2vec.retrieval.exact import unit
from listing2vec.retrieval.listings import Listings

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
_LAST_LONG_CLICK, _TYPES = 6, 7
# Feature `n` is of `Histories[n]`. A skip was not clicked, and an inquiry was not booked.
_CANCELLED_BY = {
    Histories._fields.index("skips"): Histories._fields.index("clicks"),
    Histories._fields.index("inquiries"): Histories._fields.index("bookings"),
}
_LONG_CLICKS = Histories._fields.index("long_clicks")
_DOTS_A_BLOCK = 2048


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
        reaches = [questions.moments.reach(facts) for facts in histories]
        # Unknown listings get rows of their own past the end, so that they stay distinct.
        distinct = np.where(rows < 0, len(self.listings) + np.arange(len(rows)), rows)
        for block in questions.moments.blocks(reaches):
            candidates = questions.candidates.between(block.start, block.stop)
            asked = _Asked(len(block), candidates.owners, rows[candidates.flat])
            pairs = [reach.pairs(block) for reach in reaches]
            listings = [facts.listings[p.facts] for facts, p in zip(histories, pairs, strict=True)]
            keys = [_keys(p.moments, distinct[at]) for p, at in zip(pairs, listings, strict=True)]
            for feature, cancelling in _CANCELLED_BY.items():
                keys[feature] = np.setdiff1d(keys[feature], keys[cancelling], assume_unique=True)
            keys[_LAST_LONG_CLICK] = _latest(pairs[_LONG_CLICKS], distinct[listings[_LONG_CLICKS]])

            part = Values.null(len(asked.rows))
            for feature, history in enumerate(keys):
                part.cosines[feature], part.causes[feature] = self._nearest_centroid(history, asked)
            profiles = questions.profiles[block.start : block.stop]
            by_type = self._by_type(pairs[-1], rows[listings[-1]], profiles, asked)
            part.cosines[_TYPES], part.causes[_TYPES] = by_type
            part.causes[:, asked.rows < 0] = Cause.UNKNOWN_LISTING
            values.put(slice(offsets[block.start], offsets[block.stop]), part)
        return values

    def _nearest_centroid(self, history: Ints, asked: "_Asked") -> tuple[Floats, Ints]:
        """The largest cosine to the mean of a market's listings in the moment's history."""
        vectors = self.listings.vectors
        moments, rows = history >> 32, history & 0xFFFFFFFF
        causes = np.full(asked.size, Cause.EMPTY_HISTORY)
        causes[moments] = Cause.ONLY_UNKNOWN_LISTINGS_IN_HISTORY
        moments, rows = moments[rows < len(vectors)], rows[rows < len(vectors)]
        causes[moments] = Cause.NONE

        # A version's rows are grouped by market, so each centroid is one run of the history.
        starts = np.flatnonzero(changes(moments, self.listings.markets[rows]))
        members = (np.ones(len(rows), np.float32), rows, np.append(starts, len(rows)))
        centroids = unit(csr_array(members, shape=(len(starts), len(vectors))) @ vectors)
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
    ) -> tuple[Floats | float, Ints | Cause]:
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


def _keys(moments: Ints, rows: Ints) -> Ints:
    """Histories as one sorted set: a moment beside a row."""
    keys = np.sort((moments << 32) | rows)
    return keys[changes(keys)]


def _latest(pairs: Pairs, rows: Ints) -> Ints:
    """Histories that hold only their last fact."""
    _, from_the_end = np.unique(pairs.moments[::-1], return_index=True)
    return _keys(pairs.moments[::-1][from_the_end], rows[::-1][from_the_end])


def _dots(left: Floats, left_rows: Ints, right: Floats, right_rows: Ints) -> Floats:
    """Cosines of pairs of unit rows, a few at a time so that they stay in the cache."""
    dots = np.empty(len(left_rows), np.float32)
    for start in range(0, len(dots), _DOTS_A_BLOCK):
        block = slice(start, start + _DOTS_A_BLOCK)
        pair = left.take(left_rows[block], axis=0), right.take(right_rows[block], axis=0)
        dots[block] = np.einsum("ij,ij->i", *pair)
    return dots.clip(-1, 1)
