"""The stages that judge a version, describe it and put it in the store."""

import logging
from datetime import UTC, datetime

from listing2vec.core.embeddings import Embeddings
from listing2vec.evaluation.drift import neighbours_kept
from listing2vec.evaluation.gate import judge
from listing2vec.report import write_report
from listing2vec.retrieval.components import Components
from listing2vec.store.manifest import Manifest, version_name
from listing2vec.workflow.carry import carry_refreshes
from listing2vec.workflow.stages.state import Run

logger = logging.getLogger(__name__)


def gate(run: Run) -> None:
    journal, rival = run.journal, run.rival
    assert journal.funnel
    assert journal.retrieval
    served = rival.manifest if rival else None
    verdict = judge(run.draft, journal.assessment, journal.funnel, served, run.settings.gate)
    if run.job.force and verdict.refused:
        logger.warning("The gate would refuse this version, and --force overrides it.")
        verdict = verdict.model_copy(update={"overridden": True})
    created = datetime.now(UTC)
    journal.manifest = Manifest(
        version=version_name(created),
        created=created,
        cutoff=run.cutoff,
        fingerprint=run.fingerprint,
        backfill=run.backfill,
        no_serve=run.job.no_serve,
        alias=run.job.alias,
        compared_with=rival.version if rival else None,
        pointer_position=journal.pointer_position,
        settings=run.settings.model_dump(mode="json"),
        funnel=journal.funnel,
        training=Embeddings.open(run.path("trained")).summary,
        retrieval=journal.retrieval,
        metrics=journal.assessment.metrics if journal.assessment else None,
        verdict=verdict,
        neighbours_kept=rival
        and neighbours_kept(Components.open(run.draft).retriever(), rival.retriever),
    )


def report(run: Run) -> None:
    write_report(run.draft, _manifest(run), [v.manifest for v in run.store.versions()])


def publish(run: Run) -> None:
    store = run.store
    manifest = run.journal.manifest = store.publish(run.draft, _manifest(run), serve=False)
    if not (manifest.backfill or manifest.no_serve or manifest.verdict.refused or store.held()):
        store.serve(manifest.version, since=manifest.pointer_position, carry=carry_refreshes)


def _manifest(run: Run) -> Manifest:
    """The manifest, with the timings and warnings up to now."""
    journal = run.journal
    assert journal.manifest
    so_far = {"timings": dict(journal.timings), "warnings": list(journal.warnings)}
    return journal.manifest.model_copy(update=so_far)
