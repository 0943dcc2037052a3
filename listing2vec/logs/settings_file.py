"""The commented settings file that `listing2vec init` writes."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import tomlkit

from listing2vec.core import columns as c
from listing2vec.core.catalogue import CATALOGUE_SCHEMA
from listing2vec.core.settings import Settings
from listing2vec.logs.survey import Columns, Survey

_OFFERED = {
    "timezone": 'timezone = "Europe/Paris"  # for times without an offset',
    "window_days": "window_days = 90  # use only the latest days",
    "time_format": 'time_format = "%d/%m/%Y %H:%M:%S"  # for dates such as 03/04/2026',
    "encoding": 'encoding = "cp1252"  # for text that is not UTF-8',
}
_NAMES_SHOWN = 40
_NOTES = {
    c.LISTING_ID: "required",
    c.TIMESTAMP: "required",
    c.USER_ID: "this or session_id is required",
    c.EVENT: "without it, every row is a click",
    c.SEQUENCE: "order within one timestamp",
    c.IMPRESSIONS: "a search's results, in one cell",
    c.MARKET: "the listing's place or category, not the visitor's",
}


def settings_text(found: Survey, settings: Settings) -> str:
    """TOML with the guesses in `found`, and with all that `settings` was explicitly given."""
    given = settings.model_dump(exclude_unset=True)
    events, listings = given.pop("events", {}), given.pop("listings", {})
    lines = [
        "# Settings for listing2vec. The names on the right are guesses: check them.",
        "# Every mapping is written ours = theirs.",
        "",
        "[events]",
    ]
    if found.events is None:
        lines.append('format = "sessions"  # one session of ids a line')
        lines += _options(events, skip=("format",))
    else:
        lines += _options(events)
        lines += [f"# {line}" for key, line in _OFFERED.items() if key not in events]
        carried = [name for name in c.ATTRIBUTES if name in found.events.guessed]
        offered = [] if found.listings or c.MARKET in carried else [c.MARKET]
        lines += _columns("events", found.events, [*c.EVENT_COLUMNS, *offered, *carried])
        lines += _types(found, events.get("types", {}))
    if options := _options(listings):
        lines += ["", "[listings]", *options]
    if found.listings:
        lines += _columns("listings", found.listings, CATALOGUE_SCHEMA.names)
    return "\n".join([*lines, "", tomlkit.dumps(given)]).rstrip() + "\n"


def _options(section: dict[str, Any], skip: Sequence[str] = ()) -> list[str]:
    return [_pair(k, v) for k, v in section.items() if k not in ("columns", "types", *skip)]


def _columns(section: str, columns: Columns, ours: Sequence[str]) -> Iterator[str]:
    yield from ("", f"[{section}.columns]")
    for our in dict.fromkeys([*ours, *columns.guessed]):
        line = _pair(our, columns.guessed[our]) if our in columns.guessed else f'# {our} = "..."'
        yield f"{line}  # {_NOTES[our]}" if our in _NOTES else line
    yield from _listed("Other columns in the file", [_value(name) for name in columns.unused])


def _types(found: Survey, given: dict[str, list[str]]) -> Iterator[str]:
    if not found.values and not given:
        return
    types = found.types | given
    yield from ("", "[events.types]")
    for our in c.EVENT_TYPES:
        yield _pair(our, types[our]) if our in types else f'# {our} = ["..."]'
    if both := [value for value in types.get(c.BOOK, []) if value in types.get(c.CLICK, [])]:
        yield from _listed("Both a click and, as a stand-in, a booking", list(map(_value, both)))
        yield "# A booking ends its session. For similar listings alone, leave `book` out: sessions"
        yield "# are then longer, and more listings get a trained vector."
    used = {value.lower() for values in types.values() for value in values}
    others = [f"{_value(v)} ({n:,})" for v, n in found.values.most_common() if v not in used]
    yield from _listed("Other values, which are dropped (rows in the sample)", others)


def _listed(title: str, items: Sequence[str]) -> list[str]:
    if not items:
        return []
    more = ", ..." if len(items) > _NAMES_SHOWN else ""
    text = f"{title}: {', '.join(items[:_NAMES_SHOWN])}{more}"
    return textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="#   ")


def _pair(key: str, value: Any) -> str:
    return f"{key} = {_value(value)}"


def _value(value: Any) -> str:
    return tomlkit.item(value).as_string()
