"""A version's catalogue: how long each listing has been listed, and merging in newer rows."""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.attributes import BUILT_IN, Attribute, Kind, Origin
from listing2vec.core.catalogue import aligned, catalogue_schema, rows_among
from listing2vec.core.errors import InputError
from listing2vec.retrieval.listings import Listings

logger = logging.getLogger(__name__)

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


def with_first_seen(table: pa.Table, earlier: Listings, as_of: datetime) -> pa.Table:
    """Carry over when each listing first entered a version. `as_of` is the earlier version's."""
    rows = rows_among(table[c.LISTING_ID], earlier.listing_ids)
    known = c.FIRST_SEEN in earlier.column_names
    seen = earlier.column(c.FIRST_SEEN) if known else pa.nulls(len(earlier), _TIME)
    seen = seen.fill_null(pa.scalar(as_of, _TIME)).take(pa.array(rows, mask=rows < 0))
    return _with(table, c.FIRST_SEEN, seen)


def dated(table: pa.Table, clicks: Ints, as_of: datetime, new_days: float) -> pa.Table:
    """Add each listing's clicks and whether it is new. One not seen before is first seen now."""
    first_seen = table[c.FIRST_SEEN].fill_null(pa.scalar(as_of, _TIME))
    since = pa.scalar(as_of - timedelta(days=new_days), _TIME)
    created_since = pc.greater_equal(table[c.CREATED_AT], since).fill_null(True)
    recent = pc.and_(pc.greater_equal(first_seen, since), created_since)
    table = _with(table, c.FIRST_SEEN, first_seen).append_column(c.CLICKS, [clicks])
    return table.append_column(c.NEW, [_flags(recent) & (clicks == 0)])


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


def with_whole_file(old: Listings, file: pa.Table, kinds: Mapping[str, Kind]) -> pa.Table:
    """The catalogue after a whole listings file replaces the one that `old` was made from.

    What the events supplied stays. A listing that the earlier file had and this one lacks stays
    too, as inactive.
    """
    before, listed = _with_provenance(old, file, kinds)
    absent = rows_among(old.listing_ids, file[c.LISTING_ID]) < 0
    lost, had = (listed & absent & old.active).sum(), (listed & old.active).sum()
    if lost > had / 2:
        raise InputError(
            f"The catalogue lacks {lost:,} of the {had:,} active listings, and would delist them. "
            "Pass the whole catalogue, or give a file of changes to `refresh --changes`."
        )
    if lost:
        logger.info("%s listings are no longer in the catalogue, and become inactive.", f"{lost:,}")
    left_out = _with(before, c.ACTIVE, pc.if_else(listed, False, before[c.ACTIVE])).filter(absent)

    merged = aligned(before, file[c.LISTING_ID])
    for name in set(merged.column_names) & {*kinds, c.ACTIVE, c.CREATED_AT}:
        if name in file.column_names:
            merged = _with(merged, name, file[name])
        elif not pc.any(pc.equal(pc.list_flatten(before[c.FROM_EVENTS]), name)).as_py():
            merged = _with(merged, name, pa.nulls(len(file), merged[name].type))
    return pa.concat_tables([_from_file(merged, file, blanks_count=True), left_out])


def with_changes(old: Listings, changes: pa.Table, kinds: Mapping[str, Kind]) -> pa.Table:
    """The changed listings' rows. An empty cell or a missing column leaves a value as it was."""
    known = old.known_rows(changes[c.LISTING_ID].to_pylist())
    merged = aligned(conformed(old.take(known), kinds), changes[c.LISTING_ID])
    for name in set(merged.column_names) & set(changes.column_names) - {c.LISTING_ID}:
        merged = _with(merged, name, pc.coalesce(changes[name], merged[name]))
    return _from_file(merged, changes, blanks_count=False)


def _with_provenance(
    old: Listings, file: pa.Table, kinds: Mapping[str, Kind]
) -> tuple[pa.Table, Bools]:
    """The old catalogue, and which of its listings came from a file."""
    table = conformed(old.table, kinds)
    listed = _flags(table[c.IN_CATALOGUE].is_valid())
    if c.FROM_EVENTS in old.column_names:
        return table, listed
    # Store format 1 did not record this. What the file has no column for came from the events,
    # and so did a listing that has nothing else.
    in_file = [name for name in BUILT_IN if name in file.column_names]
    listed &= np.any([_flags(table[name].is_valid()) for name in in_file] or [listed], axis=0)
    others = [name for name in BUILT_IN if name not in in_file]
    rows = table.select(others).to_pylist() if others else [{}] * len(table)
    names = [[name for name, value in row.items() if value is not None] or None for row in rows]
    table = _with(table, c.FROM_EVENTS, pa.array(names, table[c.FROM_EVENTS].type))
    return _with(table, c.IN_CATALOGUE, pa.array(listed, mask=~listed)), listed


def _from_file(merged: pa.Table, file: pa.Table, *, blanks_count: bool) -> pa.Table:
    """Record that these listings, and the values that the file gave them, came from a file."""
    given = {name: _flags(file[name].is_valid()) | blanks_count for name in file.column_names}
    from_events = [
        names and ([name for name in names if name not in given or not given[name][row]] or None)
        for row, names in enumerate(merged[c.FROM_EVENTS].to_pylist())
    ]
    merged = _with(merged, c.FROM_EVENTS, pa.array(from_events, merged[c.FROM_EVENTS].type))
    return _with(merged, c.IN_CATALOGUE, pa.repeat(True, len(merged)))


def _with(table: pa.Table, name: str, column: pa.Array | pa.ChunkedArray) -> pa.Table:
    if name not in table.column_names:
        return table.append_column(name, column)
    return table.set_column(table.schema.get_field_index(name), name, column)


def _flags(column: pa.ChunkedArray) -> Bools:
    return np.array(column.to_numpy(zero_copy_only=False), bool)
