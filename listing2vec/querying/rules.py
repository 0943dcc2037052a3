"""A query's filters and rules, checked once, and the listings that they make eligible."""

import math
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Final

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.arrays import Ints
from listing2vec.core.calendar import Stay
from listing2vec.core.errors import InputError
from listing2vec.core.filters import DEFAULT_K, FILTERS, ID_LISTS
from listing2vec.retrieval import conditions
from listing2vec.retrieval.conditions import Condition
from listing2vec.retrieval.eligible import Eligible
from listing2vec.retrieval.listings import Listings

SPELLINGS: Final = {
    "market": (c.MARKET, "any"),
    "listing_type": (c.LISTING_TYPE, "any"),
    "min_price": (c.PRICE, "min"),
    "max_price": (c.PRICE, "max"),
    "min_capacity": (c.CAPACITY, "min"),
}
"""Short ways to write an entry of `where`."""
MAX_BOOSTS: Final = 20
MAX_PINS: Final = 100
_KNOWN = {"k", "same_market", *FILTERS}
_A_BOOST = '{"where": {"brand": ["a"]}, "by": 2}'
_NO_ROWS: Ints = np.empty(0, np.int32)
_ROUNDING = 1e-9
"""`price_ratio` includes its ends, though a product of floats may just miss them."""
_NEVER_REUSED = frozenset({"dates", *ID_LISTS})
"""The calendar may change between two queries, and lists of ids are seldom sent twice."""
_RULES_REMEMBERED = 256
_LONGEST_KEY = 4096

FreeOn = Callable[[Stay], Condition | None]
"""Makes the condition for a stay, or returns None if there is no calendar."""


class Anchor:
    """What relative rules measure from: a row, or the attributes of a listing that has none."""

    def __init__(
        self, listings: Listings, row: int, attributes: Mapping[str, Any] | None = None
    ) -> None:
        self.listings, self.row, self.attributes = listings, row, attributes or {}
        # A new listing's market binds it only if the version's listings have markets.
        known = row >= 0 or listings.labels(c.MARKET).names
        self.market = min(self.codes(c.MARKET), default=-1) if known else -1

    def number(self, name: str) -> float:
        """Return one of its numbers, or NaN if that is unknown."""
        if self.row < 0:
            return float(self.attributes.get(name, math.nan))
        return float(self.listings.numbers(name)[self.row])

    def codes(self, name: str) -> list[int]:
        """Return its values of an attribute, as codes of `listings.labels(name)`."""
        labels = self.listings.labels(name)
        if self.row >= 0:
            return labels.of(self.row)
        values = self.attributes.get(name, [])
        return list(map(labels.code, values if isinstance(values, list) else [values]))


class Where:
    """Conditions that must all hold. The relative ones are made anew for each query."""

    def __init__(self) -> None:
        self.tests: list[Condition] = []
        self.relative: list[Callable[[Anchor, list[str]], Condition]] = []

    def add(self, listings: Listings, name: str, wanted: Any, notes: list[str]) -> None:
        """Read one entry of a `where`."""
        operators = dict(conditions.operators_of(name, conditions.kind_of(listings, name), wanted))
        if "same" in operators:
            self.relative.append(partial(_same_as, name, flag(operators.pop("same"))))
        if operators:
            self.tests += conditions.conditions_on(listings, name, operators, notes)

    def around(self, anchor: Anchor | None, notes: list[str]) -> list[Condition]:
        """Return all conditions for one query. Without a query, relative ones are left out."""
        if anchor:
            return [*self.tests, *(make(anchor, notes) for make in self.relative)]
        if self.relative:
            notes.append("same, within_km and price_ratio do not apply, since there is no query.")
        return self.tests


