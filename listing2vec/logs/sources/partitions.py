"""What a file's path says about its rows: `date=2026-03-01/event=click/part-0.parquet`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from urllib.parse import unquote

from listing2vec.logs.sources.files import File

_DAY_KEY = r"(?:(?:\w*_)?(?:date|day|dt|ds)=)"
_DAYS = (
    rf"/{_DAY_KEY}?(\d{{4}})-(\d\d)-(\d\d)(?=[/.])",
    rf"/{_DAY_KEY}(\d{{4}})(\d\d)(\d\d)(?=/)",
    r"/(?:year=)?(\d{4})/(?:month=)?(\d\d?)/(?:day=)?(\d\d?)(?=/)",
)


def partition_days(files: Sequence[File]) -> dict[File, datetime]:
    """The start of each dated file's day, if the dates are those of daily partitions.

    One date is as likely that of an export. So are bare dates, with no `date=`, unless two of them
    are consecutive.
    """
    days, keyed = {}, False
    for file in files:
        found = [match for form in _DAYS for match in re.finditer(form, file.url, re.IGNORECASE)]
        if innermost := max(found, key=re.Match.start, default=None):
            year, month, day = map(int, innermost.groups())
            with suppress(ValueError):
                days[file] = datetime(year, month, day, tzinfo=UTC)
                keyed |= "=" in innermost[0]
    gaps = [later - earlier for earlier, later in pairwise(sorted(set(days.values())))]
    return days if gaps and (keyed or min(gaps).days == 1) else {}


def partition_values(url: str) -> dict[str, str | None]:
    """The columns that a partitioned write moved out of the file and into folder names."""
    pairs = (folder.partition("=") for folder in url.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in pairs
        if equals
    }
