"""The stages of a run, and their order. Each reads and writes the workspace and its journal."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from listing2vec.core import columns as c
from listing2vec.core.catalogue import aligned, codes
from listing2vec.core.embeddings import Embeddings
from listing2vec.core.sessions import Sessions
from listing2vec.core.settings import Settings
from listing2vec.evaluation.drift import neighbours_kept
from listing2vec.evaluation.evaluate import evaluate as assess
from listing2vec.evaluation.gate import judge
from listing2vec.evaluation.holdout import training_part
from listing2vec.evaluation.report import write_report
from listing2vec.features.types import catalogue_columns, train_types
from listing2vec.logs.catalogue import read_catalogue, warn_if_mismatched
from listing2vec.logs.events import read_events
from listing2vec.model import Model
from listing2vec.retrieval.build import build
from listing2vec.sessions.build import build_sessions
from listing2vec.sessions.engines.spark import check_spark
from listing2vec.sessions.lines import read_session_files
from listing2vec.store.manifest import Manifest
from listing2vec.store.store import Store
from listing2vec.store.versions import version_name
from listing2vec.training.device import choose_device
from listing2vec.training.loop import train as train_vectors
from listing2vec.workflow.job import Job
from listing2vec.workflow.outcome import warn_if_stale
from listing2vec.workflow.workspace import Journal, Workspace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    job: Job
    settings: Settings
    fingerprint: str
    store: Store
    served: Model | None
    workspace: Workspace
    journal: Journal

    @property
    def cutoff(self) -> datetime | None:
        return self.journal.events.last if self.journal.events else None

    @property
    def backfill(self) -> bool:
        served = self.served.manifest.cutoff if self.served else None
        return self.job.backfill or bool(self.cutoff and served and self.cutoff < served)

    @property
    def rival(self) -> Model | None:
        """The version to compare with. A backfill has only its own baselines to beat."""
        return None if self.backfill else self.served

    @property
    def draft(self) -> Path:
        """The folder that becomes the version."""
        return self.path("draft")

    def path(self, name: str) -> Path:
        return self.workspace.folder / name

    def sessions(self) -> Sessions:
        return Sessions.open(self.path("sessions"))

    def catalogue(self) -> pa.Table:
        return pq.read_table(self.path("catalogue.parquet"), partitioning=None)


def read(run: Run) -> None:
    job, settings = run.job, run.settings
    # These two fail at once on a missing GPU or Java, instead of after hours of reading.
    choose_device(settings.train)
    if settings.sessions.engine == "spark":
        check_spark(settings)
    if settings.events.format != "sessions":
        rejects = run.store.home / "rejects.csv"
        rejects.unlink(missing_ok=True)
        folder = run.workspace.emptied("events")
        run.journal.events = read_events(
            job.events, settings, folder, until=job.until, rejects=rejects
        )
    extra = catalogue_columns(settings)
    catalogue = read_catalogue(job.listings, settings, run.journal.events, extra=extra)
    pq.write_table(catalogue, run.path("catalogue.parquet"))
    if run.backfill and not (job.until or job.backfill):
        logger.warning(
            "These events end before those of the served version. If logs are missing, mend "
            "that. To serve this version all the same, give its name to `listing2vec rollback`."
        )
    if run.backfill:
        logger.warning(
            "This run is a backfill to %s: it will not be served, and it uses today's catalogue, "
            "whose attributes may have changed since.",
            f"{run.cutoff:%Y-%m-%d %H:%M} UTC",
        )
    if not job.until:
        warn_if_stale(run.cutoff, settings.run)


def sessions(run: Run) -> None:
    folder = run.workspace.emptied("sessions")
    if run.journal.events:
        run.journal.funnel = build_sessions(run.journal.events, run.settings, folder)
    else:
        run.journal.funnel = read_session_files(run.job.events, run.settings, folder)
    if run.job.listings:
        warn_if_mismatched(run.job.listings, run.catalogue(), run.sessions().listing_ids)


def trial(run: Run) -> None:
    """Train without the held-out sessions."""
    if part := training_part(run.sessions(), run.settings.evaluation):
        _train(run, part, "trial")
    else:
        logger.warning("No sessions can be held out, so this version is not evaluated.")


def evaluate(run: Run) -> None:
    if run.path("trial").exists():
        trained = Embeddings.open(run.path("trial"))
        work = run.workspace.emptied("evaluation")
        run.journal.assessment = assess(
            run.sessions(), trained, run.catalogue(), run.settings, served=run.rival, work=work
        )


def train(run: Run) -> None:
    _train(run, run.sessions(), "trained")


def index(run: Run) -> None:
    trained, assessment = Embeddings.open(run.path("trained")), run.journal.assessment
    run.journal.retrieval = build(
        run.workspace.emptied(run.draft.name),
        trained,
        run.sessions(),
        run.catalogue(),
        run.settings,
        blend=assessment.blend if assessment else None,
        device=trained.summary.device,
    )


def types(run: Run) -> None:
    work = run.workspace.emptied("types")
    train_types(run.draft, run.journal.events, run.catalogue(), run.job.users, run.settings, work)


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
        settings=run.settings.model_dump(mode="json"),
        funnel=journal.funnel,
        training=Embeddings.open(run.path("trained")).summary,
        retrieval=journal.retrieval,
        metrics=journal.assessment.metrics if journal.assessment else None,
        verdict=verdict,
        neighbours_kept=neighbours_kept(run.draft, rival.folder) if rival else None,
    )


def report(run: Run) -> None:
    earlier = [] if run.backfill else [v for v in run.store.versions() if not v.manifest.backfill]
    write_report(run.draft, _manifest(run), [version.manifest for version in earlier])


def publish(run: Run) -> None:
    manifest = _manifest(run)
    serve = not (manifest.backfill or manifest.verdict.refused or run.store.held())
    run.journal.manifest = run.store.publish(run.draft, manifest, serve=serve)


Stage = Callable[[Run], None]
STAGES = (read, sessions, trial, evaluate, train, index, types, gate, report, publish)


def _train(run: Run, sessions: Sessions, name: str) -> None:
    markets = codes(aligned(run.catalogue(), sessions.listing_ids)[c.MARKET])
    checkpoint = run.path(f"{name}-checkpoint.npz")
    trained = train_vectors(sessions, markets, run.settings.train, checkpoint=checkpoint)
    trained.save(run.workspace.emptied(name))


def _manifest(run: Run) -> Manifest:
    """The manifest, with the timings and warnings up to now."""
    journal = run.journal
    assert journal.manifest
    so_far = {"timings": dict(journal.timings), "warnings": list(journal.warnings)}
    return journal.manifest.model_copy(update=so_far)
