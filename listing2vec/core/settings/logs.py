"""Settings for reading events and catalogues."""

from typing import Literal

from pydantic import PositiveFloat

from listing2vec.core.settings.section import Section


class EventSettings(Section):
    format: Literal["auto", "csv", "tsv", "jsonl", "parquet", "sessions"] = "auto"
    """`auto` goes by the file's ending. `sessions` is one session of ids a line."""
    timezone: str = "UTC"
    """Zone of times that have no offset."""
    window_days: PositiveFloat | None = None
    """Use only this many days before the cut-off."""
    columns: dict[str, str] = {}
    """Our column name = theirs."""
    types: dict[str, list[str]] = {}
    """Our event type = their values. Other values are dropped and counted."""


class ListingSettings(Section):
    columns: dict[str, str] = {}
    """Our column name = theirs."""
