"""Serving new, edited and delisted listings with the training that is served already."""

import logging
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from listing2vec.core import columns as c
from listing2vec.core.errors import InputError
from listing2vec.core.quality import Verdict
from listing2vec.core.settings import Settings
from listing2vec.evaluation.gate import judge_catalogue
from listing2vec.features.schemes import catalogue_columns
from listing2vec.indexing.edit_log import EditLog
from listing2vec.indexing.merging import with_changes, with_whole_file
from listing2vec.logs.catalogue import read_listings
from listing2vec.model import Model
from listing2vec.store.history import History
from listing2vec.store.store import PointerMoved, Store
from listing2vec.workflow.job import digest, stamps
from listing2vec.workflow.outcome import Outcome, conclude
from listing2vec.workflow.revision import Revision, revision_settings

logger = logging.getLogger(__name__)

_TRIES = 5
"""A try fails only if a rollback, or a writer on another machine, moved the pointer meanwhile."""


def refresh(
    location: str,
    listings: str,
    given: Settings,
    *,
    changes: bool = False,
    force: bool = False,
    alias: str | None = None,
) -> Outcome:
    """Serve the catalogue in `listings`, or with `changes`, only those rows of it.

    The served version's settings apply, except for those that `given` sets. A hold does not
    stop a refresh, since the training stays the one that the operator chose. May raise
    `RefusedRun`, unless `force` overrides the gate.
    """
    store = Store(location, alias)
    store.manifest()  # before the lock, which would create a mistyped store
    for _ in range(_TRIES - 1):
        try:
            return _refresh(store, listings, given, changes, force)
        except PointerMoved:
            logger.info("What is served has changed meanwhile, so the refresh starts again.")
    return _refresh(store, listings, given, changes, force)


def _refresh(store: Store, listings: str, given: Settings, changes: bool, force: bool) -> Outcome:
    with store.lock("refresh") as history:
        served = Model(store.fetch(history.current))
        settings = revision_settings(served.manifest, given)
        recorded = _recorded(served, settings, changes)
        fingerprint = digest(served.manifest.origin, stamps([listings]), recorded, changes)
        # A run under way may have read other values, and carries over only what is published.
        if fingerprint == served.manifest.fingerprint and not store.pointer.runs().started:
            return conclude(store, served.version, settings, unchanged=True)

        with Revision.opened(store, served, settings) as revision:
            extra, lengths = catalogue_columns(settings), served.vector_lengths
            file = read_listings(listings, settings, extra=extra, changes=changes, lengths=lengths)
            if not len(file):
                return conclude(store, served.version, settings, unchanged=True)
            if changes:
                _check_changes(listings, file, served)
                _write_changes(revision, file, history)
            else:
                kinds = settings.listings.kinds
                revision.replace(with_whole_file(served.listings, file, kinds), file)
            verdict = _judged(revision, force)
            manifest = revision.publish(fingerprint=fingerprint, settings=recorded, verdict=verdict)
        if not manifest.verdict.refused:
            store.serve(manifest.version)
        return conclude(store, manifest.version, settings, unchanged=False)


def _write_changes(revision: Revision, file: pa.Table, history: History) -> None:
    served, kinds = revision.previous, revision.settings.listings.kinds
    revision.change(with_changes(served.listings, file, kinds), file)
    log = EditLog.of_served(served.folder, history)
    log.with_changes(file, history.position + 1).save(revision.folder)


def _check_changes(location: str, file: pa.Table, served: Model) -> None:
    """Catch a misspelt header or id, which would otherwise change nothing without a word."""
    if file.column_names == [c.LISTING_ID]:
        raise InputError(
            f"{location} has no column that a listing has, so it changes nothing. Beside the id, "
            f"give any of: {', '.join([c.ACTIVE, *served.attributes])}."
        )
    if c.ACTIVE in file.column_names:
        delisted = file.filter(pc.equal(file[c.ACTIVE], False))[c.LISTING_ID]
        if unknown := [one for one in delisted.to_pylist() if one not in served]:
            logger.warning(
                "%s delists %s id(s) that the catalogue does not have, such as %r.",
                *(location, f"{len(unknown):,}", unknown[0]),
            )


def _judged(revision: Revision, force: bool) -> Verdict:
    listings, served = revision.components.listings, revision.previous.listings
    verdict = judge_catalogue(listings, served, revision.settings.gate)
    if not (force and verdict.refused):
        return verdict
    logger.warning("The gate would refuse this catalogue, and --force overrides it.")
    return verdict.model_copy(update={"overridden": True})


def _recorded(served: Model, settings: Settings, changes: bool) -> dict[str, Any]:
    """The settings that later refreshes inherit. Those given for a file of changes end with it."""
    earlier, now = served.manifest.settings, settings.model_dump(mode="json")
    if not changes:
        return now | {"train": earlier["train"]}
    declared = {"attributes": now["listings"]["attributes"]}
    return earlier | {"listings": earlier.get("listings", {}) | declared}
