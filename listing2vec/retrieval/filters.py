"""Which listings a query may return."""

from collections.abc import Iterable
from typing import Any, TypedDict, cast

import numpy as np

from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.errors import InputError
from listing2vec.retrieval.listings import Listings


class Filters(TypedDict, total=False):
    """A listing with no value for an attribute fails that attribute's filter."""

    market: str | None
    listing_type: str | None
    min_price: float | None
    max_price: float | None
    min_capacity: float | None
    allow: Iterable[str] | None
    exclude: Iterable[str] | None


_KINDS: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(["market", "listing_type"], (str, "a string")),
    **dict.fromkeys(
        ["min_price", "max_price", "min_capacity"], (int | float | np.number, "a number")
    ),
    **dict.fromkeys(["allow", "exclude"], (Iterable, "a list of ids")),
}


def given(filters: Filters) -> Filters:
    """The filters that are not None, checked."""
    for name, value in filters.items():
        if name not in _KINDS:
            raise InputError(f"Unknown filter {name!r}. Known: {', '.join(_KINDS)}.")
        kind, wording = _KINDS[name]
        one_id = kind is Iterable and isinstance(value, str)
        if value is not None and (one_id or not isinstance(value, kind) or _is_nan(value)):
            raise InputError(f"The filter {name} takes {wording}, not {value!r}.")
    return cast(Filters, {name: value for name, value in filters.items() if value is not None})


def _is_nan(value: object) -> bool:
    return isinstance(value, float | np.floating) and value != value


class Eligible:
    """The active listings of one market, or of all for -1, that pass the filters."""

    def __init__(self, listings: Listings, market: int, filters: Filters | None = None) -> None:
        self.listings = listings
        self.filters = filters = filters or {}
        if (name := filters.get("market")) is not None:
            market = listings.market_labels.code(name)
        self.span = listings.market_span(market)
        self._allowed = self._rows_of(filters.get("allow"))
        self._excluded = self._rows_of(filters.get("exclude"))
        self._rows: Ints | None = None

    def rows(self) -> Ints:
        """All of them, in ascending order."""
        if self._rows is None:
            self._rows = self._find_rows()
        return self._rows

    def _find_rows(self) -> Ints:
        if self._allowed is not None:
            return self.among(self._allowed)
        rows = self._have_attributes(self.span).nonzero()[0] + self.span.start
        return rows if self._excluded is None else rows[~np.isin(rows, self._excluded)]

    def among(self, rows: Ints) -> Ints:
        return rows[self.passes(rows)]

    def passes(self, rows: Ints) -> Bools:
        passing = self._have_attributes(rows) & (rows >= self.span.start) & (rows < self.span.stop)
        if self._allowed is not None:
            passing &= np.isin(rows, self._allowed)
        if self._excluded is not None:
            passing &= ~np.isin(rows, self._excluded)
        return passing

    def _have_attributes(self, rows: Ints | slice) -> Bools:
        listings, filters = self.listings, self.filters
        passing = listings.active[rows].copy()
        if (name := filters.get("listing_type")) is not None:
            types = listings.type_labels
            passing &= types.codes[rows] == types.code(name)
        if (least := filters.get("min_price")) is not None:
            passing &= listings.prices[rows] >= least
        if (most := filters.get("max_price")) is not None:
            passing &= listings.prices[rows] <= most
        if (least := filters.get("min_capacity")) is not None:
            passing &= listings.capacities[rows] >= least
        return passing

    def _rows_of(self, listing_ids: Iterable[str] | None) -> Ints | None:
        return None if listing_ids is None else np.unique(self.listings.known_rows(listing_ids))
