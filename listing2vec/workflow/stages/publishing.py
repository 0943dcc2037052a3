"""The stages that judge a version, describe it and put it in the store."""

import logging
from datetime import UTC, datetime

from listing2vec.core.embeddings import Embeddings
from listing2vec.core.record import unique_name
from listing2vec.evaluation.drift import measure_drift
from listing2vec.evaluation.gate import judge
from listing2vec.evaluation.input_profile import profile_input
from listing2vec.evaluation.raw_vectors import examine
from listing2vec.querying.components import Components
from listing2vec.report import write_report
from listing2vec.store.manifest import Manifest
from listing2vec.workflow.stages.catalogue import store_listings_file
from listing2vec.workflow.stages.counts import DAILY_COUNTS
from listing2vec.workflow.stages.state import Run

logger = logging.getLogger(__name__)


def gate(run: Run) -> None:
    """Compare the draft with the served version, and record its manifest and the gate's verdict."""
    journal, predecessor = run.journal, run.predecessor
    assert journal.funnel
    assert journal.retrieval
    sessions, trained = run.sessions(), Embeddings.open(run.path("trained"))
    trial = Embeddings.open(run.path("trial")) if journal.assessment else None
    retriever = Components.open(run.draft).retriever()
    drift = predecessor and measure_drift(
        retriever, predecessor, sessions, run.settings, journal.surges
    )
    created = datetime.now(UTC)
    manifest = Manifest(
        version=unique_name(created),
        created=created,
        cutoff=run.cutoff,
        fingerprint=run.fingerprint,
        backfill=run.backfill,
        no_serve=run.job.no_serve,
        alias=run.job.alias,
        basis=journal.basis,
        compared_with=predecessor.version if predecessor else None,
        pointer_position=journal.pointer_position,
        settings=run.settings.model_dump(mode="json"),
        funnel=journal.funnel,
        training=trained.summary,
        retrieval=journal.retrieval,
        metrics=journal.assessment.metrics if journal.assessment else None,
        live=journal.live,
        profile=profile_input(sessions, retriever.listings, run.cutoff, run.path(DAILY_COUNTS)),
        raw_vectors=examine(trained, trial, sessions, retriever.listings),
        drift=drift,
        neighbours_kept=drift.kept.value if drift and drift.kept.of else None,
    )
    verdict = judge(manifest, predecessor.manifest if predecessor else None, run.settings.gate)
    if run.job.force and verdict.refused:
        logger.warning("The gate would refuse this version, and --force overrides it.")
        verdict = verdict.model_copy(update={"overridden": True})
    journal.manifest = manifest.model_copy(update={"verdict": verdict})


def report(run: Run) -> None:
    write_report(
        run.draft, _manifest(run), run.store.location, [v.manifest for v in run.store.versions()]
    )


def publish(run: Run) -> None:
    """Store the draft as a version, and serve it unless it is refused, held or not to be served."""
    store = run.store
    manifest = run.journal.manifest = store.publish(run.draft, _manifest(run), serve=False)
    if not (manifest.backfill or manifest.no_serve or manifest.verdict.refused or store.held()):
        store.serve(manifest.version, since=manifest.pointer_position)
        store_listings_file(run)
    elif manifest.backfill and run.job.as_of:
        store_listings_file(run, only_as_history=True)


def _manifest(run: Run) -> Manifest:
    """Return the manifest, with the timings and warnings up to now."""
    journal = run.journal
    assert journal.manifest
    so_far = {"timings": dict(journal.timings), "warnings": list(journal.warnings)}
    return journal.manifest.model_copy(update=so_far)
