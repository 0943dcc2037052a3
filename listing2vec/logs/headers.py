"""Checks that event files have the columns that a run needs, and that the settings name."""

import logging
from collections.abc import Collection, Mapping

from listing2vec.core import columns as c
from listing2vec.core.errors import InputError
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.batches import located
from listing2vec.logs.cleaning import COLUMNS
from listing2vec.logs.names import bind, missing_column
from listing2vec.logs.sources import Source
from listing2vec.logs.synonyms import guess_columns

logger = logging.getLogger(__name__)

_REQUIRED = ((c.LISTING_ID, c.IMPRESSIONS), (c.TIMESTAMP,), (c.USER_ID, c.SESSION_ID))


def check_header(source: Source, header: list[str], settings: EventSettings) -> None:
    if not header:
        return  # Not one line of the file is a JSON object with keys, so all are bad rows.
    with located(source.url):
        found = bind(header, COLUMNS, settings.columns)
        if len(header) == 1 and not found:
            raise InputError(
                'There is no header of event columns. Set events.format = "sessions" if each '
                "line is a session of ids."
            )
        for names in _REQUIRED:
            if found.keys().isdisjoint(names):
                raise missing_column(names[0], header, settings.columns, "events")


def warn_of_untyped(headers: Mapping[Source, list[str]], settings: EventSettings) -> None:
    """Name a file whose rows all count as clicks, where that is probably not meant."""
    untyped = [s for s, h in headers.items() if h and not bind(h, [c.EVENT], settings.columns)]
    if not untyped or settings.columns.get(c.EVENT) == "":
        return
    likely = guess_columns(headers[untyped[0]], [c.EVENT], "events").get(c.EVENT)
    if likely or len(untyped) < sum(map(bool, headers.values())):
        logger.warning(
            "%s%s has no event column, so every row counts as a click.%s",
            untyped[0].url,
            f", like {len(untyped) - 1} more file(s)," if untyped[1:] else "",
            f' Set events.columns.event to {likely!r}, or to "" if that is right.'
            if likely
            else "",
        )


def check_mapping(
    found: Collection[str], source: Source, header: list[str], settings: EventSettings
) -> None:
    """A file may lack an optional column, but a mapped one that no file has is a mistake."""
    named = [our for our, their in settings.columns.items() if their]
    if settings.types and settings.columns.get(c.EVENT) != "":
        named.append(c.EVENT)
    for our in named:
        if our not in found:
            with located(source.url):
                raise missing_column(our, header, settings.columns, "events")
