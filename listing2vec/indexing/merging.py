"""Merging newer rows into a version's catalogue: a whole file, changes, or another version's."""

import logging
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools
from listing2vec.core.attributes import BUILT_IN, Kind
from listing2vec.core.catalogue import aligned, names_of_known, rows_among
from listing2vec.core.errors import InputError
from listing2vec.indexing.catalogues import conformed, flags, with_column
from listing2vec.retrieval.listings import LayeredListings, Listings

logger = logging.getLogger(__name__)


def with_whole_file(old: Listings, file: pa.Table, kinds: Mapping[str, Kind]) -> pa.Table:
    """The catalogue after a whole listings file replaces the one that `old` was made from.

    What the events supplied stays. A listing that the earlier file had and this one lacks stays
    too, as inactive.
    """
    before = _with_provenance(old, kinds, file.column_names)
    listed = flags(before[c.IN_CATALOGUE].is_valid())
    absent = rows_among(old.listing_ids, file[c.LISTING_ID]) < 0
    lost, had = (listed & absent & old.active).sum(), (listed & old.active).sum()
    if lost > had / 2:
        raise InputError(
            f"The catalogue lacks {lost:,} of the {had:,} active listings, and would delist them. "
            "Pass the whole catalogue, or give a file of changes to `refresh --changes`."
        )
    if lost:
        logger.info("%s listings are no longer in the catalogue, and become inactive.", f"{lost:,}")

    merged = aligned(before, file[c.LISTING_ID])
    for name in set(merged.column_names) & {*kinds, c.ACTIVE, c.CREATED_AT}:
        if name in file.column_names:
            merged = with_column(merged, name, file[name])
        elif not _from_events(before, name).any():
            merged = with_column(merged, name, pa.nulls(len(file), merged[name].type))
    given = {name: np.ones(len(file), bool) for name in file.column_names}
    return pa.concat_tables([_from_file(merged, given), _left_out(before, absent)])


def with_changes(old: Listings, changes: pa.Table, kinds: Mapping[str, Kind]) -> pa.Table:
    """The changed listings' rows. An empty cell or a missing column leaves a value as it was."""
    known = old.known_rows(changes[c.LISTING_ID].to_pylist())
    merged = aligned(conformed(old.take(known), kinds), changes[c.LISTING_ID])
    for name in set(merged.column_names) & set(changes.column_names) - {c.LISTING_ID}:
        merged = with_column(merged, name, pc.coalesce(changes[name], merged[name]))
    return _from_file(merged, {n: flags(changes[n].is_valid()) for n in changes.column_names})


def with_catalogue_of(old: Listings, today: Listings, names: Collection[str]) -> pa.Table:
    """The catalogue of `old` after that of another version replaces it in the columns `names`.

    What `today` knows only from events merely fills gaps, since `old` has events of its own.
    """
    before, now = conformed(old.table, old.kinds), conformed(today.table, today.kinds)
    merged, listed = aligned(before, today.listing_ids), flags(now[c.IN_CATALOGUE].is_valid())
    from_events = {name: _from_events(merged, name) for name in _supplied_by_events(merged)}
    for name in set(names) - {c.ACTIVE}:
        ours, theirs = _from_events(merged, name), _from_events(now, name)
        given = listed & ~theirs & (flags(now[name].is_valid()) | ~ours)
        from_events[name] = ~given & (ours | flags(merged[name].is_null()))
        values = pc.if_else(given, now[name], pc.coalesce(merged[name], now[name]))
        merged = with_column(merged, name, values)
    merged = with_column(merged, c.FROM_EVENTS, names_of_known(merged, from_events))
    for name in (c.ACTIVE, c.IN_CATALOGUE):
        merged = with_column(merged, name, now[name])
    absent = rows_among(old.listing_ids, today.listing_ids) < 0
    return pa.concat_tables([merged, _left_out(before, absent)])