class Rules:
    """Filters and rules, bound to one version's listings. It serves any number of queries.

    Args:
        listings: The version's listings.
        same_market: Whether lists stay in the query's market, if no layer says.
        layers: Arguments of a query. The conditions of all layers hold together, and where only
            one value can, such as `k`, the last one given does.
        free_on: Gives the condition for `dates`.
    """

    def __init__(
        self,
        listings: Listings,
        same_market: bool,
        layers: Sequence[Mapping[str, Any]],
        free_on: FreeOn,
    ) -> None:
        self.listings, self.same_market, self.k = listings, same_market, DEFAULT_K
        self.notes: list[str] = []
        """Why no listing can pass, or why a value was of no use."""
        self.where = Where()
        self.markets: set[int] | None = None
        """The codes of the markets that were asked for, in place of the query's own."""
        self.max_per = {c.GROUP_ID: 1} if listings.groups else {}
        self.boosts: list[tuple[Where, float]] = []
        self.pins: dict[int, int] = {}
        """The row at each position, from 1."""
        self.new_slots, self.fill, self.fallback = 0, False, False
        self._market_was_asked, self._allowed = False, _NO_ROWS
        for layer in layers:
            if given := {name: value for name, value in layer.items() if value is not None}:
                self._read(given, free_on)

    @cached_property
    def only_filters(self) -> bool:
        """Whether a list is the start of its query's order in one scope, under `where.tests`.

        An `allow` does not count, since a short list then needs the notes of `why_short`.
        """
        arranged = self.max_per or self.boosts or self.pins or self.new_slots
        widened = (
            self.fill or self.fallback or (self.markets is not None and len(self.markets) != 1)
        )
        return not (arranged or widened or self.where.relative or len(self._allowed))

    @cached_property
    def market(self) -> int | None:
        """With `only_filters`, the scope: a market's code, -1 for all, or None for the query's."""
        return min(self.markets) if self.markets else None if self.same_market else -1

    @property
    def may_leave_market(self) -> bool:
        """Whether a short list may be filled from beyond the query's market."""
        return self.fill or (self.fallback and self.markets is None and not self._market_was_asked)

    def eligible(
        self, anchor: Anchor | None, barred: Sequence[Condition], notes: list[str]
    ) -> list[Eligible]:
        """Return where to look: the query's market, then the others if the list may leave."""
        listings, tests = self.listings, [*self.where.around(anchor, notes), *barred]
        markets = self.markets
        if markets is None and self.same_market and anchor and anchor.market >= 0:
            markets = {anchor.market}
        if markets is None:
            return [Eligible(listings, -1, tests)]
        if len(markets) == 1 and not self.may_leave_market:
            return [Eligible(listings, min(markets), tests)]
        inside = conditions.has_code(listings, c.MARKET, markets)
        market, own = (min(markets), tests) if len(markets) == 1 else (-1, [*tests, inside])
        others = Eligible(listings, -1, [*tests, conditions.negated(inside)])
        return [Eligible(listings, market, own), *([others] if self.may_leave_market else [])]

    def why_short(self, anchor: Anchor) -> list[str]:
        """Return notes for a list that is short because it had to stay in the query's market."""
        if not self.same_market or anchor.market < 0 or self.may_leave_market:
            return []
        listings = self.listings
        if anchor.market == len(listings.labels(c.MARKET).names):
            return [f"No listing has market {anchor.attributes[c.MARKET]!r:.80}."]
        allowed = np.unique(self._allowed)
        markets = listings.markets[allowed[listings.active[allowed]]]
        if not (outside := int((markets != anchor.market).sum())):
            return []
        return [
            f"{outside:,} of the listings in allow are outside the query's market, which the list "
            "stays in. To get them, set same_market to false, or use fill."
        ]

    def _read(self, given: dict[str, Any], free_on: FreeOn) -> None:
        if unknown := given.keys() - _KNOWN:
            raise InputError(f"Unknown filter {min(unknown)!r:.80}. Known: {', '.join(FILTERS)}.")
        self.k = whole_number(given.pop("k", self.k), "k")
        if "same_market" in given:
            self.same_market, self._market_was_asked = flag(given.pop("same_market")), True
        if not given:
            return
        self._read_filters(given, free_on)
        for name, most in _mapping(given, "max_per").items():
            conditions.kind_of(self.listings, name)
            most = whole_number(most, f"max_per of {name}")
            self.max_per[name] = min(most, self.max_per.get(name, most))
        self.new_slots = whole_number(given.get("new_slots", self.new_slots), "new_slots", least=0)
        self.fill = flag(given.get("fill", self.fill))
        self.fallback = flag(given.get("fallback", self.fallback))
        self._read_boosts(given.get("boost", []))
        self._read_pins(given.get("pin", {}))

    def _read_filters(self, given: dict[str, Any], free_on: FreeOn) -> None:
        entries = list(_mapping(given, "where").items())
        entries += [(a, {op: given[name]}) for name, (a, op) in SPELLINGS.items() if name in given]
        for name, wanted in entries:
            if name != c.MARKET or (wanted := self._read_markets(wanted)):
                self.where.add(self.listings, name, wanted, self.notes)
        self.notes += _crossed_bounds(entries)
        for name in ID_LISTS:
            if name in given:
                if isinstance(given[name], str) or not isinstance(given[name], Iterable):
                    raise InputError(f"{name} takes a list of ids, not {given[name]!r:.80}.")
                rows = self.listings.rows_with_variants(given[name])
                self._allowed = rows if name == "allow" else self._allowed
                test = conditions.among(rows, len(self.listings))
                self.where.tests.append(test if name == "allow" else conditions.negated(test))
        if "dates" in given:
            if free := free_on(Stay.of(given["dates"])):
                self.where.tests.append(free)
            else:
                self.notes.append("dates leaves out nothing, since the store has no calendar.")
        if "within_km" in given:
            if (km := conditions.number(given["within_km"], "within_km")) < 0:
                raise InputError("within_km is a distance, so it cannot be negative.")
            self.where.relative.append(partial(_within, km))
        if "price_ratio" in given:
            self.where.relative.append(partial(_priced_between, _ratios(given["price_ratio"])))

    def _read_markets(self, wanted: Any) -> dict[str, Any]:
        """Replace the query's own market by those asked for, and return the other operators."""
        self.same_market = False
        operators = dict(conditions.operators_of(c.MARKET, "label", wanted))
        if "any" in operators:
            labels = self.listings.labels(c.MARKET)
            values = conditions.checked_values(c.MARKET, "label", operators.pop("any"))
            self.notes += conditions.unknown_values(c.MARKET, values, labels.names)
            codes = set(map(labels.code, values))
            self.markets = codes if self.markets is None else self.markets & codes
        return operators

    def _read_boosts(self, boosts: Any) -> None:
        if not isinstance(boosts, list | tuple) or len(boosts) > MAX_BOOSTS:
            raise InputError(f"boost is a list of at most {MAX_BOOSTS}, each like {_A_BOOST}.")
        for boost in boosts:
            if not isinstance(boost, Mapping) or boost.keys() != {"where", "by"}:
                raise InputError(f"A boost is like {_A_BOOST}, not {boost!r:.80}.")
            if not 0 < (factor := conditions.number(boost["by"], "boost")) <= 1e9:
                raise InputError("A boost's `by` multiplies odds: above 0, and at most a billion.")
            where = Where()
            for name, wanted in _mapping(boost, "where").items():
                where.add(self.listings, name, wanted, self.notes)
            self.boosts.append((where, factor))

    def _read_pins(self, pins: Any) -> None:
        if not isinstance(pins, Mapping) or len(pins) > MAX_PINS:
            raise InputError(f'pin maps at most {MAX_PINS} ids to positions, as in {{"L1": 2}}.')
        positions = [whole_number(position, "A pin's position") for position in pins.values()]
        if len(set(positions)) < len(positions):
            raise InputError("Two listings are pinned to one position. Give each its own.")
        for listing_id, position in zip(pins, positions, strict=True):
            if (row := self.listings.row_or_representative(listing_id)) is None:
                self.notes.append(f"The pinned listing {listing_id!r:.80} is unknown.")
                continue
            self.pins = {at: other for at, other in self.pins.items() if other != row}
            self.pins[position] = row


