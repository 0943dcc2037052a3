"""A version's listings: ids, attributes and unit vectors, a row each."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Floats, Ints, mapped
from listing2vec.core.catalogue import aligned, rows_among
from listing2vec.core.errors import InputError

TRAINED = "trained"
"""The `source` of a vector that no cold-start rule gave."""
TOO_RARE_FILE = "too_rare.parquet"
"""Listings that were clicked, and have no row: under `min_count`, and not in the catalogue."""
_ROW_BITS = 32


class Labels:
    """A text column as integer codes. Null is -1."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        encoded = column.combine_chunks().dictionary_encode()
        self.codes: NDArray[np.int32] = np.asarray(encoded.indices.fill_null(-1))
        self._code_of = {name: code for code, name in enumerate(encoded.dictionary.to_pylist())}

    @property
    def names(self) -> Collection[str]:
        return self._code_of.keys()

    def code(self, name: str) -> int:
        """The code of `name`. One that no row has gets a code that no row has."""
        return self._code_of.get(name, len(self._code_of))


class Listings:
    """Rows are grouped by market, unknown markets last, so a market is one slice of `vectors`."""

    def __init__(self, table: pa.Table, vectors: Floats, lookup: Ints | None = None) -> None:
        self.table = table.combine_chunks()
        self.vectors = vectors
        self.listing_ids: pa.Array = self.table[c.LISTING_ID].chunk(0)
        # Ids are read straight from the mapped buffers, which worker processes share. A dict
        # would cost each of them hundreds of megabytes on a large catalogue.
        _, offsets, text = self.listing_ids.buffers()
        self._id_offsets = memoryview(offsets).cast("i")[self.listing_ids.offset :]
        self._id_text = memoryview(text).cast("B")
        self._lookup = (self._hashed_rows() if lookup is None else lookup).data

    @classmethod
    def open(cls, folder: Path) -> Self:
        table = pa.ipc.open_file(pa.memory_map(str(folder / "catalogue.arrow"))).read_all()
        return cls(table, mapped(folder / "vectors.npy"), mapped(folder / "id_lookup.npy"))

    def save(self, folder: Path) -> None:
        with pa.ipc.new_file(str(folder / "catalogue.arrow"), self.table.schema) as file:
            file.write_table(self.table)
        np.save(folder / "vectors.npy", self.vectors)
        np.save(folder / "id_lookup.npy", self._lookup)

    def __len__(self) -> int:
        return len(self.vectors)

    def row(self, listing_id: str) -> int | None:
        if not isinstance(listing_id, str | int | np.integer):
            raise InputError(f"A listing id is a string, not {listing_id!r:.80}.")
        wanted = str(listing_id).encode(errors="surrogatepass")
        digest, lookup, offsets = crc32(wanted), self._lookup, self._id_offsets
        for place in range(bisect_left(lookup, digest << _ROW_BITS), len(lookup)):
            found, row = divmod(lookup[place], 1 << _ROW_BITS)
            if found != digest:
                break
            if self._id_text[offsets[row] : offsets[row + 1]] == wanted:
                return row
        return None

    def known_rows(self, listing_ids: Iterable[str]) -> NDArray[np.int32]:
        """The rows of those ids that have one, in order."""
        return np.array([row for row in map(self.row, listing_ids) if row is not None], np.int32)

    def ids(self, rows: Iterable[int]) -> list[str]:
        text, offsets = self._id_text, self._id_offsets
        return [str(text[offsets[row] : offsets[row + 1]], "utf-8") for row in rows]

    def record(self, row: int) -> dict[str, Any]:
        return dict(self.table.slice(row, 1).to_pylist()[0])

    @property
    def markets(self) -> NDArray[np.int32]:
        return self.market_labels.codes

    def market_span(self, market: int) -> slice:
        """The rows of a market's code. An unknown market, -1, spans the whole catalogue."""
        if market < 0:
            return slice(0, len(self))
        return slice(self._market_starts[market], self._market_starts[market + 1])

    @cached_property
    def market_labels(self) -> Labels:
        return Labels(self.table[c.MARKET])

    @cached_property
    def type_labels(self) -> Labels:
        return Labels(self.table[c.LISTING_TYPE])

    @cached_property
    def prices(self) -> Floats:
        return np.asarray(self.table[c.PRICE])

    @cached_property
    def capacities(self) -> Floats:
        return np.asarray(self.table[c.CAPACITY])

    @cached_property
    def active(self) -> Bools:
        return np.asarray(self.table[c.ACTIVE].fill_null(True))

    @cached_property
    def trained_rows(self) -> Ints:
        return np.flatnonzero(pc.equal(self.table[c.SOURCE], TRAINED))

    @cached_property
    def _market_starts(self) -> list[int]:
        """Ends with an empty market: the one that `Labels.code` gives an unknown name."""
        return [0, *np.cumsum([*np.bincount(self.markets + 1)[1:], 0]).tolist()]

    def _hashed_rows(self) -> NDArray[np.uint64]:
        """Each id's checksum beside its row, in one sorted array."""
        text, offsets = self._id_text, self._id_offsets
        rows = np.arange(len(self), dtype=np.uint64)
        digests = (crc32(text[offsets[row] : offsets[row + 1]]) for row in range(len(self)))
        return np.sort(np.fromiter(digests, np.uint64, len(self)) << np.uint64(_ROW_BITS) | rows)


def joined(catalogue: pa.Table, listing_ids: list[str] | pa.Array) -> pa.Table:
    """The catalogue and those of the ids that it lacks, in the order of a version's rows."""
    ids = pa.array(listing_ids, pa.string())
    if c.IN_CATALOGUE not in catalogue.column_names:
        catalogue = catalogue.append_column(c.IN_CATALOGUE, pa.repeat(True, len(catalogue)))
    lacking = ids.filter(rows_among(ids, catalogue[c.LISTING_ID]) < 0)
    table = pa.concat_tables([catalogue, aligned(catalogue.slice(0, 0), lacking)])
    return table.take(market_order(table))


def market_order(table: pa.Table) -> Ints:
    """The order of rows that `Listings` needs. Type and price keep a filter's rows together."""
    keys = [(name, "ascending") for name in (c.MARKET, c.LISTING_TYPE, c.PRICE)]
    return np.asarray(pc.sort_indices(table, keys)).astype(np.int64)
