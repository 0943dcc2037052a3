"""How a newer catalogue differs from a version's."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.arrays import Bools
from listing2vec.indexing.catalogues import conformed, flags, rows_in
from listing2vec.retrieval.listings import Listings
from listing2vec.store.manifest import CatalogueChanges

_BOOKKEEPING = (c.LISTING_ID, c.ACTIVE, c.IN_CATALOGUE, c.FROM_EVENTS, c.FIRST_SEEN)
"""Columns whose change is no edit."""


@dataclass(frozen=True)
class Differences:
    """A flag for each of the newer rows."""

    known: Bools
    was_active: Bools
    active: Bools
    edited: Bools

    @classmethod
    def between(cls, old: Listings, rows: pa.Table) -> Self:
        """`rows` has some or all of the newer catalogue, with the columns that a version keeps."""
        places = rows_in(old, rows[c.LISTING_ID])
        known = places >= 0
        before, edited = conformed(old.take(places.clip(min=0)), old.kinds), np.zeros_like(known)
        for name in set(rows.column_names).difference(_BOOKKEEPING):
            now = rows[name].combine_chunks()
            had = name in before.column_names
            edited |= _unequal(before[name].combine_chunks(), now) if had else flags(now.is_valid())
        return cls(known, known & old.active[places], flags(rows[c.ACTIVE].fill_null(True)), edited)

    @property
    def changed(self) -> Bools:
        return ~self.known | self.edited | (self.active != self.was_active)

    def counted(self) -> CatalogueChanges:
        """A listing that becomes active again counts as added."""
        return CatalogueChanges(
            added=int((self.active & ~self.was_active).sum()),
            edited=int((self.known & self.edited & (self.active == self.was_active)).sum()),
            delisted=int((self.was_active & ~self.active).sum()),
        )


def relisted(served: Listings, catalogue: pa.Table) -> list[str]:
    """The listings that the served version has delisted, and a run's listings file has not."""
    rows = rows_in(served, catalogue[c.LISTING_ID])
    offered = pc.and_(catalogue[c.IN_CATALOGUE].is_valid(), catalogue[c.ACTIVE].fill_null(True))
    back = flags(offered) & (rows >= 0) & ~served.active[rows]
    return list(catalogue[c.LISTING_ID].filter(back).to_pylist())


def _unequal(first: pa.Array, second: pa.Array) -> Bools:
    """Two unknown values are equal. Arrow cannot compare lists, so their items are compared."""
    if not pa.types.is_list(first.type):
        one_unknown = pc.xor(first.is_null(), second.is_null())
        return flags(pc.coalesce(pc.not_equal(first, second), one_unknown))
    lengths = np.asarray(first.value_lengths().fill_null(0))
    unequal: Bools = lengths != np.asarray(second.value_lengths().fill_null(0))
    alike = np.flatnonzero(~unequal)
    items = _unequal(first.take(alike).flatten(), second.take(alike).flatten())
    unequal[alike[lengths[alike].cumsum().searchsorted(np.flatnonzero(items), "right")]] = True
    return unequal
