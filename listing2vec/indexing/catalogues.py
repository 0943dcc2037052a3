"""A version's catalogue: its columns, and how long each listing has been listed."""

from collections.abc import Mapping
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.attributes import BUILT_IN, Attribute, Kind, Origin
from listing2vec.core.catalogue import catalogue_schema, rows_among
from listing2vec.retrieval.listings import Listings

_TIME = pa.timestamp("us", "UTC")


def conformed(table: pa.Table, kinds: Mapping[str, Kind]) -> pa.Table:
    """Exactly the columns that a version keeps. Undeclared ones go, and missing ones are null."""
    declared = {name: kind for name, kind in kinds.items() if name not in BUILT_IN}
    schema = catalogue_schema(declared).append(pa.field(c.FIRST_SEEN, _TIME))
    columns = [
        table[field.name]
        if field.name in table.column_names and table[field.name].type == field.type
        else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def rows_in(listings: Listings, ids: pa.Array | pa.ChunkedArray) -> Ints:
    """The row of each of these distinct ids, or -1. It hashes only them, as they may be few."""
    places, rows = rows_among(listings.listing_ids, ids), np.full(len(ids), -1)
    rows[places[places >= 0]] = np.flatnonzero(places >= 0)
    return rows


def with_first_seen(table: pa.Table, earlier: Listings, as_of: datetime) -> pa.Table:
    """Carry over when each listing first entered a version. `as_of` is the earlier version's."""
    rows = rows_among(table[c.LISTING_ID], earlier.listing_ids)
    known = c.FIRST_SEEN in earlier.column_names
    seen = earlier.column(c.FIRST_SEEN) if known else pa.nulls(len(earlier), _TIME)
    seen = seen.fill_null(pa.scalar(as_of, _TIME)).take(pa.array(rows, mask=rows < 0))
    return with_column(table, c.FIRST_SEEN, seen)


def dated(table: pa.Table, clicks: Ints, as_of: datetime, new_days: float) -> pa.Table:
    """Add each listing's clicks and whether it is new. One not seen before is first seen now."""
    first_seen = table[c.FIRST_SEEN].fill_null(pa.scalar(as_of, _TIME))
    since = pa.scalar(as_of - timedelta(days=new_days), _TIME)
    created_since = pc.greater_equal(table[c.CREATED_AT], since).fill_null(True)
    recent = pc.and_(pc.greater_equal(first_seen, since), created_since)
    table = with_column(table, c.FIRST_SEEN, first_seen).append_column(c.CLICKS, [clicks])
    return table.append_column(c.NEW, [flags(recent) & (clicks == 0)])


def attributes_of(table: pa.Table, kinds: Mapping[str, Kind]) -> dict[str, Attribute]:
    counted = pc.value_counts(pc.list_flatten(table[c.FROM_EVENTS])).to_pylist()
    from_events = {entry["values"]: entry["counts"] for entry in counted}
    attributes = {}
    for name, kind in kinds.items():
        events = from_events.get(name, 0)
        known: dict[Origin, int] = {
            "catalogue": len(table) - table[name].null_count - events,
            "events": events,
        }
        attributes[name] = Attribute(kind=kind, known={o: n for o, n in known.items() if n})
    return attributes


def with_column(table: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    if name not in table.column_names:
        return table.append_column(name, column)
    return table.set_column(table.schema.get_field_index(name), name, column)


def flags(column: pa.Array | pa.ChunkedArray) -> Bools:
    return np.array(column.to_numpy(zero_copy_only=False), bool)
