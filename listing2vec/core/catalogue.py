"""The catalogue's schema, and look-ups by id. A catalogue is an Arrow table of listings."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.attributes import ARROW_TYPES, Kind

Ids: TypeAlias = Sequence[str] | pa.Array | pa.ChunkedArray

_MANY_IDS = 50_000
"""Arrow's hash table of this many outgrows the cache, and a compiled one is much faster."""

CATALOGUE_SCHEMA = pa.schema(
    [
        (c.LISTING_ID, pa.string()),
        (c.MARKET, pa.string()),
        (c.LATITUDE, pa.float64()),
        (c.LONGITUDE, pa.float64()),
        (c.LISTING_TYPE, pa.string()),
        (c.PRICE, pa.float64()),
        (c.CAPACITY, pa.float64()),
        (c.TITLE, pa.string()),
        (c.ACTIVE, pa.bool_()),
        (c.CREATED_AT, pa.timestamp("us", "UTC")),
    ]
)
"""An unknown value is null, and a listing is inactive only where `active` is false."""


def catalogue_schema(declared: Mapping[str, Kind]) -> pa.Schema:
    """Return the schema of the built-in columns, the declared attributes and their provenance."""
    attributes = [(name, ARROW_TYPES[kind]) for name, kind in declared.items()]
    provenance = [(c.IN_CATALOGUE, pa.bool_()), (c.FROM_EVENTS, pa.list_(pa.string()))]
    return pa.schema([*CATALOGUE_SCHEMA, *attributes, *provenance])


def catalogue_of(records: Sequence[Mapping[str, Any]] = ()) -> pa.Table:
    """Return a catalogue made from records, each of which may lack some columns."""
    return pa.Table.from_pylist(list(records), CATALOGUE_SCHEMA)


def rows_among(wanted: Ids, ids: Ids) -> NDArray[np.int32]:
    """Return the position of each wanted id in `ids`, or -1 if it is absent."""
    texts = _text(wanted), _text(ids)
    if len(ids) < _MANY_IDS or any(one.null_count or one.type != pa.string() for one in texts):
        return rows_by_arrow(*texts)
    from listing2vec.native import matching

    return matching.positions(*text_buffers(texts[0]), *text_buffers(texts[1]))


def rows_by_arrow(wanted: Ids, ids: Ids) -> NDArray[np.int32]:
    """Do as `rows_among` does without a compiled module, as `fit` must."""
    return np.asarray(pc.index_in(_text(wanted), value_set=_text(ids)).fill_null(-1))


def text_buffers(texts: pa.Array) -> tuple[Ints, Ints]:
    """Return views of the offsets and the bytes of an array of strings."""
    _, offsets, data = texts.buffers()
    own = np.frombuffer(offsets, np.int32)[texts.offset : texts.offset + len(texts) + 1]
    return own, np.frombuffer(data, np.uint8)


def aligned(catalogue: pa.Table, listing_ids: Ids) -> pa.Table:
    """Return a catalogue row for each id, in order. An unknown id gets null attributes."""
    ids = _text(listing_ids)
    rows = rows_among(ids, catalogue[c.LISTING_ID])
    table = catalogue.take(pa.array(rows, mask=rows < 0))
    return table.set_column(table.schema.get_field_index(c.LISTING_ID), c.LISTING_ID, ids)


def codes(column: pa.ChunkedArray) -> NDArray[np.int32]:
    """Number a column's distinct values in order of appearance. Null becomes -1."""
    return np.asarray(column.combine_chunks().dictionary_encode().indices.fill_null(-1))


def names_of_known(table: pa.Table, cells: Mapping[str, Bools]) -> pa.Array:
    """Return, for each row, the names of the columns in which `cells` marks a non-null value.

    A row that has none gets null.
    """
    known = np.zeros((len(table), len(cells)), bool)
    for place, (name, marked) in enumerate(cells.items()):
        known[:, place] = marked & np.asarray(table[name].is_valid())
    names = pa.array(list(cells), pa.string()).take(np.nonzero(known)[1])
    offsets = pa.array(np.append(0, np.cumsum(known.sum(axis=1))), pa.int32())
    return pa.ListArray.from_arrays(offsets, names, mask=pa.array(~known.any(axis=1)))


def _text(ids: Ids) -> pa.Array:
    return ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else pa.array(ids, pa.string())
