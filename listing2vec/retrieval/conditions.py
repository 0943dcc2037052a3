"""The one filter mechanism: a `where` entry becomes a test of rows, by its attribute's kind."""

import math
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any, Final

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.attributes import Kind
from listing2vec.core.errors import InputError
from listing2vec.native import content
from listing2vec.native import query as native
from listing2vec.retrieval.listings import LabelLists, Listings

Condition = native.Condition
among, marked = native.among, native.marked

MAX_VALUES: Final = 1000
"""The most values in one list of a `where`."""
MAX_ALL_VALUES: Final = 32
"""The most values of an `all`, each of which takes a pass over the listings."""
MAX_VALUE_LENGTH: Final = 1000

_BOUNDS = ("min", "max", "above", "below")
OPERATORS: Final[Mapping[Kind, tuple[str, ...]]] = {
    "label": ("any", "not"),
    "flag": ("any", "not"),
    "labels": ("any", "all", "not"),
    "number": ("any", "not", *_BOUNDS),
}
"""Each kind also takes `same`, which compares with the query. Text and vectors are not filters."""
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)
_NAMES_SEARCHED = 2000


def filterable(listings: Listings) -> dict[str, Kind]:
    """Return the attributes that `where` and `max_per` take, with their kinds."""
    kinds = {name: kind for name, kind in listings.kinds.items() if kind in OPERATORS}
    return kinds | {c.NEW: "flag"}


def kind_of(listings: Listings, name: Any) -> Kind:
    kind = "flag" if name == c.NEW else listings.kinds.get(name)
    if kind is None or kind not in OPERATORS:
        fault = f"is {kind}, which cannot be filtered on" if kind else "is not declared"
        raise InputError(
            f"The attribute {name!r:.80} {fault}. This version has: "
            f"{', '.join(filterable(listings))}. Declare others under [listings.attributes]."
        )
    return kind


def operators_of(name: str, kind: Kind, wanted: Any) -> Mapping[str, Any]:
    """Return a `where` entry in its long form. A bare value or a list means `any`."""
    if not isinstance(wanted, Mapping):
        return {"any": wanted}
    if not wanted or not set(wanted) <= {*OPERATORS[kind], "same"}:
        raise InputError(
            f"The filter on {name}, a {kind}, takes {', '.join(OPERATORS[kind])} or same, "
            f"not {dict(wanted)!r:.80}."
        )
    return wanted


def conditions_on(listings: Listings, name: str, wanted: Any, notes: list[str]) -> list[Condition]:
    """Return the conditions of a `where` entry. A listing with no value passes only `not`.

    If no listing can pass, the reason is added to `notes`.
    """
    kind = kind_of(listings, name)
    operators, conditions = operators_of(name, kind, wanted), []
    for operator, operand in operators.items():
        if operator in _BOUNDS:
            conditions.append(between(listings, name, *_interval(operator, number(operand, name))))
            continue
        values = checked_values(name, kind, operand)
        if operator == "all" and len(values) > MAX_ALL_VALUES:
            raise InputError(f"`all` of the filter {name} takes at most {MAX_ALL_VALUES} values.")
        if kind != "number" and (values or operator != "not"):
            notes += unknown_values(name, values, listings.labels(name).names)
        groups = [[value] for value in values] if operator == "all" else [values]
        tests = [_has_any(listings, name, kind, group) for group in groups]
        conditions += map(negated, tests) if operator == "not" else tests
    if kind == "number" and listings.all_unknown(name):
        notes.append(f"No listing has a {name}.")
    return conditions


def between(listings: Listings, name: str, low: float, high: float) -> Condition:
    """Pass the listings whose number is from `low` to `high`, both included."""
    return native.between(listings.numbers(name), low, high)


def within(listings: Listings, latitude: float, longitude: float, km: float) -> Condition:
    """Pass the listings that are at most `km` from a place."""
    latitudes, longitudes = listings.numbers(c.LATITUDE), listings.numbers(c.LONGITUDE)
    angle = min(km / content.EARTH_RADIUS_KM, math.pi)
    return native.within(latitudes, longitudes, latitude, longitude, angle)


def has_code(listings: Listings, name: str, codes: Collection[int]) -> Condition:
    """Pass the listings with any of these codes of `listings.labels(name)`."""
    labels, wanted = listings.labels(name), np.array(list(codes), np.int32)
    if isinstance(labels, LabelLists):
        return native.has_label_in_list(labels.lists, wanted)
    return native.has_label(labels.codes, wanted)


def negated(condition: Condition) -> Condition:
    return condition.negated()


def number(value: Any, name: str) -> float:
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if not is_number or value != value:
        raise InputError(f"The filter {name} takes a number, not {value!r:.80}.")
    return float(min(max(value, -1e308), 1e308))


def checked_values(name: str, kind: Kind, given: Any) -> list[Any]:
    values = list(given) if isinstance(given, _COLLECTIONS) else [given]
    if len(values) > MAX_VALUES:
        raise InputError(f"The filter {name} takes at most {MAX_VALUES:,} values.")
    return [_checked_value(name, kind, value) for value in values]


def unknown_values(name: str, values: list[Any], known: Collection[Any]) -> list[str]:
    """Return notes on the first few values that no listing has."""
    if not values:
        return [f"The filter on {name} has no values."]
    notes = []
    for value in [value for value in values if value not in known][:3]:
        spelled = {str(one).casefold(): one for one in islice(known, _NAMES_SEARCHED)}
        close = get_close_matches(str(value).casefold()[:80], spelled, n=1)
        hint = f" Did you mean {spelled[close[0]]!r}?" if close else ""
        parts = [part.strip() for part in str(value).split(",")]
        if len(parts) > 1 and all(part in known for part in parts):
            hint = " For several values, give `where` a list of them."
        notes.append(f"No listing has {name} {value!r:.80}.{hint}")
    return notes


def _interval(operator: str, limit: float) -> tuple[float, float]:
    """Return the lowest and the highest number that a bound passes."""
    if operator in ("min", "above"):
        return limit if operator == "min" else math.nextafter(limit, math.inf), math.inf
    return -math.inf, limit if operator == "max" else math.nextafter(limit, -math.inf)


def _checked_value(name: str, kind: Kind, value: Any) -> Any:
    if kind == "number":
        return number(value, name)
    is_flag = isinstance(value, bool | np.bool_)
    if kind == "flag":
        if not is_flag:
            raise InputError(f"The filter {name} takes true or false, not {value!r:.80}.")
        return bool(value)
    if is_flag or not isinstance(value, str | int | np.integer):
        raise InputError(f"The filter {name} takes a string, not {value!r:.80}.")
    if len(str(value)) > MAX_VALUE_LENGTH:
        raise InputError(f"A value of the filter {name} is over {MAX_VALUE_LENGTH:,} characters.")
    return str(value)


def _has_any(listings: Listings, name: str, kind: Kind, values: list[Any]) -> Condition:
    if kind == "number":
        return native.one_of(listings.numbers(name), values)
    return has_code(listings, name, {listings.labels(name).code(value) for value in values})
