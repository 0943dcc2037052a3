"""What a file's path says about its rows: `date=2026-03-01/event=click/part-0.parquet`."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from urllib.parse import unquote

from listing2vec.logs.sources import Source

_DAY_KEY = r"(?:(?:\w*_)?(?:date|day|dt|ds)=)"
_DAYS = (
    rf"/{_DAY_KEY}?(\d{{4}})-(\d\d)-(\d\d)(?=[/.])",
    rf"/{_DAY_KEY}(\d{{4}})(\d\d)(\d\d)(?=/)",
    r"/(?:year=)?(\d{4})/(?:month=)?(\d\d?)/(?:day=)?(\d\d?)(?=/)",
)


def partition_day(source: Source) -> datetime | None:
    """The start of the day that the innermost dated folder, or the file's whole name, gives."""
    found = [match for form in _DAYS for match in re.finditer(form, source.url, re.IGNORECASE)]
    if found:
        year, month, day = map(int, max(found, key=re.Match.start).groups())
        with suppress(ValueError):
            return datetime(year, month, day, tzinfo=UTC)
    return None


def partition_values(source: Source) -> dict[str, str | None]:
    """The columns that a partitioned write moved out of the file and into folder names."""
    pairs = (folder.partition("=") for folder in source.url.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if equals
    }
