"""Lists of neighbours that were computed ahead."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from listing2vec.core.arrays import Floats, Ints, mapped
from listing2vec.native import query as native
from listing2vec.retrieval.exact import RankedLists

SIMPLE_TABLES = {True: "market_neighbours", False: "any_neighbours"}
"""File stems of the simple score's tables, by `same_market`."""
RANKED_TABLE = "ranked_neighbours"


@dataclass(frozen=True)
class ListTable:
    lists: RankedLists
    lines: Ints
    """Each row's line of `lists`, or -1 where it has none."""
    floors: Floats | None = None
    """For each list, the cosines that a new listing must beat to join it: in any market, and in
    the query's own. They spare a revision the reading of all the list's vectors."""

    @classmethod
    def of(cls, lists: RankedLists, rows: Ints, size: int, floors: Floats | None = None) -> Self:
        lines = np.full(size, -1, np.int32)
        lines[rows] = np.arange(len(rows))
        return cls(lists, lines, floors)

    @classmethod
    def open(cls, folder: Path, name: str) -> Self | None:
        if not (folder / f"{name}.npy").exists():
            return None
        lists = RankedLists(mapped(folder / f"{name}.npy"), mapped(folder / f"{name}_scores.npy"))
        lines, floors = mapped(folder / f"{name}_lines.npy"), folder / f"{name}_floors.npy"
        return cls(lists, lines, mapped(floors) if floors.exists() else None)

    def save(self, folder: Path, name: str) -> None:
        np.save(folder / f"{name}.npy", self.lists.rows)
        np.save(folder / f"{name}_scores.npy", self.lists.scores)
        np.save(folder / f"{name}_lines.npy", self.lines)
        if self.floors is not None:
            np.save(folder / f"{name}_floors.npy", self.floors)

    def lines_of(self, rows: Ints) -> Ints:
        return np.where(rows < len(self.lines), self.lines.take(rows, mode="clip"), -1)

    @cached_property
    def compiled(self) -> native.Table:
        return native.Table(self)

    def lookup(self, rows: Ints) -> RankedLists:
        """Return the lists of these rows. That of a row which the table lacks is empty."""
        return RankedLists(*self.compiled.lookup(rows)[:2])


class ListingEdits(NamedTuple):
    """How listings differ from those of a table. `native/tables.hpp` revises its lists by this."""

    edited: Ints
    """The rows whose scores may differ."""
    arrivals: Ints
    """Those of them that the table's searches could not find where they now are."""
