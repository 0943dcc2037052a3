"""The base classes of sources, and the reading of sources whose columns have types."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, Self

import numpy as np
import pyarrow as pa

from listing2vec.core.arrays import Ints
from listing2vec.core.errors import Listing2VecError
from listing2vec.logs import batches
from listing2vec.logs.batches import Chunk, RowBatch, Wanted

_EPOCH_UNITS = {1: 0, 10**3: 10**11, 10**6: 10**14, 10**9: 10**17}
"""The units of an epoch number, as ticks a second. Each maps to the smallest number that
`logs.times` reads in that unit.
"""


class SourceUnreachable(Listing2VecError, ConnectionError):
    """Remote storage or a database did not answer. A later try may succeed."""


@dataclass(frozen=True)
class Source:
    """A file or table that rows are read from."""

    url: str
    """The source's name in messages. It never holds a password."""
    lines_before: int = field(default=0, repr=False, kw_only=True)
    """If this is a piece of a text file or of a table, how many lines or rows precede it."""

    def stamp(self) -> str:
        """Return a fingerprint that changes whenever the source's rows change."""
        return repr(self)


@dataclass(frozen=True)
class TypedTable(Source):
    """A source that is read as typed columns, and not as lines of text."""

    def schema(self) -> pa.Schema:
        raise NotImplementedError

    def read(self, columns: list[str]) -> Iterable[pa.RecordBatch]:
        raise NotImplementedError

    def withheld(self) -> list[str]:
        """Return the columns that the user may not read. They are not in the schema."""
        return []


@dataclass(frozen=True, kw_only=True)
class WarehouseTable(TypedTable):
    """A table that can filter its own rows by time, so that only a window is read."""

    condition: str = "true"
    """The row filter, in SQL that PostgreSQL, DuckDB and Delta's engine all understand."""

    def maximum(self, column: str) -> Any:
        """Return the column's largest value among the rows that pass the filter, or None."""
        raise NotImplementedError

    def between(self, column: pa.Field, start: datetime, end: datetime) -> Self:
        """Return this table filtered to at least the rows with `start <= column < end`.

        The column holds times or epoch numbers. Its time zone is unknown, so the range is widened
        to whole days, plus one day at each end.
        """
        day, name = timedelta(days=1), '"' + column.name.replace('"', '""') + '"'
        first = max(start.date(), date(1970, 1, 2)) - day
        days = first, min(end.date(), date(2200, 1, 1)) + 2 * day
        if pa.types.is_temporal(column.type):
            limits = [(f"'{days[0]}'", f"'{days[1]}'")]
        else:
            low, high = (int(datetime.combine(d, time(), UTC).timestamp()) for d in days)
            limits = [
                (str(max(low * unit, least)), str(high * unit))
                for unit, least in _EPOCH_UNITS.items()
            ]
        spans = (f"({name} >= {low} AND {name} < {high})" for low, high in limits)
        return replace(self, condition=" OR ".join(spans))


@dataclass(frozen=True)
class _TypedRows:
    """The parser of typed chunks, which only has to concatenate them."""

    header: tuple[str, ...]
    schema: pa.Schema

    def __call__(self, contents: Sequence[pa.Table], arrivals: Ints) -> RowBatch:
        return RowBatch(list(self.header), pa.concat_tables(contents), arrivals)


def typed_chunks(
    schema: pa.Schema, read: Callable[[list[str]], Iterable[pa.RecordBatch]], wanted: Wanted
) -> Iterator[Chunk]:
    """Yield the wanted columns of a typed source in chunks.

    A struct is flattened into columns with dotted names, unless the reader wants every column or
    will run a `select`. A source without rows yields one empty chunk, which carries its header.
    """
    nested = wanted.others or wanted.for_select
    names = {field.name: [field.name] if nested else _leaves(field) for field in schema}
    header = tuple(name for field in schema for name in names[field.name])
    columns = [name for name, leaves in names.items() if wanted.others or wanted.among(leaves)]
    row = 1
    for rows in read(columns or schema.names[:1]):
        for start in range(0, len(rows), batches.BATCH_ROWS):
            cells = _plain(pa.table(rows.slice(start, batches.BATCH_ROWS)), nested)
            yield Chunk(_TypedRows(header, cells.schema), cells, np.arange(row, row + len(cells)))
            row += len(cells)
    if row == 1:
        cells = _plain(schema.empty_table(), nested)
        yield Chunk(_TypedRows(header, cells.schema), cells, np.arange(0))


def _leaves(field: pa.Field) -> list[str]:
    if not pa.types.is_struct(field.type):
        return [field.name]
    return [name for child in field.flatten() for name in _leaves(child)]


def _plain(cells: pa.Table, nested: bool) -> pa.Table:
    """Flatten structs unless `nested` is set, and cast string views, which Arrow cannot filter."""
    while not nested and any(pa.types.is_struct(field.type) for field in cells.schema):
        cells = cells.flatten()
    schema = pa.schema([field.with_type(_without_views(field.type)) for field in cells.schema])
    return cells if schema == cells.schema else cells.cast(schema)


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        items = _without_views(kind.value_type)
        return kind if items == kind.value_type else pa.list_(items)
    return pa.string() if pa.types.is_string_view(kind) else kind