class RecentRules:
    """Makes the `Rules` for one version's listings, and reuses those of repeated arguments.

    A page sends the same arguments with every request, and checking them takes about as long as
    answering.
    """

    def __init__(self, listings: Listings, same_market: bool) -> None:
        self._listings, self._same_market = listings, same_market
        self._known: dict[bytes | None, Rules] = {}

    def of(self, layers: Sequence[Mapping[str, Any]], free_on: FreeOn) -> Rules:
        if (rules := self._known.get(key := _key_of(layers))) is None:
            rules = Rules(self._listings, self._same_market, layers, free_on)
            if key and len(key) <= _LONGEST_KEY:
                if len(self._known) >= _RULES_REMEMBERED:
                    self._known.clear()
                self._known[key] = rules
        return rules


def _key_of(layers: Sequence[Mapping[str, Any]]) -> bytes | None:
    """Return bytes that are equal only for equal arguments of equal types. It is only a key."""
    if not all(map(_NEVER_REUSED.isdisjoint, layers)):
        return None
    try:
        return pickle.dumps(layers)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError):
        return None


def _same_as(name: str, same: bool, anchor: Anchor, notes: list[str]) -> Condition:
    codes = anchor.codes(name)
    if same and not codes:
        notes.append(f"No listing has the query's {name}, since the query has none.")
    shared = conditions.has_code(anchor.listings, name, codes)
    return shared if same else conditions.negated(shared)


