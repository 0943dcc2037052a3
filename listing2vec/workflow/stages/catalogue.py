"""Building a run's catalogue from the store's, and adding the run's file to it once served."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.catalogue.derived import count_changes, under
from listing2vec.catalogue.merging import as_file, delisted
from listing2vec.catalogue.revisions import Basis, Catalogue, Revision, Snapshot
from listing2vec.catalogue.tables import read_rows, with_first_seen
from listing2vec.core import columns as c
from listing2vec.core.catalogue import aligned, rows_among
from listing2vec.core.errors import SettingsError
from listing2vec.features.schemes import catalogue_columns
from listing2vec.logs.attributes import with_even_vectors
from listing2vec.logs.catalogue import read_catalogue
from listing2vec.logs.database import connect, parquet_scan
from listing2vec.model import Model
from listing2vec.store.store import Store
from listing2vec.workflow.job import Job
from listing2vec.workflow.listings_file import revision_of_file, superseded
from listing2vec.workflow.stages.excerpts import events_for
from listing2vec.workflow.stages.state import Run

logger = logging.getLogger(__name__)

_OWN_FILE = "listings.parquet"


def gather_catalogue(run: Run) -> pa.Table:
    """Combine the listings file, the store's catalogue and the attributes that events carry."""
    job, settings, journal = run.job, run.settings, run.journal
    # The file is dated before it is read, so that a change made meanwhile comes after it.
    extra, catalogue = catalogue_columns(settings), run.store.catalogue.read()
    own = job.listings and revision_of_file(job.listings, settings, "run", job.as_of, catalogue)
    ignored: list[str] = []
    table = read_catalogue(job.listings, settings, journal.events, extra=extra, ignored=ignored)
    if own:
        catalogue = _with_own_file(
            run, catalogue, own.model_copy(update={"ignored": ignored}), table
        )
    snapshot = catalogue.at()
    past = catalogue.at(run.cutoff)
    if run.backfill and past.file:
        snapshot = past
    elif run.backfill and own:
        snapshot = Snapshot(catalogue, [catalogue.made_from(own.fingerprint) or own])

    if not (run.backfill or job.no_serve):
        _check_placements(run, {*settings.listings.kinds, *snapshot.attributes})

    for name in set(extra).difference(table.column_names):
        table = table.append_column(name, pa.nulls(len(table), pa.string()))
    table = under(snapshot, table, np.ones(len(table), bool))
    empty = [name for name in extra if table[name].null_count == len(table)]
    table = table.drop_columns([n for n in empty if n not in settings.listings.kinds])
    table = with_even_vectors(table, "The catalogue", {})
    run.save_catalogue(table)
    journal.basis = Basis.of(snapshot.revisions, file=snapshot.file)
    journal.catalogue_is_later = bool(snapshot.file) and not past.file
    return table


def _check_placements(run: Run, attributes: set[str]) -> None:
    """Refuse a run that lacks an attribute which a placement uses, as its queries would fail."""
    for placement in run.store.carousels.placements():
        rules = placement.rules
        conditions = [rules.get("where"), *(boost["where"] for boost in rules.get("boost", []))]
        used = {name for one in (*conditions, rules.get("max_per")) for name in one or {}}
        serves = run.job.alias is None or run.job.alias in placement.arms
        if serves and (lacking := used - attributes - {c.NEW}):
            raise SettingsError(
                f"The placement {placement.name} uses the attribute {min(lacking)!r}, which this "
                "run does not declare. Add it under [listings.attributes], or apply placements "
                "that do without it."
            )


def _with_own_file(run: Run, catalogue: Catalogue, own: Revision, table: pa.Table) -> Catalogue:
    if (why := superseded(own, catalogue)) and not (run.backfill or run.job.as_of):
        logger.warning("%s This run uses the store's catalogue. Export the file again.", why)
        return catalogue
    if stored := catalogue.made_from(own.fingerprint):
        if any(revision.undoes == stored.number for revision in catalogue.log.revisions):
            logger.warning("This listings file was undone, so the run uses the store's catalogue.")
        return catalogue
    rows = as_file(table)
    pq.write_table(rows, run.path(_OWN_FILE))
    run.journal.listings_file = own
    return catalogue.with_revision(own, rows)


def catalogue_for(run: Run, trained_ids: list[str] | pa.Array) -> pa.Table:
    """Return the run's catalogue with every trained listing, and `first_seen` carried over."""
    table, file = run.catalogue(), run.journal.basis.file
    ids = pa.array(trained_ids, pa.string())
    lacking = aligned(table.slice(0, 0), ids.filter(rows_among(ids, table[c.LISTING_ID]) < 0))
    if file and file.kind == "whole":
        lacking = delisted(lacking, np.ones(len(lacking), bool))
    table = pa.concat_tables([table, lacking])
    if run.predecessor is None:
        return table
    earlier = {name: run.predecessor.listings.column(name) for name in (c.LISTING_ID, c.FIRST_SEEN)}
    return with_first_seen(table, pa.table(earlier))


def with_first_clicks(table: pa.Table, run: Run) -> pa.Table:
    """Return the catalogue with `first_seen` moved back to each clicked listing's first event."""
    if (events := events_for(run, "first-seen")) is None:
        return table
    with connect(run.settings, run.workspace.emptied("first-seen")) as database:
        first = database.sql(f"""
            SELECT {c.LISTING_ID}, min({c.TIMESTAMP}) AS {c.FIRST_SEEN}
            FROM {parquet_scan(events.folder)} WHERE {c.LISTING_ID} IS NOT NULL GROUP BY ALL
        """).to_arrow_table()
    clicked = rows_among(first[c.LISTING_ID], run.sessions().listing_ids) >= 0
    return with_first_seen(table, first.filter(clicked))


def store_listings_file(run: Run, *, only_as_history: bool = False) -> None:
    """Add the run's listings file to the store's catalogue. An alias's run adds nothing."""
    own = run.journal.listings_file
    if own is None or run.job.alias:
        return
    if only_as_history and not superseded(own, run.store.catalogue.read()):
        return
    rows = read_rows(run.path(_OWN_FILE).read_bytes())
    _add(run.store, own, rows, run.served)


def store_own_rows(store: Store, job: Job) -> None:
    """Store the served version's listings file, if its run was held or killed before doing so."""
    basis, catalogue = store.manifest().basis, store.catalogue.read()
    if not (basis and (file := basis.file) and file.fingerprint) or job.alias:
        return
    if not (superseded(file, catalogue) or catalogue.made_from(file.fingerprint)):
        served = Model(store.fetch(), catalogue)
        rows = as_file(served.derived.base.listings.table)
        _add(store, file, rows, served if catalogue.at().file else None)


def _add(store: Store, file: Revision, rows: pa.Table, replaced: Model | None) -> None:
    """Store a listings file as a revision, counting its changes against the `replaced` version."""
    catalogue = store.catalogue.read()
    if catalogue.made_from(file.fingerprint):
        return
    changed = catalogue.with_revision(file, rows)
    before = replaced.derived.at(catalogue.at()).listings if replaced else None
    after = store.fetch().open().at(changed.at()).listings
    store.catalogue.add(changed, count_changes(before, after))