def with_rows(old: Listings, rows: pa.Table, kinds: Mapping[str, Kind]) -> pa.Table:
    """The whole catalogue, with these rows added or in the place of its own."""
    others = rows_among(old.listing_ids, rows[c.LISTING_ID]) < 0
    return pa.concat_tables([_with_provenance(old, kinds, []).filter(others), rows])


def with_delistings(table: pa.Table, served: Listings, clicked: Collection[str]) -> pa.Table:
    """A run's catalogue, in which a delisted listing stays so until a listings file has it again.

    Otherwise the clicks that it once had would bring it back.
    """
    listed = table[c.LISTING_ID].filter(table[c.IN_CATALOGUE].is_valid())
    delisted = served.listing_ids.filter(~served.active)
    delisted = delisted.filter(rows_among(delisted, listed) < 0)
    lacking = delisted.filter(rows_among(delisted, table[c.LISTING_ID]) < 0)
    lacking = lacking.filter(rows_among(lacking, list(clicked)) >= 0)
    table = pa.concat_tables([table, aligned(table.slice(0, 0), lacking)])
    stays = rows_among(table[c.LISTING_ID], delisted) >= 0
    return with_column(table, c.ACTIVE, pc.if_else(stays, False, table[c.ACTIVE]))


def with_additions(table: pa.Table, served: Listings) -> pa.Table:
    """The catalogue of a run without a listings file, and the listings that only files told of."""
    listed = flags(served.column(c.IN_CATALOGUE).is_valid()) & served.active
    lacking = rows_among(served.listing_ids, table[c.LISTING_ID]) < 0
    added = served.take(np.flatnonzero(listed & lacking))
    shared = [field.name for field in added.schema if field in table.schema]
    return pa.concat_tables([table, added.select(shared)], promote_options="default")


def _left_out(before: pa.Table, absent: Bools) -> pa.Table:
    """The rows that a new catalogue lacks. Those that came from a file become inactive."""
    active = pc.if_else(before[c.IN_CATALOGUE].is_valid(), False, before[c.ACTIVE])
    return with_column(before, c.ACTIVE, active).filter(absent)


def _with_provenance(
    old: Listings, kinds: Mapping[str, Kind], file_columns: Collection[str]
) -> pa.Table:
    """The old catalogue, with which listings came from a file and which values from events."""
    table = conformed(old.table, kinds)
    if c.FROM_EVENTS in (old.base if isinstance(old, LayeredListings) else old).column_names:
        return table
    # Store format 1 did not record this. What the file has no column for came from the events,
    # and so did a listing that has nothing else.
    listed = flags(table[c.IN_CATALOGUE].is_valid())
    if in_file := [name for name in BUILT_IN if name in file_columns]:
        listed &= np.any([flags(table[name].is_valid()) for name in in_file], axis=0)
    others = {name: np.ones(len(table), bool) for name in BUILT_IN if name not in in_file}
    table = with_column(table, c.FROM_EVENTS, names_of_known(table, others))
    return with_column(table, c.IN_CATALOGUE, pa.array(listed, mask=~listed))


def _from_file(merged: pa.Table, given: Mapping[str, Bools]) -> pa.Table:
    """Record that these listings, and the cells that are marked as `given`, came from a file."""
    still = {
        name: _from_events(merged, name) & ~given.get(name, np.False_)
        for name in _supplied_by_events(merged)
    }
    merged = with_column(merged, c.FROM_EVENTS, names_of_known(merged, still))
    return with_column(merged, c.IN_CATALOGUE, pa.repeat(True, len(merged)))


def _supplied_by_events(table: pa.Table) -> list[str]:
    names = pc.unique(pc.list_flatten(table[c.FROM_EVENTS])).to_pylist()
    return [name for name in table.column_names if name in names]


def _from_events(table: pa.Table, name: str) -> Bools:
    """The rows whose value of this column came from the events."""
    lists, marked = table[c.FROM_EVENTS].combine_chunks(), np.zeros(len(table), bool)
    owners = np.repeat(np.arange(len(lists)), np.asarray(lists.value_lengths().fill_null(0)))
    marked[owners[flags(pc.equal(lists.flatten(), name))]] = True
    return marked