def _within(km: float, anchor: Anchor, notes: list[str]) -> Condition:
    place = anchor.number(c.LATITUDE), anchor.number(c.LONGITUDE)
    if math.isnan(sum(place)):
        notes.append("within_km passes no listing, since the query has no coordinates.")
    return conditions.within(anchor.listings, *place, km)


def _priced_between(ratios: tuple[float, float], anchor: Anchor, notes: list[str]) -> Condition:
    if math.isnan(price := anchor.number(c.PRICE)):
        notes.append("price_ratio passes no listing, since the query has no price.")
    low, high = (ratio * price if math.isfinite(ratio) else ratio for ratio in ratios)
    return conditions.between(anchor.listings, c.PRICE, low, high)


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r:.40}.")
    return int(value)


def flag(value: bool) -> bool:
    if value not in (True, False):
        raise InputError(f"Give True or False, not {value!r:.40}.")
    return bool(value)


def _mapping(given: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    mapping = given.get(name, {})
    if not isinstance(mapping, Mapping):
        raise InputError(f"{name} maps attributes to values, and cannot be {mapping!r:.80}.")
    return {attribute: value for attribute, value in mapping.items() if value is not None}


def _ratios(given: Any) -> tuple[float, float]:
    """Return the ends of a `price_ratio`. Either may be None, which leaves it open."""
    remedy = "price_ratio is a lowest and a highest ratio, such as (0.5, 2)"
    if not isinstance(given, list | tuple) or len(given) != 2:
        raise InputError(f"{remedy}, not {given!r:.80}.")
    low = 0 if given[0] is None else conditions.number(given[0], "price_ratio")
    high = math.inf if given[1] is None else conditions.number(given[1], "price_ratio")
    if not 0 <= low <= high:
        raise InputError(f"{remedy}, not {given!r:.80}.")
    return low * (1 - _ROUNDING), high * (1 + _ROUNDING)


def _crossed_bounds(entries: list[tuple[str, Any]]) -> list[str]:
    bounds = [(n, op, v) for n, one in entries if isinstance(one, Mapping) for op, v in one.items()]
    return [
        f"No {name} is both at least {low} and at most {high}."
        for name, operator, low in bounds
        for other, opposite, high in bounds
        if name == other and operator in ("min", "above") and opposite in ("max", "below")
        if low > high
    ]
