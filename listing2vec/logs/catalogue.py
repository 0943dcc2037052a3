"""The catalogue, from the user's listings file and from attributes that events carry."""

import logging
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.catalogue import CATALOGUE_SCHEMA, aligned, rows_among
from listing2vec.core.errors import InputError, SettingsError
from listing2vec.core.events import EventLog
from listing2vec.core.settings import Settings
from listing2vec.core.settings.logs import EventSettings
from listing2vec.logs.attributes import Unread, to_attribute
from listing2vec.logs.batches import Wanted, located
from listing2vec.logs.database import connect, parquet_scan
from listing2vec.logs.names import bind, sought
from listing2vec.logs.tables import read_whole, require
from listing2vec.logs.texts import to_ids, to_text

logger = logging.getLogger(__name__)


def read_catalogue(
    location: str | None,
    settings: Settings,
    events: EventLog | None = None,
    *,
    extra: Sequence[str] = (),
) -> pa.Table:
    """A row per listing: `CATALOGUE_SCHEMA`, then as text those `extra` columns that the file has.

    Attributes that `events` carry supply the listings, and whole columns, that the file lacks.
    """
    extra = [name for name in extra if name not in CATALOGUE_SCHEMA.names]
    table = pa.table({c.LISTING_ID: pa.array([], pa.string())})
    if location is not None:
        table = _read_file(str(location), settings, extra)
    if events is not None and set(c.ATTRIBUTES) & set(events.columns):
        carried = _carried_by(events, settings)
        matching = aligned(carried, table[c.LISTING_ID].combine_chunks())
        for name in set(carried.column_names) - set(table.column_names):
            table = table.append_column(name, matching[name])
        listed = pc.is_in(carried[c.LISTING_ID], table[c.LISTING_ID].combine_chunks())
        table = pa.concat_tables(
            [table, carried.filter(pc.invert(listed))], promote_options="default"
        )
    whole = pa.concat_tables([CATALOGUE_SCHEMA.empty_table(), table], promote_options="default")
    return whole.combine_chunks()


def warn_if_mismatched(location: str, catalogue: pa.Table, clicked: Sequence[str]) -> None:
    lacking = np.flatnonzero(rows_among(clicked, catalogue[c.LISTING_ID]) < 0)
    if len(lacking) > len(clicked) / 2:
        logger.warning(
            "%s lacks %s of the %s listings in the sessions, such as %r, so they have no market "
            "and pass no filter. Check that it is whole, and that its ids are those of the events.",
            *(location, f"{len(lacking):,}", f"{len(clicked):,}", clicked[lacking[0]]),
        )


def catalogue_file_settings(settings: Settings) -> EventSettings:
    """How the catalogue's text is read: as the events', but for its own encoding."""
    encoding = settings.listings.encoding or settings.events.encoding
    return settings.events.model_copy(update={"encoding": encoding, "format": "auto"})


def _read_file(location: str, settings: Settings, extra: Sequence[str]) -> pa.Table:
    mapping = settings.listings.columns
    typed = [*settings.features.listing_columns, *settings.features.user_columns]
    known = {*CATALOGUE_SCHEMA.names, *extra, *(name.removeprefix("mean_") for name in typed)}
    if unknown := sorted(mapping.keys() - known):
        raise SettingsError(
            f"Unknown setting listings.columns.{unknown[0]}. Write ours = theirs, with one of "
            f"features.listing_columns or these on the left: {', '.join(CATALOGUE_SCHEMA.names)}."
        )
    ours = list(dict.fromkeys([*CATALOGUE_SCHEMA.names, *extra]))
    required = [c.LISTING_ID, *(our for our in ours if mapping.get(our))]
    wanted = Wanted(sought(ours, mapping))
    parts, unread = [], Unread()
    for batch in read_whole(location, catalogue_file_settings(settings), wanted):
        with located(location):
            require(batch.header, required, mapping, "listings")
            bound = bind(batch.header, ours, mapping)
        part = {}
        for our, their in bound.items():
            column = batch.cells[their]
            with located(f"{location}, column {their}"):
                if our in c.ATTRIBUTES:
                    part[our] = to_attribute(our, column, settings.events.decimal, unread)
                else:
                    part[our] = to_ids(column) if our == c.LISTING_ID else to_text(column)
        parts.append(pa.table(part))
    unread.warn(location)
    table = pa.concat_tables(parts, promote_options="default")
    return _one_row_each(_with_ids(table, location), location)


def _with_ids(table: pa.Table, location: str) -> pa.Table:
    """Leave out the rows without an id, and a spreadsheet's closing row of totals."""
    if len(table) and str(table[c.LISTING_ID][-1]).lower() == "total":
        logger.warning("%s: Skipped the last row, which holds totals.", location)
        table = table[:-1]
    if missing := table[c.LISTING_ID].null_count:
        logger.warning("%s: Skipped %d row(s) with no listing_id.", location, missing)
        table = table.filter(table[c.LISTING_ID].is_valid())
    if not len(table):
        raise InputError(f"{location} has no listings. Export it again, or leave out --listings.")
    return table


def _one_row_each(table: pa.Table, location: str) -> pa.Table:
    if pc.count_distinct(table[c.LISTING_ID]).as_py() == len(table):
        return table
    distinct = table.group_by(table.column_names, use_threads=False).aggregate([])
    counts = pc.value_counts(distinct[c.LISTING_ID])
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if len(repeated):
        rows = distinct.filter(pc.equal(distinct[c.LISTING_ID], repeated[0]))
        first, second = rows[:2].to_pylist()
        name = next(name for name in first if first[name] != second[name])
        raise InputError(
            f"{location} has different rows for {len(repeated):,} listing(s): "
            f"{first[c.LISTING_ID]!r} has {name} {first[name]!r} and {second[name]!r}. "
            "Keep one row for each listing_id."
        )
    return aligned(distinct, pc.unique(table[c.LISTING_ID]))


def _carried_by(events: EventLog, settings: Settings) -> pa.Table:
    """Each listing's most frequent market (the latest, in a tie) and other latest known values."""
    latest = [name for name in c.ATTRIBUTES if name in events.columns and name != c.MARKET]
    # One integer orders by time and then arrival, in an aggregate that can spill to disk.
    rows = f"""(
        SELECT *, epoch_us(timestamp)::HUGEINT * {1 << 63} + arrival AS recency
        FROM {parquet_scan(events.folder)} WHERE listing_id IS NOT NULL
    )"""
    values = "".join(f", arg_max({name}, recency) AS {name}" for name in latest)
    query = f"SELECT listing_id{values} FROM {rows} GROUP BY listing_id"
    if c.MARKET in events.columns:
        query = f"""
            FROM ({query}) LEFT JOIN (
                SELECT listing_id, market FROM {rows} WHERE market IS NOT NULL
                GROUP BY listing_id, market
                QUALIFY 1 = row_number() OVER (
                    PARTITION BY listing_id ORDER BY count(*) DESC, max(recency) DESC
                )
            ) USING (listing_id)
        """
    with connect(settings, events.folder.parent) as database:
        return database.sql(f"{query} ORDER BY listing_id").to_arrow_table()
