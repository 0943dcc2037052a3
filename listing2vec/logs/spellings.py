"""Detecting that a catalogue writes the log's ids with another prefix, suffix, padding or case."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from listing2vec.core import columns as c
from listing2vec.core.catalogue import rows_among
from listing2vec.core.errors import InputError
from listing2vec.logs.database import literal

logger = logging.getLogger(__name__)

_PREFIXES = (r"^.*[/:#=]", r"^.*[_-]", r"^[^_-]+[_-]", r"^\D+(?=\d)")
_SUFFIX = r"[._:-][^._:-]+$"
_FEW = 0.05
"""Up to this share of the clicked ids may match an unrelated catalogue by chance."""


@dataclass(frozen=True)
class Respelling:
    """A change that turns a catalogue's ids into the log's."""

    difference: str
    """The difference in words, to complete the sentence "The catalogue's ids ..."."""
    sql: str
    """The change as a SQL expression, with `{0}` in place of the catalogue's id."""
    apply: Callable[[str], str]


def check_spelling(location: str, catalogue: pa.Table, clicked: Sequence[str]) -> None:
    """Warn of clicked ids that differ from the catalogue's only by case.

    Raises `InputError` if the catalogue has none of the clicked ids, or spells them differently.
    """
    ids = catalogue[c.LISTING_ID].filter(catalogue[c.IN_CATALOGUE].is_valid())
    lacking = {clicked[place] for place in np.flatnonzero(rows_among(clicked, ids) < 0).tolist()}
    if not lacking or not len(ids):
        return
    listed = ids.to_pylist()
    folded = {one.casefold() for one in listed}
    if cased := sorted(one for one in lacking if one.casefold() in folded):
        logger.warning(
            "%s id(s) in the events, such as %r, differ from those of %s only by case, and count "
            "as other listings. If they are the same, give both one case with upper() or lower() "
            "in events.select and listings.select.",
            *(f"{len(cased):,}", cased[0], location),
        )
    if len(lacking) < (1 - _FEW) * len(clicked):
        return
    change, matched = best_respelling(listed, lacking)
    if change and matched > min(len(listed), len(lacking)) / 2:
        raise InputError(
            f"The ids of {location} {change.difference}, unlike those of the events. Rewrite them "
            f"in listings.select, as {change.sql.replace('{0}', 'id')} does. `listing2vec init "
            "--force` writes that."
        )
    if len(lacking) == len(clicked):
        raise InputError(
            f"{location} has none of the ids in the events: it has {listed[0]!r:.60}, and they "
            f"have {clicked[0]!r:.60}. Map the right column as listings.columns.listing_id, or "
            "rewrite the ids with a `select`. `listing2vec init --force` looks for both."
        )


def best_respelling(listed: Collection[str], logged: set[str]) -> tuple[Respelling | None, int]:
    """Return the change that makes the most catalogue ids match the log, and that number."""
    counted = [
        (one, len(logged.intersection(map(one.apply, listed))))
        for one in _respellings(listed, logged)
    ]
    return max([(None, 0), *counted], key=lambda pair: pair[1])


def _respellings(listed: Collection[str], logged: set[str]) -> Iterator[Respelling]:
    for pattern in (*_PREFIXES, _SUFFIX):
        if affix := _commonest(pattern, listed):
            yield _removing(affix, at_end=pattern == _SUFFIX)
        if affix := _commonest(pattern, logged):
            yield _adding(affix, at_end=pattern == _SUFFIX)
    yield Respelling("have leading zeros", "ltrim({0}, '0')", lambda one: one.lstrip("0"))
    if width := len(_commonest(r"^0\w+$", logged, by=lambda one: "0" * len(one))):
        sql = f"lpad({{0}}, greatest(length({{0}}), {width})::INTEGER, '0')"
        yield Respelling("lack leading zeros", sql, lambda one: one.rjust(width, "0"))


def _removing(affix: str, at_end: bool) -> Respelling:
    pattern = re.escape(affix) + "$" if at_end else "^" + re.escape(affix)
    return Respelling(
        f"have the {'suffix' if at_end else 'prefix'} {affix!r}",
        f"regexp_replace({{0}}, {literal(pattern)}, '')",
        lambda one: one.removesuffix(affix) if at_end else one.removeprefix(affix),
    )


def _adding(affix: str, at_end: bool) -> Respelling:
    return Respelling(
        f"lack the {'suffix' if at_end else 'prefix'} {affix!r}",
        f"({{0}} || {literal(affix)})" if at_end else f"({literal(affix)} || {{0}})",
        lambda one: one + affix if at_end else affix + one,
    )


def _commonest(pattern: str, ids: Collection[str], by: Callable[[str], str] = str) -> str:
    found = Counter(by(match[0]) for one in ids if (match := re.search(pattern, one)))
    return min(found, key=lambda affix: (-found[affix], affix), default="")
