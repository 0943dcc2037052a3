"""The arithmetic of the content model's encoders, and of the paper's rule for new listings.

Features are sparse: a line of columns and a line of values for each listing, padded with the value
zero. A vocabulary is sorted, and its last entry stands for every key that it lacks.
"""

from collections.abc import Sequence
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Place = tuple[float, float] | None
"""A latitude and a longitude in degrees. With a NaN it is unknown, as None is."""

EARTH_RADIUS_KM: Final[float]

def encode_labels(hashes: Sequence[int], vocabulary: Ints, /) -> tuple[Ints, Floats, Ints]:
    """Return one feature for each hash, and the hashes as profiles. Zero is an unknown label."""

def encode_tokens(
    hashes: Sequence[Sequence[int]], vocabulary: Ints, idf: Floats, longest: int, /
) -> tuple[Ints, Floats, Ints]:
    """Return the features of each listing's `longest` rarest tokens, and its profile.

    A profile has the tokens' buckets, and then their weights from 0 to 255.
    """

def encode_numbers(
    numbers: Sequence[float | None], knots: Floats, ranks: Floats, bins: int, /
) -> tuple[Ints, Floats, Floats]:
    """Return each number's shares of its two nearest bins, and its rank, or NaN, as its profile."""

def side_by_side(
    parts: Sequence[tuple[Ints, Floats, object]], widths: Sequence[int], /
) -> tuple[Ints, Floats]:
    """Join the features of several encoders. Each part's columns follow those before it."""

def strongest_pairs(
    columns: Ints, values: Floats, most: int, vocabulary: Ints | None, /
) -> tuple[Ints, Floats]:
    """Return a key and a product for each pair of a listing's `most` strongest features.

    A listing's products have unit length. With a vocabulary, keys then become positions in it, and
    the product of a pair that it lacks becomes zero.
    """

def linear(weights: Floats, columns: Ints, values: Floats, with_intercept: bool, /) -> Floats:
    """Sum the rows of `weights` that each listing's features name, times their values.

    The intercept is the last row.
    """

def on_globe(places: Sequence[Place], /) -> Floats:
    """Return a point on the unit sphere for each place, or NaN for an unknown one."""

def cell_hashes(places: Sequence[Place], /) -> list[list[int]]:
    """Return the hash of each place's cell on each of the map's grids. An unknown one has none."""

def encode_places(
    places: Sequence[Place], vocabulary: NDArray[np.uint32], idf: Floats, longest: int, /
) -> tuple[Ints, Floats, Floats]:
    """Encode the places' cells as tokens. A place's profile is its point on the unit sphere."""

class ListingMap:
    """Finds the `count` nearest of some rows. The other arguments have an entry for every row."""

    def __init__(
        self, vectors: object, rows: Ints, latitudes: Floats, longitudes: Floats, count: int, /
    ) -> None: ...
    def mean_of_nearest(self, places: Sequence[Place], km: float, /) -> tuple[Floats, list[bool]]:
        """Return the unit mean of the nearest vectors within `km`, and whether there were any.

        Of equal distances, the lower row wins.
        """
