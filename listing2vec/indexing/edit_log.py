"""When refreshes last set each cell of the catalogue, so that a run can carry the later ones over.

Comparing two versions would not do: a change that sets a value which is served already may still
differ from what the run has read.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools, Ints
from listing2vec.core.catalogue import rows_among
from listing2vec.indexing.catalogues import flags
from listing2vec.store.history import History

_FILE = "edits.parquet"
_REPLACED_AT = b"replaced_at"


@dataclass(frozen=True)
class EditLog:
    """Covers a pointer's refreshes since its last other move. Times are the numbers of moves."""

    listing_ids: pa.Array
    moves: dict[str, Ints]
    """By column, the move that last set each listing's cell, or 0."""
    replaced_at: int
    """The last move that brought a whole catalogue, or 0."""

    @classmethod
    def of_served(cls, folder: Path, history: History) -> Self:
        nobody = pa.array([], pa.string())
        if not history.moves or history.moves[-1].reason != "refresh":
            return cls(nobody, {}, 0)
        if not (folder / _FILE).exists():  # A refresh with a whole catalogue writes none.
            return cls(nobody, {}, history.position)
        table = pq.ParquetFile(folder / _FILE).read()
        moves = {name: table[name].to_numpy() for name in table.column_names[1:]}
        return cls(table[0].combine_chunks(), moves, int(table.schema.metadata[_REPLACED_AT]))

    def save(self, folder: Path) -> None:
        columns = {c.LISTING_ID: self.listing_ids, **self.moves}
        table = pa.table(columns, metadata={_REPLACED_AT: str(self.replaced_at)})
        pq.write_table(table, folder / _FILE)

    def with_changes(self, changes: pa.Table, move: int) -> Self:
        given = changes[c.LISTING_ID].combine_chunks()
        new = given.filter(rows_among(given, self.listing_ids) < 0)
        ids = pa.concat_arrays([self.listing_ids, new])
        moves = {name: np.pad(column, (0, len(new))) for name, column in self.moves.items()}
        rows = rows_among(given, ids)
        for name in changes.drop_columns(c.LISTING_ID).column_names:
            column = moves.setdefault(name, np.zeros(len(ids), np.int64))
            column[rows[flags(changes[name].is_valid())]] = move
        return type(self)(ids, moves, self.replaced_at)

    def since(self, move: int) -> tuple[pa.Array, dict[str, Bools]]:
        """The listings that later moves changed, and by column, which of their cells."""
        later = {name: column > move for name, column in self.moves.items()}
        changed = np.any([np.zeros(len(self.listing_ids), bool), *later.values()], axis=0)
        return self.listing_ids.filter(changed), {n: cells[changed] for n, cells in later.items()}
