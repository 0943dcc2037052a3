"""Type embeddings after a change of catalogue: the same types, with listings sorted in anew."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from listing2vec.core.catalogue import aligned
from listing2vec.features.buckets import MISSING
from listing2vec.features.schemes import ListingColumns
from listing2vec.features.type_space import RAW_PREFIX
from listing2vec.indexing.catalogues import rows_in, with_column
from listing2vec.model import Model
from listing2vec.retrieval.listings import LayeredListings, Listings


def write_types(folder: Path, listings: Listings, previous: Model, file: pa.Table) -> None:
    """Give a refreshed version the type embeddings of `previous`, for its own `listings`.

    A version does not keep the undeclared columns that types are made of. They come from `file`,
    and where that has no value, from the listing's earlier type.
    """
    if (space := previous.types) is None:
        return None
    own = listings.layer if isinstance(listings, LayeredListings) else listings
    table, scheme = aligned(file, own.listing_ids), space.scheme
    for name in own.kinds:
        table = with_column(table, name, own.column(name))
    columns = ListingColumns(own, table, scheme.decimal)
    buckets, measures = columns.buckets(scheme), columns.measures(scheme)

    old_rows = rows_in(previous.listings, own.listing_ids)
    known = old_rows >= 0
    paths = space.listing_tree.buckets_of(space.listing_types[old_rows], len(buckets))
    for n, attribute in enumerate(scheme.listing):
        if attribute.name not in own.column_names:
            buckets[n] = np.where(known & (buckets[n] == MISSING), paths[:, n], buckets[n])
    undeclared = np.array([name not in own.column_names for name in scheme.averaged], bool)
    unknown = np.isnan(measures) & known[:, None] & undeclared
    measures = np.where(unknown, space.measures[old_rows], measures)

    types = space.listing_tree.classify(buckets).astype(np.int32)
    space = replace(space, listing_types=types, measures=measures)
    if own is not listings:
        return space.save_listings(folder)
    for path in previous.base_folder.glob(f"{RAW_PREFIX}*"):
        shutil.copyfile(path, folder / path.name)
    return space.save(folder)
