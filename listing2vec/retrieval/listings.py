"""A version's listings: ids, attributes and unit vectors, a row each."""

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Floats, Ints, Layered, Ragged, Rows, mapped
from listing2vec.core.attributes import BUILT_IN, Kind
from listing2vec.core.catalogue import aligned, rows_among, text_buffers
from listing2vec.core.cpus import in_threads, usable_cpus
from listing2vec.core.groups import Groups
from listing2vec.native import query as native

TRAINED = "trained"
"""The `source` of a vector that was learned from clicks."""
TOO_RARE_FILE = "too_rare.parquet"
"""Listings that were clicked, and have no row: under `min_count`, and not in the catalogue."""
_TABLE_FILE = "catalogue.arrow"


class Labels:
    """A column of labels as integer codes. Null is -1."""

    def __init__(self, column: pa.Array) -> None:
        encoded = column.dictionary_encode()
        self.codes: NDArray[np.int32] = np.asarray(encoded.indices.fill_null(-1))
        self._code_of = {name: code for code, name in enumerate(encoded.dictionary.to_pylist())}

    @property
    def names(self) -> Collection[Any]:
        return self._code_of.keys()

    def code(self, name: Any) -> int:
        """Return the code of a label. An unknown label gets a code that no row has."""
        return self._code_of.get(name, len(self._code_of))

    def of(self, row: int) -> list[int]:
        """Return the distinct codes of one row, which are none for null."""
        return [code] if (code := self.codes.item(row)) >= 0 else []


class LabelLists(Labels):
    """A column of lists of labels. `codes` has those of all the lists, one after another."""

    def __init__(self, column: pa.Array) -> None:
        super().__init__(column.flatten())
        self.lists = Ragged.of(self.codes, np.asarray(column.value_lengths().fill_null(0)))

    def of(self, row: int) -> list[int]:
        return sorted(set(self.lists[row].tolist()) - {-1})


