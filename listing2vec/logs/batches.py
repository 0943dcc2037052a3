"""What the reader of every file format yields."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from listing2vec.core.arrays import Ints
from listing2vec.core.errors import InputError
from listing2vec.logs.names import name_key

BATCH_CHARACTERS = 16 << 20
BATCH_ROWS = 1 << 18


@dataclass(frozen=True)
class Wanted:
    """The column names that a caller looks for. They also tell a header from a title."""

    names: frozenset[str]
    others: bool = False
    """Whether the caller needs the file's other columns too."""

    def among(self, header: list[str]) -> list[str]:
        keys = {name_key(name) for name in self.names}
        return [name for name in header if name_key(name) in keys]


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of one file, under the file's own column names."""

    header: list[str]
    """All the file's columns. `cells` may lack those that were not wanted."""
    cells: pa.Table
    lines: Ints
    """The line on which each row starts, or its number in a Parquet file, from 1."""
    malformed: dict[int, str] = field(default_factory=dict)
    """By line, the text of rows that could not be split into the file's columns."""


PendingBatch = Callable[[], Batch]
"""Files are read in order, but the parsing of a batch may be left to any thread."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say in which file or column an `InputError` arose."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None
