"""Giving one version the catalogue of the served one, in whole or as far as refreshes changed it.

Both functions suit `Store.serve` and `Store.rollback` as their `carry`.
"""

import logging

import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.catalogue import aligned
from listing2vec.core.settings import Settings
from listing2vec.indexing.catalogues import flags
from listing2vec.indexing.differences import Differences
from listing2vec.indexing.edit_log import EditLog
from listing2vec.indexing.merging import with_catalogue_of, with_changes
from listing2vec.model import Model
from listing2vec.store.manifest import Manifest
from listing2vec.store.store import Store
from listing2vec.workflow.revision import Revision, revision_settings

logger = logging.getLogger(__name__)


def carry_refreshes(store: Store, manifest: Manifest, served_name: str) -> Manifest:
    """A run's version, with what refreshes have changed since the run began."""
    target, served = (Model(store.fetch(name)) for name in (manifest.version, served_name))
    log, began = EditLog.of_served(served.folder, store.history()), manifest.pointer_position or 0
    logger.info("Carrying over the changes to the catalogue that were served during this run.")
    if log.replaced_at > began:
        return carry_catalogue(store, manifest, served_name)

    ids, cells = log.since(began)
    if not len(ids):
        return manifest
    now = served.listings.take(served.listings.known_rows(ids.to_pylist()))
    # A listing that the run's catalogue lacks needs all its values, however early they came.
    listed = aligned(target.listings.table.select([c.LISTING_ID, c.IN_CATALOGUE]), ids)
    unlisted = flags(listed[c.IN_CATALOGUE].is_null())
    changes = {
        name: pc.if_else(unlisted | cells.get(name, False), now[name], None)
        for name in _shared_columns(target, served)
    }
    file = pa.table({c.LISTING_ID: ids, **changes})
    return _revised(store, target, with_changes(target.listings, file, target.listings.kinds))


def carry_catalogue(store: Store, manifest: Manifest, served_name: str) -> Manifest:
    """A version's training, with the whole catalogue of the served one."""
    target, served = (Model(store.fetch(name)) for name in (manifest.version, served_name))
    shared = _shared_columns(target, served)
    return _revised(store, target, with_catalogue_of(target.listings, served.listings, shared))


def _shared_columns(target: Model, served: Model) -> list[str]:
    """Those that mean the same in both, whose runs may have declared other attributes."""
    lengths = served.vector_lengths, target.vector_lengths
    shared = [
        name
        for name, kind in target.listings.kinds.items()
        if served.listings.kinds.get(name) == kind
        and len({one[name] for one in lengths if name in one}) <= 1
    ]
    return [
        name for name in (*shared, c.ACTIVE, c.CREATED_AT) if name in served.listings.column_names
    ]


def _revised(store: Store, target: Model, rows: pa.Table) -> Manifest:
    rows = rows.filter(Differences.between(target.listings, rows).changed)
    if not len(rows):
        return target.manifest
    settings = revision_settings(target.manifest, Settings())
    with store.lock("refresh"), Revision.opened(store, target, settings) as revision:
        revision.change(rows)
        return revision.publish()