class Listings:
    """A table of listings with their vectors. Filtered columns are decoded on first use."""

    def __init__(
        self,
        table: pa.Table,
        vectors: Rows,
        kinds: Mapping[str, Kind] = BUILT_IN,
        lookup: NDArray[np.uint64] | None = None,
    ) -> None:
        self._table = table.combine_chunks()
        self.vectors = vectors
        self.kinds = kinds
        """The kind of each attribute."""
        self._lookup = lookup
        self._labels: dict[str, Labels] = {}
        self._numbers: dict[str, Floats] = {}
        self._market_rows: dict[int, slice | Ints] = {}

    @classmethod
    def open(cls, folder: Path, kinds: Mapping[str, Kind] = BUILT_IN) -> Self:
        table = pa.ipc.open_file(pa.memory_map(str(folder / _TABLE_FILE))).read_all()
        return cls(table, mapped(folder / "vectors.npy"), kinds, mapped(folder / "id_lookup.npy"))

    def save(self, folder: Path) -> None:
        with pa.ipc.new_file(str(folder / _TABLE_FILE), self.table.schema) as file:
            file.write_table(self.table)
        np.save(folder / "vectors.npy", self.vectors[:])
        np.save(folder / "id_lookup.npy", self._id_column.lookup)

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def table(self) -> pa.Table:
        return self._table

    @property
    def column_names(self) -> list[str]:
        return list(self._table.column_names)

    def column(self, name: str) -> pa.Array:
        return self._table[name].chunk(0)

    def per_row(self, name: str, compute: Callable[[pa.Array], pa.Array]) -> NDArray[Any]:
        """Compute a number or a flag from each row's value, without copying the column."""
        return np.asarray(compute(self.column(name)))

    def take(self, rows: Ints) -> pa.Table:
        return self._table.take(rows)

    def row(self, listing_id: str) -> int | None:
        return None if (row := self.id_index.row(listing_id)) < 0 else row

    def rows(self, listing_ids: Iterable[str]) -> NDArray[np.int32]:
        """Return the row of each id, or -1 for an unknown one."""
        return self.id_index.rows(listing_ids, False)

    def ids(self, rows: Iterable[int]) -> list[str]:
        return self.id_index.ids(rows)

    def known_rows(self, listing_ids: Iterable[str]) -> NDArray[np.int32]:
        """Return the rows of the known ids, in order."""
        return self.id_index.rows(listing_ids, True)

    def row_or_representative(self, listing_id: str) -> int | None:
        """Return a listing's row. A group's id gives the variant that stands for the group."""
        if (row := self.row(listing_id)) is not None or not self.groups:
            return row
        groups = self.labels(c.GROUP_ID)
        if str(listing_id) not in groups.names:
            return None
        return int(self.groups.rows[np.argmax(groups.codes == groups.code(str(listing_id)))])

    def rows_with_variants(self, listing_ids: Iterable[str]) -> Ints:
        """Return the rows of these ids, and of the variants of any that name a group."""
        ids = list(listing_ids)
        rows = self.known_rows(ids)
        if not ids or c.GROUP_ID not in self.kinds:
            return rows
        groups = self.labels(c.GROUP_ID)
        named = [groups.code(one) for one in map(str, ids) if one in groups.names]
        return np.union1d(rows, np.flatnonzero(np.isin(groups.codes, named))) if named else rows

    def record(self, row: int) -> dict[str, Any]:
        record: dict[str, Any] = self.take(np.array([row])).to_pylist()[0]
        return record if self.active[row] else record | {c.ACTIVE: False}

    def without(self, listing_ids: Collection[str]) -> Self:
        """Return the same listings, with these ones and their variants inactive."""
        listings = copy.copy(self)
        listings.active = self.active.copy()
        listings.active[self.rows_with_variants(listing_ids)] = False
        return listings

    def labels(self, name: str) -> Labels:
        if name not in self._labels:
            column = self.column(name)
            if name == c.GROUP_ID:  # A listing that names no group is the parent of its own.
                column = pc.coalesce(column, self.listing_ids)
            self._labels[name] = (LabelLists if pa.types.is_list(column.type) else Labels)(column)
        return self._labels[name]

    def numbers(self, name: str) -> Floats:
        """Return a column of numbers, in which an unknown one is NaN."""
        if name not in self._numbers:
            self._numbers[name] = self.column(name).to_numpy(zero_copy_only=False)
        return self._numbers[name]

    def all_unknown(self, name: str) -> bool:
        return bool(self._table[name].null_count == len(self._table))

    def market_rows(self, market: int) -> slice | Ints:
        """Return a market's rows, as a slice if they lie together. -1 is the whole catalogue."""
        if market < 0:
            return slice(0, len(self))
        if (scope := self._market_rows.get(market)) is None:
            rows = self.rows_by_market[market]
            whole = len(rows) and rows[-1] - rows[0] == len(rows) - 1
            scope = slice(int(rows[0]), int(rows[-1]) + 1) if whole else rows
            self._market_rows[market] = scope
        return scope

    @cached_property
    def listing_ids(self) -> pa.Array:
        return self.column(c.LISTING_ID)

    @cached_property
    def markets(self) -> NDArray[np.int32]:
        return self.labels(c.MARKET).codes

    @cached_property
    def clicks(self) -> Ints:
        return np.asarray(self.column(c.CLICKS))

    @cached_property
    def active(self) -> Bools:
        """Which rows may be shown. The variants of a parent that may not be shown are left out."""
        active = self.column(c.ACTIVE).fill_null(True)
        if c.GROUP_ID in self.kinds:
            parents = pc.index_in(self.column(c.GROUP_ID), value_set=self.column(c.LISTING_ID))
            active = pc.and_(active, active.take(parents).fill_null(True))
        return _flags(active)

    @cached_property
    def new(self) -> Bools:
        """Marks the listings without clicks that are not known to have been listed for long."""
        return _flags(self.column(c.NEW))

    @cached_property
    def dormant(self) -> Bools:
        """Marks the listings that have no clicks, although they have been listed for long."""
        return (self.clicks == 0) & ~self.new

    @cached_property
    def groups(self) -> Groups:
        """The groups of variants. It is false if there are none."""
        if c.GROUP_ID not in self.kinds:
            return Groups(pa.table({c.LISTING_ID: pa.array([], pa.string())}))
        ids = {name: self.column(name) for name in (c.LISTING_ID, c.GROUP_ID)}
        return Groups(pa.table(ids | {c.ACTIVE: self.active}))

    @cached_property
    def cards(self) -> Bools:
        """The active listings, with only the one that stands for each group of variants."""
        if not self.groups:
            return self.active
        return np.asarray(self.active & (self.groups.rows == np.arange(len(self))))

    @cached_property
    def trained_rows(self) -> Ints:
        return np.flatnonzero(_flags(pc.equal(self.column(c.SOURCE), TRAINED)))

    @cached_property
    def id_index(self) -> native.Ids:
        return native.Ids(self._id_column, None)

    @cached_property
    def _id_column(self) -> native.IdColumn:
        return _id_column(self.listing_ids, self._lookup)

    @cached_property
    def rows_by_market(self) -> Ragged:
        """Each market's rows. The last market is empty, and stands for an unknown name."""
        unknown, *sizes = np.bincount(self.markets + 1)
        return Ragged.of(self.markets.argsort(kind="stable")[unknown:], [*sizes, 0])


