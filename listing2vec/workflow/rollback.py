"""Rolling back, and what that does to the catalogue."""

import logging
from contextlib import suppress

import numpy as np

from listing2vec.core import columns as c
from listing2vec.core.catalogue import rows_among
from listing2vec.core.errors import StoreError
from listing2vec.indexing.catalogues import flags
from listing2vec.model import Model
from listing2vec.store.manifest import Manifest
from listing2vec.store.store import Store

logger = logging.getLogger(__name__)


def rollback(
    store: Store, name: str | None = None, *, hold: bool = False, keep_catalogue: bool = False
) -> Manifest:
    """Serve the named version, or else the one served before. Return what is then served.

    With `keep_catalogue`, the default is the training before, and only the training is taken.
    """
    if keep_catalogue:
        from listing2vec.workflow.carry import carry_catalogue  # not in a serving-only install

        store.manifest()  # before the lock, which would create a mistyped store
        with store.lock("refresh"):
            name = name or store.previous(other_training=True).version
            return store.rollback(name, hold=hold, carry=carry_catalogue)
    left = store.history().current
    manifest = store.rollback(name, hold=hold)
    if left and left != manifest.version:
        with suppress(StoreError):  # The version that is left may be damaged.
            _warn_of_delisted(store, Model(store.fetch(left)), Model(store.fetch(manifest.version)))
    return manifest


def _warn_of_delisted(store: Store, left: Model, served: Model) -> None:
    """A listing was delisted by being made inactive, or by being left out of the listings file."""
    before, now = left.listings, served.listings
    rows = rows_among(now.listing_ids, before.listing_ids)
    listed = flags(now.column(c.IN_CATALOGUE).is_valid())
    back = now.listing_ids.filter(now.active & np.where(rows < 0, listed, ~before.active[rows]))
    if not len(back):
        return
    if left.manifest.origin == served.manifest.origin:
        advice = "This undid a refresh. For the training before, with today's catalogue:"
        target = []
    else:
        advice, target = "To keep today's catalogue instead:", [served.version]
    logger.warning(
        "This rollback brings back %s delisted listing(s), such as %r. %s `%s`, then `%s`.",
        *(f"{len(back):,}", back[0].as_py(), advice),
        store.command("rollback", left.version),
        store.command("rollback", *target, "--keep-catalogue"),
    )
