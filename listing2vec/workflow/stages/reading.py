"""The stages that turn the user's files into sessions and a catalogue."""

import logging

from listing2vec.cluster import open_cluster
from listing2vec.core.groups import Groups
from listing2vec.logs.catalogue import warn_if_mismatched
from listing2vec.logs.cluster_log import ClusterLog
from listing2vec.logs.events import read_events
from listing2vec.logs.variants import count_for_groups
from listing2vec.sessions.build import build_sessions
from listing2vec.sessions.lines import read_session_files
from listing2vec.training.device import named_gpu
from listing2vec.workflow.outcome import warn_if_stale
from listing2vec.workflow.stages.catalogue import gather_catalogue
from listing2vec.workflow.stages.counts import count_on_cluster
from listing2vec.workflow.stages.excerpts import fetch_excerpts
from listing2vec.workflow.stages.state import Run

logger = logging.getLogger(__name__)


def read(run: Run) -> None:
    job, settings = run.job, run.settings
    named_gpu(settings.train)  # A missing GPU fails now, and not after hours of reading.
    if settings.events.format == "sessions":
        gather_catalogue(run)
    else:
        _read_events(run)
    if run.backfill and not (job.until or job.backfill):
        logger.warning(
            "These events end before those of the served version. If logs are missing, add "
            "them. To serve this version all the same, give its name to `listing2vec promote`."
        )
    if not job.until:
        warn_if_stale(run.cutoff, settings.run)


def _read_events(run: Run) -> None:
    """On a cluster, do all the work that needs the whole log, and free it before training."""
    job, settings, folder = run.job, run.settings, run.workspace.emptied("events")
    with open_cluster(settings, folder) as cluster:
        log = run.journal.events = read_events(
            job.events,
            settings,
            folder,
            bookings=job.bookings,
            until=job.until,
            rejects=run.store.home / "rejects.csv",
            cluster=cluster,
        )
        count_for_groups(log, gather_catalogue(run))
        if isinstance(log, ClusterLog):
            run.journal.funnel = build_sessions(log, settings, run.workspace.emptied("sessions"))
            count_on_cluster(run, log)
            fetch_excerpts(log)
            run.journal.events = log.summary


def sessions(run: Run) -> None:
    job, settings, log = run.job, run.settings, run.journal.events
    if log is None:
        folder, groups = run.workspace.emptied("sessions"), Groups(run.catalogue())
        run.journal.funnel = read_session_files(job.events, settings, folder, job.bookings, groups)
    elif settings.sessions.engine == "duckdb":
        run.journal.funnel = build_sessions(log, settings, run.workspace.emptied("sessions"))
    if run.job.listings and run.settings.listings.complete:
        warn_if_mismatched(run.job.listings, run.catalogue(), run.sessions().listing_ids)