class LayeredListings(Listings):
    """A version's listings under a layer of changes. An edited listing keeps its row, and added
    ones follow the last. Only `table` copies all that the base holds."""

    def __init__(self, base: Listings, layer: Listings, rows: Ints) -> None:
        """`rows` has the row of each of the layer's listings, in ascending order."""
        self.base, self.layer, self.changed_rows = base, layer, rows
        self.slots = np.full(max(len(base), int(rows[-1]) + 1), -1, np.int32)
        self.slots[rows] = np.arange(len(rows))
        vectors = Layered(base.vectors[:], layer.vectors[:], self.slots)
        super().__init__(layer.table, vectors, layer.kinds)

    @cached_property
    def table(self) -> pa.Table:
        return pa.table({name: self.column(name) for name in self.column_names})

    def column(self, name: str) -> pa.Array:
        both = pa.concat_arrays([self._base_table[name].chunk(0), self.layer.column(name)])
        return both.take(
            np.where(self.slots < 0, np.arange(len(self)), len(self.base) + self.slots)
        )

    def per_row(self, name: str, compute: Callable[[pa.Array], pa.Array]) -> NDArray[Any]:
        base = np.asarray(compute(self._base_table[name].chunk(0)))
        return Layered(base, self.layer.per_row(name, compute), self.slots)[:]

    def all_unknown(self, name: str) -> bool:
        return super().all_unknown(name) and self._base_table[name].null_count == len(self.base)

    def take(self, rows: Ints) -> pa.Table:
        slots = self.slots[rows]
        parts = self._base_table.take(rows[slots < 0]), self.layer.take(slots[slots >= 0])
        return pa.concat_tables(parts).take((slots >= 0).argsort(kind="stable").argsort())

    @cached_property
    def id_index(self) -> native.Ids:
        added = self.layer.listing_ids.slice(self.changed_rows.searchsorted(len(self.base)))
        return native.Ids(self.base._id_column, _id_column(added))

    @cached_property
    def _base_table(self) -> pa.Table:
        """The base's table with the layer's columns. A newly declared attribute is unknown."""
        base, schema = self.base.table, self.layer.table.schema
        known = {name: base[name] for name in base.column_names}
        columns = [known.get(field.name, pa.nulls(len(base), field.type)) for field in schema]
        return pa.table(columns, schema.names).cast(schema)


def joined(catalogue: pa.Table, listing_ids: list[str] | pa.Array) -> pa.Table:
    """Return the catalogue and the ids that it lacks, in the order of a version's rows.

    That order is by market, type and price, so that a market is one slice of the vectors, and a
    filter's rows lie together.
    """
    ids = pa.array(listing_ids, pa.string())
    if c.IN_CATALOGUE not in catalogue.column_names:
        catalogue = catalogue.append_column(c.IN_CATALOGUE, pa.repeat(True, len(catalogue)))
    lacking = ids.filter(rows_among(ids, catalogue[c.LISTING_ID]) < 0)
    table = pa.concat_tables([catalogue, aligned(catalogue.slice(0, 0), lacking)])
    # Sorting by one small integer after another is far faster than comparing whole rows.
    by_id = np.asarray(pc.sort_indices(table[c.LISTING_ID].combine_chunks()))
    keys = [_ranks(table[name])[by_id] for name in (c.PRICE, c.LISTING_TYPE, c.MARKET)]
    order = by_id[np.lexsort(keys)]
    columns = in_threads(lambda one: one.combine_chunks().take(order), table.columns, usable_cpus())
    return pa.table(list(columns), schema=table.schema)


def _ranks(column: pa.ChunkedArray) -> Ints:
    """Replace each value with its position among the distinct ones, in which null comes last."""
    encoded = column.combine_chunks().dictionary_encode("encode")
    ranks = np.asarray(pc.rank(encoded.dictionary))
    return np.asarray(ranks.astype(np.min_scalar_type(len(ranks)))[np.asarray(encoded.indices)])


def _id_column(ids: pa.Array, lookup: NDArray[np.uint64] | None = None) -> native.IdColumn:
    return native.IdColumn(*text_buffers(ids), lookup)


def _flags(column: pa.Array) -> Bools:
    return np.asarray(column.to_numpy(zero_copy_only=False), bool)
